/* The pointwise implementations: one for each op and instruction set. */
#include "plugin.h"
#include "sweep.h"

struct isa {
    uint32_t feature;
    int32_t priority;
    const char *lack;
    converter *convert;
};

struct variant {
    const struct isa *isa;
    row_chooser *choose;
    opdock_pointwise_op op;
};

static const char *available(const opdock_job *job) {
    const struct isa *isa = ((const struct variant *)job->data)->isa;
    return (opdock_cpu_of(job)->features & isa->feature) == isa->feature ? NULL : isa->lack;
}

static int32_t priority(const opdock_job *job) {
    return ((const struct variant *)job->data)->isa->priority;
}

static inline row_kernel *make_plan(const opdock_job *job, opdock_pointwise *plan) {
    const struct variant *variant = job->data;
    opdock_plan_pointwise(plan, job, variant->op);
    return variant->choose(plan);
}

static opdock_status run(const opdock_job *job) {
    opdock_pointwise plan;
    row_kernel *kernel = make_plan(job, &plan);
    sweep_run(job, &plan, kernel, ((const struct variant *)job->data)->isa->convert);
    return OPDOCK_OK;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    opdock_pointwise plan;
    make_plan(job, &plan);
    sweep_describe(job, &plan, text, capacity);
}

#define IMPL(isa, op_name, op_code, family)                                                        \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #isa, .op = (op_name), .kind = "cpu",                 \
        .data = &(const struct variant){&(isa), family##_##isa, op_code}, .available = available,  \
        .priority = priority, .run = run, .describe = describe                                     \
    }

static const struct isa portable = {0, 10, NULL, convert_portable};
#ifdef __x86_64__
static const struct isa avx2 = {OPDOCK_CPU_AVX2, 50, "the processor lacks AVX2, FMA, F16C or BMI2",
                                convert_avx2};
static const struct isa avx512 = {OPDOCK_CPU_AVX512, 60,
                                  "the processor lacks AVX-512 F, BW, DQ or VL", convert_avx512};
#define IMPLS(...) IMPL(avx512, __VA_ARGS__), IMPL(avx2, __VA_ARGS__), IMPL(portable, __VA_ARGS__),
#else
#define IMPLS(...) IMPL(portable, __VA_ARGS__),
#endif

const opdock_impl *const pointwise_impls[] = {OPDOCK_POINTWISE_OPS(IMPLS) NULL};
