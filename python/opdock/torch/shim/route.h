/* Decides who runs a call that opdock could take, runs it, and counts it. */
#pragma once

#include "engine.h"
#include "trial.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/SavedTensorHooks.h>
#include <c10/core/AutogradState.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>

namespace torch::autograd {
TORCH_API int get_current_graph_task_id(); /* its header takes seconds to compile */
}

namespace shim {

/* Whether a mode, a tracer or a transform is to see the ops that this thread runs. */
inline bool is_transformed() {
    const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
    return !(keys.included_ - keys.excluded_ - c10::default_included_set).empty();
}

/* Whether the thread may be in either pass of a checkpoint, which must give the same bits. One may
 * need a gradient where the other does not, or run after enable()'s block has ended. A reentrant
 * checkpoint's first pass is a custom Function's forward, where forward-mode gradients are off.
 * Any other kind sets hooks for saved tensors. The second pass is within a backward pass. */
inline bool may_be_recomputed() {
    return !c10::InferenceMode::is_enabled() &&
           (!c10::AutogradState::get_tls_state().get_fw_grad_mode() ||
            !at::SavedTensorDefaultHooks::get_tls_state().stack.empty() ||
            torch::autograd::get_current_graph_task_id() != -1);
}

/* Comparisons and copies give PyTorch's own bits. */
inline bool is_exact(Op op) {
    return op <= NE || op == COPY;
}

using Sign = c10::function_ref<void(Signature &)>;
using Measure = c10::function_ref<std::optional<Outcome>(const Device &)>;

/* UNKNOWN if opdock refuses the call, which says nothing of others with its signature. */
inline Verdict first_verdict(Op op, Device &device, uint64_t signature, Measure measure) {
    Verdicts &verdicts = device.verdicts;
    verdicts.read();
    if (const Verdict stored = verdicts.find(signature); stored != Verdict::UNKNOWN)
        return stored;
    const c10::DeviceGuard current(device.place);
    if (is_capturing(device.place))
        return verdicts.settle(signature, Verdict::CAPTURED);
    std::optional<Outcome> outcome;
    try {
        outcome = measure(device);
    } catch (const c10::Error &) { /* PyTorch refuses it, or there is no memory for a trial */
        return verdicts.settle(signature, Verdict::PYTORCH);
    }
    if (!outcome)
        return Verdict::UNKNOWN;
    const Verdict verdict = outcome->taken ? Verdict::OPDOCK : Verdict::PYTORCH;
    if (outcome->steady)
        verdicts.write(signature, verdict, OP_NAMES[op], outcome->gain);
    verdicts.read(); /* another process may have been first */
    return verdicts.settle(signature, verdict);
}

inline Reason thread_refusal(Op op) {
    return is_transformed()                       ? TRANSFORMED
           : !is_exact(op) && may_be_recomputed() ? RECOMPUTED
                                                  : NONE;
}

/* A short call that is known not to gain must not pay for the look at its thread. */
inline Reason decide(Op op, at::Device place, Sign sign, Measure measure) {
    if (!takes_always() && at::globalContext().deterministicAlgorithms())
        return DETERMINISTIC;
    Device &device = device_at(place);
    if (!device.handle)
        return NO_DEVICE;
    /* This also applies torch.set_num_threads to a new thread. */
    const int threads = place.is_cuda() || at::in_parallel_region() ? 1 : at::get_num_threads();
    if (takes_always())
        return thread_refusal(op);
    Signature signature;
    sign(signature.add(threads * OPS + op));
    Verdict verdict = device.verdicts.find(signature.value());
    if (const Reason refusal = verdict == Verdict::PYTORCH ? NO_GAIN : thread_refusal(op))
        return refusal;
    if (verdict == Verdict::UNKNOWN)
        verdict = first_verdict(op, device, signature.value(), measure);
    constexpr Reason reasons[] = {REFUSED, NONE, NO_GAIN, CAPTURED};
    return reasons[static_cast<size_t>(verdict)];
}

/* `refusal` is what the op's own rules say. `ours` takes a Device and gives an optional result, and
 * `theirs` is PyTorch's kernel, which raises its own error for a call that opdock refuses. */
template <class Ours, class Theirs>
auto route(Op op, const at::Tensor &lead, Reason refusal, Sign sign, Ours ours, Theirs theirs,
           Measure measure) -> decltype(theirs()) {
    if (refusal == NONE)
        refusal = decide(op, lead.device(), sign, measure);
    if (refusal == NONE) {
        if (auto result = ours(device_at(lead.device()))) {
            count(op, NONE);
            return *std::move(result);
        }
        refusal = REFUSED;
    }
    count(op, refusal);
    return theirs();
}

/* For an op with no side effect, whose trial can be the call itself. */
template <class Ours, class Theirs>
auto route(Op op, const at::Tensor &lead, Reason refusal, Sign sign, Ours ours, Theirs theirs) {
    return route(op, lead, refusal, sign, ours, theirs, [&](const Device &device) {
        return run_trial(
            device.place, [&] { return ours(device).has_value(); }, [&] { return theirs(), true; });
    });
}

template <class Result> std::optional<Result> result_if(bool ran, Result result) {
    return ran ? std::optional(std::move(result)) : std::nullopt;
}

} // namespace shim
