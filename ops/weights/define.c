/* pack, unpack and quantize. */
#include "common/builtin.h"
#include "common/checks.h"
#include "common/random.h"
#include "plain.h"
#include "reference.h"
#include "weights_cases.h"

#include <opdock/sdk/testing.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define BAD_VALUE(...) job->host->fail(OPDOCK_ERROR_VALUE, __VA_ARGS__)
#define BAD_TYPE(...) job->host->fail(OPDOCK_ERROR_TYPE, __VA_ARGS__)

static bool is_byte(opdock_type type) {
    return type == OPDOCK_I8 || type == OPDOCK_U8;
}

static opdock_status check_bits(const opdock_job *job, int64_t bits) {
    return bits == 8 || (bits >= 4 && bits <= 6)
               ? OPDOCK_OK
               : BAD_VALUE("bits must be 4, 5, 6 or 8, not %" PRId64, bits);
}

static opdock_status check_group(const opdock_job *job, int64_t group, int64_t depth) {
    if (group != 16 && group != 32 && group != 64 && group != 128 && (group != depth || !depth))
        return BAD_VALUE("a group has 16, 32, 64, 128 or all %" PRId64
                         " of a row's values, not %" PRId64,
                         depth, group);
    return depth % group
               ? BAD_VALUE("the group of %" PRId64 " does not divide K, which is %" PRId64, group,
                           depth)
               : OPDOCK_OK;
}

/* ---- pack ---- */

static int64_t last_length(const opdock_arg *arg) {
    return arg->shape[arg->ndim - 1];
}

/* Requires the weight's shape, but for `length` along the last axis. */
static opdock_status check_part(const opdock_job *job, uint32_t position, int64_t length) {
    const opdock_arg *part = &job->args[position];
    opdock_shape wanted;
    shape_like(&wanted, &job->args[OPDOCK_PACK_WEIGHT]);
    wanted.shape[wanted.ndim - 1] = length;
    if (part->ndim == wanted.ndim &&
        !memcmp(part->shape, wanted.shape, (size_t)part->ndim * sizeof *part->shape))
        return OPDOCK_OK;
    return BAD_VALUE("%s must be %s, not %s", pack_params[position]->name,
                     opdock_spell(part->type, wanted.ndim, wanted.shape).text, spelled(part).text);
}

/* Checks the scale or the offset, with what multiplies it. */
static opdock_status check_factors(const opdock_job *job, uint32_t position,
                                   uint32_t super_position, int64_t groups) {
    const opdock_arg *factor = &job->args[position];
    const opdock_arg *super = &job->args[super_position];
    const char *name = pack_params[position]->name;
    const int64_t depth = last_length(&job->args[OPDOCK_PACK_WEIGHT]);
    if (opdock_is_tensor(factor) && !opdock_is_float(factor->type) && !is_byte(factor->type))
        return BAD_TYPE("%s must be floats, i8 or u8, not %s", name, spelled(factor).text);
    if (opdock_is_tensor(factor))
        TRY(check_part(job, position, groups));
    if (!opdock_is_tensor(super))
        return OPDOCK_OK;
    if (!is_byte(factor->type))
        return BAD_TYPE("super_%s needs %s in i8 or u8", name, name);
    TRY(check_floats(job, super, pack_params[super_position]->name, 0));
    if (depth % OPDOCK_SUPER_GROUP || (depth && depth / groups > OPDOCK_SUPER_GROUP))
        return BAD_VALUE(
            "super_%s needs groups that divide %d, and %d to divide K, which is %" PRId64, name,
            OPDOCK_SUPER_GROUP, OPDOCK_SUPER_GROUP, depth);
    return check_part(job, super_position, depth / OPDOCK_SUPER_GROUP);
}

/* The scale, or without one the offset, sets the groups. */
static uint32_t first_factor(const opdock_job *job) {
    return opdock_is_tensor(&job->args[OPDOCK_PACK_SCALE]) ? OPDOCK_PACK_SCALE : OPDOCK_PACK_OFFSET;
}

