/* The pointwise implementations: one for each op and instruction set. */
#include "isa.h"
#include "iteration.h"
#include "tiles.h"

struct variant {
    const struct isa *isa;
    kernel_chooser *choose;
    opdock_pointwise_op op;
};

static inline row_kernel *make_plan(const opdock_job *job, opdock_pointwise *plan) {
    const struct variant *variant = job->data;
    opdock_plan_pointwise(plan, job, variant->op);
    return variant->choose(plan);
}

/* A copy of few elements takes less time than planning its tiles. */
static inline bool may_reorder(const opdock_pointwise *plan) {
    enum { MIN_COUNT = 512 };
    const opdock_arg *out = plan->arg[OUT];
    const opdock_arg *source = plan->arg[SOURCE];
    return plan->op == OPDOCK_COPY && out->count >= MIN_COUNT &&
           !(out->dense && source->dense && out->count == source->count);
}

/* Not inlined, so that other calls do not pay for its large stack frame. */
static __attribute__((noinline)) opdock_status
run_reordering(const opdock_job *job, const opdock_pointwise *plan, row_kernel *kernel) {
    struct tiles tiles;
    return tiles_plan(&tiles, job, plan) ? tiles_run(&tiles, job)
                                         : iteration_run(job, plan, kernel);
}

static opdock_status run(const opdock_job *job) {
    opdock_pointwise plan;
    row_kernel *kernel = make_plan(job, &plan);
    return may_reorder(&plan) ? run_reordering(job, &plan, kernel)
                              : iteration_run(job, &plan, kernel);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    opdock_pointwise plan;
    make_plan(job, &plan);
    struct tiles tiles;
    if (may_reorder(&plan) && tiles_plan(&tiles, job, &plan))
        tiles_describe(&tiles, text, capacity);
    else
        iteration_describe(job, &plan, text, capacity);
}

#define IMPL(isa, op_name, op_code, family)                                                        \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #isa, .op = (op_name), .kind = "cpu",                 \
        .data = &(const struct variant){&isa_##isa, family##_##isa, op_code},                      \
        .available = isa_available, .fixed_priority = PRIORITY_##isa, .run = run,                  \
        .describe = describe,                                                                      \
        .types = OPDOCK_BASIC_TYPES | ((op_code) == OPDOCK_COPY ? OPDOCK_FP8_TYPES : 0)            \
    }

#define IMPLS(...) EACH_ISA(IMPL, __VA_ARGS__),

const opdock_impl *const pointwise_impls[] = {OPDOCK_POINTWISE_OPS(IMPLS) NULL};
