/* Routes and runs a call, with no lock, no string comparison and no allocation but scratch. */
#include "call/call.h"

#include <string.h>

enum { SCRATCH_ALIGNMENT = 256 };

const opdock_options *options_read(const opdock_options *given, opdock_options *storage) {
    static const opdock_options none = {.size = sizeof none};
    if (!given)
        return &none;
    if (given->size >= sizeof *given)
        return given;
    copy_sized(storage, sizeof *storage, given);
    return storage;
}

const int64_t *scope_apply(const opdock_scope *scope, const struct plugin *plugin,
                           const int64_t *flags, int64_t *storage) {
    EACH (const struct override, override, scope ? scope->overrides : NULL) {
        if (override->plugin != plugin)
            continue;
        if (flags != storage)
            flags = memcpy(storage, flags, plugin->flag_count * sizeof *flags);
        storage[override->flag] = override->value;
    }
    return flags;
}

opdock_status call_prepare(struct call *call, const opdock_device *device, const opdock_op *op,
                           const opdock_value *args, uint32_t count, const opdock_options *options,
                           enum intent intent) {
    NEED(device);
    TRY(call_validate(call, device, op, args, count, intent));
    if (options->size < offsetof(opdock_options, scope))
        return FAIL(OPDOCK_ERROR_VALUE, "%s: set the options' size to their sizeof", op->def.name);
    call->scope = options->scope;
    if (op->registry != device->registry || (call->scope && call->scope->registry != op->registry))
        return FAIL(OPDOCK_ERROR_VALUE, "%s: the op, device and scope must be of one context",
                    op->def.name);
    if (options->parallel && !options->parallel->run)
        return FAIL(OPDOCK_ERROR_VALUE, "%s: the parallel-for has no run", op->def.name);
    TRY(call_classify(call));
    call->table = routes_of(device, op);
    if (!call->table)
        return FAIL(OPDOCK_ERROR_VALUE, "%s: get the op from opdock_op_find", op->def.name);
    call->route = call->table->routes[route_index(call)];
    call->job.native = device->opened.native;
    call->job.stream = options->stream;
    call->job.parallel = options->parallel;
    call->job.driver_flags = scope_apply(call->scope, device->driver->plugin,
                                         call->route->driver_flags, call->driver_flags);
    return op->def.describe_packed ? format_choose(call) : OPDOCK_OK;
}

opdock_status call_prepare_plan(struct call *call, const opdock_device *device, const opdock_op *op,
                                const opdock_value *args, uint32_t count,
                                const opdock_options *options) {
    opdock_options storage;
    call->depth = 0;
    return call_prepare(call, device, op, args, count, options_read(options, &storage), PLANNING);
}

bool call_allows(const struct call *call, const struct candidate *candidate) {
    const opdock_scope *scope = call->scope;
    if (!scope || !scope->plugin)
        return candidate->eligibility == ROUTED;
    return candidate->eligibility < DENIED && candidate->impl->plugin == scope->plugin &&
           (!scope->impl || candidate->impl->name == scope->impl);
}

const char *call_try_candidate(struct call *call, const struct candidate *candidate,
                               size_t *scratch) {
    const struct impl *impl = candidate->impl;
    call->job.data = impl->def.data;
    call->job.state = candidate->state;
    call->job.flags = scope_apply(call->scope, impl->plugin, candidate->flags, call->flags);
    *scratch = 0;
    if (impl->def.revision < call->revision)
        return "it predates a parameter, value or dtype that the call uses";
    if (call->types & ~impl->def.types)
        return "it does not take one of the call's dtypes";
    if (impl->own_op && !op_inferences_agree(call->op, impl->own_op, &call->job))
        return "its plugin's definition of the op disagrees on this call";
    const char *refusal = call->packed ? format_refusal(call, impl) : NULL;
    if (refusal)
        return refusal;
    if (call->comm) {
        const struct transport *transport = comm_transport(call->comm, impl);
        if (transport && !transport->open)
            return transport->refusal;
        call->job.link = transport ? transport->state : NULL;
    }
    if (impl->def.calls)
        return steps_plan(call, candidate, scratch, NULL);
    call->job.frame = NULL;
    return impl->def.accepts ? impl->def.accepts(&call->job, scratch) : NULL;
}

