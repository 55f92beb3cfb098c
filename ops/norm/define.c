/* rmsnorm. */
#include "common/builtin.h"
#include "common/checks.h"
#include "common/random.h"
#include "norm_cases.h"
#include "reference.h"

#include <opdock/positions.h>

#include <stdio.h>

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *args = job->args;
    const opdock_arg *x = &args[OPDOCK_RMSNORM_X];
    TRY(check_floats(job, x, "x", 1));
    shape_like(outputs, x);
    return check_norm(job, &args[OPDOCK_RMSNORM_WEIGHT], "weight", x->shape[x->ndim - 1],
                      args[OPDOCK_RMSNORM_EPS].value.as.f,
                      args[OPDOCK_RMSNORM_WEIGHT_OFFSET].value.as.f);
}

/* A class is a range of widths, with few rows or many. */
enum { WIDTHS = 3, MAX_HEAD = 512, MAX_HIDDEN = 16384, FEW_ROWS = 64 };

static uint32_t classify(const opdock_job *job) {
    const opdock_arg *x = &job->args[OPDOCK_RMSNORM_X];
    const int64_t width = x->shape[x->ndim - 1];
    const uint32_t many = width && x->count / width > FEW_ROWS ? WIDTHS : 0;
    return many + (width > MAX_HEAD) + (width > MAX_HIDDEN);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    static const int shapes[2 * WIDTHS][2] = {{32, 128},    {1, 4096},    {1, 65536},
                                              {32768, 128}, {2048, 4096}, {128, 65536}};
    const int *shape = shapes[class_index];
    snprintf(text, capacity, "%s[%d,%d] %s[%d]", dtype, shape[0], shape[1], dtype, shape[1]);
}

/* For a check, x is so large that its squares overflow f16. */
static void fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count) {
    const bool large = param == OPDOCK_RMSNORM_X && purpose == OPDOCK_FOR_CHECK && seed % 2;
    fill_bell(seed + param, 0, large ? 1000 : 1, type, elements, count);
}

const opdock_op_def op_rmsnorm = {SIGNATURE(rmsnorm),
                                  .class_count = 2 * WIDTHS,
                                  .infer = infer,
                                  .classify = classify,
                                  .typical = typical,
                                  .cases = norm_cases,
                                  .reference = rmsnorm_reference,
                                  .fill = fill,
                                  .verify = rmsnorm_verify};
