/* Launches "radix" and "sort", whose kernels are in radix_select.cu and scatter.cu.
 *
 * Sort makes one pass for each byte of the key. Radix finds the pivot and partitions the row around
 * it in one pass; for a sorted topk, the first k go to scratch and are then sorted. Rows are
 * processed in batches, which bounds the scratch. */
#include "launch.h"

#include <inttypes.h>
#include <stdio.h>

enum { BLOCKS_PER_SM = 3, SELECT_BATCH_ROWS = 256, SORT_BATCH_ELEMENTS = 1 << 25 };

struct layout {
    bool finds_pivot, wide_indices;
    int64_t batch;  /* rows */
    int64_t sorted; /* elements of a row that go through the sort */
    struct pivot_search *searches;
    unsigned long long *counts;
    struct buffer buffers[2];
    size_t scratch_bytes;
};

static void *take_scratch(struct layout *layout, const opdock_job *job, int64_t bytes) {
    const uintptr_t at = (uintptr_t)job->scratch + layout->scratch_bytes;
    layout->scratch_bytes += (size_t)round_up(bytes, 256);
    return (void *)at;
}

/* Returns enough spans per row for one wave of blocks. A sort of large elements gets several waves
 * of shorter spans: concurrent blocks then write near each other, and L2 merges their writes. A
 * span is short enough for 32-bit counts. */
static int64_t max_spans(const opdock_job *job, const struct rows *rows, int64_t batch,
                         int64_t length, bool finding_pivot) {
    const bool large_elements = !finding_pivot && rows->width + (rows->index_bytes ? 4 : 0) >= 8;
    const int64_t waves =
        large_elements && length / TILE > FEW_SPANS ? job->flags[FLAG_SORT_WAVES] : 1;
    const int64_t blocks = waves * opdock_cuda_of(job)->multiprocessors * BLOCKS_PER_SM;
    const int64_t wanted = most_of(blocks / batch, divide_up(length, INT32_MAX - TILE));
    return least_of(least_of(wanted, divide_up(length, TILE)), MAX_SPANS);
}

static struct layout plan_launch(const opdock_job *job, const struct rows *rows) {
    struct layout layout = {.finds_pivot = launcher_of(job) == &launcher_radix,
                            .wide_indices = rows->length > UINT32_MAX - TILE};
    const bool sorts_kept = rows->kth < 0 && !rows->any_order;
    layout.sorted = !layout.finds_pivot ? rows->length : sorts_kept ? rows->kept : 0;
    layout.batch = most_of(1, SORT_BATCH_ELEMENTS / most_of(layout.sorted, 1));
    layout.batch = least_of(
        rows->count, layout.finds_pivot ? least_of(layout.batch, SELECT_BATCH_ROWS) : layout.batch);
    /* Make the batches about equal. */
    layout.batch = divide_up(rows->count, divide_up(rows->count, layout.batch));
    const int64_t spans =
        most_of(max_spans(job, rows, layout.batch, rows->length, layout.finds_pivot),
                max_spans(job, rows, layout.batch, layout.sorted, false));
    if (layout.finds_pivot)
        layout.searches =
            take_scratch(&layout, job, layout.batch * (int64_t)sizeof(struct pivot_search));
    if (spans > 1)
        layout.counts = take_scratch(&layout, job, layout.batch * (spans + 1) * SORT_DIGITS * 8);
    const int64_t elements = layout.batch * layout.sorted;
    const int64_t index_bytes = !rows->index_bytes ? 0 : layout.wide_indices ? 8 : 4;
    for (int i = 0; i < 2 && i < rows->width - 1 + layout.finds_pivot; i++) {
        layout.buffers[i].values = take_scratch(&layout, job, elements * rows->width);
        layout.buffers[i].indices = take_scratch(&layout, job, elements * index_bytes);
        layout.buffers[i].pitch = layout.sorted;
    }
    return layout;
}

static const char *accepts(const opdock_job *job, const struct rows *rows, size_t *scratch_bytes) {
    if (rows->length > INT64_C(1) << 40)
        return "a row has more than 2^40 elements";
    *scratch_bytes = plan_launch(job, rows).scratch_bytes;
    return NULL;
}

