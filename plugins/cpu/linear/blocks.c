/* The method of blocks. For each step along the depth and each strip of rows, it decodes a block to
 * L1 and multiplies it by all of the tile's tokens, whose x and sums are in L2. Both prefetch the
 * block that comes next, each a share that suits its time. */
#include "plan.h"

#include <string.h>

enum { DECODING_TOKENS = 4 }; /* decoding takes about as long as multiplying so many */

static struct prefetcher prefetcher_for(const char *start, int64_t runs, int64_t run_bytes,
                                        int64_t stride) {
    const bool aligned = ((uintptr_t)start | (uintptr_t)stride) % LINE_BYTES == 0;
    const int64_t lines = divide_up(run_bytes, LINE_BYTES) + !aligned;
    return (struct prefetcher){.at = (uintptr_t)start,
                               .run_end = (uintptr_t)start + (uintptr_t)(lines * LINE_BYTES),
                               .run_bytes = (uintptr_t)(lines * LINE_BYTES),
                               .stride = (uintptr_t)stride,
                               .lines = (int32_t)(runs * lines)};
}

/* For the first strip of the rows, and the columns from `first` on. */
static struct prefetcher prefetch_block(struct rows rows, int64_t first) {
    if (rows.count <= 0 || !rows.product->layout.weight.depth)
        return (struct prefetcher){0};
    const struct product *product = rows.product;
    const struct layout *layout = &product->layout;
    const opdock_arg *weight = product->weight;
    const int64_t count = least_of(rows.count, product->strip);
    const int64_t columns = least_of(step_of(product->operand), layout->weight.depth - first);
    if (layout->weight.packed) {
        char *panel = weight->first + rows.first / PANEL * layout->panel_bytes;
        const struct block block = block_at(layout, panel, first / BLOCK);
        const char *values = block.values + values_bytes(layout, first % BLOCK);
        const int64_t header = first % BLOCK ? 0 : block.header->bytes;
        return prefetcher_for(values - header, divide_up(count, PANEL),
                              header + values_bytes(layout, round_up(columns, UNIT)),
                              layout->panel_bytes);
    }
    const int64_t size = opdock_type_size(weight->type);
    const char *start =
        weight->first + (rows.first * weight->strides[0] + first * weight->strides[1]) * size;
    if (is_column_major(weight))
        return prefetcher_for(start, columns, count * size, weight->strides[1] * size);
    return prefetcher_for(start, weight->strides[1] == 1 ? count : 0, columns * size,
                          weight->strides[0] * size);
}

static struct rows rows_from(struct rows rows, int64_t row) {
    return (struct rows){rows.product, rows.first + row, rows.count - row};
}

/* How many times the decoder ticks for a block. */
static int64_t decoding_ticks(const struct product *product, int64_t count, int64_t words) {
    if (product->layout.weight.packed || is_column_major(product->weight))
        return product->strip / PANEL * (count / UNIT);
    const int64_t lanes = product->lanes;
    return product->strip / lanes * (words / lanes);
}

void sum_by_blocks(struct rows rows, struct rows next, int64_t first_token, struct sums sums,
                   struct decoded *decoded) {
    const struct product *product = rows.product;
    const enum operand operand = product->operand;
    const int64_t step = step_of(operand);
    const int64_t strip = product->strip;
    const int64_t depth = round_up(product->layout.weight.depth, UNIT);
    struct multiplication work = {.product = product, .weights = decoded, .sums = sums};
    memset(sums.at, 0, (size_t)(sums.tokens * sums.pitch) * sizeof *sums.at);
    work.x = product->x + first_token * product->token_stride;
    for (int64_t first = 0; first < depth; first += step, work.x += product->block_stride) {
        const int64_t count = least_of(step, depth - first);
        work.words = count >> operand;
        for (int64_t row = 0; row < rows.count; row += strip) {
            struct rows own = rows_from(rows, row);
            own.count = least_of(own.count, strip);
            work.ahead = row + strip < rows.count
                             ? prefetch_block(rows_from(rows, row + strip), first)
                         : first + step < depth ? prefetch_block(rows, first + step)
                                                : prefetch_block(next, 0);
            const int64_t ticks =
                decoding_ticks(product, count, work.words) * (DECODING_TOKENS + sums.tokens);
            work.ahead.per_tick =
                (int32_t)(((int64_t)work.ahead.lines * DECODING_TOKENS + ticks / 2) / ticks);
            product->decode(decoded, operand, own, first, count, &work.ahead);
            work.sums.at = sums.at + row;
            product->multiply(&work);
        }
    }
}
