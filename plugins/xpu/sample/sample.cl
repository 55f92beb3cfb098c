/* sample. A work-group takes a row, and reads its options on the device: see selection/radix.cl.
 *
 * With a small top_k, it lists the best logits and draws among them. Otherwise it makes up to three
 * radix selects. What top_k and top_p keep is a prefix of the entries, so the first finds that cut
 * with each logit counting 1, and the second with each counting its weight. The third runs over the
 * ids, and finds the one that is drawn. Weights are integers, so their sums are exact in any order.
 *
 * TYPE is that of the logits if the rows are long and aligned, and otherwise negative. */
#define RUNS (TYPE < 0 ? 1 : 4) /* that a work-item loads at once */
#define STRIDE (RUN * GROUP)
#define EACH_STEP(first, row)                                                                      \
    ROLLED for (uint first = get_local_id(0) * RUN; first < (row).length; first += RUNS * STRIDE)

struct row {
    global const char *logits;
    struct view view;
    uint length, id_bits, top_k;
    float uniform, temperature, top_p, min_p;
    float best, unit, rate; /* rate: log2(e) over the temperature */
};

/* NaN becomes 0. */
DEVICE float option_at(global const char *buffer, struct view view, long row, float number,
                       float most) {
    if (view.type != ABSENT)
        number = load_number(buffer + view.start + row * view.step, view.type);
    return number > 0 ? fmin(number, most) : 0;
}

/* The best logit has the least key, and both zeros have the same. */
DEVICE uint key_of(float logit) {
    return (as_int(logit) < 0 ? -(as_int(logit) & INT_MAX) : as_int(logit)) ^ INT_MAX;
}

DEVICE float logit_of(uint key) {
    const int number = key ^ INT_MAX;
    return as_float(number < 0 ? -number | INT_MIN : number);
}

DEVICE ulong entry_of(const struct row *row, float logit, uint id) {
    return (ulong)key_of(logit) << row->id_bits | id;
}

DEVICE uint last_id(const struct row *row) {
    return (1U << row->id_bits) - 1;
}

/* The places past the row's end are -inf, unless the row is aligned and so has whole runs. */
DEVICE floats load_logits(const struct row *row, uint first) {
    const floats run = load_run(row->logits, row->view, first, row->length);
    return TYPE >= 0 ? run : PLACES < row->length - first ? run : (floats)(-INFINITY);
}

/* A run past the row's end loads the first one again, so that no load waits behind a branch. */
DEVICE void load_step(union spread *runs, const struct row *row, uint first) {
    UNROLL for (int i = 0; i < RUNS; i++) runs[i].all =
        load_logits(row, first + i * STRIDE < row->length ? first + i * STRIDE : first);
}

/* A logit's probability, as a share of the best one's. */
DEVICE float share_of(const struct row *row, float logit) {
    return logit == row->best ? 1 : exp2((logit - row->best) * row->rate);
}

/* A fraction rounds up for that share of the ids, so many faint logits add up to no error. */
DEVICE ulong weight_of(const struct row *row, float share, uint id) {
    const uint turn = id * 0x9e3779b9; /* by the golden ratio */
    return (ulong)(share * row->unit + (as_float(0x3f800000 | turn >> 16 << 7) - 1));
}

/* The least sum that reaches top_p times the total, and is not 0. */
DEVICE ulong to_reach(const struct row *row, ulong total) {
    const ulong fraction = (ulong)(row->top_p * 0x1p64f);
    return row->top_p == 1 ? total : max(mul_hi(total, fraction) + (total * fraction != 0), 1UL);
}

/* The least sum that passes `uniform` times the total. */
DEVICE ulong to_pass(const struct row *row, ulong total) {
    return mul_hi(total, (ulong)(row->uniform * 0x1p64f)) + 1;
}

/* A bit for each logit of the step at `first` that lies from `least` to `most`. */
DEVICE uint places_between(const struct row *row, uint first, float least, float most) {
    union spread runs[RUNS];
    uint places = 0;
    load_step(runs, row, first);
    UNROLL for (int i = 0; i < RUNS * RUN; i++) {
        const float logit = runs[i / RUN].at[i % RUN];
        places |= (uint)(logit >= least && logit <= most) << i;
    }
    return places;
}

DEVICE uint lowest_id(uint places, uint first) {
    const uint i = 31 - clz(places & -places);
    return first + i / RUN * STRIDE + i % RUN;
}

DEVICE float logit_at(const struct row *row, uint id) {
    return load_number(row->logits + id * row->view.step, row->view.type);
}

/* ---- A small top_k ---- */

