/* Plans and launches the radix select for topk of long rows: see topk.cl. */
#include "launch.h"
#include "radix.h"

#include "selection_entries_cl.h"
#include "selection_kernel_args_h.h"
#include "selection_radix_cl.h"
#include "selection_radix_sizes_h.h"
#include "selection_run_keys_cl.h"
#include "selection_summary_cl.h"
#include "selection_topk_cl.h"

#include <opdock/positions.h>

static const char *const settings[] = {"WIDTH", "ENTRY", "AXES", "ALIGNED", NULL};
static const char *const sources[] = {selection_kernel_args_h,
                                      selection_entries_cl,
                                      selection_radix_sizes_h,
                                      selection_radix_cl,
                                      selection_run_keys_cl,
                                      selection_topk_cl,
                                      NULL};
static const char *const summary_sources[] = {selection_kernel_args_h, selection_entries_cl,
                                              selection_run_keys_cl, selection_summary_cl, NULL};
static const struct kernel_def summary_def = {"summary", settings, summary_sources, NULL};
static const struct kernel_def def = {"topk", settings, sources, NULL};

struct topk {
    const opdock_job *job;
    opdock_selection plan;
    int32_t group;
    bool sorted;
    bool fits; /* the list holds what must be sorted */
};

static void plan_topk(struct topk *topk, const opdock_job *job) {
    topk->job = job;
    opdock_plan_selection(&topk->plan, job, OPDOCK_TOPK);
    topk->group = radix_group_size(job, topk->plan.length);
    topk->sorted = job->args[OPDOCK_TOPK_SORTED].value.as.i;
    topk->fits =
        !topk->sorted || topk->plan.kept <= SORTED_PER_FOLD * least_of(topk->group, MAX_FOLDS);
}

static int64_t runs_of(const opdock_selection *plan) {
    return divide_up(plan->length, ITEM_ENTRIES);
}

/* Rows take turns at the scratch, if their summaries would take much more than a quarter of x. */
static int64_t rows_at_once(const opdock_selection *plan) {
    enum { SPARE_BYTES = 4 << 20 };
    const int64_t room =
        plan->rows.count * plan->length * opdock_type_size(plan->type) / 4 + SPARE_BYTES;
    const int64_t fitting = room / (runs_of(plan) * (int64_t)sizeof(uint32_t));
    return most_of(least_of(fitting, plan->rows.count), 1);
}

static size_t scratch_for(const opdock_job *job) {
    struct topk topk;
    plan_topk(&topk, job);
    return topk.fits ? (size_t)(rows_at_once(&topk.plan) * runs_of(&topk.plan)) * sizeof(uint32_t)
                     : sort_scratch(job);
}

/* Those of the summary. */
static int32_t small_group(const struct topk *topk) {
    return (int32_t)least_of(topk->group, MAX_FOLDS);
}

static int64_t groups_per_row(const struct topk *topk) {
    return divide_up(runs_of(&topk->plan), small_group(topk));
}

const char *topk_accepts(const opdock_job *job, size_t *scratch_bytes) {
    enum { SHORT_ROW = 2048, ROW_ALONE = 1 << 21, ENOUGH_ROWS = 8, MAX_LENGTH = 1 << 30 };
    struct topk topk;
    plan_topk(&topk, job);
    const opdock_selection *plan = &topk.plan;
    if (opdock_type_size(plan->type) > 4)
        return "its keys have at most 32 bits";
    if (plan->length <= SHORT_ROW || plan->length > MAX_LENGTH)
        return "it takes rows of 2,049 to 2^30 elements";
    if (plan->length > ROW_ALONE && plan->rows.count < ENOUGH_ROWS)
        return "so few and long rows would leave the device idle";
    *scratch_bytes = scratch_for(job);
    return topk.fits ? NULL : "k is too large to sort in local memory";
}

static bool is_aligned(const opdock_selection *plan, const opdock_loop *piece) {
    const int64_t size = opdock_type_size(plan->type);
    uintptr_t starts = (uintptr_t)plan->arg[X]->first + (uintptr_t)piece->offset[X];
    for (int32_t axis = 0; axis < piece->ndim; axis++)
        starts |= (uintptr_t)piece->axes[axis].stride[X];
    return size > 1 && plan->step[X] == size && plan->length % ITEM_ENTRIES == 0 &&
           starts % VECTOR_BYTES == 0;
}

static opdock_status run_piece(const opdock_loop *piece, const void *user) {
    const struct topk *topk = user;
    const opdock_selection *plan = &topk->plan;
    struct sort_args args = sort_args_of(plan, piece);
    args.length = plan->length;
    args.position_bits = (uint32_t)opdock_ceil_log2(plan->length);
    args.sorted = topk->sorted;
    args.runs_per_row = opdock_divisor_of(groups_per_row(topk));
    const struct launch launch = {.variant = {&def,
                                              topk->group,
                                              {opdock_type_size(plan->type), sizeof(uint64_t),
                                               FEW_AXES, is_aligned(plan, piece)}},
                                  .groups = piece->count,
                                  .buffer_count = ROW_OPERANDS + 1,
                                  .written = ~(1U << X),
                                  .buffers = {buffer_of(plan->arg[X]), buffer_of(plan->arg[VALUES]),
                                              buffer_of(plan->arg[INDICES]), topk->job->scratch},
                                  .args = &args,
                                  .args_bytes = offsetof(struct sort_args, axes) +
                                                FEW_AXES * sizeof *args.axes};
    struct launch summary = launch;
    summary.variant.def = &summary_def;
    summary.variant.group_size = small_group(topk);
    summary.groups *= groups_per_row(topk);
    /* If the second kernel allows only smaller groups, the first should not run twice. */
    struct launch trial = launch;
    trial.groups = 0;
    opdock_status status = launch_kernel(topk->job, topk->job->state, &trial);
    if (status == OPDOCK_OK)
        status = launch_kernel(topk->job, topk->job->state, &summary);
    return status == OPDOCK_OK ? launch_kernel(topk->job, topk->job->state, &launch) : status;
}

/* With lowered limits the list may be too short, and then the rows are merged instead. */
static opdock_status run(const opdock_job *job, bool shrunk, const void *user) {
    struct topk topk;
    plan_topk(&topk, job);
    const int64_t most_rows =
        least_of(most_of(MAX_GROUPS / groups_per_row(&topk), 1), rows_at_once(&topk.plan));
    return topk.fits ? run_in_pieces(&topk.plan.rows, FEW_AXES, most_rows, run_piece, &topk)
                     : launch_sort(job, shrunk, user);
}

opdock_status topk_run(const opdock_job *job) {
    return run_within_limits(job, scratch_for, run, NULL);
}
