/* Plays boxes out on the host, for random copies. Each byte carries the address that it came from.
 */
#include "support/support.h"

#include <opdock/sdk/box.h>
#include <opdock/sdk/testing.h>

enum { OUT = OPDOCK_BOX_OUT, SOURCE = OPDOCK_BOX_SOURCE };
enum { MOST_ELEMENTS = 12000, MOST_AXES = 6, COPIES_TO_A_SEED = 80, SEEDS = 10, NOTHING = -1 };

static uint64_t random_state;

static int32_t below(int32_t end) {
    return (int32_t)(opdock_random(&random_state) % (uint64_t)end);
}

struct play {
    opdock_loop loop;
    opdock_box_request request;
    opdock_box box;
    int64_t out_bytes;
    int64_t *out, *shared;
};

/* Now and then an axis has gaps, and the source's may run backward or broadcast. Returns the size.
 */
static int64_t deal_strides(struct play *play, int side, const int32_t *order) {
    const int32_t size = play->request.element_bytes[side];
    int64_t stride = side == SOURCE && !below(8) ? 2 * size : size;
    play->request.address[side] = below(2) ? 64 : 64 + (uint64_t)(below(32) * size);
    for (int32_t at = 0; at < play->loop.ndim; at++) {
        opdock_axis *axis = &play->loop.axes[order[at]];
        const int32_t oddity = side == SOURCE ? below(12) : -1;
        axis->stride[side] = oddity == 0 ? -stride : oddity == 1 && at ? 0 : stride;
        play->request.address[side] += oddity == 0 ? (uint64_t)(stride * (axis->length - 1)) : 0;
        stride = stride * axis->length + (below(6) ? 0 : below(9) * size);
    }
    return stride + (int64_t)play->request.address[side];
}

static void deal_copy(struct play *play) {
    static const int32_t longest[] = {4, 12, 40, 300};
    int32_t order[MOST_AXES] = {0, 1, 2, 3, 4, 5};
    opdock_loop *loop = &play->loop;
    play->request = (opdock_box_request){.device = {16 << below(2), 8 << below(2), 32, 4, false},
                                         .element_bytes = {1 << below(4), 1 << below(4)},
                                         .stage_bytes = 256 << below(6),
                                         .sector_bytes = 32,
                                         .batch = 4 << below(3),
                                         .x_halo = 6,
                                         .x_skew = 8};
    *loop = (opdock_loop){.count = 1};
    for (int32_t axes = 1 + below(MOST_AXES); loop->ndim < axes;) {
        const int32_t length = 2 + below(longest[below(COUNT(longest))]);
        if (loop->count * length > MOST_ELEMENTS)
            break;
        loop->axes[loop->ndim++].length = length;
        loop->count *= length;
    }
    play->out_bytes = deal_strides(play, OUT, order);
    for (int32_t at = 1; at < loop->ndim; at++) {
        const int32_t other = below(at + 1);
        order[at] = order[other];
        order[other] = at;
    }
    deal_strides(play, SOURCE, order);
}

struct spot {
    int64_t memory[OPDOCK_BOX_SIDES];
    int64_t stage[OPDOCK_BOX_SIDES];
    bool first, last; /* along the seam */
};

static struct spot corner_of(const struct play *play, int64_t index) {
    const opdock_box *box = &play->box;
    struct spot corner = {.first = true, .last = true};
    for (int32_t at = 0; at < box->ndim; at++) {
        const opdock_box_axis *axis = &box->axes[box->grid_order[at]];
        const int64_t own = index % axis->boxes;
        const bool last = own == axis->boxes - 1;
        index /= axis->boxes;
        for (int side = 0; side < OPDOCK_BOX_SIDES; side++)
            corner.memory[side] +=
                (last ? axis->length - axis->extent : own * axis->step) * axis->stride[side];
        if (axis->step < axis->extent) {
            corner.first = own == 0;
            corner.last = last;
        }
    }
    for (int side = 0; side < OPDOCK_BOX_SIDES; side++) {
        corner.memory[side] += (int64_t)play->request.address[side] - box->sides[side].lead;
        corner.stage[side] =
            box->sides[side].origin + corner.memory[side] % play->request.device.vector_bytes;
    }
    return corner;
}

/* Takes `index` apart by the side's axes from `first` on. The one at `split` is of `length`. */
static struct spot moved(const opdock_box *box, struct spot spot, int order, int32_t first,
                         int32_t split, int32_t index) {
    for (int32_t at = first; index; at++) {
        const opdock_box_axis *axis = &box->axes[box->sides[order].order[at]];
        const int32_t length = at == split ? box->split_length : axis->extent;
        for (int side = 0; side < OPDOCK_BOX_SIDES; side++) {
            spot.memory[side] += index % length * axis->stride[side];
            spot.stage[side] += (int64_t)(index % length) * axis->stage_stride[side];
        }
        index /= length;
    }
    return spot;
}

static int64_t *in_stage(const struct play *play, int side, int64_t offset) {
    const opdock_box *box = &play->box;
    if (offset < box->sides[side].origin ||
        offset >= (side == OUT ? box->sides[SOURCE].origin : box->shared_bytes))
        ck_abort_msg("offset %d is outside stage %d", (int)offset, side);
    return &play->shared[offset];
}

