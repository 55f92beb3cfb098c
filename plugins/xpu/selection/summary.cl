/* The first step of topk of long rows, on the whole device: finds the best key of each run. */
KERNEL summary(global char *x, global char *values, global char *indices, global uint *summaries,
               const struct sort_args all) {
    uint index = get_group_id(0);
    const uint run = take_digit(&index, all.runs_per_row) * GROUP + get_local_id(0);
    global char *row[] = {x, values, indices};
    find_row(row, &all, index);
    if (run >= runs_of(&all))
        return;
    uint keys[ITEM_ENTRIES], best = UINT_MAX;
    load_keys(keys, row, &all, run * ITEM_ENTRIES);
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) best = min(best, keys[i]);
    summaries[(ulong)index * runs_of(&all) + run] = best;
}
