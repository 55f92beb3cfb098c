/* Plays boxes out on the host, for random calls. A byte carries the addresses that it came from. */
#include "support/support.h"

#include <opdock/sdk/box.h>
#include <opdock/sdk/testing.h>

enum { OUT, STAGE = OPDOCK_BOX_STAGE, MEMORY = OPDOCK_BOX_MEMORY, RUN = OPDOCK_BOX_RUN };
enum { MOST_ELEMENTS = 40000, MOST_AXES = 6, CALLS_TO_A_SEED = 80, SEEDS = 10, NOTHING = -1 };

static uint64_t random_state;

static int32_t below(int32_t end) {
    return (int32_t)(opdock_random(&random_state) % (uint64_t)end);
}

struct play {
    opdock_loop loop;
    opdock_box_request request;
    opdock_box box;
    int64_t out_bytes;
    int64_t *out, *shared, *registers;
};

/* Now and then an axis has gaps, and an input's runs backward or broadcasts. Returns the size. */
static int64_t deal_strides(struct play *play, int side, const int32_t *order) {
    const int32_t size = play->request.element_bytes[side];
    int64_t stride = side != OUT && !below(8) ? 2 * size : size;
    play->request.address[side] = below(2) ? 64 : 64 + (uint64_t)(below(32) * size);
    for (int32_t at = 0; at < play->loop.ndim; at++) {
        opdock_axis *axis = &play->loop.axes[order[at]];
        const int32_t oddity = side != OUT ? below(12) : -1;
        axis->stride[side] = oddity == 0 ? -stride : oddity == 1 && at ? 0 : stride;
        play->request.address[side] += oddity == 0 ? (uint64_t)(stride * (axis->length - 1)) : 0;
        stride = stride * axis->length + (below(6) ? 0 : below(9) * size);
    }
    return stride + (int64_t)play->request.address[side];
}

static void deal_call(struct play *play) {
    static const int32_t longest[] = {4, 12, 40, 300};
    int32_t order[MOST_AXES] = {0, 1, 2, 3, 4, 5};
    opdock_loop *loop = &play->loop;
    play->request = (opdock_box_request){
        .device = {16 << below(2), 8 << below(2), 32, 4, false},
        .sides = below(2) ? 2 : 3 + below(2),
        .element_bytes = {1 << below(4), 1 << below(4), 1 << below(4), 1 << below(4)},
        .stage_bytes = 128 << below(8),
        .sector_bytes = 32,
        .threads = 128 << below(4),
        .element_batch = 4 << below(5),
        .vector_batch = 1 + below(6)};
    *loop = (opdock_loop){.count = 1};
    for (int32_t axes = 1 + below(MOST_AXES); loop->ndim < axes;) {
        const int32_t length = 2 + below(longest[below(COUNT(longest))]);
        if (loop->count * length > MOST_ELEMENTS)
            break;
        loop->axes[loop->ndim++].length = length;
        loop->count *= length;
    }
    play->out_bytes = deal_strides(play, OUT, order);
    for (int side = 1; side < play->request.sides; side++) {
        for (int32_t at = below(3) ? 0 : loop->ndim; at < loop->ndim; at++) {
            const int32_t other = below(at + 1);
            const int32_t axis = order[at];
            order[at] = order[other];
            order[other] = axis;
        }
        if (below(12)) /* else it is one element */
            deal_strides(play, side, order);
    }
}

/* Where a box's first runs start. */
struct corner {
    int64_t at[OPDOCK_BOX_SIDES];
    bool first, last; /* along the seam */
};

static struct corner corner_of(const struct play *play, int64_t index) {
    const opdock_box *box = &play->box;
    struct corner corner = {.first = true, .last = true};
    for (int side = 0; side < play->request.sides; side++)
        corner.at[side] = (int64_t)play->request.address[side] - box->sides[side].lead;
    for (int32_t at = 0; at < box->grid_axes; at++) {
        const opdock_box_axis *axis = &box->axes[box->grid_order[at]];
        const int64_t own = index % axis->boxes;
        const bool last = own == axis->boxes - 1;
        index /= axis->boxes;
        for (int side = 0; side < play->request.sides; side++)
            corner.at[side] +=
                (last ? axis->length - axis->extent : own * axis->step) * axis->stride[side];
        if (box->grid_order[at] == box->seam_axis) {
            corner.first = own == 0;
            corner.last = last;
        }
    }
    return corner;
}

/* The walk's moves are numbered item by item. */
static opdock_box_offset move_of(const opdock_box_walk *walk, int32_t move) {
    opdock_box_offset sum = walk->offsets[move % walk->batch];
    int32_t item = move / walk->batch;
    for (const opdock_box_digit *digit = walk->digit; item; item /= digit++->length)
        for (int i = 0; i < OPDOCK_BOX_SIDES; i++)
            sum.in[i] += item % digit->length * digit->stride.in[i];
    return sum;
}

