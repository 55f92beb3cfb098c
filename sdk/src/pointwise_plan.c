/* The ops' rules for mixed dtypes and for scalars, applied once for every plugin. */
#include <opdock/positions.h>
#include <opdock/sdk/pointwise.h>

/* A relation as the set of outcomes for which it is true. */
enum { BELOW = 1, EQUAL = 2, ABOVE = 4, UNORDERED = 8 };

static inline void set_tensor(opdock_pointwise *plan, int at, const opdock_arg *arg) {
    plan->arg[at] = arg;
    plan->stored[at] = plan->as[at] = arg->type;
}

static inline void set_number(opdock_pointwise *plan, int at, const opdock_arg *arg,
                              opdock_type type, uint64_t bits) {
    plan->arg[at] = arg;
    plan->stored[at] = plan->as[at] = type;
    plan->bits[at] = bits;
}

static unsigned mirrored(unsigned outcomes) {
    return (outcomes & (EQUAL | UNORDERED)) | (outcomes & BELOW) << 2 | (outcomes & ABOVE) >> 2;
}

/* Restates "integer against any number" as a comparison with a value of the integer's own type. */
static unsigned against_own_type(opdock_type type, opdock_value number, unsigned outcomes,
                                 uint64_t *bits) {
    uint64_t max = type == OPDOCK_BOOL ? 1 : UINT64_MAX >> (64 - 8 * opdock_type_size(type));
    max >>= opdock_is_signed(type);
    uint64_t min_magnitude = opdock_is_signed(type) ? max + 1 : 0;
    opdock_split split = opdock_split_number(number);
    uint64_t floor_size = split.whole + (split.negative && split.fraction);

    unsigned only = 0; /* the outcome, if it is the same for every element */
    if (split.nan)
        only = UNORDERED;
    else if (split.huge || floor_size > (split.negative ? min_magnitude : max))
        only = split.negative ? ABOVE : BELOW;
    else if (split.fraction && !(outcomes & BELOW) == !(outcomes & ABOVE))
        only = BELOW;
    if (only) { /* compare with the type's minimum, which no element is below */
        *bits = 0 - min_magnitude;
        return outcomes & only ? EQUAL | ABOVE : BELOW;
    }
    *bits = split.negative ? 0 - floor_size : floor_size;
    if (!split.fraction)
        return outcomes;
    return outcomes & BELOW ? BELOW | EQUAL : ABOVE;
}

static bool fits_f32(opdock_type type) {
    return type == OPDOCK_F32 || opdock_type_size(type) <= 2;
}

static bool fits_i32(opdock_type type) {
    return type == OPDOCK_I32 || opdock_type_size(type) <= 2;
}

/* Any type that holds both sides gives NumPy's answer. None holds a 64-bit integer and a float,
 * and there NumPy rounds to f64. */
static opdock_type compared_as(opdock_type own, opdock_type other) {
    if (opdock_is_float(own) || opdock_is_float(other))
        return fits_f32(own) && fits_f32(other) ? OPDOCK_F32 : OPDOCK_F64;
    if (own == OPDOCK_U64 || other == OPDOCK_U64)
        return opdock_is_signed(own) ? OPDOCK_I64 : OPDOCK_U64;
    return fits_i32(own) && fits_i32(other) ? OPDOCK_I32 : OPDOCK_I64;
}

static void promote(opdock_pointwise *plan) {
    if (plan->stored[1] == plan->stored[2])
        return;
    plan->as[1] = compared_as(plan->stored[1], plan->stored[2]);
    plan->as[2] = compared_as(plan->stored[2], plan->stored[1]);
}

static void plan_tensors(opdock_pointwise *plan, const opdock_arg *left, const opdock_arg *right) {
    set_tensor(plan, 1, left);
    set_tensor(plan, 2, right);
    promote(plan);
}

static void plan_against_number(opdock_pointwise *plan, const opdock_job *job,
                                opdock_pointwise_op relation) {
    static const unsigned outcomes_of[] = {BELOW, BELOW | EQUAL, EQUAL, BELOW | ABOVE | UNORDERED,
                                           ABOVE, ABOVE | EQUAL};
    unsigned outcomes = outcomes_of[relation];
    const opdock_arg *left = &job->args[OPDOCK_COMPARE_A];
    const opdock_arg *right = &job->args[OPDOCK_COMPARE_B];
    if (!opdock_is_tensor(left)) {
        left = right;
        right = &job->args[OPDOCK_COMPARE_A];
        outcomes = mirrored(outcomes);
    }
    bool rounds = opdock_type_size(left->type) == 8 && right->value.tag == OPDOCK_TAG_FLOAT;
    opdock_type type = rounds ? OPDOCK_F64 : left->type;
    uint64_t bits = 0;
    if (opdock_is_float(type))
        bits = opdock_round_number(right->value, type);
    else
        outcomes = against_own_type(type, right->value, outcomes, &bits);
    int swap = (outcomes & (BELOW | ABOVE)) == ABOVE;
    outcomes = swap ? mirrored(outcomes) : outcomes;
    plan->op = outcomes & UNORDERED ? OPDOCK_NE
               : outcomes == EQUAL  ? OPDOCK_EQ
               : outcomes & EQUAL   ? OPDOCK_LE
                                    : OPDOCK_LT;
    set_tensor(plan, 1 + swap, left);
    set_number(plan, 2 - swap, right, type, bits);
    promote(plan);
}

