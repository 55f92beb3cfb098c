/* What `opdock bench` needs: the bytes and arithmetic of a call, and a device's timer and ceilings.
 */
#include "inspect/inspect.h"

#include <opdock/sdk/clock.h>

opdock_status opdock_traffic(const opdock_op *op, const opdock_value *args, uint32_t count,
                             uint64_t *read, uint64_t *written) {
    NEED(read);
    NEED(written);
    struct call call;
    TRY(call_validate_alone(&call, op, args, count, PLANNING));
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

opdock_status opdock_arithmetic(const opdock_op *op, const opdock_value *args, uint32_t count,
                                uint64_t *operations, opdock_type *type) {
    NEED(operations);
    NEED(type);
    struct call call;
    TRY(call_validate_alone(&call, op, args, count, PLANNING));
    *type = call.type;
    *operations = op->def.arithmetic ? op->def.arithmetic(&call.job, type) : 0;
    return OPDOCK_OK;
}

static opdock_status measure_by_clock(opdock_device *device, opdock_work *work, void *user,
                                      double *seconds) {
    double ends[2]; /* the end times of the warm-up run and the measured run */
    for (size_t run = 0; run < COUNT(ends); run++) {
        TRY(work(user, NULL));
        TRY(opdock_synchronize(device, NULL));
        ends[run] = opdock_now();
    }
    *seconds = ends[1] - ends[0];
    return OPDOCK_OK;
}

/* Remembers whether the work itself failed, since its message then needs no prefix. */
struct tracked_work {
    opdock_work *work;
    void *user;
    opdock_status status;
};

static opdock_status run_tracked(void *user, void *stream) {
    struct tracked_work *tracked = user;
    tracked->status = tracked->work(tracked->user, stream);
    return tracked->status;
}

opdock_status opdock_measure(opdock_device *device, opdock_work *work, void *user,
                             double *seconds) {
    NEED(device);
    NEED(work);
    NEED(seconds);
    if (!device->driver->def.measure)
        return measure_by_clock(device, work, user, seconds);
    struct tracked_work tracked = {work, user, OPDOCK_OK};
    intptr_t previous = 0;
    TRY(device_enter(device, &previous));
    opdock_status status =
        device->driver->def.measure(device->opened.state, run_tracked, &tracked, seconds);
    device_leave(device, previous);
    TRY(tracked.status);
    return status == OPDOCK_OK ? status : WRAP_FAILURE(status, "timing on %s", device->info.name);
}

/* `flags` is room for OPDOCK_MAX_FLAGS values. */
static opdock_job ceiling_job(const opdock_device *device, const opdock_options *options,
                              int64_t *flags) {
    opdock_options storage;
    options = options_read(options, &storage);
    opdock_job job = device_job(device);
    job.state = device->opened.state;
    job.stream = options->stream;
    job.parallel = options->parallel;
    job.flags = job.driver_flags =
        scope_apply(options->scope, device->driver->plugin, device->driver_flags, flags);
    return job;
}

static opdock_status end_ceiling(const opdock_device *device, intptr_t previous,
                                 opdock_status status) {
    device_leave(device, previous);
    return status == OPDOCK_OK ? status
                               : WRAP_FAILURE(status, "the ceiling of %s", device->info.name);
}

opdock_status opdock_ceiling(opdock_device *device, uint32_t which, void *memory, uint64_t read,
                             uint64_t written, const opdock_options *options) {
    NEED(device);
    if (read || written)
        NEED(memory);
    for (uint32_t i = 0; i <= which; i++)
        if (!device->info.ceilings[i])
            return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s has no ceiling %u", device->info.name, which);
    int64_t flags[OPDOCK_MAX_FLAGS];
    const opdock_job job = ceiling_job(device, options, flags);
    intptr_t previous = 0;
    TRY(device_enter(device, &previous));
    return end_ceiling(device, previous,
                       device->driver->def.ceiling(&job, which, memory, read, written));
}

opdock_status opdock_arithmetic_ceiling(opdock_device *device, opdock_type type,
                                        uint64_t operations, const opdock_options *options) {
    NEED(device);
    const opdock_driver *driver = &device->driver->def;
    if (!driver->arithmetic_ceiling || !opdock_type_describe(type))
        return FAIL(OPDOCK_ERROR_UNSUPPORTED, "%s has no such arithmetic ceiling",
                    device->info.name);
    int64_t flags[OPDOCK_MAX_FLAGS];
    const opdock_job job = ceiling_job(device, options, flags);
    intptr_t previous = 0;
    TRY(device_enter(device, &previous));
    return end_ceiling(device, previous, driver->arithmetic_ceiling(&job, type, operations));
}
