/* What checking and timing need: an op's test functions, and a device's clock and ceilings. */
#include "call.h"

#include <opdock/sdk/clock.h>

#include <stdlib.h>

#define LACKS(op, what) FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s has no %s", (op)->def.name, what)

opdock_status opdock_fill(const opdock_op *op, uint32_t param, opdock_purpose purpose,
                          uint64_t seed, opdock_type type, void *elements, int64_t count) {
    NEED(op);
    NEED(elements);
    if (param >= op->info.param_count || (uint32_t)type >= OPDOCK_TYPE_COUNT || count < 0)
        return FAIL(OPDOCK_ERROR_VALUE, "opdock_fill: the parameter, type or count is invalid");
    if (!op->def.fill)
        return LACKS(op, "fill, to make inputs with");
    op->def.fill(param, purpose, seed, type, elements, count);
    return OPDOCK_OK;
}

/* A call on host memory, or for a collective those of all its ranks. */
struct ranks {
    uint32_t count;
    struct call *calls;
    const opdock_arg **args;
};

static bool are_alike(const opdock_arg *a, const opdock_arg *b) {
    bool alike = a->type == b->type && a->ndim == b->ndim;
    for (int32_t axis = 0; alike && axis < a->ndim; axis++)
        alike = a->shape[axis] == b->shape[axis];
    return alike;
}

static opdock_status check_alike(const struct call *a, const struct call *b) {
    for (uint32_t i = 0; i < a->job.arg_count; i++)
        if (!are_alike(&a->args[i], &b->args[i]))
            return FAIL(OPDOCK_ERROR_VALUE, "%s: the calls differ in the dtype or shape of %s",
                        a->op->def.name, a->op->params[i].name);
    return OPDOCK_OK;
}

/* Whatever it returns, `ranks` is to be freed. */
static opdock_status ranks_read(struct ranks *ranks, const opdock_op *op, const opdock_value *args,
                                uint32_t count) {
    NEED(op);
    NEED(args);
    const uint32_t each = op->collective ? op->info.param_count : count;
    if (!count || count % each)
        return FAIL(OPDOCK_ERROR_TYPE, "%s takes %u arguments%s, and got %u", op->def.name,
                    op->info.param_count, op->collective ? " for each rank" : "", count);
    ranks->count = count / each;
    ranks->calls = malloc(ranks->count * sizeof *ranks->calls);
    ranks->args = malloc(ranks->count * sizeof *ranks->args);
    if (!ranks->calls || !ranks->args)
        return OUT_OF_MEMORY();
    for (uint32_t rank = 0; rank < ranks->count; rank++) {
        struct call *call = &ranks->calls[rank];
        TRY(call_validate(call, NULL, op, args + (size_t)rank * each, each, RUNNING));
        TRY(check_alike(call, ranks->calls));
        ranks->args[rank] = call->args;
        call->stand_in = (opdock_group){.size = sizeof call->stand_in,
                                        .rank = (int32_t)rank,
                                        .ranks = (int32_t)ranks->count,
                                        .args = ranks->args};
        call->job.group = op->collective ? &call->stand_in : NULL;
    }
    return OPDOCK_OK;
}

static void ranks_free(struct ranks *ranks) {
    free(ranks->calls);
    free(ranks->args);
}

static opdock_status run_reference(const struct call *call) {
    const opdock_op *op = call->op;
    if (!op->def.reference)
        return LACKS(op, "reference");
    opdock_status status = call->empty ? OPDOCK_OK : op->def.reference(&call->job);
    return status == OPDOCK_OK ? status : BLAME(status, "the reference of %s", op->def.name);
}

opdock_status opdock_reference(const opdock_op *op, const opdock_value *args, uint32_t count) {
    struct ranks ranks = {0};
    opdock_status status = ranks_read(&ranks, op, args, count);
    for (uint32_t rank = 0; rank < ranks.count && status == OPDOCK_OK; rank++)
        status = run_reference(&ranks.calls[rank]);
    ranks_free(&ranks);
    return status;
}

static opdock_status verify_outputs(const struct call *right, const struct call *tested) {
    const opdock_op *op = right->op;
    if (!op->def.verify)
        return LACKS(op, "verify, to judge results with");
    TRY(check_alike(right, tested));
    for (const uint8_t *index = op->outputs; index < op->outputs + op->output_count; index++) {
        const opdock_arg *got = &tested->args[*index];
        opdock_status status = got->count ? op->def.verify(&right->job, *index, got) : OPDOCK_OK;
        if (status != OPDOCK_OK && op->collective)
            return BLAME(status, "%s of rank %d", op->params[*index].name, right->stand_in.rank);
        if (status != OPDOCK_OK)
            return BLAME(status, "%s", op->params[*index].name);
    }
    return OPDOCK_OK;
}

