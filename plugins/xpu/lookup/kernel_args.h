/* The arguments of the kernels of take and put. */
#ifndef OPDOCK_XPU_LOOKUP_KERNEL_ARGS_H
#define OPDOCK_XPU_LOOKUP_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include "weights/planes.h"
#endif

enum { ROWS, TABLE, IDS }; /* the operands of `runs`, as in opdock_lookup */
enum { MAX_UNITS = 4 };    /* that a work-item of `move` takes */

/* A run of a row is cut into units, and those into segments. A team of work-items takes a segment,
 * and each of them `item_units` of its units. */
struct lookup_args {
    struct view rows, table; /* for `move`, the steps go from unit to unit */
    struct weight weight;    /* a packed table */
    int64_t ids_start, length, units, segments, table_rows, row_stride;
    int64_t first;  /* the index of this launch's first work-group */
    uint64_t scale; /* the bits of a NUMBER */
    uint32_t lanes_log2, item_units, unit_bytes, puts, long_ids, packed, scaled, unused;
    struct row_axes runs;
};

#endif
