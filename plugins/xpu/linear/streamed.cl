/* linear for few tokens, which is bound by reading the weight.
 *
 * A work-group takes eight rows, a band of each side, and TOKENS tokens. Its work-items share K out
 * by chunks, so a subgroup reads 512 adjacent bytes of a row, and each work-item has eight loads in
 * flight. x comes from the cache, and is widened once for all eight rows. Nothing passes through
 * local memory before the end, so the first loads wait for no barrier, and K may have any length.
 *
 * With AHEAD, each chunk is loaded a step before its use. Where a chunk needs little arithmetic, a
 * compiler would otherwise save registers by loading only a few rows at a time.
 *
 * A vector here runs across the eight rows. The norm's squares are summed beside the products. */
#define ROWS (SIDES * BAND)
#define CHUNK (BITS < 8 ? NIBBLE_CHUNK : BITS == 8 ? 16 : RUN)
#define FIELD (BITS < 8 ? 4 : BITS)   /* a value's bits in the first plane */
#define VECTORS (CHUNK * FIELD / 128) /* in a chunk */
#define SUMS (TOKENS * (ROWS + 1))    /* each token's rows, and then its squares */
#define PARTS (GROUP < SUM_PARTS ? GROUP : SUM_PARTS)
/* With one token it takes fewer instructions to scale a chunk's sum than each of its values. */
#define SCALES_SUMS (TOKENS == 1 && VALUE == U8)
#define ACROSS(rows, word)                                                                         \
    (uints)(rows[0].word, rows[1].word, rows[2].word, rows[3].word, rows[4].word, rows[5].word,    \
            rows[6].word, rows[7].word)

/* One chunk of each row. */
struct chunk {
    uints words[4 * VECTORS], high[2];
};

struct rows {
    global const char *starts[SIDES];
    long index[ROWS];
};

DEVICE struct chunk load_chunk(const struct weight *weight, const struct rows *rows, uint index) {
    struct chunk chunk;
    UNROLL for (int v = 0; v < VECTORS; v++) {
        uint4 got[ROWS];
        UNROLL for (int r = 0; r < ROWS; r++) got[r] =
            ((global const uint4 *)(rows->starts[r / BAND] +
                                    rows->index[r] * weight->row))[index * VECTORS + v];
        chunk.words[4 * v] = ACROSS(got, x);
        chunk.words[4 * v + 1] = ACROSS(got, y);
        chunk.words[4 * v + 2] = ACROSS(got, z);
        chunk.words[4 * v + 3] = ACROSS(got, w);
    }
#if BITS > FIELD
    uint2 high[ROWS];
    UNROLL for (int r = 0; r < ROWS; r++) {
        global const char *row =
            rows->starts[r / BAND] + weight->high_start + rows->index[r] * weight->high_row;
        high[r] = as_uint2(LOAD_ELEMENT(global, row + index * sizeof(uint) * (BITS - FIELD),
                                        sizeof(uint) * (BITS - FIELD)));
    }
    chunk.high[0] = ACROSS(high, x);
    chunk.high[1] = ACROSS(high, y);
#endif
    return chunk;
}

/* Value i of the chunk, before its scale and offset.
 *
 * GPUs convert integers slowly. So a field is masked, where it lies in its half of a word, into the
 * fraction of a power of two that gives its lowest bit the value 1, and that power is subtracted.
 * The power comes from the arguments, as a mask and an OR are one instruction only if at most one
 * of their operands is a constant. */
DEVICE floats value_in(const struct linear_args *all, const struct chunk *chunk, int i) {
    const int place = i * FIELD % 32;
    const uints word = chunk->words[i * FIELD / 32];
#if VALUE == U8
    const int upper = place & 16, shift = place & 15;
    const uint power = all->two_to_23 - (shift << 23);
    uints bits = (word >> upper & ((1U << FIELD) - 1) << shift) | power;
#if BITS > FIELD
    const int high = i / RUN * (BITS - FIELD);
    bits |= chunk->high[high / 4] >> (upper + high % 4) << 4 & ((1U << BITS) - 16) << shift;
#endif
    return AS(float, bits) - (as_float(power) + all->weight.zero);
#elif BITS == 8
    return from_fp8_halves(fp8_as_halves(word << (~place & 8), VALUE) >> (place & 16), VALUE);
#else
    return floats_of(word >> place, VALUE);
#endif
}

DEVICE uint4 band_bits(global const char *at, int size) {
    if (size == 4)
        return *(global const uint4 *)at;
    if (size == 2)
        return (*(global const uint2 *)at).xxyy >> (uint4)(0, 16, 0, 16);
    return (uint4)(*(global const uint *)at) >> (uint4)(0, 8, 16, 24);
}

DEVICE floats load_factors(const struct weight *weight, const struct rows *rows, int which,
                           uint k) {
    const uint type = factor_type(weight, which);
    uint4 bands[SIDES];
    if (type == ABSENT)
        return neutral(which);
    UNROLL for (int side = 0; side < SIDES; side++) bands[side] = band_bits(
        rows->starts[side] + band_offset(&weight->factors[which], rows->index[side * BAND], k),
        size_of(type));
    return floats_of((uints)(bands[0], bands[1]), type);
}

