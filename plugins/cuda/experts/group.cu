/* Groups pairs by expert, with a counting sort in one block. Atomics leave each expert's pairs in
 * any order, which changes no result, as a product treats every token of a pass alike. */
#include "groups.cuh"
#include "instructions.cuh"

namespace {

/* Turns each count into its expert's first place, and lists the passes. One warp does that, and
 * returns how many there are. An expert's passes are of even length. */
DEVICE int list_passes(const group_args &args, int *counts) {
    int places = 0, passes = 0;
    for (int start = 0; start <= args.groups.experts; start += 32) {
        const int bin = start + lane(), count = bin <= args.groups.experts ? counts[bin] : 0;
        const int own_passes = (count + args.pass_pairs - 1) / args.pass_pairs;
        const int end = places + warp_running_sum(count);
        const int passes_end = passes + warp_running_sum(own_passes);
        for (int left = own_passes, first = end - count; left > 0; left--) {
            const int length = (end - first) / left;
            args.groups.passes[passes_end - left] = {bin - 1, first, length, 0};
            first += length;
        }
        if (bin <= args.groups.experts)
            counts[bin] = end - count;
        places = __shfl_sync(~0U, end, 31);
        passes = __shfl_sync(~0U, passes_end, 31);
    }
    return passes;
}

__global__ void __launch_bounds__(GROUP_THREADS) group(const __grid_constant__ group_args args) {
    int *counts = reinterpret_cast<int *>(dynamic_shared()); /* that of -1 comes first */
    const auto each_pair = [&](auto visit) {
        constexpr int BATCH = 8;
        for (int start = threadIdx.x; start < args.pairs; start += BATCH * GROUP_THREADS) {
            int experts[BATCH];
            EACH (i, BATCH)
                if (start + i * GROUP_THREADS < args.pairs)
                    experts[i] = expert_of(args.groups, start + i * GROUP_THREADS);
            EACH (i, BATCH)
                if (start + i * GROUP_THREADS < args.pairs)
                    visit(start + i * GROUP_THREADS, atomicAdd(&counts[experts[i] + 1], 1));
        }
    };
    for (int bin = threadIdx.x; bin <= args.groups.experts; bin += GROUP_THREADS)
        counts[bin] = 0;
    __syncthreads();
    admit_next_kernel();
    await_previous_kernel();
    each_pair([](int, int) {});
    __syncthreads();
    if (threadIdx.x < 32)
        for (int pass = list_passes(args, counts) + lane(); pass < args.passes; pass += 32)
            args.groups.passes[pass] = {};
    __syncthreads();
    each_pair([&](int pair, int place) { args.groups.order[place] = pair; });
}

} // namespace

const void *group_kernel() {
    return reinterpret_cast<const void *>(&group);
}
