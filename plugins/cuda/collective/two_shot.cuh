/* The two-shot all-reduce. A block takes a round of vectors at a time, in three steps: it puts them
 * on its rank's stage; it sums its rank's share of them over all stages, and writes the sums back
 * to each; and it takes the round from its stage. Three rounds are under way, so each costs one
 * barrier, and they reuse two slots, which stay in L2. */
#pragma once

#include "call.cuh"

template <class T> struct ByLoads {
    static DEVICE void reduce(const Call &call, int64_t index) {
        const Vector sum = call.sum_of_stages<T, MAX_RANKS / 2>(index);
        const auto give = [&](int rank) {
            st_v2(call.stage(call.peers.stages[rank]) + index, sum);
        };
        call.each_other(give);
        give(call.peers.rank);
    }
    static DEVICE bool barrier(Call &call) {
        return call.barrier();
    }
};

#if __CUDA_ARCH__ >= 900
/* The switch adds, in an order of its own. */
template <class T> struct ByMulticast {
    static DEVICE void reduce(const Call &call, int64_t index) {
        Vector *all = call.stage(call.peers.multicast) + index;
        multimem_st_v4(all, std::is_same_v<T, float>    ? multimem_ld_reduce_add_f32(all)
                            : std::is_same_v<T, __half> ? multimem_ld_reduce_add_f16(all)
                                                        : multimem_ld_reduce_add_bf16(all));
    }
    static DEVICE bool barrier(Call &call) {
        const peers &peers = call.peers;
        control *all = reinterpret_cast<control *>(peers.multicast) - 1;
        call.ticket++;
        fence_proxy_alias();
        __syncthreads();
        if (threadIdx.x == 0)
            multimem_red_release_sys_max(&all->flags[block_index(call.args)][peers.rank],
                                         call.ticket);
        const bool came =
            call.await_flags(reinterpret_cast<control *>(peers.stages[peers.rank]) - 1);
        fence_proxy_alias();
        return came;
    }
};
#endif

/* Items are vectors or rows. `ends` has put and take(slot, first item, items), in which a thread
 * has the same vectors. */
template <class By, class Ends>
DEVICE void two_shots(const collective_args &args, Call &call, int item_vectors, Ends &ends) {
    const int64_t own_first = int64_t{block_index(args)} * args.round;
    const int64_t pace = int64_t{args.blocks} * args.round;
    const int slot_vectors = args.round * item_vectors;
    Vector *stage = call.stage(args.peers.stages[args.peers.rank]);
    const auto items_at = [&](int64_t first) {
        return first < 0 ? 0
                         : static_cast<int>(
                               max(min(args.count - first, int64_t{args.round}), int64_t{0}));
    };
    int slot = 2 * block_index(args);
    for (int64_t first = own_first;; first += pace, slot ^= 1) {
        const int64_t at = int64_t{slot} * slot_vectors;
        const int summed = items_at(first - pace) * item_vectors;
        ends.take(stage + at, args.first + first - 2 * pace, items_at(first - 2 * pace));
        if (!items_at(first) && !summed)
            return;
        ends.put(stage + at, args.first + first, items_at(first));
        const int share = ((summed + args.peers.ranks - 1) / args.peers.ranks + 7) / 8 * 8;
        const int end = min(summed, (args.peers.rank + 1) * share);
        for (int i = args.peers.rank * share + threadIdx.x; i < end; i += blockDim.x)
            By::reduce(call, int64_t{slot ^ 1} * slot_vectors + i);
        if (!By::barrier(call))
            return;
    }
}
