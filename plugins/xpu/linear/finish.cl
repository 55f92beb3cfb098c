/* What the linear kernels share: their parameters, how they read x, and all that follows a sum. */
#define BUFFERS                                                                                    \
    global char *out, global const char *restrict x, global const char *residual,                  \
        global const char *restrict bias, global const char *restrict norm_weight,                 \
        global const char *restrict weight, global const char *restrict second_weight

DEVICE bool has_norm(const struct linear_args *all) {
    return typed(all->norm.weight, type_in(NORM_DIGIT)).type != ABSENT;
}

/* A token past the last reads the last, and its results are dropped. Likewise a row. */
DEVICE global const char *token_row(const struct linear_args *all, global const char *x,
                                    uint token) {
    long offsets[OPDOCK_LOOP_OPERANDS];
    find_row(&all->tokens, min(token, all->tokens.count - 1), offsets);
    return x + all->x.start + offsets[X];
}

DEVICE long weight_row(const struct linear_args *all, int side, long column) {
    return min(column + (side ? all->second_row : 0), all->rows - 1);
}

/* Turns the sum for one column of one side into an element of the output. `partner` is the sum for
 * that column of the second side. The norm's scale is the same along K, so it is applied here. */
DEVICE void finish(const struct linear_args *all, global char *out, global const char *residual,
                   global const char *bias, uint token, int side, long column, NUMBER sum,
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
    if (all->bias.type != ABSENT) {
        bias += all->bias.start + place * all->bias.step;
        sum += load_number(bias, all->bias.type);
        if (all->pairing == GATED_HALVES)
            partner += load_number(bias + all->second_row * all->bias.step, all->bias.type);
    }
    const uint type = typed(all->out, type_in(X_DIGIT)).type;
    sum = activated(sum, all->activation);
    if (all->pairing != UNPAIRED)
        sum *= partner;
    if (all->residual.type != ABSENT)
        sum += load_number(
            residual + all->residual.start + offsets[RESIDUAL] + place * all->residual.step, type);
    store_number(out + all->out.start + offsets[OUT] + place * all->out.step, type, sum);
}
