/* Plans and launches sample: see sample.cl. */
#include "kernel_args.h"
#include "runs/runs.h"
#include "selection/radix.h"

#include "sample_bins_cl.h"
#include "sample_kernel_args_h.h"
#include "sample_row_cl.h"
#include "sample_sample_cl.h"
#include "sample_survey_cl.h"
#include "selection_radix_cl.h"
#include "selection_radix_sizes_h.h"

#include <opdock/sdk/sample.h>

#define SOURCES                                                                                    \
    selection_radix_sizes_h, selection_radix_cl, sample_kernel_args_h, sample_row_cl, sample_bins_cl

enum { SET_PASS = 2 };
static const char *const settings[] = {"WIDE", "TYPE", "PASS", NULL};
static const char *const sources[] = {SOURCES, sample_sample_cl, NULL};
static const char *const survey_sources[] = {SOURCES, sample_survey_cl, NULL};
static const struct kernel_def def = {"sample", settings, sources, add_run_sources};
static const struct kernel_def survey_def = {"survey", settings, survey_sources, add_run_sources};

/* Weights have so many bits that a whole row's rounding is under 2^-20 of the best one, if their
 * sum has room for that. More would only cost atomics. */
static float unit_for(int32_t id_bits) {
    return (float)(INT64_C(1) << least_of(most_of(id_bits + 20, 31), 62 - id_bits));
}

/* Enough to fill the device, or 0 if the rows do or none of them may need a survey. */
static int64_t parts_of(const opdock_job *job, const opdock_sample_call *call) {
    const int64_t parts =
        2 * (int64_t)opdock_opencl_of(job)->compute_units / most_of(call->rows, 1);
    const bool has_top_k = (!call->top_ks && call->top_k && call->top_k < call->length) ||
                           (!call->temperatures && call->temperature == 0);
    return call->length < LONG_ROW || has_top_k || parts < 2 ? 0 : least_of(parts, MAX_PARTS);
}

static opdock_status survey(const opdock_job *job, struct launch launch) {
    const struct sample_args *args = launch.args;
    const bool has_top_p = args->top_ps.type != ABSENT || args->top_p < 1;
    opdock_status status = OPDOCK_OK;
    launch.variant.def = &survey_def;
    launch.groups *= args->parts;
    for (int32_t pass = FIND_BEST; args->parts && pass <= BIN_IDS && status == OPDOCK_OK; pass++) {
        launch.variant.settings[SET_PASS] = pass;
        if (pass != BIN_LEVELS || has_top_p)
            status = launch_kernel(job, job->state, &launch);
    }
    return status;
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
                               .id_bits = (uint32_t)id_bits,
                               .parts = (uint32_t)parts_of(job, &call)};
    args.part_length = (uint32_t)round_up(divide_up(call.length, most_of(args.parts, 1)), RUN);
    const bool typed =
        args.logits.aligned && call.length >= LONG_ROW && call.logits->type != OPDOCK_F64;
    const struct launch launch = {
        .variant = {&def,
                    radix_group_size(job, call.length),
                    {false, typed ? (int32_t)call.logits->type : -1}},
        .groups = call.rows,
        .buffer_count = 8,
        .written = 1 | 1 << 7,
        .buffers = {buffer_of(call.out), buffer_of(call.logits), buffer_of(call.uniform),
                    buffer_of(call.temperatures), buffer_of(call.top_ks), buffer_of(call.top_ps),
                    buffer_of(call.min_ps), args.parts ? job->scratch : NULL},
        .args = &args,
        .args_bytes = sizeof args};
    (void)shrunk, (void)user;
    const opdock_status status = survey(job, launch);
    return status == OPDOCK_OK ? launch_in_batches(job, launch, &args.first) : status;
}

static opdock_status run(const opdock_job *job) {
    return run_within_limits(job, NULL, run_kernel, NULL);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_sample_call call = opdock_sample_of(job);
    *scratch_bytes = parts_of(job, &call) ? (size_t)call.rows * sizeof(struct survey) : 0;
    return types_refusal(job);
}

static const opdock_impl impl = {.size = sizeof impl,
                                 .name = "radix",
                                 .op = "sample",
                                 .kind = "xpu",
                                 .accepts = accepts,
                                 .run = run};

const opdock_impl *const sample_impls[] = {&impl, NULL};
