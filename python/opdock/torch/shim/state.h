/* What Python switches and reads: which ops are on, and who ran each call. All of it is atomic, and
 * none has a destructor, so kernels work on any thread and until the process ends. */
#pragma once

#include <atomic>
#include <cstdint>
#include <iterator>

namespace shim {

/* In the order of OPS in _setting.py. But for `multinomial`, each is also the name of opdock's op.
 */
enum Op {
    LT,
    LE,
    GT,
    GE,
    EQ,
    NE,
    LERP,
    COPY,
    TOPK,
    SORT,
    ARGSORT,
    MULTINOMIAL,
    ATTENTION,
    SOFTMAX,
    LAYERNORM,
    RMSNORM,
    LINEAR,
    OPS
};
constexpr const char *OP_NAMES[OPS] = {
    "lt",        "le",      "gt",        "ge",      "eq",      "ne",
    "lerp",      "copy",    "topk",      "sort",    "argsort", "multinomial",
    "attention", "softmax", "layernorm", "rmsnorm", "linear"};

/* Why a call stays with PyTorch. */
enum Reason {
    NONE, /* opdock runs it */
    SMALL,
    NO_GAIN,
    CAPTURED,
    DETERMINISTIC,
    GRADIENT,
    RECOMPUTED,
    TRANSFORMED,
    UNUSUAL,
    DTYPES,
    DROPOUT,
    MATH_BACKEND,
    REFUSED,
    NO_DEVICE,
    REASONS
};

/* As stats() shows them. That of NO_DEVICE becomes the engine's message. */
inline std::atomic<const char *> reason_texts[REASONS] = {"",
                                                          "too small to gain",
                                                          "PyTorch is as fast on it",
                                                          "it was first met in a graph capture",
                                                          "deterministic algorithms are on",
                                                          "it needs a gradient",
                                                          "a backward pass may recompute it",
                                                          "a mode or a transform is active",
                                                          "not a plain dense tensor",
                                                          "its dtypes or their promotion",
                                                          "it has dropout",
                                                          "the math backend was asked for",
                                                          "opdock does not take its arguments",
                                                          "the device did not open"};

/* A bit for each op, and above them one for `always`. */
inline std::atomic<uint32_t> switches;
inline std::atomic<uint64_t> counts[OPS][REASONS];

/* While a thread times a call, the ops that the call is made of are PyTorch's, and do not count. */
inline thread_local bool in_trial;

inline bool is_on(Op op) {
    return (switches.load(std::memory_order_relaxed) >> op & 1) && !in_trial;
}

inline bool takes_always() {
    return switches.load(std::memory_order_relaxed) >> OPS & 1;
}

inline void count(Op op, Reason reason) {
    counts[op][reason].fetch_add(1, std::memory_order_relaxed);
}

} // namespace shim
