/* RMSNorm of a row by a team of warps. Each thread keeps its first HELD vectors in registers while
 * the squares are summed, and reads any further ones again. */
#pragma once

#include "tensors.cuh"

struct Team {
    int size; /* from a warp to the block */
    int thread, index, count;
    int start; /* its first vector of a row */
    int turn = 0;

    DEVICE Team(int size_log2) {
        size = 1 << size_log2;
        start = thread = threadIdx.x & (size - 1);
        index = threadIdx.x >> size_log2;
        count = blockDim.x >> size_log2;
    }

    /* This thread's vectors of a row: the held ones with their place, or those from the kth on. */
    template <int MAX = HELD, class Visit> DEVICE void each_held(int vectors, Visit visit) const {
        EACH (k, MAX) {
            if (start + k * size >= vectors)
                break;
            visit(k, start + k * size);
        }
    }
    template <class Index, class Visit>
    DEVICE void each_from(int k, Index vectors, Visit visit) const {
#pragma unroll 1
        for (Index vector = start + k * size; vector < vectors; vector += size)
            visit(vector);
    }

    /* Over each aligned group of 2^BITS lanes. */
    template <int BITS, class Real> static DEVICE Real across_lanes(Real own) {
        __syncwarp(); /* shuffles are slow in a warp that a wait has left apart */
        EACH (bit, BITS)
            own += __shfl_xor_sync(~0U, own, 1 << bit);
        return own;
    }

    /* Returns, in shared memory, the number that each warp's first lane has. */
    template <class Real> DEVICE const Real *shared_by_warps(Real own) {
        __shared__ Real partials[2][MAX_THREADS / 32];
        Real *ours = partials[turn ^= 1] + index * (size / 32);
        if (thread % 32 == 0)
            ours[thread / 32] = own;
        bar_sync((1 + index) % 16, size); /* the block's own barrier is the last to be taken */
        return ours;
    }

    /* Gives every thread the same bits. */
    template <class Real> DEVICE Real sum(Real own) {
        own = across_lanes<5>(own);
        if (size == 32)
            return own;
        const Real *ours = shared_by_warps(own);
        static_assert(MAX_TEAM_THREADS / 32 == 16);
        return across_lanes<4>(thread % 16 < size / 32 ? ours[thread % 16] : 0);
    }

    /* Gives every thread the sum of `term(thread)` over the first `terms`, which are at most 16. */
    template <class Term> DEVICE auto sum_of_first(int terms, Term term) {
        decltype(term(0)) own = 0;
        if (thread < 32)
            own = __shfl_sync(~0U, across_lanes<4>(thread < terms ? term(thread) : 0), 0);
        return size == 32 ? own : *shared_by_warps(own);
    }
};

template <class T, bool STRIDED, bool STREAMED = false> struct Norm {
    using Real = typename Numbers<T>::Real;
    static constexpr int COUNT = Numbers<T>::COUNT;

    const collective_args &args;
    const struct rows &rows = args.rows[0];
    const Tensors<STRIDED, STREAMED> tensors{args};
    int vectors =
        static_cast<int>(min(rows.vectors, int64_t{QK_HELD * MAX_TEAM_THREADS})); /* or more */
    Team team{rows.team_log2};

    static DEVICE Real squares(Vector vector) {
        const auto numbers = Numbers<T>::of(vector);
        Real sums[2] = {};
        EACH (i, COUNT)
            sums[i % 2] = fma(numbers.at[i], numbers.at[i], sums[i % 2]);
        return sums[0] + sums[1];
    }

    DEVICE Real factor_for(Real squares) const {
        const Real mean =
            sizeof(Real) == 4
                ? static_cast<Real>(fmaf(squares, rows.inverse_width_f32, args.eps_f32))
                : static_cast<Real>(squares * rows.inverse_width + args.eps);
        return mean == 0 ? 0 : rsqrt(mean);
    }

    DEVICE Numbers<T> weights(int which, int64_t vector) const {
        const Tensors<STRIDED> cached{args};
        if (args.tensors[which].size == sizeof(T))
            return Numbers<T>::of(cached.load(which, 0, vector));
        Numbers<T> weights;
        EACH (part, (COUNT + 3) / 4) {
            const auto floats =
                Numbers<float>::of(cached.load(which, 0, vector * COUNT / 4 + part));
            EACH (i, COUNT < 4 ? COUNT : 4)
                weights.at[4 * part + i] =
                    COUNT < 4 && vector % 2 ? floats.at[(i + 2) % 4] : floats.at[i];
        }
        return weights;
    }

    DEVICE void prefetch_weights(int which, int vector) const {
        tensors.prefetch(which, 0,
                         args.tensors[which].size == sizeof(T) ? vector : vector * COUNT / 4);
    }

    DEVICE Vector scaled(Vector own, Real factor, int weight, int64_t vector) const {
        auto numbers = Numbers<T>::of(own);
        const Numbers<T> by = weights(weight, vector);
        EACH (i, COUNT)
            numbers.at[i] = numbers.at[i] * factor * by.at[i];
        return numbers.packed();
    }

    /* The rest of all_reduce_rmsnorm, from the sums in `held`. If LONG, the further ones are in
     * OUT. */
    template <bool LONG> DEVICE void finish_row(int64_t row, Vector (&held)[HELD]) {
        finish_row<LONG>(row, held, [](Real squares) { return squares; });
    }

    /* `of_row` turns the team's squares into the row's. */
    template <bool LONG, class OfRow>
    DEVICE void finish_row(int64_t row, Vector (&held)[HELD], OfRow of_row) {
        Vector residuals[HELD] = {};
        Real own = 0;
        const auto r_of = [&](int64_t vector, Vector sum, Vector residual) {
            auto numbers = Numbers<T>::of(sum);
            numbers.add(residual);
            const Vector r = numbers.packed();
            tensors.store(R, row, vector, r);
            own += squares(r);
            return r;
        };
        team.each_held(vectors, [&](int k, int vector) {
            residuals[k] = tensors.load(RESIDUAL, row, vector);
        });
        team.each_held(vectors,
                       [&](int k, int vector) { held[k] = r_of(vector, held[k], residuals[k]); });
        if constexpr (LONG)
            team.each_from(HELD, rows.vectors, [&](int64_t vector) {
                r_of(vector, tensors.load(OUT, row, vector), tensors.load(RESIDUAL, row, vector));
            });
        const Real factor = factor_for(of_row(team.sum(own)));
        team.each_held(vectors, [&](int k, int vector) {
            tensors.store(OUT, row, vector, scaled(held[k], factor, WEIGHT, vector));
        });
        if constexpr (LONG)
            team.each_from(HELD, rows.vectors, [&](int64_t vector) {
                tensors.store(OUT, row, vector,
                              scaled(tensors.load(R, row, vector), factor, WEIGHT, vector));
            });
    }
};
