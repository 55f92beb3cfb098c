/* topk, the sorts and the partitions: network.cl sorts each row, or each part of it, and merge.cl
 * joins the parts. A partition is a whole sort.
 *
 * To keep topk's scratch small, a very long row goes a segment at a time. Each leaves one run, and
 * those are merged last. */
#include "ways.h"

#include "selection_entries_cl.h"
#include "selection_merge_cl.h"
#include "selection_network_cl.h"
#include "selection_work_h.h"

#include <inttypes.h>
#include <stdio.h>

enum { SET_WIDTH, SET_ENTRY, SET_AXES };
/* Bytes of scratch to aim at. topk may also have an eighth of its input. */
enum { SORT_SCRATCH = 192 << 20, TOPK_SCRATCH = 8 << 20 };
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
    int64_t part, segment; /* elements: what the network takes, and what is merged at once */
    int64_t piece_rows;
};

/* What is kept of each `span` among `length` elements. */
static struct runs runs_of(const struct sort *sort, int64_t length, int64_t span, int64_t start) {
    const int64_t capacity = least(span, sort->plan.kept);
    const int64_t whole = (length - 1) / span;
    const int64_t pitch = whole * capacity + least(length - whole * span, capacity);
    return (struct runs){start, whole ? pitch : 0, span, capacity};
}

/* Merges go back and forth between two areas. The last writes elsewhere. */
static int64_t entries_to_merge(const struct sort *sort, int64_t length, int64_t span) {
    return runs_of(sort, length, span, 0).pitch + runs_of(sort, length, 2 * span, 0).pitch;
}

static int64_t entries_for_segment(const struct sort *sort) {
    return entries_to_merge(sort, least(sort->segment, sort->plan.length), sort->part);
}

static int64_t entries_for_row(const struct sort *sort) {
    return entries_for_segment(sort) + entries_to_merge(sort, sort->plan.length, sort->segment);
}

static int32_t entry_bytes_of(const opdock_selection *plan) {
    int32_t half = opdock_type_size(plan->type) < 2 ? 2 : opdock_type_size(plan->type);
    while (half < 8 && plan->length > (int64_t)1 << 8 * half)
        half *= 2;
    return 2 * half;
}

static void plan_sort(struct sort *sort, const opdock_job *job) {
    enum { LEAST_SHRINK = 16 }; /* from a segment to its run, for it to be worth halving */
    const opdock_selection *plan = &sort->plan;
    sort->job = job;
    opdock_plan_selection(&sort->plan, job, ((const struct offer *)job->data)->op);
    const int32_t entry = entry_bytes_of(plan);
    int32_t group = group_size_by(job, FLAG_SORT_GROUP);
    while (group > 1 && group * (SHARE + 1) * entry > opdock_opencl_of(job)->local_bytes)
        group /= 2;
    sort->variant = (struct variant){
        &network, group, {[SET_WIDTH] = opdock_type_size(plan->type), [SET_ENTRY] = entry}};
    sort->part = (int64_t)SHARE << opdock_ceil_log2(least(divide_up(plan->length, SHARE), group));

    const int64_t input = plan->arg[X]->count * opdock_type_size(plan->type);
    const int64_t room =
        (plan->kept < plan->length ? TOPK_SCRATCH + input / 8 : SORT_SCRATCH) / entry;
    sort->segment = sort->part << opdock_ceil_log2(divide_up(plan->length, sort->part));
    while (entries_for_segment(sort) > room && sort->segment / LEAST_SHRINK >= plan->kept)
        sort->segment /= 2;
    const int64_t threads = divide_up(plan->length + 1, sort->part) * sort->part / SHARE;
    const int64_t entries = entries_for_row(sort);
    sort->piece_rows = least(plan->rows.count, divide_up(INT32_MAX / 4, threads));
    if (entries)
        sort->piece_rows = least(sort->piece_rows, entries < room ? room / entries : 1);
}

static size_t scratch_of(const struct sort *sort) {
    return (size_t)(sort->piece_rows * entries_for_row(sort) * sort->variant.settings[SET_ENTRY]);
}

static size_t scratch_for(const opdock_job *job) {
    struct sort sort;
    plan_sort(&sort, job);
    return scratch_of(&sort);
}

const char *sort_accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct sort sort;
    if (job->args->type == OPDOCK_F64 && !has_feature(job, OPDOCK_OPENCL_F64))
        return NO_F64;
    plan_sort(&sort, job);
    if (sort.plan.length > longest_row)
        return "a row has more than 2^33 elements";
    if (sort.plan.length > sort.part && !((const struct offer *)job->data)->merges)
        return "a row does not fit in a group's local memory";
    *scratch_bytes = scratch_of(&sort);
    return NULL;
}

