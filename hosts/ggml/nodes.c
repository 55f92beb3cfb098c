/* The calls for a single node. opdock's query decides whether the device takes them. */
#include "plan.h"

enum { ALL = GGML_MAX_DIMS, MOST_CALLS = 512 /* for the batches of one node */ };

static float param(const ggml_tensor *node, uint32_t index) {
    return ggml_get_op_params_f32(node, index);
}

/* ---- Elementwise ---- */

static bool add(struct builder *builder, struct operand a, struct operand b, struct operand out) {
    return CALL(builder,
                add, [OPDOCK_BINARY_A] = a, [OPDOCK_BINARY_B] = b, [OPDOCK_BINARY_OUT] = out);
}

static bool mul(struct builder *builder, struct operand a, struct operand b, struct operand out) {
    return CALL(builder,
                mul, [OPDOCK_BINARY_A] = a, [OPDOCK_BINARY_B] = b, [OPDOCK_BINARY_OUT] = out);
}

/* opdock would round the numbers to 16 bits for such a tensor. */
static bool scale(struct builder *builder, const ggml_tensor *node) {
    const struct operand out = view(builder, node, ALL);
    return node->type == GGML_TYPE_F32 &&
           mul(builder, view(builder, node->src[0], ALL), real(param(node, 0)), out) &&
           (param(node, 1) == 0 || add(builder, out, real(param(node, 1)), out));
}

int activation_of(const ggml_tensor *node) {
    static const int of_unary[GGML_UNARY_OP_COUNT] = {
        [GGML_UNARY_OP_RELU] = OPDOCK_ACTIVATION_RELU,
        [GGML_UNARY_OP_SILU] = OPDOCK_ACTIVATION_SILU,
        [GGML_UNARY_OP_GELU] = OPDOCK_ACTIVATION_GELU_TANH,
        [GGML_UNARY_OP_GELU_ERF] = OPDOCK_ACTIVATION_GELU,
        [GGML_UNARY_OP_SIGMOID] = OPDOCK_ACTIVATION_SIGMOID,
        [GGML_UNARY_OP_TANH] = OPDOCK_ACTIVATION_TANH};
    static const int of_glu[GGML_GLU_OP_COUNT] = {[GGML_GLU_OP_REGLU] = OPDOCK_ACTIVATION_RELU,
                                                  [GGML_GLU_OP_SWIGLU] = OPDOCK_ACTIVATION_SILU,
                                                  [GGML_GLU_OP_GEGLU] = OPDOCK_ACTIVATION_GELU_TANH,
                                                  [GGML_GLU_OP_GEGLU_ERF] = OPDOCK_ACTIVATION_GELU};
    const int32_t which = node->op_params[0];
    if (node->op == GGML_OP_UNARY && which < COUNT(of_unary))
        return of_unary[which];
    return node->op == GGML_OP_GLU && which < COUNT(of_glu) ? of_glu[which]
                                                            : OPDOCK_ACTIVATION_NONE;
}

static bool activate(struct builder *builder, const ggml_tensor *node) {
    struct operand x = view(builder, node->src[0], ALL);
    struct operand times = view(builder, node->src[1], ALL);
    if (node->op == GGML_OP_GLU && !node->src[1]) {
        const int64_t width = node->ne[0];
        const bool swapped = node->op_params[1];
        times = slice(x, ALL - 1, swapped ? 0 : width, width);
        x = slice(x, ALL - 1, swapped ? width : 0, width);
    }
    return activation_of(node) != OPDOCK_ACTIVATION_NONE &&
           CALL(builder, activate, [OPDOCK_ACTIVATE_X] = x,
                [OPDOCK_ACTIVATE_ACTIVATION] = choice(activation_of(node)),
                [OPDOCK_ACTIVATE_TIMES] = times, [OPDOCK_ACTIVATE_OUT] = view(builder, node, ALL));
}

static struct operand shaped_like(struct operand dense, const struct operand *other) {
    return dense.invalid ? dense
                         : contiguous(dense.memory, dense.offset, dense.type, ALL, other->shape);
}

