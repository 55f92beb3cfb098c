/* Finds whether a part of a mask hides all of its scores or changes none, from its bits alone. The
 * kernels then need not read those keys, or need not apply the mask. */
#include "kernels.h"
#include "simd/floats.h"

INLINE bool any_bit(vec value) {
    EACH (step, __builtin_ctz(LANES) - 1)
        value |= vec_swap_words(value, 2 << step);
    return ((vu64)value)[0] != 0;
}

/* The element that hides a key, repeated. */
INLINE uint64_t hiding_bits(opdock_type type) {
    switch (type) {
    case OPDOCK_F16: return 0xfc00fc00fc00fc00;
    case OPDOCK_BF16: return 0xff80ff80ff80ff80;
    case OPDOCK_F32: return 0xff800000ff800000;
    case OPDOCK_F64: return 0xfff0000000000000;
    default: return 0;
    }
}

/* Each has a bit set once an element has shown its key, or has changed its score. */
struct findings {
    vec shown, changed;
};

INLINE void inspect(struct findings *found, vec elements, vec present, vec hiding, bool is_bool) {
    found->shown |= (elements ^ hiding) & present;
    found->changed |= is_bool ? (vec)(elements == 0) & present : elements;
}

INLINE enum cover scan(const opdock_heads *mask, const char *at, const int64_t *offsets,
                       int64_t rows, int64_t count, bool is_bool) {
    const int64_t size = opdock_type_size(mask->arg->type);
    const vec hiding = (vec)((vu64){0} + hiding_bits(mask->arg->type));
    const vec all = ~(vec){0};
    /* A row is whole vectors and then a short piece, or is one short piece for each element. */
    const bool contiguous = mask->column == size;
    const int64_t whole = contiguous ? count * size / VEC_BYTES * VEC_BYTES : 0;
    const int64_t piece = contiguous ? count * size - whole : size;
    const int64_t pieces = contiguous ? piece > 0 : mask->column ? count : 1;
    const vec in_piece = vec_load((const char *)&all, piece);
    struct findings found = {{0}, {0}};
    for (int64_t row = 0; row < rows; row++) {
        const char *line = at + offsets[row];
        if (row && offsets[row] == offsets[row - 1])
            continue;
        for (int64_t i = 0; i < whole; i += VEC_BYTES)
            inspect(&found, vec_load(line + i, VEC_BYTES), all, hiding, is_bool);
        for (int64_t i = 0; i < pieces; i++)
            inspect(&found, vec_load(line + whole + i * mask->column, piece), in_piece, hiding,
                    is_bool);
        if (!row && any_bit(found.shown) && any_bit(found.changed))
            return MIXED;
    }
    return !any_bit(found.shown) ? HIDDEN : any_bit(found.changed) ? MIXED : CLEAR;
}

enum cover FOR_ISA(scan_mask)(const opdock_heads *mask, const char *at, const int64_t *offsets,
                              int64_t rows, int64_t count) {
    return mask->arg->type == OPDOCK_BOOL ? scan(mask, at, offsets, rows, count, true)
                                          : scan(mask, at, offsets, rows, count, false);
}
