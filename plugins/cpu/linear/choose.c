/* Chooses the operand, the method and the kernels that multiply x by one weight. */
#include "plan.h"

enum {
    AMX_TOKENS = 12, /* fewer would leave most of a tile register empty */
    AMX_CHUNK = 128  /* a shorter one runs faster as pairs, which need no scaling */
};

static enum operand choose_operand(const struct linear *plan, const struct product *product,
                                   bool amx) {
    const opdock_linear_call *call = &plan->call;
    const opdock_encoding *encoding = &product->layout.weight.encoding;
    const bool amx_pairs = amx && call->tokens >= AMX_TOKENS && product->chunk < AMX_CHUNK;
    if (call->precision == OPDOCK_PRECISION_INT8 && product->layout.integers &&
        plan->variant->bytes && !amx_pairs)
        return BYTES;
    /* A weight that is quantised may be rounded to the dtype of x. Bytes and fp8 fit it exactly. */
    const bool fits_bf16 = encoding->value == OPDOCK_BF16 || encoding->bits <= 8;
    const bool allowed =
        call->precision != OPDOCK_PRECISION_FULL || (call->x->type == OPDOCK_BF16 && fits_bf16);
    return allowed && plan->variant->multiply_pairs ? PAIRS : FLOATS;
}

/* The most tokens for which dots or a stream is faster than blocks, as measured on Zen 5. */
static int64_t few_tokens_limit(const struct linear *plan, const struct product *product) {
    const opdock_arg *weight = product->weight;
    const int64_t lanes = plan->variant->floats->lanes;
    const bool as_stored =
        is_stored_as(&product->layout, FLOATS) || is_stored_as(&product->layout, product->operand);
    if (opdock_is_tensor(weight))
        return weight->strides[1] != 1 || weight->type == OPDOCK_F64 ? 0 : as_stored ? 8 : 16;
    if (product->operand == BYTES)
        return lanes;
    if (as_stored)
        return lanes == PANEL ? 32 : FEW_TOKENS;
    return lanes / 4; /* one group, since the next would decode the weight again */
}

static void choose_method(const struct linear *plan, struct product *product, bool amx) {
    product->operand = choose_operand(plan, product, amx);
    const int64_t tokens = plan->call.tokens;
    const bool by_amx = amx && product->operand != FLOATS && tokens >= AMX_TOKENS;
    product->method = by_amx || tokens > few_tokens_limit(plan, product) ? BLOCKS
                      : opdock_is_tensor(product->weight)                ? DOTS
                                                                         : STREAM;
    /* Only many tokens repay rounding a weight to pairs. */
    if (product->method != BLOCKS && product->operand == PAIRS &&
        !is_stored_as(&product->layout, PAIRS))
        product->operand = FLOATS;
}

static void choose_kernels(struct linear *plan, struct product *product, bool amx) {
    const struct linear_variant *variant = plan->variant;
    const struct float_kernels *floats = variant->floats;
    product->few = product->method == DOTS ? floats->dots : floats->stream;
    product->decode = product->layout.weight.packed ? floats->decode : floats->transpose;
    product->multiply = product->operand == PAIRS ? variant->multiply_pairs : floats->multiply;
    /* They pay on Zen 3 and on a Xeon with AMX, but not on Zen 5. */
    product->four_streams = floats->lanes < PANEL || variant->tiles;
    product->lanes = floats->lanes;
    product->strip = floats->strip;
    if (product->operand == BYTES) {
        product->few = variant->bytes->stream;
        product->multiply = variant->bytes->multiply;
        product->signed_bytes =
            !variant->bytes->takes_unsigned && product->layout.weight.encoding.bits == 8;
    }
    if (amx && product->method == BLOCKS && product->operand != FLOATS) {
        product->multiply = product->operand == PAIRS ? variant->tiles->multiply_pairs
                                                      : variant->tiles->multiply_bytes;
        plan->uses_amx = true;
    }
}

void plan_product(struct linear *plan, const opdock_arg *arg, bool amx) {
    struct product *product = &plan->products[plan->product_count++];
    const opdock_weight weight = opdock_weight_of(arg);
    *product = (struct product){.isa = plan->variant->isa,
                                .weight = arg,
                                .layout = weight.packed ? layout_of(weight)
                                                        : (struct layout){.weight = weight},
                                .has_offset = weight.encoding.offset != OPDOCK_TYPE_COUNT};
    product->chunk =
        weight.packed && !product->layout.whole_rows ? (int32_t)weight.encoding.group : MAX_CHUNK;
    choose_method(plan, product, amx);
    choose_kernels(plan, product, amx);
}
