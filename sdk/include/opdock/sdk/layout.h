/* Plans how a block of threads converts a tile from one layout to another through shared memory.
 *
 * A thread renumbers its registers, writes them as vectors, waits at a barrier, reads vectors,
 * exchanges some registers with other lanes, and renumbers again. */
#ifndef OPDOCK_SDK_LAYOUT_H
#define OPDOCK_SDK_LAYOUT_H

#include <opdock/sdk/banks.h>

#ifdef __cplusplus
extern "C" {
#endif

#define OPDOCK_TILE_AXES 6
#define OPDOCK_TILE_BITS 20 /* a tile has at most 2^20 elements */

/* An axis of a nested layout is split into five levels, outermost first. A lane's index along it is
 * lane / thread_stride % thread, and a subgroup's likewise. A thread's registers are numbered by
 * batch, then outer, then element, each over the axes in row-major order. */
typedef struct opdock_nested_axis {
    int32_t subgroup, batch, outer, thread, element;
    int32_t subgroup_stride, thread_stride; /* ignored where that level's size is 1 */
} opdock_nested_axis;

typedef struct opdock_conversion_request {
    opdock_simt device;
    int32_t element_bytes;
    int32_t ndim;
    int32_t shape[OPDOCK_TILE_AXES];
    opdock_nested_axis source[OPDOCK_TILE_AXES], destination[OPDOCK_TILE_AXES];
    bool straight; /* read directly in the destination layout, however narrow the reads are */
} opdock_conversion_request;

/* A prime factor of an axis, as one digit of a mixed-radix index. For element e of the tile, in
 * row-major order, the digit is e / step % size. */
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

/* A swap of one bit of the lane's number with one of the register's. Where the two differ, an
 * element moves to the lane and the register that have them flipped. */
typedef struct opdock_exchange {
    int32_t lane_bit, register_bit;
} opdock_exchange;

typedef struct opdock_access {
    opdock_layout layout;
    int32_t width;     /* registers in each aligned vector access, from register 0 on */
    int32_t conflicts; /* the worst conflict degree of any access: see opdock_conflict_degree */
} opdock_access;

typedef struct opdock_conversion {
    opdock_simt device;
    int32_t element_bytes;
    int32_t threads, registers;
    opdock_layout source, destination;

    /* Shared memory holds the elements in this order, swizzled: for each set bit b of an element's
     * index there, swizzle[b] is XORed into the index. */
    opdock_layout shared;
    int32_t swizzle[OPDOCK_TILE_BITS];
    int32_t shared_bytes;

    opdock_access write, read;
    int32_t exchange_count;
    opdock_exchange exchanges[OPDOCK_TILE_BITS];
    opdock_layout exchanged; /* the read's layout after the exchanges */

    char refusal[160];
} opdock_conversion;

/* Returns NULL, or the reason why there is no plan, which is stored in `plan`. A layout must give
 * each element of the tile to exactly one thread. */
const char *opdock_plan_conversion(opdock_conversion *plan,
                                   const opdock_conversion_request *request);

/* Returns the element's offset in shared memory, in bytes. */
int32_t opdock_shared_offset(const opdock_conversion *plan, int32_t element);

/* These return which register of the source is written as the `index`th, and which register holds
 * the destination's `index`th after the exchanges. Both are the same for every thread. */
int32_t opdock_register_to_write(const opdock_conversion *plan, int32_t index);
int32_t opdock_register_to_keep(const opdock_conversion *plan, int32_t index);

#ifdef __cplusplus
}
#endif
#endif
