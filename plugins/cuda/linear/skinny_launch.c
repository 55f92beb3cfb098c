/* cuda/skinny: which calls it takes, and its kernel's arguments. See skinny.cuh. */
#include "launch.h"

#include <opdock/sdk/pointwise.h>

#include <inttypes.h>
#include <stdio.h>

enum { MAX_DEPTH = 1 << 24, MAX_EXTENT = 1 << 30 }; /* for the kernel's 32-bit offsets */

/* Each block rounds x for itself, so with more, a kernel of its own is faster. */
enum { MAX_ROUNDED_TOKENS = 16 };

/* Returns false unless the tensor's rows are evenly spaced. A vector repeats for every token. */
static bool read_operand(const opdock_arg *tensor, struct operand *operand) {
    int64_t stride = 0;
    if (!tensor)
        return true;
    const bool even = opdock_row_stride(tensor, &stride);
    const bool one_row = tensor->count == tensor->shape[tensor->ndim - 1];
    *operand =
        (struct operand){tensor->first, one_row ? 0 : stride * opdock_type_size(tensor->type),
                         vector_stride(tensor), tensor->type};
    return even;
}

static bool same_factors(const struct factor_plane *a, const struct factor_plane *b) {
    return a->records == b->records && a->scale == b->scale && a->offset == b->offset;
}

static const char *read_weights(const opdock_linear_call *call, struct skinny_args *args) {
    const opdock_arg *const given[] = {call->weight, call->up ? call->up : call->weight};
    struct planes *weights = args->weights;
    for (int i = 0; i < 2; i++) {
        weights[i] = planes_of(given[i]);
        if (weights[i].coding != ROW_MAJOR)
            continue;
        if (!is_plain_floats(&weights[i]) || !opdock_is_half(weights[i].value))
            return "it needs weights in f16 or bf16, or quantised ones";
        if (weights[i].row_stride % 16 ||
            (opdock_is_tensor(given[i]) && !is_aligned_vector(given[i])))
            return "it needs weights whose rows are contiguous, and aligned to 16 bytes";
    }
    if (weights[0].value != weights[1].value || weights[0].bits != weights[1].bits ||
        !same_factors(&weights[0].groups, &weights[1].groups) ||
        !same_factors(&weights[0].supers, &weights[1].supers))
        return "it needs `up` to be encoded as the weight is";
    if (call->gated && weights->coding != ROW_MAJOR && call->width % TILE_ROWS)
        return "it needs the halves of a quantised gate to be multiples of 16";
    if (call->gated)
        weights[1] = planes_from_row(weights[0], call->width);
    weights[0].rows = call->width;
    args->gate_log2 = call->gated || call->up;
    return NULL;
}

/* f16 has too small a range for a scale that was given in a wider one. */
static bool factors_fit_f16(const struct planes *weight) {
    const opdock_type types[] = {weight->groups.scale, weight->groups.offset};
    bool fit = !weight->supers.records;
    for (int i = 0; i < 2; i++)
        fit &= types[i] == OPDOCK_F16 || !opdock_is_float(types[i]);
    return fit;
}

static const char *choose_kernel(const opdock_linear_call *call, struct skinny_plan *plan) {
    const struct planes *weight = plan->args.weights;
    const bool rounds_x = call->x->type == OPDOCK_F32 && call->precision != OPDOCK_PRECISION_FULL;
    const opdock_type type = weight->coding == ROW_MAJOR ? weight->value
                             : rounds_x                  ? OPDOCK_BF16
                                                         : call->x->type;
    if (!opdock_is_half(type) || (call->x->type != type && !rounds_x))
        return "it needs x in the weight's 16-bit dtype, or in f32 that `precision` lets it round";
    if (type == OPDOCK_F16 && (call->norm_weight || !factors_fit_f16(weight)))
        return "in f16 it takes no norm, and only scales and offsets that f16 holds";
    plan->args.plain_factors =
        weight->groups.scale == type &&
        (weight->groups.offset == type || weight->groups.offset == OPDOCK_TYPE_COUNT);
    struct skinny_cut *cut = &plan->args.cut;
    cut->passes = (int32_t)divide_up(call->tokens, MAX_PASS_TOKENS);
    cut->pass_tokens = (int32_t)divide_up(call->tokens, cut->passes);
    plan->kernel = (type == OPDOCK_F16 ? skinny_kernel_f16 : skinny_kernel_bf16)(weight->coding,
                                                                                 cut->pass_tokens);
    if ((rounds_x || call->norm_weight) && call->tokens > MAX_ROUNDED_TOKENS)
        return "it normalises or rounds at most 16 tokens";
    if (call->norm_weight &&
        (!is_aligned_vector(call->norm_weight) ||
         (call->norm_weight->type != type && call->norm_weight->type != OPDOCK_F32)))
        return "it needs a contiguous, aligned norm_weight in bf16 or f32";
    return NULL;
}

