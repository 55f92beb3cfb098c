#include "runs.h"

#include "fp8_cl.h"
#include "runs_kernel_args_h.h"
#include "runs_numbers_cl.h"
#include "runs_runs_cl.h"
#include "runs_teams_cl.h"

#include <opdock/sdk/number.h>

_Static_assert((int)ABSENT == OPDOCK_TYPE_COUNT && OPDOCK_F8E4M3 == 14 && OPDOCK_F8E5M2 == 15,
               "the kernels have these numbers");

const char *add_run_sources(opdock_text *source, const struct variant *variant,
                            const opdock_job *job) {
    (void)variant, (void)job;
    opdock_text_add(source, "%s%s%s%s%s", runs_kernel_args_h, runs_numbers_cl, fp8_cl, runs_runs_cl,
                    runs_teams_cl);
    return NULL;
}

int64_t stride_from_end(const opdock_arg *tensor, int32_t from_end) {
    const int32_t axis = tensor->ndim - from_end;
    return !tensor->count || axis < 0 || tensor->shape[axis] < 2
               ? 0
               : tensor->strides[axis] * opdock_type_size(tensor->type);
}

struct view view_of(const opdock_arg *arg) {
    if (!is_tensor(arg))
        return (struct view){.type = ABSENT, .aligned = true};
    const int64_t size = opdock_type_size(arg->type);
    const int64_t step = stride_from_end(arg, 1);
    uintptr_t starts = (uintptr_t)arg->first;
    for (int32_t from_end = 2; from_end <= arg->ndim; from_end++)
        starts |= (uintptr_t)stride_from_end(arg, from_end);
    return (struct view){offset_of(arg), step, arg->type,
                         step == size && arg->shape[arg->ndim - 1] % RUN == 0 &&
                             starts % (size == 1 ? RUN : VECTOR_BYTES) == 0};
}

uint64_t number_bits(double number, bool wide) {
    return opdock_round_number(opdock_float_value(number), wide ? OPDOCK_F64 : OPDOCK_F32);
}

struct norm norm_of(const opdock_arg *weight, double eps, double weight_offset, bool wide) {
    return (struct norm){view_of(weight), number_bits(eps, wide), number_bits(weight_offset, wide)};
}

struct row_axes row_axes_of(const opdock_loop *piece) {
    struct row_axes rows = {.count = (uint32_t)piece->count, .ndim = (uint32_t)piece->ndim};
    for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++)
        rows.offset[i] = piece->offset[i];
    for (int32_t axis = 0; axis < piece->ndim; axis++)
        rows.axes[axis] = axis_of(&piece->axes[axis]);
    return rows;
}

uint32_t team_log2_for(int64_t length, int64_t runs, int32_t group_size) {
    return (uint32_t)opdock_ceil_log2(least_of(divide_up(length, RUN * runs), group_size));
}

static uint64_t types_in(const opdock_arg *arg) {
    if (!is_packed(arg))
        return is_tensor(arg) ? OPDOCK_TYPE_BIT(arg->type) : 0;
    const opdock_encoding *encoding = &arg->value.as.packed->encoding;
    return OPDOCK_TYPE_BIT(encoding->value) | OPDOCK_TYPE_BIT(encoding->scale) |
           OPDOCK_TYPE_BIT(encoding->offset) | OPDOCK_TYPE_BIT(encoding->super_scale) |
           OPDOCK_TYPE_BIT(encoding->super_offset);
}

const char *types_refusal(const opdock_job *job) {
    uint64_t types = 0;
    for (uint32_t i = 0; i < job->arg_count; i++)
        types |= types_in(&job->args[i]);
    if (types & OPDOCK_TYPE_BIT(OPDOCK_F64) && !has_feature(job, OPDOCK_OPENCL_F64))
        return NO_F64;
    const bool reaches_subnormals =
        types & (OPDOCK_TYPE_BIT(OPDOCK_F32) | OPDOCK_TYPE_BIT(OPDOCK_BF16));
    return reaches_subnormals && !has_feature(job, OPDOCK_OPENCL_F32_SUBNORMALS) ? NO_SUBNORMALS
                                                                                 : NULL;
}
