/* Runs the layout planner for a tiled kernel, and writes its index maps as OpenCL C.
 *
 * All sizes are powers of two, so a map is given by the image of each bit of the index. Bits that
 * shift by the same distance make one term of the map's expression. */
#include "launch.h"

const char *plan_conversion(opdock_conversion *conversion, const struct variant *variant,
                            const opdock_job *job, int operand) {
    const opdock_simt device = simt_of(job);
    const opdock_tile tile = {.element_bytes = element_size(variant, operand),
                              .pack = variant->settings[SET_PACK],
                              .subgroups_log2 =
                                  opdock_ceil_log2(variant->group_size / device.subgroup_size),
                              .columns_log2 = variant->settings[SET_COLUMNS_LOG2]};
    const opdock_conversion_request request = opdock_tile_request(&device, tile);
    return opdock_plan_conversion(conversion, &request);
}

struct planned {
    const struct variant *variant;
    opdock_conversion conversion;
};

typedef int32_t map(const struct planned *plan, int32_t number);

/* A slot's position in the tile, as column | row << 16. */
static int32_t place_of(const struct planned *plan, const opdock_layout *layout, int32_t slot) {
    const int32_t element = opdock_layout_element(layout, slot);
    const int32_t rows = 1 << plan->variant->settings[SET_ROWS_LOG2];
    return element / rows | element % rows << 16;
}

static int32_t source_place(const struct planned *plan, int32_t slot) {
    return place_of(plan, &plan->conversion.source, slot);
}

static int32_t destination_place(const struct planned *plan, int32_t slot) {
    return place_of(plan, &plan->conversion.destination, slot);
}

static int32_t write_offset(const struct planned *plan, int32_t slot) {
    const opdock_conversion *conversion = &plan->conversion;
    return opdock_shared_offset(conversion, opdock_layout_element(&conversion->write.layout, slot));
}

static int32_t read_offset(const struct planned *plan, int32_t slot) {
    const opdock_conversion *conversion = &plan->conversion;
    return opdock_shared_offset(conversion, opdock_layout_element(&conversion->read.layout, slot));
}

static int32_t register_to_write(const struct planned *plan, int32_t index) {
    return opdock_register_to_write(&plan->conversion, index);
}

/* The kernel numbers registers pack by pack, but the destination layout numbers them across the
 * packs first. */
static int32_t register_to_keep(const struct planned *plan, int32_t index) {
    const int32_t *set = plan->variant->settings;
    return opdock_register_to_keep(&plan->conversion, index % set[SET_PACK] * set[SET_TILE_PACKS] +
                                                          index / set[SET_PACK]);
}

/* Writes the map as an expression in `n`, valid for n below `count`. */
static void add_expression(opdock_text *source, const struct planned *plan, map *function,
                           int32_t count) {
    enum { BITS = 31 };
    uint32_t moving_by[2 * BITS] = {0};
    for (int from = 0; 1 << from < count; from++)
        for (int to = 0, image = function(plan, 1 << from); to < BITS; to++)
            moving_by[BITS + to - from] |= (uint32_t)(image >> to & 1) << from;
    opdock_text_add(source, "0");
    for (int shift = -BITS; shift < BITS; shift++)
        if (moving_by[BITS + shift])
            opdock_text_add(source, " ^ (n & 0x%x) %s %d", moving_by[BITS + shift],
                            shift < 0 ? ">>" : "<<", shift < 0 ? -shift : shift);
}

static void add_place(opdock_text *source, const char *name, const struct planned *plan,
                      map *function) {
    opdock_text_add(source, "DEVICE uint %s(uint n) { return ", name);
    add_expression(source, plan, function, plan->conversion.threads * plan->conversion.registers);
    opdock_text_add(source, "; }\n");
}

/* `plans` is indexed by operand. Only those of transposed inputs have a variant. */
static void add_map(opdock_text *source, const char *name, const struct planned *plans,
                    map *function, bool of_slots) {
    opdock_text_add(source, "DEVICE uint %s(int operand, uint n) { return ", name);
    for (int i = 1; i < OPDOCK_LOOP_OPERANDS; i++) {
        const opdock_conversion *conversion = &plans[i].conversion;
        if (!plans[i].variant)
            continue;
        opdock_text_add(source, "operand == %d ? ", i);
        add_expression(source, &plans[i], function,
                       conversion->registers * (of_slots ? conversion->threads : 1));
        opdock_text_add(source, " : ");
    }
    opdock_text_add(source, "0; }\n");
}

static void add_numbers(opdock_text *source, const char *name, const int32_t *numbers) {
    opdock_text_add(source,
                    "#define %s(operand) ((operand) == 1 ? %d : (operand) == 2 ? %d : %d)\n", name,
                    numbers[1], numbers[2], numbers[3]);
}

const char *add_tile_maps(opdock_text *source, const struct variant *variant,
                          const opdock_job *job) {
    struct planned plans[OPDOCK_LOOP_OPERANDS] = {0};
    int32_t stages[OPDOCK_LOOP_OPERANDS] = {0};
    int32_t write_widths[OPDOCK_LOOP_OPERANDS] = {1, 1, 1, 1};
    int32_t read_widths[OPDOCK_LOOP_OPERANDS] = {1, 1, 1, 1};
    const struct planned *any = plans;
    int32_t staged = 0;
    int64_t narrowest = VECTOR_BYTES;
    for (int i = 1; i < OPDOCK_LOOP_OPERANDS; i++) {
        opdock_conversion *conversion = &plans[i].conversion;
        if (!(variant->settings[SET_CROSSED] >> i & 1))
            continue;
        if (plan_conversion(conversion, variant, job, i))
            return "the layout planner has no plan for this device";
        plans[i].variant = variant;
        any = &plans[i];
        stages[i] = staged;
        staged += conversion->shared_bytes;
        write_widths[i] = conversion->write.width;
        read_widths[i] = conversion->read.width;
        narrowest = least_of(narrowest, least_of(write_widths[i], read_widths[i]));
    }
    add_pointwise_sources(source, variant, job);
    opdock_text_add(source, "#define MAX_VECTORS %d\n",
                    (int)divide_up(any->conversion.registers, narrowest));
    add_numbers(source, "stage_of", stages);
    add_numbers(source, "write_width", write_widths);
    add_numbers(source, "read_width", read_widths);
    add_place(source, "source_place", any, source_place);
    add_place(source, "destination_place", any, destination_place);
    add_map(source, "write_offset", plans, write_offset, true);
    add_map(source, "read_offset", plans, read_offset, true);
    add_map(source, "register_to_write", plans, register_to_write, false);
    add_map(source, "register_to_keep", plans, register_to_keep, false);
    return NULL;
}
