/* linear for many tokens, and for any strides and dtypes.
 *
 * A work-group of SIDE x SIDE takes a square tile: TILE tokens, by TILE / 2 columns of each side.
 * In each step along K, every work-item brings one run of x and one of the weight into local
 * memory, already widened and dequantised. It then adds to its own square of PER_ITEM x PER_ITEM
 * sums.
 *
 * A work-item's lines lie in both halves of the tile. So neighbours read adjacent vectors of local
 * memory, and a gate meets its partner in one work-item. */
#define TILE (SIDE * PER_ITEM)
#define HALF (PER_ITEM / 2)
#define DEPTH (RUN * GROUP / TILE) /* of a step */
#define SPAN 128 /* products that are summed apart, which keeps a long sum's error down */

/* The line of the tile that is the ith of a work-item, at that place along a side of the group. */
DEVICE uint line_of(uint place, uint i) {
    return i / HALF * (TILE / 2) + place * HALF + i % HALF;
}

/* The run of a token that starts at k, times the norm's weight. */
DEVICE values load_token(const struct linear_args *all, global const char *token,
                         global const char *norm_weight, long k, NUMBER *squares) {
    const values run = load_run(token, typed(all->x, type_in(X_DIGIT)), k, all->depth);
    if (!has_norm(all))
        return run;
    const struct view view = typed(all->norm.weight, type_in(NORM_DIGIT));
    *squares += sum_of(run * run);
    return run * (load_run(norm_weight + view.start, view, k, all->depth) +
                  number_from_bits(all->norm.weight_offset));
}

KERNEL tiled(BUFFERS, const struct linear_args all) {
    local NUMBER xs[DEPTH][TILE] __attribute__((aligned(16)));
    local NUMBER weights[DEPTH][TILE] __attribute__((aligned(16)));
    const uint own = get_local_id(0);
    uint block = get_group_id(0);
    const uint first_token = take_digit(&block, all.token_blocks) * TILE;
    const long first_column = (all.first_block + block) * (TILE / 2);
    const long id = id_of(&all, ids, token_at(&all, order, first_token));
    const long depth = id < 0 ? 0 : all.depth;

    /* What this work-item loads. */
    const uint line = own % TILE, along = own / TILE * RUN;
    const int side = line / (TILE / 2);
    global const char *token = token_row(&all, x, token_at(&all, order, first_token + line));
    global const char *start = (side ? second_weight : weight) + side_start(&all, id, side);
    const long row = weight_row(&all, id, side, first_column + line % (TILE / 2));

    NUMBER sums[PER_ITEM][PER_ITEM] = {{0}};
    /* Outside of the registers, so that one copy of `finish` in a loop serves all of them. */
    NUMBER kept[PER_ITEM * PER_ITEM] = {0};
    NUMBER squares = 0;
    for (long first = 0; first < depth; first += DEPTH) {
        union spread x_run = {(values)0}, weight_run = {(values)0};
        if (first + along < all.depth) {
            x_run.all = load_token(&all, token, norm_weight, first + along, &squares);
            weight_run.all = read_run(&all.weight, start, row, first + along, all.depth);
        }
        UNROLL for (int i = 0; i < RUN; i++) {
            xs[along + i][line] = x_run.at[i];
            weights[along + i][line] = weight_run.at[i];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        _Pragma("unroll 8") for (int k = 0; k < DEPTH; k++) {
            NUMBER a[PER_ITEM], b[PER_ITEM];
            UNROLL for (int i = 0; i < PER_ITEM; i++) {
                a[i] = xs[k][line_of(own / SIDE, i)];
                b[i] = weights[k][line_of(own % SIDE, i)];
            }
            UNROLL for (int i = 0; i < PER_ITEM; i++) UNROLL for (int j = 0; j < PER_ITEM; j++)
                sums[i][j] = fma(a[i], b[j], sums[i][j]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        if ((first + DEPTH) % SPAN == 0 || first + DEPTH >= all.depth)
            UNROLL for (int i = 0; i < PER_ITEM * PER_ITEM; i++) {
                kept[i] += sums[i / PER_ITEM][i % PER_ITEM];
                sums[i / PER_ITEM][i % PER_ITEM] = 0;
            }
    }
    xs[own / TILE][line] = squares;
    barrier(CLK_LOCAL_MEM_FENCE);

    ROLLED for (uint i = 0; i < PER_ITEM * PER_ITEM; i++) {
        const uint token_line = line_of(own / SIDE, i / PER_ITEM), j = i % PER_ITEM;
        NUMBER all_squares = 0;
        UNROLL for (int part = 0; part < GROUP / TILE; part++) all_squares += xs[part][token_line];
        finish(&all, out, residual, bias, id, token_at(&all, order, first_token + token_line),
               j / HALF, first_column + own % SIDE * HALF + j % HALF, kept[i], kept[i | HALF],
               all_squares);
    }
}
