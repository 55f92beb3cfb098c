/* pack, unpack and quantize straight from the contract, and how far from it a result may lie. */
#include "reference.h"

#include "common/exact.h"
#include "plain.h"

#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>

#include <math.h>
#include <string.h>

opdock_status pack_reference(const opdock_job *job) {
    const opdock_arg *values = &job->args[OPDOCK_PACK_WEIGHT];
    struct plain_weight plain;
    plain_view(&plain, &job->args[OPDOCK_PACK_OUT]);
    const opdock_encoding *encoding = &plain.weight.encoding;
    for (int64_t i = 0; encoding->bits < 8 && i < values->count; i++) {
        const int value = (int)exact_read(values, values, i);
        if (!opdock_fits_bits(encoding, value))
            return opdock_fail_bits(job, i, value);
    }
    for (enum part part = VALUES; part < PARTS; part++) {
        const opdock_arg *from = &job->args[part_positions[part]];
        const opdock_arg *to = &plain.parts[part];
        for (int64_t i = 0; i < to->count; i++)
            memcpy(opdock_element(to, to, i), opdock_element(from, from, i),
                   (size_t)opdock_type_size(to->type));
    }
    return OPDOCK_OK;
}

opdock_status unpack_reference(const opdock_job *job) {
    const opdock_arg *out = &job->args[OPDOCK_UNPACK_OUT];
    struct plain_weight plain;
    plain_view(&plain, &job->args[OPDOCK_UNPACK_PACKED]);
    const fenv_t hosts = exact_enter();
    for (int64_t i = 0; i < out->count; i++)
        exact_write(out, i, plain_read(&plain, i).value);
    fesetenv(&hosts);
    return OPDOCK_OK;
}

opdock_status unpack_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    struct plain_weight plain;
    plain_view(&plain, &expected->args[OPDOCK_UNPACK_PACKED]);
    for (int64_t i = 0; i < got->count; i++)
        if (!plain_is_near(&plain, i, exact_read(got, got, i), got->type))
            return opdock_fail_element(expected, param, got, i, 0);
    return OPDOCK_OK;
}

/* ---- quantize ---- */

/* The greatest value that q holds. */
static float top_of(const opdock_job *job) {
    const opdock_type type = job->args[OPDOCK_QUANTIZE_Q].type;
    return type == OPDOCK_U8 ? (float)((1 << job->args[OPDOCK_QUANTIZE_BITS].value.as.i) - 1)
                             : (float)exact_round(0x1p100L, type);
}

/* The least value of the type that is not below a number that is not negative. */
static long double round_up_to(float number, opdock_type type) {
    const long double nearest = exact_round(number, type);
    const long double least_step = type == OPDOCK_F16 ? 0x1p-24L : 0x1p-133L;
    if (nearest >= number)
        return nearest;
    return nearest + fmaxl(ldexpl(exact_epsilon(type), ilogbf(number)), least_step);
}

/* What an element of q is before its rounding. */
static long double ratio_at(const opdock_job *job, int64_t index) {
    const opdock_arg *weight = &job->args[OPDOCK_QUANTIZE_WEIGHT];
    const opdock_arg *scales = &job->args[OPDOCK_QUANTIZE_SCALE];
    const int64_t group = index / job->args[OPDOCK_QUANTIZE_GROUP].value.as.i;
    const long double scale = exact_read(scales, scales, group);
    const long double offset = exact_read(&job->args[OPDOCK_QUANTIZE_OFFSET], scales, group);
    const long double ratio = (exact_read(weight, weight, index) - offset) / scale;
    return scale > 0 ? fminl(ratio, top_of(job)) : 0;
}

static void quantize_group(const opdock_job *job, int64_t group) {
    const opdock_arg *weight = &job->args[OPDOCK_QUANTIZE_WEIGHT];
    const opdock_arg *q = &job->args[OPDOCK_QUANTIZE_Q];
    const int64_t length = job->args[OPDOCK_QUANTIZE_GROUP].value.as.i;
    float low = INFINITY;
    float high = -INFINITY;
    bool finite = true;
    for (int64_t i = group * length; i < (group + 1) * length; i++) {
        const float value = (float)exact_read(weight, weight, i);
        low = fminf(low, value);
        high = fmaxf(high, value);
        finite &= isfinite(value) != 0;
    }
    const bool centered = q->type != OPDOCK_U8;
    /* Halving first keeps the range from overflowing. */
    const float scale = centered ? fmaxf(fabsf(low), fabsf(high)) * (1 / top_of(job))
                                 : (high * 0.5F - low * 0.5F) * (2 / top_of(job));
    exact_write(&job->args[OPDOCK_QUANTIZE_SCALE], group,
                finite ? round_up_to(scale, weight->type) : NAN);
    exact_write(&job->args[OPDOCK_QUANTIZE_OFFSET], group, centered || !finite ? 0 : low);
    for (int64_t i = group * length; i < (group + 1) * length; i++) {
        if (centered)
            exact_write(q, i, ratio_at(job, i));
        else
            *opdock_element(q, q, i) = (char)(uint8_t)rintl(ratio_at(job, i));
    }
}

opdock_status quantize_reference(const opdock_job *job) {
    return exact_run(job, quantize_group, job->args[OPDOCK_QUANTIZE_SCALE].count);
}

/* Scales and offsets are exact. A ratio that is near a tie may round either way. */
opdock_status quantize_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    const long double slack = 0x1p-20L;
    for (int64_t i = 0; i < got->count; i++) {
        const long double value = exact_read(got, got, i);
        const long double right = param == OPDOCK_QUANTIZE_Q
                                      ? ratio_at(expected, i)
                                      : exact_read(&expected->args[param], got, i);
        const bool near =
            param != OPDOCK_QUANTIZE_Q ? value == right || (isnan(value) && isnan(right))
            : got->type == OPDOCK_U8   ? fabsl(value - right) <= 0.5L + slack * right
                                     : exact_is_near(value, right, slack * fabsl(right), got->type);
        if (!near)
            return opdock_fail_element(expected, param, got, i, param == OPDOCK_QUANTIZE_Q);
    }
    return OPDOCK_OK;
}
