/* Launches pack. Values of fewer than 8 bits are checked first, which waits for the queue, so that
 * a call that fails has written nothing. */
#include "launch.h"

#include "weights_kernel_args_h.h"
#include "weights_pack_factors_cl.h"
#include "weights_pack_values_cl.h"
#include "weights_transfer_cl.h"

#include <opdock/sdk/linear.h>

#include <stdlib.h>

enum { PACKED, SOURCE, SPANS }; /* the kernels' buffers */

static const char *const settings[] = {WEIGHT_SETTINGS, NULL};
static const char *const values_sources[] = {weights_kernel_args_h, weights_transfer_cl,
                                             weights_pack_values_cl, NULL};
static const char *const factors_sources[] = {weights_kernel_args_h, weights_transfer_cl,
                                              weights_pack_factors_cl, NULL};
static const struct kernel_def values_def = {"pack_values", settings, values_sources,
                                             add_weight_sources};
static const struct kernel_def factors_def = {"pack_factors", settings, factors_sources,
                                              add_weight_sources};

static int64_t spans_to_check(const opdock_job *job) {
    const int32_t bits = job->args[OPDOCK_PACK_OUT].value.as.packed->encoding.bits;
    return bits < 8 ? divide_up(job->args[OPDOCK_PACK_WEIGHT].count, 1 << SPAN_LOG2) : 0;
}

const char *pack_accepts(const opdock_job *job, size_t *scratch_bytes) {
    *scratch_bytes = (size_t)spans_to_check(job) * sizeof(uint32_t);
    return NULL;
}

static struct launch launch_of(const opdock_job *job, const struct kernel_def *def,
                               const opdock_arg *source) {
    return (struct launch){
        .variant = untyped_variant(def, group_size_from_flag(job, FLAG_ROW_GROUP), false),
        .buffer_count = def == &values_def ? SPANS + 1 : SOURCE + 1,
        .written = 1U << PACKED | 1U << SPANS,
        .buffers = {buffer_of(&job->args[OPDOCK_PACK_OUT]), buffer_of(source),
                    spans_to_check(job) ? job->scratch : NULL}};
}

static opdock_status pack_values(const opdock_job *job, bool checks) {
    const opdock_arg *source = &job->args[OPDOCK_PACK_WEIGHT];
    struct transfer_args args = transfer_of(&job->args[OPDOCK_PACK_OUT], source);
    args.checks = checks;
    return launch_transfer(job, launch_of(job, &values_def, source), args,
                           args.weight.row / VECTOR_BYTES);
}

static opdock_status fail_at_first_misfit(const opdock_job *job, const uint32_t *spans,
                                          int64_t count) {
    for (int64_t span = 0; span < count; span++) {
        if (spans[span] == UINT32_MAX)
            continue;
        const int byte = (int)(spans[span] & 0xff);
        const bool negative = job->args[OPDOCK_PACK_WEIGHT].type == OPDOCK_I8 && byte > INT8_MAX;
        return opdock_fail_bits(job, (span << SPAN_LOG2) + (spans[span] >> 8),
                                negative ? byte - 0x100 : byte);
    }
    return OPDOCK_OK;
}

static opdock_status check_values(const opdock_job *job, int64_t count) {
    const size_t bytes = (size_t)count * sizeof(uint32_t);
    uint32_t *spans = malloc(bytes);
    if (!spans)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    /* A launch of no groups checks that the scratch belongs to the queue's context. */
    const struct launch empty = launch_of(job, &values_def, &job->args[OPDOCK_PACK_WEIGHT]);
    opdock_status status = launch_kernel(job, job->state, &empty);
    if (status == OPDOCK_OK)
        status = fill_buffer(job, job->scratch, 0, (int64_t)bytes, UINT8_MAX);
    if (status == OPDOCK_OK)
        status = pack_values(job, true);
    if (status == OPDOCK_OK)
        status = read_buffer(job, job->scratch, bytes, spans);
    if (status == OPDOCK_OK)
        status = fail_at_first_misfit(job, spans, count);
    free(spans);
    return status;
}

static opdock_status pack_factors(const opdock_job *job) {
    static const uint32_t positions[FACTORS] = {[SCALE] = OPDOCK_PACK_SCALE,
                                                [OFFSET] = OPDOCK_PACK_OFFSET,
                                                [SUPER_SCALE] = OPDOCK_PACK_SUPER_SCALE,
                                                [SUPER_OFFSET] = OPDOCK_PACK_SUPER_OFFSET};
    const opdock_arg *out = &job->args[OPDOCK_PACK_OUT];
    const struct planes planes = planes_of(out->value.as.packed);
    opdock_status status = fill_buffer(job, buffer_of(out), offset_of(out) + planes.factors_offset,
                                       planes.bytes - planes.factors_offset, 0);
    for (uint32_t which = 0; which < FACTORS && status == OPDOCK_OK; which++) {
        const opdock_arg *source = &job->args[positions[which]];
        if (!is_tensor(source))
            continue;
        struct transfer_args args = transfer_of(out, source);
        args.factor = which;
        status = launch_transfer(job, launch_of(job, &factors_def, source), args, args.length);
    }
    return status;
}

opdock_status pack_run(const opdock_job *job, bool shrunk, const void *user) {
    const int64_t spans = spans_to_check(job);
    (void)shrunk, (void)user;
    opdock_status status = spans ? check_values(job, spans) : OPDOCK_OK;
    if (status == OPDOCK_OK)
        status = pack_values(job, false);
    return status == OPDOCK_OK ? pack_factors(job) : status;
}
