/* Plans a pointwise call of any sizes and alignment through shared memory.
 *
 * The tensors are cut into equal boxes, each of which lies in long runs in the output and in one
 * input, the source. Each tensor's part of a box has a stage in shared memory, in that tensor's own
 * order. A stage's strides equal the tensor's modulo the vector width, so an element lies in its
 * stage's vector as it does in memory's, and runs move as whole aligned vectors wherever they
 * start. From the inputs' stages to the output's, elements pass one at a time through registers:
 * that is the turn. The output's stage takes the others' place, so all reads come before a write.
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
    int32_t stage_bytes;                /* to aim at, for the inputs together and for the output */
    int32_t sector_bytes; /* the least that memory writes at once: a power of two of vectors */
    int32_t threads;      /* the most that a block may have */
    int32_t element_batch, vector_batch; /* the most that a thread moves at once */
} opdock_box_request;

/* Strides are in bytes. */
typedef struct opdock_box_axis {
    int64_t length;
    int64_t stride[OPDOCK_BOX_SIDES];
    int32_t extent; /* of a box */
    int32_t step;   /* from box to box; the last one steps less, and so overlaps its neighbour */
    int64_t boxes;
    /* 0 where the tensor's is: what repeats is staged once. */
    int32_t stage_stride[OPDOCK_BOX_SIDES];
} opdock_box_axis;

/* In bytes. In the turn, one for each side's stage. Along runs, those of the enum. */
typedef struct opdock_box_offset {
    int64_t in[OPDOCK_BOX_SIDES];
} opdock_box_offset;
enum { OPDOCK_BOX_STAGE, OPDOCK_BOX_MEMORY, OPDOCK_BOX_RUN };

typedef struct opdock_box_digit {
    int32_t length;
    opdock_box_offset stride;
} opdock_box_digit;

/* An item is a number below `items`, taken apart by the digits, least significant first. Its thread
 * moves what lies at the sum of their strides plus each offset of the batch, but skips offsets[i]
 * if the item is below first_items[i]. Along runs nothing then moves twice, and only the first
 * digit has a stride within the run. In the turn no offset is skipped, and batches may overlap. */
typedef struct opdock_box_walk {
    int32_t items, digits, batch;
    opdock_box_digit digit[OPDOCK_BOX_DIGITS];
    opdock_box_offset offsets[OPDOCK_BOX_BATCH];
    int32_t first_items[OPDOCK_BOX_BATCH];
} opdock_box_walk;

typedef struct opdock_box_side {
    uint8_t order[OPDOCK_BOX_AXES]; /* the axes, innermost first */
    int32_t run_axes;               /* so many of them make a run, and the rest count runs */
    int32_t runs, run_bytes;
    int32_t run_vectors;     /* the most that one touches */
    int32_t lead;            /* bytes from a run's lowest address to its first element */
    int32_t origin;          /* of the first run in shared memory, before adding its misalignment */
    int32_t conflicts;       /* the degree of the first subgroup's turn */
    opdock_box_walk vectors; /* from the first run's lowest address; each lies in one to move */
} opdock_box_side;

typedef struct opdock_box {
    int32_t ndim, source;
    opdock_box_axis axes[OPDOCK_BOX_AXES];
    opdock_box_side sides[OPDOCK_BOX_SIDES];
    int32_t grid_axes;                   /* that have several boxes */
    uint8_t grid_order[OPDOCK_BOX_AXES]; /* in which to take the boxes, fastest first */
    int64_t boxes;
    int32_t elements; /* of a box */
    int32_t threads, shared_bytes;
    opdock_box_walk turn; /* from each side's first element; at most an item for a thread */

    /* A box stores the sectors that lie within its runs. What a run has of the sector at either end
     * is an edge, and goes an element at a time. But where boxes overlap along `seam_axis`, the
     * last of the output's run, a sector belongs to the box in whose step it starts, and only the
     * first and the last have an edge. It is -1 if there is no such seam. */
    int32_t seam_axis;
    bool has_edges;
    /* Its first digit has a place for each element of two sectors: those of the first count from
     * the run's start, and those of the second up to its end. */
    opdock_box_walk edges;
} opdock_box;

/* For a copy that keeps the bits. Joins elements that are neighbours in both tensors into wider
 * ones, up to a vector, and returns their size. */
int32_t opdock_widen_elements(opdock_loop *loop, const opdock_box_request *request);

/* NULL, or why the loop cannot go in boxes. */
const char *opdock_box_refusal(const opdock_loop *loop, const opdock_box_request *request);
/* For a loop that is not refused, and not empty. */
void opdock_plan_box(opdock_box *box, const opdock_loop *loop, const opdock_box_request *request);

#ifdef __cplusplus
}
#endif
#endif
