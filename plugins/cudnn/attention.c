/* cudnn/fused: dense attention in f16 or bf16, causal or not.
 *
 * Which calls cuDNN takes depends on its version and on the GPU, so `accepts` makes the plan, and
 * declines if there is none. It was written for the op's first revision, so calls that use a later
 * parameter never reach it. */
#include "attention.h"

#include "plans.h"
#include "repair.h"

#include <opdock/cuda.h>

#include <math.h>

enum { ALIGNMENT = 16, ELEMENT_BYTES = 2, MAX_FEATURES = 256 };
enum { MAX_KEYS = 1 << 17 }; /* tensor cores truncate as they sum, and nothing splits the keys */

/* The cuda plugin has 60 for its best kernel, and for prefill 50 for its kernel for any GPU. Those
 * were measured on compute capability 9.0 alone. */
static int32_t priority(const opdock_job *job) {
    enum { FIRST = 70, AFTER_HOPPER = 55, AFTER_TENSOR_CORES = 10, DECODING_ROWS = 1024 };
    const opdock_attention_plan plan = opdock_plan_attention(job);
    if (plan.batches * plan.key_heads * plan.group * plan.queries <= DECODING_ROWS)
        return AFTER_TENSOR_CORES;
    return opdock_cuda_of(job)->capability == 90 ? AFTER_HOPPER : FIRST;
}

/* An axis of one element is given the stride that it would have in a contiguous tensor. */
static bool read_tensor(const opdock_arg *tensor, int64_t *shape, int64_t *strides) {
    bool fits = (uintptr_t)tensor->first % ALIGNMENT == 0 && tensor->strides[COLUMN] == 1;
    int64_t last = 0;
    for (int64_t axis = COLUMN, inner = 1; axis >= 0; inner *= shape[axis--]) {
        shape[axis] = tensor->shape[axis];
        strides[axis] = shape[axis] > 1 ? tensor->strides[axis] : inner;
        last += (shape[axis] - 1) * strides[axis];
        fits &=
            axis == COLUMN || (strides[axis] > 0 && strides[axis] * ELEMENT_BYTES % ALIGNMENT == 0);
    }
    return fits && last < INT32_MAX && tensor->count < INT32_MAX;
}

static const char *read_call(const opdock_job *job, const opdock_attention_plan *plan,
                             struct problem *problem) {
    const opdock_arg *const tensors[TENSORS] = {plan->q.arg, plan->k.arg, plan->v.arg,
                                                plan->out.arg};
    const bool shifted = plan->bottom_right && plan->queries != plan->keys;
    *problem =
        (struct problem){.ordinal = opdock_cuda_of(job)->ordinal,
                         .masking = shifted        ? BOTTOM_RIGHT
                                    : plan->causal ? TOP_LEFT
                                                   : UNMASKED,
                         .type = plan->type == OPDOCK_F16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16};
    if (plan->type != OPDOCK_F16 && plan->type != OPDOCK_BF16)
        return "it takes f16 and bf16";
    if (plan->mask.arg || plan->kv_len.arg)
        return "it takes no mask and no kv_len";
    if (plan->queries < job->flags[FLAG_LEAST_QUERIES])
        return "it has fewer queries than the flag cudnn.least_queries";
    if (!plan->k.arg->count || !plan->out.arg->count || plan->keys < 2 || plan->keys > MAX_KEYS)
        return "it takes from 2 to 2^17 keys, and no empty tensor";
    if (shifted && plan->queries > plan->keys)
        return "it needs a key for each query to see";
    if (plan->depth % 8 || plan->value_depth % 8 || plan->depth > MAX_FEATURES ||
        plan->value_depth > MAX_FEATURES)
        return "it takes up to 256 features, in eights";
    if (!(plan->scale >= 0x1p-30 && plan->scale <= 1))
        return "it takes a scale from 2^-30 to 1";
    for (int i = 0; i < TENSORS; i++)
        if (!read_tensor(tensors[i], problem->shapes[i], problem->strides[i]))
            return "it needs contiguous rows, positive multiples of 16 bytes apart, within 4 GiB";
    return cudnn_load();
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_attention_plan call = opdock_plan_attention(job);
    struct problem problem;
    const char *refusal = read_call(job, &call, &problem);
    if (refusal)
        return refusal;
    const struct plan *plan = plan_for(&problem);
    if (!plan)
        return "it has no room for the plan of another shape";
    *scratch_bytes = (size_t)plan->workspace_bytes;
    return plan->refusal;
}

static opdock_status run(const opdock_job *job) {
    const opdock_attention_plan call = opdock_plan_attention(job);
    struct problem problem;
    read_call(job, &call, &problem);
    float scale = (float)call.scale;
    float hidden = -INFINITY;
    int32_t keys = (int32_t)call.keys;
    int32_t queries = (int32_t)call.queries;
    void *const arguments[ARGUMENTS] = {
        [Q] = call.q.arg->first,     [K] = call.k.arg->first, [V] = call.v.arg->first,
        [OUT] = call.out.arg->first, [SCALE] = &scale,        [HIDDEN] = &hidden,
        [KEY_COUNT] = &keys,         [QUERY_COUNT] = &queries};
    const cudnnStatus_t status = run_plan(plan_for(&problem), arguments, job->scratch, job->stream);
    if (status != CUDNN_STATUS_SUCCESS)
        return job->host->fail(OPDOCK_ERROR_DEVICE, "cuDNN: %s", cudnn.GetErrorString(status));
    const cudaError_t error = launch_repair(&call, job->stream);
    return error == cudaSuccess
               ? OPDOCK_OK
               : job->host->fail(OPDOCK_ERROR_DEVICE, "launching: %s", cudaGetErrorString(error));
}

const opdock_impl attention_impl = {.size = sizeof attention_impl,
                                    .name = "fused",
                                    .op = "attention",
                                    .kind = "cuda",
                                    .priority = priority,
                                    .accepts = accepts,
                                    .run = run};
