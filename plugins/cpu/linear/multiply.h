/* The product of a decoded block of floats or of pairs. The sums of a strip and a group of tokens
 * fill the registers. For each word, the strip's vectors are loaded, and each token's word of x is
 * broadcast. The including file defines add_product. */
#include "lanes.h"

INLINE void multiply_group(struct multiplication *work, const char *x, float *sums,
                           int64_t tokens) {
    const int64_t x_pitch = x_pitch_of(FLOATS);
    const int64_t pitch = work->sums.pitch;
    const int64_t x_lines = (tokens * TICK_WORDS * 4 + LINE_BYTES - 1) / LINE_BYTES;
    const uint32_t *weights = work->weights->words;
    struct prefetcher ahead = work->ahead;
    vf32 products[FLOAT_TOKENS][STRIP_VECTORS];
    EACH (token, tokens)
        EACH (vector, STRIP_VECTORS)
            products[token][vector] = (vf32){0};
    prefetch_next_sums(sums, pitch, tokens);
    for (int64_t tick = 0; tick < work->words / TICK_WORDS; tick++) {
        prefetch_tick(&ahead);
        EACH (line, x_lines)
            prefetch_to_l1(x, tokens * x_pitch + (tick * x_lines + line) * LINE_BYTES);
#pragma GCC unroll 2
        for (int64_t word = tick * TICK_WORDS; word < (tick + 1) * TICK_WORDS; word++) {
            vf32 loaded[STRIP_VECTORS];
            EACH (vector, STRIP_VECTORS)
                loaded[vector] = (vf32)load_vec(weights + word * STRIP + vector * LANES);
            EACH (token, tokens) {
                const vf32 of_x = (vf32)splat_word(x + token * x_pitch + 4 * word);
                EACH (vector, STRIP_VECTORS)
                    products[token][vector] =
                        add_product(products[token][vector], loaded[vector], of_x);
            }
        }
    }
    EACH (token, tokens)
        EACH (vector, STRIP_VECTORS)
            ((vf32 *)(sums + token * pitch))[vector] += products[token][vector];
    work->ahead = ahead;
}

INLINE void multiply_block(struct multiplication *work) {
    for (int64_t first = 0, tokens = 0; first < work->sums.tokens; first += tokens) {
        const char *x = work->x + first * x_pitch_of(FLOATS);
        float *sums = work->sums.at + first * work->sums.pitch;
        tokens = next_group(work->sums.tokens - first, FLOAT_TOKENS);
#define CASE(count)                                                                                \
    if (count <= FLOAT_TOKENS && tokens == count)                                                  \
        multiply_group(work, x, sums, count);
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
    }
}
