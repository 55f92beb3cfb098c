/* copy from or to fp8, where the other dtype differs. */
#include "cast.cuh"
#include "choice.cuh"
#include "fp8.cuh"

namespace {

/* A float that rounds to fp8 as the element would. */
template <class From> DEVICE float widened(From element) {
    if constexpr (sizeof(From) < 4 || std::is_same_v<From, float>)
        return static_cast<float>(value_of(element));
    else
        return rounded_to_odd(element);
}

template <class Word> struct ToFp8 {
    using Out = uint8_t;
    static constexpr int PACKS = 2;

    template <int N>
    static DEVICE Pack<Out, N> apply(const pointwise_args &common, const Pack<Word, N> &source) {
        const auto each = [&](auto to_float) {
            Pack<Out, N> out;
            EACH (i, N)
                out.at[i] = to_fp8(to_float(source.at[i]), common.types[0]);
            return out;
        };
        if constexpr (sizeof(Word) == 1)
            if (common.types[1] >= OPDOCK_F8E4M3)
                return each([&](Word word) { return value_of(from_fp8(word, common.types[1])); });
        return with_type<Word>(common.types[1], [&](auto from) {
            return each([](Word word) { return widened(from_bits<decltype(from)>(word)); });
        });
    }
};

template <class Word> struct FromFp8 {
    using Out = Word;
    static constexpr int PACKS = 2;

    template <int N>
    static DEVICE Pack<Out, N> apply(const pointwise_args &common, const Pack<uint8_t, N> &source) {
        return with_type<Out>(common.types[0], [&](auto to) {
            Pack<Out, N> out = {};
            EACH (i, N) {
                const auto result = cast<decltype(to)>(from_fp8(source.at[i], common.types[1]));
                memcpy(&out.at[i], &result, sizeof result);
            }
            return out;
        });
    }
};

} // namespace

kernels fp8_cast_kernels(const opdock_pointwise *plan) {
    if (opdock_is_fp8(plan->stored[0]))
        return with_word(opdock_type_size(plan->stored[1]), [](auto word) {
            return row_kernels<ToFp8<decltype(word)>, Typed<decltype(word)>>();
        });
    return with_word(opdock_type_size(plan->stored[0]), [](auto word) {
        return row_kernels<FromFp8<decltype(word)>, Typed<uint8_t>>();
    });
}
