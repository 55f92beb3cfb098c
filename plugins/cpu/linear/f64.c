/* linear for an x of f64. Each task converts 4 rows of the weight to f64, and takes their dot
 * products with a pass of tokens, 4 at a time. With a gate, two of the rows multiply the others. */
#include "plan.h"
#include "pointwise/activation_f64.h"

#include <string.h>

enum { SIDE = 4, PASS_TOKENS = 64 };

struct linear_f64 {
    const opdock_job *job;
    const struct linear_variant *variant;
    opdock_linear_call call;
    int64_t length;  /* of a row, with its padding */
    int64_t columns; /* that 4 rows give */
    int64_t pass_tokens, tasks;
    int64_t first_token, tokens;
};

static struct linear_f64 make_plan(const opdock_job *job) {
    struct linear_f64 plan = {.job = job, .variant = job->data, .call = opdock_linear_of(job)};
    plan.length = round_up(plan.call.depth, BLOCK) + UNIT; /* rows then use different cache sets */
    plan.columns = plan.call.gated || plan.call.up ? SIDE / 2 : SIDE;
    plan.pass_tokens = round_up(least_of(plan.call.tokens, PASS_TOKENS), SIDE);
    const double cost = (double)plan.call.rows * (double)plan.length * (double)plan.pass_tokens;
    plan.tasks = least_of(tasks_for(job, cost < 0x1p60 ? (int64_t)cost : INT64_C(1) << 60),
                          divide_up(plan.call.width, plan.columns));
    return plan;
}

/* The scratch holds the pass's rows of x, and then each task's rows of the weight. */
static double *scratch_row(const struct linear_f64 *plan, int64_t row) {
    return (double *)plan->job->scratch + row * plan->length;
}

static void pad(const struct linear_f64 *plan, double *row, int64_t filled) {
    memset(row + filled, 0, (size_t)(plan->length - filled) * sizeof *row);
}

static void prepare_x(void *argument, int64_t task) {
    const struct linear_f64 *plan = argument;
    const struct norm norm = norm_of(plan->job, &plan->call);
    (void)task;
    for (int64_t token = 0; token < round_up(plan->tokens, SIDE); token++) {
        const struct strided row = contiguous(scratch_row(plan, token), OPDOCK_F64);
        pad(plan, scratch_row(plan, token), token < plan->tokens ? plan->call.depth : 0);
        if (token >= plan->tokens)
            continue;
        strided_copy(norm.isa, row, strided_row(plan->call.x, plan->first_token + token),
                     plan->call.depth);
        if (norm.weight.at)
            rms_in_place(&norm, row);
    }
}

static void read_row(const struct linear_f64 *plan, double *to, const opdock_arg *weight,
                     int64_t row) {
    const struct isa *isa = plan->variant->isa;
    if (opdock_is_tensor(weight)) {
        strided_copy(isa, contiguous(to, OPDOCK_F64), strided_row(weight, row), plan->call.depth);
    } else {
        const struct layout layout = layout_of(opdock_weight_of(weight));
        for (int64_t index = 0; index < layout.blocks; index++)
            unpack_block(isa, &layout, weight->first, row, index, to + index * BLOCK);
    }
    pad(plan, to, plan->call.depth);
}

/* An element of a tensor that may be absent, which gives 0. */
static double element_of(const struct linear_f64 *plan, const opdock_arg *tensor, int64_t row,
                         int64_t column) {
    double value = 0;
    if (tensor)
        strided_copy(plan->variant->isa, contiguous(&value, OPDOCK_F64),
                     strided_from(strided_row(tensor, row), column), 1);
    return value;
}

static void finish(const struct linear_f64 *plan, int64_t token, int64_t column,
                   const double *sum) {
    const opdock_linear_call *call = &plan->call;
    double y = activated_f64(*sum + element_of(plan, call->bias, 0, column), call->activation);
    if (plan->columns < SIDE)
        y *= sum[plan->columns] +
             element_of(plan, call->gated ? call->bias : NULL, 0, call->width + column);
    if (call->residual)
        y += element_of(plan, call->residual, token, column);
    strided_copy(plan->variant->isa, strided_from(strided_row(call->out, token), column),
                 contiguous(&y, OPDOCK_F64), 1);
}

static void run_columns(const struct linear_f64 *plan, double *rows, int64_t first) {
    const opdock_linear_call *call = &plan->call;
    const int64_t columns = least_of(plan->columns, call->width - first);
    for (int64_t i = 0; i < SIDE; i++) {
        const bool second = i >= plan->columns;
        const int64_t column = first + least_of(i % plan->columns, columns - 1);
        read_row(plan, rows + i * plan->length, second && call->up ? call->up : call->weight,
                 column + (second && call->gated ? call->width : 0));
    }
    for (int64_t token = 0; token < plan->tokens; token += SIDE) {
        double sums[SIDE][SIDE];
        plan->variant->floats->dots_f64(rows, scratch_row(plan, token), plan->length, sums);
        for (int64_t i = 0; i < least_of(SIDE, plan->tokens - token); i++)
            for (int64_t column = 0; column < columns; column++)
                finish(plan, plan->first_token + token + i, first + column, &sums[i][column]);
    }
}

static void run_task(void *argument, int64_t task) {
    const struct linear_f64 *plan = argument;
    const int64_t share = round_up(divide_up(plan->call.width, plan->tasks), plan->columns);
    for (int64_t first = task * share; first < least_of(plan->call.width, (task + 1) * share);
         first += plan->columns)
        run_columns(plan, scratch_row(plan, plan->pass_tokens + task * SIDE), first);
}

const char *linear_f64_accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_linear_call call = opdock_linear_of(job);
    if (!call.tokens || !call.width)
        return NULL;
    if (call.depth > MAX_DEPTH)
        return TOO_DEEP;
    const struct linear_f64 plan = make_plan(job);
    *scratch_bytes =
        (size_t)((plan.pass_tokens + plan.tasks * SIDE) * plan.length) * sizeof(double);
    return NULL;
}

void linear_f64_run(const opdock_job *job) {
    struct linear_f64 plan = make_plan(job);
    for (; plan.first_token < plan.call.tokens; plan.first_token += plan.tokens) {
        plan.tokens = least_of(plan.pass_tokens, plan.call.tokens - plan.first_token);
        opdock_cpu_of(job)->parallel_for(job, 1, prepare_x, &plan);
        opdock_cpu_of(job)->parallel_for(job, plan.tasks, run_task, &plan);
    }
}