/* The two sides may differ in shape, and then go by the order of their elements. */
static bool copy(struct builder *builder, const ggml_tensor *node) {
    struct operand src = view(builder, node->src[0], ALL);
    struct operand out = view(builder, node, ALL);
    if (ggml_is_contiguous(node))
        out = shaped_like(out, &src);
    else if (ggml_is_contiguous(node->src[0]))
        src = shaped_like(src, &out);
    else if (!ggml_are_same_shape(node, node->src[0]))
        return false;
    return CALL(builder, copy, [OPDOCK_COPY_SRC] = src, [OPDOCK_COPY_OUT] = out);
}

/* ---- Along rows ---- */

static bool softmax(struct builder *builder, const ggml_tensor *node) {
    const struct operand out = view(builder, node, ALL);
    struct operand x = view(builder, node->src[0], ALL);
    if (param(node, 1) != 0 || node->src[2] || node->type != GGML_TYPE_F32) /* ALiBi, sinks */
        return false;
    if (param(node, 0) != 1) {
        if (!mul(builder, x, real(param(node, 0)), out))
            return false;
        x = out;
    }
    if (node->src[1]) {
        if (!add(builder, x, slice(view(builder, node->src[1], ALL), 2, 0, node->ne[1]), out))
            return false;
        x = out;
    }
    return CALL(builder, softmax, [OPDOCK_SOFTMAX_X] = x, [OPDOCK_SOFTMAX_OUT] = out);
}

static bool rope(struct builder *builder, const ggml_tensor *node) {
    const struct rope how = rope_of(builder, node);
    bool taken = node->ne[3] <= MOST_CALLS;
    for (int64_t i = 0; taken && i < node->ne[3]; i++)
        taken = CALL(builder,
                     rope, [OPDOCK_ROPE_X] = index_along(view(builder, node->src[0], ALL), 0, i),
                     [OPDOCK_ROPE_POSITIONS] = view(builder, node->src[1], 1),
                     [OPDOCK_ROPE_FREQUENCIES] = how.frequencies,
                     [OPDOCK_ROPE_INTERLEAVED] = how.interleaved, [OPDOCK_ROPE_SCALE] = how.scale,
                     [OPDOCK_ROPE_OUT] = index_along(view(builder, node, ALL), 0, i));
    return taken;
}

/* ---- Tables ---- */

/* Entry (i3, i2) of the two outermost axes. */
static struct operand entry(struct operand operand, int64_t i3, int64_t i2) {
    return index_along(index_along(operand, 0, i3), 0, i2);
}

static bool get_rows(struct builder *builder, const ggml_tensor *node) {
    const ggml_tensor *table = node->src[0];
    const int64_t batches = node->ne[2] * node->ne[3];
    bool taken = batches <= MOST_CALLS;
    for (int64_t i = 0; taken && i < batches; i++) {
        const int64_t i3 = i / node->ne[2];
        const int64_t i2 = i % node->ne[2];
        taken = CALL(builder, take,
                     [OPDOCK_TAKE_TABLE] = batches == 1 ? weight_or_view(builder, table, 2)
                                                        : entry(view(builder, table, ALL), i3, i2),
                     [OPDOCK_TAKE_IDS] = entry(view(builder, node->src[1], 3), i3, i2),
                     [OPDOCK_TAKE_OUT] = entry(view(builder, node, ALL), i3, i2));
    }
    return taken;
}

static bool set_rows(struct builder *builder, const ggml_tensor *node) {
    const ggml_tensor *ids = node->src[1];
    const int64_t batches = node->ne[2] * node->ne[3];
    bool taken = batches <= MOST_CALLS;
    for (int64_t i = 0; taken && i < batches; i++) {
        const int64_t i3 = i / node->ne[2];
        const int64_t i2 = i % node->ne[2];
        taken =
            CALL(builder, put, [OPDOCK_PUT_TABLE] = entry(view(builder, node, ALL), i3, i2),
                 [OPDOCK_PUT_IDS] = entry(view(builder, ids, 3), i3 % ids->ne[2], i2 % ids->ne[1]),
                 [OPDOCK_PUT_ROWS] = entry(view(builder, node->src[0], ALL), i3, i2));
    }
    return taken;
}

