/* The plugin. Of its kernels, those that copy or report progress run; the rest are logged. */
#include "gpus.h"

#include "collective/launch.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool gpus_have(const char *trait) {
    const char *traits = getenv("FAKE_GPUS");
    return traits && strstr(traits, trait);
}

void gpus_log(const char *format, ...) {
    const char *path = getenv("FAKE_GPUS_LOG");
    FILE *file = path ? fopen(path, "ae") : NULL;
    if (!file)
        return;
    va_list args;
    va_start(args, format);
    vfprintf(file, format, args);
    va_end(args);
    fputc('\n', file);
    fclose(file);
}

/* ---- Kernels ---- */

static const char kernels[KERNEL_COUNT];

const void *find_sum_kernel(enum kernel kernel, opdock_type type, bool strided) {
    (void)type, (void)strided;
    return &kernels[kernel];
}

const void *find_norm_kernel(enum kernel kernel, opdock_type type, bool strided) {
    return find_sum_kernel(kernel, type, strided);
}

const void *find_nccl_kernel(enum kernel kernel, opdock_type type, bool strided) {
    return find_sum_kernel(kernel, type, strided);
}

const char *kernels_available(const opdock_job *job) {
    (void)job;
    return NULL;
}

opdock_status start_kernel(const opdock_job *job, const void *kernel, const void *argument,
                           struct grid grid) {
    const struct collective_args *args = argument;
    const size_t bytes = (size_t)args->count * VECTOR_BYTES;
    (void)job;
    if (kernel == &kernels[STAGE_COPY] && args->phase == BEFORE_NCCL)
        memcpy(args->peers.stages[0], args->tensors[X].first, bytes);
    else if (kernel == &kernels[STAGE_COPY])
        memcpy(args->tensors[OUT].first, args->peers.stages[0], bytes);
    else if (kernel == &kernels[PROGRESS] && args->phase != AFTER_GATHER)
        __atomic_fetch_add(&args->peers.host_status->progress, 1, __ATOMIC_RELAXED);
    else if (kernel != &kernels[PROGRESS])
        gpus_log("launch %d %d %d %d %d", args->first_block, (int)grid.blocks, args->blocks,
                 args->parts, args->peers.alone);
    return OPDOCK_OK;
}

/* ---- The device ---- */

static opdock_status count(const opdock_host *host, int32_t *gpus) {
    (void)host;
    *gpus = GPUS;
    return OPDOCK_OK;
}

static opdock_status open_gpu(const opdock_host *host, int32_t index, opdock_opened *opened) {
    static const opdock_cuda natives[GPUS] = {{.size = sizeof *natives,
                                               .ordinal = 0,
                                               .capability = 90,
                                               .multiprocessors = MULTIPROCESSORS},
                                              {.size = sizeof *natives,
                                               .ordinal = 1,
                                               .capability = 90,
                                               .multiprocessors = MULTIPROCESSORS}};
    (void)host;
    opened->native = &natives[index];
    opened->model = "fake";
    return OPDOCK_OK;
}

static opdock_status allocate(void *state, size_t bytes, void **memory) {
    (void)state;
    return cudaMalloc(memory, bytes) == cudaSuccess ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
}

static opdock_status release(void *state, void *memory) {
    (void)state;
    cudaFree(memory);
    return OPDOCK_OK;
}

static opdock_status transfer(void *state, opdock_direction direction, void *memory, size_t offset,
                              void *host, size_t bytes, void *stream) {
    char *there = (char *)memory + offset;
    (void)state, (void)stream;
    memcpy(direction == OPDOCK_TO_DEVICE ? there : host,
           direction == OPDOCK_TO_DEVICE ? host : there, bytes);
    return OPDOCK_OK;
}

static opdock_status synchronize(void *state, void *stream) {
    (void)state, (void)stream;
    return OPDOCK_OK;
}

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_driver driver = {.size = sizeof driver,
                                         .kind = "cuda",
                                         .dlpack_type = OPDOCK_DL_CUDA,
                                         .count = count,
                                         .open = open_gpu,
                                         .allocate = allocate,
                                         .release = release,
                                         .transfer = transfer,
                                         .synchronize = synchronize};
    static const opdock_driver *const drivers[] = {&driver, NULL};
    static char names[FLAG_ROUND_BYTES + 1][8];
    static opdock_flag each[FLAG_ROUND_BYTES + 1];
    static const opdock_flag *flags[FLAG_ROUND_BYTES + 2];
    for (int i = 0; i <= FLAG_ROUND_BYTES; i++) {
        snprintf(names[i], sizeof *names, "flag%d", i);
        each[i] = (opdock_flag){.size = sizeof *each,
                                .name = names[i],
                                .preset = i == FLAG_ROUND_BYTES ? 128 << 10 : 0,
                                .max = 1 << 20};
        flags[i] = &each[i];
    }
    static const opdock_plugin self = {.size = sizeof self,
                                       .abi = OPDOCK_ABI,
                                       .name = "cuda",
                                       .drivers = drivers,
                                       .impls = collective_impls,
                                       .flags = flags};
    (void)host;
    *plugin = &self;
    return OPDOCK_OK;
}
