/* The warp of the Hopper kernel that takes items of work, and has TMA fetch their tiles. */
#pragma once

#include "hopper_shared.cuh"

template <class S> struct Producer {
    /* A tile of K or V. */
    struct Place {
        int batch, key_head, first_key, valid;
    };

    const hopper_args &hopper;
    typename S::Shared &shared;
    uint32_t fetched = 0, cut_short = 0;

    /* Within a section of heads, the last blocks go first: if causal, they take longest. */
    DEVICE Item item_at(uint32_t index) const {
        const attention_args &args = hopper.base;
        const opdock_attention_plan &plan = args.plan;
        if (index >= args.cut.groups)
            return {};
        const auto parts = static_cast<uint32_t>(args.cut.parts);
        const auto blocks = static_cast<uint32_t>(args.cut.blocks);
        const auto heads = static_cast<uint32_t>(plan.key_heads * plan.group);
        const uint32_t before =
            index / parts / blocks / hopper.section_heads * hopper.section_heads;
        const uint32_t here =
            min(hopper.section_heads, static_cast<uint32_t>(plan.batches) * heads - before);
        const uint32_t within = index / parts - before * blocks;
        Item item;
        item.batch = (before + within % here) / heads;
        item.head = (before + within % here) % heads;
        item.first_query = (blocks - 1 - within / here) * S::ROWS;
        item.part = index % parts;
        item.first_key = item.part * static_cast<int>(args.cut.part_keys);
        item.valid = static_cast<int>(valid_keys(args, item.batch));
        const int last_query = min(item.first_query + S::ROWS, static_cast<int>(plan.queries)) - 1;
        const int keys =
            min(static_cast<int>(opdock_seen_keys(&plan, item.valid, last_query)) - item.first_key,
                static_cast<int>(args.cut.part_keys));
        item.tiles = max((keys + S::KEYS - 1) / S::KEYS, 1);
        return item;
    }

    DEVICE uint32_t index_after(uint32_t index) const {
        if (hopper.item_counter)
            index = __shfl_sync(~0U, lane() == 0 ? atomicAdd(hopper.item_counter, 1) : 0, 0);
        return index + gridDim.x;
    }

    template <int LINES, int ELEMENTS>
    DEVICE void fetch(char *tile, int map, int4 at, Barrier &landed) const {
        if (lane() != 0)
            return;
        landed.expect(LINES * ELEMENTS * 2);
        EACH (panel, ELEMENTS / PANEL)
            load_box(tile + panel * LINES * LINE_BYTES, hopper.maps[map],
                     {at.x + panel * PANEL, at.y, at.z, at.w}, landed);
    }

    DEVICE void announce(const Item &item, uint32_t count) const {
        Barrier &full = shared.q_ring.claim(count);
        __syncwarp();
        if (lane() == 0)
            shared.items[count % S::ITEMS] = item;
        if (item.tiles)
            fetch<S::ROWS, S::WIDTH>(
                shared.q[count % S::Q_SLOTS], MAP_Q,
                box_at(hopper, MAP_Q, 0, item.first_query, item.head, item.batch), full);
        else if (lane() == 0)
            full.arrive();
    }

    DEVICE void fetch_keys(const Place &at) {
        Barrier &full = shared.ring.claim(fetched);
        __syncwarp();
        fetch<S::KEYS, S::WIDTH>(shared.tiles[fetched++ % S::SLOTS], MAP_K,
                                 box_at(hopper, MAP_K, 0, at.first_key, at.key_head, at.batch),
                                 full);
    }

    /* What lies past kv_len may be NaN, which even a weight of 0 would spread. */
    static DEVICE void clear_from(char *tile, int first) {
        constexpr int LINES = S::TRANSPOSED ? S::WIDTH : S::KEYS;
#pragma unroll 1
        for (int i = lane(); i < S::KEYS * S::WIDTH / CHUNK; i += 32) {
            const int line = i % LINES;
            const int chunk = i / LINES;
            const int kept = S::TRANSPOSED ? first - chunk * CHUNK : line < first ? CHUNK : 0;
            char *at = tile + chunk_offset<LINES>(line, chunk);
            if (kept <= 0)
                *reinterpret_cast<uint4 *>(at) = {};
#pragma unroll 1
            for (int element = kept; element > 0 && element < CHUNK; element++)
                reinterpret_cast<uint16_t *>(at)[element] = 0;
        }
    }

    DEVICE void fetch_values(const Place &at) {
        Barrier &full = shared.ring.claim(fetched);
        char *tile = shared.tiles[fetched++ % S::SLOTS];
        const bool whole = at.valid == hopper.base.plan.keys || at.first_key + S::KEYS <= at.valid;
        Barrier &landed = whole ? full : shared.cut_short;
        __syncwarp();
        if constexpr (S::TRANSPOSED)
            fetch<S::WIDTH, S::KEYS>(
                tile, MAP_V, box_at(hopper, MAP_V, at.first_key, 0, at.key_head, at.batch), landed);
        else
            fetch<S::KEYS, S::WIDTH>(
                tile, MAP_V, box_at(hopper, MAP_V, 0, at.first_key, at.key_head, at.batch), landed);
        if (whole)
            return;
        landed.await(cut_short++ & 1);
        clear_from(tile, at.valid - at.first_key);
        publish_stores();
        __syncwarp();
        if (lane() == 0)
            full.arrive();
    }

    /* In the order of use: each tile of V comes after the next one of K, even another item's. */
    DEVICE void run() {
        Place behind = {};
        uint32_t index = blockIdx.x;
        for (uint32_t count = 0;; count++, index = index_after(index)) {
            const Item item = item_at(index);
            announce(item, count);
            if (!item.tiles)
                break;
            Place at = {item.batch, item.head / static_cast<int>(hopper.base.plan.group),
                        item.first_key, item.valid};
#pragma unroll 1
            for (int tile = 0; tile < item.tiles; tile++, at.first_key += S::KEYS) {
                fetch_keys(at);
                if (count || tile)
                    fetch_values(behind);
                behind = at;
            }
        }
        fetch_values(behind);
    }
};
