/* The pointwise implementations: "packed" where the layout lets a thread move 16 bytes at once,
 * "tiled" where it does so with an input transposed, "boxed" for any sizes and alignment,
 * and "strided" for every call. */
#include "launch.h"
#include "plugin.h"

#include <inttypes.h>
#include <stdio.h>

/* Each value is that kernel's default priority. Packed and tiled never both accept a call. */
enum kernel_kind { STRIDED = 10, BOXED = 40, TILED = 50, PACKED = 60 };
enum { LAST = 5, FIRST = 70 };

struct impl_data {
    enum kernel_kind kernel;
    opdock_pointwise_op op;
    kernel_chooser *choose;
};

static enum kernel_kind kernel_kind_of(const opdock_job *job) {
    return ((const struct impl_data *)job->data)->kernel;
}

/* The log2 of the element count from which a kernel is the faster on an H100. Below that, strided
 * finishes before a tile has passed through shared memory, and boxed starts a microsecond later
 * still. Copies gain most from boxed, as the other ops' tiles are longer than their boxes. */
enum { NEVER = 63 };
static const struct size_thresholds {
    int tiled, boxed, boxed_copy; /* faster than strided */
    int first_copy;               /* boxed is fastest, as these shapes fill tiles and packs badly */
} thresholds_by_layout[] = {[OPDOCK_LAYOUT_FLAT] = {0, NEVER, 23, NEVER},
                            [OPDOCK_LAYOUT_ROWS] = {0, NEVER, 23, NEVER},
                            [OPDOCK_LAYOUT_CROSSED] = {20, 22, 22, NEVER},
                            [OPDOCK_LAYOUT_SHORT_ROWS] = {0, 21, 20, 21},
                            [OPDOCK_LAYOUT_SHORT_CROSSED] = {20, 21, 20, 20},
                            [OPDOCK_LAYOUT_FAR_CROSSED] = {0, 20, 19, NEVER},
                            [OPDOCK_LAYOUT_RAGGED_ROWS] = {0, NEVER, 0, 0},
                            [OPDOCK_LAYOUT_RAGGED_CROSSED] = {0, 0, 0, 0}};

static int32_t priority(const opdock_job *job) {
    const struct impl_data *impl = job->data;
    if (impl->kernel == PACKED || impl->kernel == STRIDED)
        return (int32_t)impl->kernel;
    opdock_pointwise plan;
    opdock_plan_pointwise(&plan, job, impl->op);
    const opdock_layout_class layout = opdock_pointwise_layout(job, (uint32_t)plan.operands - 1);
    const bool narrow = opdock_type_size(job->args->type) < 4;
    const bool transposed = job->args->strides[job->args->ndim - 1] != 1;
    const int64_t count = job->args->count;
    /* Narrow elements count half, since more of them share a cache line. */
    const int64_t boxed_count = narrow && transposed ? count / 2 : count;
    struct size_thresholds from = thresholds_by_layout[layout];
    if (narrow && layout == OPDOCK_LAYOUT_RAGGED_ROWS && impl->op != OPDOCK_LERP)
        from.boxed = 0;
    if (impl->kernel == TILED)
        return count >> from.tiled ? TILED : LAST + 1;
    if (impl->op != OPDOCK_COPY)
        return boxed_count >> from.boxed ? BOXED : LAST;
    return boxed_count >> from.first_copy ? FIRST : boxed_count >> from.boxed_copy ? BOXED : LAST;
}

static const char *prepare(const opdock_job *job, struct launch *launch) {
    const struct impl_data *impl = job->data;
    opdock_plan_pointwise(&launch->plan, job, impl->op);
    struct kernels kernels = impl->choose(&launch->plan);
    if (impl->kernel == TILED)
        return launch_plan_tiled(launch, job, &kernels);
    if (impl->kernel == BOXED)
        return launch_plan_boxed(launch, job, &kernels);
    if (impl->kernel == PACKED)
        return launch_plan_packed(launch, &kernels);
    launch_plan_strided(launch, &kernels);
    return NULL;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct launch launch;
    *scratch_bytes = 0;
    return kernel_kind_of(job) == STRIDED ? NULL : prepare(job, &launch);
}

static opdock_status run(const opdock_job *job) {
    struct launch launch;
    prepare(job, &launch);
    if (kernel_kind_of(job) == BOXED)
        return launch_run_boxed(&launch, job);
    return kernel_kind_of(job) == TILED ? launch_run_tiled(&launch, job) : launch_run(&launch, job);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct launch launch;
    prepare(job, &launch);
    int64_t width = launch.loop.axes[0].length;
    if (kernel_kind_of(job) == TILED)
        launch_describe_tiled(&launch, job, text, capacity);
    else if (kernel_kind_of(job) == BOXED)
        launch_describe_boxed(&launch, text, capacity);
    else
        snprintf(text, capacity,
                 "%" PRId64 " x %" PRId64 " elements; %d packs of %d to a thread, in teams of %d; "
                 "%d-bit indices",
                 launch.loop.count / width, width, launch.kernel.packs, launch.kernel.pack,
                 1 << launch.team_log2, launch.index64 ? 64 : 32);
}

static size_t draw(const opdock_job *job, char *svg, size_t capacity) {
    struct launch launch;
    prepare(job, &launch);
    if (kernel_kind_of(job) == TILED)
        return launch_draw_tiled(&launch, job, svg, capacity);
    return kernel_kind_of(job) == BOXED ? launch_draw_boxed(&launch, svg, capacity) : 0;
}

static const char *available(const opdock_job *job) {
    return kernel_kind_of(job) == TILED ? tiled_available(job) : kernels_available(job);
}

#define IMPL(impl_name, kernel, op_name, op_code, family)                                          \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = (impl_name), .op = (op_name), .kind = "cuda",         \
        .data = &(const struct impl_data){kernel, op_code, family##_kernels},                      \
        .available = available, .priority = priority, .accepts = accepts, .run = run,              \
        .describe = describe, .draw = draw,                                                        \
        .types = OPDOCK_BASIC_TYPES | ((op_code) == OPDOCK_COPY ? OPDOCK_FP8_TYPES : 0)            \
    }
#define ROW_IMPLS(...) IMPL("packed", PACKED, __VA_ARGS__), IMPL("strided", STRIDED, __VA_ARGS__),
#define IMPLS(...)                                                                                 \
    ROW_IMPLS(__VA_ARGS__) IMPL("tiled", TILED, __VA_ARGS__), IMPL("boxed", BOXED, __VA_ARGS__),

const opdock_impl *const pointwise_impls[] = {OPDOCK_POINTWISE_OPS(IMPLS)
                                                  OPDOCK_ARITHMETIC_OPS(ROW_IMPLS) NULL};
