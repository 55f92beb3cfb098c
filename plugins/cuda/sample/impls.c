/* cuda/cluster: sample at any strides. See sample.cu. */
#include "kernel_args.h"
#include "loaded.h"

#include <opdock/sdk/sample.h>

#include <stdio.h>

struct plan {
    struct sample_args args;
    struct grid grid;
    int64_t spill_bytes;
};

static struct row_option option_of(const opdock_arg *tensor, double number) {
    return tensor ? (struct row_option){tensor->first, vector_stride(tensor), tensor->type, 0}
                  : (struct row_option){.number = number};
}

static int32_t span_of(const opdock_sample_call *call, int32_t parts_log2) {
    return (int32_t)round_up(divide_up(call->length, SAMPLE_WARPS << parts_log2), 2L * SAMPLE_TILE);
}

static int64_t slice_bytes_of(const opdock_sample_call *call, int32_t parts_log2) {
    return (int64_t)SAMPLE_WARPS * span_of(call, parts_log2) *
           least_of(opdock_type_size(call->logits->type), sizeof(float));
}

/* A row is cut until its slices are short. But much of a block's work does not depend on its slice,
 * so where the blocks outnumber the multiprocessors, parts are joined again as far as their slices
 * fit in shared memory. With a short top_k they need not fit. */
static void cut_rows(const opdock_job *job, const opdock_sample_call *call,
                     struct sample_args *args) {
    enum { SHORT_SLICE = 4096 };
    const int64_t room = block_shared_limit(job) - SAMPLE_HEADER_BYTES;
    int32_t parts_log2 = loaded_code_of(job)->architecture < 90 ? 0 : SAMPLE_MAX_PARTS_LOG2;
    while (parts_log2 && call->length <= SHORT_SLICE << (parts_log2 - 1))
        parts_log2--;
    args->copies_late = (!call->temperatures && call->temperature == 0) ||
                        (!call->top_ks && call->top_k < call->length && call->top_k <= MAX_SHORT_K);
    while (parts_log2 && call->rows << parts_log2 > usable_multiprocessors(job, parts_log2) &&
           (args->copies_late || slice_bytes_of(call, parts_log2 - 1) <= room))
        parts_log2--;
    args->parts_log2 = parts_log2;
    args->span = span_of(call, parts_log2);
    args->wave_blocks = (int32_t)round_up(usable_multiprocessors(job, parts_log2), 1 << parts_log2);
}

static struct plan make_plan(const opdock_job *job) {
    const opdock_sample_call call = opdock_sample_of(job);
    struct plan plan = {
        .args = {.logits = call.logits->first,
                 .row_stride = byte_stride(call.logits, 0),
                 .column_stride = vector_stride(call.logits),
                 .out = call.out->first,
                 .out_stride = vector_stride(call.out),
                 .options = {[UNIFORM] = option_of(call.uniform, 0),
                             [TEMPERATURE] = option_of(call.temperatures, call.temperature),
                             [TOP_K] = option_of(call.top_ks, call.top_k),
                             [TOP_P] = option_of(call.top_ps, call.top_p),
                             [MIN_P] = option_of(call.min_ps, call.min_p)},
                 .width = call.length,
                 .grain = call.logits->type == OPDOCK_BF16  ? 1 << 16
                          : call.logits->type == OPDOCK_F16 ? 1 << 13
                                                            : 1,
                 .best_weight =
                     (float)(INT64_C(1)
                             << least_of(SAMPLE_WEIGHT_BITS, 62 - opdock_ceil_log2(call.length)))}};
    cut_rows(job, &call, &plan.args);
    const int64_t slice_bytes = slice_bytes_of(&call, plan.args.parts_log2);
    plan.grid =
        (struct grid){call.rows << plan.args.parts_log2, SAMPLE_THREADS, SAMPLE_HEADER_BYTES};
    if (SAMPLE_HEADER_BYTES + slice_bytes <= block_shared_limit(job))
        plan.grid.shared_bytes += slice_bytes;
    else
        plan.spill_bytes = plan.grid.blocks * slice_bytes;
    return plan;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const struct plan plan = make_plan(job);
    *scratch_bytes = (size_t)plan.spill_bytes;
    return plan.grid.blocks > INT32_MAX ? "there are more rows than a grid holds" : NULL;
}

static opdock_status run(const opdock_job *job) {
    struct plan plan = make_plan(job);
    plan.args.spill = plan.spill_bytes ? job->scratch : NULL;
    return start_clusters(job, sample_kernel(job->args->type), &plan.args, plan.grid,
                          1 << plan.args.parts_log2);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    const struct plan plan = make_plan(job);
    snprintf(text, capacity, "%d blocks to a row, each with %d logits in %s",
             1 << plan.args.parts_log2, SAMPLE_WARPS * plan.args.span,
             plan.args.copies_late ? "place"
             : plan.spill_bytes    ? "scratch"
                                   : "shared memory");
}

const opdock_impl *const sample_impls[] = {&(const opdock_impl){.size = sizeof(opdock_impl),
                                                                .name = "cluster",
                                                                .op = "sample",
                                                                .kind = "cuda",
                                                                .available = kernels_available,
                                                                .fixed_priority = 50,
                                                                .accepts = accepts,
                                                                .run = run,
                                                                .describe = describe},
                                           NULL};
