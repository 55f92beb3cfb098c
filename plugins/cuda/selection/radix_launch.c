/* "radix" and "sort": see seek.cu and scatter.cu.
 *
 * Sort makes a pass for each byte of the key. Radix seeks the pivot and moves the row to its two
 * sides in one pass; for topk, the first k of that go to scratch and are then sorted. Rows are
 * taken in batches, which bounds the scratch. */
#include "ways.h"

#include <inttypes.h>
#include <stdio.h>

enum { RESIDENT_BLOCKS = 3, SEEK_BATCH = 256, SORT_BATCH_ELEMENTS = 1 << 25 };

struct layout {
    bool seeks, wide_indices;
    int64_t batch;  /* rows */
    int64_t sorted; /* elements of a row that go through the sort */
    struct seek *seeks_at;
    unsigned long long *counts;
    struct buffer buffers[2];
    size_t scratch_bytes;
};

static void *take(struct layout *layout, const opdock_job *job, int64_t bytes) {
    const uintptr_t at = (uintptr_t)job->scratch + layout->scratch_bytes;
    layout->scratch_bytes += (size_t)round_up(bytes, 256);
    return (void *)at;
}

/* One wave of blocks, or shorter spans where a sort moves much: blocks that run together then write
 * beside each other, and L2 can gather their lines. A span's counts have 32 bits. */
static int64_t most_spans(const opdock_job *job, const struct rows *rows, int64_t batch,
                          int64_t length, bool seeking) {
    const bool heavy = !seeking && rows->width + (rows->index_bytes ? 4 : 0) >= 8;
    const int64_t waves = heavy && length / TILE > FEW_SPANS ? job->flags[FLAG_SORT_WAVES] : 1;
    const int64_t blocks = waves * opdock_cuda_of(job)->multiprocessors * RESIDENT_BLOCKS;
    const int64_t wanted = most_of(blocks / batch, divide_up(length, INT32_MAX - TILE));
    return least_of(least_of(wanted, divide_up(length, TILE)), MOST_SPANS);
}

static struct layout lay_out(const opdock_job *job, const struct rows *rows) {
    struct layout layout = {.seeks = way_of(job) == &way_radix,
                            .wide_indices = rows->length > UINT32_MAX - TILE};
    layout.sorted = !layout.seeks ? rows->length : rows->kth < 0 ? rows->kept : 0;
    layout.batch = most_of(1, SORT_BATCH_ELEMENTS / most_of(layout.sorted, 1));
    layout.batch =
        least_of(rows->count, layout.seeks ? least_of(layout.batch, SEEK_BATCH) : layout.batch);
    layout.batch = divide_up(rows->count, divide_up(rows->count, layout.batch)); /* even ones */
    const int64_t spans = most_of(most_spans(job, rows, layout.batch, rows->length, layout.seeks),
                                  most_spans(job, rows, layout.batch, layout.sorted, false));
    if (layout.seeks)
        layout.seeks_at = take(&layout, job, layout.batch * (int64_t)sizeof(struct seek));
    if (spans > 1)
        layout.counts = take(&layout, job, layout.batch * (spans + 1) * SORT_DIGITS * 8);
    const int64_t elements = layout.batch * layout.sorted;
    const int64_t index_bytes = !rows->index_bytes ? 0 : layout.wide_indices ? 8 : 4;
    for (int i = 0; i < 2 && i < rows->width - 1 + layout.seeks; i++) {
        layout.buffers[i].values = take(&layout, job, elements * rows->width);
        layout.buffers[i].indices = take(&layout, job, elements * index_bytes);
        layout.buffers[i].pitch = layout.sorted;
    }
    return layout;
}

static const char *accepts(const opdock_job *job, const struct rows *rows, size_t *scratch_bytes) {
    if (rows->length > INT64_C(1) << 40)
        return "a row has more than 2^40 elements";
    *scratch_bytes = lay_out(job, rows).scratch_bytes;
    return NULL;
}

