/* attention's reference, and the bounds on the errors of its two outputs. */
#include "reference.h"

#include "common/exact.h"
#include "walk.h"

#include <opdock/positions.h>

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static void write_row(void *user, const struct attention_row *row) {
    const opdock_arg *args = ((const opdock_job *)user)->args;
    const opdock_arg *out = &args[OPDOCK_ATTENTION_OUT];
    for (int64_t d = 0; d < out->shape[3]; d++)
        exact_write(out, row->index * out->shape[3] + d, row->out[d]);
    if (args[OPDOCK_ATTENTION_LSE].value.tag)
        exact_write(&args[OPDOCK_ATTENTION_LSE], row->index, row->lse);
}

opdock_status attention_reference(const opdock_job *job) {
    return attention_walk(job, false, write_row, (void *)job);
}

double attention_largest(opdock_type type) {
    static const double largest[OPDOCK_TYPE_END] = {
        [OPDOCK_F16] = 0x1.ffcp15, [OPDOCK_BF16] = 0x1.fep127, [OPDOCK_F32] = FLT_MAX,
        [OPDOCK_F64] = DBL_MAX,    [OPDOCK_F8E4M3] = 448,      [OPDOCK_F8E5M2] = 57344};
    return largest[type];
}

struct judge {
    const opdock_arg *got;
    double v_scale;
    double range; /* of the narrowest dtype that v may be rounded to */
    double largest_v, largest_out, plain_error;
    double error, wrong, wanted; /* the largest, and what it is between */
    int64_t where;
};

static void note_error(struct judge *judge, double error, int64_t where, double got, double right) {
    if (error > judge->error) {
        judge->error = error;
        judge->wrong = got;
        judge->wanted = right;
        judge->where = where;
    }
}

/* Where the right result is not finite, any that is not will do. The contract says nothing of a v
 * that, as stored or scaled, is beyond the range of a dtype that it may be rounded to. */
static void measure_out(void *user, const struct attention_row *row) {
    struct judge *judge = user;
    const int64_t features = judge->got->shape[3];
    if (row->largest_stored_v * fmax(judge->v_scale, 1) > judge->range)
        return;
    judge->largest_v = row->largest_stored_v * judge->v_scale;
    for (int64_t d = 0; d < features; d++) {
        const double got = (double)exact_read(judge->got, judge->got, row->index * features + d);
        const double right = row->out[d];
        if (!isfinite(got) && !isfinite(right))
            continue;
        judge->largest_out = fmax(judge->largest_out, isfinite(right) ? fabs(right) : 0);
        note_error(judge, isfinite(right) && isfinite(got) ? fabs(got - right) : INFINITY,
                   row->index * features + d, got, right);
    }
}

static void measure_plain_out(void *user, const struct attention_row *row) {
    struct judge *judge = user;
    for (int64_t d = 0; d < judge->got->shape[3]; d++)
        if (isfinite(row->plain_out[d]) && isfinite(row->out[d]))
            judge->plain_error = fmax(judge->plain_error, fabs(row->plain_out[d] - row->out[d]));
}

/* The error is relative where the size is above 1. A mask's lowest finite values give an lse at or
 * beyond the end of f32's range, and all that are so low count as equal. */
static double lse_error(double got, double right) {
    const double lowest = -1e37;
    if (!isfinite(right))
        return got == right || (right != -INFINITY && !isfinite(got)) ? 0 : INFINITY;
    if (right < lowest && got < lowest)
        return 0;
    return isfinite(got) ? fabs(got - right) / fmax(fabs(right), 1) : INFINITY;
}

static void measure_lse(void *user, const struct attention_row *row) {
    struct judge *judge = user;
    const double got = (double)exact_read(judge->got, judge->got, row->index);
    note_error(judge, lse_error(got, row->lse), row->index, got, row->lse);
}

static void measure_plain_lse(void *user, const struct attention_row *row) {
    struct judge *judge = user;
    const double error = lse_error(row->plain_lse, row->lse);
    if (isfinite(error))
        judge->plain_error = fmax(judge->plain_error, error);
}

static double bound_of(const struct judge *judge, opdock_type working, bool is_lse) {
    return 2 * judge->plain_error +
           (is_lse ? exact_epsilon(working) + 2e-6
                   : exact_epsilon(working) * judge->largest_out + 1e-6 * judge->largest_v);
}

/* Plain attention is slow to imitate, and most results pass without its share of the bound. */
opdock_status attention_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    const bool is_lse = param == OPDOCK_ATTENTION_LSE;
    const opdock_arg *q = &expected->args[OPDOCK_ATTENTION_Q];
    const opdock_type working = attention_working_type(expected);
    const bool half =
        expected->args[OPDOCK_ATTENTION_PRECISION].value.as.i == OPDOCK_PRECISION_HALF;
    struct judge judge = {.got = got,
                          .v_scale = fabs(expected->args[OPDOCK_ATTENTION_V_SCALE].value.as.f),
                          .range = attention_largest(half ? OPDOCK_F16 : working)};
    if (!attention_offsets_rise(expected))
        return OPDOCK_OK; /* the results are unspecified */
    opdock_status status =
        attention_walk(expected, false, is_lse ? measure_lse : measure_out, &judge);
    if (status == OPDOCK_OK && judge.error > bound_of(&judge, working, is_lse))
        status =
            attention_walk(expected, true, is_lse ? measure_plain_lse : measure_plain_out, &judge);
    const double bound = bound_of(&judge, working, is_lse);
    if (status != OPDOCK_OK || (isfinite(judge.error) && judge.error <= bound))
        return status;
    const int64_t row = is_lse ? judge.where : judge.where / got->shape[3];
    char feature[24] = "";
    if (!is_lse)
        snprintf(feature, sizeof feature, ",%" PRId64, judge.where % got->shape[3]);
    return expected->host->fail(
        OPDOCK_ERROR_MISMATCH,
        "element [%" PRId64 ",%" PRId64 ",%" PRId64 "%s] is %.9g and should be within %.3g of %.9g",
        row / q->shape[2] / q->shape[1], row / q->shape[2] % q->shape[1], row % q->shape[2],
        feature, judge.wrong,
        is_lse && isfinite(judge.wanted) ? bound * fmax(fabs(judge.wanted), 1) : bound,
        judge.wanted);
}
