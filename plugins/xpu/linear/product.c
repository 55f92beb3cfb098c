/* Describes a call of linear to its kernels, and launches either of them. */
#include "launch.h"

#include "activation_cl.h"
#include "linear_finish_cl.h"
#include "linear_group_cl.h"
#include "linear_kernel_args_h.h"

#include <string.h>

const char *add_linear_sources(opdock_text *source, const struct variant *variant,
                               const opdock_job *job) {
    add_weight_sources(source, variant, job);
    opdock_text_add(source, "%s%s%s", linear_kernel_args_h, activation_cl, linear_finish_cl);
    return NULL;
}

static const opdock_arg *second_weight(const opdock_linear_call *call) {
    return call->up ? call->up : call->weight;
}

static int64_t matrix_bytes(const opdock_arg *weight) {
    return is_packed(weight) ? 0 : stride_from_end(weight, 3);
}

static struct linear_args args_of(const opdock_linear_call *call, struct weight weight, bool wide) {
    enum { TWO_TO_23 = 0x4b000000 };
    const uint32_t pairing = call->up ? GATED_BY_UP : call->gated ? GATED_HALVES : UNPAIRED;
    const int64_t columns =
        pairing == UNPAIRED ? round_up(call->rows - call->rows / 2, BAND) : call->width;
    return (struct linear_args){
        .weight = weight,
        .starts = {offset_of(call->weight), offset_of(second_weight(call))},
        .rows = call->rows,
        .depth = call->depth,
        .columns = columns,
        .second_row = call->up ? 0 : columns,
        .out = view_of(call->out),
        .x = view_of(call->x),
        .residual = view_of(call->residual),
        .bias = view_of(call->bias),
        .norm = norm_of(call->norm_weight, call->eps, call->weight_offset, wide),
        .ids = view_of(call->ids),
        .experts = call->experts,
        .matrix_bytes = {matrix_bytes(call->weight), matrix_bytes(second_weight(call))},
        .bias_bytes = call->bias ? stride_from_end(call->bias, 2) : 0,
        .matrix_rows = is_packed(call->weight) ? call->rows : 0,
        .activation = call->activation,
        .pairing = pairing,
        .two_to_23 = TWO_TO_23};
}

const char *plan_product(struct product *product, const opdock_job *job) {
    const opdock_linear_call call = opdock_linear_of(job);
    const struct weight weight = weight_of(call.weight);
    const struct weight second = call.up ? weight_of(call.up) : weight;
    const bool wide = call.x->type == OPDOCK_F64 || holds_f64(&weight);
    *product = (struct product){job, call, args_of(&call, weight, wide),
                                .tokens = call.tokens * call.slots, .wide = wide};
    product->aligned =
        product->args.x.aligned && product->args.norm.weight.aligned && weight.values.aligned;
    product->typed =
        product->aligned && (double)call.experts * (double)call.rows * (double)call.depth >=
                                (double)job->flags[FLAG_LINEAR_TYPED];
    if (memcmp(&weight, &second, sizeof weight) != 0 ||
        (call.ids && is_packed(call.weight) != is_packed(second_weight(&call))))
        return "weight and up differ in their encodings or strides";
    if (call.experts > MAX_ROWS)
        return "the stack has more than 2^20 matrices";
    return types_refusal(job);
}

struct variant product_variant(const struct product *product, const struct kernel_def *def) {
    const struct linear_args *args = &product->args;
    struct variant variant = untyped_variant(def, 0, product->wide);
    if (!product->typed)
        return variant;
    uint32_t types = args->x.type << 4 * X_DIGIT | args->norm.weight.type << 4 * NORM_DIGIT;
    for (int which = 0; which < FACTORS; which++)
        types |= args->weight.factors[which].type << 4 * which;
    variant.settings[SET_TYPES] = (int32_t)types;
    variant.settings[SET_VALUE] = (int32_t)args->weight.values.type;
    variant.settings[SET_BITS] = (int32_t)args->weight.bits;
    return variant;
}

static bool is_grouped(const struct product *product, const struct blocks *blocks) {
    return product->call.ids && blocks->tokens > 1;
}

/* Grouped tokens may leave one block partly empty for each matrix, and for the ids out of range. */
static int64_t blocks_for(const struct product *product, const struct blocks *blocks,
                          int64_t tokens) {
    return is_grouped(product, blocks)
               ? least_of(tokens, tokens / blocks->tokens + product->call.experts + 1)
               : divide_up(tokens, blocks->tokens);
}

