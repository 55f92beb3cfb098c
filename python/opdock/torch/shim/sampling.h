/* Stands in for multinomial, whose time on a GPU goes to launching its checks of the probabilities.
 *
 * It draws as PyTorch does, and so the same indices from the same seed: those of the greatest
 * ratios of a probability to an exponential variate. */
#pragma once

#include "selection.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/_softmax.h>
#include <ATen/ops/div.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/multinomial.h>

namespace shim {

using Generator = std::optional<at::Generator>;

inline Tensor ratios_of(const Tensor &p, at::ScalarType type, const Generator &generator) {
    Tensor ratios = at::empty_like(p, p.options().dtype(type));
    return at::div_out(ratios, p, ratios.exponential_(1, generator));
}

/* Whether PyTorch's draws from one seed come in the order of those ratios. */
inline bool draws_by(at::ScalarType type, at::ScalarType variates) {
    constexpr int64_t ROWS = 3, LENGTH = 256; /* too few for PyTorch to start threads */
    const auto seeded = [] { return at::detail::createCPUGenerator(0); };
    const Tensor p = at::linspace(1, 2, ROWS * LENGTH, at::dtype(type)).view({ROWS, LENGTH});
    Tensor drawn = at::empty({ROWS, LENGTH}, at::kLong);
    at::multinomial_out(drawn, p, LENGTH, false, seeded());
    const Tensor ranked = ratios_of(p, variates, seeded()).gather(1, drawn);
    return ranked.narrow(1, 0, LENGTH - 1).ge(ranked.narrow(1, 1, LENGTH - 1)).all().is_nonzero();
}

/* Releases of PyTorch differ in it, so it is found by trying. Undefined if they draw otherwise. */
inline at::ScalarType variates_type(at::ScalarType type) {
    static std::atomic<std::optional<at::ScalarType>> known[at::NumScalarTypes];
    std::atomic<std::optional<at::ScalarType>> &slot = known[static_cast<size_t>(type)];
    if (const std::optional<at::ScalarType> found = slot.load())
        return *found;
    const auto restore = c10::make_scope_exit([was = in_trial] { in_trial = was; });
    in_trial = true;
    const at::ScalarType wide = c10::promoteTypes(type, at::kFloat);
    slot = draws_by(type, wide) ? wide : draws_by(type, type) ? type : at::ScalarType::Undefined;
    return *slot.load();
}

inline std::optional<Tensor> draw(const Device &device, const Tensor &p, int64_t samples,
                                  const Generator &generator) {
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const at::ScalarType type = variates_type(p.scalar_type());
    if (type == at::ScalarType::Undefined)
        return std::nullopt;
    Tensor shares = at::empty(p.sizes(), p.options());
    at::_softmax_out(shares, p.log(), -1, false); /* each fault makes a NaN */
    const Tensor numbers = at::empty(p.sizes(), p.options().dtype(at::kBool));
    if (!device.ran(GE, {Lent(shares), opdock_int_value(0), Lent(numbers)}))
        return std::nullopt;
    const Tensor valid = numbers.all();
    if (p.is_cpu() && !valid.is_nonzero())
        return std::nullopt;
    at::_assert_async(
        valid, "multinomial: a probability is negative, infinite or NaN, or a row's are all 0");
    const Tensor ratios = ratios_of(p, type, generator);
    const std::optional<Selected> best = select_best(device, ratios, samples, -1, true, true);
    return std::get<1>(best ? *best : ratios.topk(samples)); /* the variates are spent by now */
}

inline Reason sampling_refusal(const Tensor &p, int64_t samples, bool replacement,
                               const Generator &generator) {
    constexpr int64_t MOST_CATEGORIES = 1 << 24;
    if (!is_plain(p))
        return UNUSUAL;
    if (!is_float(p.scalar_type()))
        return DTYPES;
    if (p.dim() < 1 || p.dim() > 2 || samples < 1 || samples > p.size(-1) ||
        p.size(-1) > MOST_CATEGORIES || (replacement && samples > 1) ||
        (generator && (!generator->defined() || generator->device().type() != p.device().type())))
        return REFUSED;
    return p.is_cuda() || takes_always() ? NONE : NO_GAIN; /* the CPU has no launches to save */
}

/* Its trial draws from a copy of the generator. */
inline Tensor multinomial(Previous<Tensor(const Tensor &, c10::SymInt, bool, Generator)> &previous,
                          const Tensor &p, c10::SymInt wanted, bool replacement,
                          Generator generator) {
    const int64_t samples = wanted.maybe_as_int().value_or(0);
    return route(
        MULTINOMIAL, p, sampling_refusal(p, samples, replacement, generator),
        [&](Signature &signature) { signature.add_tensor(p).add_length(samples); },
        [&](const Device &device) { return draw(device, p, samples, generator); },
        [&] { return previous(p, wanted, replacement, generator); },
        [&](const Device &device) {
            const Generator spare = at::globalContext().defaultGenerator(device.place).clone();
            return run_trial(
                device.place, [&] { return draw(device, p, samples, spare).has_value(); },
                [&] { return previous(p, wanted, replacement, spare), true; });
        });
}

} // namespace shim
