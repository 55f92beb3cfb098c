/* Runs a row kernel on operands that need no staging.
 *
 * A core's prefetcher runs only so far ahead in one stream, so a large call interleaves reads from
 * several distant parts of its range. */
#include "cursor.h"
#include "plugin.h"

enum {
    MIN_PART = 8192, /* elements */
    STAGGER_PERIOD = 512,
    STAGGER = 3 * LINE_BYTES
};

/* Returns `count` elements from `first` on, of the part that lies `part` gaps after the row. */
static struct row piece_of(const opdock_pointwise *plan, const struct row *row, const int64_t *gap,
                           int part, int64_t first, int64_t count) {
    struct row piece = {.count = count, .broadcast = row->broadcast};
    for (int i = 0; i < plan->operands; i++) {
        piece.at[i] = row->at[i] + part * gap[i];
        piece.at[i] += row->broadcast >> i & 1 ? 0 : first * opdock_type_size(plan->as[i]);
    }
    return piece;
}

/* A vector that straddles two cache lines takes twice as long, so the elements up to the widest
 * operand's first line boundary run separately. Arrays from one allocator tend to be misaligned
 * alike. */
void run_aligned(const opdock_pointwise *plan, row_kernel *kernel, const struct row *row) {
    int widest = 0;
    for (int i = 1; i < plan->operands; i++)
        if (!(row->broadcast >> i & 1) &&
            opdock_type_size(plan->as[i]) > opdock_type_size(plan->as[widest]))
            widest = i;
    const int size_log2 = __builtin_ctz((unsigned)opdock_type_size(plan->as[widest]));
    const int64_t head = (int64_t)(-(uintptr_t)row->at[widest] % LINE_BYTES) >> size_log2;
    const struct row pieces[] = {piece_of(plan, row, no_gap, 0, 0, head),
                                 piece_of(plan, row, no_gap, 0, head, row->count - head)};
    if (head)
        kernel(&pieces[0]);
    kernel(&pieces[1]);
}

void run_large_row(const struct iteration *iter, const struct row *row, const int64_t *gap,
                   int extra_parts) {
    const opdock_pointwise *plan = iter->plan;
    const int size_log2 = __builtin_ctz((unsigned)opdock_type_size(plan->as[0]));
    int64_t head =
        least_of((int64_t)(-(uintptr_t)row->at[0] % LINE_BYTES) >> size_log2, row->count);
    int64_t tail = (row->count - head) & ((LINE_BYTES >> size_log2) - 1);
    for (int part = 0; head && part <= extra_parts; part++) {
        const struct row piece = piece_of(plan, row, gap, part, 0, head);
        iter->kernel(&piece);
    }
    struct row body = piece_of(plan, row, gap, 0, head, row->count - head - tail);
    body.gap = gap;
    body.extra_parts = extra_parts;
    body.ahead = iter->ahead;
    body.stream = iter->stream;
    iter->kernel(&body);
    for (int part = 0; tail && part <= extra_parts; part++) {
        const struct row piece = piece_of(plan, row, gap, part, row->count - tail, tail);
        iter->kernel(&piece);
    }
}

/* A split of the rest of a row (axis 0) or of several rows (axis 1) into parts of `steps` each. */
struct split {
    int32_t axis;
    int64_t parts, steps;
};

/* All parts of the output must have the same alignment. */
static struct split split_rows(const struct iteration *iter, const struct cursor *cursor,
                               int64_t left) {
    const opdock_axis *axes = iter->loop.axes;
    struct split split = {1, iter->parts, 0};
    if (iter->loop.ndim == 1 || cursor->index[0])
        return split;
    split.steps = least_of(axes[1].length - cursor->index[1], left / axes[0].length) / split.parts;
    if (split.parts > 1 && axes[1].stride[0] % LINE_BYTES)
        split.steps -= split.steps % LINE_BYTES;
    return split;
}

/* Parts a whole number of pages apart would compete for one cache set, and each load would wait for
 * the store before it (4K aliasing), so they are staggered. */
static struct split split_row(const struct iteration *iter, int64_t columns) {
    if (iter->parts == 1 || columns < 2 * (int64_t)MIN_PART)
        return (struct split){0, 1, columns};
    int64_t parts = least_of(iter->parts, columns / MIN_PART);
    return (struct split){0, parts, columns / parts / STAGGER_PERIOD * STAGGER_PERIOD - STAGGER};
}

int64_t run_direct(const struct iteration *iter, struct cursor *cursor, int64_t left) {
    const opdock_loop *loop = &iter->loop;
    const int operands = iter->plan->operands;
    struct split split = split_rows(iter, cursor, left);
    if (!split.steps)
        split = split_row(iter, least_of(left, loop->axes[0].length - cursor->index[0]));
    struct row row = {.count = split.axis ? loop->axes[0].length : split.steps};
    int64_t gap[OPDOCK_LOOP_OPERANDS];
    for (int i = 0; i < operands; i++) {
        gap[i] = split.parts > 1 ? split.steps * loop->axes[split.axis].stride[i] : 0;
        row.broadcast |= (unsigned)!loop->axes[0].stride[i] << i;
    }
    const int64_t rows = split.axis ? split.steps : 1;
    for (int64_t r = 0; r < rows; r++) {
        for (int i = 0; i < operands; i++)
            row.at[i] = cursor->grids[i].at + r * cursor->grids[i].row_stride;
        if (iter->large)
            run_large_row(iter, &row, gap, (int)split.parts - 1);
        else
            run_cached(iter->plan, iter->kernel, &row);
    }
    cursor_advance(cursor, iter, split.axis, split.steps * split.parts);
    return rows * row.count * split.parts;
}
