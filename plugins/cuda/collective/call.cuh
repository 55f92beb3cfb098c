/* Synchronizes the kernels of different ranks.
 *
 * Each grid takes its sequence number from a counter on the device, so a graph can replay it. Its
 * first block, the sync block, sends that number and the call's signature to the other ranks' sync
 * blocks, and ends when it has theirs. So no rank is ever two grids ahead, and two sets of buffers,
 * chosen by parity, suffice for any mix of kernels. The worker blocks never wait for the sync
 * block, and talk only to the same block of each rank, so a grid may run as several launches: see
 * occupancy.c.
 *
 * Every wait ends at the timeout, or when any rank has a fault. */
#pragma once

#include "tensors.cuh"

/* Keeps the first fault, and tells the host and the other ranks. */
DEVICE void report_fault(const peers &peers, uint64_t fault) {
    const uint64_t earlier = atom_relaxed_gpu_cas(&peers.controls[peers.rank]->fault, 0, fault);
    st_relaxed_sys(&peers.host_status->fault, earlier ? earlier : fault);
#pragma unroll 1
    for (int rank = 0; rank < peers.ranks && !earlier; rank++)
        if (!ld_relaxed_sys(&peers.controls[rank]->fault))
            st_relaxed_sys(&peers.controls[rank]->fault, fault);
}

/* One polling loop's state. Every QUICK_POLLS polls, it checks for a fault and the timeout. */
struct SpinWait {
    static constexpr uint32_t QUICK_POLLS = 256;
    uint32_t polls = 0;
    uint64_t start = 0;

    DEVICE bool is_check_due() {
        return ++polls % QUICK_POLLS == 0;
    }
    /* Returns false if the wait must end. Only the sync block reads the host's status, which is
     * slow. */
    DEVICE bool check(const peers &peers, int awaited, bool asks_host = false) {
        const uint64_t now = mov_globaltimer();
        uint64_t fault = ld_relaxed_sys(&peers.controls[peers.rank]->fault);
        if (!fault && asks_host && start)
            fault = ld_relaxed_sys(&peers.host_status->fault);
        start = start && start <= now ? start : now;
        if (!fault && now - start > peers.timeout_ns)
            fault = OPDOCK_FAULT(OPDOCK_LATE, awaited, peers.rank);
        if (fault)
            report_fault(peers, fault);
        return !fault;
    }
    DEVICE bool keep_waiting(const peers &peers, int awaited, bool asks_host = false) {
        return !is_check_due() || check(peers, awaited, asks_host);
    }
};

/* Worker blocks are numbered from 0, and the sync block is -1. */
DEVICE int block_index(const collective_args &args) {
    return static_cast<int>(blockIdx.x) + args.first_block;
}

struct Call {
    /* As 64 bits it is NaN in every floating type, and so it still is without the sign. */
    static constexpr uint64_t EMPTY = ~uint64_t{0};

    const collective_args &args;
    const struct peers &peers = args.peers;
    uint64_t ticket = 0; /* the grid's number, and the barriers that it has passed */
    uint64_t fault = 0;

    DEVICE bool is_sync_block() const {
        return block_index(args) < 0;
    }

    DEVICE int parity() const {
        return ticket >> STEP_BITS & 1;
    }

    /* Waits for the stream's previous kernel, and asks for the ticket. The blocks' shares add up to
     * one grid, so all get the same number. Until `enter`, the block may load its inputs. */
    DEVICE void arrive() {
        control *own = peers.controls[peers.rank];
        const uint64_t share = !is_sync_block() ? 1 : (1 << STEP_BITS) - args.blocks;
        await_previous_kernel();
        if (threadIdx.x == 0) {
            ticket = atom_relaxed_gpu_add(&own->arrivals, share);
            fault = ld_relaxed_sys(&own->fault);
        }
        if (peers.alone) /* else the next kernel would hold multiprocessors that a rank needs */
            admit_next_kernel();
    }

    /* The whole block calls this. Returns false in the sync block, and after a fault. */
    DEVICE bool enter(uint64_t signature) {
        __shared__ uint64_t entered;
        if (threadIdx.x == 0)
            entered = fault ? 0 : ((ticket >> STEP_BITS) + 1) << STEP_BITS;
        if (fault)
            st_relaxed_sys(&peers.host_status->fault, fault);
        __syncthreads();
        ticket = entered;
        if (ticket && is_sync_block() && is_peer_thread())
            exchange_signature(signature, threadIdx.x);
        return ticket && !is_sync_block();
    }

