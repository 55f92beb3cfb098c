/* The collectives straight from the contract, and how far from it a result may lie. The room is
 * that of an engine which adds in its own order, and rounds each partial sum to the dtype. */
#include "reference.h"

#include "common/exact.h"

#include <opdock/positions.h>
#include <opdock/sdk/loop.h>
#include <opdock/sdk/number.h>
#include <opdock/sdk/testing.h>

#include <float.h>
#include <math.h>
#include <string.h>

/* A right value, and how far off one may be. */
struct bound {
    long double value, room;
};

static long double epsilon_of(opdock_type type) {
    static const long double all[] = {0x1p-10L, 0x1p-7L, FLT_EPSILON, DBL_EPSILON};
    return all[type - OPDOCK_F16];
}

static long double element_of(const opdock_arg *tensor, int64_t index) {
    return exact_read(tensor, tensor, index);
}

static long double add_in(opdock_type type, long double a, long double b) {
    return type == OPDOCK_F64 ? (double)a + (double)b : (float)a + (float)b;
}

static struct bound sum_at(const opdock_job *job, int64_t index) {
    const opdock_type type = job->args[OPDOCK_ALL_REDUCE_X].type;
    long double sum = -0.0L;
    long double size = 0;
    for (int32_t rank = 0; rank < job->group->ranks; rank++) {
        const long double term = element_of(&job->group->args[rank][OPDOCK_ALL_REDUCE_X], index);
        sum = add_in(type, sum, term);
        size += isfinite(term) ? fabsl(term) : 0;
    }
    const long double room = (job->group->ranks - 1) * epsilon_of(type) * size;
    const bool may_overflow = isinf(exact_round(size + room, type)) && job->group->ranks > 2;
    return (struct bound){exact_round(sum, type), may_overflow ? INFINITY : room};
}

/* Writes the element, or with `got` judges it. */
static opdock_status settle(const opdock_job *job, uint32_t param, const opdock_arg *got,
                            int64_t index, struct bound right) {
    if (!got) {
        exact_write(&job->args[param], index, right.value);
        return OPDOCK_OK;
    }
    const long double value = element_of(got, index);
    const bool near = !isfinite(right.value)
                          ? value == right.value || (isnan(value) && isnan(right.value))
                          : value >= exact_round(right.value - right.room, got->type) &&
                                value <= exact_round(right.value + right.room, got->type);
    return near || isinf(right.room) ? OPDOCK_OK : opdock_fail_element(job, param, got, index, 0);
}

/* ---- all_reduce ---- */

static void sum_element(const opdock_job *job, int64_t index) {
    const opdock_arg *out = &job->args[OPDOCK_ALL_REDUCE_OUT];
    const size_t size = (size_t)opdock_type_size(out->type);
    if (opdock_is_float(out->type)) {
        exact_write(out, index, sum_at(job, index).value);
        return;
    }
    uint64_t sum = 0;
    for (int32_t rank = 0; rank < job->group->ranks; rank++) {
        uint64_t term = 0;
        memcpy(&term, opdock_element(&job->group->args[rank][OPDOCK_ALL_REDUCE_X], out, index),
               size);
        sum += term;
    }
    memcpy(opdock_element(out, out, index), &sum, size);
}

opdock_status sum_reference(const opdock_job *job) {
    return exact_run(job, sum_element, job->args[OPDOCK_ALL_REDUCE_OUT].count);
}

opdock_status sum_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    if (!opdock_is_float(got->type))
        return opdock_verify_exact(expected, param, got);
    opdock_status status = OPDOCK_OK;
    for (int64_t index = 0; index < got->count && status == OPDOCK_OK; index++)
        status = settle(expected, param, got, index, sum_at(expected, index));
    return status;
}

/* ---- The norms ---- */

/* What a row is multiplied by, with room for sums of `width` squares in any order. */
static struct bound scale_of(long double squares, long double width, long double eps,
                             opdock_type type) {
    const long double mean = squares / width + eps;
    const long double scale = mean == 0 ? 0 : 1 / sqrtl(mean);
    const long double step = epsilon_of(type == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32);
    return (struct bound){scale, scale * step * (8 + sqrtl(width))};
}

static struct bound scaled(struct bound number, struct bound scale, long double weight) {
    return (struct bound){
        number.value * scale.value * weight,
        (fabsl(number.value) * scale.room + number.room * (scale.value + scale.room)) *
            fabsl(weight)};
}

