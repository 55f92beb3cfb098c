/* An opdock device as a ggml device. */
#include "plan.h"

#include <stdio.h>

bool succeeds(opdock_status status) {
    if (status != OPDOCK_OK)
        GGML_LOG_ERROR("opdock: %s\n", ops.api->last_error());
    return status == OPDOCK_OK;
}

static struct device *own(ggml_backend_dev_t ggml_device) {
    return ggml_device->context;
}

static bool is_embeddings(ggml_backend_dev_t ggml_device) {
    return ggml_device != &own(ggml_device)->ggml;
}

static const char *get_name(ggml_backend_dev_t device) {
    return is_embeddings(device) ? "opdock-embeddings" : own(device)->name;
}

static const char *get_description(ggml_backend_dev_t device) {
    return own(device)->info->model;
}

/* llama.cpp would put nothing on a device that reports no memory, so it gets the host's figures. */
static void get_memory(ggml_backend_dev_t device, size_t *unused, size_t *total) {
    opdock_memory_info memory = {0};
    if (ops.api->memory_describe(own(device)->handle, &memory) != OPDOCK_OK) {
        ggml_backend_dev_memory(ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU), unused,
                                total);
        return;
    }
    *unused = memory.free;
    *total = memory.total;
}

static enum ggml_backend_dev_type get_type(ggml_backend_dev_t device) {
    return is_embeddings(device) ? GGML_BACKEND_DEVICE_TYPE_ACCEL : own(device)->type;
}

/* A mapped file beside weights in host memory would be a second copy of them. */
static void get_props(ggml_backend_dev_t device, struct ggml_backend_dev_props *props) {
    *props = (struct ggml_backend_dev_props){.name = get_name(device),
                                             .description = get_description(device),
                                             .type = get_type(device),
                                             .caps.mmap_support = !has_host_memory(own(device))};
    get_memory(device, &props->memory_free, &props->memory_total);
}

static ggml_backend_buffer_type_t get_buffer_type(ggml_backend_dev_t device) {
    return &own(device)->buffer_type;
}

static bool supports_buft(ggml_backend_dev_t device, ggml_backend_buffer_type_t buffer_type) {
    return buffer_type == get_buffer_type(device);
}

/* ggml's scheduler aborts if no backend takes a node that writes to a cache. */
static bool writes_to_cache(const struct device *device, const ggml_tensor *node) {
    ggml_backend_buffer_t buffer = root_of(node)->buffer;
    return node->view_src && buffer && buffer->buft == &device->buffer_type &&
           buffer->usage == GGML_BACKEND_BUFFER_USAGE_ANY && node->op != GGML_OP_OPT_STEP_ADAMW;
}

/* A table that is not also the output's weight costs a GPU memory that llama.cpp would leave. */
static bool takes_embeddings(ggml_backend_dev_t device, const ggml_tensor *node) {
    enum { MOST_SHARE = 64 };
    size_t unused = 0;
    size_t total = 0;
    if (node->op != GGML_OP_GET_ROWS)
        return false;
    get_memory(device, &unused, &total);
    return has_host_memory(own(device)) || ggml_nbytes(node->src[0]) <= total / MOST_SHARE;
}

static bool supports_op(ggml_backend_dev_t device, const ggml_tensor *node) {
    if (is_view(node))
        return true;
    if (is_embeddings(device) && !takes_embeddings(device, node))
        return false;
    struct builder builder = {.device = own(device), .probing = true};
    const bool translates = translate_node(&builder, node);
    steps_free(builder.first);
    return translates || is_in_router(node) || writes_to_cache(own(device), node);
}

void device_init(struct device *device, ggml_backend_reg_t reg, enum ggml_backend_dev_type type) {
    device->info = ops.api->device_describe(device->handle);
    device->type = type;
    snprintf(device->name, sizeof device->name, "opdock-%s", device->info->name);
    device->ggml = (struct ggml_backend_device){.iface = {.get_name = get_name,
                                                          .get_description = get_description,
                                                          .get_memory = get_memory,
                                                          .get_type = get_type,
                                                          .get_props = get_props,
                                                          .init_backend = stream_create,
                                                          .get_buffer_type = get_buffer_type,
                                                          .supports_op = supports_op,
                                                          .supports_buft = supports_buft},
                                                .reg = reg,
                                                .context = device};
    device->buffer_type = (struct ggml_backend_buffer_type){
        .iface = buffer_type_interface, .device = &device->ggml, .context = device};
}