/* The output must not be empty. */
static const char *make_plan(const opdock_job *job, struct skinny_plan *plan) {
    const opdock_linear_call call = opdock_linear_of(job);
    struct skinny_args *args = &plan->args;
    *args = (struct skinny_args){.tokens = call.tokens,
                                 .activation = (int32_t)call.activation,
                                 .constant = call.constant,
                                 .normalises = call.norm_weight != NULL,
                                 .eps = (float)call.eps,
                                 .weight_offset = (float)call.weight_offset};
    if (call.ids)
        return "it takes no ids";
    if (!call.depth || call.depth % 8 || call.depth > MAX_DEPTH)
        return "it needs K to be a multiple of 8, from 8 to 2^24";
    if (call.tokens > MAX_EXTENT || call.width > MAX_EXTENT)
        return "it takes at most 2^30 tokens and columns";
    if (!read_operand(call.x, &args->x) || !read_operand(call.out, &args->out) ||
        !read_operand(call.residual, &args->residual))
        return "it needs evenly spaced rows";
    if (!is_aligned_vector(call.x) || args->x.row_stride % 16)
        return "it needs x's rows to be contiguous, and aligned to 16 bytes";
    if (call.bias && call.bias->type == OPDOCK_F64)
        return "it takes no bias in f64";
    read_operand(call.norm_weight, &args->norm_weight);
    read_operand(call.bias, &args->biases[0]);
    if (call.gated && call.bias) {
        args->biases[1] = args->biases[0];
        args->biases[1].first += call.width * args->biases[0].column_stride;
    }
    const char *refusal = read_weights(&call, args);
    refusal = refusal ? refusal : choose_kernel(&call, plan);
    return refusal ? refusal : skinny_cut_call(plan, job);
}

/* Past these, a library's dense product is expected to be faster, even after unpacking. */
static int32_t priority(const opdock_job *job) {
    enum { DENSE_TOKENS = 16, QUANTISED_TOKENS = 256 };
    const opdock_linear_call call = opdock_linear_of(job);
    const bool dense = opdock_is_float(opdock_weight_of(call.weight).encoding.value);
    return call.tokens <= (dense ? DENSE_TOKENS : QUANTISED_TOKENS) ? 60
                                                                    : OPDOCK_STEPS_PRIORITY - 10;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct skinny_plan plan;
    *scratch_bytes = 0;
    return job->args[OPDOCK_LINEAR_OUT].count ? make_plan(job, &plan) : NULL;
}

static opdock_status run(const opdock_job *job) {
    struct skinny_plan plan;
    const char *refusal = make_plan(job, &plan);
    return refusal ? job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", refusal)
                   : start_clusters(job, plan.kernel.function, &plan.args, plan.grid,
                                    1 << plan.args.cut.parts_log2);
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct skinny_plan plan;
    const struct skinny_cut *cut = &plan.args.cut;
    if (!job->args[OPDOCK_LINEAR_OUT].count || make_plan(job, &plan))
        snprintf(text, capacity, "no elements");
    else
        snprintf(text, capacity,
                 "%" PRId64 " blocks of %d tokens; K among %d blocks x %d warps; "
                 "%d rounds of %d stages through a ring of %d; x %s",
                 plan.grid.blocks, cut->pass_tokens, 1 << cut->parts_log2,
                 SKINNY_WARPS >> cut->row_warps_log2, cut->rounds, cut->stages,
                 plan.args.memory.slots,
                 plan.args.memory.x_stages < cut->stages ? "streamed" : "held");
}

const opdock_impl skinny_impl = {.size = sizeof skinny_impl,
                                 .name = "skinny",
                                 .op = "linear",
                                 .kind = "cuda",
                                 .available = kernels_available,
                                 .priority = priority,
                                 .accepts = accepts,
                                 .run = run,
                                 .describe = describe,
                                 .format = &fragments_format};
