/* The norms and softmax. A team takes a row, in up to three passes:
 *
 *   1. The sum of the squares, or layernorm's mean, or softmax's maximum.
 *   2. For layernorm and softmax, a sum around that centre.
 *   3. The results.
 *
 * A work-item loads RUNS runs at once. If those are all that it has, they stay in its registers.
 * Otherwise each pass reads them again, from the cache. It writes only what it read itself, so an
 * output may be its input.
 *
 * With ONE_SUM, layernorm's centre is the first element, and only the second pass sums.
 *
 * TYPE and OP are the type of x and the op, if the call is large and all its rows are aligned. Both
 * are negative otherwise, so that all such calls share one kernel. */
#define EACH_STEP(first, team)                                                                     \
    ROLLED for (long first = (team).first; first < (team).length; first += RUNS * (team).stride)

/* A run past the row's end loads the first one again, so that no load waits behind a branch. */
DEVICE void load_runs(values *runs, global const char *row, struct view view,
                      const struct team *team, long first) {
    UNROLL for (int i = 0; i < RUNS; i++) {
        const long place = first + i * team->stride;
        runs[i] =
            load_run(row, typed(view, TYPE), place < team->length ? place : first, team->length);
    }
}

/* The run that starts at `place`, with `filler` past the row's end. */
DEVICE values within(values run, const struct team *team, long place, NUMBER filler) {
    if (TYPE >= 0)
        return place < team->length ? run : (values)filler;
    return to_values(PLACES) < (NUMBER)min(team->length - place, (long)RUN) ? run : (values)filler;
}

/* Adds the residual to the runs, rounds them, and stores them in r. */
DEVICE void add_residual(values *runs, const struct norm_args *all, global char *r,
                         global const char *residual, const struct team *team, long first) {
    const struct view view = typed(all->r, TYPE);
    values others[RUNS];
    load_runs(others, residual, all->residual, team, first);
    UNROLL for (int i = 0; i < RUNS; i++) {
        runs[i] += others[i];
        if (!WIDE)
            runs[i] = to_values(floats_of(bits_of(runs[i], view.type), view.type));
        if (first + i * team->stride < team->length)
            store_run(r, view, first + i * team->stride, team->length, runs[i]);
    }
}

DEVICE values load_vector(global const char *buffer, struct view view, long place, long length) {
    view.aligned |= TYPE >= 0;
    return load_run(buffer + view.start, view, place, length);
}

KERNEL norm(global char *out, global char *r, global const char *x, global const char *residual,
            global const char *weight, global const char *bias, const struct norm_args all) {
    local NUMBER firsts[GROUP];
    const uint op = OP < 0 ? all.op : OP;
    const struct team team = team_of(&all.rows, all.lanes_log2, all.width);
    const bool reloads = all.width > RUNS * team.stride;
    out += all.out.start + team.offsets[OUT];
    r += all.r.start + team.offsets[R];
    x += all.x.start + team.offsets[X];
    residual += all.residual.start + team.offsets[RESIDUAL];

    /* The mean is summed around the first element, so that of equal elements is exact. */
    NUMBER centre = op == LAYERNORM ? load_number(x, typed(all.x, TYPE).type) : 0;
    values runs[RUNS];
    values partial = op == SOFTMAX ? -INFINITY : 0;
    EACH_STEP(first, team) {
        load_runs(runs, x, all.x, &team, first);
        if (op == ADD_RMSNORM)
            add_residual(runs, &all, r, residual, &team, first);
        UNROLL for (int i = 0; i < RUNS; i++) {
            const values run =
                within(runs[i], &team, first + i * team.stride, op == SOFTMAX ? -INFINITY : centre);
            partial = op == SOFTMAX     ? fmax(partial, run)
                      : op == LAYERNORM ? partial + (run - centre)
                                        : fma(run, run, partial);
        }
    }
    NUMBER total = ONE_SUM ? 0 : op == SOFTMAX ? max_of(partial) : sum_of(partial);
#define COMBINE(a, b) (op == SOFTMAX ? fmax(a, b) : (a) + (b))
    if (!ONE_SUM)
        REDUCE_TEAM(COMBINE, firsts, total, all.lanes_log2);
    NUMBER scale = norm_scale(&all.norm, total, all.width);
    NUMBER drift = 0; /* from the rounded mean to the true one */

#if OP != 0 && OP != 1 /* not an RMS norm */
    local two_numbers seconds[GROUP];
    centre = op == LAYERNORM ? centre + total / all.width : total == -INFINITY ? 0 : total;
    values sums = 0, squares = 0;
    if (op >= LAYERNORM)
        EACH_STEP(first, team) {
            if (reloads)
                load_runs(runs, x, all.x, &team, first);
            UNROLL for (int i = 0; i < RUNS; i++) {
                runs[i] = op == SOFTMAX ? exp(runs[i] - centre) : runs[i] - centre;
                const values run = within(runs[i], &team, first + i * team.stride, 0);
                sums += run;
                squares = fma(run, run, squares);
            }
        }
    two_numbers both = (two_numbers)(sum_of(sums), op == SOFTMAX ? 0 : sum_of(squares));
    REDUCE_TEAM(SUM, seconds, both, all.lanes_log2);
    if (op == SOFTMAX) {
        scale = both.x == 0 ? 0 : 1 / both.x;
    } else if (op == LAYERNORM) {
        drift = both.x / all.width;
        const NUMBER spread = isinf(both.y) ? both.y : both.y - drift * both.x;
        scale = norm_scale(&all.norm, spread < 0 ? 0 : spread, all.width);
    }
#endif

    EACH_STEP(first, team) {
        if (reloads) {
            struct view view = all.x;
            if (op == ADD_RMSNORM)
                view = all.r;
            load_runs(runs, op == ADD_RMSNORM ? r : x, view, &team, first);
        }
        UNROLL for (int i = 0; i < RUNS; i++) {
            const long place = first + i * team.stride;
            if (place >= team.length)
                continue;
            values run = runs[i];
            if (reloads && op >= LAYERNORM)
                run = op == SOFTMAX ? exp(run - centre) : run - centre;
            run = (op == LAYERNORM ? run - drift : run) * scale;
            if (op != SOFTMAX && all.norm.weight.type != ABSENT)
                run *= load_vector(weight, all.norm.weight, place, team.length) +
                       number_from_bits(all.norm.weight_offset);
            if (op == LAYERNORM && all.bias.type != ABSENT)
                run += load_vector(bias, all.bias, place, team.length);
            store_run(out, typed(all.out, TYPE), place, team.length, run);
        }
    }
}
