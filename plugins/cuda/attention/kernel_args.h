/* The attention kernels' arguments, and the functions that select a kernel. */
#ifndef OPDOCK_CUDA_ATTENTION_KERNEL_ARGS_H
#define OPDOCK_CUDA_ATTENTION_KERNEL_ARGS_H

#include <opdock/sdk/attention.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { PARTIAL_MAX, PARTIAL_TOTAL, PARTIAL_SUMS }; /* offsets in a row's partial result */

/* The plan's `arg` pointers are valid only on the host, so each tensor's address is repeated here.
 * It is NULL for an absent tensor. */
struct attention_args {
    opdock_attention_plan plan;
    opdock_attention_cut cut;
    const char *q, *k, *v, *mask, *kv_len;
    char *out;
    void *partials;
    opdock_type mask_type;

    /* Only the tensor-core kernels read the rest. A tensor is aligned if its inner axis is
     * contiguous and every line along that axis starts on a 16-byte boundary. */
    bool aligned_q, aligned_k, aligned_v, aligned_out;
    bool v_transposed;  /* V is contiguous along the keys, not the head dimension */
    bool mask_gathered; /* the mask cannot be copied as it is, and is converted to f32 */
    int32_t mask_bytes; /* of a mask element in shared memory */
    /* The softmax scale is the product of these. early_scale multiplies each score; late_scale,
     * which is positive, is folded into the exponential at no cost. */
    float early_scale, late_scale;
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

enum { MMA_MAX_HEAD_DIM = 256, DECODE_ROWS = 16 };

/* Selects the kernel for a call that the implementation has accepted. */
typedef struct attention_kernel kernel_selector(const struct attention_args *args,
                                                const opdock_job *job);
kernel_selector general_kernel_for, mma_kernel_for, decode_kernel_for, hopper_kernel_for;

/* ---- join.cu ---- */

enum { JOIN_THREADS = 128 };

/* Returns the kernel that merges partial results, with one thread for each output element. */
const void *join_kernel(opdock_type type);

#ifdef __cplusplus
}
#endif
#endif
