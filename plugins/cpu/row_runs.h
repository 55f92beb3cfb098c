/* Walks the rows of tensors in runs that are evenly spaced, so that a kernel can loop over them. */
#ifndef OPDOCK_CPU_ROW_RUNS_H
#define OPDOCK_CPU_ROW_RUNS_H

#include <opdock/sdk/integers.h>
#include <opdock/sdk/loop.h>

/* How many rows on to prefetch, so that the row is about 2 KB ahead. */
static inline int64_t rows_ahead(int64_t row_bytes) {
    return divide_up(2048, row_bytes);
}

struct row_run {
    int64_t offsets[OPDOCK_LOOP_OPERANDS]; /* in bytes, of its first row in each tensor */
    int64_t count;                         /* the rows follow the loop's innermost axis */
};

/* The longest run from the row `first` on that ends by `end`. `rows` is from
 * opdock_loop_plan_rows. */
static inline struct row_run row_run_at(const opdock_loop *rows, int64_t first, int64_t end) {
    const opdock_axis *axis = rows->axes;
    struct row_run run = {.count = least_of(end - first, axis->length - first % axis->length)};
    for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++)
        run.offsets[i] = rows->offset[i];
    for (; first; first /= axis++->length)
        for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++)
            run.offsets[i] += first % axis->length * axis->stride[i];
    return run;
}

#endif
