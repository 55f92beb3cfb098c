/* Copies between strided matrices. */
#ifndef OPDOCK_CPU_STRIDED_COPY_H
#define OPDOCK_CPU_STRIDED_COPY_H

#include <stdint.h>

/* Rows and columns of elements in memory. Strides are in bytes. */
struct grid {
    char *at;
    int64_t row_stride, column_stride;
};

/* Copies elements of 1, 2, 4 or 8 bytes, one by one. */
void copy_strided(struct grid to, struct grid from, int size, int64_t rows, int64_t columns);

#endif
