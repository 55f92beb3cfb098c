/* The xpu device: a context of one OpenCL device, its buffers, queues and events. */
#include "plugin.h"

#include <opdock/sdk/fork.h>

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

/* A scratch buffer that a call has released. Only later work on the same queue may reuse it. */
struct spare {
    cl_command_queue queue;
    cl_mem buffer;
};

struct device {
    opdock_opencl native;
    const opdock_host *host;
    char *model;
    uint64_t max_buffer_bytes;
    struct kernel_cache *ceilings;
    pthread_mutex_t lock; /* guards `spare` */
    struct spare spare;
};

static opdock_status status_of(void *state, cl_int error, const char *doing) {
    return opencl_status(((const struct device *)state)->host, error, doing);
}

static cl_command_queue queue_of(void *state, void *stream) {
    return stream ? stream : ((const struct device *)state)->native.queue;
}

cl_int enforce_queue_order(cl_command_queue queue) {
    cl_command_queue_properties properties = 0;
    const cl_int error =
        clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
    return properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE
               ? clEnqueueBarrierWithWaitList(queue, 0, NULL, NULL)
               : error;
}

size_t buffer_bytes(cl_mem buffer) {
    size_t bytes = 0;
    if (buffer)
        clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    return bytes;
}

opdock_status fill_buffer(const opdock_job *job, cl_mem buffer, int64_t offset, int64_t bytes,
                          uint8_t value) {
    cl_command_queue queue = opdock_opencl_queue(job);
    cl_int error = enforce_queue_order(queue);
    if (error == CL_SUCCESS && bytes)
        error = clEnqueueFillBuffer(queue, buffer, &value, sizeof value, (size_t)offset,
                                    (size_t)bytes, 0, NULL, NULL);
    if (error == CL_SUCCESS)
        error = enforce_queue_order(queue);
    return opencl_status(job->host, error, "filling a buffer");
}

opdock_status read_buffer(const opdock_job *job, cl_mem buffer, size_t bytes, void *host) {
    cl_command_queue queue = opdock_opencl_queue(job);
    cl_int error = enforce_queue_order(queue);
    if (error == CL_SUCCESS)
        error = clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, bytes, host, 0, NULL, NULL);
    return opencl_status(job->host, error, "reading a buffer");
}

/* OpenCL has no current device, so this only refuses a forked child. */
static opdock_status enter(void *state, intptr_t *previous) {
    *previous = 0;
    return opdock_refuse_forked(((const struct device *)state)->host, "OpenCL");
}

static void leave(void *state, intptr_t previous) {
    (void)state, (void)previous;
}

static void drop_spare(struct spare spare) {
    if (!spare.buffer)
        return;
    clReleaseMemObject(spare.buffer);
    clReleaseCommandQueue(spare.queue);
}

static void close_device(void *state) {
    struct device *device = state;
    if (opdock_refuse_forked(device->host, "OpenCL") == OPDOCK_OK) {
        if (device->native.queue) {
            clFinish(device->native.queue);
            clReleaseCommandQueue(device->native.queue);
        }
        drop_spare(device->spare);
        kernel_cache_destroy(device->ceilings);
        if (device->native.context)
            clReleaseContext(device->native.context);
    }
    pthread_mutex_destroy(&device->lock);
    free(device->model);
    free(device);
}

static opdock_status stream_create(void *state, void **stream) {
    const opdock_opencl *native = &((const struct device *)state)->native;
    cl_int error = CL_SUCCESS;
    *stream = clCreateCommandQueue(native->context, native->device, 0, &error);
    return status_of(state, error, "making a queue");
}

static opdock_status create_context(struct device *device) {
    opdock_opencl *native = &device->native;
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                                (cl_context_properties)native->platform, 0};
    opdock_text model = {0};
    cl_int error = CL_SUCCESS;
    void *queue = NULL;
    add_device_text(&model, native->device, CL_DEVICE_NAME);
    device->model = opdock_text_take(&model);
    device->max_buffer_bytes = device_number(native->device, CL_DEVICE_MAX_MEM_ALLOC_SIZE);
    native->context = clCreateContext(properties, 1, &native->device, NULL, NULL, &error);
    opdock_status status = status_of(device, error, "making a context");
    if (status == OPDOCK_OK)
        status = stream_create(device, &queue);
    native->queue = queue;
    return status == OPDOCK_OK ? kernel_cache_create(device->host, &device->ceilings) : status;
}

