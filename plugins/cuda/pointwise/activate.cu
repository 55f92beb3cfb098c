/* activate, with `times` and without. */
#include "activation.cuh"
#include "choice.cuh"
#include "floats.cuh"

namespace {

template <class Result> struct Activate {
    using Out = Result;
    static constexpr int PACKS = 1;

    template <class Real, int N, class... Times>
    static DEVICE Pack<Out, N> apply(const pointwise_args &common, const Pack<Real, N> &x,
                                     const Times &...times) {
        const Pack<Real, N> y = activated(x, common.relation);
        Pack<Out, N> out;
        EACH (i, N)
            out.at[i] = static_cast<Out>((y.at[i] * ... * times.at[i]));
        return out;
    }
};

} // namespace

kernels activate_kernels(const opdock_pointwise *plan) {
    return with_float_type(plan->stored[0], [plan](auto element) {
        using T = decltype(element);
        return plan->operands == 2 ? row_kernels<Activate<T>, Typed<T>>()
                                   : row_kernels<Activate<T>, Typed<T>, Typed<T>>();
    });
}
