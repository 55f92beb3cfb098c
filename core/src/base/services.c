/* The services that plugins get from the engine. */
#include "base/base.h"

static opdock_status no_frame(void) {
    return plugin_fail(OPDOCK_ERROR_PLUGIN,
                       "only an implementation that lists its `calls` may make calls and "
                       "temporaries, from `accepts`, `describe` and `run`");
}

static opdock_status call(const opdock_job *job, uint32_t callee, const opdock_value *args,
                          uint32_t count) {
    struct frame *frame = job->frame;
    return frame ? frame->call(frame, callee, args, count) : no_frame();
}

static opdock_status temporary(const opdock_job *job, opdock_type type, int32_t ndim,
                               const int64_t *shape, opdock_tensor *tensor) {
    struct frame *frame = job->frame;
    return frame ? frame->temporary(frame, type, ndim, shape, tensor) : no_frame();
}

const opdock_host host_services = {.size = sizeof(opdock_host),
                                   .abi = OPDOCK_ABI,
                                   .fail = plugin_fail,
                                   .type_describe = opdock_type_describe,
                                   .call = call,
                                   .temporary = temporary};
