/* Packs a weight. Each task takes a range of panels, and fills each block row by row while that is
 * in L1. */
#include "format.h"

#include <stdatomic.h>
#include <string.h>

struct packing {
    const opdock_job *job;
    struct layout layout;
    int64_t panels, tasks;
    _Atomic int64_t bad_panel; /* the first that has a value past its bits, or `panels` */
};

/* A word is 4 columns of a row, and `to` is that row's first word in the unit. */
static inline __attribute__((always_inline)) void pack_unit(uint32_t *to, const uint32_t *words,
                                                            int bits) {
    uint32_t upper[2] = {0};
    for (int64_t quad = 0; bits == 8 && quad < 8; quad++)
        to[quad * PANEL] = words[quad];
    for (int64_t line = 0; bits < 8 && line < 4; line++)
        to[line * PANEL] = (words[2 * line] & 0x0f0f0f0f) | (words[2 * line + 1] & 0x0f0f0f0f) << 4;
    for (int quad = 0; bits == 5 && quad < 8; quad++)
        upper[0] |= (words[quad] >> 4 & 0x01010101) << quad;
    for (int quad = 0; bits == 6 && quad < 8; quad++)
        upper[quad / 4] |= (words[quad] >> 4 & 0x03030303) << quad % 4 * 2;
    for (int64_t line = 4; bits < 8 && line < bits; line++)
        to[line * PANEL] = upper[line - 4];
}

/* Returns whether every value fits its bits. */
static bool pack_integers(const struct layout *layout, struct block block, int64_t row,
                          uint32_t *words, int64_t count) {
    const int bits = layout->weight.encoding.bits;
    const uint8_t bias = (uint8_t)layout->bias;
    uint8_t *bytes = (uint8_t *)words;
    uint8_t used = 0;
    for (int64_t i = 0; i < count; i++) {
        bytes[i] = (uint8_t)(bytes[i] + bias);
        used |= bytes[i];
    }
    for (int64_t unit = 0; unit < block.depth / UNIT; unit++, words += UNIT / 4) {
        uint32_t *to = (uint32_t *)block.values + unit * bits * PANEL + row;
        switch (bits) {
        case 4: pack_unit(to, words, 4); break;
        case 5: pack_unit(to, words, 5); break;
        case 6: pack_unit(to, words, 6); break;
        default: pack_unit(to, words, 8);
        }
    }
    return !(used >> bits);
}

static bool pack_values(const struct packing *packing, struct block block, int64_t row,
                        struct strided from, int64_t count) {
    const struct isa *isa = isa_of(packing->job);
    const int64_t size = opdock_type_size(from.type);
    uint32_t words[2 * BLOCK];
    strided_copy(isa, contiguous(words, from.type), from, count);
    memset((char *)words + count * size, 0, (size_t)((block.depth - count) * size));
    if (packing->layout.integers)
        return pack_integers(&packing->layout, block, row, words, count);
    const opdock_type entry = from.type == OPDOCK_BF16 ? OPDOCK_U32 : from.type;
    const int64_t entry_size = opdock_type_size(entry);
    strided_copy(isa, (struct strided){block.values + row * entry_size, PANEL * entry_size, entry},
                 contiguous(words, entry), block.depth * size / entry_size);
    return true;
}

static void pack_factors(const struct packing *packing, struct block block, int64_t index,
                         int64_t row, const struct strided *factors) {
    const struct layout *layout = &packing->layout;
    const int64_t group = layout->weight.encoding.group;
    for (enum factor factor = SCALE; factor < FACTORS; factor++)
        if (factors[factor].at)
            strided_copy(
                isa_of(packing->job), factors_of_row(layout, block, factor, row),
                strided_from(factors[factor], factor < SUPER_SCALE ? index * BLOCK / group : index),
                factor_count(layout, factor, index));
}

