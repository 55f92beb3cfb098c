/* The product of a decoded block in f32, and the table of the instruction set's kernels. */
#define add_product(sums, weights, x) vec_fma_f32(weights, x, sums)
#include "multiply.h"

void FOR_ISA(multiply_floats)(struct multiplication *work) {
    multiply_block(work);
}

const struct float_kernels FOR_ISA(linear) = {.lanes = LANES,
                                              .strip = STRIP,
                                              .token_group = FLOAT_TOKENS,
                                              .prepare = FOR_ISA(prepare_row),
                                              .dots = FOR_ISA(dots),
                                              .stream = FOR_ISA(stream_floats),
                                              .decode = FOR_ISA(decode_panels),
                                              .transpose = FOR_ISA(transpose_rows),
                                              .multiply = FOR_ISA(multiply_floats),
                                              .finish = FOR_ISA(finish_tile),
                                              .dots_f64 = FOR_ISA(dots_f64)};
