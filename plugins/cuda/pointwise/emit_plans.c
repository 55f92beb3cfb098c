/* A program that the build runs: plans the tiled kernel's conversions for the device that its
 * arguments describe, and writes them as a header. All sizes are powers of two, so each index map
 * is written as the image of each bit of the index. */
#include "tile_plans.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST_ELEMENT = 8, MOVES_TEXT = 128 };

static int log2_of(int32_t power) {
    return __builtin_ctz((unsigned)power);
}

static void fail(struct tile_kind kind, const char *why) {
    fprintf(stderr, "no plan for %d columns in packs of %d x %d bytes: %s\n",
            1 << kind.columns_log2, kind.pack, kind.size, why);
    exit(EXIT_FAILURE);
}

/* Returns the number of rows. */
static int32_t plan_kind(opdock_conversion *plan, const opdock_simt *device,
                         struct tile_kind kind) {
    const opdock_conversion_request request = tile_request(device, kind);
    if (opdock_plan_conversion(plan, &request))
        fail(kind, plan->refusal);
    if (kind.read == READ_WIDE && (plan->write.conflicts > 1 || plan->read.conflicts > 1))
        fail(kind, "it has bank conflicts");
    return request.shape[ROWS];
}

/* The kernel numbers registers pack by pack, as the source layout does. With READ_WIDE, the
 * destination layout numbers them across the packs first. */
static int32_t destination_register(const opdock_conversion *plan, struct tile_kind kind,
                                    int32_t index) {
    const int32_t packs = plan->registers / kind.pack;
    return kind.read == READ_WIDE ? index % kind.pack * packs + index / kind.pack : index;
}

/* Formats the template arguments of Moves in moves.cuh. Each hexadecimal digit of an order says
 * where one bit of the register's index goes. */
static void format_moves(char *text, const opdock_conversion *plan, struct tile_kind kind) {
    unsigned write = 0;
    unsigned keep = 0;
    unsigned exchanges = 0;
    for (int bit = 0; 1 << bit < plan->registers; bit++) {
        const int32_t kept = destination_register(plan, kind, 1 << bit);
        write |= (unsigned)log2_of(opdock_register_to_write(plan, 1 << bit)) << 4 * bit;
        keep |= (unsigned)log2_of(opdock_register_to_keep(plan, kept)) << 4 * bit;
    }
    for (int32_t i = 0; i < plan->exchange_count; i++)
        exchanges |= (unsigned)(plan->exchanges[i].lane_bit + 1)
                     << 4 * plan->exchanges[i].register_bit;
    snprintf(text, MOVES_TEXT, "%d, %d, %d, %d, %d, 0x%x, 0x%x, 0x%x", kind.size, kind.pack,
             kind.read, plan->write.width, plan->read.width, write, exchanges, keep);
}

static unsigned place_of(const opdock_layout *layout, int32_t rows, int32_t slot) {
    const int32_t element = opdock_layout_element(layout, slot);
    return (unsigned)(element / rows | element % rows << 16);
}

static unsigned offset_of(const opdock_conversion *plan, const opdock_access *access,
                          int32_t slot) {
    return (unsigned)opdock_shared_offset(plan, opdock_layout_element(&access->layout, slot));
}

static void write_places(FILE *file, const opdock_conversion *plan, const opdock_layout *layout,
                         int32_t rows) {
    fputs("{", file);
    for (int32_t thread = 1; thread < plan->threads; thread *= 2)
        fprintf(file, "0x%x, ", place_of(layout, rows, thread * plan->registers));
    fputs("}, ", file);
}

static void write_vectors(FILE *file, const opdock_conversion *plan, const opdock_access *access) {
    fputs(", {", file);
    for (int32_t index = access->width; index < plan->registers; index *= 2)
        fprintf(file, "0x%x, ", offset_of(plan, access, index));
    fputs(access->width < plan->registers ? "}" : "0}", file);
}

