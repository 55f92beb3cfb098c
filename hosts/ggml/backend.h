/* A ggml backend that runs on opdock: its devices, their buffers, and the weights in those. */
#ifndef OPDOCK_GGML_BACKEND_H
#define OPDOCK_GGML_BACKEND_H

#include <opdock/ops.h>

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <stdatomic.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

typedef struct ggml_tensor ggml_tensor;

static inline size_t round_up(size_t bytes, size_t unit) {
    return (bytes + unit - 1) / unit * unit;
}

/* ---- registry.c ---- */

extern opdock_context *context;
extern opdock_ops ops;

/* ---- layout.c ---- */

/* Says how the program's ggml differs from the one that this was built for, or returns NULL. */
const char *layout_mismatch(void);

/* ---- device.c ---- */

struct device {
    opdock_device *handle;
    const opdock_device_info *info;
    enum ggml_backend_dev_type type;
    char name[GGML_MAX_NAME];
    struct ggml_backend_device ggml; /* A copy of this is an accelerator that only looks up rows. */
    struct ggml_backend_buffer_type buffer_type;
    atomic_bool lost_data; /* in a transfer, which ggml gives no way to report */
};

void device_init(struct device *device, ggml_backend_reg_t reg, enum ggml_backend_dev_type type);
/* Logs a failure. */
bool succeeds(opdock_status status);

static inline bool has_host_memory(const struct device *device) {
    return device->info->traits & OPDOCK_HOST_MEMORY;
}

/* ---- buffer.c ---- */

struct buffer {
    struct device *device;
    void *memory;
    char *base; /* what ggml takes for its address */
    struct weight *weights;
};

/* Grows whenever a plan may have become stale. */
extern atomic_uint_fast64_t generation;
extern const struct ggml_backend_buffer_type_i buffer_type_interface;

static inline const ggml_tensor *root_of(const ggml_tensor *tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

/* NULL unless the tensor has its memory, on this device. */
struct buffer *buffer_of(const struct device *device, const ggml_tensor *tensor);

static inline size_t offset_in(const struct buffer *buffer, const ggml_tensor *tensor) {
    return (size_t)((char *)tensor->data - buffer->base);
}

/* ---- weights.c ---- */

/* The `extra` of a tensor that has been packed. */
struct weight {
    struct weight *next;
    bool is_packed;
    opdock_packed packed;
    ggml_fp16_t *super_scales; /* a K-quant's, and then its super-offsets */
    void *plain;               /* a copy on the device, if floats are read by other ops too */
};

/* NULL unless the tensor, or the one that it is a view of, is packed now. */
struct weight *weight_of(const struct device *device, const ggml_tensor *tensor);
/* Says how the tensor would be packed, if it can be. */
bool weight_describe(const struct device *device, const ggml_tensor *tensor, opdock_packed *packed);
/* Packs the whole of a tensor's bytes into its memory, or returns false. */
bool weight_pack(struct buffer *buffer, ggml_tensor *tensor, const void *bytes);
/* Reads a packed tensor in ggml's layout. Blocks have their values, though maybe not their bits. */
bool weight_read(const struct device *device, const ggml_tensor *tensor, void *bytes, size_t offset,
                 size_t size);
/* Returns the weight's `plain`, which the first call makes, or NULL. */
void *weight_plain(const struct device *device, const ggml_tensor *tensor);
/* Forgets that it is packed. */
void weight_clear(const struct device *device, struct weight *weight);

/* ---- stream.c ---- */

ggml_backend_t stream_create(ggml_backend_dev_t ggml_device, const char *params);
void stream_set_threads(ggml_backend_t backend, int threads);

/* ---- fallback.c ---- */

/* Computes one node by ggml's own CPU backend, once the device is idle. */
bool run_on_ggml(const struct device *device, ggml_backend_t cpu, const ggml_tensor *node);

#endif
