/* The warp of the Hopper kernel that takes items of work, and has TMA fetch their queries.
 *
 * Heads come in sections whose K and V fit in L2. Within a section the last blocks of queries go
 * first, since under a causal mask they take longest. A ragged call goes entry by entry, each with
 * its own sections. */
#pragma once

#include "entries.cuh"
#include "hopper_shared.cuh"

template <class S> struct Scheduler {
    const hopper_args &hopper;
    typename S::Shared &shared;
    Share<uint32_t> entry = {};
    /* Of the call, or of that entry of a ragged one. */
    uint32_t heads = 0, blocks = 0, section = 0;

    /* The sections are about equal, since a short last one would leave SMs idle. */
    DEVICE void size_sections(uint32_t keys) {
        const uint32_t key_heads = quotient(heads, hopper.base.by_group);
        const uint32_t sections =
            (key_heads - 1) / max(hopper.section_keys / max(keys, 1U), 1U) + 1;
        section = ((key_heads - 1) / sections + 1) * static_cast<uint32_t>(hopper.base.plan.group);
    }

    DEVICE void describe(Item &item, int batch, int query_head, int block, int part) const {
        const attention_args &args = hopper.base;
        const Head<int> head(args, batch, query_of_row(args, query_head));
        const int first = block * S::ROWS;
        const auto tiles = Tiles<int, S::KEYS>::of(
            args, head.visible(first, min(first + S::ROWS, head.queries) - 1),
            static_cast<int>(args.cut.parts), batch, query_head, block);
        const int count = tiles.count(args, tiles.start(part));
        const Tile<int> tile = count ? tiles.from(args, tiles.start(part))
                                     : Tile<int>{(tiles.end / S::KEYS + 1) * S::KEYS, false};
        if (lane() == 0)
            item = {batch,
                    query_head,
                    head.key_head,
                    part,
                    head.first_query + first,
                    head.first_query + head.queries,
                    head.keys,
                    head.diagonal(first),
                    max(count, 1),
                    tile.first,
                    tiles.begin,
                    tiles.end,
                    tile.masked,
                    tiles.summary};
    }

    DEVICE uint32_t entry_heads() const {
        return static_cast<uint32_t>(hopper.base.plan.key_heads * hopper.base.plan.group);
    }

    /* Moves on to the entry of a ragged call that has this block. Returns false past the last. */
    DEVICE bool find_entry(uint32_t index) {
        const attention_args &args = hopper.base;
        if (index < entry.before + entry.count)
            return true;
        entry = find_share(args, index, entry, [&](uint32_t batch) {
            return (Head<int>(args, batch, 0).queries + S::ROWS - 1) / S::ROWS * heads;
        });
        blocks = quotient(entry.count, args.by_heads);
        size_sections(Head<int>(args, entry.batch, 0).keys);
        return entry.count;
    }

    /* Returns false past the last. */
    DEVICE bool find(Item &item, uint32_t index) {
        const attention_args &args = hopper.base;
        const uint32_t unsplit = quotient(index, args.by_parts);
        if (index >= args.cut.groups || (args.plan.ragged && !find_entry(unsplit)))
            return false;
        const uint32_t own = unsplit - entry.before;
        const uint32_t before = own / (blocks * section) * section;
        const uint32_t here = min(section, heads - before);
        const uint32_t within = own - before * blocks;
        const uint32_t head = before + within % here;
        const uint32_t batch = quotient(head, args.by_heads);
        describe(item, entry.batch + batch, head - batch * entry_heads(),
                 blocks - 1 - within / here,
                 index - unsplit * static_cast<uint32_t>(args.cut.parts));
        return true;
    }

    /* Lets the consumers see an item, with its queries. Their buffer may be in use for a while. */
    DEVICE void announce(const Item &item, uint32_t count) const {
        const int4 at = box_at(hopper, MAP_Q, 0, item.first_query, item.head, item.batch);
        if (S::Q_SLOTS == 1 && !S::HOLDS_Q && count && lane() == 0)
            EACH (panel, S::PANELS)
                prefetch_box(hopper.maps[MAP_Q], {panel * PANEL, at.y, at.z, at.w});
        Barrier &full = shared.q_ring.claim(count);
        if (lane() == 0)
            full.expect(S::ROWS * S::WIDTH * 2);
        load_boxes<S::ROWS, S::WIDTH>(shared.q[count % S::Q_SLOTS], hopper.maps[MAP_Q], at, full);
    }

    /* An item is taken as late as can be, so that blocks end together. The first is found while the
     * previous kernel runs, unless it depends on a tensor. The first 32 entries stand for all in
     * the size of a section. */
    DEVICE void run() {
        const attention_args &args = hopper.base;
        heads = entry_heads() * (args.plan.ragged ? 1 : static_cast<uint32_t>(args.plan.batches));
        blocks = static_cast<uint32_t>(args.cut.blocks);
        auto keys = static_cast<uint32_t>(args.plan.keys);
        if (args.kv_len || args.plan.ragged || args.summary.tiles)
            await_previous_kernel();
        if (args.kv_len && !args.plan.ragged)
            keys = __reduce_max_sync(
                ~0U, lane() < args.plan.batches ? Head<int>(args, lane(), 0).keys : 0);
        size_sections(keys);
        uint32_t index = blockIdx.x;
        for (uint32_t count = 0;; count++, index += gridDim.x) {
            Item &item = shared.items[count % S::ITEMS];
            const bool found = find(item, index);
            if (!count) {
                await_previous_kernel();
                admit_next_kernel();
            }
            if (lane() == 0) {
                if (!found)
                    item.tiles = 0;
                shared.item_ready[count % S::ITEMS].arrive();
            }
            __syncwarp();
            if (!found) {
                Barrier &full = shared.q_ring.claim(count);
                if (lane() == 0)
                    full.arrive();
                return;
            }
            announce(item, count);
            shared.item_wanted.await(count & 1);
            if (hopper.item_counter)
                index = __shfl_sync(~0U, lane() == 0 ? atomicAdd(hopper.item_counter, 1) : 0, 0);
        }
    }
};
