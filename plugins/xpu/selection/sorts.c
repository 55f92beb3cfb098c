/* topk, the sorts and the partitions: network.cl sorts each row, or each part of it, and merge.cl
 * joins the parts. A partition is a whole sort. */
#include "ways.h"

#include "selection_entries_cl.h"
#include "selection_merge_cl.h"
#include "selection_network_cl.h"
#include "selection_work_h.h"

#include <inttypes.h>
#include <stdio.h>

enum { SET_WIDTH, SET_ENTRY, SET_AXES };
enum { PIECE_ENTRIES = 1 << 24 }; /* in scratch, unless one row has more */
static const int64_t longest_row = (int64_t)1 << 33;

static const char *const settings[] = {"WIDTH", "ENTRY", "AXES", NULL};
static const char *const network_texts[] = {selection_work_h, selection_entries_cl,
                                            selection_network_cl, NULL};
static const char *const merge_texts[] = {selection_work_h, selection_entries_cl,
                                          selection_merge_cl, NULL};
static const struct recipe network = {"network", settings, network_texts, NULL};
static const struct recipe merge = {"merge", settings, merge_texts, NULL};

struct sort {
    const opdock_job *job;
    opdock_selection plan;
    struct variant variant;
    int32_t slots_log2;
    struct runs first; /* what the network makes */
    int64_t piece_rows;
};

static struct runs runs_of(const opdock_selection *plan, int64_t span, int64_t start) {
    const int64_t capacity = least(span, plan->kept);
    const int64_t whole = (plan->length - 1) / span;
    const int64_t pitch = whole * capacity + least(plan->length - whole * span, capacity);
    return (struct runs){start, whole ? pitch : 0, span, capacity};
}

static int32_t entry_bytes_of(const opdock_selection *plan) {
    int32_t half = opdock_type_size(plan->type) < 2 ? 2 : opdock_type_size(plan->type);
    while (half < 8 && plan->length > (int64_t)1 << 8 * half)
        half *= 2;
    return 2 * half;
}

static void plan_sort(struct sort *sort, const opdock_job *job) {
    const opdock_selection *plan = &sort->plan;
    sort->job = job;
    opdock_plan_selection(&sort->plan, job, ((const struct offer *)job->data)->op);
    const int32_t entry = entry_bytes_of(plan);
    int32_t group = group_size_by(job, FLAG_SORT_GROUP);
    while (group > 1 && group * (SHARE + 1) * entry > opdock_opencl_of(job)->local_bytes)
        group /= 2;
    sort->variant = (struct variant){
        &network, group, {[SET_WIDTH] = opdock_type_size(plan->type), [SET_ENTRY] = entry}};
    sort->slots_log2 = SHARE_LOG2 + opdock_ceil_log2(least(divide_up(plan->length, SHARE), group));
    sort->first = runs_of(plan, (int64_t)1 << sort->slots_log2, 0);
    const int64_t threads =
        divide_up(plan->length + 1, sort->first.span) * sort->first.span / SHARE;
    sort->piece_rows =
        least(least(plan->rows.count, divide_up(INT32_MAX / 4, threads)),
              sort->first.pitch ? divide_up(PIECE_ENTRIES, sort->first.pitch) : INT32_MAX);
}

/* Merges go back and forth between two halves of scratch. The last writes the outputs. */
static int64_t scratch_entries(const struct sort *sort) {
    const struct runs second = runs_of(&sort->plan, 2 * sort->first.span, 0);
    return sort->piece_rows * (sort->first.pitch + second.pitch);
}

const char *sort_accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct sort sort;
    if (job->args->type == OPDOCK_F64 && !has_feature(job, OPDOCK_OPENCL_F64))
        return NO_F64;
    plan_sort(&sort, job);
    if (sort.plan.length > longest_row)
        return "a row has more than 2^33 elements";
    if (sort.plan.length > sort.first.span && !((const struct offer *)job->data)->merges)
        return "a row does not fit in a group's local memory";
    *scratch_bytes = (size_t)(scratch_entries(&sort) * sort.variant.settings[SET_ENTRY]);
    return NULL;
}

static struct sort_work work_of(const struct sort *sort, const opdock_loop *piece) {
    const opdock_selection *plan = &sort->plan;
    const opdock_order order = opdock_order_of(plan->type, plan->descending);
    const int32_t kept_log2 = SHARE_LOG2 + opdock_ceil_log2(divide_up(sort->first.capacity, SHARE));
    struct sort_work all = {.length = plan->length,
                            .kept = plan->kept,
                            .order = {order.sign, order.infinity, order.flip, order.truth},
                            .to = sort->first,
                            .has_values = plan->arg[OPDOCK_ROW_VALUES] != NULL,
                            .index_bytes = (uint32_t)plan->index_bytes,
                            .ndim = (uint32_t)piece->ndim,
                            .slots_log2 = (uint32_t)sort->slots_log2,
                            .kept_log2 = (uint32_t)kept_log2};
    for (int i = 0; i < ROW_OPERANDS; i++) {
        all.offset[i] = offset_of(plan->arg[i]) + piece->offset[i];
        all.step[i] = plan->step[i];
    }
    for (int32_t axis = 0; axis < piece->ndim; axis++)
        all.axes[axis] = axis_of(&piece->axes[axis]);
    return all;
}

static opdock_status run_piece(const opdock_loop *piece, const void *user) {
    const struct sort *sort = user;
    const opdock_arg *const *args = sort->plan.arg;
    struct sort_work all = work_of(sort, piece);
    struct launch launch = {.variant = sort->variant,
                            .buffer_count = ROW_OPERANDS + 1,
                            .written = ~(1U << X),
                            .buffers = {buffer_of(args[X]), buffer_of(args[VALUES]),
                                        buffer_of(args[INDICES]), sort->job->scratch},
                            .work = &all,
                            .work_bytes = offsetof(struct sort_work, axes) +
                                          (size_t)axes_for(piece) * sizeof *all.axes};
    launch.variant.settings[SET_AXES] = axes_for(piece);
    for (int64_t shares = sort->first.span / SHARE;; shares = divide_up(all.to.capacity, SHARE)) {
        all.runs_in_row = opdock_divisor_of(divide_up(all.length, all.to.span));
        all.shares_in_run = opdock_divisor_of(shares);
        all.tasks = (uint32_t)(piece->count * all.runs_in_row.length);
        launch.groups = divide_up(all.tasks * shares, launch.variant.group_size);
        const opdock_status status = launch_kernel(sort->job, sort->job->state, &launch);
        if (status != OPDOCK_OK || !all.to.pitch)
            return status;
        launch.variant.recipe = &merge;
        all.from = all.to;
        all.to = runs_of(&sort->plan, 2 * all.from.span,
                         all.from.start ? 0 : sort->piece_rows * sort->first.pitch);
    }
}

opdock_status sort_run(const opdock_job *job) {
    struct sort sort;
    plan_sort(&sort, job);
    return run_in_pieces(&sort.plan.rows, sort.piece_rows, run_piece, &sort);
}

void sort_describe(const opdock_job *job, char *text, size_t capacity) {
    struct sort sort;
    plan_sort(&sort, job);
    snprintf(text, capacity,
             "the first %" PRId64 " of each %" PRId64 " elements in local memory, then %d merges",
             sort.first.capacity, least(sort.first.span, sort.plan.length),
             opdock_ceil_log2(divide_up(sort.plan.length, sort.first.span)));
}