static bool is_skipped(const opdock_box_walk *walk, int32_t move) {
    return move / walk->batch < walk->first_items[move % walk->batch];
}

static int64_t stage_start(const struct play *play, struct corner corner, int side) {
    return play->box.sides[side].origin + corner.at[side] % play->request.device.vector_bytes;
}

struct spot {
    int64_t stage, memory, run;
};

static struct spot spot_of(const struct play *play, const opdock_box_walk *walk, int32_t move,
                           struct corner corner, int side) {
    const opdock_box_offset offset = move_of(walk, move);
    return (struct spot){stage_start(play, corner, side) + offset.in[STAGE],
                         corner.at[side] + offset.in[MEMORY], offset.in[RUN]};
}

static int64_t joined(int64_t so_far, int64_t address) {
    return so_far * 1000003 + address;
}

static int64_t *in_stage(const struct play *play, int64_t offset) {
    if (offset < 0 || offset >= play->box.shared_bytes)
        ck_abort_msg("offset %d is outside the stage", (int)offset);
    return &play->shared[offset];
}

/* Whole vectors are written, in no order, so none may be written twice. */
static void load(struct play *play, struct corner corner, int side) {
    const opdock_box_walk *walk = &play->box.sides[side].vectors;
    const int64_t vector = play->request.device.vector_bytes;
    for (int32_t move = 0; move < walk->items * walk->batch; move++) {
        const struct spot spot = spot_of(play, walk, move, corner, side);
        const int64_t late = spot.memory % vector;
        if (is_skipped(walk, move) || spot.run - late >= play->box.sides[side].run_bytes)
            continue;
        for (int64_t at = -late; at < vector - late; at++) {
            int64_t *byte = in_stage(play, spot.stage + at);
            if (spot.stage % vector != late || *byte != NOTHING)
                ck_abort_msg("a run does not have its vectors to itself");
            *byte = spot.memory + at;
        }
    }
}

static void turn(struct play *play, struct corner corner) {
    const opdock_box_walk *walk = &play->box.turn;
    for (int32_t move = 0; move < walk->items * walk->batch; move++) {
        const opdock_box_offset offset = move_of(walk, move);
        int64_t *held = &play->registers[move];
        *held = 0;
        for (int side = 1; side < play->request.sides; side++)
            *held =
                joined(*held, *in_stage(play, stage_start(play, corner, side) +
                                                  play->box.sides[side].lead + offset.in[side]));
    }
    for (int32_t move = 0; move < walk->items * walk->batch; move++) {
        const int64_t to = stage_start(play, corner, OUT) + move_of(walk, move).in[OUT];
        for (int32_t at = 0; at < play->request.element_bytes[OUT]; at++)
            *in_stage(play, to + at) = play->registers[move];
    }
}

/* Every store must be final, since boxes run in any order. */
static void put(struct play *play, int64_t memory, int64_t stage, int64_t bytes) {
    if (memory + bytes > play->out_bytes || memory % bytes || stage % bytes)
        ck_abort_msg("a store is outside the output, or not aligned");
    for (int64_t *to = play->out + memory; bytes--; to++, stage++) {
        if (*to != NOTHING && *to != *in_stage(play, stage))
            ck_abort_msg("two stores differ");
        *to = *in_stage(play, stage);
    }
}

static void store(struct play *play, struct corner corner) {
    const opdock_box *box = &play->box;
    const int64_t vector = play->request.device.vector_bytes;
    const int64_t sector = play->request.sector_bytes;
    const int64_t bytes = box->sides[OUT].run_bytes;
    int64_t end = bytes < sector ? 0 : bytes - sector + 1;
    if (!corner.last)
        end = box->axes[box->seam_axis].step * box->axes[box->seam_axis].stride[OUT];
    const opdock_box_walk *walk = &box->sides[OUT].vectors;
    for (int32_t move = 0; move < walk->items * walk->batch; move++) {
        const struct spot spot = spot_of(play, walk, move, corner, OUT);
        const int64_t start = spot.run - spot.memory % sector;
        if (!is_skipped(walk, move) && start >= 0 && start < end)
            put(play, spot.memory & -vector, spot.stage - spot.memory % vector, vector);
    }
    for (int32_t move = 0; move < box->edges.items * box->edges.batch; move++) {
        const struct spot spot = spot_of(play, &box->edges, move, corner, OUT);
        const bool head = spot.run < sector;
        const int64_t shift = head ? 0 : bytes - 2 * sector;
        const int64_t start = spot.run + shift - (spot.memory + shift) % sector;
        if (!is_skipped(&box->edges, move) && spot.run + shift < bytes &&
            (head ? corner.first && start < 0 : corner.last && start >= end))
            put(play, spot.memory + shift, spot.stage + shift, play->request.element_bytes[OUT]);
    }
}

