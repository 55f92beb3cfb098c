/* moe, in passes of tokens that bound the scratch. A pass groups its places once, runs the two
 * products into buffers of x's dtype, and then sums each token's rows in the order of its ids. */
#include "experts.h"

#include <opdock/sdk/experts.h>

#include <string.h>

/* An expert's weights are read once in each pass, so a pass should give each many rows. */
enum { ROWS_PER_EXPERT = 256, MIN_PASS_PLACES = 4096, MAX_PASS_BYTES = 256 << 20 };
enum { SUMMED_COLUMNS = 2048 }; /* at a time */

/* Its calls point into it, so it must not be copied. */
struct pass {
    const opdock_job *job;
    opdock_moe_call moe;
    int64_t first_token, tokens, summing_tasks;
    int64_t shapes[4][3], strides[2][3];
    opdock_arg x, ids, inner, y;
    opdock_linear_call first, second;
    char *grouping, *products; /* their scratch */
    int64_t scratch_bytes;
};

static int64_t pass_tokens(const opdock_moe_call *moe) {
    const int64_t place_bytes = (moe->hidden + moe->inner) * opdock_type_size(moe->x->type);
    const int64_t places = least_of(most_of(ROWS_PER_EXPERT * moe->experts, MIN_PASS_PLACES),
                                    MAX_PASS_BYTES / place_bytes);
    const int64_t most = most_of(places / most_of(moe->slots, 1), 1);
    return divide_up(moe->tokens, divide_up(moe->tokens, most));
}

/* The pass's rows of a tensor [tokens, length]. */
static opdock_arg rows_of(const struct pass *pass, const opdock_arg *tensor, int64_t *shape) {
    opdock_arg rows = *tensor;
    shape[0] = pass->tokens;
    shape[1] = tensor->shape[1];
    rows.first += pass->first_token * tensor->strides[0] * opdock_type_size(tensor->type);
    rows.shape = shape;
    rows.count = shape[0] * shape[1];
    return rows;
}

/* Takes scratch, which is NULL while only its size is wanted. */
static char *take(struct pass *pass, int64_t bytes) {
    const int64_t at = pass->scratch_bytes;
    pass->scratch_bytes += round_up(bytes, 2 * (int64_t)LINE_BYTES);
    return pass->job->scratch ? (char *)pass->job->scratch + at : NULL;
}

/* A buffer with a row for each place. */
static opdock_arg buffer_of(struct pass *pass, int64_t length, int64_t *shape, int64_t *strides) {
    const opdock_type type = pass->moe.x->type;
    shape[0] = pass->ids.count;
    shape[1] = strides[0] = length;
    strides[1] = 1;
    return (opdock_arg){.value.tag = OPDOCK_TAG_TENSOR,
                        .first = take(pass, shape[0] * length * opdock_type_size(type)),
                        .shape = shape,
                        .strides = strides,
                        .count = shape[0] * length,
                        .ndim = 2,
                        .type = type,
                        .dense = true};
}

static void plan_pass(struct pass *pass, int64_t first_token, int64_t tokens) {
    const opdock_moe_call *moe = &pass->moe;
    pass->first_token = first_token;
    pass->tokens = tokens;
    pass->scratch_bytes = 0;
    pass->x = rows_of(pass, moe->x, pass->shapes[0]);
    pass->ids = rows_of(pass, moe->ids, pass->shapes[1]);
    pass->inner = buffer_of(pass, moe->inner, pass->shapes[2], pass->strides[0]);
    pass->y = buffer_of(pass, moe->hidden, pass->shapes[3], pass->strides[1]);
    const opdock_linear_call both = {.ids = &pass->ids,
                                     .experts = moe->experts,
                                     .slots = moe->slots,
                                     .tokens = tokens,
                                     .precision = moe->precision};
    opdock_linear_call *first = memcpy(&pass->first, &both, sizeof both);
    opdock_linear_call *second = memcpy(&pass->second, &both, sizeof both);
    first->x = &pass->x;
    first->weight = moe->gate_up;
    first->up = moe->up;
    first->gated = !moe->up;
    first->activation = moe->activation;
    first->rows = opdock_weight_of(moe->gate_up).rows;
    first->out = second->x = &pass->inner;
    first->width = second->depth = moe->inner;
    first->depth = second->rows = second->width = moe->hidden;
    second->x_has_slots = true;
    second->weight = moe->down;
    second->out = &pass->y;
    pass->grouping = take(pass, grouping_bytes(first));
    pass->products = take(pass, most_of(plan_groups(pass->job, first).scratch_bytes,
                                        plan_groups(pass->job, second).scratch_bytes));
}

