/* Times one call on opdock and on PyTorch, by turns, and says whether opdock gains.
 *
 * Each side is judged by its best round. A short call gets seven, and a long one two or one. On a
 * GPU the host's time and the device's are taken apart, since a program may be bound by either: the
 * stream is held while the launches queue up, so that the events see the kernels alone. */
#pragma once

#include "cuda.h"
#include "state.h"

#include <ATen/record_function.h>
#include <c10/core/Event.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>
#include <sys/resource.h>

namespace shim {

/* Runs the call once and drops its result. False if that was refused. */
using Work = c10::function_ref<bool()>;

struct Outcome {
    double gain; /* PyTorch's time over opdock's */
    bool taken;
    bool steady; /* no other thread took the core, so the result is worth keeping */
};

inline double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

inline long preemptions() {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nivcsw;
}

/* Later releases have renamed it. */
template <class Flag = c10::EventFlag> Flag timing_flag() {
    if constexpr (requires { Flag::TIMING; })
        return Flag::TIMING;
    else
        return Flag::BACKEND_DEFAULT;
}

/* One side's least times for a call, in seconds. */
class Side {
  public:
    double host = INFINITY, device = INFINITY;
    bool steady = false;

    Side(c10::Device place, Work work) : place(place), work(work) {}

    /* That of each call in a loop of them. */
    double total() const {
        return std::max(host, device);
    }

    bool run_round() {
        const int calls = static_cast<int>(std::clamp(ROUND_SECONDS / total(), 1.0, MOST_CALLS));
        if (place.is_cpu()) {
            device = 0;
            return run_calls(calls);
        }
        const c10::Stream stream = c10::impl::VirtualGuardImpl(place.type()).getStream(place);
        c10::Event start(place.type(), timing_flag());
        c10::Event end(place.type(), timing_flag());
        hold_stream(std::min(host * (calls + 2), MOST_HELD_SECONDS));
        start.record(stream);
        if (!run_calls(calls))
            return false;
        end.record(stream);
        end.synchronize();
        device = std::min(device, start.elapsedTime(end) * 1e-3 / calls);
        return true;
    }

  private:
    static constexpr double ROUND_SECONDS = 100e-6, MOST_CALLS = 8, MOST_HELD_SECONDS = 300e-6;
    static constexpr double LONG_SECONDS = 20e-3; /* beside which a lost time slice is little */

    bool run_calls(int calls) {
        const long before = preemptions();
        const double start = now();
        for (int i = 0; i < calls; i++)
            if (!work())
                return false;
        const double each = (now() - start) / calls;
        host = std::min(host, each);
        steady |= preemptions() == before || each > LONG_SECONDS;
        return true;
    }

    c10::Device place;
    Work work;
};

/* A gain must outweigh the noise, and the differences among calls of one signature. */
inline Outcome judge(c10::Device place, const Side &ours, const Side &theirs) {
    constexpr double MARGIN = 1.15;
    constexpr double COLD_SECONDS = 1e-6; /* that our code may lose where it has left the caches */
    const double gain = theirs.total() / ours.total();
    const bool steady = ours.steady && theirs.steady;
    if (place.is_cpu())
        return {gain, theirs.host > MARGIN * ours.host + COLD_SECONDS, steady};
    const auto [least, most] = std::minmax({gain, theirs.device / ours.device});
    return {gain, least > 1 && most > MARGIN, steady};
}

/* `seconds` are those of the first round, and then of all the others. A first round also loads
 * code, which on a GPU can take any time. */
inline bool is_enough(c10::Device place, int rounds, double seconds, Outcome outcome) {
    constexpr int MOST_ROUNDS = 7;
    constexpr double ONE_ROUND_SECONDS = 0.25, MOST_SECONDS = 0.05, CLEAR_SECONDS = 0.005;
    if (rounds == 1)
        return place.is_cpu() && seconds > ONE_ROUND_SECONDS;
    const bool clear = outcome.steady && (outcome.gain > 2 || outcome.gain < 0.5);
    return rounds == MOST_ROUNDS || seconds > (clear ? CLEAR_SECONDS : MOST_SECONDS);
}

/* Nothing if opdock refuses the call. The device must be current, and its stream not capturing. */
inline std::optional<Outcome> run_trial(c10::Device place, Work on_opdock, Work on_pytorch) {
    const RelaxedCapture relaxed(place);
    const c10::NoGradGuard no_gradient;
    const at::DisableRecordFunctionGuard no_profile;
    const auto restore = c10::make_scope_exit([] { in_trial = false; });
    in_trial = true;
    Side ours(place, on_opdock);
    Side theirs(place, on_pytorch);
    double second_start = 0;
    for (int round = 1;; round++) {
        second_start = round <= 2 ? now() : second_start;
        if (!ours.run_round() || !theirs.run_round())
            return std::nullopt;
        const Outcome outcome = judge(place, ours, theirs);
        if (is_enough(place, round, now() - second_start, outcome))
            return outcome;
    }
}

} // namespace shim
