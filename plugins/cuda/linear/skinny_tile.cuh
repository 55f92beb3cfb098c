/* A warp's tile of weights in skinny: how a stage of it is copied into shared memory, and how each
 * chunk of that becomes four left operands. Past the end of K it is zeros, and rows past the
 * end of the weight repeat earlier ones. */
#pragma once

#include "skinny_share.cuh"
#include "weights/factors.cuh"

template <int CHUNKS> struct DenseTile {
    static constexpr int LINE_BYTES = 2 * CHUNKS * CHUNK_DEPTH, LINE_LANES = LINE_BYTES / 16;
    struct Factors {};

    const char *first; /* of the lane's chunks, in the tile's first row */
    int64_t row_stride;
    int last_row;

    static DEVICE int own_bytes() {
        return lane() % LINE_LANES * 16;
    }

    DEVICE void start(const Share &share, int tile) {
        const planes &weight = share.weight_of(tile);
        const int64_t row = min(share.first_row_of(tile), weight.rows - 1);
        row_stride = weight.row_stride;
        first = kept(weight.values + row * row_stride + own_bytes());
        last_row = kept(static_cast<int>(min(weight.rows - row, int64_t{TILE_ROWS})) - 1);
    }

    template <bool EDGE> DEVICE void fetch(const skinny_args &args, uint32_t to, int k) const {
        const int valid = 2 * (static_cast<int>(args.weights->depth) - k) - own_bytes();
        EACH (i, TILE_ROWS * LINE_LANES / 32) {
            const int row = i * (32 / LINE_LANES) + lane() / LINE_LANES;
            fetch_chunk<EDGE>(to + row * LINE_BYTES + swizzled(own_bytes(), row),
                              first + min(row, last_row) * row_stride + 2 * k, valid);
        }
    }

    DEVICE Factors factors(const skinny_args &, const char *) const {
        return {};
    }

    static DEVICE void decode(uint32_t (&left)[4][4], const char *tile, int chunk, Factors) {
        EACH (half, 2) {
            const int row = lane() / 4 + 8 * half;
            const auto pairs = load_lane_elements(tile + row * LINE_BYTES, row, chunk);
            EACH (i, 8)
                left[i / 2][i % 2 * 2 + half] = pairs.at[i];
        }
    }
};

/* One half of a pair, in both. Arithmetic reads that from the pair at no cost. */
DEVICE __half2 twice(__half2 pair, int half) {
    return half ? __high2half2(pair) : __low2half2(pair);
}

DEVICE __nv_bfloat162 twice(__nv_bfloat162 pair, int half) {
    return half ? __high2bfloat162(pair) : __low2bfloat162(pair);
}

