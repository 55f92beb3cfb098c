/* sample. A work-group takes a row, and reads its options on the device: see selection/radix.cl.
 *
 * With a small top_k, it lists the best logits and draws among them. Otherwise it makes up to three
 * radix selects. What top_k and top_p keep is a prefix of the entries, so the first finds that cut
 * with each logit counting 1, and the second with each counting its weight. The third runs over the
 * ids, and finds the one that is drawn. Weights are integers, so their sums are exact in any order.
 * Their first passes may have been taken already, by survey.cl. */

/* ---- A small top_k ---- */

/* A work-item keeps the best logit of each of so many classes of its steps, and later reads again
 * only those classes that reach the bound. */
#define CLASSES 16
#define EACH_STEP_OF(first, kind, row)                                                             \
    ROLLED for (uint first = ((kind)*RUNS * GROUP + get_local_id(0)) * RUN; first < (row).end;     \
                first += CLASSES * RUNS * STRIDE)

DEVICE float best_by_class(float *bests, const struct row *row) {
    float best = -INFINITY;
    ROLLED for (uint kind = 0; kind < CLASSES; kind++) {
        float own = -INFINITY;
        EACH_STEP_OF(first, kind, *row) own = fmax(own, best_of_step(row, first));
        best = fmax(best, bests[kind] = own);
    }
    return best;
}

/* `listed` also counts the entries that do not fit. */
DEVICE void add_to_list(local struct shared *shared, ulong entry) {
    const uint place = atomic_inc(&shared->listed);
    if (place < LIST)
        shared->list[place] = entry;
}

/* Few entries count those before them. Many get a bitonic sort whose merges all ascend, so that
 * `count` need not be a power of two. */
DEVICE void sort_list(local struct shared *shared, uint count) {
    const uint few = count <= FOLDS && get_local_id(0) < count ? count : 0;
    const ulong own = few ? shared->list[get_local_id(0)] : 0;
    const uint rank = rank_in_list(shared, own, few);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (few)
        shared->list[rank] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint size = 1, gap = 1; size < count && count > FOLDS;) {
        EACH_OWN(pair, count) {
            const uint low = pair + (pair & -gap), high = low ^ (gap == size ? 2 * gap - 1 : gap);
            if (high >= count)
                continue;
            const ulong a = shared->list[low], b = shared->list[high];
            shared->list[low] = min(a, b);
            shared->list[high] = max(a, b);
        }
        size <<= gap == 1;
        gap = gap == 1 ? size : gap / 2;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}

DEVICE void list_logits(local struct shared *shared, const struct row *row, const float *bests,
                        float least) {
    uint classes = 0;
    UNROLL for (int i = 0; i < CLASSES; i++) classes |= (uint)(bests[i] >= least) << i;
    ROLLED for (; classes; classes &= classes - 1) EACH_STEP_OF(first, lowest(classes), *row) {
        uint places = places_between(row, first, least, INFINITY);
        for (; places; places &= places - 1) {
            const uint id = lowest_id(places, first);
            if (id < row->length)
                add_to_list(shared, entry_of(row, logit_at(row, id), id));
        }
    }
}

/* Draws among the first `count` of the sorted list, of which work-item i takes the ith. Their
 * weights replace them in the list. */
DEVICE void draw_from_list(local struct shared *shared, const struct row *row, uint count,
                           global long *out) {
    const uint own = get_local_id(0), others = own < count ? count : 0;
    const ulong entry = own < count ? shared->list[own] : 0;
    const uint id = (uint)entry & last_id(row);
    const float share = own < count ? share_of(row, logit_of(entry >> row->id_bits)) : 0;
    ulong weight = weight_of(row, share, id), before = 0, total = 0;
    shared->keys[own] = id;
    if (own < count)
        shared->list[own] = weight;
    barrier(CLK_LOCAL_MEM_FENCE);
    _Pragma("unroll 4") for (uint i = 0; i < others; i++) {
        total += shared->list[i];
        before += i < own ? shared->list[i] : 0;
    }
    weight = before < to_reach(row, total) && share >= row->min_p ? weight : 0;
    local ulong *kept = shared->list + FOLDS;
    if (own < count)
        kept[own] = weight;
    barrier(CLK_LOCAL_MEM_FENCE);
    before = total = 0;
    _Pragma("unroll 4") for (uint i = 0; i < others; i++) {
        total += kept[i];
        before += shared->keys[i] < id ? kept[i] : 0;
    }
    if (before < to_pass(row, total) && before + weight >= to_pass(row, total))
        *out = id;
}

