/* What the host tells the attention kernels, and where it finds them. */
#ifndef OPDOCK_CUDA_ATTENTION_WORK_H
#define OPDOCK_CUDA_ATTENTION_WORK_H

#include <opdock/sdk/attention.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { MOST, TOTAL, SUMS }; /* in a row's partial result */

/* The plan's `arg`s are the host's, so each tensor's first element is here too, or NULL. */
struct attention_work {
    opdock_attention_plan plan;
    opdock_attention_cut cut;
    const char *q, *k, *v, *mask, *kv_len;
    char *out;
    void *partials;
    opdock_type mask_type;

    /* The rest is for the tensor cores' kernels. */
    bool wide_q, wide_k, wide_v, wide_out; /* lines are adjacent elements, and start on 16 bytes */
    bool transposed;                       /* a line of V is a feature, and not a key */
    bool mask_gathered;                    /* into f32, as it cannot be copied as it lies */
    int32_t mask_bytes;                    /* of an element in shared memory */
    /* Their product is the scale. The early one is applied to each score, and the late one, which
     * is positive, comes free with the exponential. */
    float early_scale, late_scale;
};

struct attention_kernel {
    const void *function;
    int32_t block_rows, slice_features, tile_keys, threads, shared_bytes;
    int32_t resident; /* blocks that fill a multiprocessor, if its shared memory allows */
};

/* A row of the mask in shared memory has room to start anywhere within 16 bytes. */
OPDOCK_ON_BOTH int32_t mask_pitch(int32_t tile_keys, int32_t element_bytes) {
    return tile_keys * element_bytes + 16;
}

enum { MMA_MOST_FEATURES = 256, DECODE_ROWS = 16 };

/* The kernel for a call that its implementation takes. */
typedef struct attention_kernel kernel_choice(const struct attention_work *work,
                                              const opdock_job *job);
kernel_choice general_kernel_for, mma_kernel_for, decode_kernel_for, hopper_kernel_for;

/* ---- join.cu ---- */

enum { JOIN_THREADS = 128 };

/* A thread to each element of the output. */
const void *join_kernel(opdock_type type);

#ifdef __cplusplus
}
#endif
#endif
