/* The fused norms, with a team of warps to a row: see rows.cuh.
 *
 * all_reduce_rmsnorm takes its sums from the inbox, from two-shot's stage, or from `out`, where
 * another kernel left them. In qk_norm a row is a token's q and then its k, and one thread for each
 * rank swaps the two sums of squares with it. */
#include "rows.cuh"
#include "two_shot.cuh"

namespace {

template <class Visit>
DEVICE void each_row(const collective_work &work, const Team &team, int block, int blocks,
                     Visit visit) {
#pragma unroll 1
    for (int64_t row = int64_t{block} * team.count + team.index; row < work.count;
         row += blocks * team.count)
        visit(row);
}

template <class T, bool STRIDED>
KERNEL push_norm(const __grid_constant__ Argument<STRIDED> argument) {
    const collective_work &work = work_in(argument);
    const int vectors = static_cast<int>(work.vectors[0]);
    begin_kernel(work.peers);
    Norm<T, STRIDED> norm{work};
    const Team &team = norm.team;
    /* Each thread's own vectors and then their sums, as to receive takes most of the registers. */
    __shared__ Vector kept[HELD * MOST_THREADS];
    Vector *ours = kept + team.index * HELD * team.size;
    Vector held[HELD] = {};
    const auto fetch = [&](int64_t row) {
        team.each_held(vectors, [&](int k, int vector) {
            held[k] = norm.tensors.load(X, work.first + row, vector);
            norm.tensors.prefetch(RESIDUAL, work.first + row, vector);
            norm.prefetch_weights(WEIGHT, vector);
        });
    };
    int row = block_index() * team.count + team.index;
    if (row >= 0 && row < work.count)
        fetch(row);
    Call call{work.peers};
    if (!call.enter(work.signature) || row >= work.count)
        return;
    for (;; fetch(row)) {
        team.each_held(vectors, [&](int k, int vector) {
            call.send(row * vectors + vector, held[k]);
            ours[vector] = held[k];
        });
        team.each_from(0, vectors, [&](int vector) {
            ours[vector] = call.receive<T>(row * vectors + vector, ours[vector]);
        });
        EACH (k, HELD)
            held[k] = ours[team.thread + k * team.size];
        norm.template finish_row<false>(work.first + row, held);
        if ((row += block_count() * team.count) >= work.count)
            return;
    }
}

template <class T, bool STRIDED> struct RowEnds {
    Norm<T, STRIDED, true> norm;
    const int vectors;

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

template <class T, bool STRIDED>
KERNEL two_shot_norm(const __grid_constant__ Argument<STRIDED> argument) {
    const collective_work &work = work_in(argument);
    begin_kernel(work.peers);
    Call call{work.peers};
    RowEnds<T, STRIDED> ends{{work}, static_cast<int>(work.vectors[0])};
    if (call.enter(work.signature))
        two_shots<ByLoads<T>>(work, call, ends.vectors, ends);
}

template <class T, bool STRIDED>
KERNEL local_norm(const __grid_constant__ Argument<STRIDED> argument) {
    const collective_work &work = work_in(argument);
    await_previous_kernel();
    Norm<T, STRIDED> norm{work};
    each_row(work, norm.team, blockIdx.x, gridDim.x, [&](int64_t row) {
        Vector held[HELD] = {};
        norm.team.each_held(work.vectors[0], [&](int k, int vector) {
            held[k] = norm.tensors.load(OUT, row, vector);
        });
        norm.template finish_row<true>(row, held);
    });
}

template <class T, bool STRIDED> struct Token {
    using Real = typename Numbers<T>::Real;

    Norm<T, STRIDED> norm;
    const int64_t of_q = norm.work.vectors[0], vectors = of_q + norm.work.vectors[1];
    Vector held[HELD] = {};

    DEVICE int64_t column(int64_t vector) const {
        return vector < of_q ? vector : vector - of_q;
    }
    DEVICE Vector load(int64_t row, int64_t vector) const {
        return norm.tensors.load(QK_IN + (vector >= of_q), row, column(vector));
    }
    DEVICE void fetch(int64_t row) {
        norm.team.each_held(vectors, [&](int k, int vector) {
            held[k] = load(row, vector);
            norm.prefetch_weights(QK_WEIGHT + (vector >= of_q), column(vector));
        });
    }
    DEVICE Pair<Real> squares(int64_t row) {
        Pair<Real> own = {};
        const auto add = [&](int64_t vector, Vector numbers) {
            const Real more = norm.squares(numbers);
            own = {own.first + (vector < of_q ? more : 0), own.second + (vector < of_q ? 0 : more)};
        };
        norm.team.each_held(vectors, [&](int k, int vector) { add(vector, held[k]); });
        norm.team.each_from(HELD, vectors, [&](int64_t vector) { add(vector, load(row, vector)); });
        return norm.team.sum(own);
    }
    DEVICE Pair<Real> over_ranks(const Call &call, int64_t index, Pair<Real> own) {
        const int other = norm.team.thread;
        if (other >= call.peers.ranks) {
            own = {};
        } else if (other != call.peers.rank) {
            if constexpr (sizeof(Real) == 4)
                own = bits_as<Pair<Real>>(call.swap(other, index, 0, bits_as<uint64_t>(own)));
            else
                own = {bits_as<Real>(call.swap(other, index, 0, bits_as<uint64_t>(own.first))),
                       bits_as<Real>(call.swap(other, index, 1, bits_as<uint64_t>(own.second)))};
        }
        return norm.team.sum(own);
    }
    DEVICE void scale(int64_t row, Pair<Real> squares) const {
        const collective_work &work = norm.work;
        const Real for_q =
            norm.factor_for(squares.first, work.tensors[QK_IN].width * work.peers.ranks);
        const Real for_k =
            norm.factor_for(squares.second, work.tensors[QK_IN + 1].width * work.peers.ranks);
        const auto store = [&](int64_t vector, Vector numbers) {
            const bool is_k = vector >= of_q;
            norm.tensors.store(
                QK_OUT + is_k, row, column(vector),
                norm.scaled(numbers, is_k ? for_k : for_q, QK_WEIGHT + is_k, column(vector)));
        };
        norm.team.each_held(vectors, [&](int k, int vector) { store(vector, held[k]); });
        norm.team.each_from(HELD, vectors,
                            [&](int64_t vector) { store(vector, load(row, vector)); });
    }
};

/* Around NCCL it runs twice, with the sums on the first stage, and the herald has nothing to do. */
template <class T, bool STRIDED>
KERNEL qk_norm(const __grid_constant__ Argument<STRIDED> argument) {
    using Sums = Pair<typename Numbers<T>::Real>;
    const collective_work &work = work_in(argument);
    begin_kernel(work.peers);
    Token<T, STRIDED> token{{work}};
    const Team &team = token.norm.team;
    const int first = block_index() * team.count + team.index;
    if (first >= 0 && first < work.count)
        token.fetch(work.first + first);
    Call call{work.peers};
    if (work.phase == WHOLE ? !call.enter(work.signature) : block_index() < 0)
        return;
    Sums *staged = reinterpret_cast<Sums *>(work.peers.stages[0]);
    each_row(work, team, block_index(), block_count(), [&](int64_t row) {
        if (row != first)
            token.fetch(work.first + row);
        Sums sums = work.phase == AFTER ? staged[row] : token.squares(work.first + row);
        if (work.phase == WHOLE)
            sums = token.over_ranks(call, row, sums);
        if (work.phase != BEFORE)
            token.scale(work.first + row, sums);
        else if (team.thread == 0)
            staged[row] = sums;
    });
}

} // namespace

const void *find_norm_kernel(kernel kernel, opdock_type type, bool strided) {
    return find_for_float(type, strided, [&](auto element, auto is_strided) -> const void * {
        using T = decltype(element);
        constexpr bool STRIDED = decltype(is_strided)::value;
        switch (kernel) {
        case PUSH_NORM: return address_of(push_norm<T, STRIDED>);
        case TWO_SHOT_NORM: return address_of(two_shot_norm<T, STRIDED>);
        case LOCAL_NORM: return address_of(local_norm<T, STRIDED>);
        case QK_NORM: return address_of(qk_norm<T, STRIDED>);
        default: return nullptr;
        }
    });
}
