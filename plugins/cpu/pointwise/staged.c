/* Runs a row kernel on a tile whose operands are strided, or not of the kernel's dtype. Each such
 * operand passes through a staging buffer, which stays in L1. */
#include "cursor.h"
#include "plugin.h"

static struct grid packed(void *stage, int64_t size, int64_t columns) {
    return (struct grid){stage, size * columns, size};
}

static bool is_packed(struct grid grid, int64_t size, int64_t rows, int64_t columns) {
    return grid.column_stride == size && (rows == 1 || grid.row_stride == size * columns);
}

void run_staged(const struct iteration *iter, struct stages *own, const struct grid *grids,
                int64_t rows, int64_t columns) {
    const opdock_pointwise *plan = iter->plan;
    uint64_t(*stages)[STAGE_ELEMENTS] = own->operands;
    struct row row = {.count = rows * columns};
    for (int i = 1; i < plan->operands; i++) {
        int size = opdock_type_size(plan->stored[i]);
        bool converts = plan->stored[i] != plan->as[i];
        bool broadcast = !grids[i].column_stride && (rows == 1 || !grids[i].row_stride);
        row.broadcast |= (unsigned)broadcast << i;
        row.at[i] = grids[i].at;
        if (!broadcast && !is_packed(grids[i], size, rows, columns)) {
            row.at[i] = (char *)stages[converts ? OPDOCK_LOOP_OPERANDS : i];
            copy_strided(packed(row.at[i], size, columns), grids[i], size, rows, columns);
        }
        if (converts) {
            iter->isa->convert(stages[i], plan->as[i], row.at[i], plan->stored[i],
                               broadcast ? 1 : row.count);
            row.at[i] = (char *)stages[i];
        }
    }
    int size = opdock_type_size(plan->as[0]);
    bool direct = is_packed(grids[0], size, rows, columns);
    row.at[0] = direct ? grids[0].at : (char *)stages[0];
    if (direct && iter->large)
        run_large_row(iter, &row, no_gap, 0);
    else
        iter->kernel(&row);
    if (!direct)
        copy_strided(grids[0], packed(stages[0], size, columns), size, rows, columns);
}
