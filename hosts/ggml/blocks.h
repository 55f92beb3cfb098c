/* GGUF's quantised blocks, and the separate arrays that opdock's `pack` takes in their place. */
#ifndef OPDOCK_GGML_BLOCKS_H
#define OPDOCK_GGML_BLOCKS_H

#include "backend.h"

/* A value stands for d * scale * value + d_offset * offset. Only K-quants have a scale for each
 * group, and only some have offsets. Signed bytes are stored modulo 256. */
struct planes {
    uint8_t *values, *scales, *offsets;
    ggml_fp16_t *d, *d_offset;
};

struct block_format {
    int bits;
    int group;
    bool has_scales, has_offsets; /* With offsets, the bytes are unsigned. */
    void (*split)(const uint8_t *restrict block, uint8_t *restrict values, const struct planes *to);
};

/* NULL for a type that is not packed as integers. */
const struct block_format *block_format_of(enum ggml_type type);
void split_blocks(enum ggml_type type, const uint8_t *blocks, int64_t count, struct planes planes);
/* Finds blocks that have exactly these values, given the `d` and `d_offset` of K-quants. */
void join_blocks(enum ggml_type type, const float *values, int64_t count, struct planes known,
                 uint8_t *blocks);

#endif
