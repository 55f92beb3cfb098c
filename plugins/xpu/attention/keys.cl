/* Which batch entry a row belongs to, which keys it sees, and where those lie. Any length, offset
 * or page id gives places within the tensors. */
#define NOWHERE LONG_MIN /* the place of a key that must not be read */

/* In a ragged call, the rows before the first offset are entry -1, and those from the last one on
 * are entry `entries`. These two have no keys and no sinks. */
struct entry {
    long index, first_query, queries, keys;
};

DEVICE long index_at(global const char *at, bool is_long) {
    return is_long ? *(global const long *)at : *(global const int *)at;
}

DEVICE long batch_offset(const struct attention_args *all, int operand, long index) {
    return all->tensors[operand].offset + index * all->tensors[operand].batch;
}

DEVICE long first_query_of(const struct attention_args *all, struct inputs in, long index) {
    if (index < 0 || index > all->entries)
        return index < 0 ? 0 : all->queries;
    return clamp(index_at(in.q_offsets + batch_offset(all, Q_OFFSETS, index), all->long_offsets),
                 0L, all->queries);
}

DEVICE bool is_padding(const struct attention_args *all, long index) {
    return USES(all, ragged) && (index < 0 || index >= all->entries);
}

DEVICE struct entry entry_at(const struct attention_args *all, struct inputs in, long index) {
    struct entry entry = {index, 0, all->queries, all->keys};
    if (USES(all, ragged)) {
        entry.first_query = first_query_of(all, in, index);
        entry.queries = max(first_query_of(all, in, index + 1) - entry.first_query, 0L);
    }
    if (is_padding(all, index))
        entry.keys = 0;
    else if (all->has_lengths)
        entry.keys =
            clamp(index_at(in.kv_len + batch_offset(all, KV_LEN, index), all->long_lengths), 0L,
                  all->keys);
    return entry;
}

/* A ragged call's rows are cut into blocks, and each entry gets `spare` more of them, so that it
 * can start one of its own. This is the number of its first block. */
DEVICE long first_block_of(const struct attention_args *all, struct inputs in, long index,
                           int block_rows, int spare) {
    return first_query_of(all, in, index) * all->group / block_rows + (index + 1) * spare;
}

/* The last entry that starts at or before the block. */
DEVICE long find_entry(const struct attention_args *all, struct inputs in, long block,
                       int block_rows, int spare) {
    long low = -1;
    for (long high = all->entries; low < high;) {
        const long middle = high - (high - low) / 2;
        if (first_block_of(all, in, middle, block_rows, spare) <= block)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* One past the row's own position among the keys. */
DEVICE long position_after(const struct attention_args *all, struct entry entry, long row) {
    return row / all->group - entry.first_query + 1 +
           (all->bottom_right ? entry.keys - entry.queries : 0);
}

/* The row sees the keys from first_seen up to end_seen. */
DEVICE long first_seen(const struct attention_args *all, struct entry entry, long row) {
    return USES(all, window) ? clamp(position_after(all, entry, row) - all->window, 0L, entry.keys)
                             : 0;
}

DEVICE long end_seen(const struct attention_args *all, struct entry entry, long row) {
    return all->causal ? clamp(position_after(all, entry, row), 0L, entry.keys) : entry.keys;
}

/* In bytes, to a row of k or v. */
DEVICE long key_offset(const struct attention_args *all, int operand, long page, long head,
                       long row) {
    const struct heads steps = all->tensors[operand];
    return batch_offset(all, operand, page) + head % all->key_heads * steps.head + row * steps.row;
}

/* The offsets of a key's rows of k and v. A cache without pages has one page for each entry. */
DEVICE long2 place_of(const struct attention_args *all, struct inputs in, long index, long head,
                      long key) {
    long page = index;
    if (USES(all, paged)) {
        const long column = key / all->page_size;
        page = index_at(in.page_table + batch_offset(all, PAGE_TABLE, index) +
                            column * all->tensors[PAGE_TABLE].column,
                        all->long_pages);
        key -= column * all->page_size;
        if ((ulong)page >= (ulong)all->pool_pages)
            return (long2)NOWHERE;
    }
    return (long2)(key_offset(all, K, page, head, key), key_offset(all, V, page, head, key));
}

DEVICE REAL sink_of(const struct attention_args *all, struct inputs in, long index, long head,
                    long row) {
    return USES(all, has_sinks) && !is_padding(all, index)
               ? number_at(in.sinks + row_offset(all, SINKS, head, row), all->sinks_type)
               : HIDDEN;
}
