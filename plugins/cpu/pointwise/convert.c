/* Converts a stage of elements, for the mixes of dtypes that have no kernel of their own. The
 * compiler vectorises the plain loops. */
#include "kernels.h"
#include "simd/vec.h"

INLINE int64_t integer_at(const void *from, opdock_type type, int64_t i) {
    switch (type) {
    case OPDOCK_BOOL: return ((const uint8_t *)from)[i] != 0;
    case OPDOCK_I8: return ((const int8_t *)from)[i];
    case OPDOCK_I16: return ((const int16_t *)from)[i];
    case OPDOCK_I32: return ((const int32_t *)from)[i];
    case OPDOCK_U8: return ((const uint8_t *)from)[i];
    case OPDOCK_U16: return ((const uint16_t *)from)[i];
    case OPDOCK_U32: return ((const uint32_t *)from)[i];
    default: return ((const int64_t *)from)[i];
    }
}

INLINE double real_at(const void *from, opdock_type type, int64_t i) {
    switch (type) {
    case OPDOCK_F32: return ((const float *)from)[i];
    case OPDOCK_F64: return ((const double *)from)[i];
    case OPDOCK_U64: return (double)((const uint64_t *)from)[i];
    default: return (double)integer_at(from, type, i);
    }
}

INLINE void convert_from(void *restrict to, opdock_type to_type, const void *restrict from,
                         opdock_type type, int64_t count) {
    if (to_type == OPDOCK_F64)
        for (int64_t i = 0; i < count; i++)
            ((double *)to)[i] = real_at(from, type, i);
    else if (to_type == OPDOCK_F32)
        for (int64_t i = 0; i < count; i++)
            ((float *)to)[i] = (float)real_at(from, type, i);
    else if (to_type == OPDOCK_I32)
        for (int64_t i = 0; i < count; i++)
            ((int32_t *)to)[i] = (int32_t)integer_at(from, type, i);
    else
        for (int64_t i = 0; i < count; i++)
            ((int64_t *)to)[i] = integer_at(from, type, i);
}

INLINE void convert_halves(char *to, opdock_type to_type, const char *from, opdock_type type,
                           int64_t count) {
    enum { LANES = VEC_BYTES / 2 };
    const int64_t size = opdock_type_size(to_type);
    for (; count > 0; count -= LANES, from += VEC_BYTES, to += LANES * size) {
        const vf32 parts[2] = {
            vec_load_widened(type, from, 2 * count),
            vec_load_widened(type, from + VEC_BYTES / 2, 2 * count - VEC_BYTES / 2)};
        float wide[LANES];
        memcpy(wide, parts, sizeof wide);
        if (count >= LANES)
            convert_from(to, to_type, wide, OPDOCK_F32, LANES);
        else
            convert_from(to, to_type, wide, OPDOCK_F32, count);
    }
}

void FOR_ISA(convert)(void *to, opdock_type to_type, const void *from, opdock_type from_type,
                      int64_t count) {
    switch (from_type) {
    case OPDOCK_BOOL: convert_from(to, to_type, from, OPDOCK_BOOL, count); break;
    case OPDOCK_I8: convert_from(to, to_type, from, OPDOCK_I8, count); break;
    case OPDOCK_I16: convert_from(to, to_type, from, OPDOCK_I16, count); break;
    case OPDOCK_I32: convert_from(to, to_type, from, OPDOCK_I32, count); break;
    case OPDOCK_I64: convert_from(to, to_type, from, OPDOCK_I64, count); break;
    case OPDOCK_U8: convert_from(to, to_type, from, OPDOCK_U8, count); break;
    case OPDOCK_U16: convert_from(to, to_type, from, OPDOCK_U16, count); break;
    case OPDOCK_U32: convert_from(to, to_type, from, OPDOCK_U32, count); break;
    case OPDOCK_U64: convert_from(to, to_type, from, OPDOCK_U64, count); break;
    case OPDOCK_F32: convert_from(to, to_type, from, OPDOCK_F32, count); break;
    case OPDOCK_F64: convert_from(to, to_type, from, OPDOCK_F64, count); break;
    default:
        if (to_type == OPDOCK_F32)
            convert_halves(to, OPDOCK_F32, from, from_type, count);
        else
            convert_halves(to, OPDOCK_F64, from, from_type, count);
    }
}
