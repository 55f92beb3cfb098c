/* linear. */
#include "common/builtin.h"
#include "common/checks.h"
#include "common/random.h"
#include "linear_cases.h"
#include "product.h"
#include "reference.h"
#include "steps.h"

#include <opdock/sdk/linear.h>

#include <inttypes.h>
#include <stdio.h>

/* `rows` may be -1 for any number. */
static opdock_status check_matrix(const opdock_job *job, uint32_t position, int64_t rows) {
    const opdock_arg *x = &job->args[OPDOCK_LINEAR_X];
    const opdock_arg *arg = &job->args[position];
    const opdock_arg *weight = &job->args[OPDOCK_LINEAR_WEIGHT];
    const bool stacked = opdock_is_tensor(&job->args[OPDOCK_LINEAR_IDS]);
    const char *name = linear_params[position]->name;
    TRY(check_weight(job, arg, name));
    if (weight_rank(arg) != 2 + stacked || opdock_weight_of(arg).depth != x->shape[x->ndim - 1])
        return job->host->fail(
            OPDOCK_ERROR_VALUE, "x is %s, so %s must be [%sN,%" PRId64 "], not %s%s",
            spelled(x).text, name, stacked ? "E," : "", x->shape[x->ndim - 1],
            spell_weight(arg).text, !stacked && weight_rank(arg) == 3 ? "; a stack needs ids" : "");
    if (rows < 0 || (opdock_weight_of(arg).rows == rows &&
                     opdock_weight_of(arg).matrices == opdock_weight_of(weight).matrices))
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_VALUE, "%s must have the shape of weight, %s, and is %s",
                           name, spell_weight(weight).text, spell_weight(arg).text);
}

static opdock_status check_ids(const opdock_job *job, const opdock_arg *x, const opdock_arg *ids) {
    TRY(check_indices(job, ids, "ids"));
    if (!opdock_is_tensor(ids) ||
        (ids->ndim == 2 && (x->ndim == 2 || x->ndim == 3) && x->shape[0] == ids->shape[0] &&
         (x->ndim == 2 || x->shape[1] == ids->shape[1])))
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_VALUE,
                           "ids must be [T,k], and x then [T,K] or [T,k,K]; they are %s and %s",
                           spelled(ids).text, spelled(x).text);
}

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *args = job->args;
    TRY(check_floats(job, &args[OPDOCK_LINEAR_X], "x", 1));
    TRY(check_ids(job, &args[OPDOCK_LINEAR_X], &args[OPDOCK_LINEAR_IDS]));
    TRY(check_matrix(job, OPDOCK_LINEAR_WEIGHT, -1));
    const opdock_linear_call call = opdock_linear_of(job);
    if (call.up)
        TRY(check_matrix(job, OPDOCK_LINEAR_UP, call.rows));
    if (call.gated && call.up)
        return job->host->fail(OPDOCK_ERROR_VALUE, "give either gated or up");
    if (call.gated && call.rows % 2)
        return job->host->fail(OPDOCK_ERROR_VALUE, "gated needs an even N, and weight is %s",
                               spell_weight(call.weight).text);
    const opdock_arg *bias = &args[OPDOCK_LINEAR_BIAS];
    TRY(check_floats(job, bias, "bias", 0));
    TRY(call.ids
            ? check_shape(job, bias, "bias", bias->type, 2, (int64_t[]){call.experts, call.rows})
            : check_vector(job, bias, "bias", call.rows));
    TRY(check_norm(job, &args[OPDOCK_LINEAR_NORM_WEIGHT], "norm_weight", call.depth, call.eps,
                   call.weight_offset));
    shape_like(outputs, call.x);
    if (call.ids) {
        outputs->ndim = 3;
        outputs->shape[1] = call.slots;
    }
    outputs->shape[outputs->ndim - 1] = call.width;
    return check_shape(job, &args[OPDOCK_LINEAR_RESIDUAL], "residual", outputs->type, outputs->ndim,
                       outputs->shape);
}

