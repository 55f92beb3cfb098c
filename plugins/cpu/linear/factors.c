/* Converts a block's scales and offsets to f32, and multiplies their super-factors in. */
#include "panel.h"

INLINE vf32 load_factor(opdock_type type, const char *from, int64_t vector) {
    from += vector * LANES * opdock_type_size(type);
    return type == OPDOCK_F64 ? load_f64_as_f32(from) : load_floats(type, from, LANES);
}

INLINE vf32 load_super(opdock_type type, const char *from, int64_t vector) {
    switch (type) {
    case OPDOCK_F16: return load_factor(OPDOCK_F16, from, vector);
    case OPDOCK_BF16: return load_factor(OPDOCK_BF16, from, vector);
    case OPDOCK_F32: return load_factor(OPDOCK_F32, from, vector);
    case OPDOCK_F64: return load_factor(OPDOCK_F64, from, vector);
    default: return splat(1);
    }
}

struct chunks {
    float *to;
    int64_t pitch, first, count;
};

INLINE void read_as(opdock_type type, const struct layout *layout, const struct block *block,
                    enum factor factor, struct chunks chunks) {
    const enum factor super = factor + SUPER_SCALE;
    const int64_t step = layout->whole_rows ? 0 : PANEL * opdock_type_size(type);
    const char *from = block->header_start + block->header->at[factor] + chunks.first * step;
    for (int64_t vector = 0; vector < PANEL / LANES; vector++) {
        const vf32 times = opdock_is_float(type) || type == OPDOCK_TYPE_COUNT
                               ? splat(1)
                               : load_super(layout->types[super],
                                            block->header_start + block->header->at[super], vector);
        for (int64_t chunk = 0; chunk < chunks.count; chunk++)
            store_f32(chunks.to + chunk * chunks.pitch + vector * LANES,
                      type == OPDOCK_TYPE_COUNT
                          ? times
                          : times * load_factor(type, from + chunk * step, vector));
    }
}

INLINE void read_factor(const struct layout *layout, const struct block *block, enum factor factor,
                        struct chunks chunks) {
#define CASE(t)                                                                                    \
    case OPDOCK_##t: read_as(OPDOCK_##t, layout, block, factor, chunks); break;
    switch (layout->types[factor]) {
        CASE(F16)
        CASE(BF16) CASE(F32) CASE(F64) CASE(I8) CASE(U8) default
            : read_as(OPDOCK_TYPE_COUNT, layout, block, factor, chunks);
    }
}

void FOR_ISA(read_factors)(const struct product *product, const struct block *block, int64_t first,
                           int64_t count, float *scales, float *offsets, int64_t pitch) {
    read_factor(&product->layout, block, SCALE, (struct chunks){scales, pitch, first, count});
    if (product->has_offset)
        read_factor(&product->layout, block, OFFSET, (struct chunks){offsets, pitch, first, count});
}
