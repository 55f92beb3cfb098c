/* `fallback: host`: copies a call's inputs to the host, runs it there, and copies the outputs back.
 *
 * Each tensor gets host memory of its own, with its strides, so calls in place need no care. An
 * output goes back run by run, for what lies in its gaps is not ours to write. */
#include "call.h"

#include <opdock/sdk/loop.h>

#include <stdio.h>
#include <stdlib.h>

static void make_detour(struct detour *detour, const struct call *call,
                        const opdock_device *device) {
    detour->options = (opdock_options){
        .size = sizeof detour->options, .scope = call->scope, .parallel = call->job.parallel};
    for (uint32_t i = 0; i < call->job.arg_count; i++) {
        detour->args[i] = call->args[i].value;
        if (!(call->tensors >> i & 1))
            continue;
        detour->tensors[i] = *call->args[i].value.as.tensor;
        detour->tensors[i].data = NULL;
        detour->tensors[i].device = device->fallback->info.place;
        detour->tensors[i].byte_offset = (uint64_t)-call->extents[i].low;
        detour->args[i].as.tensor = &detour->tensors[i];
    }
    if (call->comm)
        detour->args[call->op->comm].as.comm = call->comm->fallback;
}

const struct candidate *fallback_choose(struct call *call, const opdock_device *device,
                                        struct detour *detour, size_t *scratch) {
    char lacked[MESSAGE_CAPACITY];
    call_fail_unrouted(call, device);
    snprintf(lacked, sizeof lacked, "%s", opdock_last_error());
    make_detour(detour, call, device);
    if (call_prepare(call, device->fallback, call->op, detour->args, call->job.arg_count,
                     &detour->options, PLANNING) != OPDOCK_OK)
        return NULL;
    const struct candidate *chosen = call_choose(call, scratch);
    if (!chosen) {
        call_fail_unrouted(call, device->fallback);
        set_message("%s; and falling back, %s", lacked, opdock_last_error());
    }
    return chosen;
}

/* A tensor on the device, and its twin on the host. */
struct twins {
    opdock_device *device;
    void *stream;
    const opdock_tensor *far, *near;
};

/* `from` is in bytes from the first element. Where `data` is an address, it may lie within. */
static opdock_status move(struct twins twins, opdock_direction direction, int64_t from,
                          int64_t bytes) {
    const uint64_t offset = twins.far->byte_offset + (uint64_t)from;
    const bool opaque = is_opaque(twins.device);
    void *memory = opaque ? twins.far->data : (void *)((uintptr_t)twins.far->data + offset);
    return opdock_transfer(twins.device, direction, memory, opaque ? offset : 0,
                           (char *)twins.near->data + (twins.near->byte_offset + (uint64_t)from),
                           (size_t)bytes, twins.stream);
}

static opdock_status send_back(struct twins twins, const opdock_arg *output) {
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
        TRY(move(twins, OPDOCK_TO_DEVICE, from, run * size));
    }
    return OPDOCK_OK;
}

static opdock_status go_round(const struct call *call, struct call *on_host, opdock_device *device,
                              struct detour *detour, void *stream) {
    const opdock_op *op = call->op;
    for (uint32_t i = 0; i < call->job.arg_count; i++) {
        const struct extent *extent = &call->extents[i];
        const struct twins twins = {device, stream, call->args[i].value.as.tensor,
                                    &detour->tensors[i]};
        if (!call->args[i].count)
            continue;
        const int64_t bytes = extent->high - extent->low + 1;
        TRY(opdock_allocate(device->fallback, (size_t)bytes, &detour->tensors[i].data));
        if (op->params[i].role != OPDOCK_OUTPUT)
            TRY(move(twins, OPDOCK_TO_HOST, extent->low, bytes));
    }
    TRY(call_run(on_host, device->fallback, op, detour->args, call->job.arg_count,
                 &detour->options));
    for (const uint8_t *i = op->outputs; i < op->outputs + op->output_count; i++) {
        const struct twins twins = {device, stream, call->args[*i].value.as.tensor,
                                    &detour->tensors[*i]};
        if (call->args[*i].count)
            TRY(send_back(twins, &call->args[*i]));
    }
    return OPDOCK_OK;
}

static opdock_status run_on_host(const struct call *call, struct call *on_host,
                                 opdock_device *device, void *stream) {
    struct detour detour = {0};
    size_t scratch = 0;
    *on_host = *call;
    on_host->job.args = on_host->args;
    const struct candidate *chosen = fallback_choose(on_host, device, &detour, &scratch);
    if (!chosen)
        return OPDOCK_ERROR_UNSUPPORTED;
    log_line(device->context, LOG_DEBUG, "%s on %s falls back to %s", call->op->def.name,
             device->info.name, chosen->impl->name);
    const opdock_status status =
        call->empty ? OPDOCK_OK : go_round(call, on_host, device, &detour, stream);
    for (uint32_t i = 0; i < call->job.arg_count; i++)
        if (call->tensors >> i & 1)
            opdock_release(device->fallback, detour.tensors[i].data);
    return status;
}

/* The host's call is on the heap, so that its kernel has as much stack as in a direct call. */
opdock_status fallback_run(struct call *call, opdock_device *device, void *stream) {
    struct call *on_host = malloc(sizeof *on_host);
    const opdock_status status =
        on_host ? run_on_host(call, on_host, device, stream) : OUT_OF_MEMORY();
    free(on_host);
    return status;
}