/* ---- Classes ---- */

/* Each of these sizes has the classes of a product twice: fused, and not. A narrow weight has few
 * rows, as a router's does. Calls with ids have the classes of a product once more. */
enum size { SMALL, LARGE, NARROW, SIZES };
enum { LARGE_VALUES = 1 << 23, NARROW_ROWS = 64, WITH_IDS = 2 * SIZES };

static uint32_t classify(const opdock_job *job) {
    const opdock_linear_call call = opdock_linear_of(job);
    const bool large = (double)call.rows * (double)call.depth >= LARGE_VALUES;
    const enum size size = call.rows < NARROW_ROWS ? NARROW : large ? LARGE : SMALL;
    const bool fused = call.norm_weight || call.gated || call.up || call.activation;
    return product_class(call.tokens, call.weight, call.precision) +
           PRODUCT_CLASSES * (call.ids ? WITH_IDS : 2U * size + fused);
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    const struct typical_product product = typical_product(class_index % PRODUCT_CLASSES, dtype);
    const uint32_t group = class_index / PRODUCT_CLASSES;
    const bool has_ids = group == WITH_IDS;
    const int depth = group / 2 == LARGE ? 4096 : 2048;
    const int rows = has_ids ? 768 : group / 2 == NARROW ? NARROW_ROWS / 2 : depth;
    char more[64] = "";
    if (has_ids)
        snprintf(more, sizeof more, " ids=i32[%d,8]", product.tokens);
    else if (group % 2)
        snprintf(more, sizeof more, " activation=silu gated=true norm_weight=%s[%d]", dtype, depth);
    snprintf(text, capacity, "%s[%d,%d] %s%s%s", dtype, product.tokens, depth,
             typical_weight(&product, has_ids ? 64 : 0, rows, depth).text, more, product.precision);
}

/* ---- For check and bench ---- */

static void fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count) {
    (void)purpose;
    const bool is_weight = param == OPDOCK_LINEAR_WEIGHT || param == OPDOCK_LINEAR_UP;
    fill_bell(seed + param, 0, is_weight ? 0x1p-4 : 1, type, elements, count);
}

static void fill_ids(const opdock_job *job, uint32_t param, opdock_purpose purpose, uint64_t seed,
                     void *elements, int64_t count) {
    fill_expert_ids(indices_start(&job->args[param], purpose, seed, elements, count),
                    opdock_linear_of(job).experts);
}

static void traffic(const opdock_job *job, uint64_t *read, uint64_t *written) {
    const opdock_linear_call call = opdock_linear_of(job);
    const int64_t uses = call.ids ? call.ids->count : 1;
    *read = bytes_of(call.x) + weight_traffic(call.weight, uses) + weight_traffic(call.up, uses) +
            bytes_of(call.bias) + bytes_of(call.residual) + bytes_of(call.norm_weight);
    *written = bytes_of(call.out);
}

static uint64_t arithmetic(const opdock_job *job, opdock_type *type) {
    const opdock_linear_call call = opdock_linear_of(job);
    *type = multiplied_type(call.x->type, call.weight, call.precision);
    return (call.up ? 4U : 2U) * (uint64_t)call.tokens * (uint64_t)call.slots *
           (uint64_t)call.rows * (uint64_t)call.depth;
}

const opdock_op_def op_linear = {SIGNATURE(linear),
                                 .class_count = PRODUCT_CLASSES * (WITH_IDS + 1),
                                 .infer = infer,
                                 .classify = classify,
                                 .typical = typical,
                                 .cases = linear_cases,
                                 .reference = linear_reference,
                                 .fill = fill,
                                 .verify = linear_verify,
                                 .traffic = traffic,
                                 .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,
                                 .arithmetic = arithmetic,
                                 .fill_fitted = fill_ids,
                                 .steps = linear_steps,
                                 .calls = linear_calls};
