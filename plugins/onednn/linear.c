/* onednn/matmul: a dense linear with a bias. composite/steps brings it the products of fused calls.
 *
 * Left to itself, oneDNN may split a sum among its threads, so that the bits would depend on their
 * number. So the output is cut into tiles by its shape alone, and the device's threads each run
 * oneDNN on whole tiles. That also keeps the host's pool and the cpu.threads flag in force. */
#include "linear.h"

#include "matmul.h"
#include "subnormals.h"

#include <opdock/cpu.h>
#include <opdock/sdk/integers.h>
#include <opdock/sdk/linear.h>

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { TILE_TOKENS = 512, TILE_COLUMNS = 256, SCRATCH_ALIGNMENT = 256 };
enum { PRIORITY = 40 }; /* after the cpu plugin's vector kernels, and before its portable one */

/* Bit 0 of a tile's kind says that it has fewer columns, and bit 1 fewer tokens. */
enum { KINDS = 4 };

struct plan {
    const opdock_job *job;
    opdock_linear_call call;
    struct matmul_shape whole;
    struct matmul kinds[KINDS];
    int64_t across, tiles, tasks;
    int64_t task_bytes;
    _Atomic int64_t next_tile;
    _Atomic dnnl_status_t status;
};

/* oneDNN's kernels keep some offsets in 32 bits. */
static bool has_plain_rows(const opdock_arg *tensor, int64_t *stride) {
    const int64_t length = tensor->shape[tensor->ndim - 1];
    return (tensor->strides[tensor->ndim - 1] == 1 || length == 1) &&
           opdock_row_stride(tensor, stride) && *stride >= length &&
           *stride < INT32_MAX / TILE_TOKENS / opdock_type_size(tensor->type);
}

static const char *read_call(struct plan *plan) {
    const opdock_linear_call *call = &plan->call;
    struct matmul_shape *whole = &plan->whole;
    *whole =
        (struct matmul_shape){call->x->type, call->bias ? call->bias->type : OPDOCK_TYPE_COUNT,
                              .tokens = call->tokens, .columns = call->rows, .depth = call->depth};
    if (call->ids)
        return "it takes no ids";
    if (call->norm_weight || call->activation || call->gated || call->up || call->residual)
        return "it fuses only a bias";
    if (call->weight->type != whole->type ||
        (call->bias && whole->bias_type != whole->type && whole->bias_type != OPDOCK_F32))
        return "it needs a weight of x's dtype, and a bias of that or of f32";
    if (!call->depth || !call->out->count)
        return "the call is empty";
    if (!has_plain_rows(call->x, &whole->x_stride) ||
        !has_plain_rows(call->weight, &whole->weight_stride) ||
        !has_plain_rows(call->out, &whole->out_stride) || (call->bias && !call->bias->dense))
        return "it needs contiguous rows that follow each other at a moderate stride";
    return dnnl_load();
}

static int64_t tile_length(int64_t total, int64_t tile, bool partial) {
    return partial ? total % tile : total < tile ? 0 : tile;
}

/* Destroy the plan even if this gives a reason. */
static const char *make_plan(struct plan *plan, const opdock_job *job) {
    *plan = (struct plan){.job = job, .call = opdock_linear_of(job)};
    const char *refusal = read_call(plan);
    if (refusal)
        return refusal;
    for (int kind = 0; kind < KINDS; kind++) {
        struct matmul *matmul = &plan->kinds[kind];
        struct matmul_shape shape = plan->whole;
        shape.columns = tile_length(shape.columns, TILE_COLUMNS, kind & 1);
        shape.tokens = tile_length(shape.tokens, TILE_TOKENS, kind & 2);
        if (!shape.columns || !shape.tokens)
            continue;
        if (matmul_describe(matmul, &shape) != dnnl_success || !strncmp(matmul->kernel, "ref", 3))
            return "oneDNN has no fast kernel for it on this processor";
        plan->task_bytes =
            most_of(plan->task_bytes, round_up((int64_t)matmul->scratch_bytes, SCRATCH_ALIGNMENT));
    }
    plan->across = divide_up(plan->whole.columns, TILE_COLUMNS);
    plan->tiles = plan->across * divide_up(plan->whole.tokens, TILE_TOKENS);
    plan->tasks = least_of(plan->tiles, opdock_cpu_of(job)->threads(job));
    return NULL;
}

