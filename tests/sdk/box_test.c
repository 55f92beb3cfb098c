/* Simulates the boxed kernel on the host, for random calls. In place of data, each byte holds a
 * hash of the addresses that it came from. */
#include "support/support.h"

#include <opdock/sdk/box.h>
#include <opdock/sdk/testing.h>

enum { OUT, STAGE = OPDOCK_BOX_STAGE, MEMORY = OPDOCK_BOX_MEMORY, RUN = OPDOCK_BOX_RUN };
enum { MAX_ELEMENTS = 40000, MAX_AXES = 6, CALLS_PER_SEED = 80, SEEDS = 10, NOTHING = -1 };

static uint64_t random_state;

static int32_t random_below(int32_t end) {
    return (int32_t)(opdock_random(&random_state) % (uint64_t)end);
}

struct simulation {
    opdock_loop loop;
    opdock_box_request request;
    opdock_box box;
    int64_t out_bytes;
    int64_t *out, *shared, *registers;
};

/* Sometimes gives an axis gaps, or makes an input's axis run backward or broadcast. Returns the
 * size of the tensor's memory. */
static int64_t random_strides(struct simulation *sim, int side, const int32_t *order) {
    const int32_t size = sim->request.element_bytes[side];
    int64_t stride = side != OUT && !random_below(8) ? 2 * size : size;
    sim->request.address[side] = random_below(2) ? 64 : 64 + (uint64_t)(random_below(32) * size);
    for (int32_t at = 0; at < sim->loop.ndim; at++) {
        opdock_axis *axis = &sim->loop.axes[order[at]];
        const int32_t oddity = side != OUT ? random_below(12) : -1;
        axis->stride[side] = oddity == 0 ? -stride : oddity == 1 && at ? 0 : stride;
        sim->request.address[side] += oddity == 0 ? (uint64_t)(stride * (axis->length - 1)) : 0;
        stride = stride * axis->length + (random_below(6) ? 0 : random_below(9) * size);
    }
    return stride + (int64_t)sim->request.address[side];
}

static void random_call(struct simulation *sim) {
    static const int32_t longest[] = {4, 12, 40, 300};
    int32_t order[MAX_AXES] = {0, 1, 2, 3, 4, 5};
    opdock_loop *loop = &sim->loop;
    sim->request =
        (opdock_box_request){.device = {16 << random_below(2), 8 << random_below(2), 32, 4, false},
                             .sides = random_below(2) ? 2 : 3 + random_below(2),
                             .element_bytes = {1 << random_below(4), 1 << random_below(4),
                                               1 << random_below(4), 1 << random_below(4)},
                             .stage_bytes = 128 << random_below(8),
                             .sector_bytes = 32,
                             .threads = 128 << random_below(4),
                             .element_batch = 4 << random_below(5),
                             .vector_batch = 1 + random_below(6)};
    *loop = (opdock_loop){.count = 1};
    for (int32_t axes = 1 + random_below(MAX_AXES); loop->ndim < axes;) {
        const int32_t length = 2 + random_below(longest[random_below(COUNT(longest))]);
        if (loop->count * length > MAX_ELEMENTS)
            break;
        loop->axes[loop->ndim++].length = length;
        loop->count *= length;
    }
    sim->out_bytes = random_strides(sim, OUT, order);
    for (int side = 1; side < sim->request.sides; side++) {
        for (int32_t at = random_below(3) ? 0 : loop->ndim; at < loop->ndim; at++) {
            const int32_t other = random_below(at + 1);
            const int32_t axis = order[at];
            order[at] = order[other];
            order[other] = axis;
        }
        if (random_below(12)) /* else it is one element */
            random_strides(sim, side, order);
    }
}

/* Where a box's first runs start. */
struct corner {
    int64_t at[OPDOCK_BOX_SIDES];
    bool first, last; /* along the seam */
};

