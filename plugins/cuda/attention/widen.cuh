/* Turns fp8 into the 16-bit type that the tensor cores multiply, which holds all its values. */
#pragma once

#include "instructions.cuh"

/* Two bytes into two f16. */
template <bool E4M3> DEVICE uint32_t widen_to_f16(uint32_t two) {
    const uint32_t spread = __byte_perm(two, 0, 0x1404);
    if constexpr (!E4M3)
        return spread;
#if __CUDA_ARCH__ >= 890
    uint32_t pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(two)));
    return pair;
#else
    /* The exponent gains a bit, which is set for NaN alone. The product corrects its bias. */
    const uint32_t sizes = spread & 0x7F007F00;
    const uint32_t nans = (sizes + 0x01000100) & 0x80008000;
    const __half2 pair = __hmul2(from_bits<__half2>((spread ^ sizes) | (sizes | nans) >> 1),
                                 from_bits<__half2>(0x5C005C00));
    return __half_as_ushort(pair.x) | uint32_t{__half_as_ushort(pair.y)} << 16;
#endif
}

/* Four bytes into two pairs of T. */
template <class T, bool E4M3> DEVICE uint2 widen(uint32_t four) {
    uint32_t pairs[2] = {widen_to_f16<E4M3>(four), widen_to_f16<E4M3>(four >> 16)};
    if constexpr (std::is_same_v<T, __nv_bfloat16>)
        EACH (i, 2) {
            const float2 wide = __half22float2(from_bits<__half2>(pairs[i]));
            pairs[i] = __byte_perm(__float_as_uint(wide.x), __float_as_uint(wide.y), 0x7632);
        }
    return {pairs[0], pairs[1]};
}

/* Eight bytes into a chunk. */
template <class T> DEVICE uint4 widen_chunk(uint2 eight, opdock_type type) {
    const auto from = [&](auto e4m3) {
        const uint2 low = widen<T, decltype(e4m3)::value>(eight.x);
        const uint2 high = widen<T, decltype(e4m3)::value>(eight.y);
        return uint4{low.x, low.y, high.x, high.y};
    };
    return type == OPDOCK_F8E4M3 ? from(std::true_type{}) : from(std::false_type{});
}
