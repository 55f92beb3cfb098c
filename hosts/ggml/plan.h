/* How a ggml graph becomes a list of opdock's calls. */
#ifndef OPDOCK_GGML_PLAN_H
#define OPDOCK_GGML_PLAN_H

#include "backend.h"

/* A call, or a node for ggml's own code. */
struct step {
    struct step *next;
    const ggml_tensor *node;
    const opdock_op *op;
    uint32_t count;
    opdock_value args[OPDOCK_MAX_PARAMS];
    struct described {
        opdock_tensor tensor;
        int64_t shape[GGML_MAX_DIMS], strides[GGML_MAX_DIMS];
    } tensors[];
};

/* Floats that a plan keeps on the device. */
struct table {
    struct table *next;
    void *memory;
    int64_t count;
    float values[];
};

struct plan {
    struct step *steps;
    struct table *tables;
    void *temporary; /* which passes from call to call within a fusion */
    size_t scratch_bytes, temporary_bytes;
    bool single_use; /* It depends on the values of an input. */
};

struct builder {
    const struct device *device;
    const opdock_scope *scope;
    bool probing; /* The tensors may have no memory yet, and the steps will not run. */
    struct plan plan;
    struct step *first, *last; /* those of the node at hand */
};

static inline bool is_view(const ggml_tensor *node) {
    return ggml_op_is_empty(node->op);
}

/* ---- operands.c: arguments as values. Axes are in opdock's order, the outermost first. ---- */

struct operand {
    opdock_value value;
    bool invalid;              /* Whatever is made of such an operand is so too. */
    const ggml_tensor *weight; /* to be packed, in a probe */
    void *memory;
    size_t offset;
    opdock_type type;
    int rank;
    int64_t shape[GGML_MAX_DIMS], strides[GGML_MAX_DIMS];
};

/* OPDOCK_TYPE_COUNT if there is none. */
opdock_type type_of(enum ggml_type type);
struct operand absent(void);
struct operand invalid(void);
struct operand integer(int64_t number);
struct operand real(float number);
struct operand boolean(bool truth);
struct operand choice(int index);
struct operand contiguous(void *memory, size_t offset, opdock_type type, int rank,
                          const int64_t *shape);
/* Each of these is absent for NULL. Axes beyond the rank must have the length 1. */
struct operand view(const struct builder *builder, const ggml_tensor *tensor, int rank);
struct operand weight_or_view(const struct builder *builder, const ggml_tensor *tensor, int rank);
struct operand with_rank(struct operand operand, int rank);
struct operand slice(struct operand operand, int axis, int64_t start, int64_t length);
/* Leaves the axis out. */
struct operand index_along(struct operand operand, int axis, int64_t index);
struct operand swap_axes(struct operand operand, int first, int second);

/* ---- calls.c. The arrays have an operand for each of OPDOCK_MAX_PARAMS positions. ---- */

opdock_status query(const struct device *device, const opdock_op *op,
                    const struct operand *operands, const opdock_scope *scope, opdock_plan *plan);
/* Runs on the default stream, and waits. */
opdock_status call_now(const struct device *device, const opdock_op *op,
                       const struct operand *operands);
/* Adds a step, if the device takes the call. */
bool add_call(struct builder *builder, const opdock_op *op, const struct operand *operands);
void steps_free(struct step *steps);

#define OPERANDS(...) ((const struct operand[OPDOCK_MAX_PARAMS]){__VA_ARGS__})
#define CALL(builder, op, ...) add_call(builder, ops.op, OPERANDS(__VA_ARGS__))
#define CALL_NOW(device, op, ...) call_now(device, ops.op, OPERANDS(__VA_ARGS__))

/* ---- nodes.c ---- */

/* A MUL_MAT by one matrix, or a MUL_MAT_ID, and the steps around it. */
struct product {
    const ggml_tensor *node, *x, *out;
    const ggml_tensor *up; /* a second such node */
    const ggml_tensor *norm_weight, *bias, *residual;
    float eps;
    int activation;
    bool gated;
};

/* That of a UNARY or a GLU node, or else OPDOCK_ACTIVATION_NONE. */
int activation_of(const ggml_tensor *node);
int precision_of(const ggml_tensor *product);
bool call_linear(struct builder *builder, const struct product *product);
/* On failure, some steps may have been added. */
bool translate_node(struct builder *builder, const ggml_tensor *node);

/* ---- rope.c ---- */

struct rope {
    struct operand frequencies, interleaved, scale;
};

struct rope rope_of(struct builder *builder, const ggml_tensor *node);

/* ---- fusions.c ---- */

enum { MOST_MEMBERS = 64 };

/* Nodes that are computed together, in the place of the last, which is the first member. */
struct fusion {
    struct builder *builder;
    const struct ggml_cgraph *graph;
    int root;
    int count;
    const ggml_tensor *members[MOST_MEMBERS];
    const ggml_tensor *also_written[2]; /* Of the members, only these and the first are. */
};

extern const int pattern_count;
/* Adds the call for that pattern, if it ends in the root. The larger patterns come first. */
bool match_pattern(struct fusion *fusion, int number);
bool is_member(const struct fusion *fusion, const ggml_tensor *tensor);
/* Whether the node is a step of an expert router that only `moe_route` computes. */
bool is_in_router(const ggml_tensor *node);

struct norm {
    const ggml_tensor *x, *weight;
    float eps;
};

/* Makes the node a member if it has that op. It may be NULL. */
static inline bool absorb(struct fusion *fusion, const ggml_tensor *node, enum ggml_op op) {
    if (!node || node->op != op || fusion->count == MOST_MEMBERS)
        return false;
    if (!is_member(fusion, node))
        fusion->members[fusion->count++] = node;
    return true;
}

bool absorb_product(struct fusion *fusion, const ggml_tensor *node);
/* If the node is no weighted norm, or none is wanted, it is the result's `x`. */
struct norm absorb_norm(struct fusion *fusion, const ggml_tensor *node, enum ggml_op op,
                        bool wanted);
/* Absorbs them. */
const ggml_tensor *before_reshapes(struct fusion *fusion, const ggml_tensor *node);

/* ---- projections.c. The normed patterns have a norm for each head of q and k. ---- */

typedef bool pattern(struct fusion *fusion, const ggml_tensor *root);
pattern fuse_normed_projections, fuse_projections, fuse_normed_rope_put, fuse_rope_put;

/* ---- plan.c ---- */

/* A matrix of floats in the plan's temporary. It is invalid if that was made smaller. */
struct operand temporary(struct builder *builder, int64_t rows, int64_t columns);

/* With `keep`, it only tells ggml's allocator which tensors the fusions will need for longer. */
bool plan_graph(struct builder *builder, const struct ggml_cgraph *graph,
                const struct ggml_backend_graph_optimize_params *keep);
void plan_free(const struct device *device, const struct plan *plan);

#endif
