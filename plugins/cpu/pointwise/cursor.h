/* The state of a pointwise call, and a task's position in its loop. direct.c, staged.c and
 * transposed.c all run from such a position. */
#ifndef OPDOCK_CPU_CURSOR_H
#define OPDOCK_CPU_CURSOR_H

#include "isa.h"
#include "staging.h"
#include "strided_copy.h"

enum {
    STAGE_ELEMENTS = 512,
    TRANSPOSED_BYTES = 32 << 10,
    MIN_ALIGNED_ROW = 1024 /* aligning a shorter row costs more than it saves */
};

static const int64_t no_gap[OPDOCK_LOOP_OPERANDS];

/* One task's staging buffers. */
struct stages {
    /* For staged.c: one for each operand, and one for gathered elements that await conversion. */
    _Alignas(STAGE_ALIGNMENT) uint64_t operands[OPDOCK_LOOP_OPERANDS + 1][STAGE_ELEMENTS];
    /* For transposed.c. */
    int64_t offsets[STAGE_ELEMENTS];
    char transposed_tile[TRANSPOSED_BYTES + LANE_BYTES];
};

/* The plan of one call, which its tasks share. */
struct iteration {
    const opdock_pointwise *plan;
    row_kernel *kernel;
    const struct isa *isa;
    int64_t tasks;
    struct stages *stages; /* one for each task */
    /* The call exceeds the caches and has long rows; only then do the next three apply. */
    bool large;
    bool stream;
    int32_t ahead;
    int parts;           /* how many parts of its range a task reads interleaved */
    bool casts;          /* the call is a copy between contiguous rows of different dtypes */
    unsigned transposed; /* bit i: input i is transposed, and contiguous along axis 1 */
    opdock_loop loop;
};

struct cursor {
    struct stages *stages;
    int64_t index[OPDOCK_MAX_RANK];
    struct grid grids[OPDOCK_LOOP_OPERANDS];
};

/* Advances by `steps` along an axis, at most to its end, where it carries into the next axis. */
static inline void cursor_advance(struct cursor *cursor, const struct iteration *iter, int32_t axis,
                                  int64_t steps) {
    const opdock_loop *loop = &iter->loop;
    for (; axis < loop->ndim; axis++, steps = 1) {
        bool wraps = cursor->index[axis] + steps == loop->axes[axis].length;
        steps = wraps ? -cursor->index[axis] : steps;
        cursor->index[axis] += steps;
        for (int i = 0; i < iter->plan->operands; i++)
            cursor->grids[i].at += steps * loop->axes[axis].stride[i];
        if (!wraps)
            return;
    }
}

/* ---- direct.c ---- */

/* Runs up to `left` elements that need no staging, advances the cursor, and returns how many. */
int64_t run_direct(const struct iteration *iter, struct cursor *cursor, int64_t left);
/* Runs a row of a large call: its unaligned head and tail, and the whole cache lines between. */
void run_large_row(const struct iteration *iter, const struct row *row, const int64_t *gap,
                   int extra_parts);
void run_aligned(const opdock_pointwise *plan, row_kernel *kernel, const struct row *row);

/* Runs a row of a call that is not large. */
static inline void run_cached(const opdock_pointwise *plan, row_kernel *kernel,
                              const struct row *row) {
    if (row->count < MIN_ALIGNED_ROW)
        kernel(row);
    else
        run_aligned(plan, kernel, row);
}

/* ---- staged.c ---- */

/* Runs a tile of at most STAGE_ELEMENTS elements, or of any size if only broadcast elements need
 * staging. */
void run_staged(const struct iteration *iter, struct stages *own, const struct grid *grids,
                int64_t rows, int64_t columns);

/* ---- transposed.c ---- */

/* Finds the transposed inputs, and makes their contiguous axis the loop's second. */
void plan_transposed(struct iteration *iter);
/* Runs up to `rows` whole rows, advances the cursor, and returns how many. */
int64_t run_transposed(const struct iteration *iter, struct cursor *cursor, int64_t rows);

#endif
