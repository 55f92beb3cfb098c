/* The slow path for results that came out infinite or NaN.
 *
 * The kernels divide their sums last, which keeps the smallest V but can overflow on the largest,
 * and they multiply a hidden key's V by 0. So a work-item computes such a result again: in f64 if
 * the device has it, with weights that add up to less than 1, and without the hidden keys. */
#if DOUBLES
#define WIDE double
#else
#define WIDE float
#endif

struct inputs {
    global const char *q, *k, *v, *mask, *kv_len;
};

DEVICE WIDE score_again(struct inputs in, const struct attention_args *all, long key) {
    const struct heads k = all->tensors[K];
    WIDE dot = 0;
    const REAL bias = all->has_mask ? masked(all, in.mask + key * all->tensors[MASK].column, 0) : 0;
    for (long d = 0; d < all->head_dim && bias != HIDDEN; d++)
        dot = fma((WIDE)number_at(in.q + d * all->tensors[Q].column, TYPE),
                  (WIDE)number_at(in.k + key * k.row + d * k.column, TYPE), dot);
    return dot * SCALE(all) + bias;
}

DEVICE REAL recompute(struct inputs in, const struct attention_args *all, long head, long row,
                      long feature) {
    const long seen = seen_by(all, valid_keys(all, in.kv_len, head), row);
    const WIDE shrink = ldexp((WIDE)1, (int)clz(seen) - 65);
    WIDE most = HIDDEN;
    WIDE total = 0, low_total = 0;
    WIDE sum = 0, low_sum = 0;
    in.q += row_offset(all, Q, head, row);
    in.k += head_offset(all, K, head);
    in.v += head_offset(all, V, head) + feature * all->tensors[V].column;
    in.mask += row_offset(all, MASK, head, row);
    for (long key = 0; key < seen && !isnan(sum); key++) {
        const WIDE score = score_again(in, all, key);
        if (score == HIDDEN)
            continue;
        if (score - most > 1) {
            const WIDE kept = exp(most - score);
            most = score;
            total *= kept;
            low_total *= kept;
            sum *= kept;
            low_sum *= kept;
        }
        const WIDE weight = exp(score - most) * shrink / 2;
        low_total += weight;
        low_sum += weight * number_at(in.v + key * all->tensors[V].row, TYPE);
        CARRY(WIDE, total, low_total);
        CARRY(WIDE, sum, low_sum);
        low_sum = isfinite(sum) ? low_sum : 0;
    }
    const REAL result = total == 0 ? 0 : sum / total;
    return isinf(result) && isfinite(sum) ? nextafter(result, (REAL)0) : result;
}

/* For an element of the output that this work-item has written. */
DEVICE void recompute_unless_finite(struct inputs in, global char *out,
                                    const struct attention_args *all, long head, long row,
                                    long feature) {
    global char *at = out + row_offset(all, OUT, head, row) + feature * all->tensors[OUT].column;
    if (!isfinite(number_at(at, TYPE)))
        put_number(at, recompute(in, all, head, row, feature));
}
