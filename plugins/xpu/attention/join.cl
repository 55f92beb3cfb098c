/* Adds up what the parts of the keys gave. A work-item takes one element of the output. */
KERNEL join(global const char *q, global const char *k, global const char *v,
            global const char *mask, global const char *kv_len, global char *out,
            global const REAL *partials, const struct attention_work all) {
    const long index = all.first * GROUP + get_global_id(0);
    const long feature = index % all.value_depth;
    const long row = index / all.value_depth % (all.group * all.queries);
    const long head = index / all.value_depth / (all.group * all.queries);
    if (head >= all.heads)
        return;
    REAL most = HIDDEN;
    REAL total = 0;
    REAL sum = 0;
    for (long part = 0; part < all.parts; part++)
        most = fmax(most, partials[partial_index(&all, head, row, part) + MOST]);
    for (long part = 0; part < all.parts; part++) {
        global const REAL *own = partials + partial_index(&all, head, row, part);
        const REAL kept = exp(own[MOST] - origin_for(most));
        total = fma(kept, own[TOTAL], total);
        sum = fma(kept, own[SUMS + feature], sum);
    }
    put_number(out + row_offset(&all, OUT, head, row) + feature * all.tensors[OUT].column,
               total == 0 ? 0 : sum / total);
}
