/* What the host tells the attention kernels. */
#ifndef OPDOCK_XPU_ATTENTION_WORK_H
#define OPDOCK_XPU_ATTENTION_WORK_H

#ifndef __OPENCL_VERSION__
#include <stdint.h>
#endif

enum { Q, K, V, MASK, KV_LEN, OUT, ATTENTION_OPERANDS };
enum { KEYS_EACH = 4 }; /* of a tile, for a work-item */
enum { PAD = 4 }; /* numbers after each line in local memory, which spread it over the banks */

/* With the keys in several parts, each leaves this in scratch for each row: its greatest score, its
 * total weight, and then its sums. */
enum { MOST, TOTAL, SUMS };

/* As opdock_heads. */
struct heads {
    int64_t offset, batch, head, row, column;
};

/* See opdock_attention_plan and opdock_attention_cut. */
struct attention_work {
    struct heads tensors[ATTENTION_OPERANDS];
    int64_t heads, key_heads, group, queries, keys, depth, value_depth;
    int64_t blocks, slices, parts, part_keys;
    int64_t first;  /* group of this launch */
    uint64_t scale; /* the bits of a REAL */
    uint32_t has_mask, mask_type, has_lengths, causal, bottom_right, long_lengths;
};

#endif
