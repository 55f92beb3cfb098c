/* The arguments of the attention kernels. */
#ifndef OPDOCK_XPU_ATTENTION_KERNEL_ARGS_H
#define OPDOCK_XPU_ATTENTION_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include <stdint.h>
#endif

enum { Q, K, V, MASK, KV_LEN, SINKS, PAGE_TABLE, Q_OFFSETS, OUT, LSE, ATTENTION_OPERANDS };
enum { KEYS_PER_ITEM = 4 }; /* keys of a tile, per work-item */
enum { PAD = 4 };           /* elements after each line in local memory, against bank conflicts */

/* When the keys are split into parts, each part writes this to scratch for each row: its maximum
 * score, its total weight, and then its weighted sums of V. */
enum { MAX_SCORE, TOTAL, SUMS };

/* A tensor's offset and strides in bytes, as in opdock_heads. */
struct heads {
    int64_t offset, batch, head, row, column;
};

/* opdock_attention_plan and opdock_attention_cut explain the fields. `heads` counts the key heads
 * in all batch entries of the output, of which a ragged call has one. */
struct attention_args {
    struct heads tensors[ATTENTION_OPERANDS];
    int64_t heads, key_heads, group, queries, keys, head_dim, value_head_dim;
    int64_t blocks, slices, parts, part_keys;
    int64_t entries, window, page_size, pool_pages;
    int64_t first;                    /* the index of this launch's first work-group */
    uint64_t scale, softcap, v_scale; /* the bits of a REAL */
    uint32_t has_mask, mask_type, has_lengths, causal, bottom_right, long_lengths;
    uint32_t type, k_type, v_type, has_sinks, sinks_type, has_lse, capped;
    uint32_t paged, long_pages, ragged, long_offsets, unused;
};

#endif
