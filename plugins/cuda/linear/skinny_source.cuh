/* How a producer copies each stage of a tile of weights into shared memory.
 *
 * A source keeps its addresses ready, and moves them on in place: a copy holds its registers until
 * it is issued, so addresses that passed through a few temporaries would wait for each other. Rows
 * past the block's last repeat earlier ones, as their sums go nowhere.
 *
 * `fetch` takes a stage that lies within K. `fetch_any` takes any, with zeros past K. */
#pragma once

#include "skinny_tile.cuh"

/* Of a producer's sources, from one stage to the next, in bytes. */
struct Steps {
    uint32_t values, factors;
    int to;
};

/* The first row of the weight that the tile copies. */
DEVICE int first_row_of(const Share &share, int tile) {
    return share.first_column + min(share.column_of(tile), (share.columns - 1) & -TILE_ROWS);
}

struct DenseSource {
    static constexpr int LINE_LANES = DenseTile::LINE_BYTES / 16, LINES_AT_ONCE = 32 / LINE_LANES;
    static constexpr int PIECES = TILE_ROWS / LINES_AT_ONCE;

    const char *pieces[PIECES]; /* the lane's, of 16 bytes */
    uint32_t to;

    DEVICE void start(const Share &share, int tile, int k, uint32_t place) {
        const int side = share.side_of(tile);
        const planes &weight = share.args.weights[side];
        const int row = first_row_of(share, tile) + lane() / LINE_LANES;
        const char *first = weight.values + max(share.expert, 0) * share.args.matrix_strides[side] +
                            (2 * k + lane() % LINE_LANES * 16);
        first += share.shift_of(row, VALUES_PLANE);
        EACH (i, PIECES)
            pieces[i] =
                first + min(row + i * LINES_AT_ONCE, share.first_column + share.columns - 1) *
                            weight.row_stride;
        to = place + DenseTile::place_of(lane() / LINE_LANES, lane() % LINE_LANES);
    }

    static DEVICE bool is_regular(const skinny_args &) {
        return true;
    }

    static DEVICE Steps steps(const skinny_args &, int, int depth, int to) {
        return {2U * depth, 0, to};
    }

    DEVICE void advance(Steps steps) {
        EACH (i, PIECES)
            pieces[i] += steps.values;
        to += steps.to;
    }

    template <bool ONCE> DEVICE void fetch(const skinny_args &) const {
        EACH (i, PIECES)
            copy_whole_chunk<ONCE>(to + 512 * i, pieces[i]);
    }

    DEVICE void fetch_any(const Share &share, int, int k) const {
        EACH (i, PIECES)
            copy_chunk_if(true, k + lane() % LINE_LANES * 8 < share.depth(), to + 512 * i,
                          pieces[i]);
    }
};

