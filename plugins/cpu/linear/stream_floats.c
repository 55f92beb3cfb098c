/* One token times a packed weight, in f32 or in pairs of bf16. */
#include "pairs.h"
#include "stream.h"

enum { CHAINS = 8 / STREAM_VECTORS }; /* for each vector, to hide the latency of an FMA */

INLINE void add_chunk(struct storage storage, const struct product *product,
                      const struct chunk *chunk, vf32 *sums) {
    const float *x = (const float *)product->x + chunk->block * BLOCK;
    vf32 chains[STREAM_VECTORS][CHAINS] = {0};
    for (int64_t slice = chunk->first_slice; slice < chunk->end_slice; slice++) {
        EACH (vector, STREAM_VECTORS) {
            const char *values = chunk->values[vector];
            const struct affine affine = without_bias(
                product, storage, (struct affine){chunk->scales[vector], chunk->offsets[vector]});
            vec quads[SLICE_QUADS];
            prefetch_slice(storage, chunk, vector, slice);
            if (storage.type == OPDOCK_U8)
                load_quads(storage, values, slice, quads);
            EACH (column, SLICE) {
                vf32 *chain = &chains[vector][column % CHAINS];
                *chain = vec_fma_f32(load_column(storage, values, quads, slice, column, affine),
                                     splat(x[slice * SLICE + column]), *chain);
            }
        }
    }
    EACH (vector, STREAM_VECTORS) {
        EACH (chain, CHAINS - 1)
            chains[vector][0] += chains[vector][chain + 1];
        sums[vector] += chains[vector][0];
    }
}

/* A panel that is stored as the operand is one run of lines, each for one word of x. */
INLINE void stream_words(enum operand operand, struct rows rows, struct sums to) {
    enum { WORD_CHAINS = CHAINS < 2 ? 1 : 2 };
    const struct product *product = rows.product;
    const int64_t words = product->layout.panel_bytes / LINE_BYTES;
    const char *x = product->x;
    for (int64_t row = 0; row < rows.count; row += PANEL) {
        const char *panels[PARTS];
        vf32 chains[STREAM_VECTORS][2] = {0};
        EACH (part, PARTS)
            panels[part] = panel_of(product, row_in_part(product, rows.first + row, part));
        for (int64_t word = 0; word < words; word += WORD_CHAINS) {
            EACH (chain, WORD_CHAINS) {
                const vf32 of_x = (vf32)splat_word(x + 4 * (word + chain));
                EACH (vector, STREAM_VECTORS) {
                    const char *at = panels[vector / PANEL_VECTORS] + (word + chain) * LINE_BYTES +
                                     vector % PANEL_VECTORS * VEC_BYTES;
                    if (PANEL_VECTORS > 1 && vector % PANEL_VECTORS == 0)
                        prefetch_stream(at, PARTS);
                    chains[vector][chain] =
                        add_words(operand, chains[vector][chain], (vf32)load_vec(at), of_x);
                }
            }
        }
        EACH (vector, STREAM_VECTORS)
            store_sums(to, row, vector, chains[vector][0] + chains[vector][1]);
    }
}

void FOR_ISA(stream_floats)(struct rows rows, struct sums sums) {
    const struct product *product = rows.product;
    if (HAS_PAIRS && product->operand == PAIRS)
        stream_words(PAIRS, rows, sums);
    else if (is_stored_as(&product->layout, FLOATS))
        stream_words(FLOATS, rows, sums);
    else
        WITH_STORAGE(&product->layout, stream_panels, rows, sums)
}
