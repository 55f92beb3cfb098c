/* The kernel for any sizes and alignment: see opdock/sdk/box.h.
 *
 * A work-group takes a box. It stages the inputs' runs as the aligned vectors that hold them,
 * applies the op in the turn, and stores whole sectors as vectors. A work-item splits an index into
 * digits only once for a batch, whose offsets are the same in every work-item. Only scalars are in
 * REPEATS. */
#if IN_BUFFER
#define PLAN constant
#else
#define PLAN const
#endif
#define VECTOR 16

/* Gives digit `i` of an item, and leaves the rest. */
DEVICE int next_digit(uint *item, PLAN struct box_walk *walk, int i) {
    const uint whole = *item;
    *item = (uint)((ulong)whole * walk->multipliers[i] >> 32);
    return whole - *item * walk->lengths[i];
}

DEVICE struct run_offset moved(struct run_offset spot, struct run_offset by, int times) {
    spot.stage += by.stage * times;
    spot.run += by.run * times;
    spot.memory += by.memory * times;
    return spot;
}

DEVICE struct run_offset spot_of(PLAN struct box_runs *runs, uint item, int stage) {
    struct run_offset spot = {stage, 0, 0};
    UNROLL for (int i = 0; i < BOX_DIGITS; i++) {
        spot = moved(spot, runs->strides[i], next_digit(&item, &runs->walk, i));
        if (i + 1 >= runs->walk.digits)
            break;
    }
    return spot;
}

/* A buffer may end within its last vector. */
DEVICE uint4 last_vector(global const uchar *buffer, long bytes) {
    ulong2 halves = 0;
    _Pragma("unroll 1") for (long at = bytes & -VECTOR; at < bytes; at++) {
        const ulong byte = (ulong)buffer[at] << at % 8 * 8;
        halves |= at & 8 ? (ulong2)(0, byte) : (ulong2)(byte, 0);
    }
    return as_uint4(halves);
}

DEVICE void load_runs(local char *stages, PLAN struct box_side *side, global const char *buffer,
                      long corner, int stage) {
    const long whole = (side->buffer_bytes & -VECTOR) - corner;
    const int room = whole < side->reach ? (int)whole : side->reach;
    uint4 last = 0;
    if (room < side->reach)
        last = last_vector((global const uchar *)buffer, side->buffer_bytes);
    buffer += corner;
    for (uint item = get_local_id(0); item < side->vectors.walk.items; item += GROUP) {
        const struct run_offset first = spot_of(&side->vectors, item, stage);
        uint4 vectors[BOX_VECTORS];
        int to[BOX_VECTORS];
        UNROLL for (int i = 0; i < BOX_VECTORS; i++) {
            const struct run_offset spot = moved(first, side->vectors.offsets[i], i > 0);
            const int late = spot.stage & (VECTOR - 1);
            const bool own =
                item >= side->vectors.first_items[i] && spot.run - late < side->run_bytes;
            to[i] = own ? spot.stage - late : -1;
            vectors[i] = last;
            if (own && spot.memory - late < room)
                vectors[i] = *(global const uint4 *)(buffer + (spot.memory - late));
        }
        UNROLL for (int i = 0; i < BOX_VECTORS; i++) if (to[i] >= 0) *
            (local uint4 *)(stages + to[i]) = vectors[i];
    }
}

DEVICE uint4 read_pack(local const char *at, PLAN int *offsets, int size) {
    uint4 pack = 0;
    UNROLL for (int i = 0; i < PACK; i++) pack =
        with_element(pack, i, size, LOAD_ELEMENT(local, at + offsets[i], size));
    return pack;
}

/* A batch goes in packs. The offsets past its end are 0, and spare threads repeat an item, so some
 * places are written twice with one value. As no thread branches alone, an offset is an operand. */
