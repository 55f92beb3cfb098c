/* A row of logits, or a work-group's part of one, and the row's options.
 *
 * TYPE is that of the logits if the rows are long and aligned, and otherwise negative. */
#define BUFFERS                                                                                    \
    global char *out, global const char *logits, global const char *uniform,                       \
        global const char *temperatures, global const char *top_ks, global const char *top_ps,     \
        global const char *min_ps, global struct survey *surveys
#define ROW_AT(index) row_at(&all, index, logits, uniform, temperatures, top_ks, top_ps, min_ps)
#define RUNS (TYPE < 0 ? 1 : 4) /* that a work-item loads at once */
#define STRIDE (RUN * GROUP)
#define EACH_STEP(first, row)                                                                      \
    ROLLED for (uint first = (row).begin + get_local_id(0) * RUN; first < (row).end;               \
                first += RUNS * STRIDE)

struct row {
    global const char *logits;
    struct view view;
    uint length, id_bits, top_k;
    uint begin, end; /* of the ids that the work-group takes */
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
        load_logits(row, first + i * STRIDE < row->end ? first + i * STRIDE : first);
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
    const uint i = lowest(places);
    return first + i / RUN * STRIDE + i % RUN;
}

DEVICE float logit_at(const struct row *row, uint id) {
    return load_number(row->logits + id * row->view.step, row->view.type);
}

DEVICE struct row row_at(const struct sample_args *all, long index, global const char *logits,
                         global const char *uniform, global const char *temperatures,
                         global const char *top_ks, global const char *top_ps,
                         global const char *min_ps) {
    struct row row = {
        .logits = logits + all->logits.start + index * all->row_stride,
        .view = typed(all->logits, TYPE),
        .length = all->length,
        .end = all->length,
        .id_bits = all->id_bits,
        .uniform = option_at(uniform, all->uniform, index, 0, 0x1.fffffep-1f),
        .temperature = option_at(temperatures, all->temperatures, index, all->temperature, FLT_MAX),
        .top_p = option_at(top_ps, all->top_ps, index, all->top_p, 1),
        .min_p = option_at(min_ps, all->min_ps, index, all->min_p, 1),
        .unit = all->unit};
    const long top_k =
        all->top_ks.type == ABSENT
            ? all->top_k
            : load_integer(top_ks + all->top_ks.start + index * all->top_ks.step, all->top_ks.type);
    row.rate = M_LOG2E_F / row.temperature;
    row.top_k = row.temperature == 0 ? 1 : top_k > 0 && top_k < row.length ? top_k : row.length;
    return row;
}

DEVICE float best_of_step(const struct row *row, uint first) {
    union spread runs[RUNS];
    float best = -INFINITY;
    load_step(runs, row, first);
    UNROLL for (int i = 0; i < RUNS; i++) best = fmax(best, max_of(runs[i].all));
    return best;
}
