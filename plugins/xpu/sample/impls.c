/* Plans and launches sample: see sample.cl. */
#include "kernel_args.h"
#include "runs/runs.h"
#include "selection/radix.h"

#include "sample_kernel_args_h.h"
#include "sample_sample_cl.h"
#include "selection_radix_cl.h"
#include "selection_radix_sizes_h.h"

#include <opdock/sdk/sample.h>

static const char *const settings[] = {"WIDE", "TYPE", NULL};
static const char *const sources[] = {selection_radix_sizes_h, selection_radix_cl,
                                      sample_kernel_args_h, sample_sample_cl, NULL};
static const struct kernel_def def = {"sample", settings, sources, add_run_sources};

/* Weights have so many bits that a whole row's rounding is under 2^-20 of the best one, if their
 * sum has room for that. More would only cost atomics. */
static float unit_for(int32_t id_bits) {
    return (float)(INT64_C(1) << least_of(most_of(id_bits + 20, 31), 62 - id_bits));
}

static opdock_status run_kernel(const opdock_job *job, bool shrunk, const void *user) {
    const opdock_sample_call call = opdock_sample_of(job);
    const int32_t id_bits = opdock_ceil_log2(call.length);
    struct sample_args args = {.out = view_of(call.out),
                               .logits = view_of(call.logits),
                               .uniform = view_of(call.uniform),
                               .temperatures = view_of(call.temperatures),
                               .top_ks = view_of(call.top_ks),
                               .top_ps = view_of(call.top_ps),
                               .min_ps = view_of(call.min_ps),
                               .row_stride = stride_from_end(call.logits, 2),
                               .temperature = call.temperature,
                               .top_p = call.top_p,
                               .min_p = call.min_p,
                               .unit = unit_for(id_bits),
                               .top_k = (uint32_t)call.top_k,
                               .length = (uint32_t)call.length,
                               .id_bits = (uint32_t)id_bits};
    const bool typed =
        args.logits.aligned && call.length >= LONG_ROW && call.logits->type != OPDOCK_F64;
    const struct launch launch = {.variant = {&def,
                                              radix_group_size(job, call.length),
                                              {false, typed ? (int32_t)call.logits->type : -1}},
                                  .groups = call.rows,
                                  .buffer_count = 7,
                                  .written = 1,
                                  .buffers = {buffer_of(call.out), buffer_of(call.logits),
                                              buffer_of(call.uniform), buffer_of(call.temperatures),
                                              buffer_of(call.top_ks), buffer_of(call.top_ps),
                                              buffer_of(call.min_ps)},
                                  .args = &args,
                                  .args_bytes = sizeof args};
    (void)shrunk, (void)user;
    return launch_in_batches(job, launch, &args.first);
}

static opdock_status run(const opdock_job *job) {
    return run_within_limits(job, NULL, run_kernel, NULL);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    *scratch_bytes = 0;
    return types_refusal(job);
}

static const opdock_impl impl = {.size = sizeof impl,
                                 .name = "radix",
                                 .op = "sample",
                                 .kind = "xpu",
                                 .accepts = accepts,
                                 .run = run};

const opdock_impl *const sample_impls[] = {&impl, NULL};
