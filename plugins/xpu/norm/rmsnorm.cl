/* rmsnorm. A team sums the squares of its row, and then reads the row again, from the cache, to
 * scale it. A work-item writes only what it read itself, so `out` may be `x`.
 *
 * TYPE is that of x, if all rows are aligned. A work-item then loads RUNS runs at once. */
#define SUM(a, b) ((a) + (b))

/* A run past the row's end loads the first one again, so that no load waits behind a branch. */
DEVICE void load_runs(values *runs, global const char *row, struct view view,
                      const struct team *team, long first) {
    UNROLL for (int i = 0; i < RUNS; i++) {
        const long place = first + i * team->stride;
        runs[i] = load_run(row, view, place < team->length ? place : first, team->length);
    }
}

KERNEL rmsnorm(global char *out, global const char *x, global const char *weight,
               const struct rmsnorm_args all) {
    local NUMBER shared[GROUP];
    const struct team team = team_of(&all.rows, all.lanes_log2, all.width);
    struct view weight_view = all.norm.weight;
    weight_view.aligned |= TYPE >= 0;
    out += all.out.start + team.offsets[OUT];
    x += all.x.start + team.offsets[X];

    values runs[RUNS];
    values squares = 0;
    ROLLED for (long first = team.first; first < team.length; first += RUNS * team.stride) {
        load_runs(runs, x, typed(all.x, TYPE), &team, first);
        UNROLL for (int i = 0; i < RUNS; i++) {
            const values run = first + i * team.stride < team.length ? runs[i] : (values)0;
            squares = fma(run, run, squares);
        }
    }
    NUMBER total = sum_of(squares);
    REDUCE_TEAM(SUM, shared, total, all.lanes_log2);
    const NUMBER scale = norm_scale(&all.norm, total, all.width);

    ROLLED for (long first = team.first; first < team.length; first += RUNS * team.stride) {
        load_runs(runs, x, typed(all.x, TYPE), &team, first);
        UNROLL for (int i = 0; i < RUNS; i++) {
            const long place = first + i * team.stride;
            if (place >= team.length)
                continue;
            values run = runs[i] * scale;
            if (weight_view.type != ABSENT)
                run *= load_run(weight + weight_view.start, weight_view, place, team.length) +
                       number_from_bits(all.norm.weight_offset);
            store_run(out, typed(all.out, TYPE), place, team.length, run);
        }
    }
}
