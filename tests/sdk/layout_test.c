/* Plays a plan out on the host: registers, shared memory and exchanges, for random layout pairs.
 * Who holds what, and what conflicts, are worked out here from their definitions alone. */
#include "support/support.h"

#include <opdock/sdk/layout.h>
#include <opdock/sdk/testing.h>

enum { MOST_ELEMENTS = 1 << 14, MOST_PRIMES = 16, PAIRS_TO_A_SEED = 60, SEEDS = 10 };

static const opdock_simt hopper = {32, 16, 32, 4, true};

static uint64_t random_state;

static int32_t below(int32_t end) {
    return (int32_t)(opdock_random(&random_state) % (uint64_t)end);
}

/* ---- Random requests ---- */

/* The prime factors of a tile. */
struct primes {
    int32_t count;
    int32_t size[MOST_PRIMES], axis[MOST_PRIMES];
    int32_t lanes, holders; /* the first so many are 2s for the lanes; then the subgroups' */
};

static void deal_strides(opdock_nested_axis *axes, int32_t ndim) {
    int32_t threads = 1;
    int32_t subgroups = 1;
    for (int32_t i = 0, first = below(ndim), other = below(ndim); i < ndim; i++) {
        opdock_nested_axis *axis = &axes[(first + i) % ndim];
        axis->thread_stride = threads;
        threads *= axis->thread;
        axis = &axes[(other + ndim - i) % ndim];
        axis->subgroup_stride = subgroups;
        subgroups *= axis->subgroup;
    }
}

/* Equal primes trade axes, so the shape and the numbers of lanes and subgroups stay. */
static void deal_layout(opdock_nested_axis *axes, int32_t ndim, struct primes primes) {
    for (int32_t i = 0; i < primes.count; i++) {
        const int32_t other = below(primes.count);
        const int32_t axis = primes.axis[i];
        if (primes.size[other] != primes.size[i])
            continue;
        primes.axis[i] = primes.axis[other];
        primes.axis[other] = axis;
    }
    for (int32_t i = 0; i < ndim; i++)
        axes[i] = (opdock_nested_axis){1, 1, 1, 1, 1, 0, 0};
    for (int32_t i = 0; i < primes.count; i++) {
        opdock_nested_axis *axis = &axes[primes.axis[i]];
        int32_t *in_registers[] = {&axis->batch, &axis->outer, &axis->element};
        *(i < primes.lanes     ? &axis->thread
          : i < primes.holders ? &axis->subgroup
                               : in_registers[below(3)]) *= primes.size[i];
    }
    deal_strides(axes, ndim);
}

static opdock_conversion_request random_request(void) {
    struct primes primes = {.lanes = 2 + below(5)};
    opdock_conversion_request request = {
        .device = {1 << primes.lanes, 8 << below(3), 8 << below(4), 4 << below(2), below(4) != 0},
        .element_bytes = 1 << below(4),
        .ndim = 1 + below(3),
        .shape = {1, 1, 1},
        .straight = !below(4)};
    primes.holders = primes.lanes + below(3);
    const int32_t count = primes.holders + below(7);
    for (int32_t elements = 1; primes.count < count && 3 * elements <= MOST_ELEMENTS;) {
        const int32_t i = primes.count++;
        primes.size[i] = i < primes.lanes || below(8) ? 2 : 3;
        primes.axis[i] = below(request.ndim);
        request.shape[primes.axis[i]] *= primes.size[i];
        elements *= primes.size[i];
    }
    deal_layout(request.source, request.ndim, primes);
    deal_layout(request.destination, request.ndim, primes);
    return request;
}

/* ---- The simulation ---- */

static int32_t take(int32_t *number, int32_t length) {
    const int32_t digit = *number % length;
    *number /= length;
    return digit;
}

static int32_t holder_along(int32_t number, int32_t stride, int32_t length) {
    return length == 1 ? 0 : number / stride % length;
}

