/* The arguments of the kernels that group tokens by expert, and that sum a token's experts.
 *
 * A pair is a token and one of its slots. Pairs are numbered as the elements of `ids` are. */
#ifndef OPDOCK_CUDA_EXPERTS_KERNEL_ARGS_H
#define OPDOCK_CUDA_EXPERTS_KERNEL_ARGS_H

#include "row_loop.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A tensor [tokens, slots], with strides in bytes. */
struct by_pair {
    const char *first;
    int64_t token, slot;
    opdock_type type;
};

static inline struct by_pair by_pair_of(const opdock_arg *tensor) {
    const struct by_pair view = {tensor->first, byte_stride(tensor, 0), byte_stride(tensor, 1),
                                 tensor->type};
    return view;
}

/* `count` places of the order, whose pairs have one expert: -1 for ids out of range. */
struct expert_pass {
    int32_t expert, first, count, unused;
};

/* Without `passes`, each pair is a pass, in its own place. */
struct expert_groups {
    struct by_pair ids;
    int32_t slots, experts;
    struct expert_pass *passes;
    int32_t *order; /* the pairs, by expert */
};

enum { GROUP_THREADS = 1024, MAX_GROUPED_EXPERTS = 8191 };

struct group_args {
    struct expert_groups groups;
    int32_t pairs, pass_pairs, passes; /* those passes that are left over get no pairs */
};

const void *group_kernel(void);

enum { COMBINE_THREADS = 256, COMBINE_PACK_BYTES = 16 };

struct combine_args {
    struct by_pair ids, weights;
    const char *results; /* contiguous [tokens, slots, width] */
    char *out;
    int64_t row_stride, column_stride; /* of out */
    int64_t tokens, slots, experts, packs;
};

/* A pack is COMBINE_PACK_BYTES if `wide`, and else one element. */
const void *combine_kernel(opdock_type type, bool wide);

#ifdef __cplusplus
}
#endif
#endif
