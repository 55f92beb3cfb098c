/* Measures the arithmetic that linear is compared with. Independent sums in registers take the
 * instruction set's widest products, and nothing is loaded. */
#include "isa.h"
#include "simd/floats.h"

enum { CHAINS = VEC_BYTES == 64 ? 16 : 12 };

INLINE vec step(enum product_kind kind, vec sum, vec factor) {
    switch (kind) {
    case F32_PRODUCTS: return (vec)vec_fma_f32((vf32)sum, (vf32)factor, (vf32)factor);
    case F64_PRODUCTS: return (vec)vec_fma_f64((vf64)sum, (vf64)factor, (vf64)factor);
#ifdef __AVX512BW__
    case BF16_PRODUCTS: __asm__("vdpbf16ps %1, %1, %0" : "+v"(sum) : "v"(factor)); return sum;
    case VNNI_PRODUCTS: __asm__("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(factor)); return sum;
    case BYTE_PRODUCTS:
        return (vec)((vu32)sum +
                     (vu32)_mm512_madd_epi16(_mm512_maddubs_epi16((__m512i)sum, (__m512i)factor),
                                             (__m512i)factor));
#elif defined(__AVX2__)
    case VNNI_PRODUCTS:
        __asm__("%{vex%} vpdpbusd %1, %1, %0" : "+x"(sum) : "x"(factor));
        return sum;
    case BYTE_PRODUCTS:
        return (vec)((vu32)sum +
                     (vu32)_mm256_madd_epi16(_mm256_maddubs_epi16((__m256i)sum, (__m256i)factor),
                                             (__m256i)factor));
#endif
    default: return sum;
    }
}

INLINE void repeat(enum product_kind kind, int64_t factor_bytes, int64_t operations) {
    /* The compiler must not know that the sums are alike. As any type, these are normal numbers. */
    static const volatile uint8_t unknown = 0x3c;
    const vec factor = (vec){0} + unknown;
    vec sums[CHAINS];
    EACH (i, CHAINS)
        sums[i] = (vec){0} + unknown;
    for (int64_t left = operations / (VEC_BYTES / factor_bytes * 2 * CHAINS); left > 0; left--)
        EACH (i, CHAINS)
            sums[i] = step(kind, sums[i], factor);
    EACH (i, CHAINS) {
        volatile vec used = sums[i];
        (void)used;
    }
}

void FOR_ISA(repeat_products)(enum product_kind kind, int64_t operations) {
    switch (kind) {
    case F32_PRODUCTS: repeat(F32_PRODUCTS, 4, operations); break;
    case F64_PRODUCTS: repeat(F64_PRODUCTS, 8, operations); break;
    case BF16_PRODUCTS: repeat(BF16_PRODUCTS, 2, operations); break;
    case VNNI_PRODUCTS: repeat(VNNI_PRODUCTS, 1, operations); break;
    default: repeat(BYTE_PRODUCTS, 1, operations);
    }
}
