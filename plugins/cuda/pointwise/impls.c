/* The pointwise implementations: "packed" where the layout lets a thread move 16 bytes at once,
 * "tiled" where it does so with an input transposed, "boxed" for any sizes and alignment,
 * and "strided" for every call. */
#include "plugin.h"
#include "ways.h"

#include <inttypes.h>
#include <stdio.h>

/* Each with its priority. Packed and tiled never both accept a call. */
enum way { STRIDED = 10, BOXED = 40, TILED = 50, PACKED = 60 };
enum { LAST = 5, FIRST = 70 };

struct variant {
    enum way way;
    opdock_pointwise_op op;
    kernel_chooser *choose;
};

static enum way way_of(const opdock_job *job) {
    return ((const struct variant *)job->data)->way;
}

/* From how many elements, as a power of two, a way pays on an H100. Until then strided has finished
 * before a tile has passed through shared memory, and boxed starts a microsecond later still.
 * Copies gain most from boxed, as the other ops' tiles are longer than their boxes. */
enum { NEVER = 63 };
static const struct turning_points {
    int tiled, boxed, boxed_copy; /* passes strided */
    int first_copy;               /* boxed passes all, as these shapes fill tiles and packs badly */
} by_layout[] = {[OPDOCK_LAYOUT_FLAT] = {0, NEVER, 23, NEVER},
                 [OPDOCK_LAYOUT_ROWS] = {0, NEVER, 23, NEVER},
                 [OPDOCK_LAYOUT_CROSSED] = {20, 22, 22, NEVER},
                 [OPDOCK_LAYOUT_SHORT_ROWS] = {0, 21, 20, 21},
                 [OPDOCK_LAYOUT_SHORT_CROSSED] = {20, 21, 20, 20},
                 [OPDOCK_LAYOUT_FAR_CROSSED] = {0, 20, 19, NEVER},
                 [OPDOCK_LAYOUT_RAGGED_ROWS] = {0, NEVER, 0, 0},
                 [OPDOCK_LAYOUT_RAGGED_CROSSED] = {0, 0, 0, 0}};

static int32_t priority(const opdock_job *job) {
    const struct variant *variant = job->data;
    opdock_pointwise plan;
    opdock_plan_pointwise(&plan, job, variant->op);
    const opdock_layout_class layout = opdock_pointwise_layout(job, (uint32_t)plan.operands - 1);
    const bool narrow = opdock_type_size(job->args->type) < 4;
    const bool crossed = job->args->strides[job->args->ndim - 1] != 1;
    const int64_t count = job->args->count;
    const int64_t for_boxed = narrow && crossed ? count / 2 : count; /* more share a cache line */
    struct turning_points from = by_layout[layout];
    if (narrow && layout == OPDOCK_LAYOUT_RAGGED_ROWS && variant->op != OPDOCK_LERP)
        from.boxed = 0;
    if (variant->way == TILED)
        return count >> from.tiled ? TILED : LAST + 1;
    if (variant->way != BOXED)
        return (int32_t)variant->way;
    if (variant->op != OPDOCK_COPY)
        return for_boxed >> from.boxed ? BOXED : LAST;
    return for_boxed >> from.first_copy ? FIRST : for_boxed >> from.boxed_copy ? BOXED : LAST;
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