/* ---- Products ---- */

/* ggml's own kernels round x to about the weight's precision, unless the node forbids that. */
int precision_of(const ggml_tensor *product) {
    const enum ggml_prec least = ggml_prec_get_src(product, 1);
    const enum ggml_type type = product->src[0]->type;
    if (type == GGML_TYPE_F32 || least == GGML_PREC_F32 || least == GGML_PREC_BF16)
        return OPDOCK_PRECISION_FULL;
    return ggml_is_quantized(type) && least != GGML_PREC_F16 ? OPDOCK_PRECISION_INT8
                                                             : OPDOCK_PRECISION_HALF;
}

bool call_linear(struct builder *builder, const struct product *product) {
    const ggml_tensor *weight = product->node->src[0];
    const ggml_tensor *ids = product->node->op == GGML_OP_MUL_MAT_ID ? product->node->src[2] : NULL;
    const int rank = ids ? 3 : MAX(2, ggml_n_dims(product->x));
    const struct operand x = view(builder, product->x, rank);
    const bool is_constant =
        weight->buffer && weight->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
    return CALL(
        builder,
        linear, [OPDOCK_LINEAR_X] = ids && product->x->ne[1] == 1 ? index_along(x, 1, 0) : x,
        [OPDOCK_LINEAR_WEIGHT] = weight_or_view(builder, weight, ids ? 3 : 2),
        [OPDOCK_LINEAR_UP] =
            weight_or_view(builder, product->up ? product->up->src[0] : NULL, ids ? 3 : 2),
        [OPDOCK_LINEAR_BIAS] = view(builder, product->bias, 1),
        [OPDOCK_LINEAR_ACTIVATION] = choice(product->activation),
        [OPDOCK_LINEAR_GATED] = boolean(product->gated),
        [OPDOCK_LINEAR_RESIDUAL] = view(builder, product->residual, rank),
        [OPDOCK_LINEAR_NORM_WEIGHT] = view(builder, product->norm_weight, 1),
        [OPDOCK_LINEAR_EPS] = product->norm_weight ? real(product->eps) : absent(),
        [OPDOCK_LINEAR_IDS] = view(builder, ids, 2),
        [OPDOCK_LINEAR_PRECISION] = choice(precision_of(product->node)),
        [OPDOCK_LINEAR_CONSTANT] = boolean(is_constant && weight->op == GGML_OP_NONE),
        [OPDOCK_LINEAR_OUT] = view(builder, product->out, rank));
}

/* The entries of x that share the matrix (i3, i2). */
static struct operand sharers(struct operand x, const ggml_tensor *matrices, int64_t i3,
                              int64_t i2) {
    const int64_t outer = x.shape[0] / matrices->ne[3];
    const int64_t inner = x.shape[1] / matrices->ne[2];
    return slice(slice(x, 0, i3 * outer, outer), 1, i2 * inner, inner);
}

static bool mul_mat(struct builder *builder, const ggml_tensor *node) {
    const ggml_tensor *matrices = node->src[0];
    const int64_t batches = matrices->ne[2] * matrices->ne[3];
    if (batches == 1 || node->op == GGML_OP_MUL_MAT_ID)
        return call_linear(builder,
                           &(struct product){.node = node, .x = node->src[1], .out = node});
    bool taken = batches <= MOST_CALLS;
    for (int64_t i = 0; taken && i < batches; i++) {
        const int64_t i3 = i / matrices->ne[2];
        const int64_t i2 = i % matrices->ne[2];
        taken = CALL(
            builder,
            linear, [OPDOCK_LINEAR_X] = sharers(view(builder, node->src[1], ALL), matrices, i3, i2),
            [OPDOCK_LINEAR_WEIGHT] = entry(view(builder, matrices, ALL), i3, i2),
            [OPDOCK_LINEAR_PRECISION] = choice(precision_of(node)),
            [OPDOCK_LINEAR_OUT] = sharers(view(builder, node, ALL), matrices, i3, i2));
    }
    return taken;
}

