/* Reads a weight's values a run at a time: see planes.h.
 *
 * A kernel may be compiled for one encoding. VALUE and BITS then hold the values' type and bits,
 * and TYPES has a hexadecimal digit for the type of each factor. Each is negative otherwise. */
#define type_in(digit) (TYPES < 0 ? -1 : TYPES >> 4 * (digit)&15)
#define factor_type(weight, which) (TYPES < 0 ? (weight)->factors[which].type : type_in(which))

/* The value of a factor that the weight lacks. Adding -0 changes nothing, not even a -0. */
DEVICE float neutral(int which) {
    return which == OFFSET ? -0.0f : 1.0f;
}

/* To the factors of a band, for the group of value k. */
DEVICE long band_offset(const struct factors *factors, long row, long k) {
    return factors->start + (ulong)row / BAND * factors->band +
           (k >> factors->shift) * factors->step;
}

DEVICE NUMBER read_factor(const struct weight *weight, global const char *start, int which,
                          long row, long k) {
    const uint type = factor_type(weight, which);
    if (type == ABSENT)
        return neutral(which);
    return load_number(start + band_offset(&weight->factors[which], row, k) +
                           (ulong)row % BAND * size_of(type),
                       type);
}

DEVICE values read_nibbles(const struct weight *weight, global const char *start, long row, long k,
                           uint bits) {
    const ulong run = (ulong)k / RUN;
    const uint low = ((global const uint *)(start + row * weight->row))[run];
    uints run_bits = (uints)low >> PLACES * 4 & 15;
    if (bits > 4) {
        const ulong place = run * (bits - 4);
        const uint high =
            ((global const uint *)(start + weight->high_start + row * weight->high_row))[place / 4];
        run_bits |= ((uints)(high >> place % 4) >> PLACES * 4 & (1U << (bits - 4)) - 1) << 4;
    }
    return to_values(run_bits);
}

/* The run that starts at value k, which must lie within `depth`. Its places past that are finite
 * wherever the row's own values are. */
DEVICE values read_run(const struct weight *weight, global const char *start, long row, long k,
                       long depth) {
    const uint bits = BITS < 0 ? weight->bits : BITS;
    const struct view view = typed(weight->values, VALUE);
    values run = bits < 8 ? read_nibbles(weight, start, row, k, bits)
                          : load_run(start + row * weight->row, view, k, depth);
    if (view.type == U8)
        run -= (NUMBER)weight->zero;
    NUMBER factors[FACTORS];
    UNROLL for (int which = 0; which < FACTORS; which++) factors[which] =
        read_factor(weight, start, which, row, k);
    return fma(run, (values)(factors[SCALE] * factors[SUPER_SCALE]),
               (values)(factors[OFFSET] * factors[SUPER_OFFSET]));
}
