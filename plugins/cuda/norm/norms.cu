/* rmsnorm, add_rmsnorm, layernorm and softmax. Each reduces a row once or twice, and then writes
 * it: see team_row.cuh. */
#include "inverse_rms.cuh"
#include "team_row.cuh"

namespace {

template <class T, int PACK> DEVICE void scale_by_rms(const TeamRow<T, PACK> &row, int operand) {
    using Real = RealFor<T>;
    const norm_args &args = row.args;
    const Real squares = row.sum(operand, 0, [](Real x) { return x * x; });
    const Real scale = inverse_rms(squares, args.width, args.eps);
    row.each_pack(operand, [&](int64_t pack, Pack<Real, PACK> x) {
        const auto weights = load_floats<T, PACK>(args.weight, pack, args.weight_offset, 1);
        EACH (i, PACK)
            x.at[i] = x.at[i] * scale * weights.at[i];
        row.store(pack, x);
    });
}

/* Writes x + residual, and holds it in the place of x. */
template <class T, int PACK> DEVICE void add_residual(TeamRow<T, PACK> &row) {
    using Elements = Loaded<T, PACK>;
    const auto add = [&row](int64_t pack, Elements x, Elements residual) {
        auto sum = converted<RealFor<T>>(x.elements());
        EACH (i, PACK)
            sum.at[i] += static_cast<RealFor<T>>(residual.elements().at[i]);
        const Elements rounded = Elements::of(converted<T>(sum));
        store_at(row.at(NORM_SUM, pack), rounded);
        return rounded;
    };
    Elements residuals[NORM_HELD_PACKS];
    row.load_held(residuals, NORM_RESIDUAL);
    EACH (j, NORM_HELD_PACKS)
        if (row.first + j * row.team < row.packs)
            row.held[j] = add(row.first + j * row.team, row.held[j], residuals[j]);
    for (int64_t pack = row.first + NORM_HELD_PACKS * row.team; pack < row.packs; pack += row.team)
        add(pack, load_at<Elements>(row.at(NORM_X, pack)),
            load_at<Elements>(row.at(NORM_RESIDUAL, pack)));
}

/* Elements are measured from the first, so that a large mean costs the sums no precision. */
template <class T, int PACK> DEVICE void standardise(const TeamRow<T, PACK> &row) {
    using Real = RealFor<T>;
    const norm_args &args = row.args;
    const Real origin = number_at<T>(row.at(NORM_X, 0));
    const Real mean =
        row.sum(NORM_X, 0, [&](Real x) { return x - origin; }) / static_cast<Real>(args.width);
    const auto centred = [&](Real x) { return x - origin - mean; };
    const Real squares = row.sum(NORM_X, 1, [&](Real x) { return centred(x) * centred(x); });
    const Real scale = inverse_rms(squares, args.width, args.eps);
    row.each_pack(NORM_X, [&](int64_t pack, Pack<Real, PACK> x) {
        const auto weights = load_floats<T, PACK>(args.weight, pack, 0, 1);
        const auto biases = load_floats<T, PACK>(args.bias, pack, 0, 0);
        EACH (i, PACK)
            x.at[i] = centred(x.at[i]) * scale * weights.at[i] + biases.at[i];
        row.store(pack, x);
    });
}

template <class T, int PACK> DEVICE void softmax(const TeamRow<T, PACK> &row) {
    using Real = RealFor<T>;
    const Real most = row.reduce(
        NORM_X, 0, -INFINITY, [](Real x) { return x; }, [](Real a, Real b) { return fmax(a, b); });
    const Real origin = most == -INFINITY ? 0 : most;
    const Real total = row.sum(NORM_X, 1, [&](Real x) { return exp(x - origin); });
    const Real scale = total == 0 ? 0 : 1 / total;
    row.each_pack(NORM_X, [&](int64_t pack, Pack<Real, PACK> x) {
        EACH (i, PACK)
            x.at[i] = exp(x.at[i] - origin) * scale;
        row.store(pack, x);
    });
}

template <norm_kind KIND, class T, int PACK>
__global__ void __launch_bounds__(NORM_MAX_TEAM, 2)
    normalise(const __grid_constant__ norm_args args) {
    TeamRow<T, PACK> row(args);
    row.load_held(row.held, NORM_X);
    if constexpr (KIND == ADD_RMSNORM)
        add_residual(row);
    if constexpr (KIND == LAYERNORM)
        standardise(row);
    else if constexpr (KIND == SOFTMAX)
        softmax(row);
    else
        scale_by_rms(row, KIND == ADD_RMSNORM ? NORM_SUM : NORM_X);
}

template <norm_kind KIND> const void *kernel_of(opdock_type type, bool wide) {
    return with_float_type(type, [wide](auto element) {
        using T = decltype(element);
        constexpr int PACK = NORM_PACK_BYTES / sizeof(T);
        return wide ? reinterpret_cast<const void *>(&normalise<KIND, T, PACK>)
                    : reinterpret_cast<const void *>(&normalise<KIND, T, 1>);
    });
}

} // namespace

const void *norm_kernel(norm_kind kind, opdock_type type, bool wide) {
    switch (kind) {
    case RMSNORM: return kernel_of<RMSNORM>(type, wide);
    case ADD_RMSNORM: return kernel_of<ADD_RMSNORM>(type, wide);
    case LAYERNORM: return kernel_of<LAYERNORM>(type, wide);
    default: return kernel_of<SOFTMAX>(type, wide);
    }
}
