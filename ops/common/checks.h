/* Checks that several ops' `infer` make. `name` is the argument's, and one that is absent passes.
 */
#ifndef OPDOCK_OPS_CHECKS_H
#define OPDOCK_OPS_CHECKS_H

#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/text.h>

#define TRY(expression)                                                                            \
    do {                                                                                           \
        const opdock_status tried = (expression);                                                  \
        if (tried != OPDOCK_OK)                                                                    \
            return tried;                                                                          \
    } while (0)

static inline opdock_spelling spelled(const opdock_arg *arg) {
    return opdock_spell(arg->type, arg->ndim, arg->shape);
}

/* The tensor's dtype and shape. */
void shape_like(opdock_shape *shape, const opdock_arg *arg);
/* Requires f16, bf16, f32 or f64, and at least `min_rank` axes. */
opdock_status check_floats(const opdock_job *job, const opdock_arg *arg, const char *name,
                           int32_t min_rank);
/* Requires that dtype and shape. */
opdock_status check_shape(const opdock_job *job, const opdock_arg *arg, const char *name,
                          opdock_type type, int32_t ndim, const int64_t *shape);
/* Requires floats of the shape [length]. */
opdock_status check_vector(const opdock_job *job, const opdock_arg *arg, const char *name,
                           int64_t length);
/* Requires i32 or i64. */
opdock_status check_indices(const opdock_job *job, const opdock_arg *arg, const char *name);
/* Checks an RMS norm's weight, of `width` elements, and its options. */
opdock_status check_norm(const opdock_job *job, const opdock_arg *weight, const char *name,
                         int64_t width, double eps, double weight_offset);
/* Requires a packed argument to come from pack, and not from a vendor's op. */
opdock_status check_packed(const opdock_job *job, const opdock_arg *arg, const char *name);

#endif
