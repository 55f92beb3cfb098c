/* The attention implementations: "general" takes every call. */
#include "ways.h"

#include <inttypes.h>
#include <stdio.h>

struct way {
    kernel_choice *kernel_for;
    const char *(*refusal)(const struct attention_work *work); /* NULL if it takes every call */
    int32_t priority, decoding_priority;
    opdock_status (*start)(const opdock_job *job, const struct attention_work *work,
                           const struct attention_kernel *kernel);
    /* Optional: the scratch that it needs where there are no partial results. */
    size_t (*other_scratch)(const opdock_job *job, const struct attention_work *work);
    bool ungrouped;   /* a block holds rows of one query head */
    bool compensated; /* its sums stay accurate over any number of keys */
};

static opdock_status start_plainly(const opdock_job *job, const struct attention_work *work,
                                   const struct attention_kernel *kernel) {
    return start_kernel(job, kernel->function, work,
                        (struct grid){least_of(work->cut.groups, INT32_MAX), kernel->threads,
                                      kernel->shared_bytes});
}

static const struct way way_hopper = {hopper_kernel_for,    hopper_refusal,   60, 40, start_hopper,
                                      hopper_scratch_bytes, .ungrouped = true};
static const struct way way_mma = {mma_kernel_for, tensor_cores_refusal, 50, 30,
                                   .start = start_plainly};
static const struct way way_decode = {decode_kernel_for, tensor_cores_refusal, 20, 60,
                                      .start = start_plainly};
static const struct way way_general = {general_kernel_for, .start = start_plainly,
                                       .compensated = true};

/* Tensor cores truncate their sums. Over so many keys, that costs about a quarter of the type's
 * epsilon. */
static int64_t most_part_keys(opdock_type type) {
    return type == OPDOCK_F16 ? 1 << 17 : 1 << 20;
}

/* Of a call that the way takes, and whose output is not empty. */
static struct attention_kernel cut_work(const opdock_job *job, struct attention_work *work) {
    const struct way *way = job->data;
    const opdock_cuda *device = opdock_cuda_of(job);
    const struct attention_kernel kernel = way->kernel_for(work, job);
    const int64_t resident = least_of(
        kernel.resident, device->shared_bytes / (kernel.shared_bytes + BLOCK_RESERVED_BYTES));
    opdock_attention_plan plan = work->plan;
    if (way->ungrouped) {
        plan.key_heads *= plan.group;
        plan.group = 1;
    }
    work->cut = opdock_cut_attention(&plan, kernel.block_rows, kernel.slice_features,
                                     kernel.tile_keys, resident * device->multiprocessors);
    if (!way->compensated && work->cut.part_keys > most_part_keys(plan.type))
        work->cut = opdock_cut_attention(
            &plan, kernel.block_rows, kernel.slice_features, kernel.tile_keys,
            work->cut.groups / work->cut.parts * divide_up(plan.keys, most_part_keys(plan.type)));
    work->partials = work->cut.partial_numbers ? job->scratch : NULL;
    return kernel;
}

/* A few rows in all fill the device only if their keys are shared out finely. */
static int32_t priority(const opdock_job *job) {
    enum { FEW_ROWS = 1024 };
    const struct way *way = job->data;
    const opdock_attention_plan plan = opdock_plan_attention(job);
    const int64_t rows = plan.batches * plan.key_heads * plan.group * plan.queries;
    return plan.queries <= DECODE_ROWS || rows <= FEW_ROWS ? way->decoding_priority : way->priority;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const struct way *way = job->data;
    struct attention_work work = work_of(job);
    if (!work.plan.out.arg->count)
        return NULL;
    const char *refusal = way->refusal ? way->refusal(&work) : NULL;
    if (refusal)
        return refusal;
    if (cut_work(job, &work).shared_bytes > block_shared_limit(job))
        return "its tiles do not fit in shared memory";
    *scratch_bytes = (size_t)work.cut.partial_numbers *
                     (work.plan.type == OPDOCK_F64 ? sizeof(double) : sizeof(float));
    if (way->other_scratch && !*scratch_bytes)
        *scratch_bytes = way->other_scratch(job, &work);
    return NULL;
}

static opdock_status run(const opdock_job *job) {
    const struct way *way = job->data;
    struct attention_work work = work_of(job);
    const struct attention_kernel kernel = cut_work(job, &work);
    const opdock_status status = way->start(job, &work, &kernel);
    if (status != OPDOCK_OK || !work.partials)
        return status;
    return start_kernel(
        job, join_kernel(work.plan.type), &work,
        (struct grid){divide_up(work.plan.out.arg->count, JOIN_THREADS), JOIN_THREADS, 0});
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct attention_work work = work_of(job);
    if (!work.plan.out.arg->count) {
        snprintf(text, capacity, "no elements");
        return;
    }
    const struct attention_kernel kernel = cut_work(job, &work);
    snprintf(text, capacity, "tiles of %d rows by %d keys; parts of the keys: %" PRId64,
             kernel.block_rows, kernel.tile_keys, work.cut.parts);
}

#define IMPL(way, is_available)                                                                    \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .revision = 1, .name = #way, .op = "attention",               \
        .kind = "cuda", .data = &way_##way, .available = (is_available), .priority = priority,     \
        .accepts = accepts, .run = run, .describe = describe                                       \
    }

const opdock_impl *const attention_impls[] = {
    IMPL(hopper, hopper_available), IMPL(mma, kernels_available), IMPL(decode, kernels_available),
    IMPL(general, kernels_available), NULL};
