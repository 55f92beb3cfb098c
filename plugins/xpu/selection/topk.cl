/* topk of long rows. A work-group takes a row: see radix.cl. Many results that need not be sorted
 * go straight to the outputs, at places that a prefix sum gives, so their order never varies.
 *
 * A work-item loads RUNS runs of eight elements at once, each as a vector if ALIGNED is set. */
#define RUNS (ALIGNED ? 2 : 1)
#define STRIDE (ITEM_ENTRIES * GROUP) /* between a work-item's runs */
#define HELD (RUNS * ITEM_ENTRIES)
#define EACH_STEP(first)                                                                           \
    _Pragma("unroll 1") for (uint first = get_local_id(0) * ITEM_ENTRIES; first < all->length;     \
                             first += RUNS * STRIDE)

DEVICE uint position_in(uint first, uint i) {
    return first + i / ITEM_ENTRIES * STRIDE + i % ITEM_ENTRIES;
}

/* The places past the row's end repeat other elements of this step. */
DEVICE void load_keys(uint *keys, global char *const *row, const struct sort_args *all,
                      uint first) {
#if ALIGNED
    uint words[HELD * WIDTH / 4];
    UNROLL for (int run = 0; run < RUNS; run++) {
        const uint place = first + run * STRIDE < all->length ? first + run * STRIDE : first;
        UNROLL for (int i = 0; i < WIDTH / 2; i++) {
            const uint4 got = ((global const uint4 *)(row[X] + (ulong)place * WIDTH))[i];
            uint *into = words + 2 * WIDTH * run + 4 * i;
            into[0] = got.x, into[1] = got.y, into[2] = got.z, into[3] = got.w;
        }
    }
    UNROLL for (int i = 0; i < HELD; i++) keys[i] =
        WIDTH == 4 ? words[i * WIDTH / 4] : words[i * WIDTH / 4] >> i % 2 * 16 & 0xffff;
#else
    UNROLL for (int i = 0; i < HELD; i++) keys[i] =
        element_at(row, all, min(first + i, (uint)all->length - 1));
#endif
    UNROLL for (int i = 0; i < HELD; i++) keys[i] = key_of(keys[i], &all->order);
}

DEVICE ulong packed(const struct sort_args *all, uint own, uint position) {
    return (ulong)own << all->position_bits | position;
}

DEVICE uint last_position(const struct sort_args *all) {
    return (1U << all->position_bits) - 1;
}

DEVICE void count_in_bins(local struct shared *shared, global char *const *row,
                          const struct sort_args *all, const struct window *window) {
    const uint shift = shift_of(window);
    EACH_STEP(first) {
        uint keys[HELD];
        load_keys(keys, row, all, first);
        UNROLL for (int i = 0; i < HELD; i++) {
            const ulong place = packed(all, keys[i], position_in(first, i)) - window->low;
            if (place <= window->high - window->low && position_in(first, i) < all->length)
                atomic_inc(&shared->low[place >> shift]);
        }
    }
}

enum { TO_COUNT, TO_LIST, TO_OUTPUTS };

/* Takes this work-item's entries up to `cut`. Returns `place` plus their number. */
DEVICE uint gather(local struct shared *shared, global char *const *row,
                   const struct sort_args *all, ulong cut, int where, uint place) {
    EACH_STEP(first) {
        uint keys[HELD], chosen = 0;
        load_keys(keys, row, all, first);
        UNROLL for (int i = 0; i < HELD; i++) chosen |=
            (uint)(packed(all, keys[i], position_in(first, i)) <= cut &&
                   position_in(first, i) < all->length)
            << i;
        for (; chosen; chosen &= chosen - 1, place++) {
            const uint position = position_in(first, 31 - clz(chosen & -chosen));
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
DEVICE uint count_before(local struct shared *shared, uint count, bool needed) {
    const uint own = get_local_id(0);
    shared->keys[own] = count;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint before = 0;
    for (uint other = own & -PART; needed && other < own; other++)
        before += shared->keys[other];
    if (own % PART == PART - 1)
        shared->low[own / PART] = before + count;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint part = 0; needed && part < own / PART; part++)
        before += shared->low[part];
    return before;
}

KERNEL topk(global char *x, global char *values, global char *indices,
            const struct sort_args args) {
    local struct shared shared;
    const struct sort_args *all = &args;
    const uint kept = all->kept;
    global char *row[] = {x, values, indices};
    find_row(row, all, get_group_id(0));

    uint own_best = UINT_MAX;
    EACH_STEP(first) {
        uint keys[HELD];
        load_keys(keys, row, all, first);
        UNROLL for (int i = 0; i < HELD; i++) own_best = min(own_best, keys[i]);
    }
    find_bound(&shared, own_best, kept);
    const uint bound = min(is_few(kept) ? shared.bound : UINT_MAX, UINT_MAX >> (32 - 8 * WIDTH));
    struct window window = {packed(all, shared.best, 0), packed(all, bound, last_position(all)),
                            kept};
    if (is_few(kept) && own_best <= bound)
        gather(&shared, row, all, window.high, TO_LIST, 0);
    barrier(CLK_LOCAL_MEM_FENCE);

    const bool selects = !is_few(kept) || shared.listed > LIST;
    for (window.spare = selects; window.spare;) {
        clear_bins(&shared);
        count_in_bins(&shared, row, all, &window);
        sum_bins(&shared);
        if (get_local_id(0) == 0)
            shared.listed = 0;
        narrow(&shared, &window);
    }
    /* Without a barrier between a loop of barriers and a branch, PoCL 3.1 gives wrong results. */
    barrier(CLK_LOCAL_MEM_FENCE);
    const bool has_any = selects && packed(all, own_best, 0) <= window.high;
    const bool direct = selects && !all->sorted;
    uint count = 0;
    if (has_any)
        count = gather(&shared, row, all, window.high, direct ? TO_COUNT : TO_LIST, 0);
    const uint before = count_before(&shared, count, direct);
    if (direct && count)
        gather(&shared, row, all, window.high, TO_OUTPUTS, before);

    barrier(CLK_LOCAL_MEM_FENCE);
    sort_list(&shared, direct ? 0 : shared.listed);
    EACH_OWN(place, direct ? 0 : kept)
    emit(row, all, place, shared.list[place] & last_position(all));
}
