/* A row that a team of threads takes: a part of a warp, a warp, or the whole block. Each thread
 * keeps its first few packs in registers, so only the rest of a very long row is read more than
 * once.
 *
 * In a plain call a thread has just PLAIN_PACKS. A small call takes as long as its chain of loads,
 * so where those are few, the weight and the bias are loaded with x. */
#pragma once

#include "instructions.cuh"
#include "kernel_args.h"

template <class Element, int ELEMENTS, int PLAIN_PACKS> struct TeamRow {
    using T = Element;
    static constexpr int PACK = ELEMENTS, HELD = PLAIN_PACKS ? PLAIN_PACKS : NORM_HELD_PACKS;
    static constexpr bool PLAIN = PLAIN_PACKS > 0, FEW = HELD < NORM_HELD_PACKS;
    using Real = RealFor<T>;
    using Elements = Loaded<T, PACK>;
    using Reals = Pack<Real, PACK>;
    using Index = std::conditional_t<PLAIN, int, int64_t>;

    /* The weight or the bias. */
    struct Vector {
        const float_vector &given;
        Real absent; /* stands for each element if there is none */
        Elements held[HELD];
    };

    const norm_args &args;
    const row_batch &batch = args.batch;
    const int team = 1 << args.team_log2, first = threadIdx.x & (team - 1);
    const int64_t row = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> args.team_log2;
    const Index packs = row < batch.rows ? static_cast<Index>(args.width) / PACK : 0;
    Pack<char *, OPDOCK_LOOP_OPERANDS> starts;
    Elements held[HELD];

    DEVICE TeamRow(const norm_args &all, bool has_residual) : args(all) {
        admit_next_kernel();
        const int64_t own = min(row, batch.rows - 1);
        if constexpr (PLAIN) {
            EACH (i, OPDOCK_LOOP_OPERANDS)
                starts.at[i] = batch.first[i] + own * batch.axes->stride[i];
        } else {
            starts = row_starts(batch, own);
        }
        if (PLAIN && blockIdx.x < args.early_blocks)
            each_held([&](int, Index pack) {
                prefetch_to_l2(at(NORM_X, pack));
                if (has_residual)
                    prefetch_to_l2(at(NORM_RESIDUAL, pack));
            });
        await_previous_kernel(args);
        load_held(held, NORM_X);
    }

    DEVICE char *at(int operand, Index pack) const {
        return starts.at[operand] +
               pack * (PACK > 1 ? sizeof(Elements) : batch.column_strides[operand]);
    }

    /* Calls `visit(j, pack)` for each that the thread holds. */
    template <class Visit> DEVICE void each_held(Visit visit) const {
        EACH (j, HELD)
            if (first + j * team < packs)
                visit(j, first + j * team);
    }

    /* Calls `visit(pack)` for each of the others. */
    template <class Visit> DEVICE void each_further(Visit visit) const {
        if constexpr (!PLAIN)
#pragma unroll 1
            for (Index pack = first + HELD * team; pack < packs; pack += team)
                visit(pack);
    }

    DEVICE void load_held(Elements (&to)[HELD], int operand) const {
        each_held([&](int j, Index pack) { to[j] = load_at<Elements>(at(operand, pack)); });
    }

    DEVICE Vector vector(const float_vector &given, Real absent) const {
        Vector vector{given, absent, {}};
        Pack<T, PACK> all_absent;
        EACH (i, PACK)
            all_absent.at[i] = static_cast<T>(absent);
        EACH (j, HELD)
            vector.held[j] = Elements::of(all_absent);
        if (FEW && given.first)
            each_held([&](int j, Index pack) {
                vector.held[j] = load_at<Elements>(given.first + pack * sizeof(Elements));
            });
        return vector;
    }

    /* As load_floats. Adding -0 takes no instruction. */
    DEVICE Reals floats_of(const Vector &vector, int j, Index pack, Real offset = -0.0F) const {
        if constexpr (PLAIN) {
            Elements own = vector.held[j];
            if (!FEW && vector.given.first)
                own = load_at<Elements>(vector.given.first + pack * sizeof(Elements));
            Reals floats = own.numbers();
            EACH (i, PACK)
                floats.at[i] += vector.given.first ? offset : -0.0F;
            return floats;
        } else {
            return load_floats<T, PACK>(vector.given, pack, offset, vector.absent);
        }
    }

    /* Calls `visit(j, pack, numbers)` for each of the thread's. `operand` has those not held. */
    template <class Visit> DEVICE void each_pack(int operand, Visit visit) const {
        each_held([&](int j, Index pack) { visit(j, pack, held[j].numbers()); });
        each_further(
            [&](Index pack) { visit(0, pack, load_at<Elements>(at(operand, pack)).numbers()); });
    }

    /* Combines a term of each element, over the whole row. `turn` counts the calls, up to two. */
    template <class Value, class Term, class Combine>
    DEVICE Value reduce(int operand, int turn, Value value, Term term, Combine combine) const {
        __shared__ Value warp_values[2][NORM_MAX_TEAM / 32];
        each_pack(operand, [&](int, Index, Reals x) {
            EACH (i, PACK)
                value = combine(value, term(x.at[i]));
        });
        value = reduce_lanes(value, team, combine);
        if (team <= 32)
            return value;
        if (lane() == 0)
            warp_values[turn][threadIdx.x / 32] = value;
        __syncthreads();
        return reduce_lanes(warp_values[turn][lane() & (team / 32 - 1)], team / 32, combine);
    }

    template <class Term> DEVICE Real sum(int operand, int turn, Term term) const {
        return reduce(operand, turn, Real{0}, term, [](Real a, Real b) { return a + b; });
    }

    DEVICE void store(Index pack, Reals y) const {
        store_at(at(NORM_OUT, pack), converted<T>(y));
    }
};
