/* Plans a layout conversion through shared memory.
 *
 * A vector in shared memory is a few digits of size 2. A thread that has all of them in registers
 * moves it in one access. So the planner picks those digits, brings them to the front of both
 * sides' registers, and lays the memory out so that the side with the wider accesses runs straight
 * through it. The swizzle then removes the other side's bank conflicts. */
#include "nested.h"

int32_t opdock_layout_element(const opdock_layout *layout, int32_t slot) {
    int32_t element = 0;
    for (const opdock_digit *digit = layout->digits; slot; slot /= digit++->size)
        element += slot % digit->size * digit->step;
    return element;
}

int32_t opdock_layout_slot(const opdock_layout *layout, int32_t element) {
    int32_t slot = 0;
    for (int32_t at = layout->count - 1; at >= 0; at--)
        slot = slot * layout->digits[at].size +
               element / layout->digits[at].step % layout->digits[at].size;
    return slot;
}

int32_t opdock_shared_offset(const opdock_conversion *plan, int32_t element) {
    const int32_t plain = opdock_layout_slot(&plan->shared, element);
    int32_t swizzled = plain;
    for (int bit = 0; plain >> bit; bit++)
        swizzled ^= plain >> bit & 1 ? plan->swizzle[bit] : 0;
    return swizzled * plan->element_bytes;
}

int32_t opdock_register_to_write(const opdock_conversion *plan, int32_t index) {
    return opdock_layout_slot(&plan->source, opdock_layout_element(&plan->write.layout, index));
}

int32_t opdock_register_to_keep(const opdock_conversion *plan, int32_t index) {
    return opdock_layout_slot(&plan->exchanged, opdock_layout_element(&plan->destination, index));
}

/* Positions among a layout's digits. They are the same in both layouts, which have equally many
 * registers. */
struct positions {
    int32_t placed; /* how many of the vector's digits have been chosen so far */
    int32_t vector, lanes, subgroups;
};

/* Returns the position of this digit from `first` to before `end`, or -1. Only digits of size 2
 * match. */
static int32_t find(const opdock_layout *layout, opdock_digit digit, int32_t first, int32_t end) {
    for (int32_t at = first; at < end && digit.size == 2; at++)
        if (layout->digits[at].size == 2 && layout->digits[at].step == digit.step)
            return at;
    return -1;
}

static void move_forward(opdock_layout *layout, int32_t from, int32_t to) {
    const opdock_digit digit = layout->digits[from];
    for (; from > to; from--)
        layout->digits[from] = layout->digits[from - 1];
    layout->digits[to] = digit;
}

static void swap(opdock_layout *layout, int32_t a, int32_t b) {
    const opdock_digit digit = layout->digits[a];
    layout->digits[a] = layout->digits[b];
    layout->digits[b] = digit;
}

/* Brings all register digits of size 2 to the front, in order, and counts them. */
static int32_t gather_twos(opdock_layout *layout, int32_t registers_end) {
    int32_t twos = 0;
    for (int32_t at = 0; at < registers_end; at++)
        if (layout->digits[at].size == 2)
            move_forward(layout, at, twos++);
    return twos;
}

/* Adds to the vector the digits that both sides have in registers, which cost nothing. A straight
 * read keeps the source's order, so it stops at the first digit that it lacks. */
static void share_registers(opdock_conversion *plan, struct positions *at, bool straight) {
    for (int32_t own = 0; own < at->lanes && at->placed < at->vector; own++) {
        const int32_t other =
            find(&plan->read.layout, plan->write.layout.digits[own], at->placed, at->lanes);
        if (other < 0 && straight)
            return;
        if (other < 0)
            continue;
        move_forward(&plan->write.layout, own, at->placed);
        move_forward(&plan->read.layout, other, at->placed++);
    }
}

/* Adds digits that the destination has across lanes. Each is read into registers in place of a
 * register digit, and an exchange swaps the two back. */
static void borrow_from_lanes(opdock_conversion *plan, struct positions *at) {
    for (int32_t own = at->placed; own < at->lanes && at->placed < at->vector; own++) {
        const int32_t other =
            find(&plan->read.layout, plan->write.layout.digits[own], at->lanes, at->subgroups);
        if (other < 0)
            continue;
        plan->exchanges[plan->exchange_count++] = (opdock_exchange){other - at->lanes, at->placed};
        move_forward(&plan->write.layout, own, at->placed);
        swap(&plan->read.layout, other, at->placed++);
    }
}

/* The vector's remaining digits widen only the read. Those that the source has in its first lanes
 * go first, since those lanes then fill a vector together, where no swizzle could separate them. */