static void plan_compare(opdock_pointwise *plan, const opdock_job *job,
                         opdock_pointwise_op relation) {
    const opdock_arg *a = &job->args[OPDOCK_COMPARE_A];
    const opdock_arg *b = &job->args[OPDOCK_COMPARE_B];
    plan->operands = 3;
    set_tensor(plan, 0, &job->args[OPDOCK_COMPARE_OUT]);
    if (!opdock_is_tensor(a) || !opdock_is_tensor(b)) {
        plan_against_number(plan, job, relation);
    } else if (relation == OPDOCK_GT || relation == OPDOCK_GE) {
        plan->op = relation == OPDOCK_GT ? OPDOCK_LT : OPDOCK_LE;
        plan_tensors(plan, b, a);
    } else {
        plan_tensors(plan, a, b);
    }
}

static void plan_lerp(opdock_pointwise *plan, const opdock_job *job) {
    const opdock_arg *weight = &job->args[OPDOCK_LERP_WEIGHT];
    opdock_type result = job->args[OPDOCK_LERP_OUT].type;
    opdock_type computed = result == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32;
    plan->operands = 4;
    set_tensor(plan, 0, &job->args[OPDOCK_LERP_OUT]);
    set_tensor(plan, 1, &job->args[OPDOCK_LERP_START]);
    set_tensor(plan, 2, &job->args[OPDOCK_LERP_END]);
    if (opdock_is_tensor(weight))
        set_tensor(plan, 3, weight);
    else
        set_number(plan, 3, weight, computed, opdock_round_number(weight->value, computed));
    plan->as[1] = plan->as[2] = result;
    plan->as[3] = plan->stored[3] == result ? result : computed;
}

static void plan_copy(opdock_pointwise *plan, const opdock_job *job) {
    plan->operands = 2;
    set_tensor(plan, 0, &job->args[OPDOCK_COPY_OUT]);
    set_tensor(plan, 1, &job->args[OPDOCK_COPY_SRC]);
    plan->as[1] = plan->stored[0];
}

static void plan_binary(opdock_pointwise *plan, const opdock_job *job) {
    const opdock_arg *inputs[] = {&job->args[OPDOCK_BINARY_A], &job->args[OPDOCK_BINARY_B]};
    const opdock_type result = job->args[OPDOCK_BINARY_OUT].type;
    plan->operands = 3;
    set_tensor(plan, 0, &job->args[OPDOCK_BINARY_OUT]);
    for (int at = 1; at < plan->operands; at++) {
        const opdock_arg *input = inputs[at - 1];
        if (opdock_is_tensor(input))
            set_tensor(plan, at, input);
        else
            set_number(plan, at, input, result, opdock_round_number(input->value, result));
        plan->as[at] = result;
    }
}

static void plan_activate(opdock_pointwise *plan, const opdock_job *job) {
    const opdock_arg *times = &job->args[OPDOCK_ACTIVATE_TIMES];
    plan->operands = 2;
    plan->activation = (int32_t)job->args[OPDOCK_ACTIVATE_ACTIVATION].value.as.i;
    set_tensor(plan, 0, &job->args[OPDOCK_ACTIVATE_OUT]);
    set_tensor(plan, 1, &job->args[OPDOCK_ACTIVATE_X]);
    if (opdock_is_tensor(times))
        set_tensor(plan, plan->operands++, times);
}

void opdock_plan_pointwise(opdock_pointwise *plan, const opdock_job *job, opdock_pointwise_op op) {
    plan->op = op;
    if (op <= OPDOCK_GE)
        plan_compare(plan, job, op);
    else if (op == OPDOCK_LERP)
        plan_lerp(plan, job);
    else if (op == OPDOCK_COPY)
        plan_copy(plan, job);
    else if (op == OPDOCK_ACTIVATE)
        plan_activate(plan, job);
    else
        plan_binary(plan, job);
}

const char *opdock_packing_refusal(const opdock_pointwise *plan, const opdock_loop *loop,
                                   int32_t pack) {
    for (int i = 0; i < plan->operands; i++) {
        if (!loop->axes[0].stride[i])
            continue;
        if (loop->axes[0].stride[i] != opdock_type_size(plan->stored[i]))
            return "elements are not adjacent along the output's rows";
        if (!opdock_packs_are_aligned(plan, loop, i, 0, pack))
            return "rows are not aligned to a pack";
    }
    return NULL;
}
