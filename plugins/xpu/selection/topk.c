/* Plans and launches the radix select for topk of long rows: see topk.cl. */
#include "launch.h"
#include "radix.h"

#include "selection_entries_cl.h"
#include "selection_kernel_args_h.h"
#include "selection_levels_cl.h"
#include "selection_radix_cl.h"
#include "selection_radix_sizes_h.h"
#include "selection_summary_cl.h"
#include "selection_topk_cl.h"

#include <opdock/positions.h>

static const char *const settings[] = {"WIDTH", "ENTRY", "AXES", "ALIGNED", "RANKED", NULL};
static const char *const sources[] = {selection_kernel_args_h,
                                      selection_entries_cl,
                                      selection_radix_sizes_h,
                                      selection_radix_cl,
                                      selection_levels_cl,
                                      selection_topk_cl,
                                      NULL};
static const char *const summary_sources[] = {selection_kernel_args_h, selection_entries_cl,
                                              selection_levels_cl, selection_summary_cl, NULL};
static const struct kernel_def summary_def = {"summary", settings, summary_sources, NULL};
static const struct kernel_def def = {"topk", settings, sources, NULL};

struct topk {
    const opdock_job *job;
    opdock_selection plan;
    int32_t group;
    bool ranked; /* the list holds the results */
    bool fits;   /* or else they need not be sorted */
    int32_t top; /* the number of the highest level */
    int64_t beam_runs, row_words;
};

static int64_t length_of_level(const opdock_selection *plan, int32_t level) {
    return divide_up(plan->length, INT64_C(1) << level * ITEM_ENTRIES_LOG2);
}

/* Levels are added until one is short enough for a work-group to read whole. */
static void plan_topk(struct topk *topk, const opdock_job *job) {
    enum { SHORT_LEVEL = 1 << 14 };
    const opdock_selection *plan = &topk->plan;
    *topk = (struct topk){.job = job};
    opdock_plan_selection(&topk->plan, job, OPDOCK_TOPK);
    topk->group = radix_group_size(job, plan->length);
    topk->ranked = plan->kept <= SORTED_PER_FOLD * least_of(topk->group, MAX_FOLDS);
    topk->fits = topk->ranked || !job->args[OPDOCK_TOPK_SORTED].value.as.i;
    int64_t keys = 0;
    while (length_of_level(plan, topk->top) > SHORT_LEVEL &&
           length_of_level(plan, topk->top + 1) >= 2 * plan->kept)
        keys += round_up(length_of_level(plan, ++topk->top), ITEM_ENTRIES);
    topk->beam_runs = topk->top ? round_up(2 * plan->kept + MAX_FOLDS, ITEM_ENTRIES) : 0;
    topk->row_words =
        round_up(keys * opdock_type_size(plan->type), VECTOR_BYTES) / (int64_t)sizeof(uint32_t) +
        least_of(topk->top, 2) * topk->beam_runs;
}

/* Rows take turns at the scratch, if they would take much more than a quarter of x. */
static int64_t rows_at_once(const struct topk *topk) {
    enum { SPARE_BYTES = 4 << 20 };
    const opdock_selection *plan = &topk->plan;
    const int64_t room =
        plan->rows.count * plan->length * opdock_type_size(plan->type) / 4 + SPARE_BYTES;
    const int64_t fitting = room / most_of(topk->row_words * (int64_t)sizeof(uint32_t), 1);
    return most_of(least_of(fitting, plan->rows.count), 1);
}

static size_t scratch_for(const opdock_job *job) {
    struct topk topk;
    plan_topk(&topk, job);
    return topk.fits ? (size_t)(rows_at_once(&topk) * topk.row_words) * sizeof(uint32_t)
                     : sort_scratch(job);
}

/* Those of the summary. */
static int32_t small_group(const struct topk *topk) {
    return (int32_t)least_of(topk->group, MAX_FOLDS);
}

static int64_t groups_per_row(const struct topk *topk, int32_t level) {
    return divide_up(round_up(length_of_level(&topk->plan, level), ITEM_ENTRIES),
                     small_group(topk));
}

const char *topk_accepts(const opdock_job *job, size_t *scratch_bytes) {
    enum { SHORT_ROW = 2048, KEYS_ALONE = 1 << 21, ENOUGH_ROWS = 8, MAX_LENGTH = 1 << 30 };
    struct topk topk;
    plan_topk(&topk, job);
    const opdock_selection *plan = &topk.plan;
    if (opdock_type_size(plan->type) > 4)
        return "its keys have at most 32 bits";
    if (plan->length <= SHORT_ROW || plan->length > MAX_LENGTH)
        return "it takes rows of 2,049 to 2^30 elements";
    if (least_of(plan->length, plan->kept * ITEM_ENTRIES) > KEYS_ALONE &&
        plan->rows.count < ENOUGH_ROWS)
        return "so few rows with so large a k would leave the device idle";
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
    args.beam_runs = (uint32_t)topk->beam_runs;
    args.row_words = (uint32_t)topk->row_words;
    const struct launch launch = {.variant = {&def,
                                              topk->group,
                                              {opdock_type_size(plan->type), sizeof(uint64_t),
                                               FEW_AXES, is_aligned(plan, piece), topk->ranked}},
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
    /* If the last kernel allows only smaller groups, the others should not run twice. */
    struct launch trial = launch;
    trial.groups = 0;
    opdock_status status = launch_kernel(topk->job, topk->job->state, &trial);
    for (int32_t level = 1; level <= topk->top && status == OPDOCK_OK; level++) {
        args.level = (uint32_t)level;
        args.runs_per_row = opdock_divisor_of(groups_per_row(topk, level));
        summary.groups = piece->count * groups_per_row(topk, level);
        status = launch_kernel(topk->job, topk->job->state, &summary);
    }
    return status == OPDOCK_OK ? launch_kernel(topk->job, topk->job->state, &launch) : status;
}

/* With lowered limits the list may be too short, and then the rows are merged instead. */
static opdock_status run(const opdock_job *job, bool shrunk, const void *user) {
    struct topk topk;
    plan_topk(&topk, job);
    const int64_t most_rows =
        least_of(most_of(MAX_GROUPS / groups_per_row(&topk, 1), 1), rows_at_once(&topk));
    return topk.fits ? run_in_pieces(&topk.plan.rows, FEW_AXES, most_rows, run_piece, &topk)
                     : launch_sort(job, shrunk, user);
}

opdock_status topk_run(const opdock_job *job) {
    return run_within_limits(job, scratch_for, run, NULL);
}
