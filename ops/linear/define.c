/* linear. */
#include "common/builtin.h"
#include "common/checks.h"
#include "common/random.h"
#include "linear_cases.h"
#include "reference.h"
#include "steps.h"

#include <opdock/sdk/linear.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static opdock_spelling spell_weight(const opdock_arg *arg) {
    const opdock_packed *packed = arg->value.as.packed;
    return opdock_is_tensor(arg)
               ? spelled(arg)
               : opdock_spell(packed->encoding.value, packed->ndim, packed->shape);
}

/* `rows` may be -1 for any number. */
static opdock_status check_weight(const opdock_job *job, uint32_t position, int64_t rows) {
    const opdock_arg *x = &job->args[OPDOCK_LINEAR_X];
    const opdock_arg *arg = &job->args[position];
    const char *name = linear_params[position]->name;
    if (!opdock_is_tensor(arg))
        TRY(check_packed(job, arg, name));
    else if (!opdock_is_float(arg->type) && !opdock_is_fp8(arg->type))
        return job->host->fail(OPDOCK_ERROR_TYPE, "%s must be floats, fp8 or packed, not %s", name,
                               spelled(arg).text);
    const int32_t ndim = opdock_is_tensor(arg) ? arg->ndim : arg->value.as.packed->ndim;
    if (ndim != 2 || opdock_weight_of(arg).depth != x->shape[x->ndim - 1])
        return job->host->fail(OPDOCK_ERROR_VALUE, "x is %s, so %s must be [N,%" PRId64 "], not %s",
                               spelled(x).text, name, x->shape[x->ndim - 1],
                               spell_weight(arg).text);
    if (rows < 0 || opdock_weight_of(arg).rows == rows)
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_VALUE, "%s must have the shape of weight, %s, and is %s",
                           name, spell_weight(&job->args[OPDOCK_LINEAR_WEIGHT]).text,
                           spell_weight(arg).text);
}

static opdock_status check_residual(const opdock_job *job, const opdock_arg *residual,
                                    const opdock_shape *out) {
    const bool fits = residual->ndim == out->ndim &&
                      !memcmp(residual->shape, out->shape, (size_t)out->ndim * sizeof *out->shape);
    if (fits && residual->type == out->type)
        return OPDOCK_OK;
    return job->host->fail(
        fits ? OPDOCK_ERROR_TYPE : OPDOCK_ERROR_VALUE, "residual must be %s, not %s",
        opdock_spell(out->type, out->ndim, out->shape).text, spelled(residual).text);
}

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *args = job->args;
    TRY(check_floats(job, &args[OPDOCK_LINEAR_X], "x", 1));
    TRY(check_weight(job, OPDOCK_LINEAR_WEIGHT, -1));
    const opdock_linear_call call = opdock_linear_of(job);
    if (call.up)
        TRY(check_weight(job, OPDOCK_LINEAR_UP, call.rows));
    if (call.gated && call.up)
        return job->host->fail(OPDOCK_ERROR_VALUE, "give either gated or up");
    if (call.gated && call.rows % 2)
        return job->host->fail(OPDOCK_ERROR_VALUE, "gated needs an even N, and weight is %s",
                               spell_weight(call.weight).text);
    TRY(check_vector(job, &args[OPDOCK_LINEAR_BIAS], "bias", call.rows));
    TRY(check_norm(job, &args[OPDOCK_LINEAR_NORM_WEIGHT], "norm_weight", call.depth, call.eps,
                   call.weight_offset));
    shape_like(outputs, call.x);
    outputs->shape[outputs->ndim - 1] = call.width;
    return call.residual ? check_residual(job, call.residual, outputs) : OPDOCK_OK;
}

/* ---- Classes: a range of tokens, a kind of weight, its size, and whether anything is fused ----
 */

static const struct {
    int64_t most;
    int typical;
} token_ranges[] = {{1, 1}, {4, 4}, {16, 16}, {64, 48}, {256, 128}, {INT64_MAX, 512}};

enum kind { TENSOR, PACKED_FLOATS, BYTES, FEW_BITS, BYTES_BY_INT8, FEW_BITS_BY_INT8, KINDS };
enum size { SMALL, LARGE, NARROW, SIZES }; /* a narrow weight has few rows, as a router's does */
enum { LARGE_VALUES = 1 << 23, NARROW_ROWS = 64 };
enum { TOKEN_RANGES = sizeof token_ranges / sizeof *token_ranges };
enum { CLASSES = TOKEN_RANGES * KINDS * SIZES * 2 };

