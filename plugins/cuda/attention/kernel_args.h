/* The attention kernels' arguments, and the functions that select a kernel. */
#ifndef OPDOCK_CUDA_ATTENTION_KERNEL_ARGS_H
#define OPDOCK_CUDA_ATTENTION_KERNEL_ARGS_H

#include <opdock/sdk/attention.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { PARTIAL_MAX, PARTIAL_TOTAL, PARTIAL_SUMS }; /* offsets in a row's partial result */

/* What a mask does to a block of rows in one tile of keys. TILE_MASKED is never wrong. */
enum { TILE_HIDDEN = 1, TILE_CLEAR = 2, TILE_MASKED = TILE_HIDDEN | TILE_CLEAR };

/* One of those for each tile, with strides that are 0 where the mask broadcasts. */
struct mask_summary {
    uint8_t *tiles; /* NULL if the mask is not scanned first */
    int64_t batch, head, block;
};

/* Divides a number below 2^31 with one multiplication. */
struct divisor {
    uint32_t inverse, shift;
};

OPDOCK_ON_BOTH uint32_t quotient(uint32_t number, struct divisor by) {
    return (uint32_t)((uint64_t)number * by.inverse >> by.shift);
}

/* Within TANH_BOUND of 0, x + TANH_CUBIC x^3 + TANH_QUINTIC x^5 has a relative error of 1e-4. */
#define TANH_BOUND 0.625F
#define TANH_CUBIC (-0.3305305F)
#define TANH_QUINTIC 0.1085662F

/* By that, a capped score s weighs 2 to the power factor * s * ((s^2 + inner)^2 + outer). This form
 * reads the fewest registers. */
struct capped_exponent {
    float factor, inner, outer;
};

/* The plan's `arg` pointers are valid only on the host, so each tensor's address is repeated here.
 * It is NULL for an absent tensor.
 *
 * The parts of the keys take the tiles by turns, so cut.part_keys is only a bound. In a ragged
 * call, cut.blocks is a bound on the blocks of all entries together. */
struct attention_args {
    opdock_attention_plan plan;
    opdock_attention_cut cut;
    const char *q, *k, *v, *mask, *kv_len, *page_table, *q_offsets, *sinks;
    char *out, *lse;
    void *partials;
    struct mask_summary summary;
    /* Two kernels share a ragged call. Each takes the entries that have so many queries. */
    int64_t least_queries, most_queries;
    opdock_type mask_type;

    /* Only the tensor-core kernels read the rest. A tensor is aligned if its inner axis is
     * contiguous and every line along that axis starts on a 16-byte boundary. */
    opdock_type product_type; /* f16 or bf16 */
    bool aligned_q, aligned_k, aligned_v, aligned_out;
    bool v_transposed;  /* V is contiguous along the keys, not the head dimension */
    bool v_skewed;      /* it is also of product_type and not paged, but is not aligned */
    bool fp8_tiles;     /* K and V are of one fp8 type, in whole aligned chunks of features */
    bool mask_gathered; /* the mask cannot be copied as it is, and is converted to f32 */
    bool capped;        /* a score first becomes tanh(score * cap_scale) */
    bool caps_late;     /* the cap and the powers of cap_scale suit softcap.cuh */
    int32_t mask_bytes; /* of a mask element in shared memory */
    int32_t window;
    struct divisor by_page_size, by_group, by_key_heads, by_heads, by_blocks, by_parts;
    /* The softmax scale, or if `capped` the cap, is the product of these. early_scale multiplies
     * each score; late_scale, which is positive, is folded into the exponential at no cost. */
    float early_scale, late_scale;
    float cap_scale, v_scale;
    struct capped_exponent capped_exponent; /* if `caps_late` */
};

struct attention_kernel {
    const void *function;
    int32_t block_rows, slice_features, tile_keys, threads, shared_bytes;
    int32_t blocks_per_sm; /* that fill an SM, if its shared memory allows */
};

/* The bytes of a mask row in shared memory, with room to start anywhere within 16 bytes. */
OPDOCK_ON_BOTH int32_t mask_pitch(int32_t tile_keys, int32_t element_bytes) {
    return tile_keys * element_bytes + 16;
}

/* Whether `general` computes in f64. */
OPDOCK_ON_BOTH bool needs_f64(const opdock_attention_plan *plan) {
    return plan->type == OPDOCK_F64 || plan->k_type == OPDOCK_F64 || plan->v_type == OPDOCK_F64;
}

enum { MMA_MAX_HEAD_DIM = 256, DECODE_ROWS = 16 };

/* Selects the kernel for a call that the implementation has accepted. */
typedef struct attention_kernel kernel_selector(const struct attention_args *args,
                                                const opdock_job *job);
kernel_selector general_kernel_for, mma_kernel_for, hopper_kernel_for;

/* ---- prepare.cu ---- */

enum { PREPARE_KEYS = 128 };                        /* No tile has more. */
enum { PREPARE_THREADS = 512, PREPARE_LOADS = 16 }; /* at most, and what each has in flight */

struct prepare_args {
    struct attention_args base;
    int64_t heads, blocks, tiles, cells; /* the sizes of the summary, which may have no cells */
    int64_t group;                       /* query heads whose rows share a block */
    int32_t block_rows, tile_keys;
    uint32_t *counter; /* to be cleared, or NULL */
};

const void *prepare_kernel(opdock_type mask_type);

/* ---- join.cu ---- */

enum { JOIN_THREADS = 128 };

/* The kernel that merges partial results has a warp for each slice of a row's features. */
struct attention_kernel join_kernel(const struct attention_args *args);

#ifdef __cplusplus
}
#endif
#endif
