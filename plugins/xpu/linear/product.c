/* Describes a call of linear to its kernels, and launches either of them. */
#include "launch.h"

#include "activation_cl.h"
#include "linear_finish_cl.h"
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
        .activation = call->activation,
        .pairing = pairing,
        .two_to_23 = TWO_TO_23};
}

const char *plan_product(struct product *product, const opdock_job *job) {
    const opdock_linear_call call = opdock_linear_of(job);
    const struct weight weight = weight_of(call.weight);
    const struct weight second = call.up ? weight_of(call.up) : weight;
    const bool wide = call.x->type == OPDOCK_F64 || holds_f64(&weight);
    *product = (struct product){job, call, args_of(&call, weight, wide), .wide = wide};
    product->aligned =
        product->args.x.aligned && product->args.norm.weight.aligned && weight.values.aligned;
    product->typed = product->aligned && (double)call.rows * (double)call.depth >=
                                             (double)job->flags[FLAG_LINEAR_TYPED];
    if (memcmp(&weight, &second, sizeof weight) != 0)
        return "weight and up differ in their encodings or strides";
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
    const int64_t token_blocks = divide_up(piece->count, pieces->blocks->tokens);
    const int64_t column_blocks = divide_up(args.columns, pieces->blocks->columns);
    const int64_t batch = MAX_GROUPS / token_blocks;
    struct launch launch = {.variant = pieces->blocks->variant,
                            .buffer_count = 7,
                            .written = 1,
                            .buffers = {buffer_of(call->out), buffer_of(call->x),
                                        buffer_of(call->residual), buffer_of(call->bias),
                                        buffer_of(call->norm_weight), buffer_of(call->weight),
                                        buffer_of(second_weight(call))},
                            .args = &args,
                            .args_bytes = sizeof args};
    args.tokens = row_axes_of(piece);
    args.token_blocks = opdock_divisor_of(token_blocks);
    opdock_status status = OPDOCK_OK;
    for (; args.first_block < column_blocks && status == OPDOCK_OK; args.first_block += batch) {
        launch.groups = least_of(batch, column_blocks - args.first_block) * token_blocks;
        status = launch_kernel(job, job->state, &launch);
    }
    return status;
}

opdock_status launch_product(const struct product *product, const struct blocks *blocks) {
    const opdock_linear_call *call = &product->call;
    const opdock_arg *tensors[] = {[OUT] = call->out, [X] = call->x, [RESIDUAL] = call->residual};
    opdock_loop tokens;
    plan_rows(&tokens, tensors, call->residual ? RESIDUAL + 1 : X + 1);
    return run_in_pieces(&tokens, FEW_AXES, MAX_ROWS, run_piece, &(struct pieces){product, blocks});
}
