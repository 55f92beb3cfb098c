/* How the kernels of different ranks meet.
 *
 * Each grid takes its number from a counter on the device, so a graph can replay it. Its first
 * block, the herald, tells the others' heralds that number and the call's signature, and ends when
 * it has heard theirs. So no rank is ever two grids ahead, and two sets of buffers, taken by
 * parity, suffice for any mix of kernels. The other blocks never wait for the herald, and talk only
 * to the same block of each rank, so a grid may run as several launches: see residency.c.
 *
 * No wait is endless: it ends at the timeout, or when any rank has a fault. */
#pragma once

#include "tensors.cuh"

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
    static constexpr uint32_t QUICK_POLLS = 256;
    uint32_t polls = 0;
    uint64_t start = 0;

    DEVICE bool is_due() {
        return ++polls % QUICK_POLLS == 0;
    }
    /* Only the herald asks the host, which is slow. */
    DEVICE bool goes_on(const peers &peers, int awaited, bool asks_host = false) {
        const uint64_t now = mov_globaltimer();
        uint64_t fault = ld_relaxed_sys(&peers.controls[peers.rank]->fault);
        if (!fault && asks_host && start)
            fault = ld_relaxed_sys(&peers.notices->fault);
        start = start && start <= now ? start : now;
        if (!fault && now - start > peers.timeout_ns)
            fault = OPDOCK_FAULT(OPDOCK_LATE, awaited, peers.rank);
        if (fault)
            give_up(peers, fault);
        return !fault;
    }
    DEVICE bool lasts(const peers &peers, int awaited, bool asks_host = false) {
        return !is_due() || goes_on(peers, awaited, asks_host);
    }
};

/* The blocks that work are numbered from 0, and the herald's is -1. */
DEVICE int block_index(const collective_work &work) {
    return static_cast<int>(blockIdx.x) + work.first_block;
}

struct Call {
    /* As 64 bits it is NaN in every floating type, and so it still is without the sign. */
    static constexpr uint64_t EMPTY = ~uint64_t{0};

    const collective_work &work;
    const struct peers &peers = work.peers;
    uint64_t ticket = 0; /* the grid's number, and the barriers that it has passed */
    uint64_t fault = 0;

    DEVICE bool is_herald() const {
        return block_index(work) < 0;
    }

    DEVICE int parity() const {
        return ticket >> STEP_BITS & 1;
    }

    /* Waits for the stream's previous kernel, and asks for the ticket. The blocks' shares add up to
     * one grid, so all get the same number. Until `enter`, the block may load its inputs. */
    DEVICE void arrive() {
        control *own = peers.controls[peers.rank];
        const uint64_t share = !is_herald() ? 1 : (1 << STEP_BITS) - work.blocks;
        await_previous_kernel();
        if (threadIdx.x == 0) {
            ticket = atom_relaxed_gpu_add(&own->arrivals, share);
            fault = ld_relaxed_sys(&own->fault);
        }
        if (peers.alone) /* else the next kernel would hold multiprocessors that a rank needs */
            admit_next_kernel();
    }

    /* For a whole block. False for the herald's, and after a fault. */
    DEVICE bool enter(uint64_t signature) {
        __shared__ uint64_t entered;
        if (threadIdx.x == 0)
            entered = fault ? 0 : ((ticket >> STEP_BITS) + 1) << STEP_BITS;
        if (fault)
            st_relaxed_sys(&peers.notices->fault, fault);
        __syncthreads();
        ticket = entered;
        if (ticket && is_herald() && is_envoy())
            herald(signature, threadIdx.x);
        return ticket && !is_herald();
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
                 came && ld_acquire_sys(&own->flags[block_index(work)][threadIdx.x]) < ticket;)
                came = patience.lasts(peers, threadIdx.x);
        return __syncthreads_and(came);
    }

    /* After it, the block sees what the same block of each rank wrote before. False on a fault. */
    DEVICE bool barrier() {
        ticket++;
        __syncthreads();
        if (is_envoy())
            st_release_sys(&peers.controls[threadIdx.x]->flags[block_index(work)][peers.rank],
                           ticket);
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

    /* Senders alternate by a warp's vectors, so they lie at constant offsets from each other. */
    DEVICE Vector *inbox(int receiver, int sender, int index) const {
        const unsigned group = (parity() * peers.inbox_vectors + index) / 32U;
        return reinterpret_cast<Vector *>(peers.controls[receiver] + 1) +
               ((group * peers.ranks + sender) * 32 + index % 32U);
    }

    static DEVICE uint64_t filled(uint64_t word) {
        return word == EMPTY ? EMPTY >> 1 : word;
    }

    /* Of up to MOST ranks. */
    template <int MOST, class Visit> DEVICE void each_other_of(Visit visit) const {
        EACH (rank, MOST)
            if (peers.others >> rank & 1)
                visit(rank);
    }

    DEVICE void send(int index, Vector own) const {
        own = {filled(own.low), filled(own.high)};
        const auto give = [&](int rank) { st_relaxed_sys_v2(inbox(rank, peers.rank, index), own); };
        peers.ranks <= 2 ? each_other_of<2>(give) : each_other_of<RANKS>(give);
    }

    template <class T, int MOST> DEVICE Vector receive_from(int index, Vector own) const {
        Vector *const first = inbox(peers.rank, 0, index);
        Vector terms[MOST];
        EACH (rank, MOST)
            terms[rank] = {filled(own.low), filled(own.high)};
        const auto lacks = [&](int rank) {
            return (terms[rank].low == EMPTY) | (terms[rank].high == EMPTY);
        };
        const auto awaited = [&] {
            int last = 0;
            EACH (rank, MOST)
                last = lacks(rank) ? rank : last;
            return last;
        };
        for (Patience patience;;) {
            each_other_of<MOST>(
                [&](int rank) { terms[rank] = ld_relaxed_sys_v2(first + 32 * rank); });
            bool lacking = false;
            EACH (rank, MOST)
                lacking |= lacks(rank);
            if (!lacking)
                break;
            if (patience.is_due() && !patience.goes_on(peers, awaited()))
                return own;
        }
        each_other_of<MOST>([&](int rank) { st_v2(first + 32 * rank, {EMPTY, EMPTY}); });
        auto sum = Numbers<T>::zeros();
        sum.add(terms, peers.ranks);
        return sum.packed();
    }

    /* A call's time is mostly that of one warp's instructions, so few ranks get shorter code. */
    template <class T> DEVICE Vector receive(int index, Vector own) const {
        return peers.ranks <= 2   ? receive_from<T, 2>(index, own)
               : peers.ranks <= 4 ? receive_from<T, 4>(index, own)
                                  : receive_from<T, RANKS>(index, own);
    }

    /* The same for one number, in a word of its own. */
    template <class Real> using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

    template <class Real> static DEVICE void post(uint64_t *word, Real number) {
        st_relaxed_sys(word, filled(bits_as<Bits<Real>>(number)));
    }

    template <class Real> DEVICE Real collect(uint64_t *word, int sender) const {
        uint64_t got;
        for (Patience patience;
             (got = ld_relaxed_sys(word)) == EMPTY && patience.lasts(peers, sender);) {
        }
        *word = EMPTY;
        return bits_as<Real>(static_cast<Bits<Real>>(got));
    }
};
