/* A vector's elements as numbers, and the kernel for each type. */
#pragma once

#include "kernel_args.h"
#include "ptx.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#define KERNEL __global__ void __launch_bounds__(MAX_THREADS, 1)

template <class To, class From> DEVICE To bits_as(const From &from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

/* Halves are held as f32, and short integers stay packed in words. */
template <class T> struct Numbers {
    static constexpr bool HALF = sizeof(T) == 2 && !std::is_integral_v<T>;
    using Real = std::conditional_t<HALF, float, std::conditional_t<(sizeof(T) < 4), uint32_t, T>>;
    static constexpr int COUNT = HALF ? 8 : VECTOR_BYTES / sizeof(Real);
    template <class Part> struct Parts { Part at[VECTOR_BYTES / sizeof(Part)]; };

    Real at[COUNT];

    static DEVICE Numbers of(Vector vector) {
        Numbers numbers;
        const auto parts = bits_as<Parts<std::conditional_t<HALF, uint32_t, Real>>>(vector);
        EACH (i, COUNT) {
            if constexpr (std::is_same_v<T, __half>)
                numbers.at[i] = __half2float(__ushort_as_half(parts.at[i / 2] >> i % 2 * 16));
            else if constexpr (HALF)
                numbers.at[i] =
                    __uint_as_float(i % 2 ? parts.at[i / 2] & 0xffff0000 : parts.at[i / 2] << 16);
            else
                numbers.at[i] = parts.at[i];
        }
        return numbers;
    }
    DEVICE Vector packed() const {
        if constexpr (HALF) {
            Parts<uint32_t> parts;
            EACH (i, COUNT / 2) {
                if constexpr (std::is_same_v<T, __half>)
                    parts.at[i] = bits_as<uint32_t>(__floats2half2_rn(at[2 * i], at[2 * i + 1]));
                else
                    parts.at[i] =
                        bits_as<uint32_t>(__floats2bfloat162_rn(at[2 * i], at[2 * i + 1]));
            }
            return bits_as<Vector>(parts);
        } else {
            return bits_as<Vector>(at);
        }
    }
    DEVICE void add(Vector vector) {
        const Numbers other = of(vector);
        EACH (i, COUNT) {
            if constexpr (std::is_same_v<T, uint8_t>)
                at[i] = __vadd4(at[i], other.at[i]);
            else if constexpr (std::is_same_v<T, uint16_t>)
                at[i] = __vadd2(at[i], other.at[i]);
            else
                at[i] += other.at[i];
        }
    }
    template <int MAX> DEVICE void add(const Vector (&terms)[MAX], int count) {
        EACH (i, MAX) {
            if (i >= count)
                break;
            add(terms[i]);
        }
    }
    /* Negative, which changes no float that is added to it. */
    static DEVICE Numbers zeros() {
        Numbers numbers;
        EACH (i, COUNT)
            numbers.at[i] = static_cast<Real>(-0.0);
        return numbers;
    }
};

/* Calls `find` with an element of the type and with whether it is strided, both as types. */
template <class T, class Find> const void *find_as(bool strided, Find find) {
    return strided ? find(T{}, std::true_type{}) : find(T{}, std::false_type{});
}

template <class Find> const void *find_for_float(opdock_type type, bool strided, Find find) {
    switch (type) {
    case OPDOCK_F16: return find_as<__half>(strided, find);
    case OPDOCK_BF16: return find_as<__nv_bfloat16>(strided, find);
    case OPDOCK_F32: return find_as<float>(strided, find);
    case OPDOCK_F64: return find_as<double>(strided, find);
    default: return nullptr;
    }
}

template <class Work> const void *address_of(void (*kernel)(Work)) {
    return reinterpret_cast<const void *>(kernel);
}
