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

DEVICE WIDE score_again(struct inputs in, const struct attention_args *all, long key, long place) {
    WIDE dot = 0;
    const REAL bias = all->has_mask ? masked(all, in.mask + key * all->tensors[MASK].column, 0) : 0;
    for (long d = 0; d < all->head_dim && bias != HIDDEN; d++)
        dot = fma((WIDE)number_at(in.q + d * all->tensors[Q].column, Q_TYPE(all)),
                  (WIDE)number_at(in.k + place + d * all->tensors[K].column, K_TYPE(all)), dot);
    return SCALED(all, dot) + bias;
}

DEVICE REAL recompute(struct inputs in, const struct attention_args *all, long index, long head,
                      long row, long feature) {
    const struct entry entry = entry_at(all, in, index);
    const long seen = end_seen(all, entry, row);
    const WIDE shrink = ldexp((WIDE)1, (int)clz(seen) - 65);
    WIDE most = sink_of(all, in, index, head, row);
    WIDE total = most == HIDDEN ? 0 : shrink / 2, low_total = 0;
    WIDE sum = 0, low_sum = 0;
    in.q += row_offset(all, Q, head, row);
    in.v += feature * all->tensors[V].column;
    in.mask += row_offset(all, MASK, head, row);
    for (long key = first_seen(all, entry, row); key < seen && !isnan(sum); key++) {
        const long2 place = place_of(all, in, index, head, key);
        const WIDE score = place.x == NOWHERE ? HIDDEN : score_again(in, all, key, place.x);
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
        low_sum += weight * number_at(in.v + place.y, V_TYPE(all));
        CARRY(WIDE, total, low_total);
        CARRY(WIDE, sum, low_sum);
        low_sum = isfinite(sum) ? low_sum : 0;
    }
    const REAL mean = total == 0 ? 0 : sum / total;
    return (isinf(mean) && isfinite(sum) ? nextafter(mean, (REAL)0) : mean) *
           (SERVING ? real_from_bits(all->v_scale) : 1);
}

/* For an element of the output that this work-item has written. */
DEVICE void recompute_unless_finite(struct inputs in, global char *out,
                                    const struct attention_args *all, long index, long head,
                                    long row, long feature) {
    global char *at = out + row_offset(all, OUT, head, row) + feature * all->tensors[OUT].column;
    if (!isfinite(number_at(at, Q_TYPE(all))))
        put_number(all, at, recompute(in, all, index, head, row, feature));
}
