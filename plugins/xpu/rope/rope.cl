/* rope and rope_put. A work-group takes some heads of one token, and a team takes one head.
 *
 * A work-item takes a unit of two runs: the eight pairs that it turns, or sixteen features that do
 * not turn. While those load, the group computes each angle's cosine and sine once, into local
 * memory. A head with a norm is read once more before that, to sum its squares.
 *
 * TYPE is that of x if the call is large and all its heads are aligned, and otherwise negative.
 * Without PUTS there is only q's path, and no norm. */

/* Choosing field by field keeps the arguments out of private memory. */
#define OF_PATH(field) CHOOSE(all.paths[Q].field, all.paths[K].field, all.paths[V].field)
#define CHOOSE(for_q, for_k, for_v) (path == Q ? (for_q) : path == K ? (for_k) : (for_v))
#define VIEW_OF_PATH(name)                                                                         \
    (struct view) {                                                                                \
        OF_PATH(name.start), OF_PATH(name.step), OF_PATH(name.type),                               \
            TYPE >= 0 || OF_PATH(name.aligned)                                                     \
    }

/* Where a unit's runs start, and where each must end. */
struct unit {
    long first[2], end[2];
    bool turns;
};

DEVICE struct unit unit_at(long index, long pairs, long features, bool interleaved) {
    const long turning = (pairs + RUN - 1) / RUN;
    if (index < turning && !interleaved)
        return (struct unit){{index * RUN, pairs + index * RUN}, {pairs, 2 * pairs}, true};
    const bool turns = index < turning;
    const long first = turns ? 2 * RUN * index : 2 * pairs + 2 * RUN * (index - turning);
    const long end = turns ? 2 * pairs : features;
    return (struct unit){{first, first + RUN}, {end, end}, turns};
}

DEVICE void turn(values *runs, values cosines, values sines, bool interleaved) {
    const values a = interleaved ? (values)(runs[0].even, runs[1].even) : runs[0];
    const values b = interleaved ? (values)(runs[0].odd, runs[1].odd) : runs[1];
    const values c = fma(a, cosines, -b * sines), d = fma(b, cosines, a * sines);
    runs[0] = interleaved ? (values)(c.s0, d.s0, c.s1, d.s1, c.s2, d.s2, c.s3, d.s3) : c;
    runs[1] = interleaved ? (values)(c.s4, d.s4, c.s5, d.s5, c.s6, d.s6, c.s7, d.s7) : d;
}

KERNEL rope(global char *out, global char *k_table, global char *v_table, global const char *q,
            global const char *k, global const char *v, global const char *positions,
            global const char *frequencies, global const char *ids, global const char *q_weight,
            global const char *k_weight, const struct rope_args all) {
    local union spread cosines[MAX_LANES], sines[MAX_LANES];
    const uint lanes = 1U << all.lanes_log2, lane = get_local_id(0) & (lanes - 1);
    const long group = all.first + get_group_id(0);
    const long token = all.blocks == 1 ? group : group / all.blocks;
    const long any_head =
        ((group - token * all.blocks) * GROUP + get_local_id(0)) >> all.lanes_log2;
    const int path =
        PUTS ? (any_head >= all.paths[K].first_head) + (any_head >= all.paths[V].first_head) : Q;
    const long head = any_head - OF_PATH(first_head);
    const float position = load_integer(
        positions + all.positions.start + token * all.positions.step, all.positions.type);
    const long row =
        path == Q ? token : load_integer(ids + all.ids.start + token * all.ids.step, all.ids.type);
    const bool idle = any_head >= all.heads || (path != Q && (ulong)row >= (ulong)all.slots);
    const long features = idle ? 0 : OF_PATH(features), pairs = idle ? 0 : OF_PATH(pairs);
    const struct view from = typed(VIEW_OF_PATH(from.view), TYPE);
    const struct view to = typed(VIEW_OF_PATH(to.view), PUTS ? -1 : TYPE);
    global const char *source =
        CHOOSE(q, k, v) + from.start + token * OF_PATH(from.row) + head * OF_PATH(from.head);
    global char *target = CHOOSE(out, k_table, v_table) + to.start +
                          (idle ? 0 : row) * OF_PATH(to.row) + head * OF_PATH(to.head);

#if PUTS
    local NUMBER shared[GROUP];
    const struct view weight = VIEW_OF_PATH(weight);
    const NUMBER divisor = number_from_bits(OF_PATH(divisor));
    NUMBER squares = 0;
    if (weight.type != ABSENT)
        for (long first = lane * RUN; first < features; first += lanes * RUN) {
            const values run = load_run(source, from, first, features);
            squares += sum_of(run * run);
        }
    REDUCE_TEAM(SUM, shared, squares, all.lanes_log2);
    const NUMBER rstd = norm_scale(&all.norm, squares, features);
#endif

    ROLLED for (long first = 0; first < all.units; first += lanes) {
        const struct unit unit = unit_at(first + lane, pairs, features, all.interleaved);
        values runs[2] = {(values)0, (values)0};
        UNROLL for (int i = 0; i < 2; i++) if (unit.first[i] < unit.end[i]) runs[i] =
            load_run(source, from, unit.first[i], unit.end[i]);
        const int angles = clamp(all.paths[Q].pairs - first * RUN, 0L, (long)lanes * RUN);
        ROLLED for (int i = get_local_id(0); i < angles; i += GROUP) {
            global const char *at =
                frequencies + all.frequencies.start + (first * RUN + i) * all.frequencies.step;
            NUMBER cosine;
            const NUMBER sine = sincos((NUMBER)(position * *(global const float *)at), &cosine);
            cosines[i / RUN].at[i % RUN] = cosine * number_from_bits(all.scale);
            sines[i / RUN].at[i % RUN] = sine * number_from_bits(all.scale);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
#if PUTS
        UNROLL for (int i = 0; i < 2; i++) {
            if (weight.type != ABSENT && unit.first[i] < unit.end[i])
                runs[i] = runs[i] * rstd *
                          (load_run((path == Q ? q_weight : k_weight) + weight.start, weight,
                                    unit.first[i], unit.end[i]) +
                           number_from_bits(all.norm.weight_offset));
        }
#endif
        if (unit.turns)
            turn(runs, cosines[lane].all, sines[lane].all, all.interleaved);
        UNROLL for (int i = 0; i < 2; i++) {
#if PUTS
            if (divisor != 1)
                runs[i] /= divisor;
#endif
            if (unit.first[i] < unit.end[i])
                store_cast(target, to, unit.first[i], unit.end[i], runs[i]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