static void sum_columns(const struct pass *pass, int64_t token, int64_t first, int64_t count) {
    const opdock_moe_call *moe = &pass->moe;
    const struct linear_variant *variant = pass->job->data;
    const struct strided weights = strided_row(moe->weights, pass->first_token + token);
    _Alignas(LINE_BYTES) float sums[SUMMED_COLUMNS];
    memset(sums, 0, (size_t)round_up(count, PANEL) * sizeof *sums);
    for (int64_t slot = 0; slot < moe->slots; slot++) {
        const int64_t id = pair_index_at(&pass->ids, token, slot);
        float weight = 0;
        if (id < 0 || id >= moe->experts)
            continue;
        strided_copy(variant->isa, contiguous(&weight, OPDOCK_F32), strided_from(weights, slot), 1);
        variant->floats->add_weighted(
            sums, strided_from(strided_row(&pass->y, token * moe->slots + slot), first), weight,
            count);
    }
    strided_copy(variant->isa,
                 strided_from(strided_row(moe->out, pass->first_token + token), first),
                 contiguous(sums, OPDOCK_F32), count);
}

static void sum_task(void *argument, int64_t task) {
    const struct pass *pass = argument;
    const int64_t share = divide_up(pass->tokens, pass->summing_tasks);
    for (int64_t token = task * share; token < least_of(pass->tokens, (task + 1) * share); token++)
        for (int64_t first = 0; first < pass->moe.hidden; first += SUMMED_COLUMNS)
            sum_columns(pass, token, first, least_of(SUMMED_COLUMNS, pass->moe.hidden - first));
}

const char *experts_accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct pass pass = {.job = job, .moe = opdock_moe_of(job)};
    const opdock_moe_call *moe = &pass.moe;
    const char *refusal =
        stack_refusal(&(opdock_linear_call){.x = moe->x,
                                            .ids = moe->ids,
                                            .experts = moe->experts,
                                            .depth = most_of(moe->hidden, moe->inner)});
    if (refusal || !moe->out->count)
        return refusal;
    if ((double)moe->slots * (double)(moe->hidden + moe->inner) > (double)MAX_DEPTH)
        return TOO_DEEP;
    plan_pass(&pass, 0, pass_tokens(moe));
    *scratch_bytes = (size_t)pass.scratch_bytes;
    return NULL;
}

opdock_status experts_run(const opdock_job *job) {
    struct pass pass = {.job = job, .moe = opdock_moe_of(job)};
    const int64_t tokens = pass_tokens(&pass.moe);
    for (int64_t first = 0; first < pass.moe.tokens; first += tokens) {
        plan_pass(&pass, first, least_of(tokens, pass.moe.tokens - first));
        const struct grouping grouping = group_by_expert(&pass.first, pass.grouping);
        multiply_groups(job, &pass.first, &grouping, pass.products);
        multiply_groups(job, &pass.second, &grouping, pass.products);
        pass.summing_tasks = least_of(tasks_for(job, 2 * pass.y.count), pass.tokens);
        opdock_cpu_of(job)->parallel_for(job, pass.summing_tasks, sum_task, &pass);
    }
    return OPDOCK_OK;
}
