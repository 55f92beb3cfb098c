/* sample on the cpu: the kernels that each instruction set has, and the drawing of one row. */
#ifndef OPDOCK_CPU_SAMPLE_KERNELS_H
#define OPDOCK_CPU_SAMPLE_KERNELS_H

#include "strided.h"

#include <string.h>

enum { CHUNK = 256 }; /* the logits that share a maximum and a sum */

/* Contiguous logits in f32 or halves, or with the type OPDOCK_U32 their keys. NaN reads as -inf. */
struct logits {
    const char *at;
    opdock_type type;
    int64_t count;
};

/* A key is lower for a larger logit, and the same for both zeros. This mapping is its own inverse.
 */
static inline uint32_t key_bits(uint32_t bits) {
    return bits >> 31 ? bits : bits ^ INT32_MAX;
}

/* The best logit weighs 1, and any other exp((logit - best) * boost * factor). The boost keeps the
 * factor finite for a tiny temperature. A weight below `least` becomes 0. */
struct weighing {
    float best, boost, factor, least;
};

struct sample_kernels {
    /* Writes each chunk's largest logit, and returns the largest of all. */
    float (*maxima)(float *to, struct logits logits);
    /* These two write whole vectors. `weigh` takes at most a chunk, and returns the sum. */
    void (*keys)(uint32_t *to, struct logits logits);
    float (*weigh)(float *to, struct logits logits, const struct weighing *weighing);
};

extern const struct sample_kernels sample_portable, sample_avx2, sample_avx512;

/* A row's options, which are in range. */
struct draw_options {
    float uniform, temperature, top_p, min_p;
    int64_t top_k; /* at most the length */
};

/* ---- draw.c ---- */

int64_t draw_scratch_bytes(int64_t length);
int64_t draw(const struct isa *isa, const struct sample_kernels *kernels, struct logits logits,
             const struct draw_options *options, char *scratch);

#endif
