/* The loop of the kernels that multiply a few tokens by a packed weight. A panel of each part runs
 * side by side. Each is read in order, and its weights are decoded in registers. If the tokens are
 * more than one group, later groups find the panels in L2.
 *
 * All of it is inlined, since any pause between prefetches leaves memory idle. The including file
 * defines add_chunk. */
#include "factors.h"

enum { STREAM_VECTORS = PARTS * PANEL_VECTORS };
enum { STREAM_TOKENS = 8 / STREAM_VECTORS }; /* the most in a group */

/* Tokens that are multiplied together. */
struct token_group {
    int64_t count; /* a constant */
    const char *x;
    int64_t stride;
    vf32 (*sums)[STREAM_VECTORS];
};

/* A chunk of a block of each panel. */
struct chunk {
    const char *values[STREAM_VECTORS]; /* of the block */
    int64_t block, index, first_slice, end_slice;
    vf32 scales[STREAM_VECTORS], offsets[STREAM_VECTORS];
};

INLINE void add_chunk(struct storage storage, const struct product *product,
                      const struct chunk *chunk, struct token_group tokens);

/* A cache line of few bits takes longer to multiply, so it is best fetched from further ahead. */
INLINE void prefetch_panel(struct storage storage, const char *now) {
    prefetch_to_l1(now, storage.bits < 8 ? 4096 : 3072);
}

/* Prefetches as much as a slice of the vector's rows takes. */
INLINE void prefetch_slice(struct storage storage, const struct chunk *chunk, int64_t vector,
                           int64_t slice) {
    const char *now = chunk->values[vector] + slice * slice_bytes(storage);
    EACH (line, (slice_bytes(storage) + LINE_BYTES - 1) / LINE_BYTES)
        if (line % PANEL_VECTORS == vector % PANEL_VECTORS)
            prefetch_panel(storage, now + line * LINE_BYTES);
}

INLINE void add_block(struct storage storage, const struct product *product, struct block first,
                      const int64_t *distances, int64_t index, struct token_group tokens) {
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
            prefetch_panel(storage, headers.starts[part] + at);
    load_supers(&headers);
    for (; chunk.first_slice < slices; chunk.index++, chunk.first_slice = chunk.end_slice) {
        chunk.end_slice = least_of(chunk.first_slice + (uint32_t)product->chunk / SLICE, slices);
        load_factors(&headers, chunk.index, chunk.scales, chunk.offsets);
        add_chunk(storage, product, &chunk, tokens);
    }
}

INLINE void store_sums(struct token_group tokens, float *to, int64_t pitch) {
    EACH (token, tokens.count)
        EACH (vector, STREAM_VECTORS)
            store_f32(to + token * pitch + vector / PANEL_VECTORS * PART_PITCH +
                          vector % PANEL_VECTORS * LANES,
                      tokens.sums[token][vector]);
}

/* Takes the tokens in groups of `count`. */
INLINE void stream_panels(struct storage storage, int64_t count, struct rows rows, struct sums to) {
    const struct product *product = rows.product;
    for (int64_t row = 0; row < rows.count; row += PANEL) {
        char *first = panel_of(product, row_in_part(product, rows.first + row, 0));
        int64_t distances[PARTS] = {0};
        EACH (part, PARTS)
            distances[part] =
                panel_of(product, row_in_part(product, rows.first + row, part)) - first;
        for (int64_t token = 0; token < to.tokens; token += count) {
            vf32 sums[STREAM_TOKENS][STREAM_VECTORS] = {0};
            const struct token_group tokens = {count, product->x + token * product->token_stride,
                                               product->token_stride, sums};
            for (int64_t index = 0; index < product->layout.blocks; index++)
                add_block(storage, product, block_at(&product->layout, first, index), distances,
                          index, tokens);
            store_sums(tokens, to.at + token * to.pitch + row, to.pitch);
        }
    }
}

INLINE void stream_as(struct storage storage, struct rows rows, struct sums to) {
    if (to.tokens == 1 || STREAM_TOKENS == 1)
        stream_panels(storage, 1, rows, to);
    else if (to.tokens == 2 || STREAM_TOKENS == 2)
        stream_panels(storage, 2, rows, to);
    else
        stream_panels(storage, STREAM_TOKENS, rows, to);
}