/* GPU drivers report the size of a first-level cache, so assume a large last-level cache. */
static uint64_t cache_bytes_of(cl_device_id device) {
    enum { LARGE_CACHE = 64 << 20 };
    const uint64_t reported = device_number(device, CL_DEVICE_GLOBAL_MEM_CACHE_SIZE);
    if (device_number(device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU)
        return 0;
    return reported > LARGE_CACHE ? reported : LARGE_CACHE;
}

static opdock_status open_device(const opdock_host *host, int32_t index, opdock_opened *opened) {
    struct device *device = calloc(1, sizeof *device);
    if (!device)
        return host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    device->host = host;
    pthread_mutex_init(&device->lock, NULL);
    opdock_status status = find_device(host, index, &device->native);
    if (status == OPDOCK_OK)
        status = create_context(device);
    if (status != OPDOCK_OK) {
        close_device(device);
        return status;
    }
    *opened = (opdock_opened){opened->size, device, &device->native, device->model,
                              cache_bytes_of(device->native.device)};
    return OPDOCK_OK;
}

static opdock_status memory_describe(void *state, opdock_memory_info *info) {
    const struct device *device = state;
    const uint64_t total = device_number(device->native.device, CL_DEVICE_GLOBAL_MEM_SIZE);
    *info =
        (opdock_memory_info){.total = total, .free = total, .largest = device->max_buffer_bytes};
    return OPDOCK_OK;
}

static opdock_status allocate_in(struct device *device, cl_context context, size_t bytes,
                                 void **memory) {
    cl_int error = CL_SUCCESS;
    if (bytes > device->max_buffer_bytes)
        return device->host->fail(OPDOCK_ERROR_MEMORY,
                                  "cannot allocate %zu bytes: the device's limit for one buffer is "
                                  "%" PRIu64,
                                  bytes, device->max_buffer_bytes);
    *memory = clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, NULL, &error);
    return status_of(device, error, "allocating");
}

static opdock_status allocate(void *state, size_t bytes, void **memory) {
    return allocate_in(state, ((struct device *)state)->native.context, bytes, memory);
}

/* OpenCL keeps the buffer until the queued work that uses it has run. */
static opdock_status release(void *state, void *memory) {
    return status_of(state, clReleaseMemObject(memory), "freeing");
}

/* Finds where a buffer or sub-buffer lies. Buffers over host memory share one address space. */
static bool find_span(cl_mem buffer, opdock_span *span) {
    cl_mem parent = NULL;
    cl_mem_flags flags = 0;
    void *on_host = NULL;
    size_t origin = 0;
    if (clGetMemObjectInfo(buffer, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof(cl_mem), &parent, NULL))
        return false;
    if (parent)
        clGetMemObjectInfo(buffer, CL_MEM_OFFSET, sizeof origin, &origin, NULL);
    cl_mem root = parent ? parent : buffer;
    clGetMemObjectInfo(root, CL_MEM_FLAGS, sizeof flags, &flags, NULL);
    if (flags & CL_MEM_USE_HOST_PTR)
        clGetMemObjectInfo(root, CL_MEM_HOST_PTR, sizeof on_host, &on_host, NULL);
    *span = (opdock_span){on_host ? NULL : root, (uintptr_t)on_host + origin, buffer_bytes(buffer)};
    return true;
}

bool same_first_element(const opdock_arg *a, const opdock_arg *b) {
    opdock_span spans[2];
    return buffer_of(a) && buffer_of(b) && a->count && b->count && a->first == b->first &&
           find_span(buffer_of(a), &spans[0]) && find_span(buffer_of(b), &spans[1]) &&
           spans[0].space == spans[1].space;
}

static opdock_status locate(void *state, void *memory, opdock_span *span) {
    const opdock_host *host = ((const struct device *)state)->host;
    const opdock_status status = opdock_refuse_forked(host, "OpenCL");
    return status != OPDOCK_OK || find_span(memory, span)
               ? status
               : host->fail(OPDOCK_ERROR_VALUE, "its data is no cl_mem");
}

static opdock_status transfer(void *state, opdock_direction direction, void *memory, size_t offset,
                              void *host, size_t bytes, void *stream) {
    cl_command_queue queue = queue_of(state, stream);
    const size_t size = buffer_bytes(memory);
    if (offset > size || bytes > size - offset)
        return ((struct device *)state)
            ->host->fail(OPDOCK_ERROR_VALUE, "cannot copy %zu bytes at %zu in a buffer of %zu",
                         bytes, offset, size);
    cl_int error = enforce_queue_order(queue);
    if (error == CL_SUCCESS && direction == OPDOCK_TO_HOST)
        error = clEnqueueReadBuffer(queue, memory, CL_TRUE, offset, bytes, host, 0, NULL, NULL);
    if (error == CL_SUCCESS && direction == OPDOCK_TO_DEVICE) {
        /* A blocking write only waits until `host` has been read, and other queues need the data to
         * have arrived. */
        error = clEnqueueWriteBuffer(queue, memory, CL_FALSE, offset, bytes, host, 0, NULL, NULL);
        error = error == CL_SUCCESS ? clFinish(queue) : error;
    }
    return status_of(state, error, "copying");
}

