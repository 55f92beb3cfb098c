/* Plans a copy of any sizes and alignment through shared memory.
 *
 * The tensors are cut into equal boxes, each of which lies in long runs in both. A box has two
 * stages in shared memory, one in the source's order and one in the output's. Their strides equal
 * the tensors' modulo the vector width, so an element lies in its stage's vector as it does in
 * memory's, and runs move as whole aligned vectors wherever they start. Between the stages,
 * elements move one at a time. */
#ifndef OPDOCK_SDK_BOX_H
#define OPDOCK_SDK_BOX_H

#include <opdock/sdk/banks.h>
#include <opdock/sdk/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_BOX_AXES 32
#define OPDOCK_BOX_BATCH 16
#define OPDOCK_BOX_MOST_SHARED(stage_bytes) (3 * (stage_bytes))

/* A box's sides, numbered as the loop's operands. */
enum { OPDOCK_BOX_OUT, OPDOCK_BOX_SOURCE, OPDOCK_BOX_SIDES };

typedef struct opdock_box_request {
    opdock_simt device;
    int32_t element_bytes[OPDOCK_BOX_SIDES];
    uint64_t address[OPDOCK_BOX_SIDES]; /* where the loop starts; only the alignment matters */
    int32_t stage_bytes;                /* to aim at, for each stage */
    int32_t sector_bytes;               /* a power of two: the least that memory writes at once */
    int32_t batch;                      /* the most elements that a thread turns at once */
    int32_t x_halo, x_order, x_skew;
} opdock_box_request;

/* Strides are in bytes. */
typedef struct opdock_box_axis {
    int64_t length;
    int64_t stride[OPDOCK_BOX_SIDES];
    int32_t extent; /* of a box */
    int32_t step;   /* from box to box; the last one steps less, and so overlaps its neighbour */
    int64_t boxes;
    int32_t stage_stride[OPDOCK_BOX_SIDES];
} opdock_box_axis;

typedef struct opdock_box_side {
    uint8_t order[OPDOCK_BOX_AXES]; /* the axes, innermost first */
    int32_t run_axes;               /* so many of them make a run, and the rest count runs */
    int32_t runs, run_bytes;
    int32_t run_vectors; /* the most that one touches */
    int32_t lead;        /* bytes from a run's lowest address to its first element */
    int32_t origin;      /* of the first run in shared memory, before adding its misalignment */
    int32_t conflicts;   /* the degree of the first subgroup's turn */
} opdock_box_side;

typedef struct opdock_box {
    int32_t ndim;
    opdock_box_axis axes[OPDOCK_BOX_AXES];
    opdock_box_side sides[OPDOCK_BOX_SIDES];
    uint8_t grid_order[OPDOCK_BOX_AXES]; /* in which to take the boxes, fastest first */
    int64_t boxes;
    int32_t elements; /* of a box */
    int32_t shared_bytes;

    /* Boxes overlap along the last axis of the output's run, so that they can meet on a multiple of
     * `seam` bytes. Each writes from its run's start to the next box's, both rounded up to that. */
    int32_t seam;

    /* The turn. An item is an index into the box's axes, in the order of side `lanes_along`, up to
     * position `split`, which has `split_length` places. A thread moves the elements at the item's
     * offsets plus each of the batch's, or `short_batch` of them from item `full_items` on. */
    int32_t lanes_along, split, split_length;
    int32_t items, full_items;
    int32_t batch, short_batch;
    int32_t batch_offsets[OPDOCK_BOX_BATCH][OPDOCK_BOX_SIDES];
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