/* A panel's rows among those of the whole stack. */
static int64_t first_row_of(const struct layout *layout, int64_t panel, int64_t *rows) {
    const int64_t first = panel % layout->panels * PANEL;
    *rows = least_of(PANEL, layout->weight.rows - first);
    return panel / layout->panels * layout->weight.rows + first;
}

static bool pack_panel(const struct packing *packing, int64_t panel) {
    static const uint32_t positions[FACTORS] = {OPDOCK_PACK_SCALE, OPDOCK_PACK_OFFSET,
                                                OPDOCK_PACK_SUPER_SCALE, OPDOCK_PACK_SUPER_OFFSET};
    const opdock_arg *args = packing->job->args;
    const struct layout *layout = &packing->layout;
    char *start = args[OPDOCK_PACK_OUT].first + panel * layout->panel_bytes;
    struct strided values[PANEL];
    struct strided factors[PANEL][FACTORS];
    int64_t rows = 0;
    const int64_t first = first_row_of(layout, panel, &rows);
    for (int64_t row = 0; row < rows; row++) {
        values[row] = strided_row(&args[OPDOCK_PACK_WEIGHT], first + row);
        for (enum factor factor = SCALE; factor < FACTORS; factor++)
            factors[row][factor] = strided_row(&args[positions[factor]], first + row);
    }
    bool fits = true;
    for (int64_t index = 0; index < layout->blocks; index++) {
        const struct block block = block_at(layout, start, index);
        const bool has_header = !index || !layout->whole_rows;
        if (has_header)
            memset(block.header_start, 0, (size_t)block.header->bytes);
        memset(block.values, 0, (size_t)values_bytes(layout, block.depth));
        for (int64_t row = 0; row < rows; row++) {
            if (has_header)
                pack_factors(packing, block, index, row, factors[row]);
            fits &= pack_values(packing, block, row, strided_from(values[row], index * BLOCK),
                                least_of(BLOCK, layout->weight.depth - index * BLOCK));
        }
    }
    return fits;
}

static void run_task(void *argument, int64_t task) {
    struct packing *packing = argument;
    const int64_t share = divide_up(packing->panels, packing->tasks);
    for (int64_t panel = task * share; panel < least_of(packing->panels, (task + 1) * share);
         panel++) {
        if (pack_panel(packing, panel))
            continue;
        int64_t known = packing->bad_panel;
        while (panel < known && !atomic_compare_exchange_weak(&packing->bad_panel, &known, panel)) {
        }
        return;
    }
}

/* Names the first value of the panel that does not fit. */
static opdock_status fail_in(const struct packing *packing, int64_t panel) {
    const opdock_weight *weight = &packing->layout.weight;
    int64_t rows = 0;
    const int64_t first = first_row_of(&packing->layout, panel, &rows);
    for (int64_t row = first; row < first + rows; row++) {
        const struct strided values = strided_row(&packing->job->args[OPDOCK_PACK_WEIGHT], row);
        for (int64_t column = 0; column < weight->depth; column++) {
            int32_t value = 0;
            strided_copy(isa_of(packing->job), contiguous(&value, OPDOCK_I32),
                         strided_from(values, column), 1);
            if (!opdock_fits_bits(&weight->encoding, value))
                return opdock_fail_bits(packing->job, row * weight->depth + column, value);
        }
    }
    return packing->job->host->fail(OPDOCK_ERROR_VALUE, "weight changed while it was packed");
}

opdock_status pack_run(const opdock_job *job) {
    const opdock_arg *out = &job->args[OPDOCK_PACK_OUT];
    struct packing packing = {.job = job, .layout = layout_of(opdock_weight_of(out))};
    packing.bad_panel = packing.panels = packing.layout.weight.matrices * packing.layout.panels;
    packing.tasks = least_of(tasks_for(job, 2 * out->count), packing.panels);
    opdock_cpu_of(job)->parallel_for(job, packing.tasks, run_task, &packing);
    return packing.bad_panel < packing.panels ? fail_in(&packing, packing.bad_panel) : OPDOCK_OK;
}
