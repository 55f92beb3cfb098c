/* For instruction sets with no mask registers: a mask is a vector of all-or-nothing lanes. */

typedef vec vmask;

/* These two are out of line, so that the loops around them stay small. */
__attribute__((noinline, unused)) static vec vec_load_part(const char *from, size_t bytes) {
#ifdef __AVX2__ /* to load a vector that was just stored in pieces stalls */
    if (bytes % 4 == 0)
        return (vec)_mm256_maskload_epi32(
            (const void *)from, (__m256i)((vi32){0, 4, 8, 12, 16, 20, 24, 28} < (int32_t)bytes));
#endif
    vec value = {0};
    memcpy(&value, from, bytes);
    return value;
}

__attribute__((noinline, unused)) static void vec_store_part(char *to, vec value, size_t bytes) {
    memcpy(to, &value, bytes);
}

#define RELATE(type)                                                                               \
    (relation == OPDOCK_LT   ? (vec)((type)a < (type)b)                                            \
     : relation == OPDOCK_LE ? (vec)((type)a <= (type)b)                                           \
                             : (vec)((type)a == (type)b))

INLINE vmask vec_relate(opdock_type lane, opdock_pointwise_op relation, vec a, vec b) {
    switch (lane) {
    case OPDOCK_I8: return RELATE(vi8);
    case OPDOCK_I16: return RELATE(vi16);
    case OPDOCK_I32: return RELATE(vi32);
    case OPDOCK_I64: return RELATE(vi64);
    case OPDOCK_U8: return RELATE(vec);
    case OPDOCK_U16: return RELATE(vu16);
    case OPDOCK_U32: return RELATE(vu32);
    case OPDOCK_U64: return RELATE(vu64);
    case OPDOCK_F32: return RELATE(vf32);
    default: return RELATE(vf64);
    }
}

INLINE vec mask_select(int lane_bytes, vmask mask, vec yes, vec no) {
    (void)lane_bytes;
    return (vec)(((vu32)mask & (vu32)yes) | (~(vu32)mask & (vu32)no));
}

INLINE vmask mask_where_below(vmask mask, vec a, vec b) {
    return mask & vec_relate(OPDOCK_I16, OPDOCK_LT, a, b);
}

INLINE vec mask_bools(vmask mask) {
    return mask & 1;
}

INLINE vec vec_narrow_bf16_alternate(vf32 even, vf32 odd) {
    return (vec)(vec_round_bf16(even) >> 16 | (vec_round_bf16(odd) & 0xffff0000));
}
