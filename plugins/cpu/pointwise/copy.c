/* The copy kernels. Only the size of an element matters. */
#include "row.h"

INLINE vec copy_vec(const struct source *in, struct spec spec, int64_t count) {
    (void)spec;
    return source_load(in, 0, count);
}

#define KERNEL(t)                                                                                  \
    static void copy_##t(const struct row *row) {                                                  \
        run_row(row, (struct spec){.inputs = 1, .types = {OPDOCK_##t, OPDOCK_##t}}, copy_vec);     \
    }
KERNEL(U8)
KERNEL(U16)
KERNEL(U32)
KERNEL(U64)

row_kernel *FOR_ISA(copy)(opdock_pointwise *plan) {
    static row_kernel *const by_size[] = {
        [1] = copy_U8, [2] = copy_U16, [4] = copy_U32, [8] = copy_U64};
    return by_size[opdock_type_size(plan->as[0])];
}
