/* Reads the values of a packed block into registers, a slice of 16 columns at a time. `values`
 * points to the block's values, plus 4 bytes for each row before the vector's first. */
#ifndef OPDOCK_CPU_LINEAR_PANEL_H
#define OPDOCK_CPU_LINEAR_PANEL_H

#include "lanes.h"

enum { SLICE = MIN_CHUNK, SLICE_QUADS = SLICE / 4 };

enum { PANEL_VECTORS = PANEL / LANES, STRIP_PANELS = STRIP / PANEL };

/* The compile-time constants that a kernel is specialised for. Any integers are OPDOCK_U8. */
struct storage {
    opdock_type type;
    int bits;
};

/* Calls F(storage, ...) with the constants that suit the layout. */
#define STORED(F, type, bits, ...) F((struct storage){OPDOCK_##type, bits}, __VA_ARGS__)
#define WITH_INTEGERS(layout, F, ...)                                                              \
    switch ((layout)->weight.encoding.bits) {                                                      \
    case 4: STORED(F, U8, 4, __VA_ARGS__); break;                                                  \
    case 5: STORED(F, U8, 5, __VA_ARGS__); break;                                                  \
    case 6: STORED(F, U8, 6, __VA_ARGS__); break;                                                  \
    default: STORED(F, U8, 8, __VA_ARGS__);                                                        \
    }
#define WITH_STORAGE(layout, F, ...)                                                               \
    switch ((layout)->weight.encoding.value) {                                                     \
    case OPDOCK_F16: STORED(F, F16, 16, __VA_ARGS__); break;                                       \
    case OPDOCK_BF16: STORED(F, BF16, 16, __VA_ARGS__); break;                                     \
    case OPDOCK_F32: STORED(F, F32, 32, __VA_ARGS__); break;                                       \
    case OPDOCK_F64: STORED(F, F64, 64, __VA_ARGS__); break;                                       \
    case OPDOCK_F8E4M3: STORED(F, F8E4M3, 8, __VA_ARGS__); break;                                  \
    case OPDOCK_F8E5M2: STORED(F, F8E5M2, 8, __VA_ARGS__); break;                                  \
    default: WITH_INTEGERS(layout, F, __VA_ARGS__)                                                 \
    }

INLINE int64_t slice_bytes(struct storage storage) {
    return (int64_t)SLICE * PANEL / 8 * storage.bits;
}

/* The values of the block for the vector whose first row is `row`. */
INLINE const char *values_from(struct storage storage, struct block block, int64_t row) {
    const bool in_words = storage.type == OPDOCK_U8 || storage.type == OPDOCK_BF16;
    return block.values + row * (in_words ? 4 : storage.bits / 8);
}

/* Moves each byte's bits from bit `from` up to bit 4. Other bits are left over. */
INLINE vu32 to_bit_4(vu32 bytes, int64_t from) {
    return from < 4 ? bytes << (4 - from) : bytes >> (from - 4);
}

/* A slice of integers, as bytes. */
INLINE void load_quads(struct storage storage, const char *values, int64_t slice, vec *quads) {
    const int bits = storage.bits;
    if (bits == 8) {
        EACH (quad, SLICE_QUADS)
            quads[quad] = load_vec(values + (slice * SLICE_QUADS + quad) * LINE_BYTES);
        return;
    }
    const int64_t second = slice & 1;
    const char *unit = values + (slice >> 1) * bits * LINE_BYTES;
    const char *lines =
        bits == 4 ? values + slice * 2 * LINE_BYTES : unit + second * 2 * LINE_BYTES;
    vu32 upper = {0};
    if (bits == 5)
        upper = (vu32)load_vec(unit + (int64_t)4 * LINE_BYTES) >> (uint32_t)(4 * second);
    if (bits == 6)
        upper = (vu32)load_vec(unit + (4 + second) * LINE_BYTES);
    EACH (line, 2) {
        const vu32 nibbles = (vu32)load_vec(lines + line * LINE_BYTES);
        EACH (high, 2) {
            const int64_t quad = 2 * line + high;
            const uint32_t mask = bits == 4 ? 0 : bits == 5 ? 0x10101010 : 0x30303030;
            quads[quad] = (vec)((nibbles >> 4 * high & 0x0f0f0f0f) |
                                (to_bit_4(upper, quad * (bits - 4)) & mask));
        }
    }
}

INLINE vf32 load_f64_as_f32(const char *from) {
    typedef double doubles __attribute__((vector_size(2 * VEC_BYTES)));
    doubles wide;
    memcpy(&wide, from, sizeof wide);
    return __builtin_convertvector(wide, vf32);
}

/* What a chunk's stored numbers are multiplied by, and what is then added. */
struct affine {
    vf32 scale, offset;
};

/* Makes the offset take the integers' bias off again. */
INLINE struct affine without_bias(const struct product *product, struct storage storage,
                                  struct affine affine) {
    if (storage.type == OPDOCK_U8)
        affine.offset =
            vec_fma_f32(affine.scale, splat((float)-product->layout.bias), affine.offset);
    return affine;
}

/* The weights of one column of a slice. For integers, `quads` holds the slice. */
INLINE vf32 load_column(struct storage storage, const char *values, const vec *quads, int64_t slice,
                        int64_t column, struct affine affine) {
    const char *start = values + slice * slice_bytes(storage);
    const char *at = start + column * PANEL * (storage.bits / 8);
    vf32 stored;
    if (storage.type == OPDOCK_U8) {
        stored = __builtin_convertvector(vec_byte_of_words(quads[column / 4], column % 4), vf32);
    } else if (storage.type == OPDOCK_BF16) {
        vu32 pairs;
        memcpy(&pairs, start + column / 2 * LINE_BYTES, sizeof pairs);
        stored = (vf32)(column % 2 ? pairs & 0xffff0000 : pairs << 16);
    } else {
        stored =
            storage.type == OPDOCK_F64 ? load_f64_as_f32(at) : load_floats(storage.type, at, LANES);
    }
    return vec_fma_f32(stored, affine.scale, affine.offset);
}

INLINE char *panel_of(const struct product *product, int64_t row) {
    return product->weight->first + row / PANEL * product->layout.panel_bytes;
}

/* A chunk's length is a power of two. */
INLINE int64_t chunks_in(const struct product *product, int64_t columns) {
    return (columns + product->chunk - 1) >> __builtin_ctz((unsigned)product->chunk);
}

#endif
