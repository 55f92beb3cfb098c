/* How the kernels of different ranks meet.
 *
 * Each launch takes its number from a counter on the device, so a graph can replay it. Block 0, the
 * herald, tells the others' heralds that number and the call's signature, and ends when it has
 * heard theirs. So no rank is ever two launches ahead, and two sets of buffers, taken by parity,
 * suffice for any mix of kernels. The other blocks never wait for the herald, and talk only to the
 * same block of each rank.
 *
 * No wait is endless: it ends at the timeout, or when any rank has a fault. */
#pragma once

#include "vectors.cuh"

/* Keeps the first fault, and tells the host and the other ranks. */
DEVICE void give_up(const peers &peers, uint64_t fault) {
    const uint64_t earlier = atom_relaxed_gpu_cas(&peers.controls[peers.rank]->fault, 0, fault);
    st_relaxed_sys(&peers.notices->fault, earlier ? earlier : fault);
#pragma unroll 1
    for (int rank = 0; rank < peers.ranks && !earlier; rank++)
        if (!ld_relaxed_sys(&peers.controls[rank]->fault))
            st_relaxed_sys(&peers.controls[rank]->fault, fault);
}

/* Of one wait. */
struct Patience {
    static constexpr uint32_t QUICK_POLLS = 64;
    uint32_t polls = 0;
    uint64_t start = 0;

    /* Only the herald asks the host, as that is slow. */
    DEVICE bool lasts(const peers &peers, int awaited, bool asks_host = false) {
        if (++polls % QUICK_POLLS)
            return true;
        const uint64_t now = mov_globaltimer();
        uint64_t fault = ld_relaxed_sys(&peers.controls[peers.rank]->fault);
        start = start && start <= now ? start : now;
        if (!fault && asks_host && polls > 16 * QUICK_POLLS)
            fault = ld_relaxed_sys(&peers.notices->fault);
        if (!fault && now - start > peers.timeout_ns)
            fault = OPDOCK_FAULT(OPDOCK_LATE, awaited, peers.rank);
        if (fault)
            give_up(peers, fault);
        return !fault;
    }
};

/* The blocks that work are numbered from 0, and the herald's is -1. */
DEVICE int block_index() {
    return static_cast<int>(blockIdx.x) - 1;
}

DEVICE int block_count() {
    return static_cast<int>(gridDim.x) - 1;
}

/* A kernel that started early would hold multiprocessors that another rank here needs. */
DEVICE void begin_kernel(const peers &peers) {
    await_previous_kernel();
    if (peers.alone)
        admit_next_kernel();
}

struct Call {
    /* As 64 bits it is NaN in every floating type, and so it still is without the sign. */
    static constexpr uint64_t EMPTY = ~uint64_t{0};

    const struct peers &peers;
    uint64_t ticket = 0; /* the launch's number, and the barriers that it has passed */

    DEVICE int parity() const {
        return ticket >> STEP_BITS & 1;
    }

    /* For a whole block. False for the herald's, and after a fault. */
    DEVICE bool enter(uint64_t signature) {
        __shared__ uint64_t entered;
        if (threadIdx.x == 0) {
            control *own = peers.controls[peers.rank];
            const uint64_t share = blockIdx.x ? 1 : (1 << STEP_BITS) - block_count();
            const uint64_t before = atom_relaxed_gpu_add(&own->arrivals, share);
            const uint64_t fault = ld_relaxed_sys(&own->fault);
            entered = fault ? 0 : ((before >> STEP_BITS) + 1) << STEP_BITS;
            if (fault)
                st_relaxed_sys(&peers.notices->fault, fault);
        }
        __syncthreads();
        ticket = entered;
        if (ticket && blockIdx.x == 0 && is_envoy())
            herald(signature, threadIdx.x);
        return ticket && blockIdx.x;
    }

    /* Whether this thread speaks to the rank of its number. */
    DEVICE bool is_envoy() const {
        return threadIdx.x < peers.ranks && threadIdx.x != peers.rank;
    }

