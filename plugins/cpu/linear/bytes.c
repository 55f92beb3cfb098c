/* Products of integer weights and an x that is rounded to bytes.
 *
 * A lane sums four products at once, in 32 bits and exactly. At the end of each chunk those sums
 * are scaled and added to the sums in f32. The weights are unsigned, so each sum starts at the
 * value that takes their bias off.
 *
 * For one token a panel is decoded in registers. For more, the integer sums of a strip and a group
 * of tokens fill the registers, and the sums in f32 stay in L1. */
#include "scale_chunk.h"
#include "stream.h"

#include DOT_HEADER

/* ---- One token ---- */

INLINE void add_chunk(struct storage storage, const struct product *product,
                      const struct chunk *chunk, vf32 *sums) {
    const bool is_signed = !TAKES_UNSIGNED && storage.bits == 8;
    const struct x_bytes *x = (const struct x_bytes *)product->x + chunk->block;
    vi32 products[STREAM_VECTORS];
    EACH (vector, STREAM_VECTORS)
        products[vector] = (vi32)splat_word(&x->chunks[chunk->index].start);
    for (int64_t slice = chunk->first_slice; slice < chunk->end_slice; slice++) {
        vec fours[SLICE_QUADS];
        EACH (quad, SLICE_QUADS)
            fours[quad] = splat_word(x->values + slice * SLICE + 4 * quad);
        EACH (vector, STREAM_VECTORS) {
            vec quads[SLICE_QUADS];
            prefetch_slice(storage, chunk, vector, slice);
            load_quads(storage, chunk->values[vector], slice, quads);
            EACH (quad, SLICE_QUADS)
                products[vector] =
                    add_dot(products[vector], is_signed ? quads[quad] ^ 0x80 : quads[quad],
                            fours[quad], is_signed);
        }
    }
    EACH (vector, STREAM_VECTORS)
        sums[vector] = add_scaled(sums[vector], products[vector], chunk->scales[vector],
                                  chunk->offsets[vector], true, x->chunks[chunk->index]);
}

static void stream(struct rows rows, struct sums sums){
    WITH_INTEGERS(&rows.product->layout, stream_panels, rows, sums)}

/* ---- A decoded block ---- */

INLINE void scale_products(const struct multiplication *work, const struct x_bytes *x, float *sums,
                           int64_t tokens, int64_t chunk, vi32 (*products)[STRIP_VECTORS],
                           bool has_offset) {
    const int64_t pitch = work->sums.pitch;
    const struct decoded *weights = work->weights;
    vf32 scales[STRIP_VECTORS];
    EACH (vector, STRIP_VECTORS)
        scales[vector] = load_f32(weights->factors.scales + chunk * STRIP + vector * LANES);
    EACH (token, tokens) {
        const struct x_chunk of_x = x[token].chunks[chunk];
        EACH (vector, STRIP_VECTORS) {
            vf32 *at = (vf32 *)(sums + token * pitch) + vector;
            *at = add_scaled(*at, products[token][vector], scales[vector],
                             ((const vf32 *)(weights->factors.offsets + chunk * STRIP))[vector],
                             has_offset, of_x);
        }
    }
}

INLINE void multiply_group(struct multiplication *work, const struct x_bytes *x, float *sums,
                           int64_t tokens, bool is_signed) {
    const int64_t chunk_words = work->product->chunk / 4;
    const uint32_t *weights = work->weights->words;
    struct prefetcher ahead = work->ahead;
    prefetch_next_sums(sums, work->sums.pitch, tokens);
    for (int64_t chunk = 0, word = 0; word < work->words; chunk++) {
        vi32 products[BYTE_TOKENS][STRIP_VECTORS];
        EACH (token, tokens)
            EACH (vector, STRIP_VECTORS)
                products[token][vector] = (vi32)splat_word(&x[token].chunks[chunk].start);
        for (const int64_t end = least_of(word + chunk_words, work->words); word < end;
             word += SLICE_QUADS) {
            if (word % TICK_WORDS == 0)
                prefetch_tick(&ahead);
            EACH (line, (tokens + 1) / 2)
                prefetch_to_l1(x + tokens,
                               (word / SLICE_QUADS * ((tokens + 1) / 2) + line) * LINE_BYTES);
            EACH (quad, SLICE_QUADS) {
                vec loaded[STRIP_VECTORS];
                EACH (vector, STRIP_VECTORS)
                    loaded[vector] = load_vec(weights + (word + quad) * STRIP + vector * LANES);
                EACH (token, tokens) {
                    const vec four = splat_word(x[token].values + 4 * (word + quad));
                    EACH (vector, STRIP_VECTORS)
                        products[token][vector] =
                            add_dot(products[token][vector], loaded[vector], four, is_signed);
                }
            }
        }
        if (work->product->has_offset)
            scale_products(work, x, sums, tokens, chunk, products, true);
        else
            scale_products(work, x, sums, tokens, chunk, products, false);
    }
    work->ahead = ahead;
}

INLINE void multiply_as(struct multiplication *work, bool is_signed) {
    for (int64_t first = 0, tokens = 0; first < work->sums.tokens; first += tokens) {
        const struct x_bytes *x = (const struct x_bytes *)work->x + first;
        float *sums = work->sums.at + first * work->sums.pitch;
        tokens = next_group(work->sums.tokens - first, BYTE_TOKENS);
#define CASE(count)                                                                                \
    if (count <= BYTE_TOKENS && tokens == count)                                                   \
        multiply_group(work, x, sums, count, is_signed);
        CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
    }
}

static void multiply(struct multiplication *work) {
    if (!TAKES_UNSIGNED && work->product->signed_bytes)
        multiply_as(work, true);
    else
        multiply_as(work, false);
}

const struct byte_kernels JOIN_EXPANDED(FOR_ISA(bytes), DOT) = {TAKES_UNSIGNED, BYTE_TOKENS, stream,
                                                                multiply};
