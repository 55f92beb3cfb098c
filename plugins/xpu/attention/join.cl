/* Adds up what the parts of the keys gave. A work-item takes one element of the output, or
 * a row's lse if v has no features. */
KERNEL join(OPERANDS, global const REAL *partials, const struct attention_args all) {
    const long index = all.first * GROUP + get_global_id(0);
    const long features = max(all.value_head_dim, 1L);
    const long feature = index % features;
    const long row = index / features % (all.group * all.queries);
    const long head = index / features / (all.group * all.queries);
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
        if (!SERVING || all.value_head_dim)
            low_sum = fma(kept, own[SUMS + feature], low_sum);
        CARRY(REAL, total, low_total);
        CARRY(REAL, sum, low_sum);
    }
    const long entry =
        USES(&all, ragged) ? find_entry(&all, INPUTS, row, 1, 0) : head / all.key_heads;
    const struct ending ending =
        ending_of(&all, most, total, sink_of(&all, INPUTS, entry, head, row));
    if (feature == 0)
        put_lse(&all, lse, head, row, ending);
    global char *at = out + row_offset(&all, OUT, head, row) + feature * all.tensors[OUT].column;
    if (all.value_head_dim && !put_number(&all, at, result_of(&all, ending, sum)))
        recompute_unless_finite(INPUTS, out, &all, entry, head, row, feature);
}
