/* Runs a pointwise call that has a transposed input.
 *
 * It takes a band of rows at a time, and moves along the band tile by tile. A tile of the
 * transposed input is one cache line from each of its columns, and is transposed into a staging
 * buffer. */
#include "cursor.h"
#include "plugin.h"

enum {
    MIN_SIDE = 16, /* a smaller matrix is not worth tiling */
    COLUMNS_AHEAD = 32
};

void plan_transposed(struct iteration *iter) {
    opdock_axis *axes = iter->loop.axes;
    iter->transposed = 0;
    for (int i = 1; i < iter->plan->operands && axes[0].length >= MIN_SIDE; i++) {
        const int size = opdock_type_size(iter->plan->stored[i]);
        const int32_t last = iter->transposed ? 1 : iter->loop.ndim - 1;
        if (!axes[0].stride[i] || axes[0].stride[i] == size)
            continue;
        for (int32_t axis = 1; axis <= last && !(iter->transposed >> i & 1); axis++) {
            const opdock_axis contiguous = axes[axis];
            if (contiguous.stride[i] != size || contiguous.length < MIN_SIDE)
                continue;
            axes[axis] = axes[1];
            axes[1] = contiguous;
            iter->transposed |= 1U << i;
        }
    }
}

/* Prefetches in software, since no hardware prefetcher follows the stride between columns. */
static void transpose_grid(const struct iteration *iter, int64_t *offsets, struct grid to,
                           struct grid from, int64_t rows, int64_t columns) {
    for (int64_t column = 0; column < columns; column++)
        offsets[column] = column * from.column_stride;
    iter->isa->transpose(&(struct transpose_args){.to = to.at,
                                                  .pitch = to.row_stride,
                                                  .from = from.at,
                                                  .offsets = offsets,
                                                  .row_stride = from.row_stride,
                                                  .unit = to.column_stride,
                                                  .rows = rows,
                                                  .columns = columns,
                                                  .ahead = COLUMNS_AHEAD * from.column_stride});
}

/* Runs the kernel on a tile. After the transpose, most tiles need no further staging. */
static void run_rows(const struct iteration *iter, struct stages *own, struct grid *grids,
                     int64_t rows, int64_t columns) {
    const opdock_pointwise *plan = iter->plan;
    struct row row = {.count = columns};
    bool direct = true;
    for (int i = 0; i < plan->operands; i++) {
        const int64_t stride = grids[i].column_stride;
        direct &=
            plan->stored[i] == plan->as[i] && (!stride || stride == opdock_type_size(plan->as[i]));
        row.broadcast |= (unsigned)!stride << i;
    }
    for (; rows > 0; rows--) {
        for (int i = 0; i < plan->operands; i++)
            row.at[i] = grids[i].at;
        if (direct)
            iter->kernel(&row);
        else
            run_staged(iter, own, grids, 1, columns);
        for (int i = 0; i < plan->operands; i++)
            grids[i].at += grids[i].row_stride;
    }
}

int64_t run_transposed(const struct iteration *iter, struct cursor *cursor, int64_t rows) {
    const opdock_pointwise *plan = iter->plan;
    const int64_t width = iter->loop.axes[0].length;
    const int first = __builtin_ctz(iter->transposed);
    const int first_size = opdock_type_size(plan->stored[first]);
    int64_t size_sum = first_size;
    for (int i = first + 1; i < plan->operands; i++)
        size_sum += iter->transposed >> i & 1 ? opdock_type_size(plan->stored[i]) : 0;
    const int64_t misalignment = (int64_t)((uintptr_t)cursor->grids[first].at % LINE_BYTES);
    rows = least_of(rows, (LINE_BYTES - misalignment) / first_size);
    const int64_t step =
        least_of(STAGE_ELEMENTS, TRANSPOSED_BYTES / (rows * size_sum) / MIN_SIDE * MIN_SIDE);
    for (int64_t column = 0; column < width; column += step) {
        const int64_t columns = least_of(step, width - column);
        struct grid grids[OPDOCK_LOOP_OPERANDS];
        char *spare = cursor->stages->transposed_tile;
        for (int i = 0; i < plan->operands; i++) {
            const int size = opdock_type_size(plan->stored[i]);
            grids[i] = cursor->grids[i];
            grids[i].at += column * grids[i].column_stride;
            if (!(iter->transposed >> i & 1))
                continue;
            const struct grid transposed_tile = {spare, step * size, size};
            transpose_grid(iter, cursor->stages->offsets, transposed_tile, grids[i], rows, columns);
            grids[i] = transposed_tile;
            spare += rows * step * size;
        }
        run_rows(iter, cursor->stages, grids, rows, columns);
    }
    cursor_advance(cursor, iter, 1, rows);
    return rows;
}
