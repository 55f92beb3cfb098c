/* The cpu device: host memory, and calls that finish before they return. */
#include "isa.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

enum { ALIGNMENT = 256, HUGE_PAGE_BYTES = 2 << 20 };

struct device {
    struct cpu_native native;
    const opdock_host *host;
    ceiling_loop *ceiling;
    char model[64];
};

static void identify(struct device *device) {
    snprintf(device->model, sizeof device->model, "unnamed processor");
    device->ceiling = ceiling_portable;
#ifdef __x86_64__
    unsigned words[13] = {0};
    bool f16c = __get_cpuid(1, &words[0], &words[1], &words[2], &words[3]) && (words[2] & bit_F16C);
    if (f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi2")) {
        device->native.exported.features = OPDOCK_CPU_AVX2;
        device->ceiling = ceiling_avx2;
        if (__get_cpuid_count(7, 1, &words[0], &words[1], &words[2], &words[3]) &&
            (words[0] & bit_AVXVNNI))
            device->native.exported.features |= OPDOCK_CPU_AVX_VNNI;
    }
    if (device->native.exported.features && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
        device->native.exported.features |= OPDOCK_CPU_AVX512;
        if (__builtin_cpu_supports("avx512vnni"))
            device->native.exported.features |= OPDOCK_CPU_AVX512_VNNI;
        if (__builtin_cpu_supports("avx512bf16"))
            device->native.exported.features |= OPDOCK_CPU_AVX512_BF16 | amx_features();
        device->ceiling = ceiling_avx512;
    }
    for (unsigned part = 0; part < 3; part++) { /* the brand string */
        unsigned *at = words + (size_t)4 * part;
        if (!__get_cpuid(0x80000002 + part, &at[0], &at[1], &at[2], &at[3]))
            return;
    }
    const char *brand = (const char *)words + strspn((const char *)words, " ");
    int length = (int)strlen(brand);
    while (length && brand[length - 1] == ' ')
        length--;
    /* Virtual machines give several generations one brand string, and profiles are matched by
     * model, so the name includes the instruction set. */
    const uint32_t features = device->native.exported.features;
    snprintf(device->model, sizeof device->model, "%.*s%s", length, brand,
             features & OPDOCK_CPU_AMX_BF16      ? " (avx512, amx)"
             : features & OPDOCK_CPU_AVX512_BF16 ? " (avx512bf16)"
             : features & OPDOCK_CPU_AVX512      ? " (avx512)"
             : features & OPDOCK_CPU_AVX2        ? " (avx2)"
                                                 : "");
#endif
}

static opdock_status count_devices(const opdock_host *host, int32_t *count) {
    (void)host;
    *count = 1;
    return OPDOCK_OK;
}

static opdock_status open_device(const opdock_host *host, int32_t index, opdock_opened *opened) {
    (void)index;
    struct device *device = calloc(1, sizeof *device);
    if (!device)
        return host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    device->host = host;
    device->native.exported = (opdock_cpu){
        .size = sizeof(opdock_cpu), .threads = parallel_threads, .parallel_for = parallel_for};
    device->native.limits = parallel_limits();
    identify(device);
    opened->state = device;
    opened->native = &device->native;
    opened->model = device->model;
    return OPDOCK_OK;
}

static opdock_status memory_describe(void *state, opdock_memory_info *info) {
    (void)state;
    const uint64_t total = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    *info = (opdock_memory_info){.total = total, .free = total, .largest = total};
    return OPDOCK_OK;
}

static opdock_status allocate(void *state, size_t bytes, void **memory) {
    const struct device *device = state;
    bool large = bytes >= (size_t)2 * HUGE_PAGE_BYTES;
    if (posix_memalign(memory, large ? HUGE_PAGE_BYTES : ALIGNMENT, bytes) != 0)
        return device->host->fail(OPDOCK_ERROR_MEMORY, "cannot allocate %zu bytes", bytes);
    if (large)
        madvise(*memory, bytes, MADV_HUGEPAGE); /* only advice, so a refusal does no harm */
    return OPDOCK_OK;
}

static opdock_status release(void *state, void *memory) {
    (void)state;
    free(memory);
    return OPDOCK_OK;
}

static opdock_status transfer(void *state, opdock_direction direction, void *memory, size_t offset,
                              void *host, size_t bytes, void *stream) {
    (void)state, (void)stream;
    if (direction == OPDOCK_TO_DEVICE)
        memmove((char *)memory + offset, host, bytes);
    else
        memmove(host, (char *)memory + offset, bytes);
    return OPDOCK_OK;
}

static opdock_status synchronize(void *state, void *stream) {
    (void)state, (void)stream;
    return OPDOCK_OK;
}

#define BY_STREAMS(how)                                                                            \
    "1 read stream, " how, "2 read streams, " how, "4 read streams, " how, "8 read streams, " how
static const char *const ceilings[] = {BY_STREAMS("cached stores"), BY_STREAMS("streaming stores"),
                                       BY_STREAMS("streaming stores, prefetch"), NULL};
enum { STREAM_CHOICES = 4, CEILING_PREFETCH_BYTES = 1024 };

struct parallel_ceiling {
    ceiling_loop *run;
    struct ceiling whole;
    int64_t tasks;
};

static void run_ceiling_part(void *argument, int64_t index) {
    const struct parallel_ceiling *shared = argument;
    struct ceiling part = shared->whole;
    part.read /= shared->tasks;
    part.written /= shared->tasks;
    part.from += index * part.read * LINE_BYTES;
    part.to += index * part.written * LINE_BYTES;
    shared->run(&part);
}

static opdock_status ceiling(const opdock_job *job, uint32_t which, void *memory, uint64_t read,
                             uint64_t written) {
    const struct device *device = job->state;
    if (!read && !written)
        return OPDOCK_OK;
    struct parallel_ceiling shared = {
        .run = device->ceiling,
        .whole = {.from = memory,
                  .to = (char *)memory + read / LINE_BYTES * LINE_BYTES,
                  .read = (int64_t)(read / LINE_BYTES),
                  .written = (int64_t)(written / LINE_BYTES),
                  .streams = 1 << which % STREAM_CHOICES,
                  .ahead = which >= 2 * STREAM_CHOICES ? CEILING_PREFETCH_BYTES : 0,
                  .stream = which >= STREAM_CHOICES},
        .tasks = tasks_for(job, (int64_t)(read + written))};
    parallel_for(job, shared.tasks, run_ceiling_part, &shared);
    return OPDOCK_OK;
}

const opdock_driver cpu_driver = {.size = sizeof cpu_driver,
                                  .traits = OPDOCK_HOST_MEMORY,
                                  .kind = "cpu",
                                  .dlpack_type = OPDOCK_DL_CPU,
                                  .count = count_devices,
                                  .open = open_device,
                                  .close = free,
                                  .memory_describe = memory_describe,
                                  .allocate = allocate,
                                  .release = release,
                                  .transfer = transfer,
                                  .synchronize = synchronize,
                                  .ceilings = ceilings,
                                  .ceiling = ceiling,
                                  .arithmetic_ceiling = arithmetic_ceiling};
