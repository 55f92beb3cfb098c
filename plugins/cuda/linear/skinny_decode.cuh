/* Turns quantised values into weights of T, in as few instructions as can be: they share their
 * issue slots with the tensor cores, and so set skinny's speed.
 *
 * An integer in bf16 takes one mask and one fma. Its bits are a subnormal number, so the scale is
 * made larger by a power of two, as far as the weight's largest scale allows. The weights then come
 * out too small by what is left, and the sums make up for that. */
#pragma once

#include "instructions.cuh"
#include "kernel_args.h"
#include "weights/factors.cuh"

/* One half of a pair, in both. Arithmetic reads that from the pair at no cost. */
DEVICE __half2 twice(__half2 pair, int half) {
    return half ? __high2half2(pair) : __low2half2(pair);
}

DEVICE __nv_bfloat162 twice(__nv_bfloat162 pair, int half) {
    return half ? __high2bfloat162(pair) : __low2bfloat162(pair);
}

/* The scales and the offsets of a lane's two rows. */
template <class T> struct PairFactors {
    Pair<T> scales, offsets;

    /* What a scale loses would shift all of a group's weights alike. So the offset makes up for
     * it at the `middle` value. */
    static DEVICE PairFactors rounded(Pack<float, 2> scales, Pack<float, 2> offsets, float middle) {
        const Pair<T> narrow = pair_of<T>(pack_pair<T>(scales.at[0], scales.at[1]));
        const float kept[] = {__low2float(narrow), __high2float(narrow)};
        EACH (i, 2)
            offsets.at[i] = fmaf(middle, scales.at[i] - kept[i], offsets.at[i]);
        return {narrow, pair_of<T>(pack_pair<T>(offsets.at[0], offsets.at[1]))};
    }
};

template <class T, coding CODING> struct Decoder {
    using Values = Chunk<CODING>;
    static constexpr bool SUBNORMAL = std::is_same_v<T, __nv_bfloat16> && CODING <= BITS_8;

    uint32_t bias;
    Pair<T> scale_by, offset_by, unbias_by;
    float sums_by = 1;

    DEVICE explicit Decoder(const skinny_args &args) : bias(Values::bias_for(args.weights->value)) {
        if constexpr (SUBNORMAL) {
            const auto &largest = args.largest_scales;
            const float most = largest[0] ? fmaxf(fmaxf(*largest[0], *largest[1]), *largest[2]) : 1;
            const int up = min(max(253 - static_cast<int>(__float_as_uint(most) >> 23), 7), 126);
            const auto power = [](int exponent) { return __uint_as_float((127 + exponent) << 23); };
            const float down = power(up - 133), unbias = -down * static_cast<float>(bias & 0xffff);
            scale_by = pair_of<T>(pack_pair<T>(power(up), power(up - Values::HIGH_ROW_SHIFT)));
            offset_by = pair_of<T>(pack_pair<T>(down, down));
            unbias_by = pair_of<T>(pack_pair<T>(unbias, unbias));
            sums_by = power(133 - up);
        }
    }

    DEVICE void decode(uint32_t (&left)[4][4], const Values &held, PairFactors<T> factors) const {
        if constexpr (SUBNORMAL)
            factors = {__hmul2(factors.scales, scale_by),
                       __hfma2(factors.scales, unbias_by, __hmul2(factors.offsets, offset_by))};
        EACH (pair, PAIRS)
            left[pair / 4][pair % 4] =
                bits_of(__hfma2(values_of(held, pair), twice(factors.scales, pair % 2),
                                twice(factors.offsets, pair % 2)));
    }

    DEVICE Pair<T> values_of(const Values &held, int pair) const {
        if constexpr (SUBNORMAL) {
            return held.subnormals(pair, bias);
        } else if constexpr (std::is_same_v<T, __half>) {
            return held.values(pair, bias);
        } else { /* bf16 holds every fp8 value */
            const __half2 halves = held.values(pair, bias);
            return pair_of<T>(__byte_perm(__float_as_uint(__low2float(halves)),
                                          __float_as_uint(__high2float(halves)), 0x7632));
        }
    }
};

/* The factors of GGUF's K-quants: pairs of bytes, times a pair of f16. A byte goes into the bits of
 * 2^15, which saves a conversion. */
struct ByteFactors {
    float times[2], less[2];
    uint32_t bias;

    DEVICE ByteFactors(__half2 super, opdock_type type)
        : times{__low2float(super), __high2float(super)}, bias(type == OPDOCK_I8 ? 0x8080 : 0) {
        EACH (i, 2)
            less[i] = times[i] * (type == OPDOCK_I8 ? -32896.0F : -32768.0F);
    }

    DEVICE Pack<float, 2> of(uint32_t bytes) const {
        const auto one = [&](int i) {
            const uint32_t bits = __byte_perm(bytes ^ bias, 0x47000000, 0x7404 + 16 * i);
            return fmaf(__uint_as_float(bits), times[i], less[i]);
        };
        return {{one(0), one(1)}};
    }
};
