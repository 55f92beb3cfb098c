/* How a kernel reads its inputs. A reader loads, and only later turns what it loaded into values,
 * so that the loads of all inputs are in flight together. */
#pragma once

#include "common.cuh"
#include "kernel_args.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

/* Any byte but 0 is true. */
struct Bool {
    uint8_t byte;
};

template <class T> DEVICE T value_of(T element) {
    return element;
}
DEVICE int value_of(Bool element) {
    return element.byte != 0;
}
DEVICE float value_of(__half element) {
    return __half2float(element);
}
DEVICE float value_of(__nv_bfloat16 element) {
    return __bfloat162float(element);
}

/* One thread's packs of one operand: `valid` of them, `step` bytes apart. */
struct Place {
    char *at;
    int64_t step;
    int valid;
};

/* What a load of so many bytes fills: whole registers, which the compiler leaves alone until they
 * are used. Given a pack of small elements, it would take each load apart, and wait for it. */
template <int BYTES>
using Bits =
    std::conditional_t<BYTES == 1, uint8_t,
                       std::conditional_t<BYTES == 2, uint16_t, Pack<uint32_t, (BYTES + 3) / 4>>>;

template <int BYTES> struct Registers {
    Pack<uint32_t, (BYTES + 3) / 4> words;

    DEVICE void load(const char *from) {
        if constexpr (BYTES < 4)
            words.at[0] = *reinterpret_cast<const Bits<BYTES> *>(from);
        else
            words = *reinterpret_cast<const Bits<BYTES> *>(from);
    }

    DEVICE void set(uint64_t bits) {
        words.at[0] = static_cast<uint32_t>(bits);
        if constexpr (BYTES == 8)
            words.at[1] = static_cast<uint32_t>(bits >> 32);
    }

    template <class T> DEVICE T element(int index) const {
        constexpr int SIZE = sizeof(T);
        if constexpr (SIZE == 8)
            return from_bits<T>(uint64_t{words.at[2 * index + 1]} << 32 | words.at[2 * index]);
        else
            return from_bits<T>(words.at[index * SIZE / 4] >> (8 * (index * SIZE % 4)));
    }
};

/* Reads a number, or a tensor that has one element for the whole row. */
template <class T> struct Lone {
    using Element = T;
    static constexpr size_t width = 1;

    template <int PACK, int PACKS> struct Loaded {
        Registers<sizeof(T)> only;

        DEVICE Loaded(const pointwise_args &common, int operand, Place place) {
            only.set(common.bits[operand]);
            if (common.at[operand] && !place.step)
                only.load(place.at);
        }

        /* A word of a pack that has this element in each of its places. */
        DEVICE uint32_t spread_word(int index) const {
            if constexpr (sizeof(T) < 4 && PACK > 1)
                return __byte_perm(only.words.at[0], 0, sizeof(T) == 1 ? 0x0000 : 0x1010);
            else
                return only.words.at[index % (sizeof only / 4)];
        }

        DEVICE auto values() const {
            Pack<decltype(value_of(T())), PACK * PACKS> all;
#pragma unroll
            for (auto &value : all.at)
                value = value_of(only.template element<T>(0));
            return all;
        }
    };
};

/* Reads elements of a type known at compile time. */
template <class T> struct Typed {
    using Element = T;
    static constexpr size_t width = sizeof(T);

    template <int PACK, int PACKS> struct Loaded {
        typename Lone<T>::template Loaded<PACK, PACKS> lone;
        Registers<PACK * sizeof(T)> packs[PACKS];
        bool repeats;

        DEVICE Loaded(const pointwise_args &common, int operand, Place place)
            : lone(common, operand, place), packs{}, repeats(!place.step) {
#pragma unroll
            for (int p = 0; p < PACKS; p++)
                if (!repeats && (p == 0 || p < place.valid))
                    packs[p].load(place.at + p * place.step);
        }

        DEVICE auto values() const {
            Pack<decltype(value_of(T())), PACK * PACKS> all;
#pragma unroll
            for (int p = 0; p < PACKS; p++) {
                auto pack = packs[p];
                constexpr int WORDS = sizeof pack / 4;
#pragma unroll
                for (int w = 0; w < WORDS; w++)
                    if (repeats)
                        pack.words.at[w] = lone.spread_word(w);
#pragma unroll
                for (int i = 0; i < PACK; i++)
                    all.at[p * PACK + i] = value_of(pack.template element<T>(i));
            }
            return all;
        }
    };
};

/* Reads elements of any type, behind a switch that a whole grid takes alike, as `Value`. */
template <class Value> struct Any {
    template <int PACK, int PACKS> struct Loaded {
        static_assert(PACK == 1);
        uint64_t bits[PACKS];
        int type;

        template <class Word> DEVICE void load(Place place) {
#pragma unroll
            for (int p = 0; p < PACKS; p++)
                if (p == 0 || p < place.valid)
                    bits[p] = *reinterpret_cast<Word *>(place.at + p * place.step);
        }

        DEVICE Loaded(const pointwise_args &common, int operand, Place place)
            : type(common.types[operand]) {
#pragma unroll
            for (uint64_t &word : bits)
                word = common.bits[operand];
            if (!common.at[operand])
                return;
            switch (type) {
            case OPDOCK_BOOL:
            case OPDOCK_I8:
            case OPDOCK_U8: load<uint8_t>(place); break;
            case OPDOCK_I16:
            case OPDOCK_U16:
            case OPDOCK_F16:
            case OPDOCK_BF16: load<uint16_t>(place); break;
            case OPDOCK_I32:
            case OPDOCK_U32:
            case OPDOCK_F32: load<uint32_t>(place); break;
            default: load<uint64_t>(place);
            }
        }

        template <class T> DEVICE Pack<Value, PACKS> from() const {
            Pack<Value, PACKS> all;
#pragma unroll
            for (int p = 0; p < PACKS; p++)
                all.at[p] = static_cast<Value>(value_of(from_bits<T>(bits[p])));
            return all;
        }

        DEVICE Pack<Value, PACKS> values() const {
            if constexpr (std::is_floating_point_v<Value>) {
                switch (type) {
                case OPDOCK_F16: return from<__half>();
                case OPDOCK_BF16: return from<__nv_bfloat16>();
                case OPDOCK_F32: return from<float>();
                case OPDOCK_F64: return from<double>();
                }
            }
            switch (type) {
            case OPDOCK_BOOL: return from<Bool>();
            case OPDOCK_I8: return from<int8_t>();
            case OPDOCK_I16: return from<int16_t>();
            case OPDOCK_I32: return from<int32_t>();
            case OPDOCK_I64: return from<int64_t>();
            case OPDOCK_U8: return from<uint8_t>();
            case OPDOCK_U16: return from<uint16_t>();
            case OPDOCK_U32: return from<uint32_t>();
            default: return from<uint64_t>();
            }
        }
    };
};
