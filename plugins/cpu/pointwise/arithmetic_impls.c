/* The implementations of add, mul and activate: one for each op and instruction set. */
#include "isa.h"
#include "iteration.h"

struct variant {
    const struct isa *isa;
    arithmetic_chooser *arithmetic;
    activate_chooser *activate; /* NULL unless the op is activate */
    enum arithmetic op;
};

/* Both inputs are converted to the output's dtype. An absent one is the number 1. */
static void plan_operands(opdock_pointwise *plan, const opdock_arg *out, const opdock_arg *a,
                          const opdock_arg *b) {
    /* The iteration asks of `op` only whether it is a copy. */
    *plan = (opdock_pointwise){.operands = 3, .op = OPDOCK_LERP, .arg = {out, a, b}};
    for (int i = 0; i < plan->operands; i++) {
        const opdock_arg *arg = plan->arg[i];
        plan->as[i] = out->type;
        plan->stored[i] = opdock_is_tensor(arg) ? arg->type : out->type;
        if (!opdock_is_tensor(arg))
            plan->bits[i] = opdock_round_number(
                arg->value.tag == OPDOCK_TAG_ABSENT ? opdock_int_value(1) : arg->value, out->type);
    }
}

static row_kernel *make_plan(const opdock_job *job, opdock_pointwise *plan) {
    const struct variant *variant = job->data;
    const opdock_arg *args = job->args;
    if (!variant->activate) {
        plan_operands(plan, &args[OPDOCK_BINARY_OUT], &args[OPDOCK_BINARY_A],
                      &args[OPDOCK_BINARY_B]);
        return variant->arithmetic(variant->op, plan->as[0]);
    }
    plan_operands(plan, &args[OPDOCK_ACTIVATE_OUT], &args[OPDOCK_ACTIVATE_X],
                  &args[OPDOCK_ACTIVATE_TIMES]);
    return variant->activate((opdock_activation)args[OPDOCK_ACTIVATE_ACTIVATION].value.as.i,
                             plan->as[0]);
}

static opdock_status run(const opdock_job *job) {
    opdock_pointwise plan;
    row_kernel *kernel = make_plan(job, &plan);
    return iteration_run(job, &plan, kernel);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    opdock_pointwise plan;
    make_plan(job, &plan);
    iteration_describe(job, &plan, text, capacity);
}

#define IMPL(set, op_name, family, ...)                                                            \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #set, .op = (op_name), .kind = "cpu",                 \
        .data = &(const struct variant){&isa_##set, .family = family##_##set, __VA_ARGS__},        \
        .available = isa_available, .fixed_priority = PRIORITY_##set, .run = run,                  \
        .describe = describe                                                                       \
    }

const opdock_impl *const arithmetic_impls[] = {EACH_ISA(IMPL, "add", arithmetic, .op = ADD),
                                               EACH_ISA(IMPL, "mul", arithmetic, .op = MUL),
                                               EACH_ISA(IMPL, "activate", activate, ), NULL};