static void destroy_plan(struct plan *plan) {
    for (int kind = 0; kind < KINDS; kind++)
        matmul_destroy(&plan->kinds[kind]);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct plan plan;
    const char *refusal = make_plan(&plan, job);
    *scratch_bytes = (size_t)(plan.tasks * plan.task_bytes);
    destroy_plan(&plan);
    return refusal;
}

static char *element(const opdock_arg *tensor, int64_t index) {
    return tensor ? tensor->first + index * opdock_type_size(tensor->type) : NULL;
}

static void run_tiles(void *argument, int64_t task) {
    struct plan *plan = argument;
    const opdock_linear_call *call = &plan->call;
    const struct matmul_shape *whole = &plan->whole;
    for (int64_t tile = plan->next_tile++; tile < plan->tiles; tile = plan->next_tile++) {
        const int64_t token = tile / plan->across * TILE_TOKENS;
        const int64_t column = tile % plan->across * TILE_COLUMNS;
        const int kind =
            (column + TILE_COLUMNS > whole->columns) + 2 * (token + TILE_TOKENS > whole->tokens);
        char *const addresses[OPERANDS] = {
            [X] = element(call->x, token * whole->x_stride),
            [WEIGHT] = element(call->weight, column * whole->weight_stride),
            [BIAS] = element(call->bias, column),
            [OUT] = element(call->out, token * whole->out_stride + column),
            [SCRATCH] =
                plan->task_bytes ? (char *)plan->job->scratch + task * plan->task_bytes : NULL};
        const dnnl_status_t status = matmul_run(&plan->kinds[kind], addresses);
        if (status != dnnl_success)
            plan->status = status;
        else if (whole->type == OPDOCK_BF16)
            mend_flushed(&plan->kinds[kind].shape, addresses);
    }
}

static opdock_status run(const opdock_job *job) {
    struct plan plan;
    if (make_plan(&plan, job))
        plan.status = dnnl_out_of_memory; /* nothing else can have changed since `accepts` */
    for (int kind = 0; kind < KINDS && plan.status == dnnl_success; kind++)
        if (plan.kinds[kind].description)
            plan.status = matmul_compile(&plan.kinds[kind]);
    if (plan.status == dnnl_success)
        opdock_cpu_of(job)->parallel_for(job, plan.tasks, run_tiles, &plan);
    destroy_plan(&plan);
    const dnnl_status_t status = plan.status;
    return status == dnnl_success
               ? OPDOCK_OK
               : job->host->fail(status == dnnl_out_of_memory ? OPDOCK_ERROR_MEMORY
                                                              : OPDOCK_ERROR_DEVICE,
                                 "oneDNN failed with status %d", (int)status);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct plan plan;
    const struct matmul *first = plan.kinds;
    if (!make_plan(&plan, job)) {
        while (!first->kernel)
            first++;
        snprintf(text, capacity, "oneDNN's %s; tiles: %lld; tasks: %lld", first->kernel,
                 (long long)plan.tiles, (long long)plan.tasks);
    }
    destroy_plan(&plan);
}

const opdock_impl linear_impl = {.size = sizeof linear_impl,
                                 .name = "matmul",
                                 .op = "linear",
                                 .kind = "cpu",
                                 .fixed_priority = PRIORITY,
                                 .accepts = accepts,
                                 .run = run,
                                 .describe = describe,
                                 .types = OPDOCK_TYPE_BIT(OPDOCK_F32) |
                                          OPDOCK_TYPE_BIT(OPDOCK_BF16) |
                                          OPDOCK_TYPE_BIT(OPDOCK_F16)};
