/* A few tokens times a tensor, which is read in place. A lane is a column here, or a pair of them,
 * so each sum ends with one across the lanes. A row of each part runs side by side, and they share
 * the loads of x. */
#include "pairs.h"

enum { MAX_STREAMS = 2 * PARTS, RUN_VECTORS = 128 };

/* The compile-time constants of a loop. */
struct loop {
    opdock_type type; /* of the weight */
    enum operand operand;
    int64_t tokens, streams;
};

INLINE void add_vector(struct loop loop, const char *const *rows, const char *x, int64_t x_stride,
                       int64_t column, int64_t columns, vf32 (*sums)[MAX_STREAMS]) {
    vf32 weights[MAX_STREAMS];
    EACH (stream, loop.streams) {
        const char *at = rows[stream] + column * opdock_type_size(loop.type);
        weights[stream] = loop.operand == PAIRS ? (vf32)vec_load(at, 2 * columns)
                                                : load_floats(loop.type, at, columns);
    }
    EACH (token, loop.tokens) {
        const vf32 of_x = (vf32)load_vec(x + token * x_stride + (4 >> loop.operand) * column);
        EACH (stream, loop.streams)
            sums[token][stream] =
                add_words(loop.operand, sums[token][stream], weights[stream], of_x);
    }
}

/* Adds the columns from `column` to `end`. Where there are few sums, each has two chains to hide
 * the latency of a product. */
INLINE void add_run(struct loop loop, const struct product *product, const char *const *rows,
                    const char *x, int64_t column, int64_t end, vf32 (*sums)[MAX_STREAMS]) {
    const int64_t size = opdock_type_size(loop.type);
    const int64_t vector = LANES << loop.operand;
    const int64_t vectors = most_of(LINE_BYTES / size / vector, 2);
    const int64_t step = vectors * vector;
    const int64_t chain_count = loop.tokens * loop.streams < 8 ? 2 : 1;
    const int64_t x_stride = product->token_stride;
    vf32 chains[2][FEW_TOKENS][MAX_STREAMS] = {0};
    for (; column + step <= end; column += step) {
        EACH (i, vectors) {
            if (i * vector * size % LINE_BYTES == 0)
                EACH (stream, loop.streams)
                    prefetch_stream(rows[stream] + (column + i * vector) * size, loop.streams);
            add_vector(loop, rows, x, x_stride, column + i * vector, vector,
                       chains[i % chain_count]);
        }
    }
    for (; column < end; column += vector)
        add_vector(loop, rows, x, x_stride, column, end - column, chains[0]);
    EACH (chain, chain_count)
        EACH (token, loop.tokens)
            EACH (stream, loop.streams)
                sums[token][stream] += chains[chain][token][stream];
}

/* Adds up long rows in runs, since one chain's rounding error would grow with its length. */
INLINE void dot_rows(struct loop loop, const struct product *product, const char *const *rows,
                     const char *x, float (*to)[MAX_STREAMS]) {
    const int64_t run = (int64_t)RUN_VECTORS * LANES << loop.operand;
    const int64_t depth = product->layout.weight.depth;
    vf32 sums[FEW_TOKENS][MAX_STREAMS] = {0};
    for (int64_t first = 0; first < depth; first += run)
        add_run(loop, product, rows, x, first, least_of(first + run, depth), sums);
    EACH (token, loop.tokens)
        EACH (stream, loop.streams)
            to[token][stream] = sum_lanes(sums[token][stream])[0];
}

/* With two halves, each part's rows run as two streams, which halves the loads of x. */
INLINE void dots_as(opdock_type type, enum operand operand, int64_t tokens, int64_t halves,
                    struct rows all, struct sums to) {
    const struct product *product = all.product;
    const struct loop loop = {type, operand, tokens, halves * PARTS};
    const int64_t length = divide_up(all.count, halves);
    const int64_t stride = product->weight->strides[0] * opdock_type_size(type);
    for (int64_t row = 0; row < length; row++) {
        const char *rows[MAX_STREAMS];
        float sums[FEW_TOKENS][MAX_STREAMS];
        EACH (stream, loop.streams)
            rows[stream] = product->weight->first +
                           stride * row_in_part(product, all.first + stream / PARTS * length + row,
                                                stream % PARTS);
        for (int64_t first = 0; first < (tokens < FEW_TOKENS ? tokens : to.tokens);
             first += tokens) {
            dot_rows(loop, product, rows, product->x + first * product->token_stride, sums);
            EACH (token, tokens)
                EACH (stream, loop.streams)
                    to.at[(first + token) * to.pitch + stream % PARTS * PART_PITCH +
                          stream / PARTS * length + row] = sums[token][stream];
        }
    }
}

/* Halves pay where x is wider than the weight and too long for L1, if the registers allow. */
INLINE void dots_of(opdock_type type, enum operand operand, struct rows rows, struct sums sums) {
    enum { LONGEST_IN_L1 = 4096 };
    const bool wide_x = 4 >> operand > opdock_type_size(type);
    const bool long_x = wide_x && rows.product->layout.weight.depth > LONGEST_IN_L1;
    if (sums.tokens == 1 && (long_x || rows.product->four_streams))
        dots_as(type, operand, 1, 2, rows, sums);
    else if (sums.tokens == 1)
        dots_as(type, operand, 1, 1, rows, sums);
    else if (sums.tokens == 2)
        dots_as(type, operand, 2, 2, rows, sums);
    else
        dots_as(type, operand, FEW_TOKENS, VEC_BYTES == 64 ? 2 : 1, rows, sums);
}

void FOR_ISA(dots)(struct rows rows, struct sums sums) {
    if (HAS_PAIRS && rows.product->operand == PAIRS) {
        dots_of(OPDOCK_BF16, PAIRS, rows, sums);
        return;
    }
    switch (rows.product->weight->type) {
    case OPDOCK_F16: dots_of(OPDOCK_F16, FLOATS, rows, sums); break;
    case OPDOCK_BF16: dots_of(OPDOCK_BF16, FLOATS, rows, sums); break;
    case OPDOCK_F8E4M3: dots_of(OPDOCK_F8E4M3, FLOATS, rows, sums); break;
    case OPDOCK_F8E5M2: dots_of(OPDOCK_F8E5M2, FLOATS, rows, sums); break;
    default: dots_of(OPDOCK_F32, FLOATS, rows, sums);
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
