/* The native handles of the "xpu" kind, for plugins. A tensor's `data` and a job's scratch are each
 * a cl_mem, a stream is a cl_command_queue, and an event is a cl_event.
 *
 * A host's own queue may be of another context than this one, and its buffers then are too. So
 * build a program for the context of the job's queue. */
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
    cl_context context;     /* of opdock's own buffers and queues */
    cl_command_queue queue; /* what a NULL stream stands for; in order */
    int32_t compute_units;
    int32_t group_size;      /* the most work-items in a group: a power of two */
    int32_t subgroup_size;   /* a power of two; 32 where the device does not say */
    int32_t banks;           /* of local memory; one for each lane where it does not say */
    int32_t local_bytes;     /* for one group */
    int32_t parameter_bytes; /* for all of a kernel's arguments */
} opdock_opencl;

static inline const opdock_opencl *opdock_opencl_of(const opdock_job *job) {
    return (const opdock_opencl *)job->native;
}

static inline cl_command_queue opdock_opencl_queue(const opdock_job *job) {
    return job->stream ? (cl_command_queue)job->stream : opdock_opencl_of(job)->queue;
}

#endif
