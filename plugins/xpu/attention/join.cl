/* Adds up what the parts of the keys gave. A work-item takes one element of the output. */
KERNEL join(global const char *q, global const char *k, global const char *v,
            global const char *mask, global const char *kv_len, global char *out,
            global const REAL *partials, const struct attention_args all) {
    const long index = all.first * GROUP + get_global_id(0);
    const long feature = index % all.value_head_dim;
    const long row = index / all.value_head_dim % (all.group * all.queries);
    const long head = index / all.value_head_dim / (all.group * all.queries);
    if (head >= all.heads)
        return;
    REAL most = HIDDEN;
    REAL total = 0, low_total = 0;
    REAL sum = 0, low_sum = 0;
    for (long part = 0; part < all.parts; part++)
        most = fmax(most, partials[partial_index(&all, head, row, part) + MAX_SCORE]);
    for (long part = 0; part < all.parts; part++) {
        global const REAL *own = partials + partial_index(&all, head, row, part);
        const REAL kept = exp(own[MAX_SCORE] - origin_for(most));
        low_total = fma(kept, own[TOTAL], low_total);
        low_sum = fma(kept, own[SUMS + feature], low_sum);
        CARRY(REAL, total, low_total);
        CARRY(REAL, sum, low_sum);
    }
    global char *at = out + row_offset(&all, OUT, head, row) + feature * all.tensors[OUT].column;
    if (!put_number(at, total == 0 ? 0 : sum / total))
        recompute_unless_finite((struct inputs){q, k, v, mask, kv_len}, out, &all, head, row,
                                feature);
}
