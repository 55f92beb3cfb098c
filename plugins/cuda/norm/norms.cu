/* rmsnorm, add_rmsnorm, layernorm and softmax. Each reduces a row once or twice, and then writes
 * it: see team_row.cuh. */
#include "inverse_rms.cuh"
#include "team_row.cuh"

namespace {

/* Writes x + residual, and holds it in the place of x. */
template <class Row> DEVICE void add_residual(Row &row) {
    using Elements = typename Row::Elements;
    const auto add = [&row](auto pack, Elements x, Elements residual) {
        auto sum = x.numbers();
        EACH (i, Row::PACK)
            sum.at[i] += residual.numbers().at[i];
        const Elements rounded = Elements::of(converted<typename Row::T>(sum));
        store_at(row.at(NORM_SUM, pack), rounded);
        return rounded;
    };
    Elements residuals[Row::HELD];
    row.load_held(residuals, NORM_RESIDUAL);
    row.each_held([&](int j, auto pack) { row.held[j] = add(pack, row.held[j], residuals[j]); });
    row.each_further([&](auto pack) {
        add(pack, load_at<Elements>(row.at(NORM_X, pack)),
            load_at<Elements>(row.at(NORM_RESIDUAL, pack)));
    });
}

template <bool ADDS, class Row> DEVICE void scale_by_rms(Row &row) {
    using Real = typename Row::Real;
    constexpr int OPERAND = ADDS ? NORM_SUM : NORM_X;
    const norm_args &args = row.args;
    const auto weight = row.vector(args.weight, 1);
    if constexpr (ADDS)
        add_residual(row);
    const Real squares = row.sum(OPERAND, 0, [](Real x) { return x * x; });
    const Real scale = inverse_rms(squares, args.width, args.eps);
    row.each_pack(OPERAND, [&](int j, auto pack, auto x) {
        const auto weights = row.floats_of(weight, j, pack, args.weight_offset);
        EACH (i, Row::PACK)
            x.at[i] = x.at[i] * scale * weights.at[i];
        row.store(pack, x);
    });
}

/* The sums of some numbers and of their squares, which pass through a shuffle as one word. */
struct Moments {
    float sum, squares;

    DEVICE uint64_t bits() const {
        return uint64_t{__float_as_uint(squares)} << 32 | __float_as_uint(sum);
    }
    static DEVICE uint64_t add(uint64_t first, uint64_t second) {
        const auto a = from_bits<Moments>(first), b = from_bits<Moments>(second);
        return Moments{a.sum + b.sum, a.squares + b.squares}.bits();
    }
};

/* Elements are measured from the first, so that a large mean costs the sums no precision. The
 * variance then cancels at most as many bits as the width has, and bf16 can spare 13 of them. */
template <class Row> DEVICE void standardise(const Row &row) {
    using Real = typename Row::Real;
    const norm_args &args = row.args;
    const auto weight = row.vector(args.weight, 1), bias = row.vector(args.bias, 0);
    const Real origin = number_at<typename Row::T>(row.at(NORM_X, 0));
    Real mean, squares;
    const auto centred = [&](Real x) { return x - origin - mean; };
    if (Row::PLAIN && std::is_same_v<typename Row::T, __nv_bfloat16> &&
        (Row::FEW || args.width <= 1 << 13)) {
        const auto term = [&](Real x) {
            const auto own = static_cast<float>(x - origin);
            return Moments{own, own * own}.bits();
        };
        const auto both =
            from_bits<Moments>(row.reduce(NORM_X, 0, uint64_t{0}, term, Moments::add));
        mean = __fdividef(both.sum, static_cast<float>(args.width));
        squares = isinf(both.squares) ? both.squares : both.squares - both.sum * mean;
    } else {
        mean =
            row.sum(NORM_X, 0, [&](Real x) { return x - origin; }) / static_cast<Real>(args.width);
        squares = row.sum(NORM_X, 1, [&](Real x) { return centred(x) * centred(x); });
    }
    const Real scale = inverse_rms(squares, args.width, args.eps);
    row.each_pack(NORM_X, [&](int j, auto pack, auto x) {
        const auto weights = row.floats_of(weight, j, pack), biases = row.floats_of(bias, j, pack);
        EACH (i, Row::PACK)
            x.at[i] = centred(x.at[i]) * scale * weights.at[i] + biases.at[i];
        row.store(pack, x);
    });
}

template <class Row> DEVICE void softmax(const Row &row) {
    using Real = typename Row::Real;
    const Real most = row.reduce(
        NORM_X, 0, Real{-INFINITY}, [](Real x) { return x; },
        [](Real a, Real b) { return fmax(a, b); });
    const Real origin = most == -INFINITY ? 0 : most;
    const auto share = [=](Real x) -> Real {
        if constexpr (sizeof(typename Row::T) == 2) /* the hardware's error is under 2^-16 */
            return __expf(x - origin);
        else
            return exp(x - origin);
    };
    const Real total = row.sum(NORM_X, 1, share);
    const Real scale = total == 0 ? 0 : 1 / total;
    row.each_pack(NORM_X, [&](int, auto pack, auto x) {
        EACH (i, Row::PACK)
            x.at[i] = share(x.at[i]) * scale;
        row.store(pack, x);
    });
}

template <norm_kind KIND, class Row>
__global__ void __launch_bounds__(NORM_MAX_TEAM, 2)
    normalise(const __grid_constant__ norm_args args) {
    Row row(args, KIND == ADD_RMSNORM);
    if constexpr (KIND == LAYERNORM)
        standardise(row);
    else if constexpr (KIND == SOFTMAX)
        softmax(row);
    else
        scale_by_rms<KIND == ADD_RMSNORM>(row);
}

template <norm_kind KIND, class T, int PACK, int PLAIN_PACKS> const void *kernel_of() {
    return reinterpret_cast<const void *>(&normalise<KIND, TeamRow<T, PACK, PLAIN_PACKS>>);
}

template <norm_kind KIND> const void *kernel_for(opdock_type type, bool wide, int plain_packs) {
    return with_float_type(type, [=](auto element) {
        using T = decltype(element);
        constexpr int PACK = NORM_PACK_BYTES / sizeof(T);
        if constexpr (sizeof(T) < sizeof(double))
            if (plain_packs)
                return plain_packs == 1   ? kernel_of<KIND, T, PACK, 1>()
                       : plain_packs == 2 ? kernel_of<KIND, T, PACK, 2>()
                                          : kernel_of<KIND, T, PACK, NORM_HELD_PACKS>();
        return wide ? kernel_of<KIND, T, PACK, 0>() : kernel_of<KIND, T, 1, 0>();
    });
}

} // namespace

const void *norm_kernel(norm_kind kind, opdock_type type, bool wide, int plain_packs) {
    switch (kind) {
    case RMSNORM: return kernel_for<RMSNORM>(type, wide, plain_packs);
    case ADD_RMSNORM: return kernel_for<ADD_RMSNORM>(type, wide, plain_packs);
    case LAYERNORM: return kernel_for<LAYERNORM>(type, wide, plain_packs);
    default: return kernel_for<SOFTMAX>(type, wide, plain_packs);
    }
}
