/* The parts of the xpu plugin. Only the files in this folder call OpenCL. */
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
    FLAG_SORT_GROUP
};
enum { VECTOR_BYTES = 16 }; /* a uint4, which is what kernels move at once */

extern const opdock_driver xpu_driver;
extern const opdock_impl *const pointwise_impls[], *const selection_impls[],
                                                       *const attention_impls[];

static inline int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline bool has_feature(const opdock_job *job, uint32_t feature) {
    return opdock_opencl_of(job)->features & feature;
}

/* The power of two that is at most what the flag and the device allow. */
static inline int32_t group_size_by(const opdock_job *job, int flag) {
    const int64_t most = least(job->flags[flag], opdock_opencl_of(job)->group_size);
    int32_t size = 1;
    while (size <= most / 2)
        size *= 2;
    return size;
}

/* OpenCL 1.2 has no shuffles. */
static inline opdock_simt simt_of(const opdock_job *job) {
    const opdock_opencl *device = opdock_opencl_of(job);
    return (opdock_simt){device->subgroup_size, VECTOR_BYTES, device->banks, sizeof(cl_uint),
                         false};
}

/* ---- status.c ---- */

/* OPDOCK_OK for CL_SUCCESS; else fails with what was being done and the error's name. */
opdock_status opencl_status(const opdock_host *host, cl_int error, const char *doing);

/* ---- platforms.c ---- */

opdock_status count_devices(const opdock_host *host, int32_t *count);
/* Fills in all but the context and the queue. Fails for a device that our kernels cannot run on. */
opdock_status find_device(const opdock_host *host, int32_t index, opdock_opencl *native);
/* Each is 0 or adds nothing where the device does not answer. */
uint64_t device_number(cl_device_id device, cl_device_info name);
void add_device_text(opdock_text *text, cl_device_id device, cl_device_info name);

/* ---- build.c ---- */

enum { MOST_SETTINGS = 16 };

struct variant;

/* A kernel's source is a #define for each of its settings, common.cl, axis.h, whatever `generate`
 * writes, and then its texts. */
struct recipe {
    const char *kernel;
    const char *const *settings; /* their names, ending in NULL */
    const char *const *texts;    /* ending in NULL */
    /* Optional. NULL, or why there can be no such kernel. */
    const char *(*generate)(opdock_text *source, const struct variant *variant,
                            const opdock_job *job);
};

/* All that a kernel's code depends on, the device aside. */
struct variant {
    const struct recipe *recipe;
    int32_t group_size; /* the setting GROUP */
    int32_t settings[MOST_SETTINGS];
};

/* From the disk cache in `folder`, which may be NULL; or else compiled, and stored there. */
opdock_status build_kernel(const opdock_job *job, const char *folder, cl_context context,
                           const struct variant *variant, cl_kernel *kernel);

/* ---- kernels.c ---- */

/* The kernels that have been built for one device. It is the plugin's state. */
struct kernels;
opdock_status kernels_create(const opdock_host *host, struct kernels **kernels);
void kernels_destroy(struct kernels *kernels);

enum { MOST_BUFFERS = 7 };

/* A kernel's arguments are its buffers, its work, and local memory if it asks for any. */
struct launch {
    struct variant variant;
    int64_t groups;
    int32_t buffer_count;
    uint32_t written; /* bit i: buffer i is */
    cl_mem buffers[MOST_BUFFERS];
    const void *work;
    size_t work_bytes, local_bytes;
    bool work_in_buffer; /* a constant one, where it is too large for an argument */
};

/* For a job from `run_fitted`. With no groups, it only builds the kernel and checks its fit. */
opdock_status launch_kernel(const opdock_job *job, struct kernels *kernels,
                            const struct launch *launch);

static inline bool is_tensor(const opdock_arg *arg) {
    return arg && arg->value.tag == OPDOCK_TAG_TENSOR;
}

/* NULL for what is no tensor, or has no data yet. */
static inline cl_mem buffer_of(const opdock_arg *arg) {
    return is_tensor(arg) ? arg->value.as.tensor->data : NULL;
}

static inline int64_t offset_of(const opdock_arg *arg) {
    return is_tensor(arg) ? (int64_t)arg->value.as.tensor->byte_offset : 0;
}

/* ---- fit.c ---- */

/* It must launch nothing that cannot be repeated before all of its kernels are known to fit.
 * `shrunk` says that the job's device is smaller than the one for which the call was accepted. */
typedef opdock_status call_runner(const opdock_job *job, bool shrunk, const void *user);
typedef size_t scratch_sizer(const opdock_job *job);
/* Runs the call on a copy of the job, whose device shrinks until the kernels fit. `scratch_for` is
 * NULL if it never needs any. */
opdock_status run_fitted(const opdock_job *job, scratch_sizer *scratch_for, call_runner *run,
                         const void *user);

/* What a built kernel says of itself, before any argument is set. */
struct kernel_limits {
    size_t group_size;
    cl_ulong local_bytes;
};

/* Fails if the launch is past them, and shrinks the job's device for another attempt. */
opdock_status check_fit(const opdock_job *job, const struct launch *launch,
                        struct kernel_limits limits);

/* ---- device.c ---- */

/* Makes what comes next on the queue wait for all before it, even if it runs out of order. */
cl_int keep_order(cl_command_queue queue);
/* Whether two tensors have their first elements in one place, under any handles. */
bool start_together(const opdock_arg *a, const opdock_arg *b);
/* 0 for NULL. */
size_t buffer_bytes(cl_mem buffer);

/* ---- pieces.c ---- */

typedef opdock_status piece_runner(const opdock_loop *piece, const void *user);
/* Runs the loop in pieces of at most MOST_AXES axes and `most` elements, so that a kernel's indices
 * fit in 31 bits and its work in its arguments. */
opdock_status run_in_pieces(const opdock_loop *loop, int64_t most, piece_runner *run,
                            const void *user);
struct axis axis_of(const opdock_axis *axis);

/* The setting AXES. */
static inline int32_t axes_for(const opdock_loop *piece) {
    return piece->ndim <= FEW_AXES ? FEW_AXES : MOST_AXES;
}

/* ---- impls.c of each family ---- */

#define NO_F64 "the device has no f64"
#define NO_SUBNORMALS "the device flushes subnormal f32 to zero"

/* ---- ceiling.c ---- */

extern const char *const ceiling_names[];
opdock_status ceiling_launch(const opdock_job *job, struct kernels *kernels, uint32_t which,
                             cl_mem memory, uint64_t bytes);

#endif
