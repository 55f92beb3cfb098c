/* Where long rows without a top_k are few, these launches first take the passes that read a whole
 * row, with a work-group for each part of it. They leave sample.cl only one bin's entries. */
DEVICE void add_to_survey(global uint (*words)[SURVEY_BINS], local const struct shared *shared) {
    barrier(CLK_LOCAL_MEM_FENCE);
    uint before[OWN_BINS] = {0};
    EACH_OWN_BIN(i, bin)
    if (shared->low[bin])
        before[i] = atomic_add(&words[0][bin], shared->low[bin]);
    EACH_OWN_BIN(i, bin) {
        const uint high = shared->high[bin] + (before[i] > ~shared->low[bin]);
        if (high)
            atomic_add(&words[1][bin], high);
    }
}

DEVICE float best_of_group(local struct shared *shared, float own) {
    if (get_local_id(0) == 0)
        shared->best = key_of(-INFINITY);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (own > -INFINITY)
        atomic_min(&shared->best, key_of(own));
    barrier(CLK_LOCAL_MEM_FENCE);
    return logit_of(shared->best);
}

DEVICE void find_best(local struct shared *shared, const struct row *row,
                      global struct survey *survey, uint part) {
    float best = -INFINITY;
    EACH_STEP(first, *row) best = fmax(best, best_of_step(row, first));
    best = best_of_group(shared, best);
    if (get_local_id(0) == 0)
        survey->bests[part] = best;
    EACH_OWN(bin, part ? 0 : BINS)
    survey->levels[0][bin] = survey->levels[1][bin] = survey->ids[0][bin] = survey->ids[1][bin] = 0;
    if (part == 0 && get_local_id(0) == 0)
        survey->listed = 0;
}

DEVICE void list_window(global struct survey *survey, const struct row *row,
                        const struct window *window) {
    const float least = cut_at(row, window->high).logit, most = cut_at(row, window->low).logit;
    EACH_STEP(first, *row) {
        uint places = places_between(row, first, least, most);
        for (; places; places &= places - 1) {
            const uint id = lowest_id(places, first);
            const ulong entry = id < row->end ? entry_of(row, logit_at(row, id), id) : ULONG_MAX;
            if (entry < window->low || entry > window->high)
                continue;
            const uint place = atomic_inc(&survey->listed);
            if (place < SURVEY_LIST)
                survey->list[place] = entry;
        }
    }
}

KERNEL survey(BUFFERS, const struct sample_args all) {
    local struct shared shared;
    const uint index = get_group_id(0) / all.parts, part = get_group_id(0) % all.parts;
    global struct survey *survey = surveys + index;
    struct row row = ROW_AT(index);
    row.begin = part * all.part_length;
    row.end = row.top_k < row.length ? 0 : min(row.begin + all.part_length, row.length);
#if PASS == FIND_BEST
    find_best(&shared, &row, survey, part);
#else
    load_bins(&shared, PASS == BIN_IDS ? survey->levels : 0);
    row.best = best_of_group(&shared, best_of(survey, all.parts));
    const ulong last = last_with_weight(&row);
    const struct levels levels = levels_from(&row, cut_at(&row, last).logit);
    const bool cuts = levels.exist && row.top_p < 1;
#if PASS == BIN_LEVELS
    row.end = cuts ? row.end : 0;
    bin_by_level(&shared, &row, TOP_P, cut_at(&row, last), levels);
    add_to_survey(survey->levels, &shared);
#else
    struct window window = {0, BINS - 1, to_reach(&row, sum_bins(&shared))};
    narrow(&shared, &window);
    window_of_level(&window, &row, levels, last);
    if (!cuts)
        window = (struct window){last + 1, last};
    if (part == 0 && get_local_id(0) == 0)
        vstore4((ulong4)(window.low, window.high, window.wanted, window.spare), 0, survey->window);
    row.end = levels.exist ? row.end : 0;
    clear_bins(&shared);
    const struct window ids = {0, row.length - 1};
    bin_by_id(&shared, &row, cut_at(&row, window.low - 1), &ids);
    if (cuts)
        list_window(survey, &row, &window);
    add_to_survey(survey->ids, &shared);
#endif
#endif
}