static opdock_status synchronize(void *state, void *stream) {
    return status_of(state, clFinish(queue_of(state, stream)), "waiting");
}

static opdock_status stream_destroy(void *state, void *stream) {
    return status_of(state, clReleaseCommandQueue(stream), "destroying a queue");
}

/* Flushes the queue, since another queue may wait for the event only after that. */
static opdock_status event_record(void *state, void *stream, void **event) {
    cl_event marker = NULL;
    cl_int error = clEnqueueMarkerWithWaitList(queue_of(state, stream), 0, NULL, &marker);
    if (error == CL_SUCCESS)
        error = clFlush(queue_of(state, stream));
    if (error != CL_SUCCESS && marker)
        clReleaseEvent(marker);
    *event = marker;
    return status_of(state, error, "recording an event");
}

static opdock_status event_follow(void *state, void *event, void *stream) {
    const cl_int error =
        clEnqueueBarrierWithWaitList(queue_of(state, stream), 1, &(cl_event){event}, NULL);
    return status_of(state, error, "following an event");
}

static opdock_status event_wait(void *state, void *event) {
    return status_of(state, clWaitForEvents(1, &(cl_event){event}), "waiting");
}

static opdock_status event_destroy(void *state, void *event) {
    return status_of(state, clReleaseEvent(event), "destroying an event");
}

static struct spare swap_spare(struct device *device, struct spare given) {
    pthread_mutex_lock(&device->lock);
    const struct spare taken = device->spare;
    device->spare = given;
    pthread_mutex_unlock(&device->lock);
    return taken;
}

static opdock_status scratch_acquire(void *state, size_t bytes, void *stream, void **memory) {
    cl_command_queue queue = queue_of(state, stream);
    const struct spare spare = swap_spare(state, (struct spare){0});
    if (spare.queue == queue && buffer_bytes(spare.buffer) >= bytes) {
        clReleaseCommandQueue(queue);
        *memory = spare.buffer;
        return OPDOCK_OK;
    }
    drop_spare(spare);
    cl_context context = NULL;
    const cl_int error =
        clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    return error == CL_SUCCESS ? allocate_in(state, context, bytes, memory)
                               : status_of(state, error, "reading the queue");
}

static opdock_status scratch_release(void *state, void *memory, void *stream) {
    cl_command_queue queue = queue_of(state, stream);
    clRetainCommandQueue(queue);
    drop_spare(swap_spare(state, (struct spare){queue, memory}));
    return OPDOCK_OK;
}

static opdock_status ceiling(const opdock_job *job, uint32_t which, void *memory, uint64_t read,
                             uint64_t written) {
    const struct device *device = job->state;
    return ceiling_launch(job, device->ceilings, which, memory, read + written);
}

static opdock_status arithmetic_ceiling(const opdock_job *job, opdock_type type,
                                        uint64_t operations) {
    const struct device *device = job->state;
    return arithmetic_ceiling_launch(job, device->ceilings, type, operations);
}

const opdock_driver xpu_driver = {.size = sizeof xpu_driver,
                                  .traits = OPDOCK_OPAQUE_BUFFERS,
                                  .kind = "xpu",
                                  .dlpack_type = OPDOCK_DL_OPENCL,
                                  .count = count_devices,
                                  .open = open_device,
                                  .close = close_device,
                                  .enter = enter,
                                  .leave = leave,
                                  .memory_describe = memory_describe,
                                  .allocate = allocate,
                                  .release = release,
                                  .locate = locate,
                                  .transfer = transfer,
                                  .scratch_acquire = scratch_acquire,
                                  .scratch_release = scratch_release,
                                  .stream_create = stream_create,
                                  .stream_destroy = stream_destroy,
                                  .synchronize = synchronize,
                                  .event_record = event_record,
                                  .event_follow = event_follow,
                                  .event_wait = event_wait,
                                  .event_destroy = event_destroy,
                                  .ceilings = ceiling_names,
                                  .ceiling = ceiling,
                                  .arithmetic_ceiling = arithmetic_ceiling};