DEVICE void list_logits(local struct shared *shared, const struct row *row, float least) {
    EACH_STEP(first, *row) {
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

enum { TOP_K, TOP_P, DRAW, DONE }; /* the selects */

DEVICE uint next_select(const struct row *row, uint from) {
    from += from == TOP_K && row->top_k == row->length;
    return from + (from == TOP_P && row->top_p == 1);
}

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

DEVICE void add_entry(local struct shared *shared, const struct row *row, uint stage, uint bin,
                      float logit, uint id) {
    add_to_bin(shared, bin, stage == TOP_K ? 1 : weight_of(row, share_of(row, logit), id));
}

DEVICE void bin_by_level(local struct shared *shared, const struct row *row, uint stage,
                         struct cut cut, struct levels levels) {
    ROLLED for (uint first = get_local_id(0) * RUN; first < row->length; first += STRIDE) {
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
    ROLLED for (uint first = (low & -RUN) + get_local_id(0) * RUN; first <= high; first += STRIDE) {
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

DEVICE void draw_by_selects(local struct shared *shared, const struct row *row, uint stage,
                            global long *out) {
    /* Even 2^30 logits that lie so far below the best have no weight to speak of. */
    const float faint = fmax(row->best - 40 * row->temperature, -FLT_MAX);
    ulong last = entry_of(row, faint, last_id(row));
    struct window window = {0};
    for (bool begins = true; stage < DONE;) {
        const struct cut cut = cut_at(row, last);
        const struct levels levels = levels_from(row, cut.logit);
        const bool by_level = begins && stage != DRAW && levels.exist;
        if (begins) {
            window.low = stage == DRAW || by_level ? 0 : entry_of(row, row->best, 0);
            window.high = stage == DRAW ? row->length - 1 : by_level ? BINS - 1 : last;
        }
        clear_bins(shared);
        if (stage == DRAW)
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
        if (by_level) {
            const int level = levels.top - (int)window.low;
            window.low = entry_of(row, (level + 1) * levels.step, last_id(row)) + 1;
            window.high = min(last, entry_of(row, level * levels.step, last_id(row)));
        }
        /* A cut is found once the window can spare none of its entries. */
        const ulong lightest =
            stage == TOP_P ? share_of(row, cut_at(row, window.high).logit) * row->unit : 0;
        begins = window.low == window.high || window.spare < (stage == TOP_K ? 1 : lightest);
        if (begins && stage == DRAW && get_local_id(0) == 0)
            *out = window.low;
        last = begins ? window.high : last;
        stage = begins ? next_select(row, stage + 1) : stage;
    }
}

KERNEL sample(global char *out, global const char *logits, global const char *uniform,
              global const char *temperatures, global const char *top_ks, global const char *top_ps,
              global const char *min_ps, const struct sample_args all) {
    local struct shared shared;
    const long index = all.first + get_group_id(0);
    global long *drawn = (global long *)(out + all.out.start + index * all.out.step);
    struct row row = {
        .logits = logits + all.logits.start + index * all.row_stride,
        .view = typed(all.logits, TYPE),
        .length = all.length,
        .id_bits = all.id_bits,
        .uniform = option_at(uniform, all.uniform, index, 0, 0x1.fffffep-1f),
        .temperature = option_at(temperatures, all.temperatures, index, all.temperature, FLT_MAX),
        .top_p = option_at(top_ps, all.top_ps, index, all.top_p, 1),
        .min_p = option_at(min_ps, all.min_ps, index, all.min_p, 1),
        .unit = all.unit};
    const long top_k =
        all.top_ks.type == ABSENT
            ? all.top_k
            : load_integer(top_ks + all.top_ks.start + index * all.top_ks.step, all.top_ks.type);
    row.rate = M_LOG2E_F / row.temperature;
    row.top_k = row.temperature == 0 ? 1 : top_k > 0 && top_k < row.length ? top_k : row.length;

    float own_best = -INFINITY;
    EACH_STEP(first, row) {
        union spread runs[RUNS];
        load_step(runs, &row, first);
        UNROLL for (int i = 0; i < RUNS; i++) own_best = fmax(own_best, max_of(runs[i].all));
    }
    find_bound(&shared, key_of(own_best), row.top_k);
    row.best = logit_of(shared.best);
    const float least = fmax(logit_of(shared.bound), -FLT_MAX);
    if (is_few(row.top_k) && own_best >= least)
        list_logits(&shared, &row, least);
    barrier(CLK_LOCAL_MEM_FENCE);

    const bool hidden = row.best == -INFINITY;
    const bool listed = is_few(row.top_k) && shared.listed <= LIST;
    const uint count = listed ? shared.listed : 0;
    if (hidden && get_local_id(0) == 0)
        *drawn = 0;
    sort_list(&shared, count);
    draw_from_list(&shared, &row, min(count, row.top_k), drawn);
    draw_by_selects(&shared, &row, listed || hidden ? DONE : next_select(&row, TOP_K), drawn);
}