/* The element, in row-major order, that a nested layout gives to a thread's register. */
static int32_t held(const opdock_conversion_request *request, const opdock_nested_axis *axes,
                    int32_t thread, int32_t index) {
    int32_t element[OPDOCK_TILE_AXES] = {0};
    int32_t outer[OPDOCK_TILE_AXES] = {0};
    int32_t batch[OPDOCK_TILE_AXES] = {0};
    const int32_t lane = take(&thread, request->device.subgroup_size);
    for (int32_t i = request->ndim - 1; i >= 0; i--)
        element[i] = take(&index, axes[i].element);
    for (int32_t i = request->ndim - 1; i >= 0; i--)
        outer[i] = take(&index, axes[i].outer);
    for (int32_t i = request->ndim - 1; i >= 0; i--)
        batch[i] = take(&index, axes[i].batch);
    int32_t whole = 0;
    for (int32_t i = 0; i < request->ndim; i++) {
        const opdock_nested_axis *axis = &axes[i];
        int32_t place = holder_along(thread, axis->subgroup_stride, axis->subgroup);
        place = (place * axis->batch + batch[i]) * axis->outer + outer[i];
        place = place * axis->thread + holder_along(lane, axis->thread_stride, axis->thread);
        whole = whole * request->shape[i] + place * axis->element + element[i];
    }
    return whole;
}

/* Goes word by word. A turn has as many lanes as could fill the banks once. */
static int32_t counted_degree(const opdock_simt *simt, const int32_t *offsets, int32_t bytes) {
    const int32_t words = (bytes + simt->bank_bytes - 1) / simt->bank_bytes;
    const int32_t turn = simt->banks / words;
    int32_t degree = 0;
    for (int32_t first = 0; first < simt->subgroup_size; first += turn) {
        int32_t wanted[OPDOCK_MAX_BANKS] = {0};
        for (int32_t lane = first; lane < first + turn && lane < simt->subgroup_size; lane++) {
            const int32_t word = offsets[lane] / simt->bank_bytes;
            bool fresh = true;
            for (int32_t earlier = first; earlier < lane; earlier++)
                fresh &= offsets[earlier] / simt->bank_bytes != word;
            for (int32_t i = 0; fresh && i < words; i++)
                wanted[(word + i) % simt->banks]++;
        }
        for (int32_t bank = 0; bank < simt->banks; bank++)
            degree = wanted[bank] > degree ? wanted[bank] : degree;
    }
    return degree;
}

static struct {
    int32_t registers[MOST_ELEMENTS]; /* thread by thread */
    int32_t shared[2 * MOST_ELEMENTS];
} block;

/* Only a vector's first element is looked up; the rest must lie after it. Returns the degree. */
static int32_t play_access(const opdock_conversion *plan, const opdock_access *access) {
    const int32_t bytes = access->width * plan->element_bytes;
    const int32_t lanes = plan->device.subgroup_size;
    int32_t offsets[OPDOCK_MAX_SUBGROUP] = {0};
    int32_t degree = 0;
    ck_assert_int_le(bytes, plan->device.vector_bytes);
    for (int32_t index = 0; index < plan->registers; index += access->width) {
        for (int32_t thread = 0; thread < plan->threads; thread++) {
            const int32_t slot = thread * plan->registers + index;
            const int32_t offset =
                opdock_shared_offset(plan, opdock_layout_element(&access->layout, slot));
            if (offset % bytes || offset + bytes > plan->shared_bytes)
                ck_abort_msg("a vector of %d bytes at %d", bytes, offset);
            int32_t *shared = &block.shared[offset / plan->element_bytes];
            const size_t size = (size_t)access->width * sizeof *shared;
            if (access == &plan->write)
                memcpy(shared, &block.registers[slot], size);
            else
                memcpy(&block.registers[slot], shared, size);
            offsets[thread % lanes] = offset;
            const int32_t own =
                thread % lanes == lanes - 1 ? counted_degree(&plan->device, offsets, bytes) : 0;
            degree = own > degree ? own : degree;
        }
    }
    return degree;
}

static void play_exchange(const opdock_conversion *plan, opdock_exchange exchange) {
    ck_assert(plan->device.shuffles);
    ck_assert_int_lt(1 << exchange.lane_bit, plan->device.subgroup_size);
    for (int32_t slot = 0; slot < plan->threads * plan->registers; slot++) {
        if (slot / plan->registers >> exchange.lane_bit & 1 ||
            !(slot % plan->registers >> exchange.register_bit & 1))
            continue;
        const int32_t other =
            slot + (plan->registers << exchange.lane_bit) - (1 << exchange.register_bit);
        const int32_t given = block.registers[slot];
        block.registers[slot] = block.registers[other];
        block.registers[other] = given;
    }
}