static void set_spans(const opdock_job *job, const struct layout *layout, struct radix_work *work,
                      int64_t length) {
    work->length = length;
    work->span = round_up(
        divide_up(length, most_spans(job, &work->rows, layout->batch, length, work->seeks)), TILE);
    work->spans = (uint32_t)divide_up(length, work->span);
}

static opdock_status start(const opdock_job *job, const void *kernel, const struct radix_work *work,
                           int64_t blocks_per_row) {
    const struct grid grid = {work->rows.count * blocks_per_row, SPAN_THREADS, 0};
    return start_kernel(job, kernel, work, grid);
}

static opdock_status move(const opdock_job *job, const struct layout *layout,
                          const struct radix_work *work) {
    const int width = work->rows.width;
    opdock_status status = OPDOCK_OK;
    if (work->spans > 1)
        status = start(job, count_kernel(width), work, work->spans);
    if (work->spans > FEW_SPANS && status == OPDOCK_OK)
        status = start(job, scan_kernel(), work, SORT_DIGITS);
    if (status == OPDOCK_OK)
        status = start(job, scatter_kernel(width, layout->wide_indices), work, work->spans);
    return status;
}

static opdock_status seek_pivots(const opdock_job *job, struct radix_work *work) {
    const size_t bytes = (size_t)work->rows.count * sizeof *work->seeks;
    opdock_status status =
        cuda_status(job->host, cudaMemsetAsync(work->seeks, 0, bytes, job->stream), "clearing");
    for (work->shift = 8 * (uint32_t)work->rows.width; work->shift && status == OPDOCK_OK;) {
        work->bits = work->shift < SEEK_BITS ? work->shift : SEEK_BITS;
        work->shift -= work->bits;
        status = start(job, seek_kernel(work->rows.width), work, work->spans);
    }
    return status;
}

static opdock_status run_batch(const opdock_job *job, const struct layout *layout,
                               struct radix_work work) {
    static const struct buffer operands;
    opdock_status status = OPDOCK_OK;
    int next = 0;
    work.seeks = layout->seeks_at;
    set_spans(job, layout, &work, work.rows.length);
    if (layout->seeks) {
        work.to = layout->sorted ? layout->buffers[next++] : operands;
        status = seek_pivots(job, &work);
        if (status == OPDOCK_OK)
            status = move(job, layout, &work);
        if (!layout->sorted)
            return status;
        work.seeks = NULL;
        set_spans(job, layout, &work, layout->sorted);
    }
    work.as_keys = !work.rows.at[OPDOCK_ROW_VALUES];
    for (int left = work.rows.width; left && status == OPDOCK_OK; left--) { /* bytes of the key */
        work.from = work.to;
        work.to = left > 1 ? layout->buffers[next++ % 2] : operands;
        work.shift = (uint32_t)(work.rows.width - left) * SORT_BITS;
        work.halved = work.as_keys && 2 * (left - 1) == work.rows.width;
        status = move(job, layout, &work);
        if (work.as_keys)
            work.rows.order = (struct order){0, AS_INTEGER};
        if (work.halved)
            work.rows.width /= 2;
    }
    return status;
}

static opdock_status run(const opdock_job *job, const struct rows *rows) {
    const struct layout layout = lay_out(job, rows);
    struct radix_work work = {.rows = *rows, .counts = layout.counts};
    opdock_status status = OPDOCK_OK;
    for (; work.rows.first < rows->count && status == OPDOCK_OK; work.rows.first += layout.batch) {
        work.rows.count = least_of(layout.batch, rows->count - work.rows.first);
        status = run_batch(job, &layout, work);
    }
    return status;
}

static void describe(const opdock_job *job, const struct rows *rows, char *text, size_t capacity) {
    const struct layout layout = lay_out(job, rows);
    struct seek any;
    struct radix_work work = {.rows = *rows, .seeks = layout.seeks ? &any : NULL};
    set_spans(job, &layout, &work, rows->length);
    snprintf(text, capacity, "rows at a time: %" PRId64 "; blocks to a row: %u", layout.batch,
             work.spans);
}

const struct way way_radix = {'r', accepts, run, describe};
const struct way way_sort = {'f', accepts, run, describe};
