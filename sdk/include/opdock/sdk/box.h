/* Plans a pointwise call of any sizes and alignment through shared memory.
 *
 * The tensors are cut into equal boxes (n-dimensional tiles). A box lies in long runs, or
 * contiguous stretches of memory, in the output and in one input, the source. Each tensor's part of
 * a box has a stage: a buffer in shared memory, in that tensor's own order. A stage's strides equal
 * the tensor's modulo the vector width, so an element has the same offset within a vector in both,
 * and runs move as whole aligned vectors wherever they start. The turn is the transpose: it moves
 * elements one at a time through registers, from the inputs' stages to the output's. The output's
 * stage reuses the inputs' memory, so all reads come before any write.
 *
 * Boxes may overlap, so no input may be the output itself. */
#ifndef OPDOCK_SDK_BOX_H
#define OPDOCK_SDK_BOX_H

#include <opdock/sdk/banks.h>
#include <opdock/sdk/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_BOX_AXES 32
#define OPDOCK_BOX_DIGITS 16
#define OPDOCK_BOX_BATCH 64
#define OPDOCK_BOX_MOST_SHARED(stage_bytes) (2 * (int64_t)(stage_bytes))

/* A box's sides are the loop's operands, so side 0 is the output. */
#define OPDOCK_BOX_SIDES OPDOCK_LOOP_OPERANDS

typedef struct opdock_box_request {
    opdock_simt device;
    int32_t sides;
    int32_t element_bytes[OPDOCK_BOX_SIDES];
    uint64_t address[OPDOCK_BOX_SIDES]; /* where the loop starts; only the alignment matters */
    int32_t stage_bytes;                /* target size, for all inputs and for the output */
    int32_t sector_bytes; /* the smallest write to memory: a power of two of vectors */
    int32_t threads;      /* the maximum for a block */
    int32_t element_batch, vector_batch; /* the maximum that a thread moves at once */
} opdock_box_request;

/* One axis of the loop, and how boxes divide it. Strides are in bytes. */
typedef struct opdock_box_axis {
    int64_t length;
    int64_t stride[OPDOCK_BOX_SIDES];
    int32_t extent; /* the length of a box */
    int32_t step;   /* from box to box; the last one steps less, and so overlaps its neighbour */
    int64_t boxes;
    /* 0 where the tensor's stride is 0, so a broadcast input is staged once. */
    int32_t stage_stride[OPDOCK_BOX_SIDES];
} opdock_box_axis;

/* Byte offsets. In the turn, `in` has one for each side's stage. In a walk along runs, it is
 * indexed by the enum below. */
typedef struct opdock_box_offset {
    int64_t in[OPDOCK_BOX_SIDES];
} opdock_box_offset;
enum { OPDOCK_BOX_STAGE, OPDOCK_BOX_MEMORY, OPDOCK_BOX_RUN };

typedef struct opdock_box_digit {
    int32_t length;
    opdock_box_offset stride;
} opdock_box_digit;

/* A walk shares moves among threads. An item is a mixed-radix index below `items`, whose digits
 * come least significant first. Its thread moves the data at the sum of digit * stride plus each
 * offset of the batch, but skips offsets[i] if the item is below first_items[i]. A walk along runs
 * therefore moves nothing twice, and only its first digit has a stride within the run. The turn
 * skips no offset, and its batches may overlap. */
typedef struct opdock_box_walk {
    int32_t items, digits, batch;
    opdock_box_digit digit[OPDOCK_BOX_DIGITS];
    opdock_box_offset offsets[OPDOCK_BOX_BATCH];
    int32_t first_items[OPDOCK_BOX_BATCH];
} opdock_box_walk;

typedef struct opdock_box_side {
    uint8_t order[OPDOCK_BOX_AXES]; /* the axes, innermost first */
    int32_t run_axes;               /* how many of them form a run; the rest index the runs */
    int32_t runs, run_bytes;
    int32_t run_vectors;     /* the maximum number of vectors that a run touches */
    int32_t lead;            /* bytes from a run's lowest address to its first element */
    int32_t origin;          /* the first run's offset in shared memory, less its misalignment */
    int32_t conflicts;       /* the bank conflict degree of the first subgroup in the turn */
    opdock_box_walk vectors; /* visits each vector, from the first run's lowest address */
} opdock_box_side;

typedef struct opdock_box {
    int32_t ndim, source;
    opdock_box_axis axes[OPDOCK_BOX_AXES];
    opdock_box_side sides[OPDOCK_BOX_SIDES];
    int32_t grid_axes;                   /* how many axes have several boxes */
    uint8_t grid_order[OPDOCK_BOX_AXES]; /* those axes in launch order, fastest first */
    int64_t boxes;
    int32_t elements; /* in one box */
    int32_t threads, shared_bytes;
    opdock_box_walk turn; /* from each side's first element; at most one item per thread */

    /* A box stores the whole sectors within its runs as vectors. A partial sector at either end of
     * a run is an edge, and is stored an element at a time. Boxes may instead overlap along
     * `seam_axis`, the outermost axis of the output's run. A sector then belongs to the box in
     * whose step it starts, and only the first and the last box have an edge. `seam_axis` is -1 if
     * there is no such overlap. */
    int32_t seam_axis;
    bool has_edges;
    /* The first digit of this walk covers the elements of two sectors: one that starts where the
     * run starts, and one that ends where the run ends. */
    opdock_box_walk edges;
} opdock_box;

/* For a copy without a cast: merges elements that are adjacent in both tensors into wider ones, up
 * to a vector, and returns their size. */
int32_t opdock_widen_elements(opdock_loop *loop, const opdock_box_request *request);

/* Returns NULL, or why the loop cannot be cut into boxes. */
const char *opdock_box_refusal(const opdock_loop *loop, const opdock_box_request *request);
/* The loop must be neither refused nor empty. */
void opdock_plan_box(opdock_box *box, const opdock_loop *loop, const opdock_box_request *request);

/* ---- Flattening a plan into a kernel's arguments ----
 *
 * These write into the caller's own arrays, so each kernel chooses its layout and its limits.
 * Entries past the plan's counts are left as they are. */

/* An axis of the launch grid. Box i starts at element i * step, and the last box `back` elements
 * before that. */
typedef struct opdock_box_grid_axis {
    opdock_divisor boxes;
    uint32_t step, back;
} opdock_box_grid_axis;

/* Fills `box->grid_axes` axes, fastest first. `seam_axis` gets the seam's index among them and
 * `step_bytes` the output's step along it, or -1 and 0 if there is no seam. */
void opdock_flatten_box_grid(const opdock_box *box, opdock_box_grid_axis *axes, int32_t *seam_axis,
                             int32_t *step_bytes);

/* Fills one operand's stride in memory for each grid axis, its stride in shared memory for each
 * digit of the turn, and its offset in shared memory for each element of the turn's batch. */
void opdock_flatten_box_side(const opdock_box *box, int side, int64_t *grid_strides,
                             int32_t *turn_strides, int32_t *turn_offsets);

/* Fills all `capacity` entries, for a kernel whose batch has that fixed size. Those past the walk's
 * batch get UINT32_MAX, so every item skips them. */
void opdock_flatten_box_batch(const opdock_box_walk *walk, uint32_t *first_items, int32_t capacity);

/* item / digit->length is the high word of item * this multiplier. That is exact because a walk
 * keeps item * length below 2^32. */
static inline uint32_t opdock_box_multiplier(const opdock_box_digit *digit) {
    return UINT32_MAX / (uint32_t)digit->length + 1;
}

#ifdef __cplusplus
}
#endif
#endif
