/* add and mul. */
#include "choice.cuh"
#include "floats.cuh"

namespace {

template <class Result> struct Binary {
    using Out = Result;
    static constexpr int PACKS = 1;

    template <class Real, int N>
    static DEVICE Pack<Out, N> apply(const pointwise_args &common, const Pack<Real, N> &a,
                                     const Pack<Real, N> &b) {
        Pack<Out, N> out;
        EACH (i, N)
            out.at[i] = static_cast<Out>(common.relation == OPDOCK_ADD ? a.at[i] + b.at[i]
                                                                       : a.at[i] * b.at[i]);
        return out;
    }
};

} // namespace

/* Inputs of two dtypes give f32 or f64. */
kernels binary_kernels(const opdock_pointwise *plan) {
    if (plan->stored[1] != plan->stored[2])
        return plan->stored[0] == OPDOCK_F64 ? general_kernels<Binary<double>, double, double>()
                                             : general_kernels<Binary<float>, float, float>();
    return with_float_type(plan->stored[0], [](auto element) {
        using T = decltype(element);
        return row_kernels<Binary<T>, Typed<T>, Typed<T>>();
    });
}
