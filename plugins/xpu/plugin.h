/* What the xpu plugin's files share. Only the files in this folder call OpenCL. */
#ifndef OPDOCK_XPU_PLUGIN_H
#define OPDOCK_XPU_PLUGIN_H

#include "axis.h"

#include <opdock/opencl.h>
#include <opdock/sdk/banks.h>
#include <opdock/sdk/integers.h>
#include <opdock/sdk/text.h>

enum {
    FLAG_COMPARE_FUSION,
    FLAG_FP16_FAST,
    FLAG_CACHE_BYTES,
    FLAG_ROW_GROUP,
    FLAG_ROW_PACKS,
    FLAG_TILE_GROUP,
    FLAG_BOX_GROUP,
    FLAG_BOX_BYTES,
    FLAG_SORT_GROUP,
    FLAG_RADIX_GROUP,
    FLAG_ATTENTION_TYPED,
    FLAG_NORM_RUNS,
    FLAG_LINEAR_TYPED,
    FLAG_LINEAR_GROUP,
    FLAG_LINEAR_ITEMS,
    FLAG_LINEAR_AHEAD,
    FLAG_LINEAR_TOKENS,
    FLAG_LINEAR_TILE
};
enum { VECTOR_BYTES = 16 }; /* a uint4, which is what kernels move at once */

extern const opdock_driver xpu_driver;
extern const opdock_impl *const pointwise_impls[], *const selection_impls[],
                                                       *const attention_impls[];
extern const opdock_impl *const norm_impls[], *const weights_impls[], *const linear_impls[];
extern const opdock_impl *const lookup_impls[], *const rope_impls[], *const sample_impls[],
                                                                         *const experts_impls[];

static inline bool has_feature(const opdock_job *job, uint32_t feature) {
    return opdock_opencl_of(job)->features & feature;
}

/* The largest power of two that both the flag and the device allow as a work-group size. */
static inline int32_t group_size_from_flag(const opdock_job *job, int flag) {
    const int64_t limit = least_of(job->flags[flag], opdock_opencl_of(job)->group_size);
    int32_t size = 1;
    while (size <= limit / 2)
        size *= 2;
    return size;
}

/* The device as the SDK's planners see it. OpenCL 1.2 has no shuffles. */
static inline opdock_simt simt_of(const opdock_job *job) {
    const opdock_opencl *device = opdock_opencl_of(job);
    return (opdock_simt){device->subgroup_size, VECTOR_BYTES, device->banks, sizeof(cl_uint),
                         false};
}

/* ---- status.c ---- */

/* Returns OPDOCK_OK for CL_SUCCESS. Otherwise fails with `doing` and the error's name. */
opdock_status opencl_status(const opdock_host *host, cl_int error, const char *doing);

/* ---- platforms.c ---- */

opdock_status count_devices(const opdock_host *host, int32_t *count);
/* Fills in all but the context and the queue. Fails for a device that cannot run the kernels. */
opdock_status find_device(const opdock_host *host, int32_t index, opdock_opencl *native);
/* These wrap clGetDeviceInfo. If the query fails, the number is 0 and no text is added. */
uint64_t device_number(cl_device_id device, cl_device_info name);
void add_device_text(opdock_text *text, cl_device_id device, cl_device_info name);

/* ---- build.c ---- */

enum { MAX_SETTINGS = 16 };

struct variant;

/* How to assemble a kernel's source. In order, it has a #define for each setting, common.cl,
 * axis.h, whatever `generate` writes, and then `sources`. */
struct kernel_def {
    const char *kernel;
    const char *const *settings; /* their names, ending in NULL */
    const char *const *sources;  /* ending in NULL */
    /* Optional. Returns NULL, or why the variant cannot be built. */
    const char *(*generate)(opdock_text *source, const struct variant *variant,
                            const opdock_job *job);
};

/* One compiled form of a kernel: everything but the device that its code depends on. */
struct variant {
    const struct kernel_def *def;
    int32_t group_size; /* GROUP in the kernel's source */
    int32_t settings[MAX_SETTINGS];
};

/* Loads the kernel from the disk cache in `folder`, or compiles it and stores it there. With a NULL
 * `folder`, it always compiles. */
opdock_status build_kernel(const opdock_job *job, const char *folder, cl_context context,
                           const struct variant *variant, cl_kernel *kernel);

/* ---- kernels.c ---- */

/* The kernels that have been built for one device. This is the plugin's state. */
struct kernel_cache;
opdock_status kernel_cache_create(const opdock_host *host, struct kernel_cache **cache);
void kernel_cache_destroy(struct kernel_cache *cache);

enum { MAX_BUFFERS = 11, MAX_GROUPS = 1 << 22 };

/* One launch. The kernel's parameters are the buffers, the struct at `args`, and then local memory
 * if `local_bytes` is not 0. */
