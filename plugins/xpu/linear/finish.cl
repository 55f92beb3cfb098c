/* What the linear kernels share: their parameters, how they read x, and all that follows a sum. */
#define BUFFERS                                                                                    \
    global char *out, global const char *restrict x, global const char *residual,                  \
        global const char *restrict bias, global const char *restrict norm_weight,                 \
        global const char *restrict weight, global const char *restrict second_weight,             \
        global const char *restrict ids, global const uint *restrict order
#define NO_TOKEN UINT_MAX /* a spare place in `order` */

DEVICE bool has_norm(const struct linear_args *all) {
    return typed(all->norm.weight, type_in(NORM_DIGIT)).type != ABSENT;
}

DEVICE uint token_at(const struct linear_args *all, global const uint *order, uint place) {
    return all->grouped ? order[place] : place;
}

/* The index of a token's matrix, which is 0 without ids. It is -1 for an id out of range. */
DEVICE long id_of(const struct linear_args *all, global const char *ids, uint token) {
    if (all->ids.type == ABSENT)
        return 0;
    if (token == NO_TOKEN)
        return -1;
    long offsets[OPDOCK_LOOP_OPERANDS];
    find_row(&all->tokens, token, offsets);
    const long id = load_integer(ids + all->ids.start + offsets[IDS], all->ids.type);
    return (ulong)id < (ulong)all->experts ? id : -1;
}

DEVICE long side_start(const struct linear_args *all, long id, int side) {
    return side ? all->starts[1] + id * all->matrix_bytes[1]
                : all->starts[0] + id * all->matrix_bytes[0];
}

/* A token past the last reads the last, and its results are dropped. Likewise a row. */
DEVICE global const char *token_row(const struct linear_args *all, global const char *x,
                                    uint token) {
    long offsets[OPDOCK_LOOP_OPERANDS];
    find_row(&all->tokens, min(token, all->tokens.count - 1), offsets);
    return x + all->x.start + offsets[X];
}

DEVICE long weight_row(const struct linear_args *all, long id, int side, long column) {
    return id * all->matrix_rows + min(column + (side ? all->second_row : 0), all->rows - 1);
}

/* Turns the sum for one column of one side into an element of the output. `partner` is the sum for
 * that column of the second side. The norm's scale is the same along K, so it is applied here. */
DEVICE void finish(const struct linear_args *all, global char *out, global const char *residual,
                   global const char *bias, long id, uint token, int side, long column, NUMBER sum,
                   NUMBER partner, NUMBER squares) {
    const long place = column + (side ? all->second_row : 0);
    if (token >= all->tokens.count || column >= all->columns || place >= all->rows ||
        (side && all->pairing != UNPAIRED))
        return;
    long offsets[OPDOCK_LOOP_OPERANDS];
    find_row(&all->tokens, token, offsets);
    if (has_norm(all) && all->depth) {
        const NUMBER scale = norm_scale(&all->norm, squares, all->depth);
        sum *= scale;
        partner *= scale;
    }
    if (all->bias.type != ABSENT && id >= 0) {
        bias += all->bias.start + id * all->bias_bytes + place * all->bias.step;
        sum += load_number(bias, all->bias.type);
        if (all->pairing == GATED_HALVES)
            partner += load_number(bias + all->second_row * all->bias.step, all->bias.type);
    }
    const uint type = typed(all->out, type_in(X_DIGIT)).type;
    sum = activated(sum, all->activation);
    if (all->pairing != UNPAIRED)
        sum *= partner;
    if (id < 0)
        sum = 0;
    if (all->residual.type != ABSENT)
        sum += load_number(
            residual + all->residual.start + offsets[RESIDUAL] + place * all->residual.step, type);
    store_number(out + all->out.start + offsets[OUT] + place * all->out.step, type, sum);
}
