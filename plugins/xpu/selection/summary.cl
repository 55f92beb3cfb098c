/* The first steps of topk of long rows, on the whole device. Each makes the level `all.level` from
 * the one below: see levels.cl. */
KERNEL summary(global char *x, global char *values, global char *indices, global uint *scratch,
               const struct sort_args all) {
    uint index = get_group_id(0);
    const uint place = take_digit(&index, all.runs_per_row) * GROUP + get_local_id(0);
    global char *row[] = {x, values, indices};
    find_row(row, &all, index);
    scratch += index * (ulong)all.row_words;
    const struct level level = level_at(scratch, &all, all.level);
    if (place >= runs_in(level) * ITEM_ENTRIES)
        return;
    const uint first = min(place, level.length - 1) * ITEM_ENTRIES;
    uint keys[ITEM_ENTRIES], best = UINT_MAX;
    load_runs(keys, row, &all, level_at(scratch, &all, all.level - 1), &first, 1);
    UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) best = min(best, keys[i]);
    level.keys[place] = best;
}
