/* The sample implementations: one for each instruction set. Tasks claim one row at a time, since
 * rows differ in their options and so in their cost. */
#include "kernels.h"
#include "tile_ranges.h"

#include <opdock/sdk/sample.h>

#include <float.h>

struct variant {
    const struct isa *isa;
    const struct sample_kernels *kernels;
};

struct plan {
    const opdock_job *job;
    opdock_sample_call call;
    int64_t copy_bytes; /* for a row that is strided or in f64 */
    int64_t tasks, task_bytes;
};

static void make_plan(struct plan *plan, const opdock_job *job) {
    enum { ROW_COST = 4096, PAGE_BYTES = 4096 };
    const opdock_sample_call call = opdock_sample_of(job);
    const struct strided row = strided_row(call.logits, 0);
    const int64_t bytes =
        least_of(call.rows, INT32_MAX / 4) * (4 * (int64_t)call.length + ROW_COST);
    *plan = (struct plan){job, call, .tasks = least_of(tasks_for(job, bytes), call.rows)};
    if (row.type == OPDOCK_F64 || !is_contiguous(row))
        plan->copy_bytes = round_up(4 * (int64_t)call.length, LINE_BYTES);
    plan->task_bytes = plan->copy_bytes + draw_scratch_bytes(call.length) + PAGE_BYTES;
}

static float option_of(const struct plan *plan, const opdock_arg *tensor, float number, int64_t row,
                       float most) {
    if (tensor)
        strided_copy(isa_of(plan->job), contiguous(&number, OPDOCK_F32),
                     strided_from(strided_row(tensor, 0), row), 1);
    return number > most ? most : number > 0 ? number : 0;
}

static struct draw_options options_of(const struct plan *plan, int64_t row) {
    const opdock_sample_call *call = &plan->call;
    const int64_t top_k = call->top_ks ? index_at(call->top_ks, row) : call->top_k;
    return (struct draw_options){
        .uniform = option_of(plan, call->uniform, 0, row, OPDOCK_LARGEST_UNIFORM),
        .temperature = option_of(plan, call->temperatures, call->temperature, row, FLT_MAX),
        .top_p = option_of(plan, call->top_ps, call->top_p, row, 1),
        .min_p = option_of(plan, call->min_ps, call->min_p, row, 1),
        .top_k = top_k > 0 ? least_of(top_k, call->length) : call->length};
}

struct worker {
    const struct plan *plan;
    char *scratch;
};

static void draw_rows(void *argument, int64_t first, int64_t end) {
    const struct worker *worker = argument;
    const struct plan *plan = worker->plan;
    const struct variant *variant = plan->job->data;
    const opdock_sample_call *call = &plan->call;
    for (int64_t row = first; row < end; row++) {
        const struct draw_options options = options_of(plan, row);
        struct strided logits = strided_row(call->logits, row);
        if (plan->copy_bytes) {
            strided_copy(variant->isa, contiguous(worker->scratch, OPDOCK_F32), logits,
                         call->length);
            logits = contiguous(worker->scratch, OPDOCK_F32);
        }
        ((int64_t *)call->out->first)[row * call->out->strides[0]] = draw(
            variant->isa, variant->kernels, (struct logits){logits.at, logits.type, call->length},
            &options, worker->scratch + plan->copy_bytes);
    }
}

/* The scratch starts with the tasks' ranges of rows. */
static void run_task(void *argument, int64_t task) {
    const struct plan *plan = argument;
    struct tile_range *ranges = plan->job->scratch;
    struct worker worker = {plan, (char *)(ranges + plan->tasks) + task * plan->task_bytes};
    claim_tiles(ranges, plan->tasks, task, 1, draw_rows, &worker);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct plan plan;
    make_plan(&plan, job);
    *scratch_bytes = (size_t)plan.tasks * (sizeof(struct tile_range) + (size_t)plan.task_bytes);
    return NULL;
}

static opdock_status run(const opdock_job *job) {
    struct plan plan;
    make_plan(&plan, job);
    share_tiles(job->scratch, plan.tasks, plan.call.rows);
    opdock_cpu_of(job)->parallel_for(job, plan.tasks, run_task, &plan);
    return OPDOCK_OK;
}

#define IMPL(set, op_name)                                                                         \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #set, .op = (op_name), .kind = "cpu",                 \
        .data = &(const struct variant){&isa_##set, &sample_##set}, .available = isa_available,    \
        .fixed_priority = PRIORITY_##set, .accepts = accepts, .run = run                           \
    }

const opdock_impl *const sample_impls[] = {EACH_ISA(IMPL, "sample"), NULL};
