/* Comparisons. The relation is a switch around a thread's whole work, not a template argument. */
#include "choice.cuh"

namespace {

struct Compare {
    using Out = uint8_t;
    static constexpr int PACKS = 2; /* often only one side comes from memory */

    template <class T, int N, class Relation>
    static DEVICE Pack<Out, N> each(const Pack<T, N> &a, const Pack<T, N> &b, Relation holds) {
        Pack<Out, N> out;
#pragma unroll
        for (int i = 0; i < N; i++)
            out.at[i] = holds(a.at[i], b.at[i]);
        return out;
    }

    template <class T, int N>
    static DEVICE Pack<Out, N> apply(const pointwise_args &common, const Pack<T, N> &a,
                                     const Pack<T, N> &b) {
        switch (common.relation) {
        case OPDOCK_LT: return each(a, b, [](T x, T y) { return x < y; });
        case OPDOCK_LE: return each(a, b, [](T x, T y) { return x <= y; });
        case OPDOCK_EQ: return each(a, b, [](T x, T y) { return x == y; });
        default: return each(a, b, [](T x, T y) { return x != y; });
        }
    }
};

template <class Value> kernels as() {
    return general_kernels<Compare, Value, Value>();
}

/* 128 bits hold an i64 and a u64 alike. */
kernels as_type(opdock_type type) {
    switch (type) {
    case OPDOCK_F16:
    case OPDOCK_BF16:
    case OPDOCK_F32: return as<float>();
    case OPDOCK_F64: return as<double>();
    case OPDOCK_U32:
    case OPDOCK_I64:
    case OPDOCK_U64: return as<__int128>();
    default: return as<int32_t>();
    }
}

constexpr int pair(int a, int b) {
    return a * OPDOCK_TYPE_COUNT + b;
}

template <class A, class B = A> kernels of(kernels general) {
    return specialised<Compare, Typed<A>, Typed<B>>(general);
}

} // namespace

kernels compare_kernels(const opdock_pointwise *plan) {
    kernels general = as_type(plan->as[1]);
    switch (pair(plan->stored[1], plan->stored[2])) {
    case pair(OPDOCK_BOOL, OPDOCK_BOOL): return of<Bool>(general);
    case pair(OPDOCK_I8, OPDOCK_I8): return of<int8_t>(general);
    case pair(OPDOCK_I16, OPDOCK_I16): return of<int16_t>(general);
    case pair(OPDOCK_I32, OPDOCK_I32): return of<int32_t>(general);
    case pair(OPDOCK_I64, OPDOCK_I64): return of<int64_t>(general);
    case pair(OPDOCK_U8, OPDOCK_U8): return of<uint8_t>(general);
    case pair(OPDOCK_U16, OPDOCK_U16): return of<uint16_t>(general);
    case pair(OPDOCK_U32, OPDOCK_U32): return of<uint32_t>(general);
    case pair(OPDOCK_U64, OPDOCK_U64): return of<uint64_t>(general);
    case pair(OPDOCK_F16, OPDOCK_F16): return of<__half>(general);
    case pair(OPDOCK_BF16, OPDOCK_BF16): return of<__nv_bfloat16>(general);
    case pair(OPDOCK_F32, OPDOCK_F32): return of<float>(general);
    case pair(OPDOCK_F64, OPDOCK_F64): return of<double>(general);
    case pair(OPDOCK_F16, OPDOCK_F32): return of<__half, float>(general);
    case pair(OPDOCK_F32, OPDOCK_F16): return of<float, __half>(general);
    case pair(OPDOCK_BF16, OPDOCK_F32): return of<__nv_bfloat16, float>(general);
    case pair(OPDOCK_F32, OPDOCK_BF16): return of<float, __nv_bfloat16>(general);
    default: return general;
    }
}
