/* A block's slice of one row of logits, the row's options, and the block's shared memory. */
#pragma once

#include "cluster.cuh"
#include "instructions.cuh"
#include "kernel_args.h"

#include <opdock/sdk/sample.h>

#include <cfloat>

constexpr int BINS = 256, MAX_PARTS = 1 << SAMPLE_MAX_PARTS_LOG2;
constexpr int MAX_CANDIDATES = SAMPLE_THREADS;

struct alignas(2 * sizeof(float)) Candidate {
    float logit;
    int32_t id;

    /* In selection's order. */
    DEVICE bool precedes(const Candidate &other) const {
        return (logit > other.logit) | ((logit == other.logit) & (id < other.id));
    }
};

/* What a warp's span has above a cut, and at it. */
struct alignas(16) Tally {
    uint64_t weight;
    uint32_t ties;

    DEVICE Tally operator+(const Tally &other) const {
        return {weight + other.weight, ties + other.ties};
    }
};

/* Other blocks read the first fields. What is used twice has two buffers, so that one barrier
 * serves each use: whoever passes it knows that all have read the other buffer. */
struct Header {
    float best, mass; /* the sum of the slice's shares beside its own best */
    uint32_t candidates;
    Tally tallies[2][SAMPLE_WARPS];
    float warp_best[SAMPLE_WARPS], warp_bound[SAMPLE_WARPS];
    Candidate sorted[MAX_SHORT_K];
    alignas(16) uint32_t totals[BINS];
    union {
        struct {
            uint32_t bins[2][BINS];
            Tally gathered[MAX_PARTS * SAMPLE_WARPS];
        };
        Candidate list[MAX_PARTS * MAX_SHORT_K];
    };
};

static_assert(sizeof(Header) <= SAMPLE_HEADER_BYTES);

DEVICE double option_of(const row_option &option, int64_t row) {
    const char *at = option.first + row * option.stride;
    if (!option.first)
        return option.number;
    if (option.type == OPDOCK_I32 || option.type == OPDOCK_I64)
        return static_cast<double>(load_index(at, option.type));
    return load_float<double>(at, option.type);
}

/* With each in its range. A temperature of 0 becomes a top_k of 1. */
struct Options {
    float uniform, top_p;
    float sharpness; /* turns a difference of logits into a power of two */
    float best_weight;
    uint32_t top_k; /* 0 keeps all */
    float min_p;

    /* Each lane loads one, so that the loads overlap. */
    static DEVICE double load(const sample_args &args, int64_t row) {
        return option_of(args.options[min(lane(), SAMPLE_OPTIONS - 1)], row);
    }

    DEVICE Options(const sample_args &args, double loaded) : best_weight(args.best_weight) {
        const double own = fmax(loaded, 0.0);
        const auto take = [own](int which, float most) {
            return fminf(__shfl_sync(~0U, static_cast<float>(own), which), most);
        };
        const float temperature = take(TEMPERATURE, FLT_MAX);
        const double k = __shfl_sync(~0U, own, TOP_K);
        uniform = take(UNIFORM, OPDOCK_LARGEST_UNIFORM);
        top_p = take(TOP_P, 1);
        top_k = temperature == 0 ? 1 : k < args.width ? static_cast<uint32_t>(k) : 0;
        sharpness = 1.4426950408889634074F / temperature;
        min_p = take(MIN_P, 1);
    }

    /* 1 for the best logit. What is too small for a normal f32 counts for nothing anyway. */
    DEVICE float share(float logit, float best) const {
        return power_of_two(logit == best ? 0 : (logit - best) * sharpness);
    }

    DEVICE uint64_t weight(float share) const {
        return static_cast<uint64_t>(share * best_weight);
    }
};

/* Unsigned integers in the order of the logits. */
constexpr uint32_t SIGN = 1U << 31;

DEVICE uint32_t key_of(float logit) {
    const uint32_t bits = __float_as_uint(logit);
    return bits & SIGN ? -bits : bits | SIGN;
}

DEVICE float logit_of(uint32_t key) {
    return __uint_as_float(key & SIGN ? key ^ SIGN : -key);
}

DEVICE float warp_max(float value) {
    return logit_of(__reduce_max_sync(~0U, key_of(value)));
}

