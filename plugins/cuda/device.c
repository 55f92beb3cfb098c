/* The cuda device: a GPU's primary context, its memory, its streams and its graphs. */
#include "plugin.h"

#include <opdock/sdk/fork.h>

#include <cuda.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

struct device {
    opdock_cuda native;
    const opdock_host *host;
    struct cudaDeviceProp properties;
    cudaMemPool_t pool;
    /* These come from the driver API because the runtime API cannot restore "no current context":
     * it would create one on GPU 0. */
    __typeof__(cuCtxGetCurrent) *get_context;
    __typeof__(cuCtxSetCurrent) *set_context;
    CUcontext context;
};

static opdock_status count_devices(const opdock_host *host, int32_t *count) {
    const opdock_status status = opdock_refuse_forked(host, "CUDA");
    return status == OPDOCK_OK ? cuda_status(host, cudaGetDeviceCount(count), "starting CUDA")
                               : status;
}

static opdock_status enter(void *state, intptr_t *previous) {
    const struct device *device = state;
    CUcontext current = NULL;
    if (opdock_refuse_forked(device->host, "CUDA") != OPDOCK_OK)
        return OPDOCK_ERROR_DEVICE;
    CUresult result = device->get_context(&current);
    if (result == CUDA_SUCCESS && current != device->context)
        result = device->set_context(device->context);
    if (result != CUDA_SUCCESS)
        return device->host->fail(OPDOCK_ERROR_DEVICE, "switching context: CUresult %d", result);
    *previous = (intptr_t)current;
    return OPDOCK_OK;
}

/* Restores the previous context. If there was none and this is GPU 0, our context stays current:
 * the runtime would use it anyway, and the next call saves a switch. */
static void leave(void *state, intptr_t previous) {
    const struct device *device = state;
    if (previous != (intptr_t)device->context && (previous || device->native.ordinal))
        device->set_context((CUcontext)previous);
}

static bool load_context_functions(struct device *device) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    void *get = driver ? dlsym(driver, "cuCtxGetCurrent") : NULL;
    void *set = driver ? dlsym(driver, "cuCtxSetCurrent") : NULL;
    memcpy(&device->get_context, &get, sizeof get);
    memcpy(&device->set_context, &set, sizeof set);
    return get && set;
}

/* Sets the thread's capture mode and returns the previous one. A host may open or close a device
 * during graph capture, when only the relaxed mode allows creating or destroying a pool. */
static enum cudaStreamCaptureMode set_capture_mode(enum cudaStreamCaptureMode mode) {
    cudaThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

/* Creates a pool that keeps freed memory. The default pool releases it at each synchronization. */
static cudaError_t create_pool(struct device *device) {
    struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location = {.type = cudaMemLocationTypeDevice, .id = device->native.ordinal}};
    uint64_t release_threshold = UINT64_MAX;
    cudaError_t error = cudaMemPoolCreate(&device->pool, &properties);
    if (error != cudaSuccess)
        return error;
    return cudaMemPoolSetAttribute(device->pool, cudaMemPoolAttrReleaseThreshold,
                                   &release_threshold);
}

static void close_device(void *state) {
    struct device *device = state;
    intptr_t previous = 0;
    if (device->pool && enter(device, &previous) == OPDOCK_OK) {
        enum cudaStreamCaptureMode mode = set_capture_mode(cudaStreamCaptureModeRelaxed);
        cudaMemPoolDestroy(device->pool);
        set_capture_mode(mode);
        leave(device, previous);
    }
    free(device);
}

static cudaError_t create_context(struct device *device) {
    CUcontext previous = NULL;
    device->get_context(&previous);
    cudaError_t error = cudaGetDeviceProperties(&device->properties, device->native.ordinal);
    if (error == cudaSuccess)
        error = cudaSetDevice(device->native.ordinal);
    if (error != cudaSuccess)
        return error;
    device->get_context(&device->context);
    enum cudaStreamCaptureMode mode = set_capture_mode(cudaStreamCaptureModeRelaxed);
    if (device->properties.memoryPoolsSupported)
        error = create_pool(device);
    set_capture_mode(mode);
    leave(device, (intptr_t)previous);
    return error;
}

static opdock_status open_device(const opdock_host *host, int32_t index, opdock_opened *opened) {
    if (opdock_refuse_forked(host, "CUDA") != OPDOCK_OK)
        return OPDOCK_ERROR_DEVICE;
    struct device *device = calloc(1, sizeof *device);
    if (!device)
        return host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    device->host = host;
    device->native = (opdock_cuda){.size = sizeof device->native, .ordinal = index};
    opdock_status status = load_context_functions(device)
                               ? cuda_status(host, create_context(device), "making a context")
                               : host->fail(OPDOCK_ERROR_DEVICE, "libcuda.so.1 is not usable");
    if (status != OPDOCK_OK) {
        close_device(device);
        return status;
    }
    device->native.capability = 10 * device->properties.major + device->properties.minor;
    device->native.multiprocessors = device->properties.multiProcessorCount;
    device->native.shared_bytes = (int32_t)device->properties.sharedMemPerMultiprocessor;
    device->native.warp_size = device->properties.warpSize;
    /* CUDA has no query for these. Its programming guide gives the same values for every compute
     * capability from 5.0 on: one 32-bit bank for each lane. */
    device->native.banks = device->properties.warpSize;
    device->native.bank_bytes = sizeof(uint32_t);
    device->native.vector_bytes = sizeof(uint4);
    opened->state = device;
    opened->native = &device->native;
    opened->model = device->properties.name;
    opened->cache_bytes = (uint64_t)device->properties.l2CacheSize;
    return OPDOCK_OK;
}

