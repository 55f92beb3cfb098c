/* The tiles of keys that a block visits: every `stride`th of those that its rows' windows and the
 * causal mask reach, but for those that the mask's summary says are hidden. */
#pragma once

#include "rows.cuh"

template <class Index> struct Tile {
    Index first; /* key, which is at or past the end if there is no such tile */
    bool masked; /* the mask must be applied */
};

template <class Index, int KEYS> struct Tiles {
    Index begin, end, stride; /* in keys */
    const uint8_t *summary;

    /* The rest of the arguments are the block's place in the summary. */
    static DEVICE Tiles of(const attention_args &args, Range<Index> range, Index parts, Index batch,
                           Index head, Index block) {
        const mask_summary &all = args.summary;
        return {range.first, range.end, parts * KEYS,
                all.tiles ? all.tiles + batch * all.batch + head * all.head + block * all.block
                          : nullptr};
    }

    DEVICE Index start(Index part) const {
        return (begin / KEYS + part) * KEYS;
    }

    /* This lane's of the next 32 tiles. */
    DEVICE int kind(Index first) const {
        const int64_t own = first + int64_t{lane()} * stride;
        return own < end ? summary[static_cast<Index>(own) / KEYS] : int{TILE_HIDDEN};
    }

    DEVICE Index skip(Index first, int tiles) const {
        return static_cast<Index>(min(first + int64_t{tiles} * stride, int64_t{end}));
    }

    /* The whole warp calls this, for the first tile from `first` on that is not hidden. */
    DEVICE Tile<Index> from(const attention_args &args, Index first) const {
        if (!args.summary.tiles)
            return {first, args.mask != nullptr};
#pragma unroll 1
        for (; first < end; first = skip(first, 32)) {
            const int own = kind(first);
            const int found = __ffs(__ballot_sync(~0U, own != TILE_HIDDEN)) - 1;
            if (found >= 0)
                return {skip(first, found), __shfl_sync(~0U, own, found) != TILE_CLEAR};
        }
        return {first, true};
    }

    /* The whole warp calls this, for how many there are among cut.parts. */
    DEVICE Index count(const attention_args &args, Index first) const {
        if (!args.summary.tiles)
            return first < end ? quotient((end - first - 1) / KEYS, args.by_parts) + 1 : 0;
        Index found = 0;
#pragma unroll 1
        for (; first < end; first = skip(first, 32))
            found += __popc(__ballot_sync(~0U, kind(first) != TILE_HIDDEN));
        return found;
    }
};
