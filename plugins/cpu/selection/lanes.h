/* Words of WORD_BITS bits, and vectors of them in the instruction set that is being compiled for.
 *
 *   lanes_least, lanes_most    lane by lane
 *   lanes_below                a bit for each lane where a < b
 *   lanes_where_below          one of two values, as a < b or not
 *   lanes_widen                so many elements of a width, as words; the rest are zeros
 *   lanes_load_part            the first so many lanes; the rest are all ones
 *   lanes_store_part           the first so many lanes
 *   lanes_keep                 the lanes of a mask, moved to the front
 *   lanes_store_apart          the lanes of a mask from `left` up, and the others up to `right`, in
 *                              order; either store may fill a whole vector's room
 *   lanes_swap                 each lane from the one whose number differs by an exclusive or
 *   lanes_blend                b where a lane's number has the bit, else a
 *   lanes_zip                  the lower or upper halves of two vectors, in turns
 *
 * The portable vector has one lane, and so needs none of the last three. */
#ifndef OPDOCK_CPU_SELECTION_LANES_H
#define OPDOCK_CPU_SELECTION_LANES_H

#include "kernels.h"
#include "simd/vec.h"

#if WORD_BITS == 32
typedef uint32_t word;
#define BY_WORD(narrow, wide) narrow
#else
typedef uint64_t word;
#define BY_WORD(narrow, wide) wide
#endif
#define FOR_WORD(name) JOIN_EXPANDED(FOR_ISA(name), WORD_BITS)
#define LAST_WORD ((word)-1)

/* A sanitizer's checks keep GCC from unrolling, and it would say so. */
#ifdef OPDOCK_SANITIZED
#define UNROLLED
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

#include LANES_HEADER

enum { LANES = sizeof(lanes) / sizeof(word), ALL_LANES = (1 << LANES) - 1 };
enum { NETWORK_VECTORS = 16, NETWORK_WORDS = NETWORK_VECTORS * LANES };

INLINE lanes lanes_load(const word *from) {
    lanes value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void lanes_store(word *to, lanes value) {
    memcpy(to, &value, sizeof value);
}

INLINE lanes lanes_splat(word value) {
    return (lanes){0} + value;
}

/* Counts up from `first`. */
INLINE lanes lanes_from(int64_t first) {
    static const word numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return lanes_load(numbers) + (word)first;
}

/* A mask of the first so many lanes, where `count` is not negative. */
INLINE unsigned lanes_first(int64_t count) {
    return count < LANES ? (1U << count) - 1 : ALL_LANES;
}

INLINE int64_t lanes_count(unsigned mask) {
    return LANES == 1 ? mask : (unsigned)__builtin_popcount(mask);
}

#define DECLARE(name) __typeof__(*((struct word_kernels *)0)->name) FOR_WORD(name)
DECLARE(load_keys);
DECLARE(load_values);
DECLARE(load_entries);
DECLARE(store_values);
DECLARE(store_positions);
DECLARE(sort);
DECLARE(select);
DECLARE(split);
#undef DECLARE

/* network.c: sorts up to NETWORK_WORDS. */
void FOR_WORD(sort_few)(word *words, int64_t count);

#endif