/* Returns how far into a vector the run starts. */
static int64_t late_by(const struct play *play, struct spot run, int side) {
    const opdock_box_side *planned = &play->box.sides[side];
    const int64_t vector = play->request.device.vector_bytes;
    const int64_t late = run.memory[side] % vector;
    if (late != run.stage[side] % vector ||
        late + planned->run_bytes > planned->run_vectors * vector)
        ck_abort_msg("a run of side %d does not lie in its stage's vectors", side);
    return late;
}

/* Whole vectors are written, in no order, so no two runs may share one. */
static void load(struct play *play, struct spot corner) {
    const opdock_box_side *side = &play->box.sides[SOURCE];
    const int64_t vector = play->request.device.vector_bytes;
    for (int32_t index = 0; index < side->runs; index++) {
        const struct spot run = moved(&play->box, corner, SOURCE, side->run_axes, -1, index);
        const int64_t late = late_by(play, run, SOURCE);
        for (int64_t at = -late; at < side->run_bytes || (at + late) % vector; at++) {
            int64_t *byte = in_stage(play, SOURCE, run.stage[SOURCE] + at);
            if (*byte != NOTHING)
                ck_abort_msg("two runs share a vector");
            *byte = at < side->run_bytes ? run.memory[SOURCE] + at : 0;
        }
    }
}

static void turn(struct play *play, struct spot corner) {
    const opdock_box *box = &play->box;
    for (int32_t item = 0; item < box->items; item++) {
        const struct spot spot = moved(box, corner, box->lanes_along, 0, box->split, item);
        for (int32_t i = 0; i < (item < box->full_items ? box->batch : box->short_batch); i++) {
            const int64_t from =
                spot.stage[SOURCE] + box->sides[SOURCE].lead + box->batch_offsets[i][SOURCE];
            for (int32_t at = 0; at < play->request.element_bytes[OUT]; at++)
                *in_stage(play, OUT, spot.stage[OUT] + box->batch_offsets[i][OUT] + at) =
                    *in_stage(play, SOURCE, from);
        }
    }
}

static void store(struct play *play, struct spot corner) {
    const opdock_box *box = &play->box;
    const opdock_box_side *side = &box->sides[OUT];
    for (int32_t index = 0; index < side->runs; index++) {
        const struct spot run = moved(box, corner, OUT, side->run_axes, -1, index);
        const int64_t start = run.memory[OUT];
        int64_t end = start + side->run_bytes;
        if (!corner.last) {
            const opdock_box_axis *axis = &box->axes[side->order[side->run_axes - 1]];
            end = (start + axis->step * axis->stride[OUT] + box->seam - 1) & -box->seam;
        }
        late_by(play, run, OUT);
        if (end > start + side->run_bytes || end > play->out_bytes)
            ck_abort_msg("a store passes its run");
        for (int64_t at = corner.first ? start : (start + box->seam - 1) & -box->seam; at < end;
             at++)
            play->out[at] = *in_stage(play, OUT, run.stage[OUT] + at - start);
    }
}

/* Takes each element's bytes away, so that any left over were stray. */
static void assert_output(struct play *play) {
    for (int64_t element = 0; element < play->loop.count; element++) {
        int64_t at[] = {(int64_t)play->request.address[OUT],
                        (int64_t)play->request.address[SOURCE]};
        int64_t index = element;
        for (const opdock_axis *axis = play->loop.axes; index; index /= axis++->length)
            for (int side = 0; side < OPDOCK_BOX_SIDES; side++)
                at[side] += index % axis->length * axis->stride[side];
        for (int32_t byte = 0; byte < play->request.element_bytes[OUT]; byte++) {
            if (play->out[at[OUT] + byte] != at[SOURCE])
                ck_abort_msg("element %d is wrong", (int)element);
            play->out[at[OUT] + byte] = NOTHING;
        }
    }
    for (int64_t at = 0; at < play->out_bytes; at++)
        if (play->out[at] != NOTHING)
            ck_abort_msg("byte %d was written", (int)at);
}

static void play_copy(struct play *play) {
    opdock_plan_box(&play->box, &play->loop, &play->request);
    ck_assert_int_le(play->box.shared_bytes, OPDOCK_BOX_MOST_SHARED(play->request.stage_bytes));
    ck_assert_int_le(play->box.batch, play->request.batch);
    const size_t out_size = (size_t)play->out_bytes * sizeof(int64_t);
    const size_t shared_size = (size_t)play->box.shared_bytes * sizeof(int64_t);
    play->out = memset(keep(malloc(out_size)), NOTHING, out_size);
    play->shared = keep(malloc(shared_size));
    for (int64_t index = 0; index < play->box.boxes; index++) {
        const struct spot corner = corner_of(play, index);
        memset(play->shared, NOTHING, shared_size);
        load(play, corner);
        turn(play, corner);
        store(play, corner);
    }
    assert_output(play);
}

START_TEST(each_element_lands_in_its_place_and_nothing_else_is_written) {
    int seamed = 0;
    random_state = (uint64_t)_i;
    for (int copy = 0; copy < COPIES_TO_A_SEED; copy++) {
        struct play play;
        deal_copy(&play);
        int32_t *bytes = play.request.element_bytes;
        if (bytes[OUT] == bytes[SOURCE])
            bytes[OUT] = bytes[SOURCE] = opdock_widen_elements(&play.loop, &play.request);
        if (opdock_box_refusal(&play.loop, &play.request))
            continue;
        play_copy(&play);
        seamed += play.box.seam > 1;
    }
    ck_assert_int_gt(seamed, 0);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_element_lands_in_its_place_and_nothing_else_is_written, 0,
                        SEEDS);
}