static struct bound r_at(const opdock_job *job, int64_t index) {
    const opdock_arg *residual = &job->args[OPDOCK_ALL_REDUCE_RMSNORM_RESIDUAL];
    const struct bound sum = sum_at(job, index);
    const long double r =
        exact_round(add_in(residual->type, sum.value, element_of(residual, index)), residual->type);
    /* Two ranks leave no order to choose. */
    return (struct bound){
        r, job->group->ranks > 2 ? sum.room + epsilon_of(residual->type) * fabsl(r) : 0};
}

static opdock_status rmsnorm_row(const opdock_job *job, uint32_t param, const opdock_arg *got,
                                 int64_t first) {
    const opdock_arg *weight = &job->args[OPDOCK_ALL_REDUCE_RMSNORM_WEIGHT];
    const opdock_type type = job->args[param].type;
    const long double eps = job->args[OPDOCK_ALL_REDUCE_RMSNORM_EPS].value.as.f;
    long double squares = 0;
    long double fewest = 0;
    for (int64_t i = 0; i < weight->count && param == OPDOCK_ALL_REDUCE_RMSNORM_OUT; i++) {
        const struct bound r = r_at(job, first + i);
        const long double least = fmaxl(fabsl(r.value) - r.room, 0);
        squares += r.value * r.value;
        fewest += least * least;
    }
    struct bound scale = scale_of(squares, weight->count, eps, type);
    scale.room += 2 * fabsl(scale_of(fewest, weight->count, eps, type).value - scale.value);
    opdock_status status = OPDOCK_OK;
    for (int64_t i = 0; i < weight->count && status == OPDOCK_OK; i++) {
        const struct bound r = r_at(job, first + i);
        status = settle(
            job, param, got, first + i,
            param == OPDOCK_ALL_REDUCE_RMSNORM_R ? r : scaled(r, scale, element_of(weight, i)));
    }
    return status;
}

opdock_status summed_norm_verify(const opdock_job *expected, uint32_t param,
                                 const opdock_arg *got) {
    opdock_status status = OPDOCK_OK;
    for (int64_t first = 0; first < expected->args[param].count && status == OPDOCK_OK;
         first += expected->args[OPDOCK_ALL_REDUCE_RMSNORM_WEIGHT].count)
        status = rmsnorm_row(expected, param, got, first);
    return status;
}

opdock_status summed_norm_reference(const opdock_job *job) {
    const fenv_t hosts = exact_enter();
    summed_norm_verify(job, OPDOCK_ALL_REDUCE_RMSNORM_OUT, NULL);
    summed_norm_verify(job, OPDOCK_ALL_REDUCE_RMSNORM_R, NULL);
    fesetenv(&hosts);
    return OPDOCK_OK;
}

opdock_status qk_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    const uint32_t input = param - OPDOCK_QK_NORM_Q_OUT + OPDOCK_QK_NORM_Q;
    const opdock_arg *own = &expected->args[input];
    const opdock_arg *weight =
        &expected->args[param - OPDOCK_QK_NORM_Q_OUT + OPDOCK_QK_NORM_Q_WEIGHT];
    const opdock_group *group = expected->group;
    opdock_status status = OPDOCK_OK;
    for (int64_t first = 0; first < own->count && status == OPDOCK_OK; first += weight->count) {
        long double squares = 0;
        for (int32_t rank = 0; rank < group->ranks; rank++) {
            for (int64_t i = 0; i < weight->count; i++) {
                const long double number = element_of(&group->args[rank][input], first + i);
                squares += number * number;
            }
        }
        const struct bound scale =
            scale_of(squares, (long double)weight->count * group->ranks,
                     expected->args[OPDOCK_QK_NORM_EPS].value.as.f, own->type);
        for (int64_t i = 0; i < weight->count && status == OPDOCK_OK; i++)
            status = settle(expected, param, got, first + i,
                            scaled((struct bound){element_of(own, first + i), 0}, scale,
                                   element_of(weight, i)));
    }
    return status;
}

opdock_status qk_reference(const opdock_job *job) {
    const fenv_t hosts = exact_enter();
    qk_verify(job, OPDOCK_QK_NORM_Q_OUT, NULL);
    qk_verify(job, OPDOCK_QK_NORM_K_OUT, NULL);
    fesetenv(&hosts);
    return OPDOCK_OK;
}