static void widen_read(opdock_conversion *plan, struct positions *at) {
    for (int32_t own = at->lanes; own < at->subgroups && at->placed < at->vector; own++) {
        const int32_t other =
            find(&plan->read.layout, plan->write.layout.digits[own], at->placed, at->lanes);
        if (other >= 0)
            move_forward(&plan->read.layout, other, at->placed++);
    }
}

/* Sets the side's worst conflict degree, and returns the sum of the degrees of all its accesses. */
static int64_t count_conflicts(const opdock_conversion *plan, opdock_access *access) {
    const int32_t lanes = plan->device.subgroup_size;
    int32_t offsets[OPDOCK_MAX_SUBGROUP];
    int64_t sum = 0;
    access->conflicts = 1;
    for (int32_t first = 0; first < plan->threads; first += lanes) {
        for (int32_t index = 0; index < plan->registers; index += access->width) {
            for (int32_t lane = 0; lane < lanes; lane++)
                offsets[lane] = opdock_shared_offset(
                    plan, opdock_layout_element(&access->layout,
                                                (first + lane) * plan->registers + index));
            const int32_t degree = opdock_conflict_degree(&plan->device, offsets, lanes,
                                                          access->width * plan->element_bytes);
            access->conflicts = degree > access->conflicts ? degree : access->conflicts;
            sum += degree;
        }
    }
    return sum;
}

/* A row is one word of each bank. For each bit of the row's number, this picks the bit of the
 * vector's position in the row whose flip saves the most conflicts, or none. */
static void choose_swizzle(opdock_conversion *plan, opdock_access *other, int32_t width) {
    const int32_t row = plan->device.banks * plan->device.bank_bytes / plan->element_bytes;
    const int32_t elements = plan->threads * plan->registers;
    const int64_t accesses = elements / plan->device.subgroup_size / other->width;
    int64_t min_sum = count_conflicts(plan, other);
    for (int bit = __builtin_ctz((unsigned)row); 1 << bit < elements && min_sum > accesses; bit++) {
        int32_t best = 0;
        for (int32_t flip = width; flip < row; flip *= 2) {
            plan->swizzle[bit] = flip;
            const int64_t sum = count_conflicts(plan, other);
            best = sum < min_sum ? flip : best;
            min_sum = sum < min_sum ? sum : min_sum;
        }
        plan->swizzle[bit] = best;
    }
    plan->shared_bytes = (elements + row - 1) / row * row * plan->element_bytes;
}

static struct positions positions_of(opdock_conversion *plan) {
    struct positions at = {0};
    for (int32_t registers = 1; registers < plan->registers;)
        registers *= plan->source.digits[at.lanes++].size;
    at.subgroups = at.lanes + __builtin_ctz((unsigned)plan->device.subgroup_size);
    at.vector = __builtin_ctz((unsigned)(plan->device.vector_bytes / plan->element_bytes));
    gather_twos(&plan->write.layout, at.lanes);
    const int32_t twos = gather_twos(&plan->read.layout, at.lanes);
    at.vector = twos < at.vector ? twos : at.vector;
    return at;
}

const char *opdock_plan_conversion(opdock_conversion *plan,
                                   const opdock_conversion_request *request) {
    *plan = (opdock_conversion){.device = request->device, .element_bytes = request->element_bytes};
    if (!opdock_read_nested(plan, request))
        return plan->refusal;
    opdock_access *wide = request->straight ? &plan->write : &plan->read;
    opdock_access *other = request->straight ? &plan->read : &plan->write;
    plan->write.layout = plan->source;
    plan->read.layout = plan->destination;
    struct positions at = positions_of(plan);
    share_registers(plan, &at, request->straight);
    if (!request->straight && plan->device.shuffles)
        borrow_from_lanes(plan, &at);
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it counts up from 0 */
    other->width = 1 << at.placed;
    wide->width = 1 << at.vector;
    if (!request->straight)
        widen_read(plan, &at);

    plan->exchanged = plan->read.layout;
    for (int32_t i = 0; i < plan->exchange_count; i++)
        swap(&plan->exchanged, at.lanes + plan->exchanges[i].lane_bit,
             plan->exchanges[i].register_bit);
    plan->shared = wide->layout;
    for (int32_t lane = at.lanes; lane < at.subgroups; lane++)
        move_forward(&plan->shared, lane, at.vector + lane - at.lanes);
    choose_swizzle(plan, other, wide->width);
    count_conflicts(plan, &plan->write);
    count_conflicts(plan, &plan->read);
    return NULL;
}
