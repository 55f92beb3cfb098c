/* The loop of the kernels that multiply one token by a packed weight. A panel of each part runs
 * side by side. Each is read once and in order, and its weights are decoded in registers.
 *
 * All of it is inlined, since any pause between prefetches leaves memory idle. The including file
 * defines add_chunk. */
#include "factors.h"

enum { STREAM_VECTORS = PARTS * PANEL_VECTORS };

/* A chunk of a block of each panel. */
struct chunk {
    const char *values[STREAM_VECTORS]; /* of the block */
    int64_t block, index, first_slice, end_slice;
    vf32 scales[STREAM_VECTORS], offsets[STREAM_VECTORS];
};

INLINE void add_chunk(struct storage storage, const struct product *product,
                      const struct chunk *chunk, vf32 *sums);

/* Prefetches as much as a slice of the vector's rows takes. */
INLINE void prefetch_slice(struct storage storage, const struct chunk *chunk, int64_t vector,
                           int64_t slice) {
    const char *now = chunk->values[vector] + slice * slice_bytes(storage);
    EACH (line, (slice_bytes(storage) + LINE_BYTES - 1) / LINE_BYTES)
        if (line % PANEL_VECTORS == vector % PANEL_VECTORS)
            prefetch_stream(now + line * LINE_BYTES, PARTS);
}

INLINE void add_block(struct storage storage, const struct product *product, struct block first,
                      const int64_t *distances, int64_t index, vf32 *sums) {
    const int64_t slices = first.depth / SLICE;
    struct headers headers = {&product->layout, first.header, .vectors = STREAM_VECTORS};
    struct chunk chunk = {.block = index};
    EACH (part, PARTS)
        headers.starts[part] = first.header_start + distances[part];
    EACH (vector, STREAM_VECTORS)
        chunk.values[vector] = values_from(storage, first, vector % PANEL_VECTORS * LANES) +
                               distances[vector / PANEL_VECTORS];
    for (int64_t at = 0; at < first.header->bytes; at += LINE_BYTES)
        EACH (part, PARTS)
            prefetch_stream(headers.starts[part] + at, PARTS);
    load_supers(&headers);
    for (; chunk.first_slice < slices; chunk.index++, chunk.first_slice = chunk.end_slice) {
        chunk.end_slice = least_of(chunk.first_slice + (uint32_t)product->chunk / SLICE, slices);
        load_factors(&headers, chunk.index, chunk.scales, chunk.offsets);
        add_chunk(storage, product, &chunk, sums);
    }
}

INLINE void store_sums(struct sums to, int64_t row, int64_t vector, vf32 sums) {
    store_f32(to.at + vector / PANEL_VECTORS * PART_PITCH + row + vector % PANEL_VECTORS * LANES,
              sums);
}

INLINE void stream_panels(struct storage storage, struct rows rows, struct sums to) {
    const struct product *product = rows.product;
    for (int64_t row = 0; row < rows.count; row += PANEL) {
        char *first = panel_of(product, row_in_part(product, rows.first + row, 0));
        int64_t distances[PARTS] = {0};
        vf32 sums[STREAM_VECTORS] = {0};
        EACH (part, PARTS)
            distances[part] =
                panel_of(product, row_in_part(product, rows.first + row, part)) - first;
        for (int64_t index = 0; index < product->layout.blocks; index++)
            add_block(storage, product, block_at(&product->layout, first, index), distances, index,
                      sums);
        EACH (vector, STREAM_VECTORS)
            store_sums(to, row, vector, sums[vector]);
    }
}
