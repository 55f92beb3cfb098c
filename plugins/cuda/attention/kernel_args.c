/* Fills in the attention kernels' arguments: addresses, formats, alignment and scales. */
#include "launch.h"

#include <opdock/sdk/number.h>

#include <math.h>

enum { CHUNK_BYTES = 16, CHUNK_KEYS = 8, MAX_LATE_CAP = 512 };

static char *data_of(opdock_heads tensor) {
    return tensor.arg ? tensor.arg->first : NULL;
}

static bool is_aligned(opdock_heads tensor, bool transposed) {
    const int64_t starts = (intptr_t)data_of(tensor) | tensor.batch | tensor.head |
                           (transposed ? tensor.column : tensor.row);
    return (transposed ? tensor.row : tensor.column) == opdock_type_size(tensor.arg->type) &&
           starts % CHUNK_BYTES == 0;
}

static void set_formats(struct attention_args *args) {
    const opdock_attention_plan *plan = &args->plan;
    const int64_t v_bytes = opdock_type_size(plan->v_type);
    args->product_type = opdock_is_half(plan->type)   ? plan->type
                         : plan->k_type == OPDOCK_F16 ? OPDOCK_F16
                                                      : OPDOCK_BF16;
    args->v_transposed = plan->v.row == v_bytes && plan->v.column != v_bytes &&
                         (!plan->paged || plan->page_size % CHUNK_KEYS == 0);
    args->aligned_q = is_aligned(plan->q, false);
    args->aligned_k = is_aligned(plan->k, false);
    args->aligned_v = is_aligned(plan->v, args->v_transposed);
    args->aligned_out = is_aligned(plan->out, false);
    args->v_skewed = args->v_transposed && !args->aligned_v && !plan->paged &&
                     plan->v_type == args->product_type;
    args->fp8_tiles = opdock_is_fp8(plan->k_type) && plan->v_type == plan->k_type &&
                      args->aligned_k && args->aligned_v && !args->v_transposed &&
                      (plan->depth | plan->value_depth) % CHUNK_BYTES == 0;
}

static void set_mask_format(struct attention_args *args) {
    args->mask_type = args->plan.mask.arg->type;
    const int32_t bytes = opdock_type_size(args->mask_type);
    const bool readable = args->mask_type == OPDOCK_BOOL || args->mask_type == OPDOCK_F32 ||
                          args->mask_type == args->product_type;
    args->mask_gathered = !readable || args->plan.mask.column != bytes;
    args->mask_bytes = args->mask_gathered ? (int32_t)sizeof(float) : bytes;
}

static struct capped_exponent capped_exponent_of(double cap_scale, double cap) {
    const double unit = cap_scale * cap_scale, inner = TANH_CUBIC / (2.0 * TANH_QUINTIC);
    return (struct capped_exponent){(float)(TANH_QUINTIC * unit * unit * cap_scale * cap * M_LOG2E),
                                    (float)(inner / unit),
                                    (float)((1.0 / TANH_QUINTIC - inner * inner) / unit / unit)};
}

static void set_scales(struct attention_args *args) {
    const opdock_attention_plan *plan = &args->plan;
    args->capped = plan->softcap != 0;
    const double scale = args->capped ? plan->softcap : plan->scale;
    const bool late = args->mask_bytes <= 1 && scale >= 0x1p-60 && scale <= 0x1p60;
    args->early_scale = late ? 1 : (float)scale;
    args->late_scale = late ? (float)scale : 1;
    args->cap_scale = args->capped ? (float)(plan->scale / plan->softcap) : 0;
    args->caps_late = args->cap_scale >= 0x1p-22F && args->cap_scale <= 1 && late &&
                      plan->softcap <= MAX_LATE_CAP;
    if (args->caps_late)
        args->capped_exponent = capped_exponent_of(args->cap_scale, args->late_scale);
    args->v_scale = (float)plan->v_scale;
}

struct divisor divisor_of(int64_t value) {
    const uint64_t size = (uint64_t)least_of(most_of(value, 1), INT32_MAX);
    const uint32_t shift = 31 + (size > 1 ? 64 - (uint32_t)__builtin_clzll(size - 1) : 0);
    return (struct divisor){(uint32_t)(((UINT64_C(1) << shift) + size - 1) / size), shift};
}

struct attention_args kernel_args_of(const opdock_job *job) {
    const opdock_attention_plan plan = opdock_plan_attention(job);
    struct attention_args args = {.plan = plan,
                                  .q = data_of(plan.q),
                                  .k = data_of(plan.k),
                                  .v = data_of(plan.v),
                                  .mask = data_of(plan.mask),
                                  .kv_len = data_of(plan.kv_len),
                                  .page_table = data_of(plan.page_table),
                                  .q_offsets = data_of(plan.q_offsets),
                                  .sinks = data_of(plan.sinks),
                                  .out = data_of(plan.out),
                                  .lse = data_of(plan.lse),
                                  .most_queries = plan.queries,
                                  .mask_type = OPDOCK_BOOL,
                                  .window = (int32_t)plan.window,
                                  .by_page_size = divisor_of(plan.page_size),
                                  .by_group = divisor_of(plan.group),
                                  .by_key_heads = divisor_of(plan.key_heads),
                                  .by_heads = divisor_of(plan.key_heads * plan.group)};
    set_formats(&args);
    if (plan.mask.arg)
        set_mask_format(&args);
    set_scales(&args);
    return args;
}

const char *tensor_cores_refusal(const struct attention_args *args) {
    const double count_limit = 0x1p30;
    const opdock_attention_plan *plan = &args->plan;
    const double queries = plan->ragged
                               ? (double)plan->queries + (double)plan->batches * DECODE_ROWS
                               : (double)plan->queries * (double)plan->batches;
    if (needs_f64(plan) || (plan->type == OPDOCK_F32 && !plan->half))
        return "it takes f16 and bf16, and f32 with precision=half";
    if (plan->depth > MMA_MAX_HEAD_DIM || plan->value_depth > MMA_MAX_HEAD_DIM)
        return "it takes up to 256 features";
    if (!plan->value_depth || !plan->batches)
        return "it needs a batch entry, and a feature of v";
    if ((double)most_of(plan->keys, plan->pool_pages) >= count_limit ||
        queries * (double)(plan->key_heads * plan->group) >= count_limit)
        return "it takes fewer than 2^30 keys, pages and rows";
    return NULL;
}
