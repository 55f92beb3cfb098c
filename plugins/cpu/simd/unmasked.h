/* Masks for instruction sets without mask registers: each lane is all ones or all zeros. */

typedef vec vmask;

/* The partial load and store are not inlined, so that the loops around them stay small. */
__attribute__((noinline, unused)) static vec vec_load_part(const char *from, size_t bytes) {
#ifdef __AVX2__ /* loading a vector that was just stored in pieces would stall */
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

#define COMPARE(type)                                                                              \
    (relation == OPDOCK_LT   ? (vec)((type)a < (type)b)                                            \
     : relation == OPDOCK_LE ? (vec)((type)a <= (type)b)                                           \
                             : (vec)((type)a == (type)b))

INLINE vmask vec_compare(opdock_type lane, opdock_pointwise_op relation, vec a, vec b) {
    switch (lane) {
    case OPDOCK_I8: return COMPARE(vi8);
    case OPDOCK_I16: return COMPARE(vi16);
    case OPDOCK_I32: return COMPARE(vi32);
    case OPDOCK_I64: return COMPARE(vi64);
    case OPDOCK_U8: return COMPARE(vec);
    case OPDOCK_U16: return COMPARE(vu16);
    case OPDOCK_U32: return COMPARE(vu32);
    case OPDOCK_U64: return COMPARE(vu64);
    case OPDOCK_F32: return COMPARE(vf32);
    default: return COMPARE(vf64);
    }
}

INLINE vec mask_select(int lane_bytes, vmask mask, vec yes, vec no) {
    (void)lane_bytes;
    return (vec)(((vu32)mask & (vu32)yes) | (~(vu32)mask & (vu32)no));
}

INLINE vmask mask_where_below(vmask mask, vec a, vec b) {
    return mask & vec_compare(OPDOCK_I16, OPDOCK_LT, a, b);
}

INLINE vec mask_bools(vmask mask) {
    return mask & 1;
}

INLINE vec vec_narrow_bf16_alternate(vf32 even, vf32 odd) {
    return (vec)(vec_round_bf16(even) >> 16 | (vec_round_bf16(odd) & 0xffff0000));
}
