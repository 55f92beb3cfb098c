/* Plans a graph from its last node to its first, so that the largest fusion gets each node. A
 * fusion runs in the place of its last node, and its earlier ones are *deferred* until then. */
#include "plan.h"

enum { MOST_DISTANCE = 128 }; /* of a member from the root */

static int position_of(const struct fusion *fusion, const ggml_tensor *member) {
    for (int i = fusion->root; i >= MAX(0, fusion->root - MOST_DISTANCE); i--)
        if (fusion->graph->nodes[i] == member)
            return i;
    return -1;
}

static bool is_written(const struct fusion *fusion, const ggml_tensor *member) {
    return member == fusion->members[0] || member == fusion->also_written[0] ||
           member == fusion->also_written[1];
}

/* Whether only members use it. One that works in place is used through its source too. */
static bool is_private(const struct fusion *fusion, const ggml_tensor *member, int position) {
    int uses = 0;
    for (int i = 0; i < fusion->count; i++)
        for (int j = 0; j < GGML_MAX_SRC; j++)
            uses += fusion->members[i]->src[j] == member;
    return uses == ggml_node_get_use_count(fusion->graph, position) &&
           !(member->flags & GGML_TENSOR_FLAG_OUTPUT) &&
           (is_view(member) || !member->view_src || is_member(fusion, member->view_src));
}

static bool overlap(const ggml_tensor *a, const ggml_tensor *b) {
    if (!a || !b || !a->data || !b->data)
        return a && b && root_of(a) == root_of(b);
    const uintptr_t a_start = (uintptr_t)a->data;
    const uintptr_t b_start = (uintptr_t)b->data;
    return root_of(a)->buffer == root_of(b)->buffer && a_start < b_start + ggml_nbytes(b) &&
           b_start < a_start + ggml_nbytes(a);
}

/* Whether the member may run after that later node. */
static bool commutes(const struct fusion *fusion, const ggml_tensor *member,
                     const ggml_tensor *later) {
    const bool writes = is_written(fusion, member);
    for (int i = 0; i < GGML_MAX_SRC; i++)
        if ((!is_member(fusion, member->src[i]) && overlap(member->src[i], later)) ||
            (writes && overlap(member, later->src[i])))
            return false;
    return !writes || !overlap(member, later);
}

static bool can_defer(const struct fusion *fusion, const bool *deferred) {
    for (int i = 1; i < fusion->count; i++) {
        const ggml_tensor *member = fusion->members[i];
        const int position = position_of(fusion, member);
        if (position < 0 || deferred[position] ||
            !(is_written(fusion, member) || is_private(fusion, member, position)))
            return false;
        for (int j = position + 1; j < fusion->root; j++) {
            const ggml_tensor *later = fusion->graph->nodes[j];
            if (!deferred[j] && !is_view(later) && !is_member(fusion, later) &&
                !commutes(fusion, member, later))
                return false;
        }
    }
    return true;
}

static void keep_inputs(const struct fusion *fusion,
                        const struct ggml_backend_graph_optimize_params *keep) {
    for (int i = 1; i < fusion->count; i++)
        for (int j = 0; j < GGML_MAX_SRC; j++) {
            ggml_tensor *input = fusion->members[i]->src[j];
            if (input && !input->data && !is_member(fusion, input))
                keep->add_alloc_dep(keep->user_data, input, fusion->graph->nodes[fusion->root]);
        }
}

struct operand temporary(struct builder *builder, int64_t rows, int64_t columns) {
    struct plan *plan = &builder->plan;
    const size_t bytes = (size_t)(rows * columns) * sizeof(float);
    if (!builder->probing && !plan->temporary &&
        succeeds(ops.api->allocate(builder->device->handle, bytes, &plan->temporary)))
        plan->temporary_bytes = bytes;
    return builder->probing || bytes <= plan->temporary_bytes
               ? contiguous(plan->temporary, 0, OPDOCK_F32, 2, (int64_t[]){rows, columns})
               : invalid();
}

static void drop_steps(struct builder *builder, size_t scratch_bytes) {
    steps_free(builder->first);
    builder->first = builder->last = NULL;
    builder->plan.scratch_bytes = scratch_bytes;
}

static bool fuse(struct fusion *fusion, bool *deferred) {
    const size_t scratch_bytes = fusion->builder->plan.scratch_bytes;
    for (int number = 0; fusion->graph->use_counts && number < pattern_count; number++) {
        if (match_pattern(fusion, number) && can_defer(fusion, deferred)) {
            for (int i = 1; i < fusion->count; i++)
                deferred[position_of(fusion, fusion->members[i])] = true;
            return true;
        }
        drop_steps(fusion->builder, scratch_bytes);
    }
    return false;
}

/* The device may refuse a node that it claimed, now that the addresses are known. */
static bool plan_alone(struct builder *builder, const ggml_tensor *node) {
    const size_t scratch_bytes = builder->plan.scratch_bytes;
    if (!weight_of(builder->device, node) && translate_node(builder, node))
        return true;
    drop_steps(builder, scratch_bytes);
    builder->first = builder->last = calloc(1, sizeof(struct step));
    if (builder->first)
        builder->first->node = node;
    return builder->first;
}

bool plan_graph(struct builder *builder, const struct ggml_cgraph *graph,
                const struct ggml_backend_graph_optimize_params *keep) {
    bool *deferred = calloc((size_t)graph->n_nodes + 1, sizeof *deferred);
    bool planned = deferred;
    for (int i = graph->n_nodes - 1; planned && i >= 0; i--) {
        const ggml_tensor *node = graph->nodes[i];
        if (deferred[i] || is_view(node) || ggml_is_empty(node) ||
            !(node->flags & GGML_TENSOR_FLAG_COMPUTE))
            continue;
        struct fusion fusion = {.builder = builder, .graph = graph, .root = i};
        const bool fused = !weight_of(builder->device, node) && fuse(&fusion, deferred);
        if (fused && keep)
            keep_inputs(&fusion, keep);
        if (!fused && !keep)
            planned = plan_alone(builder, node);
        if (builder->first) {
            builder->last->next = builder->plan.steps;
            builder->plan.steps = builder->first;
            builder->first = builder->last = NULL;
        }
    }
    free(deferred);
    return planned;
}

void plan_free(const struct device *device, const struct plan *plan) {
    steps_free(plan->steps);
    succeeds(ops.api->release(device->handle, plan->temporary));
    for (struct table *next = plan->tables; next;) {
        struct table *table = next;
        next = table->next;
        succeeds(ops.api->release(device->handle, table->memory));
        free(table);
    }
}
