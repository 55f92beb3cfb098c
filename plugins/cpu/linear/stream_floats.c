/* One token times a packed weight, in f32. Each panel is read once, in order, and its weights are
 * decoded in registers. */
#include "panel.h"

enum { CHAINS = 8 }; /* independent sums, which hide the latency of an FMA */

INLINE void add_block(struct storage storage, const struct product *product, struct block block,
                      const float *x, float *sums) {
    alignas(VEC_BYTES) float factors[2][MAX_CHUNKS * PANEL];
    const int chunk_shift = __builtin_ctz((unsigned)product->chunk / SLICE);
    FOR_ISA(read_factors)
    (product, &block, 0, chunks_in(product, block.depth), factors[0], factors[1], PANEL);
    for (int64_t row = 0; row < PANEL; row += LANES) {
        const char *values = values_from(storage, block, row);
        vf32 chains[CHAINS] = {load_f32(sums + row)};
        for (int64_t slice = 0; slice < block.depth / SLICE; slice++) {
            const struct affine affine = load_affine(product, storage, factors[0], factors[1],
                                                     (slice >> chunk_shift) * PANEL + row);
            vec quads[SLICE_QUADS];
            prefetch_slice(storage, values, slice);
            if (storage.type == OPDOCK_U8)
                load_quads(storage, values, slice, quads);
            EACH (column, SLICE)
                chains[column % CHAINS] =
                    vec_fma_f32(load_column(storage, values, quads, slice, column, affine),
                                splat(x[slice * SLICE + column]), chains[column % CHAINS]);
        }
        store_f32(sums + row, ((chains[0] + chains[1]) + (chains[2] + chains[3])) +
                                  ((chains[4] + chains[5]) + (chains[6] + chains[7])));
    }
}

void FOR_ISA(stream_floats)(struct rows rows, struct sums sums) {
    const struct product *product = rows.product;
    const struct layout *layout = &product->layout;
    for (int64_t row = 0; row < rows.count; row += PANEL) {
        char *panel = panel_of(product, rows.first + row);
        memset(sums.at + row, 0, PANEL * sizeof(float));
        for (int64_t index = 0; index < layout->blocks; index++) {
            const struct block block = block_at(layout, panel, index);
            prefetch_header(block);
            WITH_STORAGE(layout, add_block, product, block,
                         (const float *)product->x + index * BLOCK, sums.at + row)
        }
    }
}
