/* Unpacks a weight, a block of one row at a time. It computes in f64, so a result is rounded
 * once. */
#include "format.h"

/* The reverse of pack_unit. */
static inline __attribute__((always_inline)) void unpack_unit(uint32_t *words, const uint32_t *from,
                                                              int bits) {
#pragma GCC unroll 8
    for (int64_t quad = 0; quad < 8; quad++) {
        words[quad] =
            bits == 8 ? from[quad * PANEL] : from[quad / 2 * PANEL] >> quad % 2 * 4 & 0x0f0f0f0f;
        if (bits == 5)
            words[quad] |= (from[(int64_t)4 * PANEL] >> quad & 0x01010101) << 4;
        if (bits == 6)
            words[quad] |= (from[(4 + quad / 4) * PANEL] >> quad % 4 * 2 & 0x03030303) << 4;
    }
}

static void read_integers(const struct isa *isa, const struct layout *layout, struct block block,
                          int64_t row, double *to) {
    const int bits = layout->weight.encoding.bits;
    const uint8_t bias = (uint8_t)layout->bias;
    uint32_t words[BLOCK / 4];
    uint8_t *bytes = (uint8_t *)words;
    for (int64_t unit = 0; unit < block.depth / UNIT; unit++) {
        const uint32_t *from = (const uint32_t *)block.values + unit * bits * PANEL + row;
        switch (bits) {
        case 4: unpack_unit(words + 8 * unit, from, 4); break;
        case 5: unpack_unit(words + 8 * unit, from, 5); break;
        case 6: unpack_unit(words + 8 * unit, from, 6); break;
        default: unpack_unit(words + 8 * unit, from, 8);
        }
        for (int64_t i = unit * UNIT; i < (unit + 1) * UNIT; i++)
            bytes[i] = (uint8_t)(bytes[i] - bias);
    }
    isa->convert(to, OPDOCK_F64, bytes, layout->weight.encoding.value, block.depth);
}

static void read_floats(const struct isa *isa, opdock_type type, struct block block, int64_t row,
                        double *to) {
    const opdock_type entry = type == OPDOCK_BF16 ? OPDOCK_U32 : type;
    const int64_t size = opdock_type_size(entry);
    uint64_t stage[BLOCK];
    strided_copy(isa, contiguous(stage, entry),
                 (struct strided){block.values + row * size, PANEL * size, entry},
                 block.depth * opdock_type_size(type) / size);
    strided_copy(isa, contiguous(to, OPDOCK_F64), contiguous(stage, type), block.depth);
}

void unpack_block(const struct isa *isa, const struct layout *layout, char *matrix, int64_t row,
                  int64_t index, double to[BLOCK]) {
    static const double absent[FACTORS] = {1, -0.0, 1, 1};
    const opdock_encoding *encoding = &layout->weight.encoding;
    const struct block block = block_at(layout, matrix + row / PANEL * layout->panel_bytes, index);
    if (layout->integers)
        read_integers(isa, layout, block, row % PANEL, to);
    else
        read_floats(isa, encoding->value, block, row % PANEL, to);
    if (!encoding->group)
        return;
    const int64_t groups = factor_count(layout, SCALE, index);
    const int64_t length = layout->whole_rows ? block.depth : encoding->group;
    double factors[FACTORS][BLOCK / 16];
    for (enum factor factor = SCALE; factor < FACTORS; factor++) {
        for (int group = 0; group < BLOCK / 16; group++)
            factors[factor][group] = absent[factor];
        if (layout->types[factor] != OPDOCK_TYPE_COUNT)
            strided_copy(isa, contiguous(factors[factor], OPDOCK_F64),
                         factors_of_row(layout, block, factor, row % PANEL),
                         factor < SUPER_SCALE ? groups : 1);
    }
    for (int64_t group = 0; group < groups; group++) {
        const double scale = factors[SCALE][group] * factors[SUPER_SCALE][0];
        const double offset = factors[OFFSET][group] * factors[SUPER_OFFSET][0];
        for (int64_t i = group * length; i < (group + 1) * length; i++)
            to[i] = to[i] * scale + offset;
    }
}

struct unpacking {
    const opdock_job *job;
    struct layout layout;
    int64_t rows, tasks;
};

static void run_task(void *argument, int64_t task) {
    const struct unpacking *unpacking = argument;
    const struct isa *isa = isa_of(unpacking->job);
    const opdock_arg *args = unpacking->job->args;
    const struct layout *layout = &unpacking->layout;
    const opdock_weight *weight = &layout->weight;
    const int64_t share = divide_up(unpacking->rows, unpacking->tasks);
    _Alignas(LINE_BYTES) double values[BLOCK];
    for (int64_t row = task * share; row < least_of(unpacking->rows, (task + 1) * share); row++) {
        const struct strided out = strided_row(&args[OPDOCK_UNPACK_OUT], row);
        char *matrix = args[OPDOCK_UNPACK_PACKED].first +
                       row / weight->rows * layout->panels * layout->panel_bytes;
        for (int64_t index = 0; index < layout->blocks; index++) {
            unpack_block(isa, layout, matrix, row % weight->rows, index, values);
            strided_copy(isa, strided_from(out, index * BLOCK), contiguous(values, OPDOCK_F64),
                         least_of(BLOCK, weight->depth - index * BLOCK));
        }
    }
}

opdock_status unpack_run(const opdock_job *job) {
    const opdock_weight weight = opdock_weight_of(&job->args[OPDOCK_UNPACK_PACKED]);
    struct unpacking unpacking = {job, layout_of(weight), weight.matrices * weight.rows, 0};
    unpacking.tasks = least_of(tasks_for(job, 8 * unpacking.rows * weight.depth), unpacking.rows);
    opdock_cpu_of(job)->parallel_for(job, unpacking.tasks, run_task, &unpacking);
    return OPDOCK_OK;
}
