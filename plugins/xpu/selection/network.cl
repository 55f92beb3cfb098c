/* The first few of a short row, or of a part of a long one, by a bitonic network in local memory.
 *
 * A work-item loads eight elements and sorts them in registers. Sorted runs, which go up and down
 * in turn, are merged until they are as long as what is to be kept. From then on two runs are
 * folded into one: the lesser of each pair across them are their best half, and again bitonic. So
 * the work halves with each round. A pass over local memory takes three steps of a merge at once.
 */

/* Pads local memory, since a stride of eight entries would cause bank conflicts. */
#define PADDED(slot) ((slot) + ((slot) >> ITEM_ENTRIES_LOG2))

DEVICE void put_in_order(entry *own, int low, int high) {
    const entry a = own[low];
    const entry b = own[high];
    own[low] = comes_before(b, a) ? b : a;
    own[high] = comes_before(b, a) ? a : b;
}

DEVICE void step_across(entry *own, int gap) {
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) if (!(i & gap)) put_in_order(own, i, i | gap);
}

/* Batcher's odd-even merge sort. */
DEVICE void sort_own(entry *own) {
    step_across(own, 1);
    step_across(own, 2);
    put_in_order(own, 1, 2);
    put_in_order(own, 5, 6);
    step_across(own, 4);
    put_in_order(own, 2, 4);
    put_in_order(own, 3, 5);
    UNROLL for (int i = 1; i < ITEM_ENTRIES - 1; i += 2) put_in_order(own, i, i + 1);
}

/* Takes the steps of a merge from bit `top` down, three at most. Runs have 2^size entries and start
 * 2^pitch apart. One that is to go down is read and written from its far end. */
DEVICE void merge_pass(local entry *slots, int size, int pitch, int top, bool last_round) {
    const uint thread = get_local_id(0);
    const uint run = thread >> (size - ITEM_ENTRIES_LOG2);
    const uint lane = thread - (run << (size - ITEM_ENTRIES_LOG2));
    const int low = max(top - 2, 0);
    const bool down = run & !last_round;
    const int step = down ? -(1 << low) : 1 << low;
    const int first = (run << pitch) + (lane >> low << (low + ITEM_ENTRIES_LOG2)) +
                      (lane & ((1 << low) - 1)) + (down ? (ITEM_ENTRIES - 1) << low : 0);
    entry own[ITEM_ENTRIES];
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) own[i] = slots[PADDED(first + i * step)];
    if (pitch > size && top == size - 1) {
        UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) {
            const entry other = slots[PADDED(first + i * step) + PADDED(1 << (pitch - 1))];
            own[i] = comes_before(other, own[i]) ? other : own[i];
        }
    }
    if (top >= 2)
        step_across(own, 4);
    if (top >= 1)
        step_across(own, 2);
    step_across(own, 1);
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) slots[PADDED(first + i * step)] = own[i];
}

KERNEL network(SORT_BUFFERS, const struct sort_args all) {
    local entry slots[PADDED(GROUP * ITEM_ENTRIES)];
    const uint thread = get_local_id(0);
    const int slots_log2 = all.slots_log2;
    const int lanes_log2 = slots_log2 - ITEM_ENTRIES_LOG2;
    const uint lane = thread & ((1 << lanes_log2) - 1);
    const uint task = get_group_id(0) * (GROUP >> lanes_log2) + (thread >> lanes_log2);
    uint row_index = min(task, all.tasks - 1); /* spare work-items must still reach the barriers */
    const uint run = take_digit(&row_index, all.runs_per_row);
    const long first = all.base + ((long)run << slots_log2);
    const uint valid = min(all.base + all.length - first, 1L << slots_log2);
    global char *row[] = {x, values, indices};
    find_row(row, &all, row_index);

    key elements[ITEM_ENTRIES];
    entry own[ITEM_ENTRIES];
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) elements[i] =
        element_at(row, &all, first + min(lane + (i << lanes_log2), valid - 1));
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) {
        const uint place = lane + (i << lanes_log2);
        own[i] =
            place < valid ? entry_of(key_of(elements[i], &all.order), first + place) : LAST_ENTRY;
    }
    sort_own(own);
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++)
        slots[PADDED(thread * ITEM_ENTRIES) + (lane & 1 ? ITEM_ENTRIES - 1 - i : i)] = own[i];
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int pitch = ITEM_ENTRIES_LOG2 + 1, top = min(pitch, (int)all.kept_log2) - 1;
         pitch <= slots_log2;) {
        const int size = min(pitch, (int)all.kept_log2);
        if (thread < GROUP >> (pitch - size))
            merge_pass(slots, size, pitch, top, pitch == slots_log2);
        pitch += top < ITEM_ENTRIES_LOG2;
        top =
            top < ITEM_ENTRIES_LOG2 ? min(pitch, (int)all.kept_log2) - 1 : top - ITEM_ENTRIES_LOG2;
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const uint count = task < all.tasks ? min(all.kept, (long)valid) : 0;
    for (uint place = lane; place < count; place += 1 << lanes_log2) {
        const entry best = slots[PADDED((thread - lane) * ITEM_ENTRIES + place)];
        if (all.to.pitch)
            run_in(scratch, &all.to, row_index, run)[place] = best;
        else
            emit(row, &all, place, best);
    }
}
