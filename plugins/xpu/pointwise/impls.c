/* The pointwise implementations: "packed" where the layout lets a work-item move 16 bytes at once,
 * "tiled" where it does so with an input transposed, "boxed" for any sizes and alignment, and
 * "strided" for every call. */
#include "ways.h"

#include <stdio.h>

struct offer {
    const struct way *way;
    int32_t priority;
    opdock_pointwise_op op;
};

static const struct way *prepare(struct call *call, const opdock_job *job) {
    const struct offer *offer = job->data;
    call->job = job;
    opdock_plan_pointwise(&call->plan, job, offer->op);
    opdock_loop_plan(&call->loop, call->plan.arg, call->plan.operands);
    return offer->way;
}

/* Boxes take the host microseconds to plan, and gain nothing on rows that lie alike in all operands
 * unless those are short or ragged. */
static int32_t priority(const opdock_job *job) {
    enum { FEWEST_FOR_BOXES = 1 << 20, FEWEST_ON_SHORT_ROWS = 1 << 23, LAST = 5 };
    const struct offer *offer = job->data;
    struct call call;
    if (prepare(&call, job) != &way_boxed)
        return offer->priority;
    const opdock_layout_class layout =
        opdock_pointwise_layout(job, (uint32_t)call.plan.operands - 1);
    const int64_t fewest =
        layout == OPDOCK_LAYOUT_SHORT_ROWS ? FEWEST_ON_SHORT_ROWS : FEWEST_FOR_BOXES;
    const bool alike = layout == OPDOCK_LAYOUT_FLAT || layout == OPDOCK_LAYOUT_ROWS;
    return alike || call.loop.count < fewest ? LAST : offer->priority;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct call call;
    const struct way *way = prepare(&call, job);
    const char *refusal = arithmetic_refusal(&call);
    *scratch_bytes = 0;
    return refusal || !way->accepts ? refusal : way->accepts(&call);
}

/* Tiles and boxes need groups of some size, and "strided" takes any. */
static opdock_status run_way(const opdock_job *job, bool shrunk, const void *user) {
    struct call call;
    const struct way *way = prepare(&call, job);
    (void)user;
    return (shrunk && way->accepts && way->accepts(&call) ? &way_strided : way)->run(&call);
}

static opdock_status run(const opdock_job *job) {
    return run_fitted(job, NULL, run_way, NULL);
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
    const struct way *way = prepare(&call, job);
    return way->draw ? way->draw(&call, svg, capacity) : 0;
}

#define IMPL(way, rank, op_name, op_code, family)                                                  \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #way, .op = (op_name), .kind = "xpu",                 \
        .data = &(const struct offer){&way_##way, rank, op_code}, .priority = priority,            \
        .accepts = accepts, .run = run, .describe = describe, .draw = draw                         \
    }
#define IMPLS(...)                                                                                 \
    IMPL(packed, 60, __VA_ARGS__), IMPL(tiled, 50, __VA_ARGS__), IMPL(boxed, 40, __VA_ARGS__),     \
        IMPL(strided, 10, __VA_ARGS__),

const opdock_impl *const pointwise_impls[] = {OPDOCK_POINTWISE_OPS(IMPLS) NULL};
