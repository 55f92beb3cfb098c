/* What linear's kernels of one instruction set share. A lane of a vector belongs to one row of the
 * weight, but in dots.c. */
#ifndef OPDOCK_CPU_LINEAR_LANES_H
#define OPDOCK_CPU_LINEAR_LANES_H

#include "kernels.h"
#include "simd/floats.h"

#include <stdalign.h>

/* A strip's vectors times a group's tokens fill most of the registers with sums. */
enum { STRIP = VEC_BYTES == 64 ? MAX_STRIP : PANEL, STRIP_VECTORS = STRIP / LANES };

prepare_kernel FOR_ISA(prepare_row);
sums_kernel FOR_ISA(dots), FOR_ISA(stream_floats);
decode_kernel FOR_ISA(decode_panels), FOR_ISA(transpose_rows);
multiply_kernel FOR_ISA(multiply_floats);
small_sums_kernel FOR_ISA(has_small_sums);
finish_kernel FOR_ISA(finish_tile);
f64_kernel FOR_ISA(dots_f64);
weighted_sum_kernel FOR_ISA(add_weighted);

INLINE vec load_vec(const void *from) {
    return vec_load(from, VEC_BYTES);
}

INLINE vec splat_word(const void *word) {
    return vec_splat(word, 4);
}

/* Takes the size of the next of the fewest groups that hold the tokens, so that none is tiny. */
INLINE int64_t next_group(int64_t tokens, int64_t most) {
    return tokens >= most * most ? most : divide_up(tokens, divide_up(tokens, most));
}

/* Prefetches one of so many streams of weights. */
INLINE void prefetch_stream(const char *now, int64_t streams) {
    enum { BYTES_IN_FLIGHT = 7 << 10 }; /* about what a core can wait for at once */
    prefetch_to_l1(now, BYTES_IN_FLIGHT / streams);
}

/* A row of a part. The last part may end early, and then repeats the weight's last row. */
INLINE int64_t row_in_part(const struct product *product, int64_t row, int64_t part) {
    return least_of(row + part * product->part_rows, product->layout.weight.rows - 1);
}

/* Prefetches the sums of a strip, which are needed once its products are done. */
INLINE void prefetch_sums(const float *sums, int64_t pitch, int64_t tokens) {
    EACH (token, tokens)
        EACH (line, STRIP / PANEL)
            prefetch_to_l1(sums + token * pitch, line * LINE_BYTES);
}

#endif
