/* A tensor's rows as 16-byte vectors, and a vector's elements as numbers. */
#pragma once

#include "ptx.cuh"
#include "work.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#define KERNEL __global__ void __launch_bounds__(MOST_THREADS, RESIDENT_BLOCKS)

/* ---- Memory. A strided kernel takes any view, and reads zeros past the end of a row. ---- */

template <bool STRIDED> using Argument = std::conditional_t<STRIDED, strided_work, collective_work>;

DEVICE const collective_work &work_in(const collective_work &work) {
    return work;
}

DEVICE const collective_work &work_in(const strided_work &strided) {
    return strided.work;
}

/* Steps through the elements of one vector. */
struct Walker {
    const tensor &of;
    const opdock_run *runs;
    int64_t index;
    int elements;
    char *at = nullptr;
    int64_t left = 0; /* of the innermost run */

    DEVICE Walker(const collective_work &work, const tensor &of, int64_t row, int64_t vector)
        : of(of), runs(reinterpret_cast<const strided_work &>(work).runs + of.first_run) {
        const int lanes = VECTOR_BYTES >> (__ffs(of.size) - 1);
        index = row * of.width + vector * lanes;
        elements = static_cast<int>(min(of.width - vector * lanes, int64_t{lanes}));
        seek();
    }
    DEVICE void seek() {
        int64_t rest = index;
        at = of.first;
#pragma unroll 1
        for (int run = 0; run < of.run_count; run++) {
            const int64_t above = run + 1 < of.run_count ? rest / runs[run].length : 0;
            const int64_t digit = rest - above * runs[run].length;
            at += digit * runs[run].stride;
            left = run ? left : runs->length - digit;
            rest = above;
        }
    }
    DEVICE void step() {
        index++;
        at += runs->stride;
        if (!--left)
            seek();
    }
    DEVICE bool is_whole() const {
        return elements * of.size == VECTOR_BYTES && left >= elements && runs->stride == of.size &&
               reinterpret_cast<uintptr_t>(at) % VECTOR_BYTES == 0;
    }
};

static __device__ __noinline__ Vector gather(const collective_work &work, const tensor &from,
                                             int64_t row, int64_t vector) {
    Walker walker(work, from, row, vector);
    if (walker.is_whole())
        return ld_v2(reinterpret_cast<const Vector *>(walker.at));
    Vector got = {};
#pragma unroll 1
    for (int bit = 0; bit < 8 * from.size * walker.elements; bit += 8 * from.size, walker.step()) {
        const uint64_t bits = from.size == 1   ? *reinterpret_cast<const uint8_t *>(walker.at)
                              : from.size == 2 ? *reinterpret_cast<const uint16_t *>(walker.at)
                              : from.size == 4 ? *reinterpret_cast<const uint32_t *>(walker.at)
                                               : *reinterpret_cast<const uint64_t *>(walker.at);
        got.low |= bit < 64 ? bits << bit % 64 : 0;
        got.high |= bit < 64 ? 0 : bits << bit % 64;
    }
    return got;
}

static __device__ __noinline__ void scatter(const collective_work &work, const tensor &to,
                                            int64_t row, int64_t vector, Vector value) {
    Walker walker(work, to, row, vector);
    if (walker.is_whole())
        return st_v2(reinterpret_cast<Vector *>(walker.at), value);
#pragma unroll 1
    for (int bit = 0; bit < 8 * to.size * walker.elements; bit += 8 * to.size, walker.step()) {
        const uint64_t bits = (bit < 64 ? value.low : value.high) >> bit % 64;
        if (to.size == 1)
            *reinterpret_cast<uint8_t *>(walker.at) = static_cast<uint8_t>(bits);
        else if (to.size == 2)
            *reinterpret_cast<uint16_t *>(walker.at) = static_cast<uint16_t>(bits);
        else if (to.size == 4)
            *reinterpret_cast<uint32_t *>(walker.at) = static_cast<uint32_t>(bits);
        else
            *reinterpret_cast<uint64_t *>(walker.at) = bits;
    }
}

/* STREAMED accesses leave L2 to the stages. */
template <bool STRIDED, bool STREAMED = false> struct Tensors {
    const collective_work &work;

    DEVICE Vector *address(int which, int64_t row, int64_t vector) const {
        const tensor &of = work.tensors[which];
        return reinterpret_cast<Vector *>(of.first + row * of.pitch) + vector;
    }
    DEVICE Vector load(int which, int64_t row, int64_t vector) const {
        if constexpr (STRIDED)
            return gather(work, work.tensors[which], row, vector);
        else if constexpr (STREAMED)
            return ld_cs_v2(address(which, row, vector));
        else
            return ld_v2(address(which, row, vector));
    }
    DEVICE void store(int which, int64_t row, int64_t vector, Vector value) const {
        if constexpr (STRIDED)
            scatter(work, work.tensors[which], row, vector, value);
        else if constexpr (STREAMED)
            st_cs_v2(address(which, row, vector), value);
        else
            st_v2(address(which, row, vector), value);
    }
    DEVICE void prefetch(int which, int64_t row, int64_t vector) const {
        if constexpr (!STRIDED)
            prefetch_l1(address(which, row, vector));
    }
};

/* ---- Arithmetic ---- */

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
    template <int MOST> DEVICE void add(const Vector (&terms)[MOST], int count) {
        EACH (i, MOST) {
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
