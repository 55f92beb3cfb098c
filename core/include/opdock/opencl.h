/* The native handles of the "xpu" kind, for plugins. A tensor's `data` and a job's scratch are each
 * a cl_mem, a stream is a cl_command_queue, and an event is a cl_event.
 *
 * A host's own queue and buffers may belong to a different OpenCL context than the one below, so
 * build programs for the context of the job's queue. */
#ifndef OPDOCK_OPENCL_H
#define OPDOCK_OPENCL_H

#include <opdock/plugin.h>

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#include <CL/cl.h>

/* Bits of `features`. */
enum {
    OPDOCK_OPENCL_F64 = 1,
    OPDOCK_OPENCL_F16 = 2,           /* arithmetic on halves, which keeps subnormals */
    OPDOCK_OPENCL_F32_SUBNORMALS = 4 /* without it, arithmetic flushes them to zero */
};

typedef struct opdock_opencl {
    uint32_t size;
    uint32_t features;
    cl_platform_id platform;
    cl_device_id device;
    cl_context context;     /* owns opdock's own buffers and queues */
    cl_command_queue queue; /* the in-order queue that a NULL stream means */
    int32_t compute_units;
    int32_t group_size;      /* maximum work-group size; a power of two */
    int32_t subgroup_size;   /* a power of two; 32 where the device does not say */
    int32_t banks;           /* local memory banks; one per lane if not reported */
    int32_t local_bytes;     /* local memory per work-group */
    int32_t parameter_bytes; /* maximum total size of a kernel's arguments */
} opdock_opencl;

static inline const opdock_opencl *opdock_opencl_of(const opdock_job *job) {
    return (const opdock_opencl *)job->native;
}

static inline cl_command_queue opdock_opencl_queue(const opdock_job *job) {
    return job->stream ? (cl_command_queue)job->stream : opdock_opencl_of(job)->queue;
}

#endif