/* The number of groups in a row, or -1 if there is no scale and no offset. */
static int64_t groups_of(const opdock_job *job) {
    const opdock_arg *first = &job->args[first_factor(job)];
    return !opdock_is_tensor(first) ? -1 : first->ndim ? last_length(first) : 1;
}

/* Checkpoints often store the factors transposed, and their last length then says nothing. */
static opdock_status check_factor_rows(const opdock_job *job) {
    const opdock_arg *weight = &job->args[OPDOCK_PACK_WEIGHT];
    const opdock_arg *first = &job->args[first_factor(job)];
    if (!opdock_is_tensor(first) ||
        (first->ndim == weight->ndim &&
         !memcmp(first->shape, weight->shape, (size_t)(first->ndim - 1) * sizeof *first->shape)))
        return OPDOCK_OK;
    return BAD_VALUE("weight is %s, so %s must be %s, not %s", spelled(weight).text,
                     pack_params[first_factor(job)]->name,
                     weight->ndim == 2 ? "[N,K/G]" : "[E,N,K/G]", spelled(first).text);
}

static void describe_packed(const opdock_job *job, opdock_packed *packed) {
    const opdock_arg *args = job->args;
    const opdock_arg *weight = &args[OPDOCK_PACK_WEIGHT];
    const opdock_value bits = args[OPDOCK_PACK_BITS].value;
    const int64_t groups = groups_of(job);
    packed->ndim = weight->ndim;
    memcpy(packed->shape, weight->shape, (size_t)weight->ndim * sizeof *weight->shape);
    packed->encoding =
        (opdock_encoding){.value = weight->type,
                          .bits = bits.tag == OPDOCK_TAG_INT ? (int32_t)bits.as.i
                                                             : 8 * opdock_type_size(weight->type),
                          .group = groups < 0            ? 0
                                   : last_length(weight) ? last_length(weight) / groups
                                                         : 16, /* any group divides an empty row */
                          .scale = args[OPDOCK_PACK_SCALE].type,
                          .offset = args[OPDOCK_PACK_OFFSET].type,
                          .super_scale = args[OPDOCK_PACK_SUPER_SCALE].type,
                          .super_offset = args[OPDOCK_PACK_SUPER_OFFSET].type};
}

static opdock_status check_values(const opdock_job *job) {
    const opdock_arg *weight = &job->args[OPDOCK_PACK_WEIGHT];
    const opdock_value bits = job->args[OPDOCK_PACK_BITS].value;
    if (!opdock_is_float(weight->type) && !opdock_is_fp8(weight->type) && !is_byte(weight->type))
        return BAD_TYPE("weight must be floats, fp8, i8 or u8, not %s", spelled(weight).text);
    if (weight->ndim != 2 && weight->ndim != 3)
        return BAD_VALUE("weight must be [N,K] or [E,N,K], not %s", spelled(weight).text);
    /* A format pads each length, and an empty or broadcast weight may have any. */
    double padded = 1;
    for (int32_t axis = 0; axis < weight->ndim; axis++)
        padded *= (double)weight->shape[axis] + (axis < weight->ndim - 2 ? 1 : 1024);
    if (padded > 0x1p50)
        return BAD_VALUE("weight is too large to pack: %s", spelled(weight).text);
    if (bits.tag == OPDOCK_TAG_ABSENT)
        return OPDOCK_OK;
    return is_byte(weight->type) ? check_bits(job, bits.as.i)
                                 : BAD_TYPE("bits is for a weight in i8 or u8, and weight is %s; "
                                            "quantize makes one",
                                            spelled(weight).text);
}

