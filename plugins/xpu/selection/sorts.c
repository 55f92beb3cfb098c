/* Plans and launches topk, the sorts and the partitions. network.cl sorts each row, or each part of
 * it, and merge.cl merges the parts. A partition runs as a full sort.
 *
 * To keep topk's scratch small, a very long row is sorted a segment at a time. Each segment leaves
 * one run, and those runs are merged last. */
#include "launch.h"

#include "selection_entries_cl.h"
#include "selection_kernel_args_h.h"
#include "selection_merge_cl.h"
#include "selection_network_cl.h"

#include <inttypes.h>
#include <stdio.h>

enum { SET_WIDTH, SET_ENTRY, SET_AXES };
/* Bytes of scratch to aim at. topk may also have an eighth of its input. */
enum { SORT_SCRATCH = 192 << 20, TOPK_SCRATCH = 8 << 20 };
static const int64_t max_row_length = (int64_t)1 << 33;

static const char *const settings[] = {"WIDTH", "ENTRY", "AXES", NULL};
static const char *const network_sources[] = {selection_kernel_args_h, selection_entries_cl,
                                              selection_network_cl, NULL};
static const char *const merge_sources[] = {selection_kernel_args_h, selection_entries_cl,
                                            selection_merge_cl, NULL};
static const struct kernel_def network = {"network", settings, network_sources, NULL};
static const struct kernel_def merge = {"merge", settings, merge_sources, NULL};

struct sort {
    const opdock_job *job;
    opdock_selection plan;
    struct variant variant;
    int64_t part, segment; /* elements that the network sorts, and that are merged at once */
    int64_t piece_rows;
};

/* The runs that hold the kept entries of each `span` of `length` elements. */
static struct runs runs_of(const struct sort *sort, int64_t length, int64_t span, int64_t start) {
    const int64_t capacity = least_of(span, sort->plan.kept);
    const int64_t whole = (length - 1) / span;
    const int64_t pitch = whole * capacity + least_of(length - whole * span, capacity);
    return (struct runs){start, whole ? pitch : 0, span, capacity};
}

/* Merges alternate between two areas of scratch. The last merge writes outside them. */
static int64_t entries_to_merge(const struct sort *sort, int64_t length, int64_t span) {
    return runs_of(sort, length, span, 0).pitch + runs_of(sort, length, 2 * span, 0).pitch;
}

static int64_t entries_for_segment(const struct sort *sort) {
    return entries_to_merge(sort, least_of(sort->segment, sort->plan.length), sort->part);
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
    enum { MIN_SHRINK = 16 }; /* halve a segment only while it is this many times its run */
    const opdock_selection *plan = &sort->plan;
    sort->job = job;
    opdock_plan_selection(&sort->plan, job, ((const struct impl_data *)job->data)->op);
    const int32_t entry = entry_bytes_of(plan);
    int32_t group = group_size_from_flag(job, FLAG_SORT_GROUP);
    while (group > 1 && group * (ITEM_ENTRIES + 1) * entry > opdock_opencl_of(job)->local_bytes)
        group /= 2;
    sort->variant = (struct variant){
        &network, group, {[SET_WIDTH] = opdock_type_size(plan->type), [SET_ENTRY] = entry}};
    sort->part = (int64_t)ITEM_ENTRIES
                 << opdock_ceil_log2(least_of(divide_up(plan->length, ITEM_ENTRIES), group));

    const int64_t input = plan->arg[X]->count * opdock_type_size(plan->type);
    const int64_t max_entries =
        (plan->kept < plan->length ? TOPK_SCRATCH + input / 8 : SORT_SCRATCH) / entry;
    sort->segment = sort->part << opdock_ceil_log2(divide_up(plan->length, sort->part));
    while (entries_for_segment(sort) > max_entries && sort->segment / MIN_SHRINK >= plan->kept)
        sort->segment /= 2;
    const int64_t threads = divide_up(plan->length + 1, sort->part) * sort->part / ITEM_ENTRIES;
    const int64_t entries = entries_for_row(sort);
    sort->piece_rows = least_of(plan->rows.count, divide_up(INT32_MAX / 4, threads));
    if (entries)
        sort->piece_rows =
            least_of(sort->piece_rows, entries < max_entries ? max_entries / entries : 1);
}

static size_t scratch_of(const struct sort *sort) {
    return (size_t)(sort->piece_rows * entries_for_row(sort) * sort->variant.settings[SET_ENTRY]);
}

size_t sort_scratch(const opdock_job *job) {
    struct sort sort;
    plan_sort(&sort, job);
    return scratch_of(&sort);
}

const char *sort_accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct sort sort;
    if (job->args->type == OPDOCK_F64 && !has_feature(job, OPDOCK_OPENCL_F64))
        return NO_F64;
    plan_sort(&sort, job);
    if (sort.plan.length > max_row_length)
        return "a row has more than 2^33 elements";
    if (sort.plan.length > sort.part && !((const struct impl_data *)job->data)->merges)
        return "a row does not fit in a group's local memory";
    *scratch_bytes = scratch_of(&sort);
    return NULL;
}

