/* Gathers and scatters, one element at a time, for operands that are neither contiguous nor
 * broadcast. */
#include "strided_copy.h"

#include <string.h>

static inline __attribute__((always_inline)) void
copy_sized(struct grid to, struct grid from, size_t size, int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        char *out = to.at + row * to.row_stride;
        const char *in = from.at + row * from.row_stride;
#pragma GCC unroll 4
        for (int64_t column = 0; column < columns; column++)
            memcpy(out + column * to.column_stride, in + column * from.column_stride, size);
    }
}

static struct grid transposed(struct grid grid) {
    return (struct grid){grid.at, grid.column_stride, grid.row_stride};
}

void copy_strided(struct grid to, struct grid from, int size, int64_t rows, int64_t columns) {
    if (rows > columns) { /* the longer loop goes inside */
        int64_t longer = rows;
        rows = columns;
        columns = longer;
        to = transposed(to);
        from = transposed(from);
    }
    switch (size) {
    case 1: copy_sized(to, from, 1, rows, columns); break;
    case 2: copy_sized(to, from, 2, rows, columns); break;
    case 4: copy_sized(to, from, 4, rows, columns); break;
    default: copy_sized(to, from, 8, rows, columns);
    }
}
