/* The kernel of warps.cuh for many rows. Two strips to a warp halve the reads of shared memory,
 * where their sums fit in registers. */
#include "entries.cuh"
#include "plugin.h"
#include "recompute.cuh"
#include "warps.cuh"

namespace {

template <class B> DEVICE int row_index(const B &block, int strip, int half) {
    return block.first_row + B::strip_index(strip) * STRIP + own_row(half);
}

/* Writes partial results, or results in f32. Returns false if one of the latter is not finite. */
template <class B> DEVICE bool put_floats(const B &block, int part) {
    bool finite = true;
    EACH (strip, B::STRIPS)
        EACH (half, 2)
            finite &= block.softmax[strip].template put_floats<B::WIDTH, false>(
                block.head, row_index(block, strip, half), part, block.sums[strip], half);
    return __all_sync(~0U, finite);
}

/* By way of the warp's rows of Q, so that each store is a whole chunk. */
template <class B> DEVICE bool put_halves(const B &block) {
    const attention_args &args = block.args;
    const Head<int> &head = block.head;
    const auto rows = block.own_rows();
    bool finite = true;
    EACH (strip, B::STRIPS) {
        float shares[2];
        Operand<B::WIDTH> results;
        EACH (half, 2) {
            const int index = row_index(block, strip, half);
            shares[half] = block.softmax[strip].share(args, head.row(min(index, head.rows() - 1)),
                                                      index < head.rows(), half);
        }
        finite &= round_results<typename B::T, B::WIDTH>(results, block.sums[strip], shares);
        EACH (j, B::WIDTH / CHUNK)
            EACH (half, 2)
                store_at(rows.tile + chunk_offset<B::ROWS>(strip * STRIP + own_row(half), j) +
                             2 * own_column(),
                         results[j / 2][j % 2 * 2 + half]);
    }
    __syncwarp();
    const LineStarts starts = block.row_starts(args.out, args.plan.out);
    const int64_t step = args.plan.out.column;
    const int count = rows.count(static_cast<int>(args.plan.value_depth));
#pragma unroll 1
    for (int line = rows.first(); line < B::WARP_ROWS; line += rows.AT_ONCE) {
        char *start = const_cast<char *>(starts.of(line, 0));
        char *to = start + rows.chunk() * CHUNK * step;
        const char *from = rows.tile + chunk_offset<B::ROWS>(line, rows.chunk());
        if (start && args.aligned_out && count == CHUNK)
            store_at(to, load_at<uint4>(from));
        else if (start)
#pragma unroll 1
            for (int i = 0; i < count; i++)
                store_at(to + i * step, load_at<uint16_t>(from + 2 * i));
    }
    return __all_sync(~0U, finite);
}

/* A plain call copies every tensor as it is, from no pages, and has no softcap. */
bool is_plain(const attention_args &args) {
    const opdock_attention_plan &plan = args.plan;
    return plan.k_type == plan.type && plan.v_type == plan.type && plan.type != OPDOCK_F32 &&
           args.aligned_q && args.aligned_k && args.aligned_v &&
           (plan.depth | plan.value_depth) % CHUNK == 0 && !plan.paged && !args.capped;
}

/* Tells the compiler so. The code that such a call skips would cost it a fifth of its speed. */
template <class T> DEVICE attention_args as_plain(attention_args args) {
    opdock_attention_plan &plan = args.plan;
    plan.type = plan.k_type = plan.v_type = TYPE_OF<T>;
    plan.depth = plan.depth / CHUNK * CHUNK;
    plan.value_depth = plan.value_depth / CHUNK * CHUNK;
    plan.page_size = 0;
    plan.softcap = 0;
    args.aligned_q = args.aligned_k = args.aligned_v = true;
    plan.paged = args.v_skewed = args.fp8_tiles = args.capped = false;
    return args;
}

template <class B> DEVICE void attend_block(const attention_args &args) {
    const auto blocks = static_cast<uint32_t>(args.cut.blocks);
    const auto parts = static_cast<uint32_t>(args.cut.parts);
    const int part = blockIdx.x / blocks % parts;
    await_previous_kernel();
    admit_next_kernel();
    const auto place =
        place_block<int>(args, blockIdx.x / blocks / parts, blockIdx.x % blocks, B::ROWS);
    if (place.block < 0)
        return;
    const Head<int> head(args, place.batch, place.key_head);
    B block{args, dynamic_shared(), head, place.block * B::ROWS};
    block.start(parts);
    block.attend_all(part);
    if (args.partials || args.plan.type == OPDOCK_F32 ? put_floats(block, part) : put_halves(block))
        return;
    const int first = block.first_row + B::strip_index(0) * STRIP;
#pragma unroll 1
    for (int row = first; row < min(first + B::WARP_ROWS, head.rows()); row++)
        recompute_row(head, head.row(row), 0, args.plan.value_depth);
}

template <class B, bool PLAIN>
__global__ void __launch_bounds__(B::THREADS) mma(const __grid_constant__ attention_args args) {
    if constexpr (PLAIN)
        attend_block<B>(as_plain<typename B::T>(args));
    else
        attend_block<B>(args);
}

template <class T, int WIDTH, int WARPS, int STRIPS>
attention_kernel kernel_of(const attention_args *args) {
    using B = Warps<T, WIDTH, WARPS, STRIPS>;
    constexpr bool HAS_PLAIN = STRIPS > 1;
    return {reinterpret_cast<const void *>(is_plain(*args) ? &mma<B, HAS_PLAIN> : &mma<B, false>),
            B::ROWS,
            WIDTH,
            KEYS,
            B::THREADS,
            B::shared_bytes(*args),
            2};
}

} // namespace

/* In 99 KiB, the widest tiles leave room for a mask only with half the rows. */
attention_kernel mma_kernel_for(const attention_args *args, const opdock_job *job) {
    return with_width(args, [&](auto element, auto width) {
        using T = decltype(element);
        constexpr int WIDTH = decltype(width)::value;
        if constexpr (WIDTH <= 128) {
            return kernel_of<T, WIDTH, 4, 2>(args);
        } else {
            const attention_kernel whole = kernel_of<T, WIDTH, 4, 1>(args);
            return whole.shared_bytes <= block_shared_limit(job) ? whole
                                                                 : kernel_of<T, WIDTH, 2, 1>(args);
        }
    });
}
