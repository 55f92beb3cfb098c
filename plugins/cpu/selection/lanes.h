/* Words of WORD_BITS bits, and vectors of them in the instruction set that is being compiled for.
 *
 *   lanes_min, lanes_max   the minimum and the maximum of each lane
 *   lanes_below            returns a bit for each lane where a < b
 *   lanes_where_below      a < b ? then : otherwise
 *   lanes_widen            loads `count` elements of `width` bytes as words, padded with zeros
 *   lanes_load_part        loads the first `count` lanes, padded with all ones
 *   lanes_store_part       stores the first `count` lanes
 *   lanes_compress         moves the lanes of a mask to the front
 *   lanes_store_split      stores the lanes of a mask from `left` on, and the others ending at
 *                          `right`, in order; either store may overwrite a whole vector
 *   lanes_swap             gives lane i the value of lane i ^ by
 *   lanes_blend            takes b where a lane's number has the bit, and a elsewhere
 *   lanes_zip              interleaves the lower or the upper halves of two vectors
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
#define WORD_MAX ((word)-1)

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

/* Returns first, first + 1, first + 2 and so on. */
INLINE lanes lanes_from(int64_t first) {
    static const word numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return lanes_load(numbers) + (word)first;
}

/* Returns a mask of the first `count` lanes. `count` must not be negative. */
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

/* sorting_network.c: sorts up to NETWORK_WORDS words. */
void FOR_WORD(sort_few)(word *words, int64_t count);

#endif
