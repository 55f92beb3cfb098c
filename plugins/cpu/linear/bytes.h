/* What the products of integer weights and an x that is rounded to bytes share. They are compiled
 * for each instruction set, with and without VNNI.
 *
 * A lane sums four products at once, in 32 bits and exactly. At the end of each chunk those sums
 * are scaled and added to the sums in f32. The weights are unsigned, so each sum starts at the
 * value that takes their bias off. */
#include "panel.h"

#include DOT_HEADER

#define FOR_DOT(name) JOIN_EXPANDED(FOR_ISA(name), DOT)

sums_kernel FOR_DOT(stream_bytes);
multiply_kernel FOR_DOT(multiply_bytes);

INLINE vi32 start_of(const struct x_bytes *x, int64_t chunk) {
    vi32 start = (vi32)splat_word(&x->chunks[chunk].start);
    __asm__("" : "+v"(start)); /* GCC would broadcast it again for each use */
    return start;
}
