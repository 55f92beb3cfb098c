/* sample. A cluster of blocks takes a row, and each keeps its slice in shared memory, so the logits
 * are read once. The options are read on the device, and so the choice between the two ways to draw
 * is made there: shortlist.cuh for a small top_k, and cuts.cuh for all else. Where the host knows
 * that top_k is small, it leaves the logits in place. */
#include "cuts.cuh"
#include "shortlist.cuh"

namespace {

template <class T>
__global__ void __launch_bounds__(SAMPLE_THREADS, 2)
    sample(const __grid_constant__ sample_args args) {
    const Slice<T> slice{args};
    Header &header = slice.header;
    if (threadIdx.x == 0)
        header.candidates = header.finder_count = 0;
    await_previous_kernel(args);
    admit_next_kernel();
    Options::prefetch(args, slice.row);
    const float own_best = slice.load(!args.copies_late);
    const Options options(args, slice.row);

    const float warp_best = warp_max(own_best);
    header.thread_best[threadIdx.x] = own_best;
    if (lane() == 0)
        header.warp_best[slice.warp] = warp_best;
    __syncthreads();
    const float slice_best = warp_max(header.warp_best[lane() % SAMPLE_WARPS]);
    if (threadIdx.x == 0)
        header.best = slice_best;
    const bool short_k = options.top_k && options.top_k <= MAX_SHORT_K;
    if (short_k)
        fold_into_groups(header);
    else
        slice.prefetch_next_wave();
    if (!options.top_k && options.top_p < 1)
        weigh_slice(slice, options, slice_best);
    slice.sync_parts();

    const float best = warp_max(slice.of_part(header.best, lane() & (slice.parts - 1)));
    if (best == NONE) {
        if (slice.part == 0 && threadIdx.x == 0)
            slice.draw(0);
        return slice.leave();
    }
    if (short_k && Shortlist<T>{slice, options}.draw(best))
        return;
    if (args.copies_late)
        slice.load(true);
    Cuts<T>{slice, options, best}.draw();
}

} // namespace

const void *sample_kernel(opdock_type type) {
    return with_float_type(type, [](auto element) {
        return reinterpret_cast<const void *>(&sample<decltype(element)>);
    });
}