/* One kernel serves all the shapes of a kind, so they must move registers alike. */
static void write_plan(FILE *file, const opdock_simt *device, struct tile_kind kind, char *moves) {
    opdock_conversion plan;
    char shape_moves[MOVES_TEXT];
    const int32_t rows = plan_kind(&plan, device, kind);
    format_moves(shape_moves, &plan, kind);
    if (*moves && strcmp(shape_moves, moves) != 0)
        fail(kind, "it moves registers unlike the other shapes");
    memcpy(moves, shape_moves, MOVES_TEXT);

    fprintf(file, "    {{%d, %d, %d, %d, %d}, %d, %d, {", kind.size, kind.pack, kind.read,
            kind.columns_log2, kind.warps_log2, log2_of(rows), plan.shared_bytes);
    write_places(file, &plan, &plan.source, rows);
    write_places(file, &plan, &plan.destination, rows);
    fprintf(file, "0x%x, 0x%x}, {{", place_of(&plan.source, rows, kind.pack),
            place_of(&plan.destination, rows, destination_register(&plan, kind, kind.pack)));
    for (int32_t slot = plan.registers; slot < plan.threads * plan.registers; slot *= 2)
        fprintf(file, "0x%x, ",
                offset_of(&plan, &plan.write, slot) | offset_of(&plan, &plan.read, slot) << 16);
    fputs("}", file);
    write_vectors(file, &plan, &plan.write);
    write_vectors(file, &plan, &plan.read);
    fputs("}}, \\\n", file);
}

/* READ_WIDE gets every tile shape with at least a pack along each side. The other reads get one
 * large square. */
static void write_shapes(FILE *file, const opdock_simt *device, struct tile_kind kind,
                         char *moves) {
    static const int warps_log2[] = {LARGE_TILE_WARPS_LOG2, SMALL_TILE_WARPS_LOG2};
    for (size_t i = 0; i < (kind.read == READ_WIDE ? 2 : 1); i++) {
        kind.warps_log2 = warps_log2[i];
        const int pack_log2 = log2_of(kind.pack);
        const int bits = opdock_tile_log2(device, tile_of(kind));
        for (kind.columns_log2 = pack_log2; kind.columns_log2 <= bits - pack_log2;
             kind.columns_log2++)
            if (kind.read == READ_WIDE || kind.columns_log2 == (bits + 1) / 2)
                write_plan(file, device, kind, moves);
    }
}

/* A pack is a vector of the widest operand. The reads other than READ_WIDE serve only copies
 * without a cast. */
static void write_header(FILE *file, const opdock_simt *device) {
    char moves[32][MOVES_TEXT] = {""};
    int kinds = 0;
    fprintf(file, "/* Written by emit_plans.c. */\n#define PLANNED_DEVICE {%d, %d, %d, %d, true}\n",
            device->subgroup_size, device->vector_bytes, device->banks, device->bank_bytes);
    fputs("#define PLANNED_TILES \\\n", file);
    for (int widest = 1; widest <= WIDEST_ELEMENT; widest *= 2) {
        struct tile_kind kind = {.pack = device->vector_bytes / widest};
        for (kind.size = 1; kind.size <= widest; kind.size *= 2)
            write_shapes(file, device, kind, moves[kinds++]);
        kind.size = widest;
        for (kind.read = READ_EXCHANGED; kind.read <= READ_STRAIGHT; kind.read++)
            write_shapes(file, device, kind, moves[kinds++]);
    }
    fputs("\n#define PLANNED_MOVES(X) \\\n", file);
    for (int i = 0; i < kinds; i++)
        fprintf(file, "    X(%s) \\\n", moves[i]);
    fputs("\n", file);
}

int main(int argc, char **argv) {
    enum { NUMBERS = 4 };
    int32_t numbers[NUMBERS];
    if (argc != 2 + NUMBERS) {
        fprintf(stderr, "usage: %s HEADER WARP_SIZE VECTOR_BYTES BANKS BANK_BYTES\n", argv[0]);
        return EXIT_FAILURE;
    }
    for (int i = 0; i < NUMBERS; i++)
        numbers[i] = (int32_t)strtol(argv[2 + i], NULL, 10);
    FILE *file = fopen(argv[1], "w");
    if (file)
        write_header(file, &(opdock_simt){numbers[0], numbers[1], numbers[2], numbers[3], true});
    if (file && !ferror(file) && fclose(file) == 0)
        return EXIT_SUCCESS;
    perror(argv[1]);
    return EXIT_FAILURE;
}