    /* Whether this thread signals the rank whose number is its threadIdx.x. */
    DEVICE bool is_peer_thread() const {
        return threadIdx.x < peers.ranks && threadIdx.x != peers.rank;
    }

    DEVICE void exchange_signature(uint64_t signature, int other) const {
        const uint64_t own = signature << 16 | static_cast<uint16_t>(ticket >> STEP_BITS);
        const uint64_t *theirs = &peers.controls[peers.rank]->signatures[parity()][other];
        st_relaxed_sys(&peers.controls[other]->signatures[parity()][peers.rank], own);
        uint64_t heard;
        for (SpinWait spin; static_cast<uint16_t>((heard = ld_relaxed_sys(theirs)) ^ own);)
            if (!spin.keep_waiting(peers, other, true))
                return;
        if (heard != own)
            report_fault(peers, OPDOCK_FAULT(OPDOCK_DIFFERENT, other, peers.rank));
    }

    /* ---- Stages, between flags ---- */

    DEVICE Vector *stage(const char *whole) const {
        return reinterpret_cast<Vector *>(const_cast<char *>(whole)) +
               parity() * peers.stage_vectors;
    }

    DEVICE bool await_flags(const control *own) const {
        bool came = true;
        if (is_peer_thread())
            for (SpinWait spin;
                 came && ld_acquire_sys(&own->flags[block_index(args)][threadIdx.x]) < ticket;)
                came = spin.keep_waiting(peers, threadIdx.x);
        return __syncthreads_and(came);
    }

    /* After it, the block sees what the same block of each rank wrote before. False on a fault. */
    DEVICE bool barrier() {
        ticket++;
        __syncthreads();
        if (is_peer_thread())
            st_release_sys(&peers.controls[threadIdx.x]->flags[block_index(args)][peers.rank],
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

    /* Visits the other ranks, in a group of up to MAX. */
    template <int MAX, class Visit> DEVICE void each_other_of(Visit visit) const {
        EACH (rank, MAX)
            if (peers.others >> rank & 1)
                visit(rank);
    }

    DEVICE void send(int index, Vector own) const {
        own = {filled(own.low), filled(own.high)};
        const auto give = [&](int rank) { st_relaxed_sys_v2(inbox(rank, peers.rank, index), own); };
        peers.ranks <= 2 ? each_other_of<2>(give) : each_other_of<MAX_RANKS>(give);
    }

    template <class T, int MAX> DEVICE Vector receive_from(int index, Vector own) const {
        Vector *const first = inbox(peers.rank, 0, index);
        Vector terms[MAX];
        EACH (rank, MAX)
            terms[rank] = {filled(own.low), filled(own.high)};
        const auto lacks = [&](int rank) {
            return (terms[rank].low == EMPTY) | (terms[rank].high == EMPTY);
        };
        const auto awaited = [&] {
            int last = 0;
            EACH (rank, MAX)
                last = lacks(rank) ? rank : last;
            return last;
        };
        for (SpinWait spin;;) {
            each_other_of<MAX>(
                [&](int rank) { terms[rank] = ld_relaxed_sys_v2(first + 32 * rank); });
            bool lacking = false;
            EACH (rank, MAX)
                lacking |= lacks(rank);
            if (!lacking)
                break;
            if (spin.is_check_due() && !spin.check(peers, awaited()))
                return own;
        }
        each_other_of<MAX>([&](int rank) { st_v2(first + 32 * rank, {EMPTY, EMPTY}); });
        auto sum = Numbers<T>::zeros();
        sum.add(terms, peers.ranks);
        return sum.packed();
    }

    /* A call's time is mostly that of one warp's instructions, so few ranks get shorter code. */
    template <class T> DEVICE Vector receive(int index, Vector own) const {
        return peers.ranks <= 2   ? receive_from<T, 2>(index, own)
               : peers.ranks <= 4 ? receive_from<T, 4>(index, own)
                                  : receive_from<T, MAX_RANKS>(index, own);
    }

    /* The same for one number, in a word of its own. */
    template <class Real> using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;

    template <class Real> static DEVICE void post(uint64_t *word, Real number) {
        st_relaxed_sys(word, filled(bits_as<Bits<Real>>(number)));
    }

    template <class Real> DEVICE Real collect(uint64_t *word, int sender) const {
        uint64_t got;
        for (SpinWait spin;
             (got = ld_relaxed_sys(word)) == EMPTY && spin.keep_waiting(peers, sender);) {
        }
        *word = EMPTY;
        return bits_as<Real>(static_cast<Bits<Real>>(got));
    }
};
