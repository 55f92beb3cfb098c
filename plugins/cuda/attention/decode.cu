/* The kernel of warps.cuh for few rows, where reading K and V is all the cost.
 *
 * A block has one strip of rows. Its warps take the tiles of keys by turns, each at its own pace
 * and with its own shared memory, and then merge what they made. Where several blocks share a
 * strip, they leave partial results for a second kernel. */
#include "decode_merge.cuh"
#include "decode_parts.cuh"
#include "decode_prefetch.cuh"
#include "warps.cuh"

namespace {

/* A kernel gets ready before it waits, unless its share of the work follows from a tensor. */
DEVICE void await_if(bool now, const decode_args &decode) {
    if (now) {
        await_previous_kernel(decode);
        admit_next_kernel();
    }
}

/* Puts the first `rows` of a warp's strip in place of its tiles. */
template <class W> DEVICE void hand_over(const W &warp, int rows) {
    EACH (half, 2) {
        const float total = warp.softmax[0].whole(half);
        auto &to = reinterpret_cast<PartialRow<W::WIDTH> *>(warp.shared)[own_row(half)];
        if (own_row(half) >= rows)
            continue;
        if (own_column() == 0)
            to.max_and_total = {warp.softmax[0].row_max[half], total};
        EACH (j, W::WIDTH / CHUNK)
            EACH (i, 2)
                reinterpret_cast<float *>(to.sums)[feature_of<W::FP8>(j, i)] =
                    warp.sums[0][j][2 * half + i];
    }
}

/* A row's parts are adjacent, so that their loads need no addresses of their own. */
template <int WIDTH>
DEVICE PartialRow<WIDTH> *partials_of(const decode_args &decode, int first_slot, int parts,
                                      int row) {
    return static_cast<PartialRow<WIDTH> *>(decode.base.partials) +
           int64_t{first_slot} * decode.unit_rows + row * parts;
}

template <class W>
__global__ void __launch_bounds__(32 * DECODE_MAX_WARPS, 1)
    decode_attention(const __grid_constant__ decode_args decode) {
    using Partial = PartialRow<W::WIDTH>;
    const attention_args &args = decode.base;
    const int warps = blockDim.x / 32;
    /* The shuffle tells the compiler that it is the same in all lanes. */
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
    const int parts = decode.spare_blocks ? 1 : static_cast<int>(args.cut.parts);
    const int unit = decode.spare_blocks ? blockIdx.x : quotient(blockIdx.x, args.by_parts);
    Part part = {Unit::at(args, unit), static_cast<int>(blockIdx.x) - unit * parts, parts,
                 unit * parts};
    const bool follows_tensors = args.kv_len || args.plan.ragged;
    if (W::IS_PLAIN && blockIdx.x < decode.early_blocks)
        prefetch_tile<W::WIDTH, W::KeysAndValues::SIZE>(args, part.unit, part.index + parts * warp);
    await_if(follows_tensors, decode);
    if (decode.spare_blocks)
        part = Splitter{decode}.part_of_block(part.unit);
    const Head<int> head(args, part.unit.batch, part.unit.key_head);
    const int first_row = part.unit.strip * STRIP;
    const int rows = min(head.rows() - first_row, STRIP);
    if (part.count && rows > 0) {
        const int warp_bytes = kept(decode.warp_bytes);
        W own{args, dynamic_shared() + warp * decode.warp_bytes, head, first_row};
        own.start(part.count * warps);
        await_if(!follows_tensors, decode);
        own.attend_all(part.index + part.count * warp);
        hand_over(own, rows);
        __syncthreads();
#pragma unroll 1
        for (int row = warp; row < rows; row += warps) {
            MergedRow<W::WIDTH> merged;
            merged.template add<(W::WIDTH <= 128 ? DECODE_MAX_WARPS : 2)>(
                args, warps, [&](int other) {
                    return reinterpret_cast<const Partial *>(dynamic_shared() +
                                                             other * warp_bytes) +
                           row;
                });
            if (part.count == 1)
                merged.put(args, Destination::of(args, part.unit, first_row + row));
            else
                merged.leave(
                    partials_of<W::WIDTH>(decode, part.first_slot, part.count, row)[part.index]);
        }
    }
    if (args.plan.ragged)
        clear_padding(args);
}

template <int WIDTH>
__global__ void __launch_bounds__(32 * DECODE_ROWS, 1)
    decode_join(const __grid_constant__ decode_args decode) {
    admit_next_kernel(); /* so that it starts as the blocks of decode_attention end */
    const int row = threadIdx.x / 32;
    decode_split split = {static_cast<int>(blockIdx.x), static_cast<int>(decode.base.cut.parts)};
    const bool follows_tensors = decode.spare_blocks || decode.base.plan.ragged;
    await_if(follows_tensors, decode);
    if (decode.spare_blocks)
        split = decode.splits[blockIdx.x];
    if (!split.parts)
        return;
    const int first_slot = blockIdx.x * (decode.spare_blocks ? 2 : split.parts);
    const Unit unit = Unit::at(decode.base, split.unit);
    const Destination destination = Destination::of(decode.base, unit, unit.strip * STRIP + row);
    const PartialRow<WIDTH> *first = partials_of<WIDTH>(decode, first_slot, split.parts, row);
    await_if(!follows_tensors, decode);
    MergedRow<WIDTH> merged;
    merged.template add<(WIDTH <= 128 ? 16 : 8)>(decode.base, split.parts,
                                                 [&](int part) { return first + part; });
    merged.put(decode.base, destination);
}

template <class T, int WIDTH, bool FP8, bool PLAIN>
attention_kernel kernel_of(const attention_args *args) {
    using W = Warps<T, WIDTH, 1, 1, FP8, PLAIN>;
    static_assert(STRIP * sizeof(PartialRow<WIDTH>) <= W::Q_BYTES + W::KeysAndValues::BYTES);
    return {reinterpret_cast<const void *>(&decode_attention<W>),
            STRIP,
            WIDTH,
            KEYS,
            32,
            W::shared_bytes(*args),
            1};
}

} // namespace

attention_kernel decode_kernel_for(const attention_args *args, bool plain) {
    return with_width(args, [&](auto element, auto width) {
        using T = decltype(element);
        constexpr int WIDTH = decltype(width)::value;
        if (args->fp8_tiles)
            return plain ? kernel_of<T, WIDTH, true, true>(args)
                         : kernel_of<T, WIDTH, true, false>(args);
        return plain ? kernel_of<T, WIDTH, false, true>(args)
                     : kernel_of<T, WIDTH, false, false>(args);
    });
}

const void *decode_join_kernel(int32_t width) {
    return reinterpret_cast<const void *>(width == 64    ? &decode_join<64>
                                          : width == 128 ? &decode_join<128>
                                                         : &decode_join<MMA_MAX_HEAD_DIM>);
}
