/* A row that a team of threads takes: a part of a warp, a warp, or the whole block. Each thread
 * keeps its first few packs in registers, so only the rest of a very long row is read more than
 * once. */
#pragma once

#include "kernel_args.h"

template <class T, int PACK> struct TeamRow {
    using Real = RealFor<T>;
    using Elements = Loaded<T, PACK>;
    using Reals = Pack<Real, PACK>;

    const norm_args &args;
    const row_batch &batch = args.batch;
    const int team = 1 << args.team_log2, first = threadIdx.x & (team - 1);
    const int64_t row = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> args.team_log2;
    const int64_t packs = row < batch.rows ? args.width / PACK : 0;
    const Pack<char *, OPDOCK_LOOP_OPERANDS> starts = row_starts(batch, min(row, batch.rows - 1));
    Elements held[NORM_HELD_PACKS];

    DEVICE explicit TeamRow(const norm_args &all) : args(all) {
        admit_next_kernel();
        await_previous_kernel(args);
    }

    DEVICE char *at(int operand, int64_t pack) const {
        return starts.at[operand] +
               pack * (PACK > 1 ? sizeof(Elements) : batch.column_strides[operand]);
    }

    DEVICE void load_held(Elements (&to)[NORM_HELD_PACKS], int operand) const {
        EACH (j, NORM_HELD_PACKS)
            if (first + j * team < packs)
                to[j] = load_at<Elements>(at(operand, first + j * team));
    }

    /* Calls `visit(pack, numbers)` for each of the thread's packs. `operand` has those not held. */
    template <class Visit> DEVICE void each_pack(int operand, Visit visit) const {
        EACH (j, NORM_HELD_PACKS)
            if (first + j * team < packs)
                visit(first + j * team, converted<Real>(held[j].elements()));
#pragma unroll 1
        for (int64_t pack = first + NORM_HELD_PACKS * team; pack < packs; pack += team)
            visit(pack, converted<Real>(load_at<Elements>(at(operand, pack)).elements()));
    }

    /* Combines a term of each element, over the whole row. `turn` counts the calls, up to two. */
    template <class Term, class Combine>
    DEVICE Real reduce(int operand, int turn, Real value, Term term, Combine combine) const {
        __shared__ Real warp_values[2][NORM_MAX_TEAM / 32];
        each_pack(operand, [&](int64_t, Reals x) {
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
        return reduce(operand, turn, 0, term, [](Real a, Real b) { return a + b; });
    }

    DEVICE void store(int64_t pack, Reals y) const {
        store_at(at(NORM_OUT, pack), converted<T>(y));
    }
};
