/* Elements as keys, of which the least comes first, and a key with its position as an entry. No two
 * entries of a row are equal, so an order of entries is the stable order of the elements. */
#pragma once

#include "common.cuh"
#include "kernel_args.h"

#include <type_traits>

constexpr unsigned ALL_LANES = ~0U;

/* W is an element's width in bytes. */
template <int W>
using Word = std::conditional_t<
    W == 1, uint8_t,
    std::conditional_t<W == 2, uint16_t, std::conditional_t<W == 4, uint32_t, uint64_t>>>;
template <int W> using Key = std::conditional_t<W == 8, uint64_t, uint32_t>;

/* The kernel for a width that is known at run time. */
#define KERNEL_OF_WIDTH(width, kernel, ...)                                                        \
    ((width) == 1   ? reinterpret_cast<const void *>(&kernel<1, ##__VA_ARGS__>)                    \
     : (width) == 2 ? reinterpret_cast<const void *>(&kernel<2, ##__VA_ARGS__>)                    \
     : (width) == 4 ? reinterpret_cast<const void *>(&kernel<4, ##__VA_ARGS__>)                    \
                    : reinterpret_cast<const void *>(&kernel<8, ##__VA_ARGS__>))

template <class T> DEVICE T lesser(T a, T b) {
    return b < a ? b : a;
}

template <class T> DEVICE T greater(T a, T b) {
    return a < b ? b : a;
}

/* Adding zero turns -0 into 0, and any NaN of 32 bits or fewer into the one with every bit set but
 * the sign. What is left is to reverse the negative numbers. */
DEVICE uint32_t ordered_f32(float value) {
    const int32_t bits = __float_as_int(__fadd_rn(value, 0));
    return bits ^ (bits >> 31 & 0x7fffffff);
}

template <bool BFLOAT> DEVICE uint32_t ordered_halves(uint32_t pair) {
    uint32_t signs;
    if (BFLOAT)
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(0x3f803f80), "r"(0));
    else
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(0x3c003c00), "r"(0));
    asm("prmt.b32 %0, %1, 0, 0xbb99;" : "=r"(signs) : "r"(pair));
    return pair ^ (signs & 0x7fff7fff);
}

DEVICE uint64_t ordered_f64(uint64_t bits) {
    const double value = __longlong_as_double(static_cast<int64_t>(bits));
    if (value != value)
        return INT64_MAX;
    return value == 0 ? 0 : value < 0 ? bits ^ INT64_MAX : bits;
}

/* Elements or keys, as they lie in memory. */
template <int W, int BYTES = VECTOR_BYTES> struct alignas(BYTES < 16 ? BYTES : 16) Packed {
    static constexpr int COUNT = BYTES / W, WORDS = BYTES / sizeof(Key<W>);
    static constexpr int PER_WORD = sizeof(Key<W>) / W;
    Key<W> words[WORDS];

    DEVICE Key<W> operator[](int i) const {
        return static_cast<Word<W>>(words[i / PER_WORD] >> i % PER_WORD * 8 * W);
    }

    template <class F> DEVICE void map(F f) {
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            words[i] = f(words[i]);
    }

    DEVICE Packed keys(const order &order) const {
        Packed keys = *this;
        if constexpr (W == 1) {
            if (order.kind == AS_BOOL)
                keys.map([](uint32_t word) { return __vsetne4(word, 0); });
        } else if (order.kind == AS_FLOAT) {
            if constexpr (W == 2)
                keys.map([](uint32_t word) { return ordered_halves<false>(word); });
            else if constexpr (W == 4)
                keys.map([](uint32_t word) { return ordered_f32(__uint_as_float(word)); });
            else
                keys.map([](uint64_t word) { return ordered_f64(word); });
        } else if constexpr (W == 2) {
            if (order.kind == AS_BFLOAT)
                keys.map([](uint32_t word) { return ordered_halves<true>(word); });
        }
        keys.map([&](Key<W> word) { return word ^ static_cast<Key<W>>(order.flip); });
        return keys;
    }

    DEVICE Key<W> least() const {
        Key<W> all = words[0];
#pragma unroll
        for (int i = 0; i < WORDS; i++) {
            if constexpr (W == 1) /* the upper bytes of the halves decide */
                all = __vminu2(__vminu2(all, words[i]), words[i] << 8);
            else if constexpr (W == 2)
                all = __vminu2(all, words[i]);
            else
                all = lesser(all, words[i]);
        }
        if constexpr (W <= 2)
            all = lesser(all, all << 16) >> (32 - 8 * W);
        return all;
    }
};

template <int W> DEVICE Key<W> key_of(Key<W> bits, const order &order) {
    return Packed<W, sizeof(Key<W>)>{{bits}}.keys(order)[0];
}

template <int W> DEVICE Word<W> load(const char *at) {
    return *reinterpret_cast<const Word<W> *>(at);
}

/* The bits behind a key. They are read again only where several elements share it. */
template <int W> DEVICE Word<W> bits_of(Key<W> key, const order &order, const char *element) {
    constexpr Word<W> MAGNITUDE = static_cast<Word<W>>(~Word<W>{0}) >> 1;
    const Word<W> bits = static_cast<Word<W>>(key ^ order.flip);
    if (order.kind == AS_INTEGER)
        return bits;
    if (W == 1 || bits == 0 || bits == MAGNITUDE)
        return load<W>(element);
    return bits > MAGNITUDE ? bits ^ MAGNITUDE : bits;
}

template <class K> struct alignas(2 * sizeof(K)) Entry {
    uint32_t position;
    K key;

    DEVICE bool operator<(const Entry &other) const {
        if constexpr (sizeof(K) == 4)
            return (uint64_t{key} << 32 | position) < (uint64_t{other.key} << 32 | other.position);
        else
            return key < other.key || (key == other.key && position < other.position);
    }

    static DEVICE Entry last() {
        return {~0U, ~K{0}};
    }
};

/* Where one row of each operand starts. */
struct Row {
    char *at[OPDOCK_ROW_OPERANDS];

    DEVICE Row(const rows &rows, int64_t index) : at{rows.at[0], rows.at[1], rows.at[2]} {
        uint64_t rest = rows.first + index;
#pragma unroll 1
        for (int axis = rows.ndim - 1; axis > 0; axis--) {
            const uint64_t outer = rest / rows.axes[axis].length;
            advance(rows.axes[axis].stride, rest - outer * rows.axes[axis].length);
            rest = outer;
        }
        advance(rows.axes[0].stride, rest);
    }

    DEVICE void advance(const int64_t *strides, int64_t by) {
#pragma unroll
        for (int i = 0; i < OPDOCK_ROW_OPERANDS; i++)
            at[i] += by * strides[i];
    }

    template <class I> DEVICE char *element(const rows &rows, int operand, I position) const {
        return at[operand] + position * rows.step[operand];
    }

    /* `bits` is called only if the op has values. */
    template <int W, class I, class Bits>
    DEVICE void emit(const rows &rows, I place, I position, Bits bits) const {
        char *index = element(rows, OPDOCK_ROW_INDICES, place);
        if (rows.index_bytes == 8)
            *reinterpret_cast<int64_t *>(index) = position;
        else if (rows.index_bytes)
            *reinterpret_cast<uint32_t *>(index) = static_cast<uint32_t>(position);
        if (rows.at[OPDOCK_ROW_VALUES])
            *reinterpret_cast<Word<W> *>(element(rows, OPDOCK_ROW_VALUES, place)) = bits();
    }
};

template <class T> DEVICE T warp_min(T value) {
    if constexpr (sizeof(T) == 4)
        return __reduce_min_sync(ALL_LANES, value);
    const uint32_t high =
        __reduce_min_sync(ALL_LANES, static_cast<uint32_t>(uint64_t{value} >> 32));
    const uint32_t low = uint64_t{value} >> 32 == high ? static_cast<uint32_t>(value) : ~0U;
    return static_cast<T>(uint64_t{high} << 32 | __reduce_min_sync(ALL_LANES, low));
}
