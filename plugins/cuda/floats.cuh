/* The floating types, as template arguments and as numbers that are known only at run time. */
#pragma once

#include "common.cuh"

#include <opdock/types.h>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

/* What elements of T are summed in. */
template <class T> using RealFor = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T>
constexpr opdock_type TYPE_OF = std::is_same_v<T, __half>          ? OPDOCK_F16
                                : std::is_same_v<T, __nv_bfloat16> ? OPDOCK_BF16
                                : std::is_same_v<T, float>         ? OPDOCK_F32
                                                                   : OPDOCK_F64;

/* Calls `choose` with a value of the floating type. */
template <class Choose> auto with_float_type(opdock_type type, Choose choose) {
    switch (type) {
    case OPDOCK_F16: return choose(__half{});
    case OPDOCK_BF16: return choose(__nv_bfloat16{});
    case OPDOCK_F32: return choose(float{});
    default: return choose(double{});
    }
}

/* The same in a kernel. */
template <class Visit> DEVICE auto with_float_element(opdock_type type, Visit visit) {
    switch (type) {
    case OPDOCK_F16: return visit(__half{});
    case OPDOCK_BF16: return visit(__nv_bfloat16{});
    case OPDOCK_F32: return visit(float{});
    default: return visit(double{});
    }
}

template <class Choose> auto with_half_type(opdock_type type, Choose choose) {
    return type == OPDOCK_F16 ? choose(__half{}) : choose(__nv_bfloat16{});
}

template <class T> DEVICE RealFor<T> number_at(const char *at) {
    return static_cast<RealFor<T>>(*reinterpret_cast<const T *>(at));
}

/* N elements as they were loaded. Kept as words, a load that may be skipped needs no instruction
 * that would wait for it. */
template <class T, int N> struct Loaded {
    using Word = std::conditional_t<sizeof(T) * N % 4 == 0, uint32_t, uint16_t>;
    Pack<Word, sizeof(T) * N / sizeof(Word)> words;

    DEVICE Pack<T, N> elements() const {
        Pack<T, N> pack;
        memcpy(static_cast<void *>(&pack), &words, sizeof pack);
        return pack;
    }
    /* The toolkit takes two instructions to widen the upper bf16 of a word. */
    template <class Real = RealFor<T>> DEVICE Pack<Real, N> numbers() const {
        Pack<Real, N> pack;
        EACH (i, N)
            if constexpr (std::is_same_v<T, __nv_bfloat16> && N % 2 == 0)
                pack.at[i] =
                    __uint_as_float(i % 2 ? words.at[i / 2] & 0xffff0000 : words.at[i / 2] << 16);
            else
                pack.at[i] = static_cast<Real>(elements().at[i]);
        return pack;
    }
    static DEVICE Loaded of(const Pack<T, N> &pack) {
        Loaded loaded;
        memcpy(&loaded.words, &pack, sizeof pack);
        return loaded;
    }
};

/* Rounds the element to Real, if it is wider. */
template <class Real> DEVICE Real load_float(const char *at, opdock_type type) {
    switch (type) {
    case OPDOCK_F16: return number_at<__half>(at);
    case OPDOCK_BF16: return number_at<__nv_bfloat16>(at);
    case OPDOCK_F32: return number_at<float>(at);
    default: return static_cast<Real>(number_at<double>(at));
    }
}

/* An id or a position, of i32 or i64. */
DEVICE int64_t load_index(const char *at, opdock_type type) {
    return type == OPDOCK_I64 ? load_at<int64_t>(at) : load_at<int32_t>(at);
}

template <class Real> DEVICE void store_float(char *at, opdock_type type, Real value) {
    switch (type) {
    case OPDOCK_F16: store_at(at, __half(value)); break;
    case OPDOCK_BF16: store_at(at, __nv_bfloat16(value)); break;
    case OPDOCK_F32: store_at(at, static_cast<float>(value)); break;
    default: store_at(at, static_cast<double>(value));
    }
}
