/* The kernel that walks rows, with no local memory.
 *
 * A team takes a span of a row. Each thread finds its row once, by multiplication, and then takes a
 * few items that lie a team's width apart, so that each access of a subgroup is contiguous. It
 * takes PACKS packs; or where that is 0, one pack's worth of single elements.
 *
 * With SHIFTED, rows may start anywhere. Packs then begin where the output is aligned, and an
 * input's is cut from the two aligned vectors that hold it. */

/* Elements that lie `gap` places apart in the row. */
DEVICE void move_elements(const struct row_args *all, global char *const *row, uint first, uint gap,
                          int valid) {
    const struct axis *along = &all->axes[0];
    uint4 packs[OPERANDS];
    EACH_INPUT (i)
        packs[i] = gather(&all->common, i, row[i] + first * along->stride[i],
                          gap * along->stride[i], valid);
    scatter(apply(&all->common, packs), row[0] + first * along->stride[0], gap * along->stride[0],
            valid);
}

#if PACKS
DEVICE uint4 load_shifted(global const char *at, int bytes) {
    const int late = (uintptr_t)at & (bytes - 1);
    const uint4 low = LOAD_VECTOR(global, at - late, bytes);
    const uint4 high = LOAD_VECTOR(global, at - late + bytes, bytes);
    if (bytes <= 4)
        return low_bytes(((ulong)high.x << 8 * bytes | low.x) >> 8 * late);
    uint8 both = bytes == 8 ? (uint8)(low.xy, high.xy, (uint4)0) : (uint8)(low, high);
    both = late & 8 ? both.s23456777 : both;
    both = late & 4 ? both.s12345677 : both;
    return convert_uint4(upsample(both.s1234, both.lo) >> 8 * (late & 3));
}

DEVICE uint4 load_at(const struct pointwise_args *common, global char *const *row, int operand,
                     uint place) {
    if (repeats(operand))
        return load_pack(common, operand, row[operand]);
    global const char *at = row[operand] + (ulong)place * size_of(operand);
    return SHIFTED ? load_shifted(at, PACK * size_of(operand)) : load_pack(common, operand, at);
}

/* A load past the last pack takes that one instead, so that none waits behind a branch. */
DEVICE void move_packs(const struct pointwise_args *common, global char *const *row, uint head,
                       uint count, uint first, uint gap) {
    uint4 packs[PACKS][OPERANDS];
    UNROLL for (int p = 0; p < PACKS; p++) {
        const uint item = p ? min(first + p * gap, count - 1) : first;
        EACH_INPUT (i)
            packs[p][i] =
                p && repeats(i) ? packs[0][i] : load_at(common, row, i, head + item * PACK);
    }
    UNROLL for (int p = 0; p < PACKS; p++) {
        const uint item = first + p * gap;
        if (p == 0 || item < count)
            store_pack(apply(common, packs[p]), row[0] + (ulong)(head + item * PACK) * size_of(0));
    }
}

/* The row's first team also takes what lies before and after the packs, an element to a thread. A
 * shifted load reads on into the next pack, so the last goes that way too. */
DEVICE void move_share(const struct row_args *all, global char *const *row, uint first, uint team) {
    const uint unaligned = -(uintptr_t)row[0] / size_of(0) % PACK;
    const uint head = SHIFTED ? min(unaligned, all->length) : 0;
    const uint count = sub_sat((all->length - head) / PACK, (uint)SHIFTED);
    if (first < count)
        move_packs(&all->common, row, head, count, first, team);
    if (first >= team)
        return;
    for (uint i = first; i < all->length - count * PACK; i += team)
        move_elements(all, row, i < head ? i : i + count * PACK, 0, 1);
}
#else
DEVICE void move_share(const struct row_args *all, global char *const *row, uint first, uint team) {
    if (first < all->length)
        move_elements(all, row, first, team, ((all->length - 1 - first) >> all->team_log2) + 1);
}
#endif

KERNEL rows(BUFFERS, const struct row_args all) {
    const uint thread = get_group_id(0) * GROUP + get_local_id(0);
    if (thread >= all.threads)
        return;
    global char *row[] = {b0, b1, b2, b3};
    EACH_OPERAND (i)
        row[i] += all.common.offset[i];
    uint span = thread >> all.team_log2;
    if (all.common.ndim > 1) {
        uint rest = span;
        span = take_digit(&rest, all.axes[0].by);
        UNROLL for (int axis = 1; axis < AXES; axis++) {
            step_along(row, take_digit(&rest, all.axes[axis].by), &all.axes[axis]);
            if (axis + 1 == all.common.ndim)
                break;
        }
    }
    const uint team = 1U << all.team_log2;
    move_share(&all, row, span * team * (PACKS ? PACKS : PACK) + (thread & (team - 1)), team);
}
