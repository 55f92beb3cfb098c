/* The two warps of the Hopper kernel that have TMA fetch the tiles of K and of V.
 *
 * With pages, a tile is several boxes, and lane i looks up the page of box i. Keys that must not be
 * read come from page -1, which TMA fills with 0. */
#pragma once

#include "hopper_shared.cuh"
#include "pages.cuh"

template <class S, bool IS_V> struct Loader {
    static constexpr int KEYS = S::KEYS;
    static constexpr int MAP = IS_V ? MAP_V : MAP_K;
    static constexpr bool TRANSPOSED = IS_V && S::TRANSPOSED;
    static constexpr int LEAD_TILES = 2; /* before an item's last, the next one is asked for */

    /* This lane's box. Without pages, these are the batch entry and the tile's first key. */
    struct Box {
        int page, line;
    };

    const hopper_args &hopper;
    typename S::Shared &shared;
    const attention_args &args = hopper.base;
    uint32_t fetched = 0, cut_short = 0;

    DEVICE bool paged() const {
        return !S::TRANSPOSED && args.plan.paged;
    }

    DEVICE RawIndex request_page(const Item &item, int first) const {
        return paged() ? load_page_id(args, item.batch, first + lane() * hopper.box_keys)
                       : RawIndex{};
    }

    /* `holes` gets a bit for each 8 keys that are wanted, but whose page is not in the pool. */
    DEVICE Box find_box(const Item &item, int first, RawIndex id, uint32_t &holes) const {
        if (!paged())
            return {first < item.end ? item.batch : -1, first};
        const int key = first + lane() * hopper.box_keys;
        const int line = row_in_page(args, key);
        const bool wanted = key < min(item.end, first + KEYS) &&
                            key - line + static_cast<int>(args.plan.page_size) > item.begin;
        const int page = wanted ? checked_page(args, id) : -1;
        if (!IS_V && __any_sync(~0U, wanted && page < 0))
            holes = __ballot_sync(
                ~0U, __shfl_sync(~0U, wanted && page < 0, lane() * CHUNK / hopper.box_keys) &&
                         lane() * CHUNK < KEYS);
        return {page, line};
    }

    DEVICE void fetch(char *tile, int key_head, Box box, Barrier &landed) const {
        if (lane() == 0)
            landed.expect(KEYS * S::WIDTH * 2);
        if constexpr (TRANSPOSED) {
            load_boxes<S::WIDTH, KEYS>(tile, hopper.maps[MAP],
                                       box_at(hopper, MAP, box.line, 0, key_head, box.page),
                                       landed);
        } else {
#pragma unroll 1
            for (int i = 0; i * hopper.box_keys < KEYS; i++)
                load_boxes<KEYS, S::WIDTH>(tile + i * hopper.box_keys * LINE_BYTES,
                                           hopper.maps[MAP],
                                           box_at(hopper, MAP, 0, __shfl_sync(~0U, box.line, i),
                                                  key_head, __shfl_sync(~0U, box.page, i)),
                                           landed);
        }
    }

    /* What lies past kv_len may be NaN, which even a weight of 0 would spread. */
    static DEVICE void clear_from(char *tile, int first) {
        constexpr int LINES = TRANSPOSED ? S::WIDTH : KEYS;
        constexpr int CHUNKS = (TRANSPOSED ? KEYS : S::WIDTH) / CHUNK;
#pragma unroll 1
        for (int i = lane() + (TRANSPOSED ? first / CHUNK * LINES : first * CHUNKS);
             i < LINES * CHUNKS; i += 32) {
            const int chunk = TRANSPOSED ? i / LINES : i % CHUNKS;
            const int kept = TRANSPOSED ? first - chunk * CHUNK : 0;
            char *at = tile + chunk_offset<LINES>(TRANSPOSED ? i % LINES : i / CHUNKS, chunk);
            if (kept <= 0)
                store_at(at, uint4{});
#pragma unroll 1
            for (int element = kept; element > 0 && element < CHUNK; element++)
                reinterpret_cast<uint16_t *>(at)[element] = 0;
        }
    }

    DEVICE void fetch_values(const Item &item, int first, Box box) {
        const bool ends_with_box = paged() ? !(item.valid & (hopper.box_keys - 1))
                                           : item.valid == static_cast<int>(args.plan.keys);
        const bool clears = !ends_with_box && first < item.end && item.valid - first < KEYS;
        char *tile = shared.v[fetched % S::SLOTS];
        Barrier &full = shared.v_ring.claim(fetched++);
        fetch(tile, item.key_head, box, clears ? shared.cut_short : full);
        if (!clears)
            return;
        shared.cut_short.await(cut_short++ & 1);
        clear_from(tile, item.valid - first);
        publish_stores();
        __syncwarp();
        if (lane() == 0)
            full.arrive();
    }

    DEVICE void fetch_keys(const Item &item, Box box, Note note) {
        Barrier &full = shared.k_ring.claim(fetched);
        if (lane() == 0)
            shared.notes[fetched % S::SLOTS] = note;
        fetch(shared.k[fetched++ % S::SLOTS], item.key_head, box, full);
    }

    DEVICE void fetch_item(const Item &item) {
        const Tiles<int, KEYS> tiles = {item.begin, item.end,
                                        static_cast<int>(args.cut.parts) * KEYS, item.summary};
        int first = item.first_key;
        RawIndex id = request_page(item, first);
#pragma unroll 1
        for (int left = item.tiles; left; left--) {
            if (!IS_V && left == min(item.tiles, LEAD_TILES) && lane() == 0)
                shared.item_wanted.arrive();
            const Tile<int> next = S::MASKED ? tiles.from(args, first + tiles.stride)
                                             : Tile<int>{first + tiles.stride, false};
            Note note = {0, left > 1 ? (next.first - first) | next.masked : 0};
            const Box box = find_box(item, first, id, note.holes);
            id = request_page(item, next.first);
            if constexpr (IS_V)
                fetch_values(item, first, box);
            else
                fetch_keys(item, box, note);
            first = next.first;
        }
    }

    DEVICE void run() {
        for (uint32_t count = 0;; count++) {
            shared.item_ready[count % S::ITEMS].await(count / S::ITEMS & 1);
            const Item item = shared.items[count % S::ITEMS];
            if (!item.tiles)
                return;
            fetch_item(item);
        }
    }
};