static struct sort_work work_of(const struct sort *sort, const opdock_loop *piece) {
    const opdock_selection *plan = &sort->plan;
    const opdock_order order = opdock_order_of(plan->type, plan->descending);
    const int64_t kept_shares = divide_up(least(plan->kept, sort->part), SHARE);
    struct sort_work all = {.kept = plan->kept,
                            .order = {order.sign, order.infinity, order.flip, order.truth},
                            .has_values = plan->arg[OPDOCK_ROW_VALUES] != NULL,
                            .index_bytes = (uint32_t)plan->index_bytes,
                            .ndim = (uint32_t)piece->ndim,
                            .slots_log2 = (uint32_t)opdock_ceil_log2(sort->part),
                            .kept_log2 = (uint32_t)(SHARE_LOG2 + opdock_ceil_log2(kept_shares))};
    for (int i = 0; i < ROW_OPERANDS; i++) {
        all.offset[i] = offset_of(plan->arg[i]) + piece->offset[i];
        all.step[i] = plan->step[i];
    }
    for (int32_t axis = 0; axis < piece->ndim; axis++)
        all.axes[axis] = axis_of(&piece->axes[axis]);
    return all;
}

struct passes {
    const struct sort *sort;
    int64_t rows;
    struct sort_work all;
    struct launch launch;
};

/* Makes runs of `span` elements at `start`; or if one covers them all, puts that where `end` says.
 */
static opdock_status pass(struct passes *passes, const struct recipe *recipe, int64_t span,
                          int64_t start, struct runs end) {
    struct sort_work *all = &passes->all;
    all->from = all->to;
    all->to = runs_of(passes->sort, all->length, span, start);
    if (span >= all->length) {
        all->to.start = end.start;
        all->to.pitch = end.pitch;
    }
    const int64_t shares = divide_up(recipe == &merge ? all->to.capacity : span, SHARE);
    all->runs_in_row = opdock_divisor_of(divide_up(all->length, span));
    all->shares_in_run = opdock_divisor_of(shares);
    all->tasks = (uint32_t)(passes->rows * all->runs_in_row.length);
    passes->launch.variant.recipe = recipe;
    passes->launch.groups = divide_up(all->tasks * shares, passes->launch.variant.group_size);
    return launch_kernel(passes->sort->job, passes->sort->job->state, &passes->launch);
}

/* From the runs that were made last, with the second area straight after those. */
static opdock_status merge_all(struct passes *passes, struct runs end) {
    const struct sort_work *all = &passes->all;
    int64_t other = all->to.start + passes->rows * all->to.pitch;
    opdock_status status = OPDOCK_OK;
    while (status == OPDOCK_OK && all->to.span < all->length) {
        status = pass(passes, &merge, 2 * all->to.span, other, end);
        other = all->from.start;
    }
    return status;
}

static opdock_status run_piece(const opdock_loop *piece, const void *user) {
    const struct sort *sort = user;
    const opdock_arg *const *args = sort->plan.arg;
    const int64_t length = sort->plan.length;
    struct passes passes = {.sort = sort, .rows = piece->count, .all = work_of(sort, piece)};
    struct sort_work *all = &passes.all;
    passes.launch = (struct launch){.variant = sort->variant,
                                    .buffer_count = ROW_OPERANDS + 1,
                                    .written = ~(1U << X),
                                    .buffers = {buffer_of(args[X]), buffer_of(args[VALUES]),
                                                buffer_of(args[INDICES]), sort->job->scratch},
                                    .work = all,
                                    .work_bytes = offsetof(struct sort_work, axes) +
                                                  (size_t)axes_for(piece) * sizeof *all->axes};
    passes.launch.variant.settings[SET_AXES] = axes_for(piece);

    const struct runs segments =
        runs_of(sort, length, sort->segment, piece->count * entries_for_segment(sort));
    opdock_status status = OPDOCK_OK;
    if (length > sort->part) { /* or the network might run in vain */
        passes.launch.variant.recipe = &merge;
        status = launch_kernel(sort->job, sort->job->state, &passes.launch);
    }
    for (struct runs end = segments; all->base < length && status == OPDOCK_OK;
         end.start += end.capacity) {
        all->length = least(sort->segment, length - all->base);
        status = pass(&passes, &network, sort->part, 0, end);
        if (status == OPDOCK_OK)
            status = merge_all(&passes, end);
        all->base += sort->segment;
    }
    all->length = length;
    all->to = segments;
    return status == OPDOCK_OK ? merge_all(&passes, (struct runs){0}) : status;
}

/* In smaller groups, "local" too may have to merge. */
static opdock_status run(const opdock_job *job, bool shrunk, const void *user) {
    struct sort sort;
    (void)shrunk;
    (void)user;
    plan_sort(&sort, job);
    return run_in_pieces(&sort.plan.rows, sort.piece_rows, run_piece, &sort);
}

opdock_status sort_run(const opdock_job *job) {
    return run_fitted(job, scratch_for, run, NULL);
}

void sort_describe(const opdock_job *job, char *text, size_t capacity) {
    struct sort sort;
    plan_sort(&sort, job);
    snprintf(text, capacity,
             "the first %" PRId64 " of each %" PRId64 " elements in local memory, then %d merges",
             least(sort.part, sort.plan.kept), least(sort.part, sort.plan.length),
             opdock_ceil_log2(divide_up(sort.plan.length, sort.part)));
}
