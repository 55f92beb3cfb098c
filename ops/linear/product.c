#include "product.h"

#include "common/checks.h"

#include <opdock/sdk/integers.h>
#include <opdock/sdk/testing.h>

#include <stdio.h>

int32_t weight_rank(const opdock_arg *weight) {
    return opdock_is_tensor(weight) ? weight->ndim : weight->value.as.packed->ndim;
}

opdock_spelling spell_weight(const opdock_arg *weight) {
    const opdock_packed *packed = weight->value.as.packed;
    return opdock_is_tensor(weight)
               ? spelled(weight)
               : opdock_spell(packed->encoding.value, packed->ndim, packed->shape);
}

opdock_status check_weight(const opdock_job *job, const opdock_arg *weight, const char *name) {
    if (!opdock_is_tensor(weight))
        return check_packed(job, weight, name);
    if (opdock_is_float(weight->type) || opdock_is_fp8(weight->type))
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_TYPE, "%s must be floats, fp8 or packed, not %s", name,
                           spelled(weight).text);
}

/* ---- Classes ---- */

static const struct {
    int64_t most;
    int typical;
} token_ranges[TOKEN_RANGES] = {{1, 1},   {4, 4},     {16, 16},    {32, 32},
                                {64, 48}, {256, 128}, {1024, 512}, {INT64_MAX, 2048}};

enum kind { TENSOR, PACKED_FLOATS, BYTES, FEW_BITS, BYTES_BY_INT8, FEW_BITS_BY_INT8, KINDS };
_Static_assert(PRODUCT_CLASSES == TOKEN_RANGES * KINDS, "one class for each pair");

static enum kind kind_of(opdock_weight weight, opdock_precision precision) {
    if (!weight.packed || weight.encoding.bits > 8)
        return weight.packed ? PACKED_FLOATS : TENSOR;
    if (precision == OPDOCK_PRECISION_INT8)
        return weight.encoding.bits == 8 ? BYTES_BY_INT8 : FEW_BITS_BY_INT8;
    return weight.encoding.bits == 8 ? BYTES : FEW_BITS;
}

uint32_t product_class(int64_t tokens, const opdock_arg *weight, opdock_precision precision) {
    uint32_t range = 0;
    while (tokens > token_ranges[range].most)
        range++;
    return range + TOKEN_RANGES * kind_of(opdock_weight_of(weight), precision);
}

struct typical_product typical_product(uint32_t class_index, const char *dtype) {
    const enum kind kind = class_index / TOKEN_RANGES;
    return (struct typical_product){kind, token_ranges[class_index % TOKEN_RANGES].typical, dtype,
                                    kind >= BYTES_BY_INT8 ? " precision=int8" : ""};
}

struct weight_text typical_weight(const struct typical_product *product, int matrices, int rows,
                                  int depth) {
    const enum kind kind = product->kind;
    const char *dtype = product->dtype;
    struct weight_text weight;
    char leading[24];
    if (matrices)
        snprintf(leading, sizeof leading, "%d,%d", matrices, rows);
    else
        snprintf(leading, sizeof leading, "%d", rows);
    if (kind == TENSOR || kind == PACKED_FLOATS)
        snprintf(weight.text, sizeof weight.text, kind == TENSOR ? "%s[%s,%d]" : "pack(%s[%s,%d])",
                 dtype, leading, depth);
    else
        snprintf(weight.text, sizeof weight.text, "pack(u8[%s,%d] %s[%s,%d] %s[%s,%d] bits=%d)",
                 leading, depth, dtype, leading, depth / 128, dtype, leading, depth / 128,
                 kind == BYTES || kind == BYTES_BY_INT8 ? 8 : 4);
    return weight;
}

/* ---- For check and bench ---- */

void fill_expert_ids(struct indices ids, int64_t experts) {
    const uint64_t key = opdock_random(&ids.seed);
    const bool crowds = ids.check && index_up_to(&ids, 1);
    for (int64_t i = 0; i < ids.arg->count; i++) {
        if (!experts || (ids.check && !index_up_to(&ids, 7)))
            index_store(&ids, i, index_outside(&ids, experts));
        else if (crowds && index_up_to(&ids, 1))
            index_store(&ids, i, index_shuffled(0, experts, key));
        else if (!ids.check && i < experts)
            index_store(&ids, i, index_shuffled(i, experts, key));
        else
            index_store(&ids, i, index_up_to(&ids, experts - 1));
    }
}

uint64_t bytes_of(const opdock_arg *tensor) {
    return tensor ? (uint64_t)(tensor->count * opdock_type_size(tensor->type)) : 0;
}

uint64_t weight_traffic(const opdock_arg *weight, int64_t uses) {
    if (!weight)
        return 0;
    opdock_weight used = opdock_weight_of(weight);
    used.matrices = least_of(used.matrices, uses);
    return (uint64_t)opdock_weight_bytes(&used);
}

opdock_type multiplied_type(opdock_type x, const opdock_arg *weight, opdock_precision precision) {
    const opdock_type value = opdock_weight_of(weight).encoding.value;
    const opdock_type type = opdock_is_float(value) ? opdock_promote_floats(x, value) : x;
    if (precision == OPDOCK_PRECISION_INT8 && (value == OPDOCK_I8 || value == OPDOCK_U8))
        return OPDOCK_I8;
    return precision != OPDOCK_PRECISION_FULL && !opdock_is_half(type) ? OPDOCK_BF16 : type;
}
