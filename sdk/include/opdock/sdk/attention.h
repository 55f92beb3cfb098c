/* What every implementation of attention needs: the call's sizes, its tensors with strides in
 * bytes, and which keys a query sees. */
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
    opdock_type type;
    opdock_heads q, k, v, out, mask; /* a mask's rows are queries, and its columns keys */
    opdock_heads kv_len;             /* has only a batch stride */
    /* `depth` is the head dimension of q and k, and `value_depth` that of v and the output. */
    int64_t batches, key_heads, queries, keys, depth, value_depth;
    int64_t group; /* query heads per key head */
    bool causal, bottom_right;
    bool long_lengths; /* kv_len is i64, as it may be from the op's revision 1 */
    double scale;
} opdock_attention_plan;

opdock_attention_plan opdock_plan_attention(const opdock_job *job);

/* Returns how many keys a batch entry has, given its element of kv_len. */
OPDOCK_ON_BOTH int64_t opdock_valid_keys(const opdock_attention_plan *plan, int64_t given) {
    return given < 0 ? 0 : given < plan->keys ? given : plan->keys;
}

OPDOCK_ON_BOTH int64_t opdock_valid_keys_at(const opdock_attention_plan *plan,
                                            const void *element) {
    return opdock_valid_keys(plan, plan->long_lengths ? *(const int64_t *)element
                                                      : *(const int32_t *)element);
}

/* Returns how many of the first `valid` keys the query sees, before any mask is applied. */
OPDOCK_ON_BOTH int64_t opdock_seen_keys(const opdock_attention_plan *plan, int64_t valid,
                                        int64_t query) {
    const int64_t seen = query + 1 + (plan->bottom_right ? valid - plan->queries : 0);
    return !plan->causal || seen > valid ? valid : seen < 0 ? 0 : seen;
}

/* How a device's thread groups share a call whose output is not empty. The query heads of a key
 * head form its rows, ordered by position and then by head. A group takes a block of those rows, a
 * slice of the output's features, and a part of the keys. */
typedef struct opdock_attention_cut {
    int64_t blocks, slices, parts;
    int64_t part_keys, groups;
    /* The size of all partial results. With several parts, each leaves `value_depth` + 2 numbers
     * for each row. */
    int64_t partial_numbers;
} opdock_attention_cut;

/* Splits the keys, into whole tiles, only where there would otherwise be fewer than `wanted`
 * groups. */
opdock_attention_cut opdock_cut_attention(const opdock_attention_plan *plan, int64_t block_rows,
                                          int64_t slice_features, int64_t tile_keys,
                                          int64_t wanted);

#ifdef __cplusplus
}
#endif
#endif
