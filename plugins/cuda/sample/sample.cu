/* sample. A cluster of blocks takes a row, and each keeps its slice in shared memory, so the logits
 * are read once. The options are read on the device, and so the choice between the two ways to draw
 * is made there: shortlist.cuh for a small top_k, and cuts.cuh for all else. Where the host knows
 * that top_k is small, many rows do without shared memory, so that they fit in one wave. */
#include "cuts.cuh"
#include "shortlist.cuh"

namespace {

template <class T>
__global__ void __launch_bounds__(SAMPLE_THREADS, 3)
    sample(const __grid_constant__ sample_args args) {
    const Slice slice{args};
    Header &header = slice.header;
    if (threadIdx.x == 0)
        header.candidates = 0;
    await_previous_kernel(args);
    admit_next_kernel();
    const double option = Options::load(args, slice.row);
    const float own_best = slice.load<T>(!args.copies_late);
    const Options options(args, option);
    const bool short_k = options.top_k && options.top_k <= MAX_SHORT_K;

    const float warp_best = warp_max(own_best);
    const float bound =
        short_k ? reached_by(own_best, (options.top_k - 1) / SAMPLE_WARPS + 1) : slice.NONE;
    if (lane() == 0) {
        header.warp_best[slice.warp] = warp_best;
        header.warp_bound[slice.warp] = bound;
    }
    __syncthreads();
    const float slice_best = warp_max(header.warp_best[lane() % SAMPLE_WARPS]);
    if (threadIdx.x == 0)
        header.best = slice_best;
    if (short_k)
        list_best<T>(slice, options.top_k, own_best);
    else if (!options.top_k && options.top_p < 1)
        weigh_slice(slice, options, slice_best);
    slice.sync_parts();

    const int part = lane() & (slice.parts - 1);
    const uint32_t candidates = slice.of_part(header.candidates, part);
    const float best = warp_max(slice.of_part(header.best, part));
    if (best == slice.NONE) {
        if (slice.part == 0 && threadIdx.x == 0)
            slice.draw(0);
        slice.leave();
    } else if (short_k && !__ballot_sync(~0U, candidates > MAX_CANDIDATES)) {
        draw_from_lists(slice, options, best);
    } else {
        if (args.copies_late)
            slice.load<T>(true);
        Cuts{slice, options, best}.draw();
    }
}

} // namespace

const void *sample_kernel(opdock_type type) {
    return with_float_type(type, [](auto element) {
        return reinterpret_cast<const void *>(&sample<decltype(element)>);
    });
}
