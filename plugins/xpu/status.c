/* Turns OpenCL's error codes into statuses and messages. */
#include "plugin.h"

#define NAMED(error)                                                                               \
    { error, #error }

static const struct {
    cl_int error;
    const char *name;
} names[] = {NAMED(CL_DEVICE_NOT_AVAILABLE),
             NAMED(CL_COMPILER_NOT_AVAILABLE),
             NAMED(CL_MEM_OBJECT_ALLOCATION_FAILURE),
             NAMED(CL_OUT_OF_RESOURCES),
             NAMED(CL_OUT_OF_HOST_MEMORY),
             NAMED(CL_BUILD_PROGRAM_FAILURE),
             NAMED(CL_MISALIGNED_SUB_BUFFER_OFFSET),
             NAMED(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST),
             NAMED(CL_INVALID_VALUE),
             NAMED(CL_INVALID_DEVICE),
             NAMED(CL_INVALID_CONTEXT),
             NAMED(CL_INVALID_COMMAND_QUEUE),
             NAMED(CL_INVALID_MEM_OBJECT),
             NAMED(CL_INVALID_BUILD_OPTIONS),
             NAMED(CL_INVALID_ARG_SIZE),
             NAMED(CL_INVALID_KERNEL_ARGS),
             NAMED(CL_INVALID_WORK_GROUP_SIZE),
             NAMED(CL_INVALID_EVENT_WAIT_LIST),
             NAMED(CL_INVALID_EVENT),
             NAMED(CL_INVALID_OPERATION),
             NAMED(CL_INVALID_BUFFER_SIZE),
             NAMED(CL_INVALID_GLOBAL_WORK_SIZE)};

opdock_status opencl_status(const opdock_host *host, cl_int error, const char *doing) {
    if (error == CL_SUCCESS)
        return OPDOCK_OK;
    if (error == CL_MEM_OBJECT_ALLOCATION_FAILURE) /* many drivers allocate at the first use */
        return host->fail(OPDOCK_ERROR_MEMORY, "%s: the device has no memory left for a buffer",
                          doing);
    const opdock_status status =
        error == CL_OUT_OF_HOST_MEMORY ? OPDOCK_ERROR_MEMORY : OPDOCK_ERROR_DEVICE;
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i].error == error)
            return host->fail(status, "%s: %s", doing, names[i].name);
    return host->fail(status, "%s: OpenCL error %d", doing, error);
}
