/* How a consumer turns each chunk of a tile in shared memory into four left operands. */
#pragma once

#include "skinny_decode.cuh"
#include "skinny_share.cuh"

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

DEVICE int record_of(const factor_plane &plane, int k) {
    return k >> min(plane.shift, 31);
}

/* A stage is one chunk: a line of 128 bytes for each row. */
struct DenseTile {
    static constexpr int LINE_BYTES = 2 * CHUNK_DEPTH;
    struct Factors {};

    DEVICE explicit DenseTile(const skinny_args &) {}

    DEVICE float sums_by() const {
        return 1;
    }

    /* An odd line has each two pieces swapped. Four lanes read every other piece of a line, so two
     * lines then fill the banks. */
    static DEVICE int place_of(int row, int piece) {
        return row * LINE_BYTES + 16 * (piece ^ (row & 1));
    }

    DEVICE Factors factors(const skinny_args &, const char *) const {
        return {};
    }

    DEVICE void decode(uint32_t (&left)[4][4], const char *tile, int, Factors) const {
        EACH (half, 2) {
            const char *rows = tile + 8 * half * LINE_BYTES;
            const auto pairs = load_lane_elements(rows + place_of(lane() / 4, lane() % 4 * 2),
                                                  rows + place_of(lane() / 4, lane() % 4 * 2 + 1));
            EACH (i, 8)
                left[i / 2][i % 2 * 2 + half] = pairs.at[i];
        }
    }
};

template <class T, coding CODING, int CHUNKS> struct QuantisedTile {
    using Values = Chunk<CODING>;
    using Factors = Pack<PairFactors<T>, CHUNKS>;
    static constexpr int VALUE_BYTES = CHUNKS * Values::BYTES;

    const Decoder<T, CODING> decoder;
    int records[CHUNKS]; /* where the record of the lane's group lies in a stage, by chunk */

    DEVICE explicit QuantisedTile(const skinny_args &args) : decoder(args) {
        const factor_plane &groups = args.weights->groups;
        EACH (chunk, CHUNKS)
            records[chunk] = kept(record_of(groups, chunk * CHUNK_DEPTH + lane() % 4 * LANE_DEPTH) *
                                      groups.record_bytes +
                                  VALUE_BYTES);
    }

    /* What the sums must be multiplied by. */
    DEVICE float sums_by() const {
        return decoder.sums_by;
    }

    /* Reads the scales, or the offsets, in any dtype. */
    DEVICE auto read_any(const char *tile, opdock_type type, const char *super,
                         opdock_type super_type, float absent) const {
        const auto times = load_factors<float>(super, super_type, lane() / 4, 1);
        Pack<Pack<float, 2>, CHUNKS> pairs;
        EACH (chunk, CHUNKS)
            pairs.at[chunk] = {{absent, absent}};
        if (type != OPDOCK_TYPE_COUNT)
            with_factor_type(type, [&](auto stored) {
                EACH (chunk, CHUNKS) {
                    const auto own =
                        stored_factors<float, decltype(stored)>(tile + records[chunk], lane() / 4);
                    pairs.at[chunk] = {{own.at[0] * times.at[0], own.at[1] * times.at[1]}};
                }
            });
        return pairs;
    }

    DEVICE Factors factors(const skinny_args &args, const char *tile) const {
        const factor_plane &groups = args.weights->groups, &supers = args.weights->supers;
        const char *super = tile + VALUE_BYTES + args.memory.groups_bytes;
        const bool has_offsets = groups.offset != OPDOCK_TYPE_COUNT;
        const int g = lane() / 4;
        const auto pair_at = [has_offsets](const char *at, bool offsets) {
            return !offsets || has_offsets ? load_at<uint32_t>(at + offsets * 2 * TILE_ROWS) : 0;
        };
        const float middle = args.weights->value == OPDOCK_U8 ? 1 << (Values::BITS - 1) : 0;
        Factors all;
        if (args.factors == PLAIN_FACTORS) {
            EACH (chunk, CHUNKS)
                all.at[chunk] = {pair_of<T>(pair_at(tile + records[chunk] + 4 * g, false)),
                                 pair_of<T>(pair_at(tile + records[chunk] + 4 * g, true))};
        } else if (args.factors == BYTE_FACTORS) {
            const ByteFactors scales(pair_of<__half>(pair_at(super + 4 * g, false)), groups.scale);
            const ByteFactors offsets(pair_of<__half>(pair_at(super + 4 * g, true)), groups.offset);
            EACH (chunk, CHUNKS) {
                const char *bytes = tile + records[chunk] + 2 * g;
                all.at[chunk] = PairFactors<T>::rounded(
                    scales.of(load_at<uint16_t>(bytes)),
                    offsets.of(has_offsets ? load_at<uint16_t>(bytes + TILE_ROWS) : 0), middle);
            }
        } else {
            const auto scales = read_any(tile, groups.scale, super, supers.scale, 1);
            const auto offsets = read_any(tile + groups.offsets_start, groups.offset,
                                          super + supers.offsets_start, supers.offset, 0);
            EACH (chunk, CHUNKS)
                all.at[chunk] =
                    PairFactors<T>::rounded(scales.at[chunk], offsets.at[chunk], middle);
        }
        return all;
    }

    DEVICE void decode(uint32_t (&left)[4][4], const char *tile, int chunk,
                       const Factors &factors) const {
        Values held;
        held.load(tile + chunk * Values::BYTES, lane());
        decoder.decode(left, held, factors.at[chunk]);
    }
};

template <class T, coding CODING, int CHUNKS>
using TileOf = std::conditional_t<CODING == ROW_MAJOR, DenseTile, QuantisedTile<T, CODING, CHUNKS>>;