/* The run of each token that starts at k, times the norm's weight. */
DEVICE void load_tokens(const struct linear_args *all, global const char *const *tokens,
                        global const char *norm_weight, uint k, union spread *runs,
                        float *squares) {
    const uint type = typed(all->x, type_in(X_DIGIT)).type;
    UNROLL for (int t = 0; t < TOKENS; t++) runs[t].all =
        load_aligned(tokens[t] + (ulong)k * size_of(type), type);
    if (!has_norm(all))
        return;
    const struct view view = typed(all->norm.weight, type_in(NORM_DIGIT));
    const floats factors =
        load_aligned(norm_weight + view.start + (ulong)k * size_of(view.type), view.type) +
        number_from_bits(all->norm.weight_offset);
    UNROLL for (int t = 0; t < TOKENS; t++) {
        UNROLL for (int i = 0; i < RUN; i++) squares[t] =
            fma(runs[t].at[i], runs[t].at[i], squares[t]);
        runs[t].all *= factors;
    }
}

DEVICE void add_chunk(const struct linear_args *all, const struct rows *rows,
                      global const char *const *tokens, global const char *norm_weight, uint index,
                      const struct chunk *chunk, floats *sums, float *squares) {
    const struct weight *weight = &all->weight;
    const bool groups_of_16 =
        weight->factors[SCALE].shift == 4 || weight->factors[OFFSET].shift == 4;
    floats scales, offsets, bare = 0;
    float x_sum = 0;
    UNROLL for (int first = 0; first < CHUNK; first += RUN) {
        const uint k = index * CHUNK + first;
        union spread runs[TOKENS];
        load_tokens(all, tokens, norm_weight, k, runs, squares);
        if (first == 0 || (first == 16 && groups_of_16)) {
            scales =
                load_factors(weight, rows, SCALE, k) * load_factors(weight, rows, SUPER_SCALE, k);
            offsets =
                load_factors(weight, rows, OFFSET, k) * load_factors(weight, rows, SUPER_OFFSET, k);
        }
#if SCALES_SUMS
        UNROLL for (int i = 0; i < RUN; i++) {
            bare = fma(value_in(all, chunk, first + i), (floats)runs[0].at[i], bare);
            x_sum += runs[0].at[i];
        }
        if (first + RUN == CHUNK || (first + RUN == 16 && groups_of_16)) {
            sums[0] += fma(bare, scales, x_sum * offsets);
            bare = x_sum = 0;
        }
#else
        UNROLL for (int i = 0; i < RUN; i++) {
            const floats weights = fma(value_in(all, chunk, first + i), scales, offsets);
            UNROLL for (int t = 0; t < TOKENS; t++) sums[t] =
                fma(weights, (floats)runs[t].at[i], sums[t]);
        }
#endif
    }
}

DEVICE float total_of(local const float *parts) {
    float total = parts[0];
    UNROLL for (int i = 1; i < PARTS; i++) total += parts[i];
    return total;
}

KERNEL streamed(BUFFERS, const struct linear_args all) {
    local float partial[SUMS][GROUP + PARTS]; /* padded against bank conflicts */
    const uint lane = get_local_id(0);
    uint block = get_group_id(0);
    const uint first_token = take_digit(&block, all.token_blocks) * TOKENS;
    const long first_column = (all.first_block + block) * BAND;
    const long id = id_of(&all, ids, token_at(&all, order, first_token));

    struct rows rows = {
        {weight + side_start(&all, id, 0), second_weight + side_start(&all, id, 1)}};
    UNROLL for (int r = 0; r < ROWS; r++) rows.index[r] =
        weight_row(&all, id, r / BAND, first_column + r % BAND);
    global const char *tokens[TOKENS];
    floats sums[TOKENS];
    float squares[TOKENS];
    UNROLL for (int t = 0; t < TOKENS; t++) {
        tokens[t] = token_row(&all, x, token_at(&all, order, first_token + t));
        sums[t] = squares[t] = 0;
    }
    const uint chunks = id < 0 ? 0 : (uint)all.depth / CHUNK;
    struct chunk next;
    if (AHEAD && lane < chunks)
        next = load_chunk(&all.weight, &rows, lane);
    ROLLED for (uint index = lane; index < chunks; index += GROUP) {
        const struct chunk chunk = AHEAD ? next : load_chunk(&all.weight, &rows, index);
        if (AHEAD && index + GROUP < chunks)
            next = load_chunk(&all.weight, &rows, index + GROUP);
        add_chunk(&all, &rows, tokens, norm_weight, index, &chunk, sums, squares);
    }

    UNROLL for (int t = 0; t < TOKENS; t++) {
        const union spread each = {sums[t]};
        UNROLL for (int r = 0; r < ROWS; r++) partial[t * (ROWS + 1) + r][lane] = each.at[r];
        partial[t * (ROWS + 1) + ROWS][lane] = squares[t];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED for (uint item = lane; item < SUMS * PARTS; item += GROUP) {
        local float *part = &partial[item / PARTS][item % PARTS];
        float total = 0;
        UNROLL for (int i = 0; i < GROUP; i += PARTS) total += part[i];
        *part = total;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    ROLLED for (uint item = lane; item < TOKENS * ROWS; item += GROUP) {
        const uint first = item / ROWS * (ROWS + 1), r = item % ROWS;
        finish(&all, out, residual, bias, id, token_at(&all, order, first_token + item / ROWS),
               r / BAND, first_column + r % BAND, total_of(partial[first + r]),
               total_of(partial[first + BAND + r % BAND]), total_of(partial[first + ROWS]));
    }
}
