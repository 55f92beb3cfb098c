/* Patterns of nodes that one call computes. Each is followed backwards from its last node, and
 * plan.c then checks that the rest of the graph can spare its members. */
#include "plan.h"

enum { ALL = GGML_MAX_DIMS };

bool is_member(const struct fusion *fusion, const ggml_tensor *tensor) {
    for (int i = 0; i < fusion->count; i++)
        if (fusion->members[i] == tensor)
            return true;
    return false;
}

const ggml_tensor *before_reshapes(struct fusion *fusion, const ggml_tensor *node) {
    while (absorb(fusion, node, GGML_OP_RESHAPE))
        node = node->src[0];
    return node;
}

/* Whether the node applies that op to each row of its first source and a vector. */
static bool takes_vector(const ggml_tensor *node, enum ggml_op op) {
    return node->op == op && ggml_is_vector(node->src[1]) && node->src[1]->ne[0] == node->ne[0];
}

/* ---- Norms ---- */

struct norm absorb_norm(struct fusion *fusion, const ggml_tensor *node, enum ggml_op op,
                        bool wanted) {
    if (!wanted || !takes_vector(node, GGML_OP_MUL) || node->src[0]->op != op ||
        !absorb(fusion, node, GGML_OP_MUL) || !absorb(fusion, node->src[0], op))
        return (struct norm){.x = node};
    return (struct norm){node->src[0]->src[0], node->src[1],
                         ggml_get_op_params_f32(node->src[0], 0)};
}

static bool fuse_rmsnorm(struct fusion *fusion, const ggml_tensor *root) {
    struct builder *builder = fusion->builder;
    const struct norm norm = absorb_norm(fusion, root, GGML_OP_RMS_NORM, true);
    return norm.weight && CALL(builder, rmsnorm, [OPDOCK_RMSNORM_X] = view(builder, norm.x, ALL),
                               [OPDOCK_RMSNORM_WEIGHT] = view(builder, norm.weight, 1),
                               [OPDOCK_RMSNORM_EPS] = real(norm.eps),
                               [OPDOCK_RMSNORM_OUT] = view(builder, root, ALL));
}

static bool fuse_layernorm(struct fusion *fusion, const ggml_tensor *root) {
    struct builder *builder = fusion->builder;
    const ggml_tensor *bias = takes_vector(root, GGML_OP_ADD) ? root->src[1] : NULL;
    const struct norm norm = absorb_norm(fusion, bias ? root->src[0] : root, GGML_OP_NORM, true);
    return norm.weight &&
           CALL(builder, layernorm, [OPDOCK_LAYERNORM_X] = view(builder, norm.x, ALL),
                [OPDOCK_LAYERNORM_WEIGHT] = view(builder, norm.weight, 1),
                [OPDOCK_LAYERNORM_BIAS] = view(builder, bias, 1),
                [OPDOCK_LAYERNORM_EPS] = real(norm.eps),
                [OPDOCK_LAYERNORM_OUT] = view(builder, root, ALL));
}

/* ---- Linear layers ---- */

bool absorb_product(struct fusion *fusion, const ggml_tensor *node) {
    return absorb(fusion, node, GGML_OP_MUL_MAT_ID) ||
           (node->op == GGML_OP_MUL_MAT && ggml_is_matrix(node->src[0]) &&
            absorb(fusion, node, GGML_OP_MUL_MAT));
}

static bool is_half_of(const ggml_tensor *part, const ggml_tensor *whole, size_t which) {
    return part->op == GGML_OP_VIEW && part->src[0] == whole && 2 * part->ne[0] == whole->ne[0] &&
           part->view_offs == which * whole->nb[1] / 2 &&
           memcmp(part->ne + 1, whole->ne + 1, 3 * sizeof *part->ne) == 0 &&
           memcmp(part->nb, whole->nb, 3 * sizeof *part->nb) == 0;
}

/* Takes an activation and its gate into the product, and returns what they are applied to. */
static const ggml_tensor *absorb_activation(struct fusion *fusion, const ggml_tensor *node,
                                            struct product *product) {
    product->activation = activation_of(node);
    if (product->activation == OPDOCK_ACTIVATION_NONE || !absorb(fusion, node, node->op))
        return node;
    const ggml_tensor *gate = node->src[0];
    const ggml_tensor *up = node->src[1];
    if (!up) {
        product->gated = node->op == GGML_OP_GLU;
        return product->gated && node->op_params[1] ? node : gate; /* The gate must be first. */
    }
    product->gated = is_half_of(gate, gate->src[0], 0) && is_half_of(up, gate->src[0], 1);
    if (product->gated)
        return absorb(fusion, gate, GGML_OP_VIEW) && absorb(fusion, up, GGML_OP_VIEW) ? gate->src[0]
                                                                                      : node;
    product->up = up;
    const bool are_twins = up->op == gate->op && up->src[1] == gate->src[1] &&
                           up->src[2] == gate->src[2] && absorb_product(fusion, up) &&
                           precision_of(up) == precision_of(gate);
    return are_twins ? gate : node;
}

