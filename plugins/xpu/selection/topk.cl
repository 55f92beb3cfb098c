/* topk of long rows. A work-group takes a row: see radix.cl. It knows the best key of each run from
 * summary.cl, and so reads only the runs that may have one of the best entries. It lists those and
 * a few more, and ranks them. Results that need not be sorted and do not fit in the list go
 * straight to the outputs, at places that a prefix sum gives, so their order never varies. */
#define HELD 16 /* summaries that a work-item loads at once */
#define EACH_STEP(first)                                                                           \
    _Pragma("unroll 1") for (uint first = get_local_id(0); first < runs_of(all);                   \
                             first += HELD * GROUP)
/* `start` is the first position of each of the step's runs that may have an entry up to `cut`. */
#define EACH_RUN(start, first, cut)                                                                \
    _Pragma("unroll 1") for (uint left = runs_up_to(row, all, first, cut), start;                  \
                             start = (first + lowest(left) * GROUP) * ITEM_ENTRIES, left;          \
                             left &= left - 1)

enum { SUMMARIES = ROW_OPERANDS };

DEVICE ulong packed(const struct sort_args *all, uint own, uint position) {
    return (ulong)own << all->position_bits | position;
}

DEVICE uint last_position(const struct sort_args *all) {
    return (1U << all->position_bits) - 1;
}

/* A run past the row's end repeats the step's first. */
DEVICE void load_summaries(uint *keys, global char *const *row, const struct sort_args *all,
                           uint first) {
    global const uint *summaries = (global const uint *)row[SUMMARIES];
    UNROLL for (int i = 0; i < HELD; i++) keys[i] =
        summaries[first + i * GROUP < runs_of(all) ? first + i * GROUP : first];
}

DEVICE uint runs_up_to(global char *const *row, const struct sort_args *all, uint first,
                       ulong cut) {
    uint keys[HELD], runs = 0;
    load_summaries(keys, row, all, first);
    UNROLL for (int i = 0; i < HELD; i++) {
        const uint run = first + i * GROUP;
        runs |= (uint)(run < runs_of(all) && packed(all, keys[i], run * ITEM_ENTRIES) <= cut) << i;
    }
    return runs;
}

DEVICE void count_entry(local struct shared *shared, const struct window *window, ulong own,
                        bool exists) {
    if (exists && own - window->low <= window->high - window->low)
        atomic_inc(&shared->low[(own - window->low) >> shift_of(window)]);
}

DEVICE void count_summaries(local struct shared *shared, global char *const *row,
                            const struct sort_args *all, const struct window *window) {
    EACH_STEP(first) {
        uint keys[HELD];
        load_summaries(keys, row, all, first);
        UNROLL for (int i = 0; i < HELD; i++)
            count_entry(shared, window, packed(all, keys[i], 0), first + i * GROUP < runs_of(all));
    }
}

DEVICE void count_elements(local struct shared *shared, global char *const *row,
                           const struct sort_args *all, const struct window *window) {
    EACH_STEP(first) EACH_RUN(start, first, window->high) {
        uint keys[ITEM_ENTRIES];
        load_keys(keys, row, all, start);
        UNROLL for (int i = 0; i < ITEM_ENTRIES; i++)
            count_entry(shared, window, packed(all, keys[i], start + i), start + i < all->length);
    }
}

enum { TO_COUNT, TO_LIST, TO_OUTPUTS };

/* Takes this work-item's entries up to `cut`. Returns `place` plus their number. */
DEVICE uint gather(local struct shared *shared, global char *const *row,
                   const struct sort_args *all, ulong cut, int where, uint place) {
    EACH_STEP(first) EACH_RUN(start, first, cut) {
        uint keys[ITEM_ENTRIES], chosen = 0;
        load_keys(keys, row, all, start);
        UNROLL for (int i = 0; i < ITEM_ENTRIES; i++) chosen |=
            (uint)(packed(all, keys[i], start + i) <= cut && start + i < all->length) << i;
        for (; chosen; chosen &= chosen - 1, place++) {
            const uint position = start + lowest(chosen);
            if (where == TO_OUTPUTS)
                emit(row, all, place, position);
            else if (where == TO_LIST)
                add_to_list(shared, packed(all, key_of(element_at(row, all, position), &all->order),
                                           position));
        }
    }
    return place;
}

/* The sum of the counts of the work-items before this one. */
DEVICE uint count_before(local struct shared *shared, uint count) {
    const uint own = get_local_id(0);
    shared->keys[own] = count;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint before = 0;
    for (uint other = own & -PART; other < own; other++)
        before += shared->keys[other];
    if (own % PART == PART - 1)
        shared->low[own / PART] = before + count;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint part = 0; part < own / PART; part++)
        before += shared->low[part];
    return before;
}

