/* Shares out batch entries of different sizes on the device. Work is numbered entry by entry, and a
 * warp finds whose a number is by adding up the entries' counts, 32 at a time. */
#pragma once

#include "rows.cuh"

/* An entry has `count` pieces of work, after the `before` of earlier entries. */
template <class Count> struct Share { Count batch, before, count; };

/* The whole warp calls this, with a share that is not past the wanted one. The count is 0 if
 * `index` is past all the work. Sums may wrap only after they have passed `index`. */
template <class Count, class CountOf>
DEVICE Share<Count> find_share(const attention_args &args, Count index, Share<Count> from,
                               CountOf count_of) {
    const auto batches = static_cast<Count>(args.plan.batches);
#pragma unroll 1
    for (; from.batch < batches; from.batch += 32) {
        const Count own = from.batch + lane() < batches ? count_of(from.batch + lane()) : 0;
        Count through = own;
#pragma unroll
        for (int distance = 1; distance < 32; distance *= 2) {
            const Count lower = __shfl_up_sync(~0U, through, distance);
            through += lane() >= distance ? lower : 0;
        }
        through += from.before;
        const int found = __ffs(__ballot_sync(~0U, through > index)) - 1;
        if (found >= 0)
            return {from.batch + found, __shfl_sync(~0U, through - own, found),
                    __shfl_sync(~0U, own, found)};
        from.before = __shfl_sync(~0U, through, 31);
    }
    return {};
}

template <class Index> struct BlockPlace {
    Index batch, key_head;
    Index block; /* among the entry's, or -1 if the bound was too high */
};

/* Finds block `index` of cut.blocks, for the `head`th key head. An entry's last blocks go first, as
 * under a causal mask they take longest. The whole warp calls this. */
template <class Index>
DEVICE BlockPlace<Index> place_block(const attention_args &args, Index head, Index index,
                                     int block_rows) {
    using Count = std::make_unsigned_t<Index>;
    const auto key_heads = static_cast<Index>(args.plan.key_heads);
    if (!args.plan.ragged)
        return {head / key_heads, head % key_heads,
                static_cast<Index>(args.cut.blocks) - 1 - index};
    const Share<Count> share = find_share<Count>(args, index, {}, [&](Count batch) {
        return (Head<Index>(args, batch, 0).rows() + block_rows - 1) / block_rows;
    });
    return {static_cast<Index>(share.batch), head,
            share.count ? static_cast<Index>(share.before + share.count) - 1 - index : -1};
}

/* The whole grid calls this, to write the rows of a ragged call that belong to no entry. */
DEVICE void clear_padding(const attention_args &args) {
    const opdock_attention_plan &plan = args.plan;
    const int64_t before = opdock_query_offset(&plan, args.q_offsets, 0);
    const int64_t end = max(opdock_query_offset(&plan, args.q_offsets, plan.batches), before);
    const int64_t heads = plan.key_heads * plan.group;
    const int64_t warps = blockDim.x / 32;
#pragma unroll 1
    for (int64_t i = blockIdx.x * warps + threadIdx.x / 32;
         i < (before + plan.queries - end) * heads; i += gridDim.x * warps) {
        const int64_t query = i / heads;
        const Row<int64_t> row = {0, i % heads, query < before ? query : query - before + end};
#pragma unroll 1
        for (int64_t feature = lane(); feature < plan.value_depth; feature += 32)
            row.put(args, feature, 0.F);
        if (args.lse && lane() == 0)
            store_at<float>(args.lse + row.start(plan.lse), HIDDEN);
    }
}
