/* Transposes a matrix into a staging buffer.
 *
 * A lane here is 16 bytes of a vector, which hold n elements. Loading one vector from each of n
 * columns gives an n x n square in every lane. log2(n) rounds of interleaving the first half of the
 * vectors with the second half transpose all those squares. So only a few columns are read at once,
 * each from start to end, however badly their stride suits the cache. */
#include "kernels.h"
#include "plugin.h"
#include "simd/vec.h"

enum { MAX_LANES = VEC_BYTES / LANE_BYTES };

/* With a single lane, only the first `rows` rows are stored. */
INLINE void transpose_squares(char *to, int64_t pitch, const char *const *columns, int64_t at,
                              int size, int lanes, int64_t rows) {
    const int side = LANE_BYTES / size;
    vec now[LANE_BYTES];
    vec next[LANE_BYTES];
#pragma GCC unroll 16
    for (int i = 0; i < side; i++)
        now[i] = lanes == 1 ? vec_load_lane(columns[i] + at) : vec_load(columns[i] + at, VEC_BYTES);
#pragma GCC unroll 4
    for (int bit = 1; bit < side; bit *= 2) {
#pragma GCC unroll 16
        for (int i = 0; i < side; i++)
            next[i] = vec_interleave(size, i % 2, now[i / 2], now[(side + i) / 2]);
#pragma GCC unroll 16
        for (int i = 0; i < side; i++)
            now[i] = next[i];
    }
#pragma GCC unroll 4
    for (int lane = 0; lane < lanes; lane++)
#pragma GCC unroll 16
        for (int i = 0; i < side; i++, to += pitch)
            if (i < rows)
                vec_store_lane(to, now[i], lane);
}

/* The last square in each direction overlaps the one before. With too few columns for a square,
 * each row's store runs over into the next row, which is stored after it. */
INLINE void transpose_in_lanes(const struct transpose_args *given, int size, int lanes,
                               bool few_rows) {
    const struct transpose_args args = *given;
    const int side = LANE_BYTES / size;
    const int64_t last_row = few_rows ? 0 : args.rows - (int64_t)lanes * side;
    const int64_t last_column = args.columns > side ? args.columns - side : 0;
    for (int64_t next = 0; next < args.columns; next += side) {
        const int64_t column = next < last_column ? next : last_column;
        const char *columns[LANE_BYTES];
#pragma GCC unroll 16
        for (int i = 0; i < side; i++)
            columns[i] = args.from + args.offsets[i < args.columns ? column + i : 0];
        char *to = args.to + column * size;
        if (few_rows) {
            vec_prefetch(columns[0], args.ahead);
            transpose_squares(to, args.pitch, columns, 0, size, 1, args.rows);
            continue;
        }
        for (int64_t step = 0; step < args.rows; step += (int64_t)lanes * side) {
            const int64_t row = step < last_row ? step : last_row;
            if (args.ahead && step * size % LINE_BYTES == 0)
#pragma GCC unroll 16
                for (int i = 0; i < side; i++)
                    vec_prefetch(columns[i] + step * size, args.ahead);
            transpose_squares(to + row * args.pitch, args.pitch, columns, row * size, size, lanes,
                              side);
        }
    }
}

/* Copies a unit of at least `piece` bytes. Unless `exact`, its last piece overlaps the one
 * before. */
INLINE void copy_unit(char *to, const char *from, int64_t unit, int64_t piece, bool exact) {
    memcpy(to, from, (size_t)piece);
    for (int64_t at = piece; piece == VEC_BYTES && at < unit - piece; at += piece)
        vec_store(to + at, vec_load(from + at, VEC_BYTES), false);
    if (!exact)
        memcpy(to + unit - piece, from + unit - piece, (size_t)piece);
}

INLINE void transpose_by_units(const struct transpose_args *given, int64_t piece, bool exact) {
    enum { FEW_ROWS = 4 };
    const struct transpose_args args = *given;
    const int64_t unit = exact ? piece : args.unit;
    if (args.rows < FEW_ROWS) {
        for (int64_t row = 0; row < args.rows; row++)
            for (int64_t column = 0; column < args.columns; column++)
                copy_unit(args.to + row * args.pitch + column * unit,
                          args.from + row * args.row_stride + args.offsets[column], unit, piece,
                          exact);
        return;
    }
    for (int64_t column = 0; column < args.columns; column++) {
        const char *from = args.from + args.offsets[column];
        for (int64_t at = 0; args.ahead && at < args.rows * args.row_stride; at += LINE_BYTES)
            vec_prefetch(from + at, args.ahead);
        for (int64_t row = 0; row < args.rows; row++)
            copy_unit(args.to + row * args.pitch + column * unit, from + row * args.row_stride,
                      unit, piece, exact);
    }
}

INLINE void transpose_sized(const struct transpose_args *args, int size) {
    const int64_t bytes = args->row_stride == size ? args->rows * size : 0;
    if (bytes >= VEC_BYTES)
        transpose_in_lanes(args, size, MAX_LANES, false);
    else if (bytes >= LANE_BYTES)
        transpose_in_lanes(args, size, 1, false);
    else if (bytes > size && args->may_overread)
        transpose_in_lanes(args, size, 1, true);
    else
        transpose_by_units(args, size, true);
}

void FOR_ISA(transpose)(const struct transpose_args *args) {
#ifdef __AVX512F__
    /* A 512-bit shuffle may cost twice as much as a 256-bit one, so short columns use AVX2. Squares
     * of bytes do not, since they need more registers than AVX2 has. */
    if (args->unit > 1 && args->rows * args->unit < VEC_BYTES) {
        transpose_avx2(args);
        return;
    }
#endif
    switch (args->unit) {
    case 1: transpose_sized(args, 1); return;
    case 2: transpose_sized(args, 2); return;
    case 4: transpose_sized(args, 4); return;
    case 8: transpose_sized(args, 8); return;
    default: break;
    }
    if (args->unit >= VEC_BYTES)
        transpose_by_units(args, VEC_BYTES, false);
    else if (args->unit >= 32)
        transpose_by_units(args, 32, false);
    else if (args->unit >= 16)
        transpose_by_units(args, 16, false);
    else if (args->unit >= 8)
        transpose_by_units(args, 8, false);
    else if (args->unit >= 4)
        transpose_by_units(args, 4, false);
    else
        transpose_by_units(args, 2, false);
}
