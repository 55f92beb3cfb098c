/* The patterns from attention's projections to the cache: see fusions.c. */
#include "plan.h"

enum { MOST_DISTANCE = 24 }; /* of q's rope and k's store from the root */
enum { FEW_TOKENS = 16 };    /* with more, a launch costs little beside a product */

/* The rotation of q, and the rotation and the store of k. */
struct store {
    const ggml_tensor *node, *q, *k;
    struct norm q_norm, k_norm;
};

static const ggml_tensor *rope_of_queries(const struct fusion *fusion, const ggml_tensor *k) {
    for (int i = fusion->root - 1; i >= MAX(0, fusion->root - MOST_DISTANCE); i--) {
        const ggml_tensor *q = fusion->graph->nodes[i];
        if (q != k && q->op == GGML_OP_ROPE && q->src[1] == k->src[1] && q->src[2] == k->src[2] &&
            memcmp(q->op_params, k->op_params, sizeof q->op_params) == 0)
            return q;
    }
    return NULL;
}

/* Returns the heads of which the node stores each token's as one row, or NULL. */
static const ggml_tensor *absorb_rows(struct fusion *fusion, const ggml_tensor *node) {
    const ggml_tensor *rows = absorb(fusion, node, GGML_OP_SET_ROWS) ? node->src[0] : NULL;
    if (!absorb(fusion, rows, GGML_OP_VIEW) && !absorb(fusion, rows, GGML_OP_RESHAPE))
        return NULL;
    const ggml_tensor *heads = rows->src[0];
    const bool fits = rows->ne[0] == heads->ne[0] * heads->ne[1] && rows->ne[1] == heads->ne[2] &&
                      ggml_is_contiguous(rows) && ggml_is_contiguous(node);
    return fits ? heads : NULL;
}

static bool absorb_store(struct fusion *fusion, struct store *store, bool with_norms) {
    store->k = absorb_rows(fusion, store->node);
    if (!absorb(fusion, store->k, GGML_OP_ROPE))
        return false;
    store->q = fusion->also_written[0] = rope_of_queries(fusion, store->k);
    if (!absorb(fusion, store->q, GGML_OP_ROPE))
        return false;
    store->q_norm = absorb_norm(fusion, store->q->src[0], GGML_OP_RMS_NORM, with_norms);
    store->k_norm = absorb_norm(fusion, store->k->src[0], GGML_OP_RMS_NORM, with_norms);
    return (!with_norms || (store->q_norm.weight && store->k_norm.weight)) &&
           store->q_norm.eps == store->k_norm.eps && !is_member(fusion, store->k_norm.x) &&
           !is_member(fusion, store->q_norm.x);
}

/* llama.cpp stores v by ids of its own, so the call gets a v without features. */
static bool call_rope_put(struct builder *builder, const struct store *store,
                          struct operand queries, struct operand keys) {
    const ggml_tensor *k = store->k;
    const struct operand cache = view(builder, store->node, 2);
    if (cache.invalid)
        return false;
    const struct rope how = rope_of(builder, k);
    const struct operand table = contiguous(cache.memory, cache.offset, cache.type, 3,
                                            (int64_t[]){store->node->ne[1], k->ne[1], k->ne[0]});
    return CALL(
        builder, rope_put, [OPDOCK_ROPE_PUT_Q] = queries, [OPDOCK_ROPE_PUT_K] = keys,
        [OPDOCK_ROPE_PUT_V] = slice(keys, 2, 0, 0),
        [OPDOCK_ROPE_PUT_POSITIONS] = view(builder, k->src[1], 1),
        [OPDOCK_ROPE_PUT_FREQUENCIES] = how.frequencies, [OPDOCK_ROPE_PUT_K_TABLE] = table,
        [OPDOCK_ROPE_PUT_V_TABLE] = slice(table, 2, 0, 0),
        [OPDOCK_ROPE_PUT_IDS] = view(builder, store->node->src[1], 1),
        [OPDOCK_ROPE_PUT_Q_WEIGHT] = view(builder, store->q_norm.weight, 1),
        [OPDOCK_ROPE_PUT_K_WEIGHT] = view(builder, store->k_norm.weight, 1),
        [OPDOCK_ROPE_PUT_EPS] = store->k_norm.weight ? real(store->k_norm.eps) : absent(),
        [OPDOCK_ROPE_PUT_INTERLEAVED] = how.interleaved, [OPDOCK_ROPE_PUT_SCALE] = how.scale,
        [OPDOCK_ROPE_PUT_OUT] = view(builder, store->q, 3));
}

