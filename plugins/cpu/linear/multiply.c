/* The product of a decoded block of floats or of pairs. The sums of a strip and a group of tokens
 * fill the registers. For each word, the strip's vectors are loaded, and each token's word of x is
 * broadcast. */
#include "pairs.h"

enum { FLOAT_TOKENS = VEC_BYTES == 16 ? 3 : 6 };
enum { TICK_WORDS = 8 }; /* between two prefetches */

INLINE void multiply_group(enum operand operand, struct multiplication *work, const char *x,
                           float *sums, int64_t tokens) {
    const int64_t x_pitch = x_pitch_of(FLOATS);
    const int64_t pitch = work->sums.pitch;
    const int64_t x_lines = (tokens * TICK_WORDS * 4 + LINE_BYTES - 1) / LINE_BYTES;
    const uint32_t *weights = work->weights->words;
    struct prefetcher ahead = work->ahead;
    vf32 products[FLOAT_TOKENS][STRIP_VECTORS];
    EACH (token, tokens)
        EACH (vector, STRIP_VECTORS)
            products[token][vector] = (vf32){0};
    prefetch_sums(sums, pitch, tokens);
    for (int64_t tick = 0; tick < work->words / TICK_WORDS; tick++) {
        prefetch_tick(&ahead);
        EACH (line, x_lines)
            prefetch_to_l1(x, tokens * x_pitch + (tick * x_lines + line) * LINE_BYTES);
        EACH (step, TICK_WORDS) {
            const int64_t word = tick * TICK_WORDS + step;
            vf32 loaded[STRIP_VECTORS];
            EACH (vector, STRIP_VECTORS)
                loaded[vector] = (vf32)load_vec(weights + word * STRIP + vector * LANES);
            EACH (token, tokens) {
                const vf32 of_x = (vf32)splat_word(x + token * x_pitch + 4 * word);
                EACH (vector, STRIP_VECTORS)
                    products[token][vector] =
                        add_words(operand, products[token][vector], loaded[vector], of_x);
            }
        }
    }
    EACH (token, tokens)
        EACH (vector, STRIP_VECTORS)
            ((vf32 *)(sums + token * pitch))[vector] += products[token][vector];
    work->ahead = ahead;
}

INLINE void multiply_block(enum operand operand, struct multiplication *work) {
    spread_prefetches(&work->ahead,
                      divide_up(work->sums.tokens, FLOAT_TOKENS) * work->words / TICK_WORDS);
    for (int64_t first = 0, tokens = 0; first < work->sums.tokens; first += tokens) {
        const char *x = work->x + first * x_pitch_of(FLOATS);
        float *sums = work->sums.at + first * work->sums.pitch;
        tokens = next_group(work->sums.tokens - first, FLOAT_TOKENS);
#define CASE(count)                                                                                \
    if (count <= FLOAT_TOKENS && tokens == count)                                                  \
        multiply_group(operand, work, x, sums, count);
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
    }
}

void FOR_ISA(multiply_floats)(struct multiplication *work) {
    multiply_block(FLOATS, work);
}

#ifdef __AVX512BW__
void multiply_pairs(struct multiplication *work) {
    multiply_block(PAIRS, work);
}
#endif

const struct float_kernels FOR_ISA(linear) = {.lanes = LANES,
                                              .strip = STRIP,

                                              .prepare = FOR_ISA(prepare_row),
                                              .dots = FOR_ISA(dots),
                                              .stream = FOR_ISA(stream_floats),
                                              .decode = FOR_ISA(decode_panels),
                                              .transpose = FOR_ISA(transpose_rows),
                                              .multiply = FOR_ISA(multiply_floats),
                                              .has_small_sums = FOR_ISA(has_small_sums),
                                              .finish = FOR_ISA(finish_tile),
                                              .dots_f64 = FOR_ISA(dots_f64),
                                              .add_weighted = FOR_ISA(add_weighted)};
