/* copy's ops. Elements come and go as words of their size, and the pair of dtypes is a switch
 * around a thread's whole work. */
#pragma once

#include "elements.cuh"

#include <limits>

template <class Word> struct Copy {
    using In = Word;
    using Out = Word;
    static constexpr int PACKS = 2;

    template <int N>
    static DEVICE Pack<Out, N> apply(const pointwise_args &, const Pack<In, N> &source) {
        return source;
    }
};

/* The conversion instructions saturate, but to 32 or 64 bits, and not all give 0 for NaN. */
template <class To, class Real> DEVICE To truncated(Real value) {
    using Wide = std::conditional_t<sizeof(To) < 4, int32_t, To>;
    Wide whole;
    if constexpr (std::is_same_v<Wide, int32_t>)
        whole = sizeof value == 4 ? __float2int_rz(value) : __double2int_rz(value);
    else if constexpr (std::is_same_v<Wide, uint32_t>)
        whole = sizeof value == 4 ? __float2uint_rz(value) : __double2uint_rz(value);
    else if constexpr (std::is_same_v<Wide, int64_t>)
        whole = sizeof value == 4 ? __float2ll_rz(value) : __double2ll_rz(value);
    else
        whole = sizeof value == 4 ? __float2ull_rz(value) : __double2ull_rz(value);
    if constexpr (sizeof(To) < 4) {
        constexpr int32_t MOST = (1 << std::numeric_limits<To>::digits) - 1;
        whole = min(max(whole, std::is_signed_v<To> ? -MOST - 1 : 0), MOST);
    }
    return value == value ? static_cast<To>(whole) : 0;
}

/* To f32 by truncating, with the last bit set if anything was lost. To round that to a half is to
 * round the value once. */
template <class Value> DEVICE float rounded_to_odd(Value value) {
    float cut;
    if constexpr (std::is_same_v<Value, double>)
        cut = __double2float_rz(value);
    else if constexpr (std::is_signed_v<Value>)
        cut = sizeof value == 4 ? __int2float_rz(value) : __ll2float_rz(value);
    else
        cut = sizeof value == 4 ? __uint2float_rz(value) : __ull2float_rz(value);
    return __uint_as_float(__float_as_uint(cut) | (static_cast<Value>(cut) != value));
}

template <class To, class From> DEVICE auto cast(From element) {
    const auto value = value_of(element);
    if constexpr (std::is_same_v<To, Bool>)
        return value != 0;
    else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<decltype(value)>)
        return truncated<To>(value);
    else if constexpr (std::is_arithmetic_v<To>)
        return static_cast<To>(value);
    else if constexpr (sizeof(From) < 4 || std::is_same_v<From, float>)
        return To(static_cast<float>(value));
    else
        return To(rounded_to_odd(value));
}

/* Calls `function` with a value of the type, which is of the size of `Word`. */
template <class Word, class Function> DEVICE auto with_type(int type, Function function) {
    using Signed = std::make_signed_t<Word>;
    using Real = std::conditional_t<sizeof(Word) == 2, __half,
                                    std::conditional_t<sizeof(Word) == 4, float, double>>;
    if constexpr (sizeof(Word) == 1) {
        if (type == OPDOCK_BOOL)
            return function(Bool());
    } else {
        if constexpr (sizeof(Word) == 2)
            if (type == OPDOCK_BF16)
                return function(__nv_bfloat16());
        if (type >= OPDOCK_F16)
            return function(Real());
    }
    return type <= OPDOCK_I64 ? function(Signed()) : function(Word());
}

template <class From, class To> struct Cast {
    using In = From;
    using Out = To;
    static constexpr int PACKS = 2;

    template <int N>
    static DEVICE Pack<Out, N> apply(const pointwise_args &common, const Pack<In, N> &source) {
        return with_type<In>(common.types[1], [&](auto from) {
            return with_type<Out>(common.types[0], [&](auto to) {
                Pack<Out, N> out = {};
#pragma unroll
                for (int i = 0; i < N; i++) {
                    const auto result = cast<decltype(to)>(from_bits<decltype(from)>(source.at[i]));
                    memcpy(&out.at[i], &result, sizeof result);
                }
                return out;
            });
        });
    }
};

/* Calls `function` with the op of a copy between these types. */
template <class Function> auto with_word(int size, Function function) {
    return size == 1   ? function(uint8_t())
           : size == 2 ? function(uint16_t())
           : size == 4 ? function(uint32_t())
                       : function(uint64_t());
}

template <class Function> auto with_cast(const opdock_pointwise *plan, Function function) {
    return with_word(opdock_type_size(plan->stored[1]), [&](auto from) {
        return with_word(opdock_type_size(plan->stored[0]),
                         [&](auto to) { return function(Cast<decltype(from), decltype(to)>()); });
    });
}
