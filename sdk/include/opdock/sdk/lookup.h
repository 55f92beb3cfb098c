/* Describes a call of take or put as runs of elements, each of which lies in one row of the table.
 */
#ifndef OPDOCK_SDK_LOOKUP_H
#define OPDOCK_SDK_LOOKUP_H

#include <opdock/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { OPDOCK_LOOKUP_ROWS, OPDOCK_LOOKUP_TABLE, OPDOCK_LOOKUP_IDS, OPDOCK_LOOKUP_VIEWS };

typedef struct opdock_lookup {
    /* Three views of one shape, whose last axis is a run: take's `out` or put's `rows`, the table's
     * row 0, and each element's id. They point into this struct, so it must not be copied. For a
     * packed table, a run is a whole row, and the table's view has strides of 0. */
    opdock_arg views[OPDOCK_LOOKUP_VIEWS];
    int64_t run;        /* its length, or 0 if there is nothing to move and there are no views */
    int64_t table_rows; /* an id is in range if it is below this, as a uint64_t */
    int64_t row_stride; /* of the table, in bytes */
    double scale;       /* divides put's rows */
    bool puts, packed;
    bool keeps_bits; /* there is no cast and no scale */
    int64_t shape[OPDOCK_MAX_RANK], strides[OPDOCK_LOOKUP_VIEWS][OPDOCK_MAX_RANK];
} opdock_lookup;

void opdock_plan_lookup(opdock_lookup *plan, const opdock_job *job);

/* The distance in bytes between the elements of a view's run. */
static inline int64_t opdock_run_step(const opdock_lookup *plan, int view) {
    const opdock_arg *arg = &plan->views[view];
    return (plan->run > 1 ? arg->strides[arg->ndim - 1] : 1) * opdock_type_size(arg->type);
}

/* The largest power of two, up to 16, that divides the address and the bytes of every run of the
 * rows or of the table. It is 0 if their elements are not adjacent. */
int32_t opdock_run_alignment(const opdock_lookup *plan, int view);

#ifdef __cplusplus
}
#endif
#endif