opdock_status opdock_verify(const opdock_op *op, const opdock_value *expected,
                            const opdock_value *got, uint32_t count) {
    struct ranks right = {0};
    struct ranks tested = {0};
    opdock_status status = ranks_read(&right, op, expected, count);
    if (status == OPDOCK_OK)
        status = ranks_read(&tested, op, got, count);
    for (uint32_t rank = 0; rank < tested.count && status == OPDOCK_OK; rank++)
        status = verify_outputs(&right.calls[rank], &tested.calls[rank]);
    ranks_free(&right);
    ranks_free(&tested);
    return status;
}

opdock_status opdock_traffic(const opdock_op *op, const opdock_value *args, uint32_t count,
                             uint64_t *read, uint64_t *written) {
    NEED(read);
    NEED(written);
    struct call call;
    TRY(call_validate(&call, NULL, op, args, count, PLANNING));
    *read = *written = 0;
    if (op->def.traffic) {
        op->def.traffic(&call.job, read, written);
        return OPDOCK_OK;
    }
    for (uint32_t i = 0; i < call.job.arg_count; i++) {
        const opdock_arg *arg = &call.args[i];
        uint64_t bytes = arg->count ? (uint64_t)opdock_type_size(arg->type) : 0;
        for (int32_t axis = 0; axis < arg->ndim; axis++)
            bytes *= arg->strides[axis] ? (uint64_t)arg->shape[axis] : 1;
        *(op->params[i].role == OPDOCK_OUTPUT ? written : read) += bytes;
    }
    return OPDOCK_OK;
}

static opdock_status measure_by_clock(opdock_device *device, opdock_work *work, void *user,
                                      double *seconds) {
    double ends[2]; /* of the run that warms up, and of the one that counts */
    for (size_t run = 0; run < COUNT(ends); run++) {
        TRY(work(user, NULL));
        TRY(opdock_synchronize(device, NULL));
        ends[run] = opdock_now();
    }
    *seconds = ends[1] - ends[0];
    return OPDOCK_OK;
}

/* Remembers whether a failure was the work's own, whose message is already whole. */
struct watched_work {
    opdock_work *work;
    void *user;
    opdock_status status;
};

static opdock_status watch(void *user, void *stream) {
    struct watched_work *watched = user;
    watched->status = watched->work(watched->user, stream);
    return watched->status;
}

opdock_status opdock_measure(opdock_device *device, opdock_work *work, void *user,
                             double *seconds) {
    NEED(device);
    NEED(work);
    NEED(seconds);
    if (!device->driver->def.measure)
        return measure_by_clock(device, work, user, seconds);
    struct watched_work watched = {work, user, OPDOCK_OK};
    intptr_t previous = 0;
    TRY(device_enter(device, &previous));
    opdock_status status =
        device->driver->def.measure(device->opened.state, watch, &watched, seconds);
    device_leave(device, previous);
    TRY(watched.status);
    return status == OPDOCK_OK ? status : BLAME(status, "timing on %s", device->info.name);
}

opdock_status opdock_ceiling(opdock_device *device, uint32_t which, void *memory, uint64_t read,
                             uint64_t written, const opdock_options *options) {
    NEED(device);
    if (read || written)
        NEED(memory);
    for (uint32_t i = 0; i <= which; i++)
        if (!device->info.ceilings[i])
            return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s has no ceiling %u", device->info.name, which);
    opdock_options spare;
    int64_t flags[OPDOCK_MAX_FLAGS];
    options = options_read(options, &spare);
    opdock_job job = device_job(device);
    job.state = device->opened.state;
    job.stream = options->stream;
    job.parallel = options->parallel;
    job.flags = job.driver_flags =
        scope_apply(options->scope, device->driver->plugin, device->driver_flags, flags);
    intptr_t previous = 0;
    TRY(device_enter(device, &previous));
    opdock_status status = device->driver->def.ceiling(&job, which, memory, read, written);
    device_leave(device, previous);
    return status == OPDOCK_OK ? status : BLAME(status, "the ceiling of %s", device->info.name);
}
