/* Merges a row's sorted runs in pairs, as far as their first `kept`.
 *
 * A work-item makes eight entries of a result. It finds by bisection how many of those before them
 * come from the first run, and merges from there. */
KERNEL merge(SORT_BUFFERS, const struct sort_args all) {
    uint row_index = get_group_id(0) * GROUP + get_local_id(0);
    const long first = (long)take_digit(&row_index, all.items_per_run) * ITEM_ENTRIES;
    if (row_index >= all.tasks)
        return;
    const long run = take_digit(&row_index, all.runs_per_row);
    const long end = min(count_of(&all.to, &all, run), first + ITEM_ENTRIES);
    if (first >= end)
        return;
    global const entry *a = run_in(scratch, &all.from, row_index, 2 * run);
    global const entry *b = a + all.from.capacity;
    const long a_count = count_of(&all.from, &all, 2 * run);
    const long b_count = count_of(&all.from, &all, 2 * run + 1);
    long i = max(first - b_count, 0L);
    for (long high = min(first, a_count); i < high;) {
        const long middle = (i + high) / 2;
        if (comes_before(a[middle], b[first - 1 - middle]))
            i = middle + 1;
        else
            high = middle;
    }

    long j = first - i;
    global char *row[] = {x, values, indices};
    find_row(row, &all, row_index);
    entry next_a = i < a_count ? a[i] : LAST_ENTRY;
    entry next_b = j < b_count ? b[j] : LAST_ENTRY;
    entry merged[ITEM_ENTRIES];
    UNROLL for (int place = 0; place < ITEM_ENTRIES; place++) {
        const bool from_b = comes_before(next_b, next_a);
        merged[place] = from_b ? next_b : next_a;
        i += !from_b;
        j += from_b;
        entry next = LAST_ENTRY;
        if (from_b ? j < b_count : i < a_count)
            next = from_b ? b[j] : a[i];
        next_a = from_b ? next_a : next;
        next_b = from_b ? next : next_b;
    }
    UNROLL for (int place = 0; place < ITEM_ENTRIES; place++) {
        if (first + place >= end)
            break;
        if (all.to.pitch)
            run_in(scratch, &all.to, row_index, run)[first + place] = merged[place];
        else
            emit(row, &all, first + place, merged[place]);
    }
}