/* Emits the best of a list that is too long to rank each entry against all. The entries are first
 * chained by their buckets, of which each work-item has one. */
DEVICE void emit_by_buckets(local struct shared *shared, local ushort *links,
                            global char *const *row, const struct sort_args *all, ulong low,
                            ulong high) {
    local uint *heads = shared->high, *counts = shared->keys;
    const uint own = get_local_id(0), buckets = min(GROUP, BINS), listed = shared->listed;
    const uint shift = max((int)clz((ulong)buckets) + 1 - (int)clz(high - low), 0);
    counts[own] = 0;
    heads[own % buckets] = LIST;
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_OWN(i, listed) {
        const uint bucket = (shared->list[i] - low) >> shift;
        atomic_inc(&counts[bucket]);
        links[i] = atomic_xchg(&heads[bucket], i);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    counts[own] = count_before(shared, counts[own]);
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_OWN(i, listed) {
        const ulong taken = shared->list[i];
        const uint bucket = (taken - low) >> shift;
        uint rank = counts[bucket];
        for (uint other = heads[bucket]; other < LIST; other = links[other])
            rank += shared->list[other] < taken;
        if (rank < all->kept)
            emit(row, all, rank, taken & last_position(all));
    }
}

DEVICE void emit_few(local const struct shared *shared, global char *const *row,
                     const struct sort_args *all) {
    const uint listed = shared->listed;
    EACH_OWN(i, listed) {
        const ulong taken = shared->list[i];
        uint rank = 0;
        _Pragma("unroll 8") for (uint other = 0; other < listed; other++) rank +=
            shared->list[other] < taken;
        if (rank < all->kept)
            emit(row, all, rank, taken & last_position(all));
    }
}

/* Narrows the window until it can spare at most `spare` entries, and empties the list. The best
 * summaries stand for as many entries, and are cheaper to count, but give only a key. */
DEVICE ulong cut_of(local struct shared *shared, global char *const *row,
                    const struct sort_args *all, struct window window, bool by_summaries,
                    uint spare) {
    const ulong finest = by_summaries ? last_position(all) : 0;
    do {
        clear_bins(shared);
        if (by_summaries)
            count_summaries(shared, row, all, &window);
        else
            count_elements(shared, row, all, &window);
        sum_bins(shared);
        if (get_local_id(0) == 0)
            shared->listed = 0;
        narrow(shared, &window);
    } while (window.spare > spare && window.high - window.low > finest);
    /* Without a barrier between a loop of barriers and a branch, PoCL 3.1 gives wrong results. */
    barrier(CLK_LOCAL_MEM_FENCE);
    return window.high | finest;
}

KERNEL topk(global char *x, global char *values, global char *indices, global char *summaries,
            const struct sort_args args) {
    local struct shared shared;
    local ushort links[LIST];
    const struct sort_args *all = &args;
    const uint kept = all->kept;
    global char *row[] = {x, values, indices,
                          summaries + get_group_id(0) * (ulong)runs_of(all) * sizeof(uint)};
    find_row(row, all, get_group_id(0));

    uint own_best = UINT_MAX;
    EACH_STEP(first) {
        uint keys[HELD];
        load_summaries(keys, row, all, first);
        UNROLL for (int i = 0; i < HELD; i++) own_best = min(own_best, keys[i]);
    }
    find_bound(&shared, own_best, kept);
    const uint bound = min(is_few(kept) ? shared.bound : UINT_MAX, UINT_MAX >> (32 - 8 * WIDTH));
    struct window window = {packed(all, shared.best, 0), packed(all, bound, last_position(all)),
                            kept};
    if (!is_few(kept) && runs_of(all) >= kept)
        window.high = cut_of(&shared, row, all, window, true, kept / 16);
    /* Where few runs have two of the best, the bound nearly always suffices. */
    const bool hopes =
        is_few(kept) || (kept <= SORTED_PER_FOLD * FOLDS && runs_of(all) >= 2 * kept);
    if (hopes && packed(all, own_best, 0) <= window.high)
        gather(&shared, row, all, window.high, TO_LIST, 0);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (!hopes || shared.listed > LIST) {
        window.high = cut_of(&shared, row, all, window, false, all->sorted ? LIST - kept : 0);
        const uint count =
            gather(&shared, row, all, window.high, all->sorted ? TO_LIST : TO_COUNT, 0);
        const uint before = count_before(&shared, count);
        if (!all->sorted && count)
            gather(&shared, row, all, window.high, TO_OUTPUTS, before);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (shared.listed <= FOLDS)
        emit_few(&shared, row, all);
    else
        emit_by_buckets(&shared, links, row, all, window.low, window.high);
}