struct sort_args sort_args_of(const opdock_selection *plan, const opdock_loop *piece) {
    const opdock_order order = opdock_order_of(plan->type, plan->descending);
    struct sort_args args = {.kept = plan->kept,
                             .order = {order.sign, order.infinity, order.flip, order.truth},
                             .has_values = plan->arg[OPDOCK_ROW_VALUES] != NULL,
                             .index_bytes = (uint32_t)plan->index_bytes,
                             .ndim = (uint32_t)piece->ndim};
    for (int i = 0; i < ROW_OPERANDS; i++) {
        args.offset[i] = offset_of(plan->arg[i]) + piece->offset[i];
        args.step[i] = plan->step[i];
    }
    for (int32_t axis = 0; axis < piece->ndim; axis++)
        args.axes[axis] = axis_of(&piece->axes[axis]);
    return args;
}

struct passes {
    const struct sort *sort;
    int64_t rows;
    struct sort_args args;
    struct launch launch;
};

/* Launches one pass, which writes runs of `span` elements at `start`. If one run covers the whole
 * segment, it goes where `end` says instead. */
static opdock_status launch_pass(struct passes *passes, const struct kernel_def *def, int64_t span,
                                 int64_t start, struct runs end) {
    struct sort_args *args = &passes->args;
    args->from = args->to;
    args->to = runs_of(passes->sort, args->length, span, start);
    if (span >= args->length) {
        args->to.start = end.start;
        args->to.pitch = end.pitch;
    }
    const int64_t items = divide_up(def == &merge ? args->to.capacity : span, ITEM_ENTRIES);
    args->runs_per_row = opdock_divisor_of(divide_up(args->length, span));
    args->items_per_run = opdock_divisor_of(items);
    args->tasks = (uint32_t)(passes->rows * args->runs_per_row.length);
    passes->launch.variant.def = def;
    passes->launch.groups = divide_up(args->tasks * items, passes->launch.variant.group_size);
    return launch_kernel(passes->sort->job, passes->sort->job->state, &passes->launch);
}

/* Merges the last pass's runs down to one. The second area of scratch directly follows them. */
static opdock_status merge_all(struct passes *passes, struct runs end) {
    const struct sort_args *args = &passes->args;
    int64_t other = args->to.start + passes->rows * args->to.pitch;
    opdock_status status = OPDOCK_OK;
    while (status == OPDOCK_OK && args->to.span < args->length) {
        status = launch_pass(passes, &merge, 2 * args->to.span, other, end);
        other = args->from.start;
    }
    return status;
}

static opdock_status run_piece(const opdock_loop *piece, const void *user) {
    const struct sort *sort = user;
    const opdock_arg *const *tensors = sort->plan.arg;
    const int64_t length = sort->plan.length;
    struct passes passes = {
        .sort = sort, .rows = piece->count, .args = sort_args_of(&sort->plan, piece)};
    struct sort_args *args = &passes.args;
    const int64_t kept_items = divide_up(least_of(sort->plan.kept, sort->part), ITEM_ENTRIES);
    args->slots_log2 = (uint32_t)opdock_ceil_log2(sort->part);
    args->kept_log2 = (uint32_t)(ITEM_ENTRIES_LOG2 + opdock_ceil_log2(kept_items));
    passes.launch = (struct launch){.variant = sort->variant,
                                    .buffer_count = ROW_OPERANDS + 1,
                                    .written = ~(1U << X),
                                    .buffers = {buffer_of(tensors[X]), buffer_of(tensors[VALUES]),
                                                buffer_of(tensors[INDICES]), sort->job->scratch},
                                    .args = args,
                                    .args_bytes = offsetof(struct sort_args, axes) +
                                                  (size_t)axes_for(piece) * sizeof *args->axes};
    passes.launch.variant.settings[SET_AXES] = axes_for(piece);

    const struct runs segments =
        runs_of(sort, length, sort->segment, piece->count * entries_for_segment(sort));
    opdock_status status = OPDOCK_OK;
    if (length > sort->part) { /* check the merge's limits before anything runs */
        passes.launch.variant.def = &merge;
        status = launch_kernel(sort->job, sort->job->state, &passes.launch);
    }
    for (struct runs end = segments; args->base < length && status == OPDOCK_OK;
         end.start += end.capacity) {
        args->length = least_of(sort->segment, length - args->base);
        status = launch_pass(&passes, &network, sort->part, 0, end);
        if (status == OPDOCK_OK)
            status = merge_all(&passes, end);
        args->base += sort->segment;
    }
    args->length = length;
    args->to = segments;
    return status == OPDOCK_OK ? merge_all(&passes, (struct runs){0}) : status;
}

/* With lowered limits, "local" too may have to merge. */
opdock_status launch_sort(const opdock_job *job, bool shrunk, const void *user) {
    struct sort sort;
    (void)shrunk;
    (void)user;
    plan_sort(&sort, job);
    return run_in_pieces(&sort.plan.rows, MAX_AXES, sort.piece_rows, run_piece, &sort);
}

opdock_status sort_run(const opdock_job *job) {
    return run_within_limits(job, sort_scratch, launch_sort, NULL);
}

void sort_describe(const opdock_job *job, char *text, size_t capacity) {
    struct sort sort;
    plan_sort(&sort, job);
    snprintf(text, capacity,
             "the first %" PRId64 " of each %" PRId64 " elements in local memory, then %d merges",
             least_of(sort.part, sort.plan.kept), least_of(sort.part, sort.plan.length),
             opdock_ceil_log2(divide_up(sort.plan.length, sort.part)));
}