template <class T, coding CODING, int CHUNKS> struct QuantisedTile {
    using Values = Chunk<CODING>;
    static constexpr int VALUE_BYTES = CHUNKS * Values::BYTES;

    /* For each chunk, those of the lane's two rows as a pair of T. */
    struct Factors {
        uint32_t scales[CHUNKS], offsets[CHUNKS];
        uint32_t zero;
    };

    const char *values, *groups, *supers; /* the lane's first chunk of 16 bytes in each plane */
    int own_record; /* where the lane's group lies, after the first one of a chunk */

    static DEVICE int record_of(const factor_plane &plane, int k) {
        return k >> min(plane.shift, 31);
    }

    DEVICE void start(const Share &share, int tile) {
        const planes &weight = share.weight_of(tile);
        const int64_t index = min(share.first_row_of(tile), weight.rows - 1) / TILE_ROWS;
        const auto first_of = [index](const factor_plane &plane) {
            return kept(plane.first + index * plane.records * plane.record_bytes + 16 * lane());
        };
        values = kept(weight.values + index * weight.chunks * Values::BYTES + 16 * lane());
        groups = first_of(weight.groups);
        supers = first_of(weight.supers);
        own_record =
            kept(record_of(weight.groups, lane() % 4 * LANE_DEPTH) * weight.groups.record_bytes);
    }

    template <bool EDGE>
    static DEVICE void fetch_records(uint32_t to, const char *from, const factor_plane &plane,
                                     int k, int bytes) {
        const int record = record_of(plane, k);
        const int valid = min(static_cast<int>(plane.records) - record, bytes) * plane.record_bytes;
        from += int64_t{record} * plane.record_bytes;
#pragma unroll 1
        for (int at = 16 * lane(); at < bytes; at += 512, from += 512)
            fetch_chunk<EDGE>(to + at, from, valid - at);
    }

    template <bool EDGE> DEVICE void fetch(const skinny_args &args, uint32_t to, int k) const {
        const planes &weight = args.weights[0];
        const int chunk = static_cast<uint32_t>(k) / CHUNK_DEPTH;
        const int valid = min(static_cast<int>(weight.chunks) - chunk, CHUNKS) * Values::BYTES;
        EACH (i, (VALUE_BYTES + 511) / 512) {
            const int at = 512 * i + 16 * lane();
            if (512 * (i + 1) <= VALUE_BYTES || at < VALUE_BYTES)
                fetch_chunk<EDGE>(to + at, values + chunk * int64_t{Values::BYTES} + 512 * i,
                                  valid - at);
        }
        fetch_records<EDGE>(to + VALUE_BYTES, groups, weight.groups, k, args.memory.groups_bytes);
        fetch_records<EDGE>(to + VALUE_BYTES + args.memory.groups_bytes, supers, weight.supers, k,
                            weight.supers.record_bytes);
    }

    /* Reads the scales, or the offsets. The switch on their dtype runs once for a stage. */
    static DEVICE void read_factors(uint32_t (&to)[CHUNKS], const skinny_memory &memory,
                                    const char *records, opdock_type type, const char *super,
                                    opdock_type super_type, float absent) {
        const int g = lane() / 4;
        if (type == TYPE_OF<T>) {
            EACH (chunk, CHUNKS)
                to[chunk] = load_at<uint32_t>(records + 4 * g + memory.chunk_records[chunk]);
        } else if (type == OPDOCK_TYPE_COUNT) {
            EACH (chunk, CHUNKS)
                to[chunk] = pack_pair<T>(absent, absent);
        } else {
            const auto times = load_factors<float>(super, super_type, g, 1);
            with_factor_type(type, [&](auto stored) {
                EACH (chunk, CHUNKS) {
                    const auto pair = stored_factors<float, decltype(stored)>(
                        records + memory.chunk_records[chunk], g);
                    to[chunk] = pack_pair<T>(pair.at[0] * times.at[0], pair.at[1] * times.at[1]);
                }
            });
        }
    }

    DEVICE Factors factors(const skinny_args &args, const char *tile) const {
        const planes &weight = args.weights[0];
        const char *records = tile + VALUE_BYTES + own_record;
        const char *super = tile + VALUE_BYTES + args.memory.groups_bytes;
        Factors all;
        read_factors(all.scales, args.memory, records, weight.groups.scale, super,
                     weight.supers.scale, 1);
        read_factors(all.offsets, args.memory, records + weight.groups.offsets_start,
                     weight.groups.offset, super + weight.supers.offsets_start,
                     weight.supers.offset, 0);
        all.zero = Values::template zero_for<T>(weight.value);
        return all;
    }

    static DEVICE void decode(uint32_t (&left)[4][4], const char *tile, int chunk,
                              const Factors &factors) {
        Values held;
        held.load(tile + chunk * Values::BYTES, lane());
        const Pair<T> scales = pair_of<T>(factors.scales[chunk]);
        const Pair<T> offsets = pair_of<T>(factors.offsets[chunk]);
        EACH (pair, PAIRS)
            left[pair / 4][pair % 4] =
                bits_of(__hfma2(held.template values<T>(pair, factors.zero),
                                twice(scales, pair % 2), twice(offsets, pair % 2)));
    }
};
