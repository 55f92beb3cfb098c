/* rmsnorm, add_rmsnorm and layernorm. Each has x first. */
#include "common/builtin.h"
#include "common/random.h"
#include "common/row_classes.h"
#include "common/steps.h"
#include "norm_cases.h"
#include "reference.h"

#include <opdock/positions.h>

#include <stdio.h>

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    static const opdock_arg no_tensor;
    TRY(check_floats(job, job->args, "x", 1));
    const opdock_norm_call call = norm_call(job);
    shape_like(outputs, call.x);
    if (call.residual) {
        shape_like(&outputs[1], call.x);
        TRY(check_shape(job, call.residual, "residual", call.x->type, call.x->ndim, call.x->shape));
    }
    if (call.bias)
        TRY(check_vector(job, call.bias, "bias", call.width));
    return check_norm(job, call.weight ? call.weight : &no_tensor, "weight", call.width, call.eps,
                      call.weight_offset);
}

static uint32_t classify(const opdock_job *job) {
    const opdock_norm_call call = norm_call(job);
    return row_class(call.rows, call.width);
}

static void typical_rmsnorm(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    const struct typical_rows x = typical_rows(class_index);
    snprintf(text, capacity, "%s[%d,%d] %s[%d]", dtype, x.rows, x.width, dtype, x.width);
}

static void typical_add_rmsnorm(uint32_t class_index, const char *dtype, char *text,
                                size_t capacity) {
    const struct typical_rows x = typical_rows(class_index);
    snprintf(text, capacity, "%s[%d,%d] %s[%d,%d] %s[%d]", dtype, x.rows, x.width, dtype, x.rows,
             x.width, dtype, x.width);
}

static void typical_layernorm(uint32_t class_index, const char *dtype, char *text,
                              size_t capacity) {
    const struct typical_rows x = typical_rows(class_index);
    snprintf(text, capacity, "%s[%d,%d] %s[%d] %s[%d]", dtype, x.rows, x.width, dtype, x.width,
             dtype, x.width);
}

/* For a check, x may be so large that its squares overflow f16, or lie far from 0 beside its
 * spread. */
static void fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count) {
    const uint64_t kind = param == 0 && purpose == OPDOCK_FOR_CHECK ? seed % 3 : 0;
    fill_bell(seed + param, kind == 2 ? 300 : 0, kind == 1 ? 1000 : 1, type, elements, count);
}

enum { ADD, RMSNORM };
static const char *const add_rmsnorm_calls[] = {[ADD] = "add", [RMSNORM] = "rmsnorm", NULL};

static opdock_status add_rmsnorm_steps(const opdock_job *job) {
#define VALUE(name) job->args[OPDOCK_ADD_RMSNORM_##name].value
    TRY(CALL(ADD, VALUE(X), VALUE(RESIDUAL), VALUE(R)));
    return CALL(RMSNORM, VALUE(R), VALUE(WEIGHT), VALUE(EPS), VALUE(WEIGHT_OFFSET), VALUE(OUT));
}

#define NORM(op, which)                                                                            \
    SIGNATURE(op), .data = &(const opdock_norm_op){which}, .class_count = ROW_CLASSES,             \
                   .infer = infer, .classify = classify, .typical = typical_##op,                  \
                   .cases = norm_cases, .reference = norm_reference, .fill = fill,                 \
                   .verify = norm_verify

const opdock_op_def op_rmsnorm = {NORM(rmsnorm, OPDOCK_RMSNORM)};
const opdock_op_def op_add_rmsnorm = {NORM(add_rmsnorm, OPDOCK_ADD_RMSNORM),
                                      .steps = add_rmsnorm_steps, .calls = add_rmsnorm_calls};
const opdock_op_def op_layernorm = {NORM(layernorm, OPDOCK_LAYERNORM)};
