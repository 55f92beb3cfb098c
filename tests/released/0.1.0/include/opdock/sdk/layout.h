/* Plans how a block of threads passes a tile from one layout to another through shared memory.
 *
 * A thread renumbers its registers, writes them as vectors, waits for the block, reads vectors,
 * trades some registers with other lanes, and renumbers again. */
#ifndef OPDOCK_SDK_LAYOUT_H
#define OPDOCK_SDK_LAYOUT_H

#include <opdock/sdk/banks.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_TILE_AXES 6
#define OPDOCK_TILE_BITS 20 /* a tile has at most 2^20 elements */

/* An axis of a nested layout is split five ways, outermost first. A lane's place along it is
 * lane / thread_stride % thread, and a subgroup's likewise. A thread's registers are numbered by
 * batch, then outer, then element, each over the axes in row-major order. */
typedef struct opdock_nested_axis {
    int32_t subgroup, batch, outer, thread, element;
    int32_t subgroup_stride, thread_stride; /* ignored where the tile is 1 */
} opdock_nested_axis;

typedef struct opdock_conversion_request {
    opdock_simt device;
    int32_t element_bytes;
    int32_t ndim;
    int32_t shape[OPDOCK_TILE_AXES];
    opdock_nested_axis source[OPDOCK_TILE_AXES], destination[OPDOCK_TILE_AXES];
    bool straight; /* read in the destination layout as it is, however narrowly */
} opdock_conversion_request;

/* A prime factor of an axis. Element e of the tile, in row-major order, has e / step % size. */
typedef struct opdock_digit {
    int32_t size, step;
} opdock_digit;

/* Numbers a tile's elements by their digits, least significant first: registers, then lanes, then
 * subgroups. That number is a slot, thread * registers + register. Unlike a nested layout, it may
 * have its digits in any order. */
typedef struct opdock_layout {
    int32_t count;
    opdock_digit digits[OPDOCK_TILE_BITS];
} opdock_layout;

int32_t opdock_layout_element(const opdock_layout *layout, int32_t slot);
int32_t opdock_layout_slot(const opdock_layout *layout, int32_t element);

/* The two bits trade places: where they differ, an element goes to the lane and the register that
 * have them flipped. */
typedef struct opdock_exchange {
    int32_t lane_bit, register_bit;
} opdock_exchange;

typedef struct opdock_access {
    opdock_layout layout;
    int32_t width;     /* registers that go as one aligned vector, from register 0 on */
    int32_t conflicts; /* the greatest degree of any of the accesses: see opdock_conflict_degree */
} opdock_access;

typedef struct opdock_conversion {
    opdock_simt device;
    int32_t element_bytes;
    int32_t threads, registers;
    opdock_layout source, destination;

    /* Shared memory has the elements in this order; but for each set bit b of an element's place
     * there, swizzle[b] is XORed into it. */
    opdock_layout shared;
    int32_t swizzle[OPDOCK_TILE_BITS];
    int32_t shared_bytes;

    opdock_access write, read;
    int32_t exchange_count;
    opdock_exchange exchanges[OPDOCK_TILE_BITS];
    opdock_layout exchanged; /* what the read's layout has become after them */

    char refusal[160];
} opdock_conversion;

/* NULL, or the reason why there is no plan, which lies in `plan`. A layout must give each element
 * of the tile to exactly one thread. */
const char *opdock_plan_conversion(opdock_conversion *plan,
                                   const opdock_conversion_request *request);

/* In bytes. */
int32_t opdock_shared_offset(const opdock_conversion *plan, int32_t element);

/* The same for every thread: which register of the source is written as the `index`th, and which
 * register holds the destination's `index`th after the exchanges. */
int32_t opdock_register_to_write(const opdock_conversion *plan, int32_t index);
int32_t opdock_register_to_keep(const opdock_conversion *plan, int32_t index);

#ifdef __cplusplus
}
#endif
#endif
