/* rope and rope_put. Both have the tensor that they turn first. */
#include "common/builtin.h"
#include "common/checks.h"
#include "common/indices.h"
#include "common/random.h"
#include "linear/product.h"
#include "rope.h"
#include "rope_cases.h"

#include <opdock/sdk/testing.h>

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define BAD_VALUE(...) job->host->fail(OPDOCK_ERROR_VALUE, __VA_ARGS__)

static opdock_status check_heads(const opdock_job *job, const opdock_arg *arg, const char *name,
                                 const char *axes) {
    TRY(check_floats(job, arg, name, 0));
    return arg->ndim == 3 ? OPDOCK_OK
                          : BAD_VALUE("%s must be %s, not %s", name, axes, spelled(arg).text);
}

static opdock_status check_each_token(const opdock_job *job, const opdock_arg *arg,
                                      const char *name) {
    TRY(check_indices(job, arg, name));
    return check_shape(job, arg, name, arg->type, 1, job->args->shape);
}

static opdock_status check_rope(const opdock_job *job, const opdock_rope_call *call) {
    const opdock_arg *frequencies = call->frequencies;
    TRY(check_each_token(job, call->positions, "positions"));
    if (frequencies->type != OPDOCK_F32)
        return job->host->fail(OPDOCK_ERROR_TYPE, "frequencies must be f32, not %s",
                               spelled(frequencies).text);
    if (frequencies->ndim != 1 || call->pairs > call->features / 2)
        return BAD_VALUE("a head has %" PRId64 " features, so frequencies must be a vector of at "
                         "most %" PRId64 ", not %s",
                         call->features, call->features / 2, spelled(frequencies).text);
    return fabs(call->scale) <= FLT_MAX ? OPDOCK_OK
                                        : BAD_VALUE("scale must be finite, not %g", call->scale);
}

static opdock_status infer_rope(const opdock_job *job, opdock_shape *outputs) {
    TRY(check_heads(job, job->args, "x", "[T,H,D]"));
    const opdock_rope_call call = opdock_rope_of(job);
    shape_like(outputs, call.x);
    return check_rope(job, &call);
}

/* `name` is k or v. */
static opdock_status check_cached(const opdock_job *job, const opdock_rope_put_call *call,
                                  const char *name) {
    const bool is_k = *name == 'k';
    const opdock_arg *table = is_k ? call->k_table : call->v_table;
    const int64_t features = is_k ? call->rope.features : call->v_features;
    const double scale = is_k ? call->k_scale : call->v_scale;
    TRY(check_shape(job, is_k ? call->k : call->v, name, call->rope.x->type, 3,
                    (int64_t[]){call->rope.tokens, call->kv_heads, features}));
    if (!opdock_is_float(table->type) && !opdock_is_fp8(table->type))
        return job->host->fail(OPDOCK_ERROR_TYPE, "%s_table must be floats or fp8, not %s", name,
                               spelled(table).text);
    TRY(check_shape(job, table, is_k ? "k_table" : "v_table", table->type, 3,
                    (int64_t[]){call->slots, call->kv_heads, features}));
    return fabs(scale) >= 0x1p-126 && fabs(scale) <= 0x1p126
               ? OPDOCK_OK
               : BAD_VALUE("the size of %s_scale must be from 2^-126 to 2^126, not %g", name,
                           scale);
}

static opdock_status infer_rope_put(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *args = job->args;
    TRY(check_heads(job, &args[OPDOCK_ROPE_PUT_Q], "q", "[T,H,D]"));
    TRY(check_heads(job, &args[OPDOCK_ROPE_PUT_K], "k", "[T,Hkv,D]"));
    TRY(check_heads(job, &args[OPDOCK_ROPE_PUT_V], "v", "[T,Hkv,Dv]"));
    if (args[OPDOCK_ROPE_PUT_K_TABLE].ndim != 3)
        return BAD_VALUE("k_table must be [slots,Hkv,D], not %s",
                         spelled(&args[OPDOCK_ROPE_PUT_K_TABLE]).text);
    const opdock_rope_put_call call = opdock_rope_put_of(job);
    TRY(check_rope(job, &call.rope));
    TRY(check_cached(job, &call, "k"));
    TRY(check_cached(job, &call, "v"));
    TRY(check_each_token(job, call.ids, "ids"));
    TRY(check_norm(job, &args[OPDOCK_ROPE_PUT_Q_WEIGHT], "q_weight", call.rope.features, call.eps,
                   call.k_weight ? 0 : call.weight_offset));
    shape_like(&outputs[2], call.rope.x);
    return check_vector(job, &args[OPDOCK_ROPE_PUT_K_WEIGHT], "k_weight", call.rope.features);
}

