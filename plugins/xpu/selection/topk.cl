/* topk of long rows. A work-group takes a row: see radix.cl. It goes down the row's levels, which
 * summary.cl has made. The best k entries of a level lie in the runs below the best k of the level
 * above. So at each level it lists those and a few more, and reads only their runs in the next.
 *
 * If RANKED is set, the last list is ranked. Results that need not be sorted and do not fit in it
 * go straight to the outputs, at places that a prefix sum gives, so their order never varies. */
#define HELD 2 /* runs that a work-item loads at once */
#define HELD_KEYS (HELD * ITEM_ENTRIES)
#define EACH_STEP(step)                                                                            \
    _Pragma("unroll 1") for (uint step = get_local_id(0); step < beam->runs; step += HELD * GROUP)

/* The runs of a level that are still searched. */
struct beam {
    struct level level;
    global const uint *numbers; /* NULL for all */
    uint runs;
};

/* A work-item's runs in one step. Those past the beam's end repeat the first. */
struct held {
    uint firsts[HELD], keys[HELD_KEYS];
    uint counts[HELD]; /* of the keys that exist */
};

DEVICE ulong packed(const struct sort_args *all, uint own, uint position) {
    return (ulong)own << all->position_bits | position;
}

DEVICE uint last_position(const struct sort_args *all) {
    return (1U << all->position_bits) - 1;
}

DEVICE void hold(struct held *held, global char *const *row, const struct sort_args *all,
                 const struct beam *beam, uint step) {
    UNROLL for (int i = 0; i < HELD; i++) {
        const bool exists = step + i * GROUP < beam->runs;
        const uint run = exists ? step + i * GROUP : step;
        held->firsts[i] = (beam->numbers ? beam->numbers[run] : run) * ITEM_ENTRIES;
        held->counts[i] = exists ? beam->level.length - held->firsts[i] : 0;
    }
    load_runs(held->keys, row, all, beam->level, held->firsts, HELD);
}

/* An entry that does not exist comes after all others. */
DEVICE ulong held_entry(const struct held *held, const struct sort_args *all, int i) {
    const int run = i / ITEM_ENTRIES, place = i % ITEM_ENTRIES;
    return place < held->counts[run] ? packed(all, held->keys[i], held->firsts[run] + place)
                                     : ULONG_MAX;
}

/* A window that has at least the best `kept` entries of the top level. For few it has not many
 * more. */
DEVICE struct window first_window(local struct shared *shared, global char *const *row,
                                  const struct sort_args *all, const struct beam *beam) {
    uint best = UINT_MAX, worst = 0;
    EACH_STEP(step) {
        struct held held;
        hold(&held, row, all, beam, step);
        UNROLL for (int i = 0; i < HELD_KEYS; i++) {
            best = min(best, held.keys[i]);
            worst = max(worst, held.keys[i]);
        }
    }
    find_bound(shared, best, all->kept);
    if (!is_few(all->kept))
        atomic_max(&shared->bound, worst);
    barrier(CLK_LOCAL_MEM_FENCE);
    return (struct window){packed(all, shared->best, 0),
                           packed(all, shared->bound, last_position(all)), all->kept};
}

/* Narrows the window until it can spare at most `spare` entries, and returns its end. */
DEVICE ulong cut_of(local struct shared *shared, global char *const *row,
                    const struct sort_args *all, const struct beam *beam, struct window window,
                    uint spare) {
    do {
        clear_bins(shared);
        EACH_STEP(step) {
            struct held held;
            hold(&held, row, all, beam, step);
            UNROLL for (int i = 0; i < HELD_KEYS; i++) {
                const ulong place = held_entry(&held, all, i) - window.low;
                if (place <= window.high - window.low)
                    atomic_inc(&shared->low[place >> shift_of(&window)]);
            }
        }
        sum_bins(shared);
        narrow(shared, &window);
    } while (window.spare > spare);
    /* Without a barrier between a loop of barriers and a branch, PoCL 3.1 gives wrong results. */
    barrier(CLK_LOCAL_MEM_FENCE);
    return window.high;
}

