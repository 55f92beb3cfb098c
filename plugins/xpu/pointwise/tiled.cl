/* The kernel for calls with a transposed input: see opdock/sdk/tiling.h.
 *
 * A group takes a tile. A thread loads PACKS packs of each input: along the columns if it is
 * straight, and along the rows if it is in CROSSED. A crossed input then passes through local
 * memory into the straight layout. The planner's maps are compiled in, by tile_maps.c. */
enum { COLUMNS, ROWS };
#define REGISTERS (PACKS * PACK)
#define is_crossed(operand) (CROSSED >> (operand)&1)

/* Finds the thread's first pack in one of the two layouts, and whether it is within the tensors.
 * The others lie beside it, within the first axis of the other side. */
DEVICE bool find_packs(global char **at, const struct tiled_args *all, global char *const *corner,
                       const uint *first, uint place) {
    uint index[] = {first[COLUMNS] + (place & 0xffff), first[ROWS] + (place >> 16)};
    const bool inside = index[COLUMNS] < all->lengths[COLUMNS] && index[ROWS] < all->lengths[ROWS];
    EACH_OPERAND (i)
        at[i] = corner[i];
    UNROLL for (int side = 0; side < 2; side++) {
        UNROLL for (int axis = 0; axis < SIDE_AXES; axis++) {
            step_along(at, take_digit(&index[side], all->sides[side][axis].by),
                       &all->sides[side][axis]);
            if (axis + 1 == all->side_axes[side])
                break;
        }
    }
    return inside;
}

/* A thread's registers lie in vectors of `from_width`. Gives the `index`th vector of `width`, in
 * the order to write them, or to keep them after the read. */
DEVICE uint4 regrouped(const uint4 *from, int from_width, int index, int width, int operand,
                       bool to_write) {
    const int size = size_of(operand);
    uint got[4] = {0, 0, 0, 0};
    UNROLL for (int byte = 0; byte < 16; byte++) {
        if (byte >= width * size || byte % (size < 4 ? size : 4))
            continue;
        const int wanted = index * width + byte / size;
        const int old =
            to_write ? register_to_write(operand, wanted) : register_to_keep(operand, wanted);
        const int at = old % from_width * size + byte % size;
        const uint mask = size == 1 ? 0xff : size == 2 ? 0xffff : ~0U;
        got[byte / 4] |= (word_in(from[old / from_width], at / 4) >> at % 4 * 8 & mask)
                         << byte % 4 * 8;
    }
    return (uint4)(got[0], got[1], got[2], got[3]);
}

DEVICE void write_stage(local char *stage, const uint4 *packs, int operand) {
    const int width = write_width(operand);
    const uint own = write_offset(operand, (uint)get_local_id(0) * REGISTERS);
    UNROLL for (int i = 0; i < MAX_VECTORS; i++) {
        if (i * width >= REGISTERS)
            continue;
        const uint4 vector = regrouped(packs, PACK, i, width, operand, true);
        STORE_VECTOR(local, stage + (own ^ write_offset(operand, i * width)),
                     width * size_of(operand), vector);
    }
}

DEVICE void read_stage(local const char *stage, uint4 *packs, int operand) {
    const int width = read_width(operand);
    const uint own = read_offset(operand, (uint)get_local_id(0) * REGISTERS);
    uint4 vectors[MAX_VECTORS];
    UNROLL for (int i = 0; i < MAX_VECTORS; i++) if (i * width < REGISTERS) vectors[i] =
        LOAD_VECTOR(local, stage + (own ^ read_offset(operand, i * width)),
                    width * size_of(operand));
    UNROLL for (int p = 0; p < PACKS; p++) packs[p] =
        regrouped(vectors, width, p, PACK, operand, false);
}

KERNEL tiled(BUFFERS, const struct tiled_args all) {
    local uint4 stages[LOCAL_BYTES / sizeof(uint4)];
    global char *corner[] = {b0, b1, b2, b3};
    EACH_OPERAND (i)
        corner[i] += all.common.offset[i];
    uint tile = get_group_id(0);
    uint first[2];
    first[COLUMNS] = take_digit(&tile, all.tiles[COLUMNS]) << COLUMNS_LOG2;
    first[ROWS] = take_digit(&tile, all.tiles[ROWS]) << ROWS_LOG2;
    UNROLL for (int axis = 0; axis < OTHER_AXES; axis++) {
        if (axis == all.common.ndim)
            break;
        step_along(corner, take_digit(&tile, all.others[axis].by), &all.others[axis]);
    }

    const uint slot = (uint)get_local_id(0) * REGISTERS;
    global char *across[OPERANDS];
    global char *straight[OPERANDS];
    const bool loads = find_packs(across, &all, corner, first, source_place(slot));
    const bool stores = find_packs(straight, &all, corner, first, destination_place(slot));
    uint4 held[OPERANDS][PACKS];
    EACH_INPUT (i) {
        global const char *at = is_crossed(i) ? across[i] : straight[i];
        const long step = all.sides[is_crossed(i) ? COLUMNS : ROWS][0].stride[i];
        UNROLL for (int p = 0; p < PACKS; p++) held[i][p] = 0;
        if (is_crossed(i) ? loads : stores)
            UNROLL for (int p = 0; p < PACKS; p++) held[i][p] =
                p && repeats(i) ? held[i][0] : load_pack(&all.common, i, at + p * step);
    }
    EACH_INPUT (i)
        if (is_crossed(i))
            write_stage((local char *)stages + stage_of(i), held[i], i);
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_INPUT (i)
        if (is_crossed(i))
            read_stage((local char *)stages + stage_of(i), held[i], i);
    if (!stores)
        return;
    UNROLL for (int p = 0; p < PACKS; p++) {
        uint4 packs[OPERANDS];
        EACH_INPUT (i)
            packs[i] = held[i][p];
        store_pack(apply(&all.common, packs), straight[0] + p * all.sides[ROWS][0].stride[0]);
    }
}
