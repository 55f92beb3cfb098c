/* Decodes a block of a tensor for a product, by transposing squares of words in registers. Rows
 * that are strided or of another dtype are staged first. A weight that lies transposed in memory
 * needs only its conversion. */
#include "pairs.h"

enum { QUARTERS = LANES / 4 }; /* the 128-bit lanes of a vector */

INLINE void transpose_square(vec *lines) {
    EACH (group, QUARTERS) {
        vec *four = lines + 4 * group;
        vec paired[4];
        EACH (i, 4)
            paired[i] = vec_interleave(4, i / 2, four[i % 2 * 2], four[i % 2 * 2 + 1]);
        EACH (i, 4)
            four[i] = vec_interleave(8, i % 2, paired[i / 2 * 2], paired[i / 2 * 2 + 1]);
    }
    EACH (round, __builtin_ctz(QUARTERS)) {
        vec dealt[LANES];
        EACH (i, LANES) {
            const int64_t from = i / 4 * 2 % QUARTERS * 4 + i % 4;
            dealt[i] = vec_deal_lanes(2 * i >= LANES, lines[from], lines[(from + 4) % LANES]);
        }
        EACH (i, LANES)
            lines[i] = dealt[i];
    }
}

/* Transposes a vector's worth of rows, each of `words`. */
static void transpose_words(uint32_t *to, const char *from, int64_t stride, int64_t words,
                            struct prefetcher *shared) {
    struct prefetcher ahead = *shared;
    for (int64_t word = 0; word < words; word += LANES) {
        vec lines[LANES];
        const char *at = from + 4 * word;
        prefetch_tick(&ahead);
        EACH (i, LANES)
            lines[i] = load_vec(at + i * stride);
        transpose_square(lines);
        EACH (i, LANES)
            *(vu32 *)(to + (word + i) * STRIP) = (vu32)lines[i];
    }
    *shared = ahead;
}

static struct strided element_at(const opdock_arg *weight, int64_t row, int64_t column, int along) {
    const int64_t size = opdock_type_size(weight->type);
    return (struct strided){weight->first +
                                (row * weight->strides[0] + column * weight->strides[1]) * size,
                            weight->strides[along] * size, weight->type};
}

static void copy_columns(struct decoded *to, enum operand operand, struct rows rows, int64_t first,
                         int64_t count, struct prefetcher *ahead) {
    const struct product *product = rows.product;
    const int64_t columns = least_of(count, product->layout.weight.depth - first);
    for (int64_t column = 0; column < count; column += 2) {
        float *two = operand == PAIRS ? (float *)to->stage : (float *)to->words + column * STRIP;
        if (column % UNIT == 0)
            EACH (tick, STRIP / PANEL)
                prefetch_tick(ahead);
        if (rows.count < STRIP || column + 2 > columns)
            memset(two, 0, sizeof(float[2][STRIP]));
        for (int64_t i = 0; i < 2 && column + i < columns; i++)
            strided_copy(product->isa, contiguous(two + i * STRIP, OPDOCK_F32),
                         element_at(product->weight, rows.first, first + column + i, 0),
                         rows.count);
        for (int64_t row = 0; HAS_PAIRS && operand == PAIRS && row < STRIP; row += LANES)
            vec_store((char *)(to->words + column / 2 * STRIP + row),
                      round_to_pairs(load_f32(two + row), load_f32(two + STRIP + row)), false);
    }
}

void FOR_ISA(transpose_rows)(struct decoded *to, enum operand operand, struct rows rows,
                             int64_t first, int64_t count, struct prefetcher *ahead) {
    const struct product *product = rows.product;
    const opdock_arg *weight = product->weight;
    const opdock_type type = operand == PAIRS ? OPDOCK_BF16 : OPDOCK_F32;
    const int64_t size = opdock_type_size(type);
    const int64_t pitch = (int64_t)4 * MAX_WORDS;
    const int64_t columns = least_of(count, product->layout.weight.depth - first);
    if (is_column_major(weight)) {
        copy_columns(to, operand, rows, first, count, ahead);
        return;
    }
    for (int64_t row = 0; row < STRIP; row += LANES) {
        const int64_t present = least_of(LANES, rows.count - row);
        const bool whole = present == LANES && columns == count;
        if (whole && weight->type == type && weight->strides[1] == 1) {
            transpose_words(to->words + row, element_at(weight, rows.first + row, first, 1).at,
                            weight->strides[0] * size, count * size / 4, ahead);
            continue;
        }
        if (!whole)
            memset(to->stage, 0, (size_t)(LANES * pitch));
        for (int64_t i = 0; i < present; i++)
            strided_copy(product->isa, contiguous(to->stage + i * pitch, type),
                         element_at(weight, rows.first + row + i, first, 1), columns);
        transpose_words(to->words + row, to->stage, pitch, count * size / 4, ahead);
    }
}
