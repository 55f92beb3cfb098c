/* What every implementation of attention needs: the call's sizes, its tensors with strides in
 * bytes, and which keys a query sees.
 *
 * Revision 1 of the op brought kv_len in i64. Revision 2 brought every parameter after `out`, and a
 * k and v whose dtypes differ from q's and from each other's. To get fp8, an implementation must
 * also list it in its `types`.
 *
 * For one query and head, over the keys that it sees:
 *
 *   score = scale * q.k, then softcap * tanh(score / softcap), then plus the mask
 *   total = exp(sink) + sum(exp(score))
 *   out   = v_scale * sum(exp(score) * v) / total, or 0 if the query sees no key
 *   lse   = log(total), which is the sink if it sees no key, and -inf if there is no sink either
 *
 * kv_len, q_offsets and page_table are read on the device, and may hold anything. The functions
 * below turn their elements into values that are safe to index with. */
#ifndef OPDOCK_SDK_ATTENTION_H
#define OPDOCK_SDK_ATTENTION_H

#include <opdock/plugin.h>

#ifdef __CUDACC__
#define OPDOCK_ON_BOTH static inline __host__ __device__
#else
#define OPDOCK_ON_BOTH static inline
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* A tensor's strides in bytes. A stride is 0 along an axis that broadcasts, or has one element. */
typedef struct opdock_heads {
    const opdock_arg *arg; /* NULL if the call has none */
    int64_t batch, head, row, column;
} opdock_heads;

typedef struct opdock_attention_plan {
    opdock_type type;                /* of q and out */
    opdock_heads q, k, v, out, mask; /* a mask's rows are queries, and its columns keys */
    opdock_heads kv_len;             /* has only a batch stride */
    /* `depth` is the head dimension of q and k, and `value_depth` that of v and the output. It may
     * be 0 in a call that runs, for its lse. `batches` counts the batch entries, and `keys` is the
     * most that an entry can have. */
    int64_t batches, key_heads, queries, keys, depth, value_depth;
    int64_t group; /* query heads per key head */
    bool causal, bottom_right;
    bool long_lengths; /* kv_len is i64 */
    double scale;      /* the call's scale times its k_scale */

    /* The rest came with revision 2. */

    opdock_type k_type, v_type; /* any float, or fp8. They may be rounded to `type` */
    double v_scale;
    double softcap; /* 0 for none */
    /* 0 for none, and for one so wide that it hides nothing. So it is less than `keys`, or if the
     * call is top-left, than `queries`. Only a causal call has one. */
    int64_t window;
    bool half; /* precision=half: what is multiplied may be rounded to f16 or bf16 */

    /* Has only a head stride, by query head. A sink is neither scaled nor capped, and may be -inf.
     * It counts once in a row's total, however the keys are split. */
    opdock_heads sinks;
    opdock_type sinks_type; /* any float */

    opdock_heads lse; /* f32, with batch, head and row strides. The logarithm is the natural one */

    /* If `paged`, key j of entry b is row j % page_size of page page_table[b][j / page_size]. The
     * table has a batch and a column stride, and the batch stride of k and v steps from page to
     * page. `keys` is the table's columns times `page_size`, which may be any number, and is 0 only
     * if `keys` is. A mask's columns are these logical keys. There is always a kv_len.
     *
     * A page id outside the pool hides its keys, as a mask would: they keep their positions, and
     * still count in the entry's length. Ids may repeat. An id whose keys are all past the length,
     * or before every window of the entry, must not be followed. */
    opdock_heads page_table;
    bool paged, long_pages; /* page_table is i64 */
    int64_t page_size, pool_pages;

    /* If `ragged`, q, out and lse have one batch entry, with a batch stride of 0, and `queries`
     * counts all their rows. `batches`, which may be 0, is one less than the number of offsets,
     * which have only a batch stride. There is no mask, and a causal call is bottom-right.
     *
     * Each offset is clamped to 0 to `queries`. Rows before the first offset, and from the last one
     * on, belong to no entry. They must be written: out is 0, and lse is -inf even with sinks.
     *
     * An entry whose second offset is below its first has no queries. Other entries may then share
     * rows, so that together they have more than `queries` of them. What out and lse hold is
     * unspecified after such a call, but it must end and stay within its tensors and scratch. */
    opdock_heads q_offsets;
    bool ragged, long_offsets; /* q_offsets is i64 */
} opdock_attention_plan;

opdock_attention_plan opdock_plan_attention(const opdock_job *job);

/* Reads an i32, or an i64 if `is_long`. */
OPDOCK_ON_BOTH int64_t opdock_index_at(const void *element, bool is_long) {
    return is_long ? *(const int64_t *)element : *(const int32_t *)element;
}

