/* Runs a call with a transposed input.
 *
 * It goes a band of rows at a time, and along the band a tile at a time. A tile of the transposed
 * input is one cache line of each of its columns, and is turned into a stage. */
#include "cursor.h"
#include "plugin.h"

enum {
    LEAST_SIDE = 16, /* of a matrix that is worth tiles */
    COLUMNS_AHEAD = 32
};

void plan_crossed(struct sweep *sweep) {
    opdock_axis *axes = sweep->loop.axes;
    sweep->crossed = 0;
    for (int i = 1; i < sweep->plan->operands && axes[0].length >= LEAST_SIDE; i++) {
        const int size = opdock_type_size(sweep->plan->stored[i]);
        const int32_t last = sweep->crossed ? 1 : sweep->loop.ndim - 1;
        if (!axes[0].stride[i] || axes[0].stride[i] == size)
            continue;
        for (int32_t axis = 1; axis <= last && !(sweep->crossed >> i & 1); axis++) {
            const opdock_axis adjacent = axes[axis];
            if (adjacent.stride[i] != size || adjacent.length < LEAST_SIDE)
                continue;
            axes[axis] = axes[1];
            axes[1] = adjacent;
            sweep->crossed |= 1U << i;
        }
    }
}

/* No processor's prefetcher follows the stride from column to column. */
static void turn_grid(const struct sweep *sweep, int64_t *offsets, struct grid to, struct grid from,
                      int64_t rows, int64_t columns) {
    for (int64_t column = 0; column < columns; column++)
        offsets[column] = column * from.column_stride;
    sweep->isa->turn(&(struct turn){.to = to.at,
                                    .pitch = to.row_stride,
                                    .from = from.at,
                                    .offsets = offsets,
                                    .row_stride = from.row_stride,
                                    .unit = to.column_stride,
                                    .rows = rows,
                                    .columns = columns,
                                    .ahead = COLUMNS_AHEAD * from.column_stride});
}

/* Once it is turned, most of a call's tiles need no other stage. */
static void run_rows(const struct sweep *sweep, struct stages *own, struct grid *grids,
                     int64_t rows, int64_t columns) {
    const opdock_pointwise *plan = sweep->plan;
    struct row row = {.count = columns};
    bool direct = true;
    for (int i = 0; i < plan->operands; i++) {
        const int64_t stride = grids[i].column_stride;
        direct &=
            plan->stored[i] == plan->as[i] && (!stride || stride == opdock_type_size(plan->as[i]));
        row.repeats |= (unsigned)!stride << i;
    }
    for (; rows > 0; rows--) {
        for (int i = 0; i < plan->operands; i++)
            row.at[i] = grids[i].at;
        if (direct)
            sweep->kernel(&row);
        else
            run_staged(sweep, own, grids, 1, columns);
        for (int i = 0; i < plan->operands; i++)
            grids[i].at += grids[i].row_stride;
    }
}

int64_t run_crossed(const struct sweep *sweep, struct cursor *cursor, int64_t rows) {
    const opdock_pointwise *plan = sweep->plan;
    const int64_t width = sweep->loop.axes[0].length;
    const int first = __builtin_ctz(sweep->crossed);
    const int first_size = opdock_type_size(plan->stored[first]);
    int64_t size_sum = first_size;
    for (int i = first + 1; i < plan->operands; i++)
        size_sum += sweep->crossed >> i & 1 ? opdock_type_size(plan->stored[i]) : 0;
    const int64_t late = (int64_t)((uintptr_t)cursor->grids[first].at % LINE_BYTES);
    rows = least_of(rows, (LINE_BYTES - late) / first_size);
    const int64_t step =
        least_of(STAGE_ELEMENTS, TURNED_BYTES / (rows * size_sum) / LEAST_SIDE * LEAST_SIDE);
    for (int64_t column = 0; column < width; column += step) {
        const int64_t columns = least_of(step, width - column);
        struct grid grids[OPDOCK_LOOP_OPERANDS];
        char *spare = cursor->stages->turned;
        for (int i = 0; i < plan->operands; i++) {
            const int size = opdock_type_size(plan->stored[i]);
            grids[i] = cursor->grids[i];
            grids[i].at += column * grids[i].column_stride;
            if (!(sweep->crossed >> i & 1))
                continue;
            const struct grid turned = {spare, step * size, size};
            turn_grid(sweep, cursor->stages->offsets, turned, grids[i], rows, columns);
            grids[i] = turned;
            spare += rows * step * size;
        }
        run_rows(sweep, cursor->stages, grids, rows, columns);
    }
    cursor_advance(cursor, sweep, 1, rows);
    return rows;
}
