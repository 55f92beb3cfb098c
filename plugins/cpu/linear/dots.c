/* A few tokens times a tensor, which is read in place. A lane is a column here, so each sum ends
 * with one across the lanes. Several rows run side by side, and share the loads of x. Each of them
 * prefetches the row that will take its place. */
#include "lanes.h"

enum { MAX_ROWS = 4 };

INLINE void add_vector(opdock_type type, const char *const *rows, int64_t count, const char *x,
                       int64_t x_stride, int64_t tokens, int64_t column, int64_t columns,
                       vf32 (*chains)[MAX_ROWS]) {
    vf32 weights[MAX_ROWS];
    EACH (row, count)
        weights[row] = load_floats(type, rows[row] + column * opdock_type_size(type), columns);
    EACH (token, tokens) {
        const vf32 of_x = (vf32)load_vec(x + token * x_stride + 4 * column);
        EACH (row, count)
            chains[token][row] = vec_fma_f32(weights[row], of_x, chains[token][row]);
    }
}

/* Where the rows end within a group, it repeats their last. */
INLINE void dots_as(opdock_type type, int64_t tokens, struct rows all, struct sums sums) {
    const struct product *product = all.product;
    const int64_t count = VEC_BYTES == 64 || tokens <= 2 ? MAX_ROWS : 2;
    const int64_t size = opdock_type_size(type);
    const int64_t line = LINE_BYTES / size;
    const int64_t depth = product->layout.weight.depth;
    const int64_t stride = product->weight->strides[0] * size;
    const int64_t ahead =
        count * stride * divide_up(2 * (int64_t)STREAM_AHEAD, most_of(1, count * depth * size));
    const char *x = product->x;
    const int64_t x_stride = product->token_stride;
    for (int64_t first = 0; first < all.count; first += count) {
        const char *rows[MAX_ROWS];
        vf32 chains[DOT_TOKENS][MAX_ROWS];
        EACH (row, count) {
            rows[row] = product->weight->first +
                        (all.first + least_of(first + row, all.count - 1)) * stride;
            EACH (token, tokens)
                chains[token][row] = (vf32){0};
        }
        int64_t column = 0;
        for (; column + line <= depth; column += line) {
            EACH (row, count)
                vec_prefetch(rows[row], column * size + ahead);
#pragma GCC unroll 2
            for (int64_t i = 0; i < line; i += LANES)
                add_vector(type, rows, count, x, x_stride, tokens, column + i, LANES, chains);
        }
        for (; column < depth; column += LANES)
            add_vector(type, rows, count, x, x_stride, tokens, column, depth - column, chains);
        EACH (token, tokens)
            EACH (row, count)
                sums.at[token * sums.pitch + first + row] = sum_lanes(chains[token][row])[0];
    }
}

/* Three tokens run as four, for which x and the sums have room. */
INLINE void dots_of(opdock_type type, struct rows rows, struct sums sums) {
    if (sums.tokens == 1)
        dots_as(type, 1, rows, sums);
    else if (sums.tokens == 2)
        dots_as(type, 2, rows, sums);
    else
        dots_as(type, DOT_TOKENS, rows, sums);
}

void FOR_ISA(dots)(struct rows rows, struct sums sums) {
    switch (rows.product->weight->type) {
    case OPDOCK_F16: dots_of(OPDOCK_F16, rows, sums); break;
    case OPDOCK_BF16: dots_of(OPDOCK_BF16, rows, sums); break;
    case OPDOCK_F8E4M3: dots_of(OPDOCK_F8E4M3, rows, sums); break;
    case OPDOCK_F8E5M2: dots_of(OPDOCK_F8E5M2, rows, sums); break;
    default: dots_of(OPDOCK_F32, rows, sums);
    }
}

void FOR_ISA(dots_f64)(const double *rows, const double *x, int64_t length, double (*sums)[4]) {
    enum { DOUBLES = LANES / 2, TOKENS = VEC_BYTES == 64 ? 4 : 2 };
    for (int64_t first = 0; first < 4; first += TOKENS) {
        vf64 chains[TOKENS][4] = {0};
        for (int64_t column = 0; column < length; column += DOUBLES)
            EACH (token, TOKENS)
                EACH (row, 4)
                    chains[token][row] = vec_fma_f64(
                        *(const vf64 *)(rows + row * length + column),
                        *(const vf64 *)(x + (first + token) * length + column), chains[token][row]);
        EACH (token, TOKENS) {
            EACH (row, 4) {
                double sum = 0;
                EACH (lane, DOUBLES)
                    sum += chains[token][row][lane];
                sums[first + token][row] = sum;
            }
        }
    }
}
