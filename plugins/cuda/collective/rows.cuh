/* RMSNorm of a row by a team of warps. Each thread keeps its first HELD vectors in registers while
 * the squares are summed, and reads any further ones again. */
#pragma once

#include "vectors.cuh"

template <class Real> struct Pair { Real first, second; };

struct Team {
    int size; /* a power of two, from a warp to the block */
    int thread, index, count;
    int turn = 0;

    DEVICE Team(int threads) {
        size = threads;
        thread = threadIdx.x & (size - 1);
        index = threadIdx.x >> (__ffs(size) - 1);
        count = blockDim.x >> (__ffs(size) - 1);
    }

    /* This thread's vectors of a row: the held ones with their place, or those from the kth on. */
    template <class Visit> DEVICE void each_held(int64_t vectors, Visit visit) const {
        EACH (k, HELD)
            if (thread + k * size < vectors)
                visit(k, thread + k * size);
    }
    template <class Visit> DEVICE void each_from(int k, int64_t vectors, Visit visit) const {
#pragma unroll 1
        for (int64_t vector = thread + k * size; vector < vectors; vector += size)
            visit(vector);
    }

    template <class Real> static DEVICE Real across_warp(Real own) {
        EACH (bit, 5)
            own += __shfl_xor_sync(~0U, own, 1 << bit);
        return own;
    }

    /* Gives every thread the same bits. */
    template <class Real> DEVICE Pair<Real> sum(Pair<Real> own) {
        __shared__ Pair<Real> partials[2][MOST_THREADS / 32];
        own = {across_warp(own.first), across_warp(own.second)};
        if (size == 32)
            return own;
        Pair<Real> *ours = partials[turn ^= 1] + index * (size / 32);
        if (thread % 32 == 0)
            ours[thread / 32] = own;
        bar_sync(1 + index, size);
        own = {};
#pragma unroll 4
        for (int warp = 0; warp < size / 32; warp++)
            own = {own.first + ours[warp].first, own.second + ours[warp].second};
        return own;
    }
};

template <class T, bool STRIDED, bool STREAMED = false> struct Norm {
    using Real = typename Numbers<T>::Real;
    static constexpr int COUNT = Numbers<T>::COUNT;

    const collective_work &work;
    const Tensors<STRIDED, STREAMED> tensors{work};
    Team team{work.team};

    static DEVICE Real squares(Vector vector) {
        const auto numbers = Numbers<T>::of(vector);
        Real sum = 0;
        EACH (i, COUNT)
            sum = fma(numbers.at[i], numbers.at[i], sum);
        return sum;
    }

    DEVICE Real factor_for(Real squares, int64_t width) const {
        const Real mean = squares / static_cast<Real>(width) + static_cast<Real>(work.eps);
        return mean == 0 ? 0 : rsqrt(mean);
    }

    DEVICE Numbers<T> weights(int which, int64_t vector) const {
        const Tensors<STRIDED> cached{work};
        if (work.tensors[which].size == sizeof(T))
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

    DEVICE void prefetch_weights(int which, int64_t vector) const {
        tensors.prefetch(which, 0, vector * work.tensors[which].size / static_cast<int>(sizeof(T)));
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
        const int64_t vectors = work.vectors[0];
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
            team.each_from(HELD, vectors, [&](int64_t vector) {
                r_of(vector, tensors.load(OUT, row, vector), tensors.load(RESIDUAL, row, vector));
            });
        const Real factor = factor_for(team.sum(Pair<Real>{own, 0}).first, work.tensors[X].width);
        team.each_held(vectors, [&](int k, int vector) {
            tensors.store(OUT, row, vector, scaled(held[k], factor, WEIGHT, vector));
        });
        if constexpr (LONG)
            team.each_from(HELD, vectors, [&](int64_t vector) {
                tensors.store(OUT, row, vector,
                              scaled(tensors.load(R, row, vector), factor, WEIGHT, vector));
            });
    }
};
