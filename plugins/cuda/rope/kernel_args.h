/* The argument of the kernel of rope and rope_put. Strides are in bytes. */
#ifndef OPDOCK_CUDA_ROPE_KERNEL_ARGS_H
#define OPDOCK_CUDA_ROPE_KERNEL_ARGS_H

#include "vectors.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A block holds its registers until its slowest warp ends, so it is small. */
enum { ROPE_THREADS = 64, ROPE_PACK_BYTES = 16, ROPE_ROUND_HEADS = 2 };

/* A tensor [rows, heads, features]. */
struct heads {
    char *first;
    int64_t row, head, feature;
};

/* What becomes of q, of k, or of v. */
struct rope_part {
    struct heads from, to;
    struct float_vector weight; /* of its norm, if it has one */
    int64_t features, pairs;    /* none of v's are turned */
    int64_t heads;
    int64_t teams, first_team; /* among those of a token */
    double divisor;
    opdock_type to_type;
};

enum { ROPE_Q, ROPE_K, ROPE_V, ROPE_PARTS };

struct rope_args {
    int64_t tokens, teams, slots;
    struct index_vector positions, ids;
    struct float_vector frequencies;
    int32_t team_log2; /* of the threads that take the same heads */
    int32_t rounds;    /* in which a team takes ROPE_ROUND_HEADS each */
    uint32_t early_blocks;
    bool interleaved;
    double scale, eps, weight_offset;
    struct rope_part parts[ROPE_PARTS];
};

/* A pack is ROPE_PACK_BYTES if `wide`, and else one element. */
const void *rope_kernel(opdock_type type, bool wide);

enum rope_work { TURNS, PUTS, NORMS_AND_PUTS };

/* For what `is_plain` in impls.c allows. */
const void *plain_rope_kernel(opdock_type type, enum rope_work work, bool interleaved);

#ifdef __cplusplus
}
#endif
#endif