static bool fuse_store(struct fusion *fusion, const ggml_tensor *root, bool with_norms) {
    struct builder *builder = fusion->builder;
    struct store store = {.node = root};
    return absorb_store(fusion, &store, with_norms) &&
           call_rope_put(builder, &store, view(builder, store.q_norm.x, 3),
                         view(builder, store.k_norm.x, 3));
}

bool fuse_normed_rope_put(struct fusion *fusion, const ggml_tensor *root) {
    return fuse_store(fusion, root, true);
}

bool fuse_rope_put(struct fusion *fusion, const ggml_tensor *root) {
    return fuse_store(fusion, root, false);
}

static const ggml_tensor *store_before_root(const struct fusion *fusion) {
    for (int i = fusion->root - 1; i >= MAX(0, fusion->root - MOST_DISTANCE); i--)
        if (fusion->graph->nodes[i]->op == GGML_OP_SET_ROWS)
            return fusion->graph->nodes[i];
    return NULL;
}

/* Those columns of a matrix of floats, as heads like the tensor's. */
static struct operand as_heads(struct operand matrix, int64_t start, const ggml_tensor *like) {
    struct operand heads = contiguous(matrix.memory, (size_t)start * sizeof(float), matrix.type, 3,
                                      (int64_t[]){like->ne[2], like->ne[1], like->ne[0]});
    heads.strides[0] = matrix.strides[0];
    return heads;
}

/* The root stores v. The three products become one, into a temporary. */
static bool fuse_products(struct fusion *fusion, const ggml_tensor *root, bool with_norms) {
    struct builder *builder = fusion->builder;
    const ggml_tensor *v = absorb_rows(fusion, root);
    struct store store = {.node = store_before_root(fusion)};
    if (!v || v->ne[2] > FEW_TOKENS || !absorb_store(fusion, &store, with_norms))
        return false;
    fusion->also_written[1] = store.node;
    const ggml_tensor *const heads[] = {store.q_norm.x, store.k_norm.x, v};
    const ggml_tensor *products[3];
    int64_t starts[4] = {0};
    int precision = OPDOCK_PRECISION_INT8;
    for (int i = 0; i < 3; i++) {
        const ggml_tensor *product = products[i] = before_reshapes(fusion, heads[i]);
        if (product->op != GGML_OP_MUL_MAT || !absorb_product(fusion, product) ||
            product->src[1] != products[0]->src[1] || !ggml_is_matrix(product) ||
            product->ne[0] != heads[i]->ne[0] * heads[i]->ne[1] || heads[i]->ne[3] != 1)
            return false;
        starts[i + 1] = starts[i] + product->ne[0];
        precision = MIN(precision, precision_of(product));
    }
    const struct norm norm = absorb_norm(fusion, products[0]->src[1], GGML_OP_RMS_NORM, true);
    const struct operand all = temporary(builder, v->ne[2], starts[3]);
    return CALL(builder, linear_qkv, [OPDOCK_LINEAR_QKV_X] = view(builder, norm.x, 2),
                [OPDOCK_LINEAR_QKV_Q_WEIGHT] = weight_or_view(builder, products[0]->src[0], 2),
                [OPDOCK_LINEAR_QKV_K_WEIGHT] = weight_or_view(builder, products[1]->src[0], 2),
                [OPDOCK_LINEAR_QKV_V_WEIGHT] = weight_or_view(builder, products[2]->src[0], 2),
                [OPDOCK_LINEAR_QKV_NORM_WEIGHT] = view(builder, norm.weight, 1),
                [OPDOCK_LINEAR_QKV_EPS] = norm.weight ? real(norm.eps) : absent(),
                [OPDOCK_LINEAR_QKV_PRECISION] = choice(precision), [OPDOCK_LINEAR_QKV_OUT] = all) &&
           call_rope_put(builder, &store, as_heads(all, starts[0], store.q),
                         as_heads(all, starts[1], store.k)) &&
           CALL(builder, put, [OPDOCK_PUT_TABLE] = view(builder, root, 2),
                [OPDOCK_PUT_IDS] = view(builder, root->src[1], 1),
                [OPDOCK_PUT_ROWS] = slice(all, 1, starts[2], products[2]->ne[0]));
}

bool fuse_normed_projections(struct fusion *fusion, const ggml_tensor *root) {
    return fuse_products(fusion, root, true);
}

bool fuse_projections(struct fusion *fusion, const ggml_tensor *root) {
    return fuse_products(fusion, root, false);
}
