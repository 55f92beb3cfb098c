/* Runs operands where they lie.
 *
 * A core's prefetcher runs only so far ahead in one stream, so a large call reads several distant
 * parts of its range in turn. */
#include "cursor.h"
#include "plugin.h"

enum {
    SHORTEST_PART = 8192, /* elements */
    STAGGER_PERIOD = 512,
    STAGGER = 3 * LINE_BYTES
};

/* The row's `count` elements from `first` on, `twin` gaps further. */
static struct row piece_of(const opdock_pointwise *plan, const struct row *row, const int64_t *gap,
                           int twin, int64_t first, int64_t count) {
    struct row piece = {.count = count, .repeats = row->repeats};
    for (int i = 0; i < plan->operands; i++) {
        piece.at[i] = row->at[i] + twin * gap[i];
        piece.at[i] += row->repeats >> i & 1 ? 0 : first * opdock_type_size(plan->as[i]);
    }
    return piece;
}

/* A vector that straddles two cache lines takes twice as long, so the widest operand's first line
 * goes separately. Arrays from one allocator tend to be off by the same amount. */
void run_aligned(const opdock_pointwise *plan, row_kernel *kernel, const struct row *row) {
    int widest = 0;
    for (int i = 1; i < plan->operands; i++)
        if (!(row->repeats >> i & 1) &&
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

void run_in_lines(const struct sweep *sweep, const struct row *row, const int64_t *gap, int twins) {
    const opdock_pointwise *plan = sweep->plan;
    const int size_log2 = __builtin_ctz((unsigned)opdock_type_size(plan->as[0]));
    int64_t head =
        least_of((int64_t)(-(uintptr_t)row->at[0] % LINE_BYTES) >> size_log2, row->count);
    int64_t tail = (row->count - head) & ((LINE_BYTES >> size_log2) - 1);
    for (int twin = 0; head && twin <= twins; twin++) {
        const struct row piece = piece_of(plan, row, gap, twin, 0, head);
        sweep->kernel(&piece);
    }
    struct row body = piece_of(plan, row, gap, 0, head, row->count - head - tail);
    body.gap = gap;
    body.twins = twins;
    body.ahead = sweep->ahead;
    body.stream = sweep->stream;
    sweep->kernel(&body);
    for (int twin = 0; tail && twin <= twins; twin++) {
        const struct row piece = piece_of(plan, row, gap, twin, row->count - tail, tail);
        sweep->kernel(&piece);
    }
}

/* The rest of a row (axis 0) or of several rows (axis 1), as parts of so many steps each. */
struct cut {
    int32_t axis;
    int64_t parts, steps;
};

/* Parts of the output must be aligned alike. */
static struct cut cut_rows(const struct sweep *sweep, const struct cursor *cursor, int64_t left) {
    const opdock_axis *axes = sweep->loop.axes;
    struct cut cut = {1, sweep->parts, 0};
    if (sweep->loop.ndim == 1 || cursor->index[0])
        return cut;
    cut.steps = least_of(axes[1].length - cursor->index[1], left / axes[0].length) / cut.parts;
    if (cut.parts > 1 && axes[1].stride[0] % LINE_BYTES)
        cut.steps -= cut.steps % LINE_BYTES;
    return cut;
}

/* Parts a whole number of pages apart would compete for one set of the cache, and each load would
 * wait for the store before it, so they are staggered. */
static struct cut cut_row(const struct sweep *sweep, int64_t columns) {
    if (sweep->parts == 1 || columns < 2 * (int64_t)SHORTEST_PART)
        return (struct cut){0, 1, columns};
    int64_t parts = least_of(sweep->parts, columns / SHORTEST_PART);
    return (struct cut){0, parts, columns / parts / STAGGER_PERIOD * STAGGER_PERIOD - STAGGER};
}

int64_t run_direct(const struct sweep *sweep, struct cursor *cursor, int64_t left) {
    const opdock_loop *loop = &sweep->loop;
    const int operands = sweep->plan->operands;
    struct cut cut = cut_rows(sweep, cursor, left);
    if (!cut.steps)
        cut = cut_row(sweep, least_of(left, loop->axes[0].length - cursor->index[0]));
    struct row row = {.count = cut.axis ? loop->axes[0].length : cut.steps};
    int64_t gap[OPDOCK_LOOP_OPERANDS];
    for (int i = 0; i < operands; i++) {
        gap[i] = cut.parts > 1 ? cut.steps * loop->axes[cut.axis].stride[i] : 0;
        row.repeats |= (unsigned)!loop->axes[0].stride[i] << i;
    }
    const int64_t rows = cut.axis ? cut.steps : 1;
    for (int64_t r = 0; r < rows; r++) {
        for (int i = 0; i < operands; i++)
            row.at[i] = cursor->grids[i].at + r * cursor->grids[i].row_stride;
        if (sweep->large)
            run_in_lines(sweep, &row, gap, (int)cut.parts - 1);
        else
            run_cached(sweep->plan, sweep->kernel, &row);
    }
    cursor_advance(cursor, sweep, cut.axis, cut.steps * cut.parts);
    return rows * row.count * cut.parts;
}