/* A class has few tokens or many. */
enum { FEW_TOKENS = 64 };

static uint32_t classify(const opdock_job *job) {
    return job->args->shape[0] > FEW_TOKENS;
}

static void typical_rope(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    const int tokens = class_index ? 2048 : 1;
    snprintf(text, capacity, "%s[%d,32,128] i32[%d] f32[64]", dtype, tokens, tokens);
}

static void typical_rope_put(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    const int tokens = class_index ? 2048 : 1;
    snprintf(text, capacity,
             "%s[%d,32,128] %s[%d,8,128] %s[%d,8,128] i32[%d] f32[64] %s[4096,8,128] "
             "%s[4096,8,128] i32[%d]",
             dtype, tokens, dtype, tokens, dtype, tokens, tokens, dtype, dtype, tokens);
}

/* ---- For check and bench ---- */

/* A check also gets positions of any sign and size. */
static void fill_positions(opdock_purpose purpose, uint64_t seed, size_t size, char *elements,
                           size_t count) {
    for (size_t i = 0; i < count; i++) {
        const uint64_t random = opdock_random(&seed);
        const bool any = purpose == OPDOCK_FOR_CHECK && random % 8 == 0;
        const uint64_t position = any ? opdock_random(&seed) >> (random >> 8) % 48 : random >> 47;
        memcpy(elements + i * size, &position, size);
    }
}

static void fill_any(bool are_frequencies, opdock_purpose purpose, uint64_t seed, opdock_type type,
                     void *elements, int64_t count) {
    if (type == OPDOCK_I32 || type == OPDOCK_I64)
        fill_positions(purpose, seed, (size_t)opdock_type_size(type), elements, (size_t)count);
    else if (!are_frequencies || type != OPDOCK_F32)
        fill_bell(seed, 0, 1, type, elements, count);
    else
        for (int64_t i = 0; i < count; i++)
            ((float *)elements)[i] = powf(10000, (float)(i % 64) / -64);
}

static void fill_rope(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                      void *elements, int64_t count) {
    fill_any(param == OPDOCK_ROPE_FREQUENCIES, purpose, seed + param, type, elements, count);
}

static void fill_rope_put(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                          void *elements, int64_t count) {
    fill_any(param == OPDOCK_ROPE_PUT_FREQUENCIES, purpose, seed + param, type, elements, count);
}

/* The ids differ, so those for which the tables have no slot left are out of range. */
static void fill_ids(const opdock_job *job, uint32_t param, opdock_purpose purpose, uint64_t seed,
                     void *elements, int64_t count) {
    const int64_t slots = opdock_rope_put_of(job).slots;
    struct indices ids = indices_start(&job->args[param], purpose, seed, elements, count);
    const uint64_t key = opdock_random(&ids.seed);
    for (int64_t i = 0; i < ids.arg->count; i++) {
        const bool skips = i >= slots || (ids.check && i && !index_up_to(&ids, 7));
        index_store(&ids, i, skips ? index_outside(&ids, slots) : index_shuffled(i, slots, key));
    }
}

static void traffic(const opdock_job *job, uint64_t *read, uint64_t *written) {
    const opdock_rope_put_call call = opdock_rope_put_of(job);
    *read = bytes_of(call.rope.x) + bytes_of(call.k) + bytes_of(call.v);
    *written =
        bytes_of(call.rope.out) + (uint64_t)(call.k->count * opdock_type_size(call.k_table->type) +
                                             call.v->count * opdock_type_size(call.v_table->type));
}

#define ROPE(op)                                                                                   \
    SIGNATURE(op), .class_count = 2, .infer = infer_##op, .classify = classify,                    \
                   .typical = typical_##op, .cases = rope_cases, .reference = op##_reference,      \
                   .fill = fill_##op, .verify = op##_verify

const opdock_op_def op_rope = {ROPE(rope)};
const opdock_op_def op_rope_put = {ROPE(rope_put),
                                   .traffic = traffic,
                                   .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,
                                   .fill_fitted = fill_ids,
                                   .steps = rope_put_steps,
                                   .calls = rope_put_calls};
