/* lerp. Both branches of the contract are base + factor * (end - start), with the base and the
 * factor selected by the weight. */
#include "choice.cuh"

namespace {

template <class Result> struct Lerp {
    using Out = Result;
    static constexpr int PACKS = 1;

    template <class T, int N>
    static DEVICE Pack<Out, N> apply(const pointwise_args &, const Pack<T, N> &start,
                                     const Pack<T, N> &end, const Pack<T, N> &weight) {
        Pack<Out, N> out;
#pragma unroll
        for (int i = 0; i < N; i++) {
            T w = weight.at[i];
            bool near_start = fabs(w) < T(0.5);
            out.at[i] = static_cast<Out>(fma(near_start ? w : -(1 - w), end.at[i] - start.at[i],
                                             near_start ? start.at[i] : end.at[i]));
        }
        return out;
    }
};

template <class Out, class Value> kernels as() {
    return general_kernels<Lerp<Out>, Value, Value, Value>();
}

template <class Half, class Weight> kernels of_halves() {
    return specialised<Lerp<Half>, Typed<Half>, Typed<Half>, Weight>(as<Half, float>());
}

/* One f32 weight for all does not halve the pack, as a tensor of them does. */
template <class Half> kernels of_halves(const opdock_pointwise *plan) {
    if (plan->stored[3] == plan->stored[0])
        return of_halves<Half, Typed<Half>>();
    if (plan->stored[3] != OPDOCK_F32)
        return as<Half, float>();
    return plan->arg[3]->count <= 1 && plan->arg[0]->count > 1 ? of_halves<Half, Lone<float>>()
                                                               : of_halves<Half, Typed<float>>();
}

template <class Start, class End> kernels of_floats() {
    return specialised<Lerp<float>, Typed<Start>, Typed<End>, Typed<float>>(as<float, float>());
}

kernels of_f32(const opdock_type *stored) {
    if (stored[3] != OPDOCK_F32 || (stored[1] != OPDOCK_F32 && stored[2] != OPDOCK_F32))
        return as<float, float>();
    if (stored[1] != OPDOCK_F32)
        return stored[1] == OPDOCK_F16 ? of_floats<__half, float>()
                                       : of_floats<__nv_bfloat16, float>();
    if (stored[2] != OPDOCK_F32)
        return stored[2] == OPDOCK_F16 ? of_floats<float, __half>()
                                       : of_floats<float, __nv_bfloat16>();
    return of_floats<float, float>();
}

} // namespace

kernels lerp_kernels(const opdock_pointwise *plan) {
    const opdock_type *stored = plan->stored;
    switch (stored[0]) {
    case OPDOCK_F16: return of_halves<__half>(plan);
    case OPDOCK_BF16: return of_halves<__nv_bfloat16>(plan);
    case OPDOCK_F32: return of_f32(stored);
    default:
        if (stored[1] == OPDOCK_F64 && stored[2] == OPDOCK_F64 && stored[3] == OPDOCK_F64)
            return specialised<Lerp<double>, Typed<double>, Typed<double>, Typed<double>>(
                as<double, double>());
        return as<double, double>();
    }
}
