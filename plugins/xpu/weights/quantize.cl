/* quantize. A team finds its group's least and greatest values, and then reads the group again,
 * from the cache, to round it. */

/* The least number of the type that is not below a number that is not negative. */
DEVICE float round_up_to(float number, uint type) {
    const uints nearest = bits_of((values)number, type);
    const bool below = floats_of(nearest, type).s0 < number;
    return floats_of(nearest + (uint)below, type).s0;
}

KERNEL quantize(global char *q, global const char *weight, global char *scales,
                global char *offsets, const struct quantize_args all) {
    local float2 shared[GROUP];
    const struct team team = team_of(&all.groups, all.lanes_log2, all.length);
    q += all.q.start + team.offsets[Q];
    weight += all.weight.start + team.offsets[WEIGHT];

    /* The greatest value, and the greatest negated one. Both are infinite if any is not finite. */
    float2 ends = -INFINITY;
    ROLLED for (long first = team.first; first < team.length; first += team.stride) {
        const union spread run = {load_run(weight, all.weight, first, team.length)};
        UNROLL for (int i = 0; i < RUN; i++) if (first + i < team.length) ends =
            fmax(ends, isfinite(run.at[i]) ? (float2)(run.at[i], -run.at[i]) : (float2)INFINITY);
    }
    REDUCE_TEAM(fmax, shared, ends, all.lanes_log2);

    /* Halving first keeps a range from overflowing. */
    const bool centered = all.q.type != U8;
    const bool finite = isfinite(ends.x);
    const float reach = centered ? fmax(ends.x, ends.y) : ends.x * 0.5f + ends.y * 0.5f;
    const float scale = finite ? round_up_to(fabs(reach) * all.step, all.weight.type) : NAN;
    const float offset = centered || !finite ? 0 : -ends.y;
    const float shrink = scale > 1 ? 0.5f : 1;
    if (team.first == 0 && team.length) {
        store_number(scales + all.scale_start + team.offsets[SCALES], all.weight.type, scale);
        store_number(offsets + all.offset_start + team.offsets[OFFSETS], all.weight.type, offset);
    }
    ROLLED for (long first = team.first; first < team.length; first += team.stride) {
        const values run = load_run(weight, all.weight, first, team.length);
        const values ratios =
            scale > 0 ? fmin((run * shrink - offset * shrink) / (scale * shrink), all.top)
                      : (values)0;
        store_bits(q, all.q, first, team.length,
                   centered ? to_fp8(ratios, all.q.type) : CONVERT(uint, rint(fmax(ratios, 0.0f))));
    }
}
