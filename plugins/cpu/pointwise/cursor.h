/* A place in a pointwise loop, and what the two ways of running from there share. */
#ifndef OPDOCK_CPU_CURSOR_H
#define OPDOCK_CPU_CURSOR_H

#include "isa.h"
#include "move.h"
#include "stages.h"

enum {
    STAGE_ELEMENTS = 512,
    TURNED_BYTES = 32 << 10,
    SHORTEST_ALIGNED = 1024 /* in a shorter row, one more call costs more than it saves */
};

static const int64_t no_gap[OPDOCK_LOOP_OPERANDS];

/* One task's. */
struct stages {
    /* staged.c: one for each operand, and one for elements that are yet to be converted */
    _Alignas(STAGE_ALIGNMENT) uint64_t operands[OPDOCK_LOOP_OPERANDS + 1][STAGE_ELEMENTS];
    /* crossed.c */
    int64_t offsets[STAGE_ELEMENTS];
    char turned[TURNED_BYTES + LANE_BYTES];
};

/* One call. */
struct sweep {
    const opdock_pointwise *plan;
    row_kernel *kernel;
    const struct isa *isa;
    int64_t tasks;
    struct stages *stages; /* of each task */
    bool large;            /* it comes from memory, in long rows; the next three apply only then */
    bool stream;
    int32_t ahead;
    int parts;        /* to read in turn */
    bool casts;       /* it is a copy between rows of adjacent elements of different dtypes */
    unsigned crossed; /* bit i: input i is transposed, and adjacent along axis 1 */
    opdock_loop loop;
};

struct cursor {
    struct stages *stages;
    int64_t index[OPDOCK_MAX_RANK];
    struct grid grids[OPDOCK_LOOP_OPERANDS];
};

/* Moves by `steps` along an axis, at most to its end, and from there to the start of the next. */
static inline void cursor_advance(struct cursor *cursor, const struct sweep *sweep, int32_t axis,
                                  int64_t steps) {
    const opdock_loop *loop = &sweep->loop;
    for (; axis < loop->ndim; axis++, steps = 1) {
        bool wraps = cursor->index[axis] + steps == loop->axes[axis].length;
        steps = wraps ? -cursor->index[axis] : steps;
        cursor->index[axis] += steps;
        for (int i = 0; i < sweep->plan->operands; i++)
            cursor->grids[i].at += steps * loop->axes[axis].stride[i];
        if (!wraps)
            return;
    }
}

/* ---- direct.c ---- */

/* Runs up to `left` elements of operands that need no stage, moves on, and returns how many. */
int64_t run_direct(const struct sweep *sweep, struct cursor *cursor, int64_t left);
/* Runs a row of a large call: its ends, and between them whole cache lines from memory. */
void run_in_lines(const struct sweep *sweep, const struct row *row, const int64_t *gap, int twins);
void run_aligned(const opdock_pointwise *plan, row_kernel *kernel, const struct row *row);

/* Runs a row of any other call. */
static inline void run_cached(const opdock_pointwise *plan, row_kernel *kernel,
                              const struct row *row) {
    if (row->count < SHORTEST_ALIGNED)
        kernel(row);
    else
        run_aligned(plan, kernel, row);
}

/* ---- staged.c ---- */

/* At most STAGE_ELEMENTS elements, unless all that is staged is one element that repeats. */
void run_staged(const struct sweep *sweep, struct stages *own, const struct grid *grids,
                int64_t rows, int64_t columns);

/* ---- crossed.c ---- */

/* Finds the transposed inputs, and makes the axis that they are adjacent along the second. */
void plan_crossed(struct sweep *sweep);
/* Runs up to `rows` whole rows, moves on, and returns how many. */
int64_t run_crossed(const struct sweep *sweep, struct cursor *cursor, int64_t rows);

#endif