struct launch {
    struct variant variant;
    int64_t groups;
    int32_t buffer_count;
    uint32_t written; /* bit i: the kernel writes buffer i */
    cl_mem buffers[MAX_BUFFERS];
    const void *args;
    size_t args_bytes, local_bytes;
    bool args_in_buffer; /* pass `args` in a constant buffer, as they exceed the size limit */
};

/* The job must come from run_within_limits. With no work-groups, this only builds the kernel and
 * checks its limits. */
opdock_status launch_kernel(const opdock_job *job, struct kernel_cache *cache,
                            const struct launch *launch);

/* Launches any number of work-groups, MAX_GROUPS at a time. `first` points into the launch's
 * arguments, and gets the index of each launch's first work-group. */
opdock_status launch_in_batches(const opdock_job *job, struct launch launch, int64_t *first);

static inline bool is_packed(const opdock_arg *arg) {
    return arg && arg->value.tag == OPDOCK_TAG_PACKED;
}

static inline bool is_tensor(const opdock_arg *arg) {
    return arg && arg->value.tag == OPDOCK_TAG_TENSOR;
}

/* NULL if the argument is neither a tensor nor packed, or has no data yet. */
static inline cl_mem buffer_of(const opdock_arg *arg) {
    if (is_packed(arg))
        return arg->value.as.packed->data;
    return is_tensor(arg) ? arg->value.as.tensor->data : NULL;
}

static inline int64_t offset_of(const opdock_arg *arg) {
    if (is_packed(arg))
        return (int64_t)arg->value.as.packed->byte_offset;
    return is_tensor(arg) ? (int64_t)arg->value.as.tensor->byte_offset : 0;
}

/* ---- fit.c ---- */

/* Plans and launches a call. It may be run again, so it must launch nothing that cannot be repeated
 * until all of its kernels are known to fit. `shrunk` says that the job's device has lower limits
 * than those under which the call was accepted. */
typedef opdock_status call_runner(const opdock_job *job, bool shrunk, const void *user);
typedef size_t scratch_sizer(const opdock_job *job);
/* Runs the call on a copy of the job, and lowers that copy's device limits until the kernels fit.
 * `scratch_for` is NULL if the call never needs scratch. */
opdock_status run_within_limits(const opdock_job *job, scratch_sizer *scratch_for, call_runner *run,
                                const void *user);

/* What clGetKernelWorkGroupInfo reports of a built kernel, before any argument is set. */
struct kernel_limits {
    size_t group_size;
    cl_ulong local_bytes;
};

/* If the launch exceeds the limits, fails and lowers the job's device limits for another
 * attempt. */
opdock_status check_limits(const opdock_job *job, const struct launch *launch,
                           struct kernel_limits limits);

/* ---- device.c ---- */

/* Makes later commands wait for all earlier ones, even on an out-of-order queue. */
cl_int enforce_queue_order(cl_command_queue queue);
/* Whether two tensors start at the same address, even through different cl_mem handles. */
bool same_first_element(const opdock_arg *a, const opdock_arg *b);
/* 0 for NULL. */
size_t buffer_bytes(cl_mem buffer);
/* These two work on the job's queue, in order. Reading waits for the queue. */
opdock_status fill_buffer(const opdock_job *job, cl_mem buffer, int64_t offset, int64_t bytes,
                          uint8_t value);
opdock_status read_buffer(const opdock_job *job, cl_mem buffer, size_t bytes, void *host);

/* ---- pieces.c ---- */

typedef opdock_status piece_runner(const opdock_loop *piece, const void *user);
/* Runs the loop in pieces of at most `max_axes` axes and `limit` elements, so that a kernel's
 * indices fit in 31 bits and its arguments within the device's size limit. */
opdock_status run_in_pieces(const opdock_loop *loop, int32_t max_axes, int64_t limit,
                            piece_runner *run, const void *user);
struct axis axis_of(const opdock_axis *axis);

/* The value of the setting AXES for this piece. */
static inline int32_t axes_for(const opdock_loop *piece) {
    return piece->ndim <= FEW_AXES ? FEW_AXES : MAX_AXES;
}

/* ---- Refusals that the families share ---- */

#define NO_F64 "the device has no f64"
#define NO_SUBNORMALS "the device flushes subnormal f32 to zero"

/* ---- ceiling.c and arithmetic_ceiling.c ---- */

extern const char *const ceiling_names[];
opdock_status ceiling_launch(const opdock_job *job, struct kernel_cache *cache, uint32_t which,
                             cl_mem memory, uint64_t bytes);
opdock_status arithmetic_ceiling_launch(const opdock_job *job, struct kernel_cache *cache,
                                        opdock_type type, uint64_t operations);

#endif
