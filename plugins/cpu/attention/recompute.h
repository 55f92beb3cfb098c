/* The slow path for results that came out infinite or NaN.
 *
 * The kernels divide their sums last, which preserves the smallest V but can overflow on the
 * largest, and they multiply a masked key's V by 0. So a result that is not finite is computed
 * again: in f64, with weights that sum to less than 1, and without the masked keys. */
#ifndef OPDOCK_CPU_ATTENTION_RECOMPUTE_H
#define OPDOCK_CPU_ATTENTION_RECOMPUTE_H

#include "rows.h"

enum { SLICE = 128 }; /* features that are read at once */

static double score_in_f64(const struct block *block, int32_t row, int64_t key) {
    const opdock_attention_plan *plan = block->plan;
    real bias = 0;
    real q[SLICE];
    real k[SLICE];
    double dot = 0;
    if (block->mask)
        read_biases(&bias, plan->mask.arg->type,
                    block->mask + block->mask_offsets[row] + key * plan->mask.column, 1);
    if (bias == MASKED)
        return bias;
    for (int64_t first = 0; first < plan->depth; first += SLICE) {
        const int64_t count = least_of(SLICE, plan->depth - first);
        read_reals(q, plan->type, block->q[row] + first * plan->q.column, plan->q.column, count);
        read_reals(k, plan->type, block->k + key * plan->k.row + first * plan->k.column,
                   plan->k.column, count);
        for (int64_t d = 0; d < count; d++)
            dot += (double)q[d] * k[d];
    }
    return dot * plan->scale + bias;
}

/* `results` holds `count` features from `first` on. Only those that are not finite are replaced. */
static void recompute_slice(const struct block *block, int32_t row, int64_t first, int64_t count,
                            real *results) {
    const opdock_heads v = block->plan->v;
    const double shrink = ldexp(1, -1 - opdock_ceil_log2(block->visible[row]));
    double sums[SLICE] = {0};
    double max = -INFINITY;
    double total = 0;
    for (int64_t key = 0; key < block->visible[row] && !isnan(total); key++) {
        const double score = score_in_f64(block, row, key);
        real values[SLICE];
        if (score == -INFINITY)
            continue;
        const double rescale = score > max ? exp(max - score) : 1;
        max = score > max ? score : max;
        const double weight = exp(score - max) * shrink;
        read_reals(values, block->plan->type, block->v + key * v.row + first * v.column, v.column,
                   count);
        total = total * rescale + weight;
        for (int64_t d = 0; d < count; d++)
            sums[d] = sums[d] * rescale + weight * values[d];
    }
    for (int64_t d = 0; d < count; d++) {
        const double result = total == 0 ? 0 : sums[d] / total;
        if (!isfinite(results[d]))
            results[d] =
                (real)(isinf(result) && isfinite(sums[d]) ? copysign(DBL_MAX, result) : result);
    }
}

__attribute__((noinline)) static void recompute_row(const struct block *block, int32_t row,
                                                    real *results) {
    const int64_t depth = block->plan->value_depth;
    for (int64_t d = 0; d < depth; d++) {
        if (isfinite(results[d]))
            continue;
        recompute_slice(block, row, d, least_of(SLICE, depth - d), results + d);
        d += SLICE - 1;
    }
}

#endif
