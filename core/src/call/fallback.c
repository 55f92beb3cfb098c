/* `fallback: host`: copies a call's inputs to the host, runs it there, and copies the outputs back.
 *
 * Each tensor gets its own host buffer with the same strides, so in-place calls need no special
 * care. An output is copied back in contiguous runs, since the gaps between them must not be
 * written. */
#include "call/call.h"

#include <opdock/sdk/loop.h>

#include <stdio.h>
#include <stdlib.h>

static void make_host_args(struct host_args *host_args, const struct call *call,
                           const opdock_device *device) {
    host_args->options = (opdock_options){
        .size = sizeof host_args->options, .scope = call->scope, .parallel = call->job.parallel};
    for (uint32_t i = 0; i < call->job.arg_count; i++) {
        host_args->args[i] = call->args[i].value;
        if (!(call->tensors >> i & 1))
            continue;
        host_args->tensors[i] = *call->args[i].value.as.tensor;
        host_args->tensors[i].data = NULL;
        host_args->tensors[i].device = device->fallback->info.place;
        host_args->tensors[i].byte_offset = (uint64_t)-call->extents[i].low;
        host_args->args[i].as.tensor = &host_args->tensors[i];
    }
    if (call->comm)
        host_args->args[call->op->comm].as.comm = call->comm->fallback;
}

const struct candidate *fallback_choose(struct call *call, const opdock_device *device,
                                        struct host_args *host_args, size_t *scratch) {
    char device_reasons[MESSAGE_CAPACITY];
    call_fail_unrouted(call, device);
    snprintf(device_reasons, sizeof device_reasons, "%s", opdock_last_error());
    make_host_args(host_args, call, device);
    if (call_prepare(call, device->fallback, call->op, host_args->args, call->job.arg_count,
                     &host_args->options, PLANNING) != OPDOCK_OK)
        return NULL;
    const struct candidate *chosen = call_choose(call, scratch);
    if (!chosen) {
        call_fail_unrouted(call, device->fallback);
        set_message("%s; and falling back, %s", device_reasons, opdock_last_error());
    }
    return chosen;
}

/* A tensor on the device, and its copy on the host. */
struct tensor_pair {
    opdock_device *device;
    void *stream;
    const opdock_tensor *on_device, *on_host;
};

/* `from` is in bytes from the first element. It may lead below `data`, if that is an address. */
static opdock_status transfer(struct tensor_pair pair, opdock_direction direction, int64_t from,
                              int64_t bytes) {
    const uint64_t offset = pair.on_device->byte_offset + (uint64_t)from;
    const bool opaque = is_opaque(pair.device);
    void *memory =
        opaque ? pair.on_device->data : (void *)((uintptr_t)pair.on_device->data + offset);
    return opdock_transfer(pair.device, direction, memory, opaque ? offset : 0,
                           (char *)pair.on_host->data +
                               (pair.on_host->byte_offset + (uint64_t)from),
                           (size_t)bytes, pair.stream);
}

static opdock_status copy_back(struct tensor_pair pair, const opdock_arg *output) {
    const int64_t size = opdock_type_size(output->type);
    opdock_loop loop;
    opdock_loop_plan(&loop, &output, 1);
    const bool adjacent = loop.axes[0].stride[0] == size;
    const int64_t run = adjacent ? loop.axes[0].length : 1;
    for (int64_t index = 0; index < loop.count; index += run) {
        int64_t from = loop.offset[0];
        int64_t rest = index;
        for (int32_t axis = 0; axis < loop.ndim; rest /= loop.axes[axis++].length)
            from += rest % loop.axes[axis].length * loop.axes[axis].stride[0];
        TRY(transfer(pair, OPDOCK_TO_DEVICE, from, run * size));
    }
    return OPDOCK_OK;
}

static opdock_status copy_and_run(const struct call *call, struct call *on_host,
                                  opdock_device *device, struct host_args *host_args,
                                  void *stream) {
    const opdock_op *op = call->op;
    for (uint32_t i = 0; i < call->job.arg_count; i++) {
        const struct extent *extent = &call->extents[i];
        const struct tensor_pair pair = {device, stream, call->args[i].value.as.tensor,
                                         &host_args->tensors[i]};
        if (!call->args[i].count)
            continue;
        const int64_t bytes = extent->high - extent->low + 1;
        TRY(opdock_allocate(device->fallback, (size_t)bytes, &host_args->tensors[i].data));
        if (op->params[i].role != OPDOCK_OUTPUT || (op->params[i].traits & OPDOCK_UPDATED))
            TRY(transfer(pair, OPDOCK_TO_HOST, extent->low, bytes));
    }
    TRY(call_run(on_host, device->fallback, op, host_args->args, call->job.arg_count,
                 &host_args->options));
    for (const uint8_t *i = op->outputs; i < op->outputs + op->output_count; i++) {
        const struct tensor_pair pair = {device, stream, call->args[*i].value.as.tensor,
                                         &host_args->tensors[*i]};
        if (call->args[*i].count)
            TRY(copy_back(pair, &call->args[*i]));
    }
    return OPDOCK_OK;
}

static opdock_status run_on_host(const struct call *call, struct call *on_host,
                                 opdock_device *device, void *stream) {
    struct host_args host_args = {0};
    size_t scratch = 0;
    *on_host = *call;
    on_host->job.args = on_host->args;
    const struct candidate *chosen = fallback_choose(on_host, device, &host_args, &scratch);
    if (!chosen)
        return OPDOCK_ERROR_UNSUPPORTED;
    log_line(device->registry->log, LOG_DEBUG, "%s on %s falls back to %s", call->op->def.name,
             device->info.name, chosen->impl->name);
    const opdock_status status =
        call->empty ? OPDOCK_OK : copy_and_run(call, on_host, device, &host_args, stream);
    for (uint32_t i = 0; i < call->job.arg_count; i++)
        if (call->tensors >> i & 1)
            opdock_release(device->fallback, host_args.tensors[i].data);
    return status;
}

/* The host's `struct call` is on the heap, so that its kernel has as much stack as in a direct
 * call. */
opdock_status fallback_run(struct call *call, opdock_device *device, void *stream) {
    struct call *on_host = malloc(sizeof *on_host);
    const opdock_status status =
        on_host ? run_on_host(call, on_host, device, stream) : OUT_OF_MEMORY();
    free(on_host);
    return status;
}
