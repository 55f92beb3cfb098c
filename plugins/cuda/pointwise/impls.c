/* The pointwise implementations: "packed" where the layout lets a thread move 16 bytes at once,
 * "tiled" where it does so with an input transposed, "boxed" for any sizes and alignment,
 * and "strided" for every call. */
#include "plugin.h"
#include "ways.h"

#include <inttypes.h>
#include <stdio.h>

/* Each with its priority. Packed and tiled never both accept a call. */
enum way { STRIDED = 10, BOXED = 40, TILED = 50, PACKED = 60 };
enum { LAST = 5 };

struct variant {
    enum way way;
    opdock_pointwise_op op;
    kernel_chooser *choose;
};

static enum way way_of(const opdock_job *job) {
    return ((const struct variant *)job->data)->way;
}

/* Boxed takes a microsecond longer to start than the others, and is the one that ragged shapes do
 * not slow down. But the other ops' tiles are longer than their boxes, and with round rows they
 * gain nothing from it. On rows of wide elements, strided keeps up with it until a copy is huge. */
static int32_t boxed_priority(const opdock_job *job, opdock_pointwise_op op) {
    enum { LEAST_COUNT = 1 << 20, HUGE_COUNT = 1 << 23, FIRST = 70 };
    const opdock_arg *first = &job->args[0];
    opdock_pointwise plan;
    opdock_plan_pointwise(&plan, job, op);
    if (first->count < LEAST_COUNT)
        return LAST;
    const bool ragged = opdock_is_ragged(job, (uint32_t)plan.operands - 1);
    if (ragged || first->strides[first->ndim - 1] != 1)
        return ragged && op == OPDOCK_COPY ? FIRST : BOXED;
    const bool gains = first->count >= HUGE_COUNT || opdock_type_size(first->type) < 4;
    return op == OPDOCK_COPY && gains ? BOXED : LAST;
}

/* A tiny call is over before tiles have passed through shared memory. */
static int32_t priority(const opdock_job *job) {
    enum { LEAST_TILED = 1 << 14 };
    const struct variant *variant = job->data;
    if (variant->way == TILED && job->args->count < LEAST_TILED)
        return LAST + 1;
    return variant->way == BOXED ? boxed_priority(job, variant->op) : (int32_t)variant->way;
}

static const char *prepare(const opdock_job *job, struct launch *launch) {
    const struct variant *variant = job->data;
    opdock_plan_pointwise(&launch->plan, job, variant->op);
    struct kernels kernels = variant->choose(&launch->plan);
    if (variant->way == TILED)
        return launch_plan_tiled(launch, job, &kernels);
    if (variant->way == BOXED)
        return launch_plan_boxed(launch, job, &kernels);
    if (variant->way == PACKED)
        return launch_plan_packed(launch, &kernels);
    launch_plan_strided(launch, &kernels);
    return NULL;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct launch launch;
    *scratch_bytes = 0;
    return way_of(job) == STRIDED ? NULL : prepare(job, &launch);
}

static opdock_status run(const opdock_job *job) {
    struct launch launch;
    prepare(job, &launch);
    if (way_of(job) == BOXED)
        return launch_run_boxed(&launch, job);
    return way_of(job) == TILED ? launch_run_tiled(&launch, job) : launch_run(&launch, job);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct launch launch;
    prepare(job, &launch);
    int64_t width = launch.loop.axes[0].length;
    if (way_of(job) == TILED)
        launch_describe_tiled(&launch, job, text, capacity);
    else if (way_of(job) == BOXED)
        launch_describe_boxed(&launch, text, capacity);
    else
        snprintf(text, capacity,
                 "%" PRId64 " x %" PRId64 " elements; %d packs of %d to a thread, in teams of %d; "
                 "%d-bit indices",
                 launch.loop.count / width, width, launch.kernel.packs, launch.kernel.pack,
                 1 << launch.team_log2, launch.far ? 64 : 32);
}

static size_t draw(const opdock_job *job, char *svg, size_t capacity) {
    struct launch launch;
    prepare(job, &launch);
    if (way_of(job) == TILED)
        return launch_draw_tiled(&launch, job, svg, capacity);
    return way_of(job) == BOXED ? launch_draw_boxed(&launch, svg, capacity) : 0;
}

static const char *available(const opdock_job *job) {
    return way_of(job) == TILED ? tiled_available(job) : kernels_available(job);
}

#define IMPL(impl_name, way, op_name, op_code, family)                                             \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = (impl_name), .op = (op_name), .kind = "cuda",         \
        .data = &(const struct variant){way, op_code, family##_kernels}, .available = available,   \
        .priority = priority, .accepts = accepts, .run = run, .describe = describe, .draw = draw   \
    }
#define IMPLS(...)                                                                                 \
    IMPL("packed", PACKED, __VA_ARGS__), IMPL("tiled", TILED, __VA_ARGS__),                        \
        IMPL("boxed", BOXED, __VA_ARGS__), IMPL("strided", STRIDED, __VA_ARGS__),

const opdock_impl *const pointwise_impls[] = {OPDOCK_POINTWISE_OPS(IMPLS) NULL};
