/* How the attention kernels find rows, and read the mask. */
#pragma once

#include "floats.cuh"
#include "kernel_args.h"

#include <cfloat>

/* The score of a key that is not attended to. */
#define HIDDEN (-INFINITY)

/* One key head of one batch entry. Offsets are in bytes. */
struct Head {
    const opdock_attention_plan &plan;
    int64_t index, batch, key_head;

    DEVICE Head(const opdock_attention_plan &all, int64_t which)
        : plan(all), index(which), batch(which / all.key_heads), key_head(which % all.key_heads) {}
    DEVICE Head(const opdock_attention_plan &all, int64_t entry, int64_t which)
        : plan(all), index(entry * all.key_heads + which), batch(entry), key_head(which) {}
    DEVICE int64_t rows() const {
        return plan.group * plan.queries;
    }
    /* In k or v. */
    DEVICE int64_t start(const opdock_heads &of) const {
        return batch * of.batch + key_head * of.head;
    }
    /* In q, the mask or out. */
    DEVICE int64_t row_start(const opdock_heads &of, int64_t row) const {
        return batch * of.batch + (key_head * plan.group + row % plan.group) * of.head +
               row / plan.group * of.row;
    }
};

DEVICE int64_t valid_keys(const attention_args &args, int64_t batch) {
    if (!args.kv_len)
        return args.plan.keys;
    return opdock_valid_keys_at(&args.plan, args.kv_len + batch * args.plan.kv_len.batch);
}

template <class Real>
DEVICE Real *partial_of(const attention_args &args, const Head &head, int64_t row, int64_t part) {
    const int64_t index = (head.index * head.rows() + row) * args.cut.parts + part;
    return static_cast<Real *>(args.partials) + index * (PARTIAL_SUMS + args.plan.value_depth);
}

/* A finite bias stays finite, and a hidden key stays hidden even if its score is NaN. */
template <class Real> DEVICE Real masked(Real score, const char *at, opdock_type type) {
    Real bias = 0;
    switch (type) {
    case OPDOCK_BOOL: return *at ? score : HIDDEN;
    case OPDOCK_F16: bias = number_at<__half>(at); break;
    case OPDOCK_BF16: bias = number_at<__nv_bfloat16>(at); break;
    case OPDOCK_F32: bias = number_at<float>(at); break;
    default:
        const double wide = number_at<double>(at);
        bias = static_cast<Real>(wide);
        bias = isinf(bias) && !isinf(wide) ? copysign(Real{FLT_MAX}, bias) : bias;
    }
    return bias == HIDDEN ? bias : score + bias;
}

/* The weight of a score beside the greatest. While all are hidden, it must still be 0. */
template <class Real> DEVICE Real weight_of(Real score, Real row_max) {
    return exp(score - (row_max == HIDDEN ? 0 : row_max));
}

/* False if it is not finite. */
template <class T, class Real>
DEVICE bool put_result(const attention_args &args, int64_t row_start, int64_t feature, Real sum,
                       Real total) {
    const T result = static_cast<T>(total == 0 ? 0 : sum / total);
    *reinterpret_cast<T *>(args.out + row_start + feature * args.plan.out.column) = result;
    return isfinite(static_cast<Real>(result));
}
