/* Reads a call of linear into the arguments that skinny and wide share. */
#include "launch.h"

#include <opdock/sdk/pointwise.h>

enum { MAX_DEPTH = 1 << 24, MAX_EXTENT = 1 << 30 }; /* for the kernels' 32-bit offsets */

/* Returns false unless the tensor's rows are evenly spaced. A vector repeats for every token. */
static bool read_operand(const opdock_arg *tensor, struct operand *operand) {
    int64_t stride = 0;
    if (!tensor)
        return true;
    const bool even = opdock_row_stride(tensor, &stride);
    const bool one_row = tensor->count == tensor->shape[tensor->ndim - 1];
    *operand =
        (struct operand){tensor->first, one_row ? 0 : stride * opdock_type_size(tensor->type),
                         vector_stride(tensor), tensor->type, false};
    const int64_t size = opdock_type_size(tensor->type);
    operand->in_quads =
        operand->column_stride == size && tensor->shape[tensor->ndim - 1] % 4 == 0 &&
        ((uintptr_t)tensor->first | (uint64_t)operand->row_stride) % (uint64_t)(4 * size) == 0;
    return even;
}

static bool same_factors(const struct factor_plane *a, const struct factor_plane *b) {
    return a->records == b->records && a->scale == b->scale && a->offset == b->offset;
}

static bool same_encoding(const struct planes *a, const struct planes *b) {
    return a->value == b->value && a->bits == b->bits && same_factors(&a->groups, &b->groups) &&
           same_factors(&a->supers, &b->supers);
}

static int64_t matrix_stride_of(const opdock_arg *given, const struct planes *weight) {
    if (weight->coding != ROW_MAJOR)
        return weight->tiles;
    if (weight->matrices == 1)
        return 0;
    return opdock_is_tensor(given) ? byte_stride(given, 0)
                                   : weight->rows * weight->depth * opdock_type_size(weight->value);
}

static const char *read_weights(const opdock_linear_call *call, struct skinny_args *args) {
    const opdock_arg *const given[] = {call->weight, call->up ? call->up : call->weight};
    struct planes *weights = args->weights;
    for (int i = 0; i < 2; i++) {
        weights[i] = planes_of(given[i]);
        args->matrix_strides[i] = matrix_stride_of(given[i], &weights[i]);
        if (weights[i].coding != ROW_MAJOR)
            continue;
        if (!is_plain_floats(&weights[i]) || !opdock_is_half(weights[i].value))
            return "it needs weights in f16 or bf16, or quantised ones";
        if (call->depth % 8 || (weights[i].row_stride | args->matrix_strides[i]) % 16 ||
            (opdock_is_tensor(given[i]) && !is_aligned_vector(given[i])))
            return "it needs weights whose rows are contiguous, and aligned to 16 bytes";
    }
    if (!same_encoding(&weights[0], &weights[1]))
        return "it needs `up` to be encoded as the weight is";
    if (call->gated && weights->coding != ROW_MAJOR && call->width % TILE_ROWS)
        return "it needs the halves of a quantised gate to be multiples of 16";
    if (call->gated)
        weights[1] = planes_from_row(weights[0], call->width);
    weights[0].rows = call->width;
    for (int i = 0; i < 3; i++)
        args->largest_scales[i] = weights[i % 2].largest_scale;
    args->gate_log2 = call->gated || call->up;
    return NULL;
}

/* f16 has too small a range for a scale that was given in a wider one. */
static bool factors_fit_f16(const struct planes *weight) {
    const opdock_type types[] = {weight->groups.scale, weight->groups.offset};
    bool fit = !weight->supers.records;
    for (int i = 0; i < 2; i++)
        fit &= types[i] == OPDOCK_F16 || !opdock_is_float(types[i]);
    return fit;
}

static enum factor_kind factor_kind_of(const struct planes *weight, opdock_type type) {
    const struct factor_plane *groups = &weight->groups, *supers = &weight->supers;
    const bool offsets = groups->offset != OPDOCK_TYPE_COUNT;
    if (groups->scale == type && (!offsets || groups->offset == type))
        return PLAIN_FACTORS;
    /* Only bytes have super-factors. */
    return supers->scale == OPDOCK_F16 && (!offsets || supers->offset == OPDOCK_F16)
               ? BYTE_FACTORS
               : OTHER_FACTORS;
}

