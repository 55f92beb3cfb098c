#include "checks.h"

#include <math.h>
#include <string.h>

void shape_like(opdock_shape *shape, const opdock_arg *arg) {
    shape->type = arg->type;
    shape->ndim = arg->ndim;
    memcpy(shape->shape, arg->shape, (size_t)arg->ndim * sizeof *arg->shape);
}

opdock_status check_floats(const opdock_job *job, const opdock_arg *arg, const char *name,
                           int32_t min_rank) {
    if (!opdock_is_tensor(arg))
        return OPDOCK_OK;
    if (!opdock_is_float(arg->type))
        return job->host->fail(OPDOCK_ERROR_TYPE, "%s must be f16, bf16, f32 or f64, not %s", name,
                               opdock_type_name(arg->type));
    if (arg->ndim < min_rank)
        return job->host->fail(OPDOCK_ERROR_VALUE, "%s must have at least %d ax%cs, and is %s",
                               name, min_rank, min_rank == 1 ? 'i' : 'e', spelled(arg).text);
    return OPDOCK_OK;
}

opdock_status check_shape(const opdock_job *job, const opdock_arg *arg, const char *name,
                          opdock_type type, int32_t ndim, const int64_t *shape) {
    if (!opdock_is_tensor(arg))
        return OPDOCK_OK;
    const bool fits = arg->ndim == ndim && !memcmp(arg->shape, shape, (size_t)ndim * sizeof *shape);
    if (fits && arg->type == type)
        return OPDOCK_OK;
    return job->host->fail(fits ? OPDOCK_ERROR_TYPE : OPDOCK_ERROR_VALUE, "%s must be %s, not %s",
                           name, opdock_spell(type, ndim, shape).text, spelled(arg).text);
}

opdock_status check_vector(const opdock_job *job, const opdock_arg *arg, const char *name,
                           int64_t length) {
    TRY(check_floats(job, arg, name, 0));
    return check_shape(job, arg, name, arg->type, 1, &length);
}

opdock_status check_indices(const opdock_job *job, const opdock_arg *arg, const char *name) {
    if (!opdock_is_tensor(arg) || arg->type == OPDOCK_I32 || arg->type == OPDOCK_I64)
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_TYPE, "%s must be i32 or i64, not %s", name,
                           spelled(arg).text);
}

opdock_status check_norm(const opdock_job *job, const opdock_arg *weight, const char *name,
                         int64_t width, double eps, double weight_offset) {
    if (!(eps >= 0) || isinf(eps))
        return job->host->fail(OPDOCK_ERROR_VALUE, "eps must be finite and not negative, not %g",
                               eps);
    if (weight_offset != 0 && !opdock_is_tensor(weight))
        return job->host->fail(OPDOCK_ERROR_VALUE, "weight_offset needs %s, which it is added to",
                               name);
    return check_vector(job, weight, name, width);
}

opdock_status check_packed(const opdock_job *job, const opdock_arg *arg, const char *name) {
    const opdock_packed *packed = arg->value.as.packed;
    return strncmp(packed->origin, "pack(", strlen("pack(")) == 0 && packed->ndim >= 2
               ? OPDOCK_OK
               : job->host->fail(OPDOCK_ERROR_TYPE, "%s must come from pack, not from %.40s", name,
                                 packed->origin);
}
