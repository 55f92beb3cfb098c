/* The passes of sample's radix selects, each of which adds a row's entries to bins. */
enum { TOP_K, TOP_P, DRAW, DONE }; /* the selects */

/* The last entry that is kept, in a form that is quick to compare with. */
struct cut {
    float logit;
    uint id;
};

DEVICE struct cut cut_at(const struct row *row, ulong entry) {
    return (struct cut){logit_of(entry >> row->id_bits), (uint)entry & last_id(row)};
}

DEVICE bool is_kept(struct cut cut, float logit, uint id) {
    return logit >= cut.logit && key_of(logit) < key_of(cut.logit) + (id <= cut.id);
}

/* Even 2^30 logits that lie so far below the best have no weight to speak of. */
DEVICE ulong last_with_weight(const struct row *row) {
    return entry_of(row, fmax(row->best - 40 * row->temperature, -FLT_MAX), last_id(row));
}

/* Keys crowd a row's logits into a few bins, so a cut's first pass bins them by value. A bin is
 * `step` wide, a power of two, so that its edges are exact. */
struct levels {
    float step, scale;
    int top; /* the best logit's level */
    bool exist;
};

DEVICE int level_of(float logit, float scale) {
    const int level = convert_int_sat_rtn(logit * scale);
    return level - (level == 0 && as_uint(logit) > 0x80000000); /* a product that underflows */
}

DEVICE struct levels levels_from(const struct row *row, float least) {
    const float width = (row->best - least) / (BINS - 2);
    const uint step = (as_uint(width) & 0x7f800000) + 0x800000;
    const float scale = as_float(0x7f000000 - step);
    const bool exist = width > 0x1p-100f && width < 0x1p100f && fabs(row->best) * scale < 0x1p22f;
    return (struct levels){as_float(step), scale, level_of(row->best, scale), exist};
}

/* Turns a window of one bin of levels into that of its entries, up to `last`. */
DEVICE void window_of_level(struct window *window, const struct row *row, struct levels levels,
                            ulong last) {
    const int level = levels.top - (int)window->low;
    window->low = entry_of(row, (level + 1) * levels.step, last_id(row)) + 1;
    window->high = min(last, entry_of(row, level * levels.step, last_id(row)));
}

DEVICE void add_entry(local struct shared *shared, const struct row *row, uint stage, uint bin,
                      float logit, uint id) {
    add_to_bin(shared, bin, stage == TOP_K ? 1 : weight_of(row, share_of(row, logit), id));
}

DEVICE void bin_by_level(local struct shared *shared, const struct row *row, uint stage,
                         struct cut cut, struct levels levels) {
    ROLLED for (uint first = row->begin + get_local_id(0) * RUN; first < row->end;
                first += STRIDE) {
        const union spread run = {load_logits(row, first)};
        UNROLL for (int i = 0; i < RUN; i++) if (is_kept(cut, run.at[i], first + i))
            add_entry(shared, row, stage, levels.top - level_of(run.at[i], levels.scale), run.at[i],
                      first + i);
    }
}

DEVICE void bin_by_entry(local struct shared *shared, const struct row *row, uint stage,
                         const struct window *window) {
    const uint shift = shift_of(window);
    const float least = cut_at(row, window->high).logit, most = cut_at(row, window->low).logit;
    EACH_STEP(first, *row) {
        uint places = places_between(row, first, least, most);
        for (; places; places &= places - 1) {
            const uint id = lowest_id(places, first);
            if (id >= row->length)
                continue;
            const float logit = logit_at(row, id);
            const ulong place = entry_of(row, logit, id) - window->low;
            if (place <= window->high - window->low)
                add_entry(shared, row, stage, place >> shift, logit, id);
        }
    }
}

/* A run that lies in one bin is added to it at once. */
DEVICE void bin_by_id(local struct shared *shared, const struct row *row, struct cut cut,
                      const struct window *window) {
    const uint shift = shift_of(window), low = window->low, high = window->high;
    const bool whole = 1U << shift >= RUN;
    ROLLED for (uint first = max(low & -RUN, row->begin) + get_local_id(0) * RUN;
                first < min(high + 1, row->end); first += STRIDE) {
        const union spread run = {load_logits(row, first)};
        ulong sum = 0;
        UNROLL for (int i = 0; i < RUN; i++) {
            const uint id = first + i;
            const float share = share_of(row, run.at[i]);
            const bool counts = is_kept(cut, run.at[i], id) && share >= row->min_p;
            const ulong weight = weight_of(row, counts ? share : 0, id);
            if (whole)
                sum += weight;
            else if (weight && id - low <= high - low)
                add_to_bin(shared, (id - low) >> shift, weight);
        }
        if (sum)
            add_to_bin(shared, (first - low) >> shift, sum);
    }
}

/* ---- From a survey ---- */

#define OWN_BINS ((BINS + GROUP - 1) / GROUP)
/* Unrolled, so that what it asks of global memory overlaps. */
#define EACH_OWN_BIN(i, bin)                                                                       \
    UNROLL for (uint i = 0, bin = get_local_id(0); i < OWN_BINS;                                   \
                i++, bin += GROUP) if (GROUP <= BINS || bin < BINS)

/* Of this work-item's parts. */
DEVICE float best_of(global const struct survey *survey, uint parts) {
    float best = -INFINITY;
    EACH_OWN(part, parts) best = fmax(best, survey->bests[part]);
    return best;
}

/* As clear_bins, but they start from these words unless that is NULL. */
DEVICE void load_bins(local struct shared *shared, global const uint (*words)[SURVEY_BINS]) {
    uint2 own[OWN_BINS] = {0};
    if (words) {
        EACH_OWN_BIN(i, bin) own[i] = (uint2)(words[0][bin], words[1][bin]);
    }
    EACH_OWN_BIN(i, bin) {
        shared->low[bin] = own[i].x;
        shared->high[bin] = own[i].y;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* The first pass of DRAW, or a later one of TOP_P. */
DEVICE void bin_list(local struct shared *shared, const struct row *row, uint stage, ulong last,
                     const struct window *window, global const struct survey *survey) {
    EACH_OWN(i, survey->listed) {
        const ulong entry = survey->list[i];
        const struct cut own = cut_at(row, entry);
        const ulong place = (stage == DRAW ? own.id : entry) - window->low;
        const bool counts =
            stage != DRAW || (entry <= last && share_of(row, own.logit) >= row->min_p);
        if (counts && place <= window->high - window->low)
            add_entry(shared, row, stage, place >> shift_of(window), own.logit, own.id);
    }
}