static opdock_conversion played(const opdock_conversion_request *request) {
    opdock_conversion plan;
    ck_assert_pstr_eq(opdock_plan_conversion(&plan, request), NULL);
    const int32_t registers = plan.registers;
    memset(block.shared, -1, sizeof block.shared);
    for (int32_t slot = 0; slot < plan.threads * registers; slot++)
        block.registers[slot] = held(request, request->source, slot / registers,
                                     opdock_register_to_write(&plan, slot % registers));
    ck_assert_int_eq(play_access(&plan, &plan.write), plan.write.conflicts);
    ck_assert_int_eq(play_access(&plan, &plan.read), plan.read.conflicts);
    for (int32_t i = 0; i < plan.exchange_count; i++)
        play_exchange(&plan, plan.exchanges[i]);
    for (int32_t slot = 0; slot < plan.threads * registers; slot++) {
        const int32_t kept = opdock_register_to_keep(&plan, slot % registers);
        if (kept >= registers ||
            block.registers[slot - slot % registers + kept] !=
                held(request, request->destination, slot / registers, slot % registers))
            ck_abort_msg("register %d of thread %d", slot % registers, slot / registers);
    }
    return plan;
}

/* ---- Tests ---- */

START_TEST(each_element_reaches_its_thread_with_the_stated_conflicts) {
    int exchanging = 0;
    int conflicting = 0;
    random_state = (uint64_t)_i;
    for (int pair = 0; pair < PAIRS_TO_A_SEED; pair++) {
        const opdock_conversion_request request = random_request();
        const opdock_conversion plan = played(&request);
        const int32_t twos = plan.registers & -plan.registers;
        const int32_t vector = request.device.vector_bytes / request.element_bytes;
        if (!request.straight)
            ck_assert_int_eq(plan.read.width, twos < vector ? twos : vector);
        exchanging += plan.exchange_count > 0;
        conflicting += plan.write.conflicts > 1 || plan.read.conflicts > 1;
    }
    ck_assert_int_gt(exchanging, 0);
    ck_assert_int_gt(conflicting, 0);
}

/* A thread has 8 halves of a row in the source, and of a column in the destination. */
static opdock_conversion_request transpose(void) {
    return (opdock_conversion_request){
        .device = hopper,
        .element_bytes = 2,
        .ndim = 2,
        .shape = {64, 64},
        .source = {{4, 4, 1, 4, 1, 1, 8}, {1, 1, 1, 8, 8, 0, 1}},
        .destination = {{1, 1, 1, 8, 8, 0, 1}, {4, 4, 1, 4, 1, 1, 8}}};
}

START_TEST(a_transpose_is_read_wide_without_conflicts) {
    opdock_conversion_request request = transpose();
    request.device.shuffles = _i;
    const opdock_conversion plan = played(&request);
    ck_assert_int_eq(plan.read.width, 8);
    ck_assert_int_eq(plan.write.width, _i ? 8 : 4);
    ck_assert_int_eq(plan.write.conflicts, 1);
    ck_assert_int_eq(plan.read.conflicts, 1);
    request.straight = true;
    ck_assert_int_eq(played(&request).read.width, 1);
}

START_TEST(a_bad_request_is_refused_with_the_reason) {
    opdock_conversion plan;
    opdock_conversion_request request = transpose();
    request.source[1].element = 4;
    assert_contains(opdock_plan_conversion(&plan, &request),
                    "source layout does not cover axis 1 exactly: 1 x 1 x 1 x 8 x 4 is not 64");
    request = transpose();
    request.destination[0] = (opdock_nested_axis){-1, -1, 1, 8, 8, 0, 1};
    assert_contains(opdock_plan_conversion(&plan, &request), "does not cover axis 0");
    request = transpose();
    request.destination[1].thread_stride = 1;
    assert_contains(opdock_plan_conversion(&plan, &request), "exactly one thread");
    request = transpose();
    request.device.subgroup_size = 64;
    assert_contains(opdock_plan_conversion(&plan, &request), "32 threads to a subgroup");
    request = transpose();
    request.destination[1] = (opdock_nested_axis){2, 8, 1, 4, 1, 1, 8};
    assert_contains(opdock_plan_conversion(&plan, &request), "has 128 threads");
    request = transpose();
    request.device.banks = 0;
    assert_contains(opdock_plan_conversion(&plan, &request), "powers of two");
    request = transpose();
    request.shape[0] = INT32_MAX;
    assert_contains(opdock_plan_conversion(&plan, &request), "2^20 elements");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_element_reaches_its_thread_with_the_stated_conflicts, 0, SEEDS);
    tcase_add_loop_test(tests, a_transpose_is_read_wide_without_conflicts, 0, 2);
    tcase_add_test(tests, a_bad_request_is_refused_with_the_reason);
}