static const char *choose_type(const opdock_linear_call *call, struct skinny_plan *plan) {
    const struct planes *weight = plan->args.weights;
    const bool rounds_x = call->x->type == OPDOCK_F32 && call->precision != OPDOCK_PRECISION_FULL;
    plan->type = weight->coding == ROW_MAJOR ? weight->value
                 : rounds_x                  ? OPDOCK_BF16
                                             : call->x->type;
    plan->args.factors = factor_kind_of(weight, plan->type);
    if (!opdock_is_half(plan->type) || (call->x->type != plan->type && !rounds_x))
        return "it needs x in the weight's 16-bit dtype, or in f32 that `precision` lets it round";
    return plan->type == OPDOCK_F16 && (call->norm_weight || !factors_fit_f16(weight))
               ? "in f16 it takes no norm, and only scales and offsets that f16 holds"
               : NULL;
}

const char *read_product(const opdock_linear_call *call, struct skinny_plan *plan) {
    struct skinny_args *args = &plan->args;
    *plan = (struct skinny_plan){.args = {.tokens = (int32_t)(call->tokens * call->slots),
                                          .activation = (int32_t)call->activation,
                                          .constant = call->constant,
                                          .normalises = call->norm_weight != NULL,
                                          .has_ids = call->ids != NULL,
                                          .eps = (float)call->eps,
                                          .weight_offset = (float)call->weight_offset,
                                          .x_slots = call->x_has_slots ? 1 : (int32_t)call->slots}};
    if (!call->depth || call->depth > MAX_DEPTH)
        return "it needs K from 1 to 2^24";
    if (!call->experts || call->tokens * call->slots > MAX_EXTENT ||
        call->experts * call->rows > MAX_EXTENT)
        return "it takes up to 2^30 tokens, and from 1 to 2^30 rows of weights";
    if (!read_operand(call->x, &args->x) || !read_operand(call->out, &args->out) ||
        !read_operand(call->residual, &args->residual))
        return "it needs evenly spaced rows";
    if (call->bias && call->bias->type == OPDOCK_F64)
        return "it takes no bias in f64";
    read_operand(call->norm_weight, &args->norm_weight);
    read_operand(call->bias, &args->biases[0]);
    if (call->gated && call->bias) {
        args->biases[1] = args->biases[0];
        args->biases[1].first += call->width * args->biases[0].column_stride;
    }
    const char *refusal = read_weights(call, args);
    return refusal ? refusal : choose_type(call, plan);
}

bool is_laid_out_alike(const opdock_arg *first, const opdock_arg *other) {
    const struct planes a = planes_of(first), b = planes_of(other);
    return same_encoding(&a, &b) && a.row_stride == b.row_stride &&
           (!opdock_is_tensor(other) || (b.coding == ROW_MAJOR && is_aligned_vector(other)));
}

static int64_t distance(const char *from, const char *to) {
    return (int64_t)((uintptr_t)to - (uintptr_t)from);
}

void read_seams(const opdock_arg *const *weights, int count, struct skinny_args *args) {
    int64_t row = 0;
    for (int i = 1; i < count; i++) {
        const struct planes before = planes_of(weights[i - 1]), after = planes_of(weights[i]);
        const struct planes past = planes_from_row(before, before.rows);
        row += before.rows;
        args->seams[i - 1] = (struct seam){row,
                                           {distance(past.values, after.values),
                                            distance(past.groups.first, after.groups.first),
                                            distance(past.supers.first, after.supers.first)}};
        args->largest_scales[i] = after.largest_scale;
    }
}

void cut_tokens(const opdock_linear_call *call, struct skinny_plan *plan, int32_t most) {
    struct skinny_cut *cut = &plan->args.cut;
    if (call->ids) {
        plan->grouping = plan_groups(call, most);
        cut->passes = plan->grouping.passes;
        cut->pass_tokens = most;
    } else {
        cut->passes = (int32_t)divide_up(call->tokens, most);
        cut->pass_tokens = (int32_t)divide_up(call->tokens, cut->passes);
    }
}

opdock_status group_tokens(const opdock_job *job, struct skinny_plan *plan) {
    const opdock_status status = start_grouping(job, &plan->grouping, job->scratch);
    plan->args.groups = plan->grouping.groups;
    return status;
}
