/* How one work-group finds the best entries of a long row without sorting it. An entry is a key and
 * then a position, so the least is the best and none tie.
 *
 * For few entries, the best keys that the work-items saw give a bound that only a few more reach.
 * Those are listed in local memory and ranked there. For many, or if ties overflow the list, a
 * radix select narrows a window of entries to one of its bins in each pass over the row.
 *
 * The whole group must call each function that has a barrier. */
#define FOLDS (GROUP < MAX_FOLDS ? GROUP : MAX_FOLDS)
#define LIST (LIST_PER_FOLD * FOLDS)
#define PART 32 /* bins that one work-item sums */
#define BINS (FOLDS < PART ? PART : BINS_PER_FOLD * FOLDS)
#define EACH_OWN(i, count)                                                                         \
    _Pragma("unroll 1") for (uint i = get_local_id(0); i < (count); i += GROUP)

/* The entries from `low` to `high` hold the one at which a running sum reaches `wanted`. Their
 * whole sum exceeds that by `spare`. */
struct window {
    ulong low, high, wanted, spare;
};

struct shared {
    ulong list[LIST], parts[BINS / PART];
    struct window found;
    uint keys[GROUP];
    uint low[BINS], high[BINS]; /* the words of each bin's sum, as atomics have only 32 bits */
    uint best, bound, listed;
};

DEVICE uint lowest(uint bits) {
    return 31 - clz(bits & -bits);
}

DEVICE bool is_few(uint count) {
    return count <= FOLDS / 2;
}

/* Sets `best` to the least of the work-items' keys. If `count` is few, at least so many of them are
 * at most `bound`. Empties the list. */
DEVICE void find_bound(local struct shared *shared, uint own_best, uint count) {
    const uint own = get_local_id(0);
    const uint folds = count <= FOLDS / 4 ? FOLDS / 2 : FOLDS;
    shared->keys[own] = own_best;
    if (own == 0) {
        shared->best = UINT_MAX;
        shared->bound = shared->listed = 0;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (own < folds) {
        for (uint other = own + folds; other < GROUP; other += folds)
            own_best = min(own_best, shared->keys[other]);
        shared->keys[own] = own_best;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (own < folds) {
        uint rank = 0;
        _Pragma("unroll 8") for (uint other = 0; other < (is_few(count) ? folds : 0); other++)
            rank += shared->keys[other] < own_best;
        if (rank == 0)
            atomic_min(&shared->best, own_best);
        if (rank < count)
            atomic_max(&shared->bound, own_best);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* How many of the list's first `count` entries come before this one. */
DEVICE uint rank_in_list(local const struct shared *shared, ulong entry, uint count) {
    uint rank = 0;
    _Pragma("unroll 8") for (uint other = 0; other < count; other++) rank +=
        shared->list[other] < entry;
    return rank;
}

/* Entry e of the window is in the bin (e - low) >> shift. */
DEVICE uint shift_of(const struct window *window) {
    return max((int)clz((ulong)BINS - 1) - (int)clz(window->high - window->low), 0);
}

DEVICE void clear_bins(local struct shared *shared) {
    EACH_OWN(bin, BINS) shared->low[bin] = shared->high[bin] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
}

DEVICE void add_to_bin(local struct shared *shared, uint bin, ulong worth) {
    const uint low = (uint)worth;
    const uint high = (uint)(worth >> 32) + (atomic_add(&shared->low[bin], low) > ~low);
    if (high)
        atomic_add(&shared->high[bin], high);
}

DEVICE ulong bin_at(local const struct shared *shared, uint bin) {
    return upsample(shared->high[bin], shared->low[bin]);
}

/* Ends a pass, and returns the sum of all bins. Each work-item starts at another bank. */
DEVICE ulong sum_bins(local struct shared *shared) {
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_OWN(part, BINS / PART) {
        ulong sum = 0;
        _Pragma("unroll 8") for (uint i = 0; i < PART; i++) sum +=
            bin_at(shared, part * PART + (part + i) % PART);
        shared->parts[part] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ulong total = 0;
    _Pragma("unroll 8") for (uint part = 0; part < BINS / PART; part++) total +=
        shared->parts[part];
    return total;
}

/* After sum_bins, narrows the window to one bin. `wanted` must be from 1 to the sum of all. */
DEVICE void narrow(local struct shared *shared, struct window *window) {
    if (get_local_id(0) == 0) {
        ulong sum = 0, before = 0;
        uint part = 0;
        _Pragma("unroll 8") for (uint i = 0; i < BINS / PART - 1; i++) {
            sum += shared->parts[i];
            part += sum < window->wanted;
            before = sum < window->wanted ? sum : before;
        }
        uint bin = part * PART;
        sum = before;
        _Pragma("unroll 8") for (uint i = 0; i < PART - 1; i++) {
            sum += bin_at(shared, part * PART + i);
            bin += sum < window->wanted;
            before = sum < window->wanted ? sum : before;
        }
        const uint shift = shift_of(window);
        const ulong low = window->low + ((ulong)bin << shift), wanted = window->wanted - before;
        shared->found = (struct window){low, low + min(window->high - low, (1UL << shift) - 1),
                                        wanted, bin_at(shared, bin) - wanted};
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    *window = shared->found;
}