static enum kind kind_of(const opdock_linear_call *call) {
    const opdock_weight weight = opdock_weight_of(call->weight);
    if (!weight.packed || weight.encoding.bits > 8)
        return weight.packed ? PACKED_FLOATS : TENSOR;
    if (call->precision == OPDOCK_PRECISION_INT8)
        return weight.encoding.bits == 8 ? BYTES_BY_INT8 : FEW_BITS_BY_INT8;
    return weight.encoding.bits == 8 ? BYTES : FEW_BITS;
}

static uint32_t classify(const opdock_job *job) {
    const opdock_linear_call call = opdock_linear_of(job);
    const bool large = (double)call.rows * (double)call.depth >= LARGE_VALUES;
    const enum size size = call.rows < NARROW_ROWS ? NARROW : large ? LARGE : SMALL;
    const bool fused = call.norm_weight || call.gated || call.up || call.activation;
    uint32_t range = 0;
    while (call.tokens > token_ranges[range].most)
        range++;
    return range + TOKEN_RANGES * (kind_of(&call) + KINDS * (2U * size + fused));
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    const enum kind kind = class_index / TOKEN_RANGES % KINDS;
    const bool fused = class_index / TOKEN_RANGES / KINDS % 2;
    const enum size size = class_index / TOKEN_RANGES / KINDS / 2;
    const int depth = size == LARGE ? 4096 : 2048;
    const int rows = size == NARROW ? NARROW_ROWS / 2 : depth;
    char weight[96];
    char steps[64] = "";
    if (kind == TENSOR || kind == PACKED_FLOATS)
        snprintf(weight, sizeof weight, kind == TENSOR ? "%s[%d,%d]" : "pack(%s[%d,%d])", dtype,
                 rows, depth);
    else
        snprintf(weight, sizeof weight, "pack(u8[%d,%d] %s[%d,%d] %s[%d,%d] bits=%d)", rows, depth,
                 dtype, rows, depth / 128, dtype, rows, depth / 128,
                 kind == BYTES || kind == BYTES_BY_INT8 ? 8 : 4);
    if (fused)
        snprintf(steps, sizeof steps, " activation=silu gated=true norm_weight=%s[%d]", dtype,
                 depth);
    snprintf(text, capacity, "%s[%d,%d] %s%s%s", dtype,
             token_ranges[class_index % TOKEN_RANGES].typical, depth, weight, steps,
             kind >= BYTES_BY_INT8 ? " precision=int8" : "");
}

/* ---- For check and bench ---- */

static void fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count) {
    (void)purpose;
    const bool is_weight = param == OPDOCK_LINEAR_WEIGHT || param == OPDOCK_LINEAR_UP;
    fill_bell(seed + param, 0, is_weight ? 0x1p-4 : 1, type, elements, count);
}

static uint64_t bytes_of(const opdock_arg *arg) {
    if (!arg || opdock_is_tensor(arg))
        return arg ? (uint64_t)(arg->count * opdock_type_size(arg->type)) : 0;
    const opdock_weight weight = opdock_weight_of(arg);
    return (uint64_t)opdock_weight_bytes(&weight);
}

static void traffic(const opdock_job *job, uint64_t *read, uint64_t *written) {
    const opdock_linear_call call = opdock_linear_of(job);
    *read = bytes_of(call.x) + bytes_of(call.weight) + bytes_of(call.up) + bytes_of(call.bias) +
            bytes_of(call.residual) + bytes_of(call.norm_weight);
    *written = bytes_of(call.out);
}

static uint64_t arithmetic(const opdock_job *job, opdock_type *type) {
    const opdock_linear_call call = opdock_linear_of(job);
    const opdock_type weight = opdock_weight_of(call.weight).encoding.value;
    const bool integers = weight == OPDOCK_I8 || weight == OPDOCK_U8;
    *type = opdock_is_float(weight) ? opdock_promote_floats(call.x->type, weight) : call.x->type;
    if (call.precision == OPDOCK_PRECISION_INT8 && integers)
        *type = OPDOCK_I8;
    else if (call.precision != OPDOCK_PRECISION_FULL && !opdock_is_half(*type))
        *type = OPDOCK_BF16;
    return (call.up ? 4U : 2U) * (uint64_t)call.tokens * (uint64_t)call.rows * (uint64_t)call.depth;
}

const opdock_op_def op_linear = {SIGNATURE(linear),
                                 .class_count = CLASSES,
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
                                 .steps = linear_steps,
                                 .calls = linear_calls};