/* A bit for each entry up to `cut`. */
DEVICE uint chosen_of(const struct held *held, const struct sort_args *all, ulong cut) {
    uint chosen = 0;
    UNROLL for (int i = 0; i < HELD_KEYS; i++) {
        chosen |= (uint)(held_entry(held, all, i) <= cut) << i;
    }
    return chosen;
}

DEVICE uint count_up_to(global char *const *row, const struct sort_args *all,
                        const struct beam *beam, ulong cut) {
    uint count = 0;
    EACH_STEP(step) {
        struct held held;
        hold(&held, row, all, beam, step);
        count += popcount(chosen_of(&held, all, cut));
    }
    return count;
}

/* Takes this work-item's entries up to `cut`: their positions to `numbers` from a level above 0,
 * and else to the list or the outputs. They go from `place` on if the call is not RANKED. `listed`
 * also counts those that do not fit. */
DEVICE void gather(local struct shared *shared, global char *const *row,
                   const struct sort_args *all, const struct beam *beam, ulong cut, uint place,
                   global uint *numbers) {
    EACH_STEP(step) {
        struct held held;
        hold(&held, row, all, beam, step);
        uint chosen = chosen_of(&held, all, cut);
        const uint listed = chosen ? atomic_add(&shared->listed, popcount(chosen)) : 0;
        for (place = RANKED ? listed : place; chosen; chosen &= chosen - 1, place++) {
            ulong own = 0;
            UNROLL for (int i = 0; i < HELD_KEYS; i++) own =
                i == lowest(chosen)
                    ? packed(all, held.keys[i], held.firsts[i / ITEM_ENTRIES] + i % ITEM_ENTRIES)
                    : own;
            if (beam->level.keys) {
                if (place < all->beam_runs)
                    numbers[place] = own & last_position(all);
            } else if (!RANKED) {
                emit(row, all, place, own & last_position(all));
            } else if (place < LIST) {
                shared->list[place] = own;
            }
        }
    }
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
    EACH_OWN(i, shared->listed) {
        const uint rank = rank_in_list(shared, shared->list[i], shared->listed);
        if (rank < all->kept)
            emit(row, all, rank, shared->list[i] & last_position(all));
    }
}

/* The last entry of the run below an entry. */
DEVICE ulong last_below(const struct sort_args *all, ulong above) {
    const ulong position = (above & last_position(all)) * ITEM_ENTRIES + ITEM_ENTRIES - 1;
    return above - (above & last_position(all)) + min(position, (ulong)last_position(all));
}

KERNEL topk(global char *x, global char *values, global char *indices, global uint *scratch,
            const struct sort_args args) {
    local struct shared shared;
    local ushort links[LIST];
    const struct sort_args *all = &args;
    const uint kept = all->kept;
    global char *row[] = {x, values, indices};
    find_row(row, all, get_group_id(0));
    scratch += get_group_id(0) * (ulong)all->row_words;

    struct beam beam = {level_at(scratch, all, all->level)};
    beam.runs = runs_in(beam.level);
    struct window window = first_window(&shared, row, all, &beam);
    /* Few runs have two of the best, so the cut of the level above nearly always suffices. */
    bool hopes = is_few(kept);
    for (int level = all->level; level >= 0;) {
        /* The beams of two levels take turns at the end of the row's scratch. */
        global uint *numbers = scratch + all->row_words - (2 - level % 2) * all->beam_runs;
        if (!hopes)
            window.high = cut_of(&shared, row, all, &beam, window, level || RANKED ? kept / 16 : 0);
        uint place = 0;
        if (!RANKED)
            place = count_before(&shared, count_up_to(row, all, &beam, window.high));
        barrier(CLK_LOCAL_MEM_FENCE);
        if (get_local_id(0) == 0)
            shared.listed = 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        gather(&shared, row, all, &beam, window.high, place, numbers);
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        const bool fits = !hopes || shared.listed <= (level ? all->beam_runs : LIST);
        hopes = fits && RANKED;
        if (fits && level) {
            beam = (struct beam){level_at(scratch, all, level - 1), numbers, shared.listed};
            window.high = last_below(all, window.high);
        }
        level -= fits;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (RANKED && shared.listed <= FOLDS)
        emit_few(&shared, row, all);
    else if (RANKED)
        emit_by_buckets(&shared, links, row, all, window.low, window.high);
}