static opdock_status status_of(void *state, cudaError_t error, const char *action) {
    return cuda_status(((const struct device *)state)->host, error, action);
}

static opdock_status memory_describe(void *state, opdock_memory_info *info) {
    size_t unused = 0;
    size_t total = 0;
    const cudaError_t error = cudaMemGetInfo(&unused, &total);
    *info = (opdock_memory_info){.total = total, .free = unused, .largest = total};
    return status_of(state, error, "counting memory");
}

static opdock_status allocate(void *state, size_t bytes, void **memory) {
    cudaError_t error = cudaMalloc(memory, bytes);
    if (error != cudaErrorMemoryAllocation)
        return status_of(state, error, "allocating");
    (void)cudaGetLastError();
    return ((const struct device *)state)
        ->host->fail(OPDOCK_ERROR_MEMORY, "cannot allocate %zu bytes", bytes);
}

static opdock_status release(void *state, void *memory) {
    return status_of(state, cudaFree(memory), "freeing");
}

static opdock_status synchronize(void *state, void *stream) {
    return status_of(state, cudaStreamSynchronize(stream), "waiting");
}

static opdock_status transfer(void *state, opdock_direction direction, void *memory, size_t offset,
                              void *host, size_t bytes, void *stream) {
    char *on_device = (char *)memory + offset;
    cudaError_t error =
        direction == OPDOCK_TO_DEVICE
            ? cudaMemcpyAsync(on_device, host, bytes, cudaMemcpyHostToDevice, stream)
            : cudaMemcpyAsync(host, on_device, bytes, cudaMemcpyDeviceToHost, stream);
    return error == cudaSuccess ? synchronize(state, stream) : status_of(state, error, "copying");
}

static opdock_status stream_create(void *state, void **stream) {
    cudaStream_t created = NULL;
    cudaError_t error = cudaStreamCreateWithFlags(&created, cudaStreamNonBlocking);
    *stream = created;
    return status_of(state, error, "making a stream");
}

static opdock_status stream_destroy(void *state, void *stream) {
    return status_of(state, cudaStreamDestroy(stream), "destroying a stream");
}

static opdock_status event_record(void *state, void *stream, void **event) {
    cudaEvent_t created = NULL;
    cudaError_t error = cudaEventCreateWithFlags(&created, cudaEventDisableTiming);
    if (error == cudaSuccess)
        error = cudaEventRecord(created, stream);
    if (error != cudaSuccess && created)
        cudaEventDestroy(created);
    *event = created;
    return status_of(state, error, "recording an event");
}

static opdock_status event_follow(void *state, void *event, void *stream) {
    return status_of(state, cudaStreamWaitEvent(stream, event, 0), "following an event");
}

static opdock_status event_wait(void *state, void *event) {
    return status_of(state, cudaEventSynchronize(event), "waiting");
}

static opdock_status event_destroy(void *state, void *event) {
    return status_of(state, cudaEventDestroy(event), "destroying an event");
}

static opdock_status capture_begin(void *state, void *stream) {
    return status_of(state, cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
                     "beginning a capture");
}

static opdock_status capture_end(void *state, void *stream, void **graph) {
    cudaGraph_t captured = NULL;
    cudaGraphExec_t exec = NULL;
    cudaError_t error = cudaStreamEndCapture(stream, &captured);
    if (error == cudaSuccess) {
        error = cudaGraphInstantiate(&exec, captured, 0);
        cudaGraphDestroy(captured);
    }
    *graph = exec;
    return status_of(state, error, "ending a capture");
}

static opdock_status graph_launch(void *state, void *graph, void *stream) {
    return status_of(state, cudaGraphLaunch(graph, stream), "launching a graph");
}

static opdock_status graph_destroy(void *state, void *graph) {
    return status_of(state, cudaGraphExecDestroy(graph), "destroying a graph");
}

static opdock_status scratch_acquire(void *state, size_t bytes, void *stream, void **memory) {
    const struct device *device = state;
    if (!device->pool)
        return device->host->fail(OPDOCK_ERROR_UNSUPPORTED,
                                  "the GPU has no memory pools; pass a workspace or an allocator");
    return status_of(state, cudaMallocFromPoolAsync(memory, bytes, device->pool, stream),
                     "allocating");
}

static opdock_status scratch_release(void *state, void *memory, void *stream) {
    return status_of(state, cudaFreeAsync(memory, stream), "freeing");
}

static opdock_status measure(void *state, opdock_work *work, void *user, double *seconds) {
    return measure_graph(((const struct device *)state)->host, work, user, seconds);
}

const opdock_driver cuda_driver = {.size = sizeof cuda_driver,
                                   .kind = "cuda",
                                   .dlpack_type = OPDOCK_DL_CUDA,
                                   .count = count_devices,
                                   .open = open_device,
                                   .close = close_device,
                                   .allocate = allocate,
                                   .release = release,
                                   .transfer = transfer,
                                   .synchronize = synchronize,
                                   .enter = enter,
                                   .leave = leave,
                                   .stream_create = stream_create,
                                   .stream_destroy = stream_destroy,
                                   .scratch_acquire = scratch_acquire,
                                   .scratch_release = scratch_release,
                                   .ceilings = ceiling_names,
                                   .ceiling = ceiling_launch,
                                   .arithmetic_ceiling = arithmetic_ceiling_launch,
                                   .measure = measure,
                                   .event_record = event_record,
                                   .event_follow = event_follow,
                                   .event_wait = event_wait,
                                   .event_destroy = event_destroy,
                                   .memory_describe = memory_describe,
                                   .capture_begin = capture_begin,
                                   .capture_end = capture_end,
                                   .graph_launch = graph_launch,
                                   .graph_destroy = graph_destroy};