    DEVICE void herald(uint64_t signature, int other) const {
        const uint64_t own = signature << 16 | static_cast<uint16_t>(ticket >> STEP_BITS);
        const uint64_t *theirs = &peers.controls[peers.rank]->heralds[parity()][other];
        st_relaxed_sys(&peers.controls[other]->heralds[parity()][peers.rank], own);
        uint64_t heard;
        for (Patience patience; static_cast<uint16_t>((heard = ld_relaxed_sys(theirs)) ^ own);)
            if (!patience.lasts(peers, other, true))
                return;
        if (heard != own)
            give_up(peers, OPDOCK_FAULT(OPDOCK_DIFFERENT, other, peers.rank));
    }

    /* ---- Stages, between flags ---- */

    DEVICE Vector *stage(const char *whole) const {
        return reinterpret_cast<Vector *>(const_cast<char *>(whole)) +
               parity() * peers.stage_vectors;
    }

    DEVICE bool await_flags(const control *own) const {
        bool came = true;
        if (is_envoy())
            for (Patience patience;
                 came && ld_acquire_sys(&own->flags[block_index()][threadIdx.x]) < ticket;)
                came = patience.lasts(peers, threadIdx.x);
        return __syncthreads_and(came);
    }

    /* After it, the block sees what the same block of each rank wrote before. False on a fault. */
    DEVICE bool barrier() {
        ticket++;
        __syncthreads();
        if (is_envoy())
            st_release_sys(&peers.controls[threadIdx.x]->flags[block_index()][peers.rank], ticket);
        return await_flags(peers.controls[peers.rank]);
    }

    /* In rank order, with the loads of BATCH ranks under way at once. */
    template <class T, int BATCH> DEVICE Vector sum_of_stages(int64_t index) const {
        auto sum = Numbers<T>::zeros();
#pragma unroll 1
        for (int first = 0; first < peers.ranks; first += BATCH) {
            Vector terms[BATCH] = {};
            EACH (i, BATCH)
                if (first + i < peers.ranks)
                    terms[i] = ld_v2(stage(peers.stages[first + i]) + index);
            sum.add(terms, peers.ranks - first);
        }
        return sum.packed();
    }

    /* From the next rank on, so that they do not all write to one at once. */
    template <class Visit> DEVICE void each_other(Visit visit) const {
#pragma unroll 1
        for (int rank = peers.rank + 1; rank < peers.rank + peers.ranks; rank++)
            visit(rank < peers.ranks ? rank : rank - peers.ranks);
    }

    /* ---- Inboxes, for floats: the data's arrival is the signal, and its reader empties it ---- */

    DEVICE Vector *inbox(int receiver, int sender, int64_t index) const {
        return reinterpret_cast<Vector *>(peers.controls[receiver] + 1) +
               (parity() * peers.ranks + sender) * peers.inbox_vectors + index;
    }

    static DEVICE uint64_t filled(uint64_t word) {
        return word == EMPTY ? EMPTY >> 1 : word;
    }

    DEVICE void send(int64_t index, Vector own) const {
        own = {filled(own.low), filled(own.high)};
        each_other([&](int rank) { st_relaxed_sys_v2(inbox(rank, peers.rank, index), own); });
    }

    template <class T> DEVICE Vector receive(int64_t index, Vector own) const {
        Vector terms[RANKS];
        for (Patience patience;;) {
            EACH (rank, RANKS) {
                terms[rank] = {filled(own.low), filled(own.high)};
                if (rank < peers.ranks && rank != peers.rank)
                    terms[rank] = ld_relaxed_sys_v2(inbox(peers.rank, rank, index));
            }
            int awaited = -1;
            EACH (rank, RANKS)
                awaited = terms[rank].low == EMPTY || terms[rank].high == EMPTY ? rank : awaited;
            if (awaited < 0 || !patience.lasts(peers, awaited))
                break;
        }
        auto sum = Numbers<T>::zeros();
        sum.add(terms, peers.ranks);
        each_other([&](int rank) { st_v2(inbox(peers.rank, rank, index), {EMPTY, EMPTY}); });
        return sum.packed();
    }

    /* Gives one of a vector's two words to one rank, and returns that rank's. */
    DEVICE uint64_t swap(int other, int64_t index, int word, uint64_t own) const {
        uint64_t *theirs = &inbox(peers.rank, other, index)->low + word;
        st_relaxed_sys(&inbox(other, peers.rank, index)->low + word, filled(own));
        uint64_t got;
        for (Patience patience;
             (got = ld_relaxed_sys(theirs)) == EMPTY && patience.lasts(peers, other);) {
        }
        *theirs = EMPTY;
        return got;
    }
};
