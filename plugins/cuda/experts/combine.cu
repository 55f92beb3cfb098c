/* The end of moe: sums each token's results by their weights, in the order of its slots. */
#include "groups.cuh"
#include "vectors.h"

namespace {

template <class T, int PACK>
__global__ void __launch_bounds__(COMBINE_THREADS)
    combine(const __grid_constant__ combine_args args) {
    using Real = RealFor<T>;
    const int64_t item = int64_t{blockIdx.x} * COMBINE_THREADS + threadIdx.x;
    const int64_t token = item / args.packs, pack = item - token * args.packs;
    const auto *results = reinterpret_cast<const Pack<T, PACK> *>(args.results) +
                          token * args.slots * args.packs + pack;
    admit_next_kernel();
    await_previous_kernel(args);
    if (token >= args.tokens)
        return;
    constexpr int BATCH = 8;
    Pack<Real, PACK> sum = {};
    for (int64_t start = 0; start < args.slots; start += BATCH) {
        /* Lanes do not share these loads, as a warp may span tokens. */
        Pack<T, PACK> loaded[BATCH];
        int64_t ids[BATCH];
        EACH (i, BATCH) {
            const int64_t slot = min(start + i, args.slots - 1);
            loaded[i] = results[slot * args.packs];
            ids[i] = load_index(element_of(args.ids, token, slot), args.ids.type);
        }
        const auto weights = with_float_element(args.weights.type, [&](auto element) {
            Pack<Real, BATCH> all;
            EACH (i, BATCH)
                all.at[i] = number_at<decltype(element)>(
                    element_of(args.weights, token, min(start + i, args.slots - 1)));
            return all;
        });
        EACH (i, BATCH)
            if (start + i < args.slots && ids[i] >= 0 && ids[i] < args.experts)
                EACH (j, PACK)
                    sum.at[j] += weights.at[i] * static_cast<Real>(loaded[i].at[j]);
    }
    store_at(args.out + token * args.row_stride + pack * PACK * args.column_stride,
             converted<T>(sum));
}

} // namespace

const void *combine_kernel(opdock_type type, bool wide) {
    return with_float_type(type, [wide](auto element) {
        using T = decltype(element);
        return wide ? reinterpret_cast<const void *>(&combine<T, COMBINE_PACK_BYTES / sizeof(T)>)
                    : reinterpret_cast<const void *>(&combine<T, 1>);
    });
}