static opdock_status infer_pack(const opdock_job *job, opdock_shape *outputs) {
    TRY(check_values(job));
    TRY(check_factor_rows(job));
    const int64_t depth = last_length(&job->args[OPDOCK_PACK_WEIGHT]);
    const int64_t groups = groups_of(job);
    if (depth && groups >= 0 && (!groups || depth % groups))
        return BAD_VALUE("%" PRId64 " groups to a row do not divide K, which is %" PRId64, groups,
                         depth);
    if (depth && groups >= 0)
        TRY(check_group(job, depth / groups, depth));
    TRY(check_factors(job, OPDOCK_PACK_SCALE, OPDOCK_PACK_SUPER_SCALE, groups));
    TRY(check_factors(job, OPDOCK_PACK_OFFSET, OPDOCK_PACK_SUPER_OFFSET, groups));
    const int64_t tokens = job->args[OPDOCK_PACK_TOKENS].value.as.i;
    if (tokens < 1)
        return BAD_VALUE("tokens must be positive, not %" PRId64, tokens);
    opdock_packed packed = {0};
    struct plain_weight plain;
    describe_packed(job, &packed);
    plain_lay_out(&plain, opdock_packed_weight(&packed), NULL);
    outputs->type = OPDOCK_U8;
    outputs->ndim = 1;
    outputs->shape[0] = plain.bytes;
    return OPDOCK_OK;
}

static void typical_pack(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    (void)class_index;
    snprintf(text, capacity, "%s[4096,4096]", dtype);
}

/* Checkpoints give a weight, or its scales, the dtype of the activations. */
static void typical_reader(const opdock_job *job, const char *origin, char *text, size_t capacity) {
    enum { MANY_TOKENS = 1 << 12 };
    const opdock_arg *weight = &job->args[OPDOCK_PACK_WEIGHT];
    const opdock_type scale = job->args[OPDOCK_PACK_SCALE].type;
    const opdock_type type = opdock_is_float(weight->type) ? weight->type
                             : opdock_is_float(scale)      ? scale
                                                           : OPDOCK_F32;
    const int64_t tokens = job->args[OPDOCK_PACK_TOKENS].value.as.i;
    const int rows = tokens < MANY_TOKENS ? (int)tokens : MANY_TOKENS;
    char ids[32] = "";
    if (weight->ndim == 3)
        snprintf(ids, sizeof ids, " ids=i32[%d,1]", rows);
    snprintf(text, capacity, "linear %s[%d,%" PRId64 "] %s%s", opdock_type_name(type), rows,
             last_length(weight), origin, ids);
}

/* The weight that results is about as large as linear's own `fill` makes one. */
static void fill_part(const opdock_job *job, uint32_t param, opdock_purpose purpose, uint64_t seed,
                      void *elements, int64_t count) {
    (void)purpose;
    opdock_packed packed = {0};
    describe_packed(job, &packed);
    const opdock_type type = job->args[param].type;
    const int bits = param == OPDOCK_PACK_WEIGHT ? packed.encoding.bits : 8;
    const bool is_scale = param == OPDOCK_PACK_SCALE || param == OPDOCK_PACK_SUPER_SCALE;
    const bool is_super = param == OPDOCK_PACK_SUPER_SCALE || param == OPDOCK_PACK_SUPER_OFFSET;
    seed += param;
    if (is_byte(type)) {
        uint64_t random = 0;
        for (int64_t i = 0; i < count; i++, random >>= 8) {
            random = i % 8 ? random : opdock_random(&seed);
            ((uint8_t *)elements)[i] =
                (uint8_t)(random % (1U << bits) - (type == OPDOCK_I8 ? 1U << (bits - 1) : 0));
        }
        return;
    }
    double spread = param == OPDOCK_PACK_WEIGHT && packed.encoding.group ? 1 : 0x1p-4;
    spread /= is_scale && is_byte(packed.encoding.value) ? 1 << (packed.encoding.bits - 2) : 1;
    fill_bell(seed, 0, is_super ? spread / 64 : spread, type, elements, count);
}

const opdock_op_def op_pack = {SIGNATURE(pack),
                               .infer = infer_pack,
                               .typical = typical_pack,
                               .reference = pack_reference,
                               .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,
                               .fill_fitted = fill_part,
                               .describe_packed = describe_packed,
                               .typical_reader = typical_reader};

/* ---- unpack ---- */

