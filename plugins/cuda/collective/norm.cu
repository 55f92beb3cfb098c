/* The fused norms, with a team of warps to a row: see rows.cuh.
 *
 * all_reduce_rmsnorm takes its sums from the inbox, from the stages, or from `out`, where
 * another kernel left them. In qk_norm some blocks take q's rows and the others k's, and one thread
 * for each rank swaps a row's sum of squares with that rank. */
#include "rows.cuh"
#include "two_shot.cuh"

namespace {

/* One multiprocessor is slow to move a row to and from many ranks, so a few rows are each cut into
 * parts, with a block to each. Those swap their squares where the rank would send to itself. */
template <class T, bool STRIDED>
KERNEL push_norm(const __grid_constant__ Argument<STRIDED> argument) {
    using Real = typename Numbers<T>::Real;
    const collective_args &args = work_in(argument);
    Norm<T, STRIDED> norm{args};
    Team &team = norm.team;
    const int width = norm.vectors;
    const int parts = args.parts;
    int row = block_index(args) * team.count + team.index;
    int part = 0;
    if (parts > 1 && row >= 0) {
        part = row % parts;
        row /= parts;
        team.start += part * team.size;
        norm.vectors = min(width, (part + 1) * team.size);
    }
    /* Each thread's own vectors and then their sums, as to receive takes most of the registers. */
    __shared__ Vector kept[HELD * MAX_TEAM_THREADS];
    Vector *ours = kept + (team.index * HELD - part) * team.size;
    Vector held[HELD] = {};
    Call call{args};
    const auto fetch = [&] {
        team.each_held(norm.vectors, [&](int k, int vector) {
            held[k] = norm.tensors.load(X, args.first + row, vector);
            norm.tensors.prefetch(RESIDUAL, args.first + row, vector);
            norm.prefetch_weights(WEIGHT, vector);
        });
    };
    const auto of_row = [&](Real squares) {
        const int own = args.peers.rank;
        return parts == 1 ? squares : team.sum_of_first(parts, [&](int other) {
            call.post(&call.inbox(own, own, row * width + other * parts + part)->low, squares);
            return call.collect<Real>(
                &call.inbox(own, own, row * width + part * parts + other)->low, OPDOCK_SOME_RANK);
        });
    };
    call.arrive();
    if (row >= 0 && row < args.count)
        fetch();
    if (!call.enter(args.signature) || row >= args.count)
        return;
    for (;; fetch()) {
        team.each_held(norm.vectors, [&](int k, int vector) {
            call.send(row * width + vector, held[k]);
            ours[vector] = held[k];
        });
        team.each_from(0, norm.vectors, [&](int vector) {
            ours[vector] = call.receive<T>(row * width + vector, ours[vector]);
        });
        EACH (k, HELD)
            held[k] = ours[team.start + k * team.size];
        norm.template finish_row<false>(args.first + row, held, of_row);
        if ((row += args.blocks * team.count) >= args.count)
            return;
    }
}

template <class T, bool STRIDED> struct RowEnds {
    Norm<T, STRIDED, true> norm;
    const int vectors = norm.vectors;

    DEVICE void put(Vector *slot, int64_t first, int rows) const {
#pragma unroll 1
        for (int row = norm.team.index; row < rows; row += norm.team.count) {
            Vector held[HELD] = {};
            norm.team.each_held(vectors, [&](int k, int vector) {
                held[k] = norm.tensors.load(X, first + row, vector);
            });
            norm.team.each_held(
                vectors, [&](int k, int vector) { st_v2(slot + row * vectors + vector, held[k]); });
        }
    }
    DEVICE void take(const Vector *slot, int64_t first, int rows) {
#pragma unroll 1
        for (int row = norm.team.index; row < rows; row += norm.team.count) {
            Vector held[HELD] = {};
            norm.team.each_held(vectors, [&](int k, int vector) {
                held[k] = ld_v2(slot + row * vectors + vector);
            });
            norm.template finish_row<false>(first + row, held);
        }
    }
};

/* A block has one round. */
template <class T, bool STRIDED>
KERNEL pull_norm(const __grid_constant__ Argument<STRIDED> argument) {
    const collective_args &args = work_in(argument);
    Call call{args};
    RowEnds<T, STRIDED> ends{{args}};
    const Team &team = ends.norm.team;
    const int first = block_index(args) * args.round;
    const int rows = min(static_cast<int>(args.count) - first, args.round);
    call.arrive();
    if (!call.enter(args.signature))
        return;
    ends.put(call.stage(args.peers.stages[args.peers.rank]) + first * ends.vectors,
             args.first + first, rows);
    if (!call.barrier())
        return;
#pragma unroll 1
    for (int row = first + team.index; row < first + rows; row += team.count) {
        Vector held[HELD] = {};
        team.each_held(ends.vectors, [&](int k, int vector) {
            ends.norm.tensors.prefetch(RESIDUAL, args.first + row, vector);
            ends.norm.prefetch_weights(WEIGHT, vector);
            held[k] = call.sum_of_stages<T, MAX_RANKS / 2>(row * ends.vectors + vector);
        });
        ends.norm.template finish_row<false>(args.first + row, held);
    }
}

template <class T, bool STRIDED>
KERNEL two_shot_norm(const __grid_constant__ Argument<STRIDED> argument) {
    const collective_args &args = work_in(argument);
    Call call{args};
    RowEnds<T, STRIDED> ends{{args}};
    call.arrive();
    if (call.enter(args.signature))
        two_shots<ByLoads<T>>(args, call, ends.vectors, ends);
}

template <class T, bool STRIDED>
KERNEL local_norm(const __grid_constant__ Argument<STRIDED> argument) {
    const collective_args &args = work_in(argument);
    await_previous_kernel();
    Norm<T, STRIDED> norm{args};
    for (int64_t row = blockIdx.x * norm.team.count + norm.team.index; row < args.count;
         row += gridDim.x * norm.team.count) {
        Vector held[HELD] = {};
        norm.team.each_held(norm.vectors, [&](int k, int vector) {
            held[k] = norm.tensors.load(OUT, row, vector);
        });
        norm.template finish_row<true>(row, held);
    }
}

/* A team's rows of q or of k. */
template <class T, bool STRIDED> struct Shards {
    using Real = typename Numbers<T>::Real;

    static constexpr int MAX = STRIDED ? 2 : QK_HELD;

    const collective_args &args;
    const int of_k;
    Norm<T, STRIDED> norm{args, args.rows[of_k]};
    Call call{args};
    Vector held[MAX] = {};

    DEVICE Vector load(int row, int64_t vector) const {
        return norm.tensors.load(QK_IN + of_k, args.first + row, vector);
    }
    DEVICE void fetch(int row) {
        norm.team.template each_held<MAX>(norm.vectors,
                                          [&](int k, int vector) { held[k] = load(row, vector); });
    }
    DEVICE Real *staged(int row) const {
        return reinterpret_cast<Real *>(args.peers.stages[0]) + 2 * row + of_k;
    }
    /* To every rank, this one too. */
    DEVICE void post_squares(int row) {
        Team &team = norm.team;
        Real squares = 0;
        team.template each_held<MAX>(norm.vectors,
                                     [&](int k, int) { squares += norm.squares(held[k]); });
        team.each_from(MAX, norm.rows.vectors,
                       [&](int64_t vector) { squares += norm.squares(load(row, vector)); });
        squares = team.sum(squares);
        if (args.phase == FUSED && team.thread < args.peers.ranks)
            call.post(&call.inbox(team.thread, args.peers.rank, row)->low + of_k, squares);
        else if (args.phase == BEFORE_NCCL && team.thread == 0)
            *staged(row) = squares;
    }
    DEVICE void scale(int row) {
        Team &team = norm.team;
        const auto from = [&](int rank) {
            return call.collect<Real>(&call.inbox(args.peers.rank, rank, row)->low + of_k, rank);
        };
        const Real factor = norm.factor_for(
            args.phase == AFTER_NCCL ? *staged(row) : team.sum_of_first(args.peers.ranks, from));
        const auto store = [&](int64_t vector, Vector numbers) {
            norm.tensors.store(QK_OUT + of_k, args.first + row, vector,
                               norm.scaled(numbers, factor, QK_WEIGHT + of_k, vector));
        };
        team.template each_held<MAX>(norm.vectors,
                                     [&](int k, int vector) { store(vector, held[k]); });
        team.each_from(MAX, norm.rows.vectors,
                       [&](int64_t vector) { store(vector, load(row, vector)); });
    }
};

/* A team with several rows posts a row's squares a turn before it needs the sum, and reads the row
 * again from L2. Around NCCL the kernel runs twice, with the sums on the first stage, and the
 * sync block has nothing to do. */
template <class T, bool STRIDED>
KERNEL qk_norm(const __grid_constant__ Argument<STRIDED> argument) {
    const collective_args &args = work_in(argument);
    Shards<T, STRIDED> shards{args, block_index(args) >= args.q_blocks};
    const Team &team = shards.norm.team;
    const int of_k = shards.of_k;
    const int count = static_cast<int>(args.count);
    const int pace = (of_k ? args.blocks - args.q_blocks : args.q_blocks) * team.count;
    const int first = (block_index(args) - of_k * args.q_blocks) * team.count + team.index;
    const bool busy = first >= 0 && first < count;
    args.phase == FUSED ? shards.call.arrive() : await_previous_kernel();
    if (busy) {
        shards.fetch(first);
        team.each_held<QK_HELD>(shards.norm.vectors, [&](int, int vector) {
            shards.norm.prefetch_weights(QK_WEIGHT + of_k, vector);
        });
    }
    if ((args.phase == FUSED && !shards.call.enter(args.signature)) || !busy)
        return;
    const bool several = first + pace < count;
#pragma unroll 1
    for (int row = first; row < count + pace; row += pace) {
        if (row < count && args.phase != AFTER_NCCL) {
            if (row != first)
                shards.fetch(row);
            shards.post_squares(row);
        }
        if (row != first && args.phase != BEFORE_NCCL) {
            if (several)
                shards.fetch(row - pace);
            shards.scale(row - pace);
        }
    }
}

} // namespace

const void *find_norm_kernel(kernel kernel, opdock_type type, bool strided) {
    return find_for_float(type, strided, [&](auto element, auto is_strided) -> const void * {
        using T = decltype(element);
        constexpr bool STRIDED = decltype(is_strided)::value;
        switch (kernel) {
        case PUSH_NORM: return address_of(push_norm<T, STRIDED>);
        case PULL_NORM: return address_of(pull_norm<T, STRIDED>);
        case TWO_SHOT_NORM: return address_of(two_shot_norm<T, STRIDED>);
        case LOCAL_NORM: return address_of(local_norm<T, STRIDED>);
        case QK_NORM: return address_of(qk_norm<T, STRIDED>);
        default: return nullptr;
        }
    });
}