template <coding CODING, int CHUNKS> struct QuantisedSource {
    using Values = Chunk<CODING>;
    static constexpr int VALUE_BYTES = CHUNKS * Values::BYTES;

    /* The lane's first pieces of 16 bytes. One copy takes a stage's factors: the first lanes have
     * the groups' records, and the next ones that of the super-group. */
    const char *values, *factors;
    uint32_t to;

    static DEVICE bool has_super(const skinny_args &args) {
        return 16 * lane() >= args.memory.groups_bytes;
    }

    /* Where the lane's record for `k` starts, in its tile's part of its plane. */
    static DEVICE uint32_t record_start(const skinny_args &args, int k) {
        const factor_plane &groups = args.weights->groups, &supers = args.weights->supers;
        return has_super(args) ? record_of(supers, k) * supers.record_bytes
                               : record_of(groups, k) * groups.record_bytes;
    }

    static DEVICE uint64_t index_of(const Share &share, int tile) {
        return max(share.expert, 0) * static_cast<uint32_t>(share.args.matrix_strides[0]) +
               static_cast<uint32_t>(first_row_of(share, tile)) / TILE_ROWS;
    }

    static DEVICE uint32_t tile_bytes(const factor_plane &plane) {
        return static_cast<uint32_t>(plane.records) * plane.record_bytes;
    }

    DEVICE void start(const Share &share, int tile, int k, uint32_t place) {
        const skinny_args &args = share.args;
        const planes &weight = args.weights[share.side_of(tile)], &alike = args.weights[0];
        const uint64_t index = index_of(share, tile);
        values = weight.values + index * (static_cast<uint32_t>(alike.chunks) * Values::BYTES) +
                 (k * (Values::BYTES / CHUNK_DEPTH) + 16 * lane());
        factors = (has_super(args) ? weight.supers.first - args.memory.groups_bytes
                                   : weight.groups.first) +
                  index * (has_super(args) ? tile_bytes(alike.supers) : tile_bytes(alike.groups)) +
                  (record_start(args, k) + 16 * lane());
        if (args.seams->row) {
            const int row = first_row_of(share, tile);
            values += share.shift_of(row, VALUES_PLANE);
            factors += has_super(args) ? share.shift_of(row, SUPERS_PLANE)
                                       : share.shift_of(row, GROUPS_PLANE);
        }
        to = place + 16 * lane();
    }

    /* Whether `fetch` can take a stage's factors. Small groups with wide factors have too many. */
    static DEVICE bool is_regular(const skinny_args &args) {
        return args.memory.groups_bytes + args.weights->supers.record_bytes <= 512;
    }

    /* Of a stage and a group, one holds the other whole, so all its warps move alike. */
    static DEVICE Steps steps(const skinny_args &args, int k, int depth, int to) {
        return {static_cast<uint32_t>(depth) * (Values::BYTES / CHUNK_DEPTH),
                record_start(args, k + depth) - record_start(args, k), to};
    }

    DEVICE void advance(Steps steps) {
        values += steps.values;
        factors += steps.factors;
        to += steps.to;
    }

    template <bool ONCE> DEVICE void fetch(const skinny_args &args) const {
        EACH (i, VALUE_BYTES / 512)
            copy_whole_chunk<ONCE>(to + 512 * i, values + 512 * i);
        if constexpr (VALUE_BYTES % 512)
            if (16 * lane() < VALUE_BYTES % 512)
                copy_whole_chunk<ONCE>(to + VALUE_BYTES / 512 * 512,
                                       values + VALUE_BYTES / 512 * 512);
        if (16 * lane() < args.memory.groups_bytes + args.weights->supers.record_bytes)
            copy_whole_chunk<ONCE>(to + VALUE_BYTES, factors);
    }

    /* Copies `bytes`, of which the first `live` exist. Both places are the lane's. */
    static DEVICE void fetch_line(uint32_t place, const char *from, int bytes, int live) {
#pragma unroll 1
        for (int at = 0; at + 16 * lane() < bytes; at += 512)
            copy_chunk_if(true, at + 16 * lane() < live, place + at, from + at);
    }

    DEVICE void fetch_any(const Share &share, int tile, int k) const {
        const planes &weight = share.args.weights[share.side_of(tile)];
        const auto fetch_records = [&](uint32_t place, const factor_plane &plane, int which,
                                       int bytes) {
            const int start = record_of(plane, k) * plane.record_bytes;
            fetch_line(place,
                       plane.first + share.shift_of(first_row_of(share, tile), which) +
                           index_of(share, tile) * tile_bytes(plane) + start + 16 * lane(),
                       bytes, k < share.depth() ? tile_bytes(plane) - start : 0);
        };
        const int groups_bytes = share.args.memory.groups_bytes;
        fetch_line(to, values, VALUE_BYTES,
                   (static_cast<int>(weight.chunks) - k / CHUNK_DEPTH) * Values::BYTES);
        fetch_records(to + VALUE_BYTES, weight.groups, GROUPS_PLANE, groups_bytes);
        fetch_records(to + VALUE_BYTES + groups_bytes, weight.supers, SUPERS_PLANE,
                      weight.supers.record_bytes);
    }
};

template <coding CODING, int CHUNKS>
using SourceOf =
    std::conditional_t<CODING == ROW_MAJOR, DenseSource, QuantisedSource<CODING, CHUNKS>>;
