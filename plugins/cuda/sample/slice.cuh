/* A block's slice of one row of logits, and the block's shared memory. */
#pragma once

#include "cluster.cuh"
#include "instructions.cuh"
#include "kernel_args.h"
#include "vectors.h"

constexpr int BINS = 256, MAX_PARTS = 1 << SAMPLE_MAX_PARTS_LOG2;
constexpr int MAX_CANDIDATES = SAMPLE_THREADS, GROUPS = 128;

struct alignas(2 * sizeof(float)) Candidate {
    float logit;
    int32_t id;

    /* In selection's order. */
    DEVICE bool precedes(const Candidate &other) const {
        return (logit > other.logit) | ((logit == other.logit) & (id < other.id));
    }
};

struct alignas(16) Ranked {
    uint64_t weight;
    int32_t id;
    bool faint; /* min_p drops it */
};

/* What a warp's span has above a cut, and at it. */
struct alignas(16) Tally {
    uint64_t weight;
    uint32_t ties;

    DEVICE Tally operator+(const Tally &other) const {
        return {weight + other.weight, ties + other.ties};
    }
};

/* The blocks read each other's. What is used twice has two buffers, so that one barrier serves each
 * use: whoever passes it knows that all have read the other buffer. */
struct Header {
    float best, mass; /* the sum of the slice's shares beside its own best */
    uint32_t candidates, finder_count;
    float warp_best[SAMPLE_WARPS], warp_values[SAMPLE_WARPS];
    union {
        struct { /* for cuts.cuh */
            Tally tallies[2][SAMPLE_WARPS], gathered[MAX_PARTS * SAMPLE_WARPS];
            uint32_t totals[BINS], bins[2][BINS + 32];
        };
        struct { /* for shortlist.cuh */
            Ranked sorted[MAX_SHORT_K];
            Candidate list[MAX_CANDIDATES];
            float thread_best[SAMPLE_THREADS], folded[GROUPS], group_best[GROUPS];
            uint16_t finders[SAMPLE_THREADS];
        };
    };
};

static_assert(sizeof(Header) <= SAMPLE_HEADER_BYTES);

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

using Four = Pack<float, 4>;
constexpr float NONE = -INFINITY; /* stands for NaN and for padding too */

DEVICE float best_of(Four four) {
    return fmaxf(fmaxf(four.at[0], four.at[1]), fmaxf(four.at[2], four.at[3]));
}

template <class T> struct Slice {
    using Copy = std::conditional_t<sizeof(T) == 2, T, float>; /* of a logit */
    using Copies = Loaded<Copy, 4>;

    const sample_args &args;
    const int parts = 1 << args.parts_log2, part = blockIdx.x & (parts - 1);
    const int64_t row = blockIdx.x >> args.parts_log2;
    const int warp = threadIdx.x / 32;
    const int length = SAMPLE_WARPS * args.span, first_id = part * length;
    const int live = min(args.width - first_id, length); /* the rest is padding */
    Header &header = *reinterpret_cast<Header *>(dynamic_shared());
    Copy *const logits = args.spill
                             ? reinterpret_cast<Copy *>(args.spill) + int64_t{blockIdx.x} * length
                             : reinterpret_cast<Copy *>(dynamic_shared() + SAMPLE_HEADER_BYTES);

    DEVICE Four four_at(int index) const {
        const Copies four = *reinterpret_cast<const Copies *>(logits + index);
        return four.numbers();
    }

    DEVICE const char *first_given() const {
        return args.logits + row * args.row_stride + first_id * args.column_stride;
    }

    /* From the input, at any stride. No load is behind a branch, so they overlap. */
    DEVICE Four given_four(int index) const {
        Four four;
        EACH (i, 4) {
            const int own = min(index + i, live - 1);
            const auto logit = load_at<T>(first_given() + own * args.column_stride);
            four.at[i] = index + i < live ? static_cast<float>(logit) : NONE;
        }
        return four;
    }

    /* Calls `visit(index, four)` for the thread's share of the slice, as the input has it. It may
     * visit the last of them more than once. */
    template <class Visit> DEVICE void each_given_four(Visit visit) const {
        constexpr int BATCH = 16 / sizeof(T);
        const bool wide = args.column_stride == sizeof(T) &&
                          reinterpret_cast<uintptr_t>(first_given()) % alignof(Pack<T, 4>) == 0;
        const auto *own = reinterpret_cast<const Loaded<T, 4> *>(first_given()) + threadIdx.x;
        const int whole =
            wide ? (max(live, 0) / 4 + SAMPLE_THREADS - 1 - threadIdx.x) / SAMPLE_THREADS : 0;
        const auto index_of = [](int step) -> int {
            return 4 * (step * SAMPLE_THREADS + threadIdx.x);
        };
#pragma unroll 1
        for (int step = 0; step < whole; step += BATCH) {
            Loaded<T, 4> loaded[BATCH];
            EACH (i, BATCH)
                loaded[i] = own[min(step + i, whole - 1) * SAMPLE_THREADS];
            EACH (i, BATCH)
                visit(index_of(min(step + i, whole - 1)), loaded[i].template numbers<float>());
        }
#pragma unroll 2
        for (int step = whole; step < args.span / SAMPLE_TILE; step++)
            visit(index_of(step), index_of(step) < live ? given_four(index_of(step))
                                                        : Four{{NONE, NONE, NONE, NONE}});
    }

    /* Returns the best logit that this thread saw. */
    DEVICE float load(bool copies) const {
        float best = NONE;
        each_given_four([&](int index, Four four) {
            best = fmaxf(best, best_of(four));
            if (!copies)
                return;
            EACH (j, 4) /* adding 0 leaves only one zero */
                four.at[j] = fmaxf(four.at[j], NONE) + 0;
            *reinterpret_cast<Copies *>(logits + index) = Copies::of(converted<Copy>(four));
        });
        return best;
    }

    /* Memory is idle while this slice is searched, so it fetches that of a block in the next wave.
     */
    DEVICE void prefetch_next_wave() const {
        constexpr int LINE = 128 / sizeof(T);
        if (blockIdx.x + args.wave_blocks >= gridDim.x || args.column_stride != sizeof(T))
            return;
        const char *first = first_given() + (args.wave_blocks >> args.parts_log2) * args.row_stride;
#pragma unroll 1
        for (int64_t index = threadIdx.x * LINE; index < live; index += SAMPLE_THREADS * LINE)
            prefetch_to_l2(first + index * sizeof(T));
    }

    /* Calls `visit(index, four)` for the thread's part of its warp's span. */
    template <class Visit> DEVICE void each_four(Visit visit) const {
        int index = warp * args.span + 4 * lane();
        const auto *at = reinterpret_cast<const Copies *>(logits + index);
#pragma unroll 1
        for (int left = args.span / (2 * SAMPLE_TILE); left; left--) {
            const Copies first = at[0], second = at[32];
            visit(index, first.numbers());
            visit(index + SAMPLE_TILE, second.numbers());
            at += 64, index += 2 * SAMPLE_TILE;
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
