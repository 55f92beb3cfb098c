/* The last steps of a row: its sink, its lse, and the slow path for results that came out infinite
 * or NaN.
 *
 * The kernels divide their sums last, which preserves the smallest V but can overflow on the
 * largest, and they multiply a masked key's V by 0. So a result that is not finite is computed
 * again: in f64, with weights that sum to less than 1, and without the masked keys. */
#ifndef OPDOCK_CPU_ATTENTION_RECOMPUTE_H
#define OPDOCK_CPU_ATTENTION_RECOMPUTE_H

#include "rows.h"

enum { SLICE = 128 }; /* features that are read at once */

/* The sum of the exponentials of a row's scores is total * e^max. */
struct row_sum {
    double max, total;
};

/* Adds the row's sink to its sum, and writes its lse. Returns the new total, at the old maximum. */
static double close_sum(const struct block *block, int64_t row, struct row_sum sum) {
    const opdock_attention_plan *plan = block->plan;
    const int64_t place = block->first_row + row % block->head_rows;
    const int64_t head =
        (block->key_head + row / block->head_rows) * plan->group + place % plan->group;
    double sink = -INFINITY;
    if (plan->sinks.arg && !block->is_padding) {
        const char *given = address_of(&plan->sinks, 0, head, 0);
        if (plan->sinks_type == OPDOCK_F64)
            memcpy(&sink, given, sizeof sink);
        else
            FOR_ISA(convert)(&sink, OPDOCK_F64, given, plan->sinks_type, 1);
    }
    const double most = sink > sum.max ? sink : sum.max;
    const double shrink = sink > sum.max ? exp(sum.max - most) : 1;
    const double whole = sum.total * shrink + (sink == -INFINITY ? 0 : exp(sink - most));
    if (plan->lse.arg) {
        *(float *)address_of(&plan->lse, block->batch, head, place / plan->group) =
            (float)(sum.total == 0 ? sink : most + log(whole));
    }
    return sum.total == 0 ? 0 : whole / shrink;
}

static void read_slice(real *to, const opdock_heads *tensor, const char *line, int64_t first,
                       int64_t count) {
    const char *start = line + first * tensor->column;
    read_lines(to, 0, &(struct lines){&start, 1, count, tensor->column, tensor->arg->type});
}

static double score_in_f64(const struct block *block, int64_t row, const struct run *key) {
    const opdock_attention_plan *plan = block->plan;
    real bias = 0;
    real q[SLICE];
    real k[SLICE];
    double dot = 0;
    if (block->mask)
        read_biases(&bias, plan->mask.arg->type,
                    block->mask + block->mask_offsets[row] + key->first * plan->mask.column, 1);
    if (bias == MASKED || key->hidden)
        return -INFINITY;
    for (int64_t first = 0; first < plan->depth; first += SLICE) {
        const int64_t count = least_of(SLICE, plan->depth - first);
        read_slice(q, &plan->q, block->q[row], first, count);
        read_slice(k, &plan->k, key->at[K] + row / block->head_rows * plan->k.head, first, count);
        for (int64_t d = 0; d < count; d++)
            dot += (double)q[d] * k[d];
    }
    const double score = dot * plan->scale;
    return (plan->softcap != 0 ? plan->softcap * tanh(score / plan->softcap) : score) + bias;
}

/* `results` holds `count` features from `first` on. Only those that are not finite are replaced. */
static void recompute_slice(const struct block *block, int64_t row, int64_t first, int64_t count,
                            real *results) {
    const opdock_heads *v = &block->plan->v;
    const opdock_key_range visible = block->visible[row];
    const double shrink = ldexp(1, -1 - opdock_ceil_log2(visible.end - visible.first));
    double sums[SLICE] = {0};
    real values[SLICE] = {0};
    struct row_sum sum = {-INFINITY, 0};
    for (int64_t at = visible.first; at < visible.end && !isnan(sum.total); at++) {
        const struct run key = run_at(block, at, at + 1);
        const double score = score_in_f64(block, row, &key);
        if (score == -INFINITY)
            continue;
        const double rescale = score > sum.max ? exp(sum.max - score) : 1;
        sum.max = score > sum.max ? score : sum.max;
        const double weight = exp(score - sum.max);
        read_slice(values, v, key.at[V] + row / block->head_rows * v->head, first, count);
        sum.total = sum.total * rescale + weight;
        for (int64_t d = 0; d < count; d++)
            sums[d] = sums[d] * rescale + weight * shrink * values[d];
    }
    const double total = close_sum(block, row, sum) * shrink;
    for (int64_t d = 0; d < count; d++) {
        const double mean = total == 0 ? 0 : sums[d] / total;
        if (!isfinite(results[d]))
            results[d] =
                (real)(block->plan->v_scale *
                       (isinf(mean) && isfinite(sums[d]) ? copysign(DBL_MAX, mean) : mean));
    }
}

__attribute__((noinline)) static void recompute_row(const struct block *block, int64_t row,
                                                    real *results) {
    const int64_t depth = block->plan->value_depth;
    for (int64_t d = 0; d < depth; d++) {
        if (isfinite(results[d]))
            continue;
        recompute_slice(block, row, d, least_of(SLICE, depth - d), results + d);
        d += SLICE - 1;
    }
}

/* Turns the totals of rows from `first` on into what their sums are divided by, and writes their
 * lse. */
static void close_rows(const struct block *block, int64_t first, int64_t rows, const real *maxima,
                       real *totals) {
    if (!block->plan->sinks.arg && !block->plan->lse.arg)
        return;
    for (int64_t i = 0; i < rows; i++) {
        const struct row_sum sum = {maxima[i] * (block->exp2_scale / M_LOG2E), totals[i]};
        if (isfinite(sum.total))
            totals[i] = (real)close_sum(block, first + i, sum);
        else
            recompute_slice(block, first + i, 0, 0, NULL);
    }
}

/* A row that sees no key is 0, whatever its sums hold. */
INLINE vreal result_of(vreal sums, vreal total, vreal v_scale) {
    return where(total, OPDOCK_EQ, splat(0), total, sums / total * v_scale);
}

#endif