const struct candidate *call_choose(struct call *call, size_t *scratch) {
    for (uint32_t i = 0; i < call->route->selectable; i++) {
        const struct candidate *candidate = &call->route->candidates[i];
        if (call_allows(call, candidate) && !call_try_candidate(call, candidate, scratch))
            return candidate;
    }
    return NULL;
}

const struct candidate *call_choose_anywhere(struct call *call, size_t *scratch) {
    const struct candidate *chosen = call_choose(call, scratch);
    if (chosen || !call_falls_back(call, call->device))
        return chosen;
    struct host_args host_args;
    chosen = fallback_choose(call, call->device, &host_args, scratch);
    *scratch = 0;
    return chosen;
}

static inline opdock_status run(struct call *call, const struct candidate *chosen) {
    call->steps.running = true;
    opdock_status status = chosen->impl->def.run(&call->job);
    return status == OPDOCK_OK
               ? status
               : WRAP_FAILURE(status, "%s by %s", call->op->def.name, chosen->impl->name);
}

static opdock_status run_with_host_scratch(struct call *call, const struct candidate *chosen,
                                           const opdock_device *device,
                                           const opdock_options *options, size_t bytes) {
    const char *name = call->op->def.name;
    if (options->workspace) {
        if (options->workspace_bytes < bytes ||
            (!is_opaque(device) && (uintptr_t)options->workspace % SCRATCH_ALIGNMENT))
            return FAIL(OPDOCK_ERROR_VALUE,
                        "%s: %s needs a workspace of %zu bytes aligned to %d, and got %zu at %p",
                        name, chosen->impl->name, bytes, SCRATCH_ALIGNMENT,
                        options->workspace_bytes, options->workspace);
        call->job.scratch = options->workspace;
        return run(call, chosen);
    }
    const opdock_allocator *allocator = options->allocator;
    if (!allocator->allocate || !allocator->release)
        return FAIL(OPDOCK_ERROR_VALUE, "%s: the allocator lacks allocate or release", name);
    call->job.scratch = allocator->allocate(allocator->user, bytes, options->stream);
    if (!call->job.scratch)
        return FAIL(OPDOCK_ERROR_MEMORY, "%s: the allocator refused %zu bytes", name, bytes);
    opdock_status status = run(call, chosen);
    allocator->release(allocator->user, call->job.scratch, bytes, options->stream);
    return status;
}

static opdock_status run_with_device_scratch(struct call *call, const struct candidate *chosen,
                                             const opdock_device *device, size_t bytes) {
    const opdock_driver *driver = &device->driver->def;
    void *state = device->opened.state;
    void *stream = call->job.stream;
    opdock_status status = driver->scratch_acquire
                               ? driver->scratch_acquire(state, bytes, stream, &call->job.scratch)
                               : driver->allocate(state, bytes, &call->job.scratch);
    if (status != OPDOCK_OK)
        return WRAP_FAILURE(status, "%s: scratch on %s", call->op->def.name, device->info.name);
    status = run(call, chosen);
    opdock_status freed = driver->scratch_release
                              ? driver->scratch_release(state, call->job.scratch, stream)
                              : driver->synchronize(state, stream);
    if (!driver->scratch_release && freed == OPDOCK_OK)
        freed = driver->release(state, call->job.scratch);
    if (status == OPDOCK_OK && freed != OPDOCK_OK)
        return WRAP_FAILURE(freed, "%s: scratch on %s", call->op->def.name, device->info.name);
    return status;
}

/* Falls back to the host if `chosen` is NULL. */
__attribute__((always_inline)) static inline opdock_status
run_chosen(struct call *call, const struct candidate *chosen, opdock_device *device,
           const opdock_options *options, size_t scratch) {
    if (!chosen)
        return fallback_run(call, device, options->stream);
    if (call->empty)
        return OPDOCK_OK;
    intptr_t previous = 0;
    TRY(device_enter(device, &previous));
    opdock_status status = !scratch ? run(call, chosen)
                           : options->workspace || options->allocator
                               ? run_with_host_scratch(call, chosen, device, options, scratch)
                               : run_with_device_scratch(call, chosen, device, scratch);
    device_leave(device, previous);
    return status;
}

/* Each thread has its calls in its own memory, so the address cheaply picks a copy of the
 * counters. */
