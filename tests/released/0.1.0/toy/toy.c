#include "toy.h"

#include "heap.h"

#include <stdio.h>

static _Thread_local intptr_t current = -1;
static int32_t ordinals[] = {0, 1};

static opdock_status count(const opdock_host *host, int32_t *devices) {
    (void)host;
    *devices = 2;
    return OPDOCK_OK;
}

static opdock_status open_device(const opdock_host *host, int32_t index, opdock_opened *opened) {
    (void)host;
    opened->native = opened->state = &ordinals[index];
    opened->model = index ? "Toy Z200" : "Toy A100";
    return OPDOCK_OK;
}

static opdock_status enter(void *state, intptr_t *previous) {
    *previous = current;
    current = *(int32_t *)state;
    return OPDOCK_OK;
}

static void leave(void *state, intptr_t previous) {
    (void)state;
    current = previous;
}

/* On the heap, so that a missed `detach` shows as a leak. */
static opdock_status attach(const opdock_host *host, const char *kind, const void *native,
                            void **state) {
    int32_t *ordinal = malloc(sizeof *ordinal);
    if (!ordinal)
        return host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    *ordinal = strcmp(kind, "toy") == 0 ? *(const int32_t *)native : -1;
    *state = ordinal;
    return OPDOCK_OK;
}

static opdock_status infer(const opdock_job *job, opdock_shape *outputs) {
    (void)job;
    outputs[0] = (opdock_shape){OPDOCK_I64, 1, {SEEN_COUNT}};
    outputs[1] = (opdock_shape){OPDOCK_I64, 0, {0}};
    return OPDOCK_OK;
}

static uint32_t classify(const opdock_job *job) {
    return job->args[TOY_X].count >= 100;
}

static void typical(uint32_t class_index, const char *dtype, char *text, size_t capacity) {
    snprintf(text, capacity, "%s[%d]", dtype, class_index ? 1000 : 10);
}

static uint32_t revision(const opdock_job *job) {
    return job->args[TOY_STYLE].value.as.i == 1;
}

static bool is_first(const opdock_job *job) {
    return strcmp(job->data, "first") == 0;
}

static const char *available(const opdock_job *job) {
    return strcmp(job->data, "never") == 0 ? "it needs a unicorn" : NULL;
}

static int32_t priority(const opdock_job *job) {
    return !is_first(job) ? 10 : job->args[TOY_X].count < 100 ? 20 : 5;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    *scratch_bytes = (size_t)job->args[TOY_SCRATCH].value.as.i;
    if (is_first(job))
        return job->args[TOY_X].type == OPDOCK_F64 ? "it has no doubles" : NULL;
    return job->args[TOY_X].type == OPDOCK_BOOL ? "it has no bools" : NULL;
}

static opdock_status run(const opdock_job *job) {
    int64_t *seen = (int64_t *)job->args[TOY_SEEN].first;
    if (job->scratch)
        memset(job->scratch, 1, (size_t)job->args[TOY_SCRATCH].value.as.i);
    seen[SEEN_IMPL] = is_first(job) ? 1 : 2;
    seen[SEEN_LEVEL] = job->flags[0];
    seen[SEEN_STREAM] = (intptr_t)job->stream;
    seen[SEEN_SCRATCH] = (intptr_t)job->scratch;
    seen[SEEN_DEVICE] = *(int32_t *)job->state;
    seen[SEEN_CURRENT] = current;
    *(int64_t *)job->args[TOY_SIZE].first = job->args[TOY_X].count;
    return OPDOCK_OK;
}

static size_t draw(const opdock_job *job, char *svg, size_t capacity) {
    const int count = (int)job->args[TOY_X].count;
    return is_first(job) ? (size_t)snprintf(svg, capacity, "<svg>%d</svg>", count) : 0;
}

#define PARAM(...)                                                                                 \
    &(const opdock_param) {                                                                        \
        .size = sizeof(opdock_param), __VA_ARGS__                                                  \
    }
#define OPTION(type)                                                                               \
    .role = OPDOCK_OPTION, .preset = {.tag = (type)}, .takes = OPDOCK_TAKES(type) | 1
#define FLAG(...)                                                                                  \
    &(const opdock_flag) {                                                                         \
        .size = sizeof(opdock_flag), __VA_ARGS__                                                   \
    }
#define IMPL(impl_name, impl_kind, impl_revision)                                                  \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .revision = (impl_revision), .name = (impl_name),             \
        .op = "toy.probe", .kind = (impl_kind), .data = (impl_name), .available = available,       \
        .priority = priority, .accepts = accepts, .run = run, .draw = draw                         \
    }

static const char *const styles[] = {"plain", "fancy", NULL};
static const opdock_param *const params[] = {
    PARAM(.name = "x", .takes = OPDOCK_TAKES_TENSOR),
    PARAM(.name = "scratch", OPTION(OPDOCK_TAG_INT)),
    PARAM(.name = "style", OPTION(OPDOCK_TAG_ENUM), .choices = styles),
    PARAM(.name = "seen", .role = OPDOCK_OUTPUT, .takes = OPDOCK_TAKES_TENSOR),
    PARAM(.name = "size", .role = OPDOCK_OUTPUT, .takes = OPDOCK_TAKES_TENSOR),
    PARAM(.name = "extra", OPTION(OPDOCK_TAG_INT), .since = 1),
    NULL};
static const opdock_op_def probe = {.size = sizeof probe,
                                    .class_count = 2,
                                    .name = "toy.probe",
                                    .params = params,
                                    .infer = infer,
                                    .classify = classify,
                                    .typical = typical,
                                    .revision = revision};
static const opdock_driver driver = {.size = sizeof driver,
                                     .kind = "toy",
                                     .count = count,
                                     .open = open_device,
                                     .enter = enter,
                                     .leave = leave,
                                     HEAP_FUNCTIONS};
static const opdock_flag *const flags[] = {
    FLAG(.name = "level", .preset = 1, .max = 1000), FLAG(.name = "fast", .type = OPDOCK_FLAG_BOOL),
    FLAG(.name = "style", .type = OPDOCK_FLAG_ENUM, .choices = styles), NULL};
static const opdock_impl *const impls[] = {IMPL("second", "toy", 1), IMPL("first", "toy", 0),
                                           IMPL("never", "toy", 1),  IMPL("first", "cpu", 0),
                                           IMPL("second", "cpu", 1), NULL};
static const opdock_plugin self = {.size = sizeof self,
                                   .abi = OPDOCK_ABI,
                                   .name = "toy",
                                   .drivers = (const opdock_driver *const[]){&driver, NULL},
                                   .ops = (const opdock_op_def *const[]){&probe, NULL},
                                   .impls = impls,
                                   .flags = flags,
                                   .attach = attach,
                                   .detach = free};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    (void)host;
    *plugin = &self;
    return OPDOCK_OK;
}
