/* Keeps a call within its kernels' limits. A kernel may allow smaller work-groups than the device
 * does, or need more local memory than it declares, which is known only once it is built. The call
 * is then planned again, as for a smaller device. Only the kernels are cached, not the lowered
 * limits, so a call always runs the same way. */
#include "plugin.h"

struct attempt {
    opdock_job job;       /* first, so that a job pointer converts to its attempt */
    opdock_opencl device; /* what job.native points to */
    int32_t real_local_bytes;
    bool shrunk; /* whether `device` has shrunk since the job last ran */
};

opdock_status check_limits(const opdock_job *job, const struct launch *launch,
                           struct kernel_limits limits) {
    struct attempt *attempt = (struct attempt *)job;
    opdock_opencl *device = &attempt->device;
    const char *name = launch->variant.def->kernel;
    const size_t group = (size_t)launch->variant.group_size;
    if (group > limits.group_size) {
        do
            device->group_size /= 2;
        while ((size_t)device->group_size > limits.group_size);
        attempt->shrunk = device->group_size > 0;
        return job->host->fail(OPDOCK_ERROR_DEVICE,
                               "the kernel \"%s\" allows groups of %zu work-items, and needs %zu",
                               name, limits.group_size, group);
    }
    const size_t needed = (size_t)limits.local_bytes + launch->local_bytes;
    if (needed <= (size_t)attempt->real_local_bytes)
        return OPDOCK_OK;
    device->local_bytes /= 2;
    attempt->shrunk = device->local_bytes > 0;
    return job->host->fail(
        OPDOCK_ERROR_DEVICE,
        "the kernel \"%s\" needs %zu bytes of local memory, and the device has %d", name, needed,
        attempt->real_local_bytes);
}

/* OpenCL keeps a released buffer until the kernels that use it have run. */
static opdock_status run_with_own_scratch(struct attempt *attempt, size_t bytes, call_runner *run,
                                          const void *user) {
    cl_context context = NULL;
    cl_int error = clGetCommandQueueInfo(opdock_opencl_queue(&attempt->job), CL_QUEUE_CONTEXT,
                                         sizeof(cl_context), &context, NULL);
    cl_mem scratch = error == CL_SUCCESS
                         ? clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, &error)
                         : NULL;
    if (!scratch)
        return opencl_status(attempt->job.host, error, "allocating scratch for smaller groups");
    attempt->job.scratch = scratch;
    const opdock_status status = run(&attempt->job, true, user);
    clReleaseMemObject(scratch);
    return status;
}

opdock_status run_within_limits(const opdock_job *job, scratch_sizer *scratch_for, call_runner *run,
                                const void *user) {
    const opdock_opencl *device = opdock_opencl_of(job);
    struct attempt attempt = {*job, *device, device->local_bytes, false};
    attempt.job.native = &attempt.device;
    opdock_status status = run(&attempt.job, false, user);
    while (attempt.shrunk) {
        const size_t bytes = scratch_for ? scratch_for(&attempt.job) : 0;
        attempt.shrunk = false;
        attempt.job.scratch = job->scratch;
        status = bytes && bytes > scratch_for(job)
                     ? run_with_own_scratch(&attempt, bytes, run, user)
                     : run(&attempt.job, true, user);
    }
    return status;
}