static bool fuse_product(struct fusion *fusion, const ggml_tensor *root, bool with_norm) {
    struct product product = {.out = root};
    const ggml_tensor *node = root;
    if (node->op == GGML_OP_ADD && ggml_are_same_shape(node->src[0], node->src[1])) {
        const bool swapped =
            node->src[0]->op != GGML_OP_MUL_MAT && node->src[1]->op == GGML_OP_MUL_MAT;
        product.residual = node->src[!swapped];
        node = node->src[swapped];
    }
    node = absorb_activation(fusion, node, &product);
    if (takes_vector(node, GGML_OP_ADD) && node->src[0]->op == GGML_OP_MUL_MAT &&
        absorb(fusion, node, GGML_OP_ADD)) {
        product.bias = node->src[1];
        node = node->src[0];
    }
    if (!absorb_product(fusion, node) || is_member(fusion, product.residual) ||
        is_member(fusion, product.bias))
        return false;
    const struct norm norm = absorb_norm(fusion, node->src[1], GGML_OP_RMS_NORM, with_norm);
    product.node = node;
    product.x = norm.x;
    product.norm_weight = norm.weight;
    product.eps = norm.eps;
    return fusion->count > 1 && with_norm == (norm.weight != NULL) &&
           call_linear(fusion->builder, &product);
}

static bool fuse_normed_linear(struct fusion *fusion, const ggml_tensor *root) {
    return fuse_product(fusion, root, true);
}

static bool fuse_linear(struct fusion *fusion, const ggml_tensor *root) {
    return fuse_product(fusion, root, false);
}

/* ---- Experts ---- */

struct router {
    const ggml_tensor *logits, *bias, *ids;
    bool is_softmax;
};

/* The node looks up each token's best scores. */
static bool absorb_lookup(struct fusion *fusion, const ggml_tensor *node, struct router *router) {
    if (!absorb(fusion, node, GGML_OP_GET_ROWS) || node->ne[0] != 1 || node->ne[3] != 1)
        return false;
    const ggml_tensor *ids = node->src[1];
    const ggml_tensor *sorted = ids->src[0];
    const ggml_tensor *scores = before_reshapes(fusion, node->src[0]);
    if (!absorb(fusion, ids, GGML_OP_VIEW) || !absorb(fusion, sorted, GGML_OP_ARGSORT) ||
        sorted->op_params[0] != GGML_SORT_ORDER_DESC || ids->view_offs ||
        ids->nb[1] != sorted->nb[1] || node->src[0]->ne[1] != scores->ne[0])
        return false;
    const ggml_tensor *ranks = sorted->src[0];
    *router = (struct router){
        .logits = scores->src[0], .ids = ids, .is_softmax = scores->op == GGML_OP_SOFT_MAX};
    if (takes_vector(ranks, GGML_OP_ADD) && absorb(fusion, ranks, GGML_OP_ADD)) {
        router->bias = ranks->src[1];
        ranks = ranks->src[0];
    }
    const bool is_plain =
        router->is_softmax
            ? ggml_get_op_params_f32(scores, 0) == 1 && !scores->src[1] && !scores->src[2]
            : scores->op == GGML_OP_UNARY && activation_of(scores) == OPDOCK_ACTIVATION_SIGMOID;
    return ranks == scores && is_plain && absorb(fusion, scores, scores->op);
}

/* The node sums each token's best scores, and may clamp that. The best of a softmax sum to at least
 * their share of the experts, so a lower bound under that has no effect. */
static bool absorb_sum(struct fusion *fusion, const ggml_tensor *node, struct router *router) {
    const bool clamps = absorb(fusion, node, GGML_OP_CLAMP);
    const ggml_tensor *sum = clamps ? node->src[0] : node;
    if (!absorb(fusion, sum, GGML_OP_SUM_ROWS) ||
        !absorb_lookup(fusion, before_reshapes(fusion, sum->src[0]), router) ||
        sum->src[0]->ne[0] != router->ids->ne[0] || !router->is_softmax || router->bias)
        return false;
    const float share = (float)router->ids->ne[0] / (float)router->logits->ne[0];
    return !clamps ||
           (ggml_get_op_params_f32(node, 0) < share / 2 && ggml_get_op_params_f32(node, 1) > 2);
}

static bool absorb_division(struct fusion *fusion, const ggml_tensor *node, struct router *router) {
    if (!absorb(fusion, node, GGML_OP_DIV) || !absorb_sum(fusion, node->src[1], router))
        return false;
    const ggml_tensor *divisor = node->src[1];
    return (divisor->op == GGML_OP_CLAMP ? divisor->src[0] : divisor)->src[0] == node->src[0];
}

bool is_in_router(const ggml_tensor *node) {
    struct fusion fusion = {0};
    struct router router;
    return absorb_lookup(&fusion, node, &router) || absorb_sum(&fusion, node, &router) ||
           absorb_division(&fusion, node, &router);
}

