/* The arguments of the kernels of take and put. */
#ifndef OPDOCK_CUDA_LOOKUP_KERNEL_ARGS_H
#define OPDOCK_CUDA_LOOKUP_KERNEL_ARGS_H

#include "row_loop.h"
#include "weights/format.h"

#include <opdock/sdk/lookup.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { LOOKUP_BLOCK = 256, LOOKUP_MAX_UNITS = 4 };
enum { CAST_UNIT = 8, PACKED_UNIT = 16 }; /* elements */

/* A run is cut into units, and those into segments. A team of threads takes a segment, and each of
 * them `thread_units` of its units. */
struct lookup_args {
    struct row_batch batch; /* its rows are runs, and its column strides step from unit to unit */
    int64_t run, units, segments;
    int64_t table_rows, row_stride;
    int32_t team_log2, thread_units;
    opdock_type rows_type, table_type;
    bool puts, long_ids;
    double scale;

    /* For a packed table. */
    struct planes weight;
    int64_t element_stride; /* of the rows */
    bool aligned;           /* a unit can be stored 16 bytes at a time */
};

/* A unit has so many bytes, up to 16. */
const void *move_kernel(int32_t bytes);
/* A unit has CAST_UNIT elements, or one. Only the latter may be `wide`, which computes in f64. */
const void *cast_kernel(bool vectors, bool wide);
/* A unit has PACKED_UNIT elements, or one if the values are row-major. */
const void *take_packed_kernel(enum coding coding, opdock_type type);

#ifdef __cplusplus
}
#endif
#endif