static opdock_status infer_unpack(const opdock_job *job, opdock_shape *outputs) {
    const opdock_packed *packed = job->args[OPDOCK_UNPACK_PACKED].value.as.packed;
    const opdock_value named = job->args[OPDOCK_UNPACK_DTYPE].value;
    const opdock_arg *out = &job->args[OPDOCK_UNPACK_OUT];
    TRY(check_packed(job, &job->args[OPDOCK_UNPACK_PACKED], "packed"));
    outputs->type = named.tag == OPDOCK_TAG_ENUM ? (opdock_type)named.as.i
                    : opdock_is_tensor(out)      ? out->type
                                                 : OPDOCK_F32;
    outputs->ndim = packed->ndim;
    memcpy(outputs->shape, packed->shape, sizeof packed->shape);
    return opdock_is_float(outputs->type) ? OPDOCK_OK
                                          : BAD_TYPE("dtype must be f16, bf16, f32 or f64, not %s",
                                                     opdock_type_name(outputs->type));
}

static void typical_unpack(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    (void)class_index;
    snprintf(text, capacity, "pack(u8[4096,4096] %s[4096,32] %s[4096,32] bits=4) dtype=%s", dtype,
             dtype, dtype);
}

static void unpack_traffic(const opdock_job *job, uint64_t *read, uint64_t *written) {
    const opdock_weight weight = opdock_weight_of(&job->args[OPDOCK_UNPACK_PACKED]);
    const opdock_arg *out = &job->args[OPDOCK_UNPACK_OUT];
    *read = (uint64_t)opdock_weight_bytes(&weight);
    *written = (uint64_t)(out->count * opdock_type_size(out->type));
}

const opdock_op_def op_unpack = {
    SIGNATURE(unpack),       .infer = infer_unpack,         .typical = typical_unpack,
    .cases = weights_cases,  .reference = unpack_reference, .fill = opdock_fill_numbers,
    .verify = unpack_verify, .traffic = unpack_traffic};

/* ---- quantize ---- */

static opdock_status infer_quantize(const opdock_job *job, opdock_shape *outputs) {
    const opdock_arg *args = job->args;
    const opdock_arg *weight = &args[OPDOCK_QUANTIZE_WEIGHT];
    const opdock_value bits = args[OPDOCK_QUANTIZE_BITS].value;
    const opdock_value named = args[OPDOCK_QUANTIZE_DTYPE].value;
    const opdock_type type = named.tag == OPDOCK_TAG_ENUM ? (opdock_type)named.as.i
                             : bits.tag == OPDOCK_TAG_INT ? OPDOCK_U8
                                                          : args[OPDOCK_QUANTIZE_Q].type;
    const int64_t group = args[OPDOCK_QUANTIZE_GROUP].value.as.i;
    if (!opdock_is_half(weight->type) && weight->type != OPDOCK_F32)
        return BAD_TYPE("weight must be f16, bf16 or f32, not %s", spelled(weight).text);
    TRY(check_floats(job, weight, "weight", 1));
    if (bits.tag == OPDOCK_TAG_INT ? type != OPDOCK_U8 : !opdock_is_fp8(type))
        return BAD_TYPE("give either bits, or the dtype f8e4m3 or f8e5m2");
    if (bits.tag == OPDOCK_TAG_INT)
        TRY(check_bits(job, bits.as.i));
    TRY(check_group(job, group, last_length(weight)));
    for (int output = 0; output < 3; output++) {
        shape_like(&outputs[output], weight);
        outputs[output].shape[weight->ndim - 1] /= output ? group : 1;
    }
    outputs->type = type;
    return OPDOCK_OK;
}

static void typical_quantize(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    (void)class_index;
    snprintf(text, capacity, "%s[4096,4096] 4", dtype);
}

static void fill_weight(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                        void *elements, int64_t count) {
    (void)purpose;
    fill_bell(seed + param, 0, 0x1p-4, type, elements, count);
}

const opdock_op_def op_quantize = {SIGNATURE(quantize),
                                   .infer = infer_quantize,
                                   .typical = typical_quantize,
                                   .cases = weights_cases,
                                   .reference = quantize_reference,
                                   .fill = fill_weight,
                                   .verify = quantize_verify,
                                   .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES};