size_t product_scratch(const struct product *product, const struct blocks *blocks) {
    if (!is_grouped(product, blocks))
        return 0;
    const int64_t places =
        blocks_for(product, blocks, least_of(product->tokens, MAX_ROWS)) * blocks->tokens;
    return (size_t)(places + product->call.experts + 1) * sizeof(uint32_t);
}

static opdock_status group_tokens(const struct product *product, const struct linear_args *args) {
    static const char *const settings[] = {WEIGHT_SETTINGS, NULL};
    static const char *const sources[] = {linear_group_cl, NULL};
    static const struct kernel_def def = {"group", settings, sources, add_linear_sources};
    const opdock_job *job = product->job;
    const struct launch launch = {
        .variant = untyped_variant(&def, group_size_from_flag(job, FLAG_TILE_GROUP), false),
        .groups = 1,
        .buffer_count = 2,
        .written = 1,
        .buffers = {job->scratch, buffer_of(product->call.ids)},
        .args = args,
        .args_bytes = sizeof *args};
    return launch_kernel(job, job->state, &launch);
}

struct pieces {
    const struct product *product;
    const struct blocks *blocks;
};

/* The blocks of tokens count fastest, so the groups that share rows find them in the cache. */
static opdock_status run_piece(const opdock_loop *piece, const void *user) {
    const struct pieces *pieces = user;
    const opdock_job *job = pieces->product->job;
    const opdock_linear_call *call = &pieces->product->call;
    struct linear_args args = pieces->product->args;
    const int64_t token_blocks = blocks_for(pieces->product, pieces->blocks, piece->count);
    const int64_t column_blocks = divide_up(args.columns, pieces->blocks->columns);
    const int64_t batch = MAX_GROUPS / token_blocks;
    struct launch launch = {
        .variant = pieces->blocks->variant,
        .buffer_count = 9,
        .written = 1,
        .buffers = {buffer_of(call->out), buffer_of(call->x), buffer_of(call->residual),
                    buffer_of(call->bias), buffer_of(call->norm_weight), buffer_of(call->weight),
                    buffer_of(second_weight(call)), buffer_of(call->ids), job->scratch},
        .args = &args,
        .args_bytes = sizeof args};
    args.tokens = row_axes_of(piece);
    args.token_blocks = opdock_divisor_of(token_blocks);
    args.block_tokens = (uint32_t)pieces->blocks->tokens;
    args.grouped = is_grouped(pieces->product, pieces->blocks);
    opdock_status status = args.grouped ? group_tokens(pieces->product, &args) : OPDOCK_OK;
    for (; args.first_block < column_blocks && status == OPDOCK_OK; args.first_block += batch) {
        launch.groups = least_of(batch, column_blocks - args.first_block) * token_blocks;
        status = launch_kernel(job, job->state, &launch);
    }
    return status;
}

/* A view of a matrix with an axis of one element inserted. `layout` holds its shape and strides. */
static opdock_arg with_axis(const opdock_arg *matrix, int32_t axis, int64_t layout[2][3]) {
    opdock_arg view = *matrix;
    for (int32_t i = 0; i < 3; i++) {
        layout[0][i] = i == axis ? 1 : matrix->shape[i - (i > axis)];
        layout[1][i] = i == axis ? 0 : matrix->strides[i - (i > axis)];
    }
    view.ndim = 3;
    view.shape = layout[0];
    view.strides = layout[1];
    return view;
}

static void plan_tokens(opdock_loop *tokens, const opdock_linear_call *call) {
    const opdock_arg *tensors[OPDOCK_LOOP_OPERANDS] = {
        [OUT] = call->out, [X] = call->x, [RESIDUAL] = call->residual ? call->residual : call->out};
    if (!call->ids) {
        opdock_loop_plan_rows(tokens, tensors, RESIDUAL + 1);
        return;
    }
    int64_t x_layout[2][3];
    int64_t ids_layout[2][3];
    const opdock_arg x = call->x_has_slots ? *call->x : with_axis(call->x, 1, x_layout);
    const opdock_arg ids = with_axis(call->ids, 2, ids_layout);
    tensors[X] = &x;
    tensors[IDS] = &ids;
    opdock_loop_plan_rows(tokens, tensors, IDS + 1);
}

opdock_status launch_product(const struct product *product, const struct blocks *blocks) {
    opdock_loop tokens;
    plan_tokens(&tokens, &product->call);
    return run_in_pieces(&tokens, FEW_AXES, MAX_ROWS, run_piece, &(struct pieces){product, blocks});
}
