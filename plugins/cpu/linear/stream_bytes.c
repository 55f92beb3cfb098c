/* A few tokens, rounded to bytes, times a packed weight of integers. */
#include "bytes.h"
#include "scale_chunk.h"
#include "stream.h"

INLINE void add_chunk(struct storage storage, const struct product *product,
                      const struct chunk *chunk, struct token_group tokens) {
    (void)product;
    const bool is_signed = !TAKES_UNSIGNED && storage.bits == 8;
    const struct x_bytes *x[STREAM_TOKENS];
    vi32 products[STREAM_TOKENS][STREAM_VECTORS];
    EACH (token, tokens.count) {
        x[token] = (const struct x_bytes *)(tokens.x + token * tokens.stride) + chunk->block;
        const vi32 start = start_of(x[token], chunk->index);
        EACH (vector, STREAM_VECTORS)
            products[token][vector] = start;
    }
    int64_t slice = chunk->first_slice;
    do {
        vec quads[STREAM_VECTORS][SLICE_QUADS];
        EACH (vector, STREAM_VECTORS) {
            prefetch_slice(storage, chunk, vector, slice);
            load_quads(storage, chunk->values[vector], slice, quads[vector]);
        }
        EACH (quad, SLICE_QUADS) {
            EACH (token, tokens.count) {
                const vec four = splat_word(x[token]->values + slice * SLICE + 4 * quad);
                EACH (vector, STREAM_VECTORS)
                    products[token][vector] = add_dot(
                        products[token][vector],
                        quads[vector][quad] ^ (uint8_t)(is_signed ? 0x80 : 0), four, is_signed);
            }
        }
    } while (++slice < chunk->end_slice);
    EACH (token, tokens.count)
        EACH (vector, STREAM_VECTORS)
            tokens.sums[token][vector] = add_scaled(
                tokens.sums[token][vector], products[token][vector], chunk->scales[vector],
                chunk->offsets[vector], true, x[token]->chunks[chunk->index]);
}

void FOR_DOT(stream_bytes)(struct rows rows, struct sums sums) {
    WITH_INTEGERS(&rows.product->layout, stream_as, rows, sums)
}