static inline void count_call(const struct call *call, const struct candidate *chosen) {
    const size_t copy = ((uintptr_t)call >> 20) * 0x9e3779b97f4a7c15U >> (64 - COUNTER_COPY_BITS);
    const size_t index =
        route_index(call) * (call->route->count + 1) + (chosen ? chosen->counter : 0);
    atomic_fetch_add_explicit(&call->table->counters[copy * call->table->copy_stride + index], 1,
                              memory_order_relaxed);
}

/* A call that names its implementation is not recorded, since it has no route to tune. */
__attribute__((noinline)) static opdock_status
run_instrumented(struct call *call, const struct candidate *chosen, opdock_device *device,
                 const opdock_options *options, size_t scratch) {
    const struct plugin *tracer = chosen ? device->registry->tracer : NULL;
    if (device->recorder && chosen && !call->empty && !(call->scope && call->scope->plugin))
        record_call(call, device);
    if (tracer)
        tracer->def.range_begin(chosen->label);
    const opdock_status status = run_chosen(call, chosen, device, options, scratch);
    if (tracer)
        tracer->def.range_end();
    return status;
}

__attribute__((always_inline)) static inline opdock_status
dispatch(struct call *call, opdock_device *device, const opdock_op *op, const opdock_value *args,
         uint32_t count, const opdock_options *options) {
    opdock_options storage;
    size_t scratch = 0;
    options = options_read(options, &storage);
    opdock_status status = call_prepare(call, device, op, args, count, options, RUNNING);
    if (status != OPDOCK_OK)
        return comm_refuse(op, args, count, status);
    const struct candidate *chosen = call_choose(call, &scratch);
    if (!chosen && !call_falls_back(call, device))
        return comm_refuse(op, args, count, call_fail_unrouted(call, device));
    opdock_comm *comm = chosen && chosen->impl == &op->steps ? NULL : call->comm;
    if (comm) /* the steps of a collective begin and end on the communicator themselves */
        TRY(comm_begin(comm, op));
    count_call(call, chosen);
    status = device->instrumented ? run_instrumented(call, chosen, device, options, scratch)
                                  : run_chosen(call, chosen, device, options, scratch);
    return comm ? comm_end(comm, status) : status;
}

opdock_status opdock_call(opdock_device *device, const opdock_op *op, const opdock_value *args,
                          uint32_t count, const opdock_options *options) {
    struct call call;
    call.depth = 0;
    return dispatch(&call, device, op, args, count, options);
}

opdock_status call_run(struct call *call, opdock_device *device, const opdock_op *op,
                       const opdock_value *args, uint32_t count, const opdock_options *options) {
    return dispatch(call, device, op, args, count, options);
}

opdock_status opdock_query(opdock_device *device, const opdock_op *op, const opdock_value *args,
                           uint32_t count, const opdock_options *options, opdock_plan *plan) {
    NEED(plan);
    if (plan->size < offsetof(opdock_plan, outputs) + sizeof plan->outputs)
        return FAIL(OPDOCK_ERROR_VALUE, "opdock_query: set the plan's size to its sizeof");
    struct call call;
    size_t scratch = 0;
    TRY(call_prepare_plan(&call, device, op, args, count, options));
    if (op->def.describe_packed && plan->size < sizeof *plan)
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s: the host predates packed weights", op->def.name);
    const struct candidate *chosen = call_choose_anywhere(&call, &scratch);
    if (!chosen)
        return call.device == device ? call_fail_unrouted(&call, device) : OPDOCK_ERROR_UNSUPPORTED;
    plan->impl = chosen->impl->name;
    plan->scratch_bytes = call.empty ? 0 : scratch;
    plan->output_count = 0;
    for (uint32_t i = 0; i < op->output_count; i++) {
        const opdock_shape *shape = &call.outputs[i];
        memcpy(&plan->outputs[i], shape,
               offsetof(opdock_shape, shape) + (size_t)shape->ndim * sizeof *shape->shape);
        plan->output_count = shape->type == OPDOCK_TYPE_COUNT ? plan->output_count : i + 1;
    }
    if (op->def.describe_packed)
        plan->packed = *call.args[op->outputs[0]].value.as.packed;
    return OPDOCK_OK;
}