static bool fuse_moe_route(struct fusion *fusion, const ggml_tensor *root) {
    struct builder *builder = fusion->builder;
    const bool scales = root->op == GGML_OP_SCALE && ggml_get_op_params_f32(root, 1) == 0;
    const ggml_tensor *node = scales ? before_reshapes(fusion, root->src[0]) : root;
    struct router router;
    if (!(absorb_division(fusion, node, &router) || absorb_lookup(fusion, node, &router)))
        return false;
    const struct operand weights = view(builder, root, ALL);
    fusion->also_written[0] = router.ids;
    return !weights.invalid && ggml_is_contiguous(root) &&
           CALL(builder, moe_route, [OPDOCK_MOE_ROUTE_LOGITS] = view(builder, router.logits, 2),
                [OPDOCK_MOE_ROUTE_K] = integer(router.ids->ne[0]),
                [OPDOCK_MOE_ROUTE_SCORING] =
                    choice(router.is_softmax ? OPDOCK_SOFTMAX : OPDOCK_SIGMOID),
                [OPDOCK_MOE_ROUTE_BIAS] = view(builder, router.bias, 1),
                [OPDOCK_MOE_ROUTE_RENORMALIZE] = boolean(node->op == GGML_OP_DIV),
                [OPDOCK_MOE_ROUTE_SCALE] =
                    scales ? real(ggml_get_op_params_f32(root, 0)) : absent(),
                [OPDOCK_MOE_ROUTE_WEIGHTS] =
                    contiguous(weights.memory, weights.offset, weights.type, 2,
                               (int64_t[]){router.ids->ne[1], router.ids->ne[0]}),
                [OPDOCK_MOE_ROUTE_IDS] = view(builder, router.ids, 2));
}

/* The root adds up the slices of a tensor [tokens, experts, width] in order. Returns that. */
static const ggml_tensor *absorb_slices(struct fusion *fusion, const ggml_tensor *root) {
    const ggml_tensor *all = root->op == GGML_OP_ADD ? root->src[1]->view_src : NULL;
    const ggml_tensor *rest = root;
    for (int64_t i = all ? all->ne[1] - 1 : -1; i >= 0; i--) {
        if (i && !absorb(fusion, rest, GGML_OP_ADD))
            return NULL;
        const ggml_tensor *term = i ? rest->src[1] : rest;
        if (!absorb(fusion, term, GGML_OP_VIEW) || term->src[0] != all ||
            term->view_offs != (size_t)i * all->nb[1] || term->nb[1] != all->nb[2] ||
            term->ne[0] != all->ne[0] || term->ne[1] != all->ne[2])
            return NULL;
        rest = rest->src[0];
    }
    return all;
}

static bool fuse_moe(struct fusion *fusion, const ggml_tensor *root) {
    struct builder *builder = fusion->builder;
    const ggml_tensor *weighted = absorb_slices(fusion, root);
    if (!absorb(fusion, weighted, GGML_OP_MUL) || weighted->src[1]->ne[0] != 1 ||
        !absorb(fusion, weighted->src[0], GGML_OP_MUL_MAT_ID))
        return false;
    const ggml_tensor *down = weighted->src[0];
    struct product first = {0};
    const ggml_tensor *gate = absorb_activation(fusion, down->src[1], &first);
    if (!absorb(fusion, gate, GGML_OP_MUL_MAT_ID) || !(first.gated || first.up) ||
        gate->src[2] != down->src[2] || gate->src[1]->ne[1] != 1)
        return false;
    return CALL(builder, moe, [OPDOCK_MOE_X] = index_along(view(builder, gate->src[1], 3), 1, 0),
                [OPDOCK_MOE_WEIGHTS] = index_along(view(builder, weighted->src[1], 3), 2, 0),
                [OPDOCK_MOE_IDS] = view(builder, down->src[2], 2),
                [OPDOCK_MOE_GATE_UP] = weight_or_view(builder, gate->src[0], 3),
                [OPDOCK_MOE_UP] = weight_or_view(builder, first.up ? first.up->src[0] : NULL, 3),
                [OPDOCK_MOE_DOWN] = weight_or_view(builder, down->src[0], 3),
                [OPDOCK_MOE_ACTIVATION] = choice(first.activation),
                [OPDOCK_MOE_PRECISION] = choice(MIN(precision_of(gate), precision_of(down))),
                [OPDOCK_MOE_OUT] = view(builder, root, 2));
}

static pattern *const patterns[] = {
    fuse_moe,           fuse_moe_route,       fuse_normed_projections,
    fuse_projections,   fuse_normed_rope_put, fuse_rope_put,
    fuse_normed_linear, fuse_linear,          fuse_rmsnorm,
    fuse_layernorm};

const int pattern_count = COUNT(patterns);

bool match_pattern(struct fusion *fusion, int number) {
    fusion->members[0] = fusion->graph->nodes[fusion->root];
    fusion->count = 1;
    memset(fusion->also_written, 0, sizeof fusion->also_written);
    return patterns[number](fusion, fusion->members[0]);
}