struct Slice {
    using Four = Pack<float, 4>;
    static constexpr float NONE = -INFINITY; /* stands for NaN and for padding too */

    const sample_args &args;
    const int parts = 1 << args.parts_log2, part = blockIdx.x & (parts - 1);
    const int64_t row = blockIdx.x >> args.parts_log2;
    const int warp = threadIdx.x / 32;
    const int length = SAMPLE_WARPS * args.span, first_id = part * length;
    Header &header = *reinterpret_cast<Header *>(dynamic_shared());
    float *const logits = args.spill
                              ? reinterpret_cast<float *>(args.spill) + int64_t{blockIdx.x} * length
                              : reinterpret_cast<float *>(dynamic_shared() + SAMPLE_HEADER_BYTES);

    DEVICE Four four_at(int index) const {
        return *reinterpret_cast<const Four *>(logits + index);
    }

    /* Calls `visit(index, four)` for the thread's share of the slice, as the input has it. Warps
     * take tiles in turn, so that each sees a fair sample of a row whose good logits lie together.
     */
    template <class T, class Visit> DEVICE void each_given_four(Visit visit) const {
        constexpr int BATCH = 4, STEP = 4 * SAMPLE_THREADS;
        const int64_t stride = args.column_stride;
        const char *first = args.logits + row * args.row_stride + first_id * stride;
        const int live = min(args.width - first_id, length);
        const bool wide = stride == sizeof(T) && reinterpret_cast<uintptr_t>(first) % 16 == 0;
#pragma unroll 1
        for (int start = 4 * threadIdx.x; start < length; start += BATCH * STEP) {
            Pack<T, 4> loaded[BATCH];
            EACH (i, BATCH) {
                const int index = start + i * STEP;
                if (wide && index + 4 <= live)
                    loaded[i] = load_at<Pack<T, 4>>(first + index * sizeof(T));
                else
                    EACH (j, 4)
                        loaded[i].at[j] =
                            index + j < live ? load_at<T>(first + (index + j) * stride) : T(NONE);
            }
            EACH (i, BATCH) {
                Four four;
                EACH (j, 4) /* adding 0 leaves only one zero */
                    four.at[j] = fmax(static_cast<float>(loaded[i].at[j]), NONE) + 0;
                if (start + i * STEP < length)
                    visit(start + i * STEP, four);
            }
        }
    }

    /* Returns the best logit that this thread saw. */
    template <class T> DEVICE float load(bool copies) const {
        float best = NONE;
        each_given_four<T>([&](int index, Four four) {
            EACH (j, 4)
                best = fmax(best, four.at[j]);
            if (copies)
                *reinterpret_cast<Four *>(logits + index) = four;
        });
        return best;
    }

    /* Calls `visit(index, four)` for the thread's part of its warp's span. */
    template <class Visit> DEVICE void each_four(Visit visit) const {
        const int end = (warp + 1) * args.span;
        int at = warp * args.span + 4 * lane();
#pragma unroll 1
        for (Four next = four_at(at); at < end; at += SAMPLE_TILE) {
            const Four four = next;
            if (at + SAMPLE_TILE < end)
                next = four_at(at + SAMPLE_TILE);
            visit(at, four);
        }
    }

    DEVICE void sync_parts() const {
        if (parts > 1)
            sync_cluster();
        else
            __syncthreads();
    }

    /* No block may end while another reads its shared memory. */
    DEVICE void leave() const {
        if (parts > 1)
            meet_cluster();
    }

    template <class Field> DEVICE Field of_part(const Field &own, int which) const {
        return parts > 1 ? *in_cluster_block(&own, which) : own;
    }

    DEVICE void draw(int64_t id) const {
        store_at(args.out + row * args.out_stride, id);
    }
};

/* The least sum of weights that reaches `share` of the total, and is not 0. */
DEVICE uint64_t reaching(double share, uint64_t total) {
    return static_cast<uint64_t>(fmax(ceil(share * static_cast<double>(total)), 1.0));
}

/* The sum of weights that the drawn id is the first to pass. */
DEVICE uint64_t to_pass(double uniform, uint64_t total) {
    return min(static_cast<uint64_t>(uniform * static_cast<double>(total)), total - 1);
}
