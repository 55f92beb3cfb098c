/* Decodes a block of a packed weight for a product. Its panels are already laid out as products
 * need them, so integers only widen to bytes, or to floats with their scales and offsets. */
#include "factors.h"
#include "pairs.h"

/* One panel's share of the work. */
struct decoding {
    const struct product *product;
    struct block block;
    int64_t first_slice, slices;
    uint32_t *words;
    const struct factors *factors; /* from the chunk of the first slice on */
    int64_t first_row;             /* within the strip */
};

INLINE void store_words(const struct decoding *panel, int64_t word, int64_t row, vec words) {
    ((vu32 *)(panel->words + word * STRIP + row))[0] = (vu32)words;
}

INLINE void to_bytes(struct storage storage, struct decoding panel, struct prefetcher *ahead) {
    const uint8_t flip = panel.product->signed_bytes ? 0x80 : 0;
    for (int64_t slice = 0; slice < panel.slices; slice++) {
        if (slice % 2 == 0)
            prefetch_tick(ahead);
        EACH (vector, PANEL / LANES) {
            vec quads[SLICE_QUADS];
            load_quads(storage, values_from(storage, panel.block, vector * LANES), slice, quads);
            EACH (quad, SLICE_QUADS)
                store_words(&panel, slice * SLICE_QUADS + quad, vector * LANES,
                            storage.bits == 8 ? quads[quad] ^ flip : quads[quad]);
        }
    }
}

INLINE void to_reals(struct storage storage, struct decoding panel, enum operand operand,
                     struct prefetcher *ahead) {
    const int chunk_shift = __builtin_ctz((unsigned)panel.product->chunk / SLICE);
    for (int64_t done = 0; done < panel.slices; done++) {
        const int64_t slice = panel.first_slice + done;
        if (done % 2 == 0)
            prefetch_tick(ahead);
        for (int64_t row = 0; row < PANEL; row += LANES) {
            const char *values = values_from(storage, panel.block, row);
            const int64_t at = (done >> chunk_shift) * STRIP + panel.first_row + row;
            const struct affine affine =
                without_bias(panel.product, storage,
                             (struct affine){load_f32(panel.factors->scales + at),
                                             load_f32(panel.factors->offsets + at)});
            vec quads[SLICE_QUADS];
            if (storage.type == OPDOCK_U8)
                load_quads(storage, values, slice, quads);
            EACH (pair, SLICE / 2) {
                const int64_t column = done * SLICE + 2 * pair;
                const vf32 even = load_column(storage, values, quads, slice, 2 * pair, affine);
                const vf32 odd = load_column(storage, values, quads, slice, 2 * pair + 1, affine);
                if (operand == PAIRS) {
                    store_words(&panel, done * (SLICE / 2) + pair, row, round_to_pairs(even, odd));
                } else {
                    store_words(&panel, column, row, (vec)even);
                    store_words(&panel, column + 1, row, (vec)odd);
                }
            }
        }
    }
}

/* For a weight that is stored as the operand, with no factors. */
INLINE void copy_words(struct decoding panel, int64_t slice_words, struct prefetcher *ahead) {
    const char *from = panel.block.values + panel.first_slice * slice_words * LINE_BYTES;
    for (int64_t unit = 0; unit < panel.slices / 2; unit++) {
        prefetch_tick(ahead);
#pragma GCC unroll 4
        for (int64_t word = 2 * unit * slice_words; word < 2 * (unit + 1) * slice_words; word++)
            EACH (vector, PANEL / LANES)
                store_words(&panel, word, vector * LANES,
                            load_vec(from + word * LINE_BYTES + vector * VEC_BYTES));
    }
}

static void decode_panel(const struct decoding *panel, enum operand operand,
                         struct prefetcher *shared) {
    const struct layout *layout = &panel->product->layout;
    struct prefetcher ahead = *shared;
    if (operand == BYTES) {
        WITH_INTEGERS(layout, to_bytes, *panel, &ahead)
    } else if (is_stored_as(layout, operand)) {
        copy_words(*panel, operand == PAIRS ? SLICE / 2 : SLICE, &ahead);
    } else if (HAS_PAIRS && operand == PAIRS) {
        WITH_STORAGE(layout, to_reals, *panel, PAIRS, &ahead)
    } else {
        WITH_STORAGE(layout, to_reals, *panel, FLOATS, &ahead)
    }
    *shared = ahead;
}

/* Where the rows end before the strip does, it repeats their last panel. */
void FOR_ISA(decode_panels)(struct decoded *to, enum operand operand, struct rows rows,
                            int64_t first, int64_t count, struct prefetcher *ahead) {
    const struct product *product = rows.product;
    struct block blocks[STRIP_PANELS];
    struct headers headers = {.layout = &product->layout, .vectors = STRIP_VECTORS};
    EACH (i, STRIP_PANELS) {
        char *panel = panel_of(product, rows.first + least_of(i * PANEL, rows.count - 1));
        blocks[i] = block_at(&product->layout, panel, first / BLOCK);
        headers.header = blocks[i].header;
        headers.starts[i] = blocks[i].header_start;
    }
    load_supers(&headers);
    for (int64_t chunk = 0; chunk < chunks_in(product, count); chunk++)
        load_factors(&headers, chunks_in(product, first % BLOCK) + chunk,
                     (vf32 *)(to->factors.scales + chunk * STRIP),
                     (vf32 *)(to->factors.offsets + chunk * STRIP));
    for (int64_t i = 0; i < STRIP_PANELS; i++) {
        const struct decoding panel = {.product = product,
                                       .block = blocks[i],
                                       .first_slice = first % BLOCK / SLICE,
                                       .slices = count / SLICE,
                                       .words = to->words + i * PANEL,
                                       .factors = &to->factors,
                                       .first_row = i * PANEL};
        decode_panel(&panel, operand, ahead);
    }
}
