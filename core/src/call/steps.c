/* Calls that an implementation makes, and the temporaries that pass between them. An op's steps are
 * such an implementation.
 *
 * The same code runs twice: in `accepts` to plan, and then in `run`. All shares one scratch buffer.
 * Its start serves the implementation and each of its calls in turn, since an opaque buffer cannot
 * be passed on at an offset. The temporaries follow. */
#include "call/call.h"

#include <stdlib.h>

enum { ALIGNMENT = 256 };
static const size_t max_bytes = PTRDIFF_MAX / 4;

static struct call *call_of(struct frame *frame) {
    return (struct call *)((char *)frame - offsetof(struct call, steps.frame));
}

static size_t aligned(size_t bytes) {
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static opdock_status make_temporary(struct frame *frame, opdock_type type, int32_t ndim,
                                    const int64_t *shape, opdock_tensor *tensor) {
    struct call *call = call_of(frame);
    struct steps *steps = &call->steps;
    if (!opdock_type_describe(type) || (uint32_t)ndim > OPDOCK_MAX_RANK)
        return plugin_fail(OPDOCK_ERROR_PLUGIN, "a temporary has no valid type or rank");
    size_t bytes = (size_t)opdock_type_size(type);
    bool overflow = false;
    for (int32_t axis = 0; axis < ndim; axis++)
        overflow |= __builtin_mul_overflow(bytes, shape[axis], &bytes);
    if (overflow || bytes > max_bytes - steps->temporary_bytes) {
        steps->refusal = "its temporaries would be too large to address";
        return plugin_fail(OPDOCK_ERROR_UNSUPPORTED, "%s", steps->refusal);
    }
    const size_t offset = steps->shared_bytes + steps->temporary_bytes;
    steps->temporary_bytes += aligned(bytes);
    if (steps->running && offset + bytes > steps->total_bytes)
        return plugin_fail(OPDOCK_ERROR_PLUGIN, "`run` makes more temporaries than `accepts` did");
    *tensor = (opdock_tensor){.data = steps->running ? call->job.scratch : NULL,
                              .device = call->device->info.place,
                              .ndim = ndim,
                              .dtype = opdock_dtype_of(type),
                              .shape = shape,
                              .byte_offset = steps->running ? offset : 0};
    return OPDOCK_OK;
}

static void list_step(struct call *inner, const struct candidate *chosen, opdock_text *listing,
                      bool on_device) {
    const bool first = !listing->length || listing->bytes[listing->length - 1] == '(';
    opdock_text_add(listing, "%s%s by %s%s", first ? "" : ", ", inner->op->def.name,
                    chosen->impl->name, on_device ? "" : " on the host");
    if (!chosen->impl->def.calls || !on_device)
        return;
    size_t scratch = 0;
    opdock_text_add(listing, " (");
    steps_plan(inner, chosen, &scratch, listing);
    opdock_text_add(listing, ")");
}

static opdock_status plan_step(struct call *call, struct call *inner, const opdock_op *op,
                               const opdock_value *args, uint32_t count,
                               const opdock_options *options) {
    struct steps *steps = &call->steps;
    size_t scratch = 0;
    TRY(call_prepare(inner, call->device, op, args, count, options, PLANNING));
    const struct candidate *chosen = call_choose_anywhere(inner, &scratch);
    if (!chosen) { /* if the op's own steps failed, they know the deeper cause */
        steps->refusal = inner->steps.refusal ? inner->steps.refusal : op->lacking;
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s", steps->refusal);
    }
    if (!inner->empty && scratch > steps->shared_bytes)
        steps->shared_bytes = scratch;
    if (steps->listing)
        list_step(inner, chosen, steps->listing, inner->device == call->device);
    return OPDOCK_OK;
}

/* The inner call is on the heap, so that its kernel has nearly the stack of a direct call. */
static opdock_status make_call(struct frame *frame, uint32_t callee, const opdock_value *args,
                               uint32_t count) {
    struct call *call = call_of(frame);
    struct steps *steps = &call->steps;
    if (callee >= steps->candidate->callee_count)
        return plugin_fail(OPDOCK_ERROR_PLUGIN, "its `calls` has no op %u", callee);
    const opdock_op *op = steps->candidate->callees[callee];
    if (!op || call->depth == OPDOCK_MAX_DEPTH) {
        steps->refusal = op ? "its calls nest too deeply" : "an op that it calls is not loaded";
        return plugin_fail(OPDOCK_ERROR_UNSUPPORTED, "%s", steps->refusal);
    }
    const opdock_options options = {.size = sizeof options,
                                    .stream = call->job.stream,
                                    .scope = call->scope ? call->scope->any_plugin : NULL,
                                    .workspace = steps->running ? call->job.scratch : NULL,
                                    .workspace_bytes = steps->shared_bytes,
                                    .parallel = call->job.parallel};
    struct call *inner = malloc(sizeof *inner);
    if (!inner) {
        steps->refusal = "out of memory";
        return plugin_fail(OPDOCK_ERROR_MEMORY, "%s", steps->refusal);
    }
    inner->depth = call->depth + 1;
    inner->steps.refusal = NULL;
    steps->refusal = "one of its calls is invalid";
    const opdock_status status =
        steps->running ? call_run(inner, (opdock_device *)call->device, op, args, count, &options)
                       : plan_step(call, inner, op, args, count, &options);
    free(inner);
    if (status != OPDOCK_OK)
        return plugin_fail(status, "%s", opdock_last_error());
    steps->refusal = NULL;
    return status;
}

const char *steps_plan(struct call *call, const struct candidate *candidate, size_t *scratch,
                       opdock_text *listing) {
    const struct impl *impl = candidate->impl;
    struct steps *steps = &call->steps;
    *steps = (struct steps){{make_call, make_temporary}, candidate, .listing = listing};
    call->job.frame = &steps->frame;
    const char *refusal = impl->def.accepts ? impl->def.accepts(&call->job, scratch) : NULL;
    if (impl == &call->op->steps && impl->def.run(&call->job) != OPDOCK_OK)
        refusal = steps->refusal ? steps->refusal : "the call has no simpler steps";
    steps->shared_bytes = aligned(*scratch > steps->shared_bytes ? *scratch : steps->shared_bytes);
    *scratch = steps->total_bytes = steps->shared_bytes + steps->temporary_bytes;
    steps->temporary_bytes = 0;
    steps->listing = NULL;
    return refusal;
}
