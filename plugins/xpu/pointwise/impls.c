/* The pointwise implementations: "packed" where the layout lets a work-item move 16 bytes at once,
 * "tiled" where it does so with an input transposed, "boxed" for any sizes and alignment, and
 * "strided" for every call. */
#include "launch.h"

#include <stdio.h>

struct impl_data {
    const struct launcher *launcher;
    int32_t priority;
    opdock_pointwise_op op;
};

static const struct launcher *prepare(struct call *call, const opdock_job *job) {
    const struct impl_data *impl = job->data;
    call->job = job;
    opdock_plan_pointwise(&call->plan, job, impl->op);
    opdock_loop_plan(&call->loop, call->plan.arg, call->plan.operands);
    return impl->launcher;
}

/* Boxes take the host microseconds to plan. They gain nothing where all operands have their rows in
 * the same order, unless the rows are short or ragged. */
static int32_t priority(const opdock_job *job) {
    enum { MIN_FOR_BOXES = 1 << 20, MIN_ON_SHORT_ROWS = 1 << 23, LAST = 5 };
    const struct impl_data *impl = job->data;
    struct call call;
    if (prepare(&call, job) != &boxed_launcher)
        return impl->priority;
    const opdock_layout_class layout =
        opdock_pointwise_layout(job, (uint32_t)(call.plan.arg[0] - job->args));
    const int64_t min_count =
        layout == OPDOCK_LAYOUT_SHORT_ROWS ? MIN_ON_SHORT_ROWS : MIN_FOR_BOXES;
    const bool same_order = layout == OPDOCK_LAYOUT_FLAT || layout == OPDOCK_LAYOUT_ROWS;
    return same_order || call.loop.count < min_count ? LAST : impl->priority;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct call call;
    const struct launcher *launcher = prepare(&call, job);
    const char *refusal = arithmetic_refusal(&call);
    *scratch_bytes = 0;
    return refusal || !launcher->accepts ? refusal : launcher->accepts(&call);
}

/* Falls back to "strided", which runs in any work-group size, if the lowered limits are too small
 * for the chosen kernel. */
static opdock_status run_launcher(const opdock_job *job, bool shrunk, const void *user) {
    struct call call;
    const struct launcher *launcher = prepare(&call, job);
    (void)user;
    return (shrunk && launcher->accepts && launcher->accepts(&call) ? &strided_launcher : launcher)
        ->run(&call);
}

static opdock_status run(const opdock_job *job) {
    return run_within_limits(job, NULL, run_launcher, NULL);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct call call;
    const size_t at = prepare(&call, job)->describe(&call, text, capacity);
    const struct variant variant = variant_of(&call, NULL, 0);
    if (at >= capacity || variant.settings[SET_FAMILY] != COMPARE)
        return;
    snprintf(text + at, capacity - at, "; compares %s%s",
             variant.settings[SET_FUSED] ? "a vector at a time" : "an element at a time",
             variant.settings[SET_FAST] ? ", without widening" : "");
}

static size_t draw(const opdock_job *job, char *svg, size_t capacity) {
    struct call call;
    const struct launcher *launcher = prepare(&call, job);
    return launcher->draw ? launcher->draw(&call, svg, capacity) : 0;
}

#define IMPL(kernel, rank, op_name, op_code, family)                                               \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #kernel, .op = (op_name), .kind = "xpu",              \
        .data = &(const struct impl_data){&kernel##_launcher, rank, op_code},                      \
        .priority = priority, .accepts = accepts, .run = run, .describe = describe, .draw = draw,  \
        .types = OPDOCK_BASIC_TYPES | ((op_code) == OPDOCK_COPY ? OPDOCK_FP8_TYPES : 0)            \
    }
#define IMPLS(...)                                                                                 \
    IMPL(packed, 60, __VA_ARGS__), IMPL(tiled, 50, __VA_ARGS__), IMPL(boxed, 40, __VA_ARGS__),     \
        IMPL(strided, 10, __VA_ARGS__),

const opdock_impl *const pointwise_impls[] = {OPDOCK_POINTWISE_OPS(IMPLS)
                                                  OPDOCK_ARITHMETIC_OPS(IMPLS) NULL};
