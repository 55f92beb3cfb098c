/* Selection on short rows, a batch at a time, with one row in each lane.
 *
 * Such a row would leave a vector mostly empty. So a batch is transposed, and each element's rank
 * is counted by comparing whole columns. That is a stable sort, and so serves every op. */
#include "selection.h"

#define SIZED static inline __attribute__((always_inline))

enum { BATCH_WORDS = BATCH_ROWS * MAX_BATCHED_LENGTH };

struct batch {
    int64_t count;
    char *rows[BATCH_ROWS][OPDOCK_ROW_OPERANDS];
    _Alignas(LINE_BYTES) char elements[BATCH_WORDS * 8];
    union {
        uint32_t narrow[BATCH_WORDS];
        uint64_t wide[BATCH_WORDS];
    } words; /* keys, and then ranks */
};

static void find_rows(struct batch *batch, const opdock_selection *plan, int64_t first) {
    const opdock_axis *inner = plan->rows.axes;
    for (int64_t row = 0; row < batch->count;) {
        const int64_t end =
            least_of(batch->count, row + inner->length - (first + row) % inner->length);
        opdock_selection_row(plan, first + row, batch->rows[row]);
        while (++row < end)
            for (int i = 0; i < OPDOCK_ROW_OPERANDS; i++)
                batch->rows[row][i] =
                    plan->arg[i] ? batch->rows[row - 1][i] + inner->stride[i] : NULL;
    }
}

SIZED void gather(struct batch *batch, const opdock_selection *plan, const int width) {
    const int64_t length = plan->length;
    const int64_t step = plan->step[OPDOCK_ROW_X];
    if (batch->count < BATCH_ROWS)
        memset(batch->elements, 0, (size_t)(length * BATCH_ROWS * width));
    for (int64_t row = 0; row < batch->count; row++) {
        const char *from = batch->rows[row][OPDOCK_ROW_X];
#pragma GCC unroll 4
        for (int64_t i = 0; i < length; i++)
            memcpy(batch->elements + (i * BATCH_ROWS + row) * width, from + i * step,
                   (size_t)width);
    }
}

SIZED void write_positions(char *to, int64_t step, const uint8_t *order, int64_t kept,
                           const int width) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < kept; i++)
        write_bits(to + i * step, width, order[i]);
}

SIZED void scatter(const struct batch *batch, const opdock_selection *plan, const int width) {
    const int64_t length = plan->length;
    const int64_t kept = plan->kept;
    const int64_t value_step = plan->step[OPDOCK_ROW_VALUES];
    const int64_t index_step = plan->step[OPDOCK_ROW_INDICES];
    uint8_t orders[BATCH_ROWS][MAX_BATCHED_LENGTH] = {0};
    for (int64_t i = 0; i < length; i++)
#pragma GCC unroll 16
        for (int64_t row = 0; row < BATCH_ROWS; row++) {
            const int64_t at = i * BATCH_ROWS + row;
            orders[row][width == 8 ? batch->words.wide[at] : batch->words.narrow[at]] = (uint8_t)i;
        }
    for (int64_t row = 0; row < batch->count; row++) {
        char *values = batch->rows[row][OPDOCK_ROW_VALUES];
        char *indices = batch->rows[row][OPDOCK_ROW_INDICES];
        if (values) {
#pragma GCC unroll 4
            for (int64_t i = 0; i < kept; i++)
                memcpy(values + i * value_step,
                       batch->elements + ((int64_t)orders[row][i] * BATCH_ROWS + row) * width,
                       (size_t)width);
        }
        if (indices && plan->index_bytes == 4)
            write_positions(indices, index_step, orders[row], kept, 4);
        else if (indices)
            write_positions(indices, index_step, orders[row], kept, 8);
    }
}

SIZED void run_batch(const struct call *call, struct batch *batch, const int width) {
    const struct word_kernels *kernels =
        width == 8 ? call->isa_kernels->wide : call->isa_kernels->narrow;
    struct source source = call->encoding.source;
    source.at = batch->elements;
    source.step = width;
    gather(batch, &call->plan, width);
    kernels->load_keys(&batch->words, &source, 0, call->plan.length * BATCH_ROWS);
    kernels->count_ranks(&batch->words, call->plan.length);
    scatter(batch, &call->plan, width);
}

void short_rows(const struct call *call, int64_t first, int64_t end) {
    struct batch batch;
    for (; first < end; first += BATCH_ROWS) {
        batch.count = least_of(BATCH_ROWS, end - first);
        find_rows(&batch, &call->plan, first);
        switch (call->encoding.source.width) {
        case 1: run_batch(call, &batch, 1); break;
        case 2: run_batch(call, &batch, 2); break;
        case 4: run_batch(call, &batch, 4); break;
        default: run_batch(call, &batch, 8);
        }
    }
}
