/* A warp's tile of weights in skinny: how a stage of it is copied into shared memory, and how each
 * chunk of that becomes four left operands. What lies past the end of K or of the block's rows is
 * zeros, and is not read. */
#pragma once

#include "skinny_share.cuh"
#include "weights/factors.cuh"

/* A lane's 16 adjacent elements of 16 bits, which lie in two halves of 16 bytes. */
DEVICE Pack<uint32_t, 8> load_lane_elements(const char *first_half, const char *second_half) {
    Pack<uint32_t, 8> pairs;
    EACH (half, 2) {
        const auto four = load_at<Pack<uint32_t, 4>>(half ? second_half : first_half);
        EACH (i, 4)
            pairs.at[4 * half + i] = four.at[i];
    }
    return pairs;
}

/* A stage is one chunk: a line of 128 bytes for each row. */
struct DenseTile {
    static constexpr int LINE_BYTES = 2 * CHUNK_DEPTH, LINE_LANES = LINE_BYTES / 16;
    static constexpr int LINES_AT_ONCE = 32 / LINE_LANES;
    struct Factors {};

    const char *first; /* of the lane's pieces of 16 bytes */
    int64_t step;      /* to its piece of the next rows */
    int rows;          /* from that first one to the block's last */

    /* An odd line has each two pieces swapped. Four lanes read every other piece of a line, so two
     * lines then fill the banks. */
    static DEVICE int place_of(int row, int piece) {
        return row * LINE_BYTES + 16 * (piece ^ (row & 1));
    }

    DEVICE void prepare(const Share &) {}

    DEVICE void start(const Share &share, int tile) {
        const planes &weight = share.weight_of(tile);
        const int column = share.column_of(tile) + lane() / LINE_LANES;
        first = weight.values + (share.first_column + column) * weight.row_stride +
                lane() % LINE_LANES * 16;
        step = LINES_AT_ONCE * weight.row_stride;
        rows = share.columns - column;
    }

    DEVICE void fetch(const Share &share, bool wanted, uint32_t to, int k) const {
        const int live_rows = k + lane() % LINE_LANES * 8 < share.depth() ? rows : 0;
        to += place_of(lane() / LINE_LANES, lane() % LINE_LANES);
        EACH (i, TILE_ROWS / LINES_AT_ONCE)
            copy_chunk_if(wanted, i * LINES_AT_ONCE < live_rows, to + 512 * i,
                          first + 2 * k + i * step);
    }

    DEVICE void fetch_rest(const Share &, uint32_t, int) const {}

    DEVICE Factors factors(const skinny_args &, const char *) const {
        return {};
    }