/* Takes each element's bytes away, so that any left over were stray. */
static void assert_output(struct play *play) {
    for (int64_t element = 0; element < play->loop.count; element++) {
        int64_t at[OPDOCK_BOX_SIDES] = {0};
        int64_t right = 0;
        for (int side = 0; side < play->request.sides; side++) {
            int64_t index = element;
            at[side] = (int64_t)play->request.address[side];
            for (const opdock_axis *axis = play->loop.axes; index; index /= axis++->length)
                at[side] += index % axis->length * axis->stride[side];
            right = side == OUT ? 0 : joined(right, at[side]);
        }
        for (int32_t byte = 0; byte < play->request.element_bytes[OUT]; byte++) {
            if (play->out[at[OUT] + byte] != right)
                ck_abort_msg("element %d is wrong", (int)element);
            play->out[at[OUT] + byte] = NOTHING;
        }
    }
    for (int64_t at = 0; at < play->out_bytes; at++)
        if (play->out[at] != NOTHING)
            ck_abort_msg("byte %d was written", (int)at);
}

static void play_call(struct play *play) {
    opdock_plan_box(&play->box, &play->loop, &play->request);
    ck_assert_int_le(play->box.shared_bytes, OPDOCK_BOX_MOST_SHARED(play->request.stage_bytes));
    ck_assert_int_le(play->box.turn.batch, play->request.element_batch);
    ck_assert_int_le(play->box.turn.items, play->box.threads);
    ck_assert_int_le(play->box.threads, play->request.threads);
    ck_assert_int_le(play->box.sides[1].vectors.batch, play->request.vector_batch);
    for (const opdock_box_axis *axis = play->box.axes; axis < play->box.axes + play->box.ndim;
         axis++)
        for (int side = 1; side < play->request.sides; side++)
            ck_assert(axis->stride[side] || !axis->stage_stride[side]);
    const size_t out_size = (size_t)play->out_bytes * sizeof(int64_t);
    const size_t shared_size = (size_t)play->box.shared_bytes * sizeof(int64_t);
    play->out = memset(keep(malloc(out_size)), NOTHING, out_size);
    play->shared = keep(malloc(shared_size));
    play->registers = keep(calloc((size_t)play->box.threads, sizeof(int64_t[OPDOCK_BOX_BATCH])));
    for (int64_t index = 0; index < play->box.boxes; index++) {
        const struct corner corner = corner_of(play, index);
        memset(play->shared, NOTHING, shared_size);
        for (int side = 1; side < play->request.sides; side++)
            load(play, corner, side);
        turn(play, corner);
        store(play, corner);
    }
    assert_output(play);
}

START_TEST(each_element_lands_in_its_place_and_nothing_else_is_written) {
    int seamed = 0;
    random_state = (uint64_t)_i;
    for (int call = 0; call < CALLS_TO_A_SEED; call++) {
        struct play play;
        deal_call(&play);
        int32_t *bytes = play.request.element_bytes;
        if (play.request.sides == 2 && bytes[OUT] == bytes[1])
            bytes[OUT] = bytes[1] = opdock_widen_elements(&play.loop, &play.request);
        if (opdock_box_refusal(&play.loop, &play.request))
            continue;
        play_call(&play);
        seamed += play.box.seam_axis >= 0;
    }
    ck_assert_int_gt(seamed, 0);
}

static const struct {
    int32_t size, columns, rows;
} aligned[] = {{1, 4112, 4144}, {2, 4104, 2056}, {4, 4100, 2052}, {4, 4096, 4096}, {8, 4098, 2050}};

START_TEST(an_aligned_transpose_turns_with_no_conflicts) {
    const int64_t size = aligned[_i].size;
    const int64_t columns = aligned[_i].columns;
    const int64_t rows = aligned[_i].rows;
    const opdock_loop loop = {
        .count = columns * rows,
        .ndim = 2,
        .axes = {{columns, {size, size * rows}}, {rows, {size * columns, size}}}};
    const opdock_box_request request = {.device = {32, 16, 32, 4, true},
                                        .sides = 2,
                                        .element_bytes = {(int32_t)size, (int32_t)size},
                                        .stage_bytes = 26 << 10,
                                        .sector_bytes = 32,
                                        .threads = 1024,
                                        .element_batch = (int32_t)(64 / size),
                                        .vector_batch = 5};
    opdock_box box;
    opdock_plan_box(&box, &loop, &request);
    for (int side = 0; side < request.sides; side++) {
        int32_t offsets[32];
        for (int32_t lane = 0; lane < COUNT(offsets); lane++)
            offsets[lane] = (int32_t)move_of(&box.turn, lane * box.turn.batch).in[side];
        ck_assert_int_eq(opdock_conflict_degree(&request.device, offsets, 32, (int32_t)size), 1);
        ck_assert_int_eq(box.sides[side].conflicts, 1);
    }
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, an_aligned_transpose_turns_with_no_conflicts, aligned);
    tcase_add_loop_test(tests, each_element_lands_in_its_place_and_nothing_else_is_written, 0,
                        SEEDS);
}