static void set_spans(const opdock_job *job, const struct layout *layout, struct radix_args *args,
                      int64_t length) {
    args->length = length;
    args->span = round_up(
        divide_up(length, max_spans(job, &args->rows, layout->batch, length, args->searches)),
        TILE);
    args->spans = (uint32_t)divide_up(length, args->span);
}

static opdock_status launch(const opdock_job *job, const void *kernel,
                            const struct radix_args *args, int64_t blocks_per_row) {
    const struct grid grid = {args->rows.count * blocks_per_row, SPAN_THREADS, 0};
    return start_kernel(job, kernel, args, grid);
}

static opdock_status scatter_pass(const opdock_job *job, const struct layout *layout,
                                  const struct radix_args *args) {
    const int width = args->rows.width;
    opdock_status status = OPDOCK_OK;
    if (args->spans > 1)
        status = launch(job, count_kernel(width), args, args->spans);
    if (args->spans > FEW_SPANS && status == OPDOCK_OK)
        status = launch(job, scan_kernel(), args, SORT_DIGITS);
    if (status == OPDOCK_OK)
        status = launch(job, scatter_kernel(width, layout->wide_indices), args, args->spans);
    return status;
}

static opdock_status find_pivots(const opdock_job *job, struct radix_args *args) {
    const size_t bytes = (size_t)args->rows.count * sizeof *args->searches;
    opdock_status status =
        cuda_status(job->host, cudaMemsetAsync(args->searches, 0, bytes, job->stream), "clearing");
    for (args->shift = 8 * (uint32_t)args->rows.width; args->shift && status == OPDOCK_OK;) {
        args->bits = args->shift < SELECT_BITS ? args->shift : SELECT_BITS;
        args->shift -= args->bits;
        status = launch(job, radix_select_kernel(args->rows.width), args, args->spans);
    }
    return status;
}

static opdock_status run_batch(const opdock_job *job, const struct layout *layout,
                               struct radix_args args) {
    static const struct buffer operands;
    opdock_status status = OPDOCK_OK;
    int next = 0;
    args.searches = layout->searches;
    set_spans(job, layout, &args, args.rows.length);
    if (layout->finds_pivot) {
        args.to = layout->sorted ? layout->buffers[next++] : operands;
        status = find_pivots(job, &args);
        if (status == OPDOCK_OK)
            status = scatter_pass(job, layout, &args);
        if (!layout->sorted)
            return status;
        args.searches = NULL;
        set_spans(job, layout, &args, layout->sorted);
    }
    args.as_keys = !args.rows.at[OPDOCK_ROW_VALUES];
    for (int left = args.rows.width; left && status == OPDOCK_OK; left--) { /* bytes of the key */
        args.from = args.to;
        args.to = left > 1 ? layout->buffers[next++ % 2] : operands;
        args.shift = (uint32_t)(args.rows.width - left) * SORT_BITS;
        args.halved = args.as_keys && 2 * (left - 1) == args.rows.width;
        status = scatter_pass(job, layout, &args);
        if (args.as_keys)
            args.rows.order = (struct order){0, AS_INTEGER};
        if (args.halved)
            args.rows.width /= 2;
    }
    return status;
}

static opdock_status run(const opdock_job *job, const struct rows *rows) {
    const struct layout layout = plan_launch(job, rows);
    struct radix_args args = {.rows = *rows, .counts = layout.counts};
    opdock_status status = OPDOCK_OK;
    for (; args.rows.first < rows->count && status == OPDOCK_OK; args.rows.first += layout.batch) {
        args.rows.count = least_of(layout.batch, rows->count - args.rows.first);
        status = run_batch(job, &layout, args);
    }
    return status;
}

static void describe(const opdock_job *job, const struct rows *rows, char *text, size_t capacity) {
    const struct layout layout = plan_launch(job, rows);
    struct pivot_search any;
    struct radix_args args = {.rows = *rows, .searches = layout.finds_pivot ? &any : NULL};
    set_spans(job, &layout, &args, rows->length);
    snprintf(text, capacity, "rows at a time: %" PRId64 "; blocks to a row: %u", layout.batch,
             args.spans);
}

const struct launcher launcher_radix = {LAUNCHER_RADIX, accepts, run, describe};
const struct launcher launcher_sort = {LAUNCHER_SORT, accepts, run, describe};