static bool attention(struct builder *builder, const ggml_tensor *node) {
    const ggml_tensor *q = node->src[0];
    const ggml_tensor *k = node->src[1];
    const ggml_tensor *v = node->src[2];
    const bool in_halves = k->type == GGML_TYPE_F16 && v->type == GGML_TYPE_F16;
    if (param(node, 1) != 0 || node->src[5]) /* ALiBi, a list of the keys' rows */
        return false;
    return CALL(
        builder, attention, [OPDOCK_ATTENTION_Q] = view(builder, q, ALL),
        [OPDOCK_ATTENTION_K] = view(builder, k, ALL), [OPDOCK_ATTENTION_V] = view(builder, v, ALL),
        [OPDOCK_ATTENTION_MASK] = slice(view(builder, node->src[3], ALL), 2, 0, q->ne[1]),
        [OPDOCK_ATTENTION_SINKS] = view(builder, node->src[4], 1),
        [OPDOCK_ATTENTION_SCALE] = real(param(node, 0)),
        [OPDOCK_ATTENTION_SOFTCAP] = param(node, 2) == 0 ? absent() : real(param(node, 2)),
        [OPDOCK_ATTENTION_PRECISION] = in_halves ? choice(OPDOCK_PRECISION_HALF) : absent(),
        [OPDOCK_ATTENTION_OUT] = swap_axes(view(builder, node, ALL), 1, 2));
}

bool translate_node(struct builder *builder, const ggml_tensor *node) {
    if (ggml_is_empty(node))
        return true;
    switch (node->op) {
    case GGML_OP_ADD:
    case GGML_OP_MUL:
        return (node->op == GGML_OP_ADD ? add : mul)(builder, view(builder, node->src[0], ALL),
                                                     view(builder, node->src[1], ALL),
                                                     view(builder, node, ALL));
    case GGML_OP_RMS_NORM:
        return CALL(builder, rmsnorm, [OPDOCK_RMSNORM_X] = view(builder, node->src[0], ALL),
                    [OPDOCK_RMSNORM_EPS] = real(param(node, 0)),
                    [OPDOCK_RMSNORM_OUT] = view(builder, node, ALL));
    case GGML_OP_NORM:
        return CALL(builder, layernorm, [OPDOCK_LAYERNORM_X] = view(builder, node->src[0], ALL),
                    [OPDOCK_LAYERNORM_EPS] = real(param(node, 0)),
                    [OPDOCK_LAYERNORM_OUT] = view(builder, node, ALL));
    case GGML_OP_ARGSORT:
        return CALL(builder, argsort, [OPDOCK_ARGSORT_X] = view(builder, node->src[0], ALL),
                    [OPDOCK_ARGSORT_DESCENDING] =
                        boolean(node->op_params[0] == GGML_SORT_ORDER_DESC),
                    [OPDOCK_ARGSORT_INDEX_DTYPE] = choice(OPDOCK_INDEX_I32),
                    [OPDOCK_ARGSORT_OUT] = view(builder, node, ALL));
    case GGML_OP_SCALE: return scale(builder, node);
    case GGML_OP_UNARY:
    case GGML_OP_GLU: return activate(builder, node);
    case GGML_OP_CPY:
    case GGML_OP_CONT:
    case GGML_OP_DUP: return copy(builder, node);
    case GGML_OP_SOFT_MAX: return softmax(builder, node);
    case GGML_OP_ROPE: return rope(builder, node);
    case GGML_OP_GET_ROWS: return get_rows(builder, node);
    case GGML_OP_SET_ROWS: return set_rows(builder, node);
    case GGML_OP_MUL_MAT:
    case GGML_OP_MUL_MAT_ID: return mul_mat(builder, node);
    case GGML_OP_FLASH_ATTN_EXT: return attention(builder, node);
    default: return false;
    }
}
