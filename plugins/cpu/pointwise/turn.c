/* Transposes into a stage.
 *
 * Each 16 bytes of a vector are a lane. As many vectors as a lane has elements, one from each of
 * as many columns, are a square in each lane. Interleaving each vector of the first half with its
 * fellow in the second, once for each bit of an index, turns them all. So only a few columns are
 * read at once, each from start to end, however badly their stride suits the cache. */
#include "kernels.h"
#include "plugin.h"
#include "simd/vec.h"

enum { MOST_LANES = VEC_BYTES / LANE_BYTES };

/* Of a single lane, only the first `rows` are stored. */
INLINE void turn_squares(char *to, int64_t pitch, const char *const *columns, int64_t at, int size,
                         int lanes, int64_t rows) {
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

/* The last squares each way overlap the ones before. With too few columns for one, each row's store
 * runs over into the next, which is stored after it. */
INLINE void turn_in_lanes(const struct turn *given, int size, int lanes, bool few_rows) {
    const struct turn turn = *given;
    const int side = LANE_BYTES / size;
    const int64_t last_row = few_rows ? 0 : turn.rows - (int64_t)lanes * side;
    const int64_t last_column = turn.columns > side ? turn.columns - side : 0;
    for (int64_t next = 0; next < turn.columns; next += side) {
        const int64_t column = next < last_column ? next : last_column;
        const char *columns[LANE_BYTES];
#pragma GCC unroll 16
        for (int i = 0; i < side; i++)
            columns[i] = turn.from + turn.offsets[i < turn.columns ? column + i : 0];
        char *to = turn.to + column * size;
        if (few_rows) {
            vec_prefetch(columns[0], turn.ahead);
            turn_squares(to, turn.pitch, columns, 0, size, 1, turn.rows);
            continue;
        }
        for (int64_t step = 0; step < turn.rows; step += (int64_t)lanes * side) {
            const int64_t row = step < last_row ? step : last_row;
            if (turn.ahead && step * size % LINE_BYTES == 0)
#pragma GCC unroll 16
                for (int i = 0; i < side; i++)
                    vec_prefetch(columns[i] + step * size, turn.ahead);
            turn_squares(to + row * turn.pitch, turn.pitch, columns, row * size, size, lanes, side);
        }
    }
}

/* A unit is at least one piece and, unless `exact`, ends with one that overlaps. */
INLINE void move_unit(char *to, const char *from, int64_t unit, int64_t piece, bool exact) {
    memcpy(to, from, (size_t)piece);
    for (int64_t at = piece; piece == VEC_BYTES && at < unit - piece; at += piece)
        vec_put(to + at, vec_load(from + at, VEC_BYTES), false);
    if (!exact)
        memcpy(to + unit - piece, from + unit - piece, (size_t)piece);
}

INLINE void turn_by_units(const struct turn *given, int64_t piece, bool exact) {
    enum { FEW_ROWS = 4 };
    const struct turn turn = *given;
    const int64_t unit = exact ? piece : turn.unit;
    if (turn.rows < FEW_ROWS) {
        for (int64_t row = 0; row < turn.rows; row++)
            for (int64_t column = 0; column < turn.columns; column++)
                move_unit(turn.to + row * turn.pitch + column * unit,
                          turn.from + row * turn.row_stride + turn.offsets[column], unit, piece,
                          exact);
        return;
    }
    for (int64_t column = 0; column < turn.columns; column++) {
        const char *from = turn.from + turn.offsets[column];
        for (int64_t at = 0; turn.ahead && at < turn.rows * turn.row_stride; at += LINE_BYTES)
            vec_prefetch(from + at, turn.ahead);
        for (int64_t row = 0; row < turn.rows; row++)
            move_unit(turn.to + row * turn.pitch + column * unit, from + row * turn.row_stride,
                      unit, piece, exact);
    }
}

INLINE void turn_sized(const struct turn *turn, int size) {
    const int64_t bytes = turn->row_stride == size ? turn->rows * size : 0;
    if (bytes >= VEC_BYTES)
        turn_in_lanes(turn, size, MOST_LANES, false);
    else if (bytes >= LANE_BYTES)
        turn_in_lanes(turn, size, 1, false);
    else if (bytes > size && turn->may_overread)
        turn_in_lanes(turn, size, 1, true);
    else
        turn_by_units(turn, size, true);
}

void FOR_ISA(turn)(const struct turn *turn) {
#ifdef __AVX512F__
    /* A whole vector's shuffle may cost twice a half's. But squares of bytes need more registers
     * than AVX2 has. */
    if (turn->unit > 1 && turn->rows * turn->unit < VEC_BYTES) {
        turn_avx2(turn);
        return;
    }
#endif
    switch (turn->unit) {
    case 1: turn_sized(turn, 1); return;
    case 2: turn_sized(turn, 2); return;
    case 4: turn_sized(turn, 4); return;
    case 8: turn_sized(turn, 8); return;
    default: break;
    }
    if (turn->unit >= VEC_BYTES)
        turn_by_units(turn, VEC_BYTES, false);
    else if (turn->unit >= 32)
        turn_by_units(turn, 32, false);
    else if (turn->unit >= 16)
        turn_by_units(turn, 16, false);
    else if (turn->unit >= 8)
        turn_by_units(turn, 8, false);
    else if (turn->unit >= 4)
        turn_by_units(turn, 4, false);
    else
        turn_by_units(turn, 2, false);
}
