/* ggml's own CPU code computes what the backend had to claim and opdock cannot run. */
#include "backend.h"

static bool is_readable(const struct device *device, const ggml_tensor *tensor) {
    return has_host_memory(device) && !weight_of(device, tensor);
}

/* Describes the tensor in the host's memory, to which it is copied if need be. */
static bool mirror(const struct device *device, const ggml_tensor *tensor, ggml_tensor *copy) {
    *copy = *tensor;
    copy->buffer = NULL;
    copy->view_src = NULL;
    copy->extra = NULL;
    if (is_readable(device, tensor))
        return true;
    copy->data =
        aligned_alloc(TENSOR_ALIGNMENT, round_up(ggml_nbytes(tensor) + 1, TENSOR_ALIGNMENT));
    if (copy->data)
        ggml_backend_tensor_get(tensor, copy->data, 0, ggml_nbytes(tensor));
    return copy->data;
}

bool run_on_ggml(const struct device *device, ggml_backend_t cpu, const ggml_tensor *node) {
    ggml_tensor sources[GGML_MAX_SRC] = {0};
    ggml_tensor result;
    ggml_tensor *nodes[] = {&result};
    struct ggml_cgraph graph = {.size = 1, .n_nodes = 1, .nodes = nodes};
    bool ran = mirror(device, node, &result);
    for (int i = 0; ran && i < GGML_MAX_SRC; i++)
        if (node->src[i])
            ran = mirror(device, node->src[i], result.src[i] = &sources[i]);
    ran = ran && ggml_backend_supports_op(cpu, &result) &&
          ggml_backend_graph_compute(cpu, &graph) == GGML_STATUS_SUCCESS;
    for (int i = 0; i < GGML_MAX_SRC; i++)
        if (node->src[i] && sources[i].data != node->src[i]->data)
            free(sources[i].data);
    if (result.data != node->data) {
        if (ran)
            ggml_backend_tensor_set((ggml_tensor *)node, result.data, 0, ggml_nbytes(node));
        free(result.data);
    }
    if (!ran)
        GGML_LOG_ERROR("opdock: cannot compute %s, a %s\n", node->name, ggml_op_desc(node));
    return ran;
}