/* Returns how many keys a batch entry has, given its element of kv_len. */
OPDOCK_ON_BOTH int64_t opdock_valid_keys(const opdock_attention_plan *plan, int64_t given) {
    return given < 0 ? 0 : given < plan->keys ? given : plan->keys;
}

OPDOCK_ON_BOTH int64_t opdock_valid_keys_at(const opdock_attention_plan *plan,
                                            const void *element) {
    return opdock_valid_keys(plan, opdock_index_at(element, plan->long_lengths));
}

/* Returns offset `index`, from 0 to `batches`, clamped. `offsets` is the first one's address. */
OPDOCK_ON_BOTH int64_t opdock_query_offset(const opdock_attention_plan *plan, const char *offsets,
                                           int64_t index) {
    const int64_t given =
        opdock_index_at(offsets + index * plan->q_offsets.batch, plan->long_offsets);
    return given < 0 ? 0 : given < plan->queries ? given : plan->queries;
}

/* A batch entry. Its queries are the rows of q, out and lse from `first_query` on. */
typedef struct opdock_attention_entry {
    int64_t first_query, queries, keys;
} opdock_attention_entry;

/* `kv_len` and `q_offsets` are the addresses of those tensors, or NULL if the call has none. */
OPDOCK_ON_BOTH opdock_attention_entry opdock_entry_of(const opdock_attention_plan *plan,
                                                      const char *kv_len, const char *q_offsets,
                                                      int64_t batch) {
    opdock_attention_entry entry = {0, plan->queries, plan->keys};
    if (kv_len)
        entry.keys = opdock_valid_keys_at(plan, kv_len + batch * plan->kv_len.batch);
    if (q_offsets) {
        const int64_t end = opdock_query_offset(plan, q_offsets, batch + 1);
        entry.first_query = opdock_query_offset(plan, q_offsets, batch);
        entry.queries = end > entry.first_query ? end - entry.first_query : 0;
    }
    return entry;
}

/* The keys from `first` up to `end`, where 0 <= first <= end <= the entry's keys. */
typedef struct opdock_key_range {
    int64_t first, end;
} opdock_key_range;

/* Returns the keys that `causal` and `window` let a query see, which is counted from the entry's
 * first. A mask or a wrong page id may hide more. Neither end falls from one query to the next. */
OPDOCK_ON_BOTH opdock_key_range opdock_visible_keys(const opdock_attention_plan *plan,
                                                    opdock_attention_entry entry, int64_t query) {
    const int64_t end = query + 1 + (plan->bottom_right ? entry.keys - entry.queries : 0);
    const int64_t first = plan->window && end > plan->window ? end - plan->window : 0;
    opdock_key_range range = {first < entry.keys ? first : entry.keys, entry.keys};
    if (plan->causal && end < entry.keys)
        range.end = end < 0 ? 0 : end;
    return range;
}

/* Returns the end of those keys, in a call that is not ragged, for an entry with `valid` keys. */
OPDOCK_ON_BOTH int64_t opdock_seen_keys(const opdock_attention_plan *plan, int64_t valid,
                                        int64_t query) {
    const int64_t seen = query + 1 + (plan->bottom_right ? valid - plan->queries : 0);
    return !plan->causal || seen > valid ? valid : seen < 0 ? 0 : seen;
}

/* Returns the page that holds an entry's keys from `column` * page_size on, or -1 if they are
 * hidden. `table` is the address of page_table, and `column` must be one of its columns. */
OPDOCK_ON_BOTH int64_t opdock_page_at(const opdock_attention_plan *plan, const char *table,
                                      int64_t batch, int64_t column) {
    const int64_t page =
        opdock_index_at(table + batch * plan->page_table.batch + column * plan->page_table.column,
                        plan->long_pages);
    return (uint64_t)page < (uint64_t)plan->pool_pages ? page : -1;
}

/* How a device's thread groups share a call that has rows and is not ragged. The query heads of a
 * key head form its rows, ordered by position and then by head. A group takes a block of those
 * rows, a slice of the output's features, and a part of the keys. */
typedef struct opdock_attention_cut {
    int64_t blocks, slices, parts;
    int64_t part_keys, groups;
    /* The size of all partial results. With several parts, each leaves `value_depth` + 2 numbers
     * for each row. */
    int64_t partial_numbers;
} opdock_attention_cut;

/* Splits the keys, into whole tiles, only where there would otherwise be fewer than `wanted`
 * groups. There is a slice even if v has no features. */
opdock_attention_cut opdock_cut_attention(const opdock_attention_plan *plan, int64_t block_rows,
                                          int64_t slice_features, int64_t tile_keys,
                                          int64_t wanted);

#ifdef __cplusplus
}
#endif
#endif