static struct corner corner_of(const struct simulation *sim, int64_t index) {
    const opdock_box *box = &sim->box;
    struct corner corner = {.first = true, .last = true};
    for (int side = 0; side < sim->request.sides; side++)
        corner.at[side] = (int64_t)sim->request.address[side] - box->sides[side].lead;
    for (int32_t at = 0; at < box->grid_axes; at++) {
        const opdock_box_axis *axis = &box->axes[box->grid_order[at]];
        const int64_t own = index % axis->boxes;
        const bool last = own == axis->boxes - 1;
        index /= axis->boxes;
        for (int side = 0; side < sim->request.sides; side++)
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

static int64_t stage_start(const struct simulation *sim, struct corner corner, int side) {
    return sim->box.sides[side].origin + corner.at[side] % sim->request.device.vector_bytes;
}

struct position {
    int64_t stage, memory, run;
};

static struct position position_of(const struct simulation *sim, const opdock_box_walk *walk,
                                   int32_t move, struct corner corner, int side) {
    const opdock_box_offset offset = move_of(walk, move);
    return (struct position){stage_start(sim, corner, side) + offset.in[STAGE],
                             corner.at[side] + offset.in[MEMORY], offset.in[RUN]};
}

static int64_t hash_address(int64_t so_far, int64_t address) {
    return so_far * 1000003 + address;
}

static int64_t *in_stage(const struct simulation *sim, int64_t offset) {
    if (offset < 0 || offset >= sim->box.shared_bytes)
        ck_abort_msg("offset %d is outside the stage", (int)offset);
    return &sim->shared[offset];
}

/* Whole vectors are written, in no order, so none may be written twice. */
static void load(struct simulation *sim, struct corner corner, int side) {
    const opdock_box_walk *walk = &sim->box.sides[side].vectors;
    const int64_t vector = sim->request.device.vector_bytes;
    for (int32_t move = 0; move < walk->items * walk->batch; move++) {
        const struct position position = position_of(sim, walk, move, corner, side);
        const int64_t misalignment = position.memory % vector;
        if (is_skipped(walk, move) || position.run - misalignment >= sim->box.sides[side].run_bytes)
            continue;
        for (int64_t at = -misalignment; at < vector - misalignment; at++) {
            int64_t *byte = in_stage(sim, position.stage + at);
            if (position.stage % vector != misalignment || *byte != NOTHING)
                ck_abort_msg("a run does not have its vectors to itself");
            *byte = position.memory + at;
        }
    }
}

static void turn(struct simulation *sim, struct corner corner) {
    const opdock_box_walk *walk = &sim->box.turn;
    for (int32_t move = 0; move < walk->items * walk->batch; move++) {
        const opdock_box_offset offset = move_of(walk, move);
        int64_t *held = &sim->registers[move];
        *held = 0;
        for (int side = 1; side < sim->request.sides; side++)
            *held = hash_address(*held,
                                 *in_stage(sim, stage_start(sim, corner, side) +
                                                    sim->box.sides[side].lead + offset.in[side]));
    }
    for (int32_t move = 0; move < walk->items * walk->batch; move++) {
        const int64_t to = stage_start(sim, corner, OUT) + move_of(walk, move).in[OUT];
        for (int32_t at = 0; at < sim->request.element_bytes[OUT]; at++)
            *in_stage(sim, to + at) = sim->registers[move];
    }
}

/* Every store must be final, since boxes run in any order. */
static void put(struct simulation *sim, int64_t memory, int64_t stage, int64_t bytes) {
    if (memory + bytes > sim->out_bytes || memory % bytes || stage % bytes)
        ck_abort_msg("a store is outside the output, or not aligned");
    for (int64_t *to = sim->out + memory; bytes--; to++, stage++) {
        if (*to != NOTHING && *to != *in_stage(sim, stage))
            ck_abort_msg("two stores differ");
        *to = *in_stage(sim, stage);
    }
}

static void store(struct simulation *sim, struct corner corner) {
    const opdock_box *box = &sim->box;
    const int64_t vector = sim->request.device.vector_bytes;
    const int64_t sector = sim->request.sector_bytes;
    const int64_t bytes = box->sides[OUT].run_bytes;
    int64_t end = bytes < sector ? 0 : bytes - sector + 1;
    if (!corner.last)
        end = box->axes[box->seam_axis].step * box->axes[box->seam_axis].stride[OUT];
    const opdock_box_walk *walk = &box->sides[OUT].vectors;
    for (int32_t move = 0; move < walk->items * walk->batch; move++) {
        const struct position position = position_of(sim, walk, move, corner, OUT);
        const int64_t start = position.run - position.memory % sector;
        if (!is_skipped(walk, move) && start >= 0 && start < end)
            put(sim, position.memory & -vector, position.stage - position.memory % vector, vector);
    }
    for (int32_t move = 0; move < box->edges.items * box->edges.batch; move++) {
        const struct position position = position_of(sim, &box->edges, move, corner, OUT);
        const bool head = position.run < sector;
        const int64_t shift = head ? 0 : bytes - 2 * sector;
        const int64_t start = position.run + shift - (position.memory + shift) % sector;
        if (!is_skipped(&box->edges, move) && position.run + shift < bytes &&
            (head ? corner.first && start < 0 : corner.last && start >= end))
            put(sim, position.memory + shift, position.stage + shift,
                sim->request.element_bytes[OUT]);
    }
}

/* Checks and clears each element's bytes, so that any byte still set is a stray write. */
static void assert_output(struct simulation *sim) {
    for (int64_t element = 0; element < sim->loop.count; element++) {
        int64_t at[OPDOCK_BOX_SIDES] = {0};
        int64_t right = 0;
        for (int side = 0; side < sim->request.sides; side++) {
            int64_t index = element;
            at[side] = (int64_t)sim->request.address[side];
            for (const opdock_axis *axis = sim->loop.axes; index; index /= axis++->length)
                at[side] += index % axis->length * axis->stride[side];
            right = side == OUT ? 0 : hash_address(right, at[side]);
        }
        for (int32_t byte = 0; byte < sim->request.element_bytes[OUT]; byte++) {
            if (sim->out[at[OUT] + byte] != right)
                ck_abort_msg("element %d is wrong", (int)element);
            sim->out[at[OUT] + byte] = NOTHING;
        }
    }
    for (int64_t at = 0; at < sim->out_bytes; at++)
        if (sim->out[at] != NOTHING)
            ck_abort_msg("byte %d was written", (int)at);
}

static void simulate_call(struct simulation *sim) {
    opdock_plan_box(&sim->box, &sim->loop, &sim->request);
    ck_assert_int_le(sim->box.shared_bytes, OPDOCK_BOX_MOST_SHARED(sim->request.stage_bytes));
    ck_assert_int_le(sim->box.turn.batch, sim->request.element_batch);
    ck_assert_int_le(sim->box.turn.items, sim->box.threads);
    ck_assert_int_le(sim->box.threads, sim->request.threads);
    ck_assert_int_le(sim->box.sides[1].vectors.batch, sim->request.vector_batch);
    for (const opdock_box_axis *axis = sim->box.axes; axis < sim->box.axes + sim->box.ndim; axis++)
        for (int side = 1; side < sim->request.sides; side++)
            ck_assert(axis->stride[side] || !axis->stage_stride[side]);
    const size_t out_size = (size_t)sim->out_bytes * sizeof(int64_t);
    const size_t shared_size = (size_t)sim->box.shared_bytes * sizeof(int64_t);
    sim->out = memset(keep(malloc(out_size)), NOTHING, out_size);
    sim->shared = keep(malloc(shared_size));
    sim->registers = keep(calloc((size_t)sim->box.threads, sizeof(int64_t[OPDOCK_BOX_BATCH])));
    for (int64_t index = 0; index < sim->box.boxes; index++) {
        const struct corner corner = corner_of(sim, index);
        memset(sim->shared, NOTHING, shared_size);
        for (int side = 1; side < sim->request.sides; side++)
            load(sim, corner, side);
        turn(sim, corner);
        store(sim, corner);
    }
    assert_output(sim);
}

START_TEST(each_element_lands_in_its_place_and_nothing_else_is_written) {
    int seamed = 0;
    random_state = (uint64_t)_i;
    for (int call = 0; call < CALLS_PER_SEED; call++) {
        struct simulation sim;
        random_call(&sim);
        int32_t *bytes = sim.request.element_bytes;
        if (sim.request.sides == 2 && bytes[OUT] == bytes[1])
            bytes[OUT] = bytes[1] = opdock_widen_elements(&sim.loop, &sim.request);
        if (opdock_box_refusal(&sim.loop, &sim.request))
            continue;
        simulate_call(&sim);
        seamed += sim.box.seam_axis >= 0;
    }
    ck_assert_int_gt(seamed, 0);
}

struct flat_side {
    int64_t grid_strides[OPDOCK_BOX_AXES];
    int32_t turn_strides[OPDOCK_BOX_DIGITS], turn_offsets[OPDOCK_BOX_BATCH];
};

/* Finds each box's corner from the flattened grid, as a kernel does. */
static void assert_flat_grid(const struct simulation *sim, int side, const struct flat_side *flat) {
    const opdock_box *box = &sim->box;
    opdock_box_grid_axis axes[OPDOCK_BOX_AXES];
    int32_t seam_axis = NOTHING - 1;
    int32_t step_bytes = NOTHING;
    opdock_flatten_box_grid(box, axes, &seam_axis, &step_bytes);
    const opdock_box_axis *seam = box->seam_axis < 0 ? NULL : &box->axes[box->seam_axis];
    ck_assert_int_eq(seam_axis == -1 ? -1 : box->grid_order[seam_axis], box->seam_axis);
    ck_assert_int_eq(step_bytes, seam ? seam->step * seam->stride[OUT] : 0);
    for (uint32_t index = 0; index < box->boxes; index++) {
        int64_t at = (int64_t)sim->request.address[side] - box->sides[side].lead;
        uint32_t rest = index;
        for (int32_t i = 0; i < box->grid_axes; i++) {
            const opdock_divisor by = axes[i].boxes;
            const uint32_t next =
                ((uint32_t)((uint64_t)rest * by.multiplier >> 32) + rest) >> by.shift;
            const uint32_t digit = rest - next * by.length;
            const uint32_t back = digit == by.length - 1 ? axes[i].back : 0;
            at += (digit * axes[i].step - back) * flat->grid_strides[i];
            rest = next;
        }
        if (at != corner_of(sim, index).at[side])
            ck_abort_msg("box %u starts in the wrong place", index);
    }
}

/* Finds each move of the turn from the flattened strides, as a kernel does. */
static void assert_flat_turn(const opdock_box_walk *walk, int side, const struct flat_side *flat) {
    for (int32_t move = 0; move < walk->items * walk->batch; move++) {
        int64_t at = flat->turn_offsets[move % walk->batch];
        int64_t item = move / walk->batch;
        for (int32_t i = 0; i < walk->digits; i++) {
            const int64_t next = item * opdock_box_multiplier(&walk->digit[i]) >> 32;
            at += (item - next * walk->digit[i].length) * flat->turn_strides[i];
            item = next;
        }
        if (at != move_of(walk, move).in[side])
            ck_abort_msg("move %d of the turn is in the wrong place", move);
    }
}

static void assert_flat_batch(const opdock_box_walk *walk) {
    enum { CAPACITY = 7 };
    uint32_t first_items[CAPACITY + 1] = {0};
    opdock_flatten_box_batch(walk, first_items, CAPACITY);
    for (int32_t i = 0; i < walk->batch; i++)
        ck_assert_int_eq(first_items[i], walk->first_items[i]);
    for (int32_t i = walk->batch; i < CAPACITY; i++)
        ck_assert_uint_ge(first_items[i], (uint32_t)walk->items);
    ck_assert_uint_eq(first_items[CAPACITY], 0);
}

START_TEST(a_flattened_plan_gives_the_same_addresses) {
    int seamed = 0;
    random_state = SEEDS;
    for (int call = 0; call < 2 * CALLS_PER_SEED; call++) {
        struct simulation sim;
        random_call(&sim);
        if (opdock_box_refusal(&sim.loop, &sim.request))
            continue;
        opdock_plan_box(&sim.box, &sim.loop, &sim.request);
        for (int side = 0; side < sim.request.sides; side++) {
            struct flat_side flat;
            opdock_flatten_box_side(&sim.box, side, flat.grid_strides, flat.turn_strides,
                                    flat.turn_offsets);
            assert_flat_grid(&sim, side, &flat);
            assert_flat_turn(&sim.box.turn, side, &flat);
            assert_flat_batch(&sim.box.sides[side].vectors);
        }
        seamed += sim.box.seam_axis >= 0;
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
    tcase_add_test(tests, a_flattened_plan_gives_the_same_addresses);
}
