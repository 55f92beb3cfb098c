/* Decides on the device how many blocks share each unit of a decoding call.
 *
 * An entry gets parts in proportion to its tiles, rounded down. So a batch of equal lengths is
 * split only to fill the GPU, and one long entry among short ones spreads over all of it. Every
 * warp works this out for itself from the lengths, and all get the same answer. */
#pragma once

#include "decode_merge.cuh"
#include "entries.cuh"

/* What a block does. A block that has no work has no parts. */
struct Part {
    Unit unit;
    int index, count;
    int first_slot; /* of its unit's partial results, if that has several parts */
};

struct Splitter {
    struct Load {
        int strips, tiles; /* of each of an entry's key heads */
    };

    const decode_args &decode;
    const int key_heads = static_cast<int>(decode.base.plan.key_heads);
    float parts_per_tile = 0;

    DEVICE Load load_of(int batch) const {
        const Head<int> head(decode.base, batch, 0);
        const Range<int> range = head.visible(0, head.queries - 1);
        return {(head.rows() + DECODE_ROWS - 1) / DECODE_ROWS,
                (range.end + DECODE_KEYS - 1) / DECODE_KEYS - range.first / DECODE_KEYS};
    }

    DEVICE int parts_of(Load load) const {
        const int wanted = min(static_cast<int>(static_cast<float>(load.tiles) * parts_per_tile),
                               load.tiles / decode.least_part_tiles);
        return max(wanted, max(load.tiles - 1, 0) / decode.most_part_tiles + 1);
    }

    DEVICE int spares_of(Load load) const {
        return key_heads * load.strips * (parts_of(load) - 1);
    }

    /* The whole warp calls this, for the first `entries`. */
    template <class Of> DEVICE auto sum(int entries, Of of) const {
        decltype(of(Load{})) own = 0;
#pragma unroll 1
        for (int first = 0; first < entries; first += 32)
            if (first + lane() < entries)
                own += of(load_of(first + lane()));
        /* The last shuffle tells the compiler that it is the same in all lanes. */
        return __shfl_sync(~0U, sum_lanes(own, 32), 0);
    }

    DEVICE void weigh_batch() {
        const float tiles = sum(static_cast<int>(decode.base.plan.batches), [](Load load) {
            return static_cast<float>(load.strips) * static_cast<float>(load.tiles);
        });
        parts_per_tile = decode.wanted_parts / (fmaxf(tiles, 1) * static_cast<float>(key_heads));
    }

    DEVICE Part first_part(Unit unit) {
        const Load load = load_of(unit.batch);
        if (load.tiles < 2 * decode.least_part_tiles)
            return {unit, 0, 1, 0};
        weigh_batch();
        const int parts = parts_of(load);
        const int before =
            parts > 1 ? sum(unit.batch, [&](Load other) { return spares_of(other); }) : 0;
        return {unit, 0, parts,
                2 * (before + (unit.key_head * load.strips + unit.strip) * (parts - 1))};
    }

    DEVICE Part spare_part(int spare) const {
        const Share<uint32_t> share = find_share<uint32_t>(
            decode.base, spare, {}, [&](uint32_t batch) { return spares_of(load_of(batch)); });
        if (!share.count)
            return {};
        const Load load = load_of(share.batch);
        const int parts = parts_of(load);
        const int unit = static_cast<int>(spare - share.before) / (parts - 1);
        const int later = static_cast<int>(spare - share.before) % (parts - 1);
        return {{static_cast<int>(share.batch), unit / load.strips, unit % load.strips},
                later + 1,
                parts,
                2 * (spare - later)};
    }

    /* The whole warp calls this. `own` is the unit of a block that is not spare. */
    DEVICE Part part_of_block(Unit own) {
        const int spare = static_cast<int>(blockIdx.x) - decode.units;
        if (spare < 0)
            return first_part(own);
        weigh_batch();
        const Part part = spare_part(spare);
        const Unit unit = part.unit;
        if (threadIdx.x == 0)
            decode.splits[spare] = {(unit.batch * key_heads + unit.key_head) *
                                            static_cast<int>(decode.base.cut.blocks) +
                                        unit.strip,
                                    part.index == 1 ? part.count : 0};
        return part;
    }
};