    static DEVICE void decode(uint32_t (&left)[4][4], const char *tile, int, Factors) {
        EACH (half, 2) {
            const char *rows = tile + 8 * half * LINE_BYTES;
            const auto pairs = load_lane_elements(rows + place_of(lane() / 4, lane() % 4 * 2),
                                                  rows + place_of(lane() / 4, lane() % 4 * 2 + 1));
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

    const char *values, *groups, *supers; /* the lane's first piece of 16 bytes in each plane */
    int depth;                            /* K, or 0 if the block has no such tile */
    int records[CHUNKS]; /* where the record of the lane's group lies in a stage, by chunk */
    uint32_t zero;

    static DEVICE int record_of(const factor_plane &plane, int k) {
        return k >> min(plane.shift, 31);
    }

    DEVICE void prepare(const Share &share) {
        const planes &weight = share.args.weights[0];
        EACH (chunk, CHUNKS)
            records[chunk] =
                kept(record_of(weight.groups, chunk * CHUNK_DEPTH + lane() % 4 * LANE_DEPTH) *
                         weight.groups.record_bytes +
                     VALUE_BYTES);
        zero = kept(Values::template zero_for<T>(weight.value));
    }

    DEVICE void start(const Share &share, int tile) {
        const planes &weight = share.weight_of(tile), &alike = share.args.weights[0];
        const uint32_t index = (share.first_column + share.column_of(tile)) / TILE_ROWS;
        const auto first_of = [index](const char *plane, uint32_t tile_bytes) {
            return plane + uint64_t{index} * tile_bytes + 16 * lane();
        };
        values = first_of(weight.values, alike.chunks * Values::BYTES);
        groups = first_of(weight.groups.first, alike.groups.records * alike.groups.record_bytes);
        supers = first_of(weight.supers.first, alike.supers.records * alike.supers.record_bytes);
        depth = share.column_of(tile) < share.columns ? share.depth() : 0;
    }

    /* Copies the lane's piece of the groups' records, `at` bytes on. */
    DEVICE void fetch_groups(const Share &share, bool wanted, uint32_t to, int k, int at) const {
        const factor_plane &plane = share.args.weights->groups;
        const uint32_t first = record_of(plane, k) * plane.record_bytes + at;
        const uint32_t end = plane.records * plane.record_bytes, own = 16 * lane();
        copy_chunk_if(wanted & (at + own < share.args.memory.groups_bytes),
                      (k < depth) & (first + own < end), to + own + VALUE_BYTES + at,
                      groups + first);
    }

    /* Has no branch, so that its instructions mix with those of the products. */
    DEVICE void fetch(const Share &share, bool wanted, uint32_t to, int k) const {
        const uint32_t chunk = static_cast<uint32_t>(k) / CHUNK_DEPTH;
        const int own = 16 * lane();
        const char *first = values + chunk * Values::BYTES;
        EACH (i, (VALUE_BYTES + 511) / 512) {
            const int own_chunk =
                Values::BYTES % 512 ? (512 * i + own) / Values::BYTES : 512 * i / Values::BYTES;
            copy_chunk_if(wanted & (512 * (i + 1) <= VALUE_BYTES || 512 * i + own < VALUE_BYTES),
                          own_chunk * CHUNK_DEPTH < depth - k, to + own + 512 * i, first + 512 * i);
        }
        fetch_groups(share, wanted, to, k, 0);
        const int super_bytes = share.args.weights->supers.record_bytes;
        copy_chunk_if(wanted & (own < super_bytes), k < depth,
                      to + own + VALUE_BYTES + share.args.memory.groups_bytes,
                      supers + chunk / (OPDOCK_SUPER_GROUP / CHUNK_DEPTH) * super_bytes);
    }

    /* What `fetch` leaves, where groups are small and their factors wide. */
    DEVICE void fetch_rest(const Share &share, uint32_t to, int k) const {
#pragma unroll 1
        for (int at = 512; at < share.args.memory.groups_bytes; at += 512)
            fetch_groups(share, true, to, k, at);
    }

    /* Reads the scales, or the offsets. The switch on their dtype runs once for a stage. */
    DEVICE void read_factors(uint32_t (&to)[CHUNKS], const char *tile, opdock_type type,
                             const char *super, opdock_type super_type, float absent) const {
        const int g = lane() / 4;
        if (type == OPDOCK_TYPE_COUNT) {
            EACH (chunk, CHUNKS)
                to[chunk] = pack_pair<T>(absent, absent);
        } else {
            const auto times = load_factors<float>(super, super_type, g, 1);
            with_factor_type(type, [&](auto stored) {
                EACH (chunk, CHUNKS) {
                    const auto pair =
                        stored_factors<float, decltype(stored)>(tile + records[chunk], g);
                    to[chunk] = pack_pair<T>(pair.at[0] * times.at[0], pair.at[1] * times.at[1]);
                }
            });
        }
    }

    DEVICE Factors factors(const skinny_args &args, const char *tile) const {
        const planes &weight = args.weights[0];
        const char *super = tile + VALUE_BYTES + args.memory.groups_bytes;
        Factors all;
        all.zero = zero;
        if (__builtin_expect(args.plain_factors, 1)) {
            const bool has_offsets = weight.groups.offset == TYPE_OF<T>;
            EACH (chunk, CHUNKS) {
                const char *scales = tile + records[chunk] + lane() / 4 * 4;
                all.scales[chunk] = load_at<uint32_t>(scales);
                all.offsets[chunk] = has_offsets ? load_at<uint32_t>(scales + 2 * TILE_ROWS) : 0;
            }
            return all;
        }
        read_factors(all.scales, tile, weight.groups.scale, super, weight.supers.scale, 1);
        read_factors(all.offsets, tile + weight.groups.offsets_start, weight.groups.offset,
                     super + weight.supers.offsets_start, weight.supers.offset, 0);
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
