/* The arguments of the linear kernels.
 *
 * The kernels see a weight as two sides of `columns` rows, and a work-group takes the same columns
 * of both. The second side is the gate's partner if the call has one, and otherwise the later half
 * of the rows. So only the last step differs between the two.
 *
 * With ids, each slot of each token is a token to the kernels. A block of several tokens must share
 * its matrix, so group.cl first puts them in an order that gives such blocks. */
#ifndef OPDOCK_XPU_LINEAR_KERNEL_ARGS_H
#define OPDOCK_XPU_LINEAR_KERNEL_ARGS_H

#ifndef __OPENCL_VERSION__
#include "weights/planes.h"
#endif

enum { SIDES = 2 };
enum { OUT, X, RESIDUAL, IDS };               /* the operands of `tokens` */
enum { X_DIGIT = FACTORS, NORM_DIGIT };       /* the digits of TYPES that follow the factors' */
enum { UNPAIRED, GATED_HALVES, GATED_BY_UP }; /* values of `pairing` */
enum { SUM_PARTS = 8 }; /* the streamed kernel first reduces each sum to this many parts */

struct linear_args {
    struct weight weight; /* the layout of both sides */
    int64_t starts[SIDES];
    int64_t rows, depth, columns;
    int64_t second_row; /* where the second side begins */
    struct view out, x, residual, bias;
    struct norm norm;
    struct view ids;
    int64_t experts;
    /* From one matrix to the next: the bytes of each side and of the bias, or if they are packed
     * the weight's rows. */
    int64_t matrix_bytes[SIDES], bias_bytes, matrix_rows;
    int64_t first_block; /* this launch's first block of columns */
    opdock_divisor token_blocks;
    uint32_t activation, pairing;
    uint32_t two_to_23;             /* the bits of that f32: see streamed.cl */
    uint32_t block_tokens, grouped; /* the tokens in a block, and whether `order` lists them */
    struct row_axes tokens;
};

#endif