DEVICE void turn(local char *stages, PLAN struct box_args *all, const int *starts) {
    const struct pointwise_args common = all->common;
    uint item = min((uint)get_local_id(0), all->turn.items - 1);
    local char *at[OPERANDS];
    EACH_OPERAND (side)
        at[side] = stages + starts[side] + all->sides[side].lead;
    UNROLL for (int i = 0; i < BOX_DIGITS; i++) {
        const int digit = next_digit(&item, &all->turn, i);
        EACH_OPERAND (side)
            at[side] += digit * all->sides[side].turn_strides[i];
        if (i + 1 >= all->turn.digits)
            break;
    }
    uint4 results[PACKS];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int p = 0; p < PACKS; p++) {
        uint4 packs[OPERANDS];
        if (p && p * PACK >= all->batch)
            continue;
        EACH_INPUT (side)
            packs[side] =
                repeats(side)
                    ? low_bytes(common.bits[side])
                    : read_pack(at[side], &all->sides[side].turn_offsets[p * PACK], size_of(side));
        results[p] = apply(&common, packs);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int p = 0; p < PACKS; p++) {
        if (p && p * PACK >= all->batch)
            continue;
        UNROLL for (int i = 0; i < PACK; i++)
            STORE_ELEMENT(local, at[0] + all->sides[0].turn_offsets[p * PACK + i], size_of(0),
                          element_in(results[p], i, size_of(0)));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* The output's side of a box. `first` and `last` say which ends of its runs are edges. */
struct outlet {
    global char *corner;
    int stage, in_sector; /* of the corner */
    int run_bytes, sectors_end;
    bool first, last;
};

/* Where the spot's sector starts, in bytes from the run's start. */
DEVICE int sector_of(const struct outlet *out, struct run_offset spot) {
    return spot.run - ((out->in_sector + spot.memory) & (SECTOR_BYTES - 1));
}

DEVICE void store_sectors(local const char *stages, PLAN struct box_runs *runs,
                          const struct outlet *out) {
    for (uint item = get_local_id(0); item < runs->walk.items; item += GROUP) {
        const struct run_offset first = spot_of(runs, item, out->stage);
        UNROLL for (int i = 0; i < BOX_VECTORS; i++) {
            const struct run_offset spot = moved(first, runs->offsets[i], i > 0);
            const int late = spot.stage & (VECTOR - 1);
            if (item >= runs->first_items[i] && (uint)sector_of(out, spot) < (uint)out->sectors_end)
                *(global uint4 *)(out->corner + (spot.memory - late)) =
                    *(local const uint4 *)(stages + (spot.stage - late));
        }
    }
}

DEVICE void store_edges(local const char *stages, PLAN struct box_runs *runs,
                        const struct outlet *out) {
    const struct run_offset byte = {1, 1, 1};
    for (uint item = get_local_id(0); item < runs->walk.items; item += GROUP) {
        const struct run_offset place = spot_of(runs, item, out->stage);
        const bool head = place.run < SECTOR_BYTES;
        const struct run_offset first =
            moved(place, byte, head ? 0 : out->run_bytes - 2 * SECTOR_BYTES);
        UNROLL for (int i = 0; i < BOX_VECTORS; i++) {
            const struct run_offset spot = moved(first, runs->offsets[i], i > 0);
            const int sector = sector_of(out, spot);
            if (item >= runs->first_items[i] && spot.run < out->run_bytes &&
                (head ? out->first && sector < 0 : out->last && sector >= out->sectors_end))
                STORE_ELEMENT(global, out->corner + spot.memory, size_of(0),
                              LOAD_ELEMENT(local, stages + spot.stage, size_of(0)));
        }
    }
}

#if IN_BUFFER
KERNEL boxed(BUFFERS, constant struct box_args *all, local uint4 *vectors) {
#else
KERNEL boxed(BUFFERS, const struct box_args given, local uint4 *vectors) {
    const struct box_args *all = &given;
#endif
    global char *buffers[] = {b0, b1, b2, b3};
    local char *stages = (local char *)vectors;
    struct outlet out = {.run_bytes = all->sides[0].run_bytes, .first = true, .last = true};
    long corners[OPERANDS];
    int starts[OPERANDS];
    uint box = get_group_id(0);
    EACH_OPERAND (side)
        corners[side] = all->common.offset[side];
    UNROLL for (int i = 0; i < BOX_AXES; i++) {
        if (i == all->common.ndim)
            break;
        const uint index = take_digit(&box, all->axes[i].boxes);
        const bool ends = index == all->axes[i].boxes.length - 1;
        const long place = (long)index * all->axes[i].step - (ends ? all->axes[i].back : 0);
        EACH_OPERAND (side)
            corners[side] += place * all->sides[side].grid_strides[i];
        out.first = i == all->seam_axis ? index == 0 : out.first;
        out.last = i == all->seam_axis ? ends : out.last;
    }
    EACH_OPERAND (side)
        starts[side] = all->sides[side].origin + (int)(corners[side] & (VECTOR - 1));
    EACH_INPUT (side)
        if (!repeats(side))
            load_runs(stages, &all->sides[side], buffers[side], corners[side], starts[side]);
    turn(stages, all, starts);

    out.corner = b0 + corners[0];
    out.stage = starts[0];
    out.in_sector = corners[0] & (SECTOR_BYTES - 1);
    out.sectors_end = out.last ? max(out.run_bytes - SECTOR_BYTES + 1, 0) : all->step_bytes;
    store_sectors(stages, &all->sides[0].vectors, &out);
    if (out.first || out.last)
        store_edges(stages, &all->edges, &out);
}