/* ---- Any options ---- */

DEVICE uint next_select(const struct row *row, uint from) {
    from += from == TOP_K && row->top_k == row->length;
    return from + (from == TOP_P && row->top_p == 1);
}

/* A cut is found once the window can spare none of its entries. */
DEVICE bool is_found(const struct row *row, uint stage, const struct window *window) {
    const ulong lightest =
        stage == TOP_P ? share_of(row, cut_at(row, window->high).logit) * row->unit : 0;
    return window->low == window->high || window->spare < (stage == TOP_K ? 1 : lightest);
}

/* `survey` is NULL if the row has none. */
DEVICE void draw_by_selects(local struct shared *shared, const struct row *row, uint stage,
                            global const struct survey *survey, global long *out) {
    ulong last = last_with_weight(row);
    struct window window = {0};
    bool begins = true;
    if (survey && survey->listed <= SURVEY_LIST &&
        levels_from(row, cut_at(row, last).logit).exist) {
        const ulong4 found = vload4(0, survey->window);
        window = (struct window){found.x, found.y, found.z, found.w};
        begins = stage == DRAW || is_found(row, stage, &window);
        last = window.high;
        stage = begins ? DRAW : stage;
    } else {
        survey = 0;
    }
    while (stage < DONE) {
        const struct cut cut = cut_at(row, last);
        const struct levels levels = levels_from(row, cut.logit);
        const bool by_level = begins && stage != DRAW && levels.exist;
        if (begins) {
            window.low = stage == DRAW || by_level ? 0 : entry_of(row, row->best, 0);
            window.high = stage == DRAW ? row->length - 1 : by_level ? BINS - 1 : last;
        }
        load_bins(shared, survey && begins ? survey->ids : 0);
        if (survey && (begins || stage != DRAW))
            bin_list(shared, row, stage, last, &window, survey);
        else if (stage == DRAW)
            bin_by_id(shared, row, cut, &window);
        else if (by_level)
            bin_by_level(shared, row, stage, cut, levels);
        else
            bin_by_entry(shared, row, stage, &window);
        const ulong total = sum_bins(shared);
        if (begins)
            window.wanted = stage == TOP_K   ? min((ulong)row->top_k, total)
                            : stage == TOP_P ? to_reach(row, total)
                                             : to_pass(row, total);
        narrow(shared, &window);
        if (by_level)
            window_of_level(&window, row, levels, last);
        begins = is_found(row, stage, &window);
        if (begins && stage == DRAW && get_local_id(0) == 0)
            *out = window.low;
        last = begins ? window.high : last;
        stage = begins ? next_select(row, stage + 1) : stage;
    }
}

KERNEL sample(BUFFERS, const struct sample_args all) {
    local struct shared shared;
    const long index = all.first + get_group_id(0);
    global long *drawn = (global long *)(out + all.out.start + index * all.out.step);
    struct row row = ROW_AT(index);
    global const struct survey *survey = all.parts && row.top_k == row.length ? surveys + index : 0;
    float bests[CLASSES];
    const float own_best = survey ? best_of(survey, all.parts) : best_by_class(bests, &row);
    find_bound(&shared, key_of(own_best), row.top_k);
    row.best = logit_of(shared.best);
    const float least = fmax(logit_of(shared.bound), -FLT_MAX);
    if (is_few(row.top_k) && own_best >= least)
        list_logits(&shared, &row, bests, least);
    barrier(CLK_LOCAL_MEM_FENCE);

    const bool hidden = row.best == -INFINITY;
    const bool listed = is_few(row.top_k) && shared.listed <= LIST;
    const uint count = listed ? shared.listed : 0;
    if (hidden && get_local_id(0) == 0)
        *drawn = 0;
    sort_list(&shared, count);
    draw_from_list(&shared, &row, min(count, row.top_k), drawn);
    draw_by_selects(&shared, &row, listed || hidden ? DONE : next_select(&row, TOP_K), survey,
                    drawn);
}
