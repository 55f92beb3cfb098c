/* The selection implementations: one for each op and instruction set. */
#include "selection.h"

#include <inttypes.h>
#include <stdio.h>

struct variant {
    const struct isa *isa;
    opdock_selection_op op;
};

static void make_plan(const opdock_job *job, struct call *call) {
    const struct variant *variant = job->data;
    call_plan(call, job, variant->isa->selection, variant->op);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct call call;
    make_plan(job, &call);
    *scratch_bytes = (size_t)call.scratch_bytes;
    return NULL;
}

static opdock_status run(const opdock_job *job) {
    struct call call;
    make_plan(job, &call);
    call_run(&call);
    return OPDOCK_OK;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct call call;
    make_plan(job, &call);
    snprintf(text, capacity, "%" PRId64 " x %" PRId64 " elements; tasks %s: %" PRId64,
             call.plan.rows.count, call.plan.length,
             call.within_rows ? "in each row" : "over the rows", call.tasks);
}

static const char *accepts_moe(const opdock_job *job, size_t *scratch_bytes) {
    *scratch_bytes = (size_t)moe_scratch_bytes(job, isa_of(job));
    return NULL;
}

static opdock_status run_moe(const opdock_job *job) {
    moe_run(job, isa_of(job));
    return OPDOCK_OK;
}

#define IMPL(isa, op_name, op_code, ...)                                                           \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #isa, .op = (op_name), .kind = "cpu",                 \
        .data = &(const struct variant){&isa_##isa, op_code}, .available = isa_available,          \
        .fixed_priority = PRIORITY_##isa, __VA_ARGS__                                              \
    }
#define ROWS(...) EACH_ISA(IMPL, __VA_ARGS__, .accepts = accepts, .run = run, .describe = describe)

const opdock_impl *const selection_impls[] = {
    ROWS("topk", OPDOCK_TOPK),
    ROWS("partition", OPDOCK_PARTITION),
    ROWS("argpartition", OPDOCK_ARGPARTITION),
    ROWS("sort", OPDOCK_SORT),
    ROWS("argsort", OPDOCK_ARGSORT),
    EACH_ISA(IMPL, "moe_route", OPDOCK_TOPK, .accepts = accepts_moe, .run = run_moe),
    NULL};
