/* Fills in the attention kernels' arguments: addresses, alignment, the mask's format and the
 * scale. */
#include "launch.h"

enum { HALF_BYTES = 2, CHUNK_BYTES = 16 };

static char *data_of(opdock_heads tensor) {
    return tensor.arg ? tensor.arg->first : NULL;
}

static bool is_aligned(opdock_heads tensor, int64_t line_stride, int64_t element_stride) {
    const int64_t starts = (intptr_t)data_of(tensor) | tensor.batch | tensor.head | line_stride;
    return element_stride == HALF_BYTES && starts % CHUNK_BYTES == 0;
}

static void set_mask_format(struct attention_args *args) {
    const int32_t bytes = opdock_type_size(args->mask_type);
    const bool readable = args->mask_type == OPDOCK_BOOL || args->mask_type == OPDOCK_F32 ||
                          args->mask_type == args->plan.type;
    args->mask_gathered = !readable || args->plan.mask.column != bytes;
    args->mask_bytes = args->mask_gathered ? (int32_t)sizeof(float) : bytes;
}

struct attention_args kernel_args_of(const opdock_job *job) {
    const opdock_attention_plan plan = opdock_plan_attention(job);
    const bool v_transposed = plan.v.row == HALF_BYTES && plan.v.column != HALF_BYTES;
    struct attention_args args = {
        .plan = plan,
        .q = data_of(plan.q),
        .k = data_of(plan.k),
        .v = data_of(plan.v),
        .mask = data_of(plan.mask),
        .kv_len = data_of(plan.kv_len),
        .out = data_of(plan.out),
        .mask_type = plan.mask.arg ? plan.mask.arg->type : OPDOCK_BOOL,
        .aligned_q = is_aligned(plan.q, plan.q.row, plan.q.column),
        .aligned_k = is_aligned(plan.k, plan.k.row, plan.k.column),
        .aligned_v = v_transposed ? is_aligned(plan.v, plan.v.column, plan.v.row)
                                  : is_aligned(plan.v, plan.v.row, plan.v.column),
        .aligned_out = is_aligned(plan.out, plan.out.row, plan.out.column),
        .v_transposed = v_transposed};
    if (plan.mask.arg)
        set_mask_format(&args);
    const bool late = args.mask_bytes <= 1 && plan.scale >= 0x1p-60 && plan.scale <= 0x1p60;
    args.early_scale = late ? 1 : (float)plan.scale;
    args.late_scale = late ? (float)plan.scale : 1;
    return args;
}

const char *tensor_cores_refusal(const struct attention_args *args) {
    enum { COUNT_LIMIT = 1 << 30 };
    const opdock_attention_plan *plan = &args->plan;
    if (plan->type != OPDOCK_F16 && plan->type != OPDOCK_BF16)
        return "it takes f16 and bf16";
    if (plan->depth > MMA_MAX_HEAD_DIM || plan->value_depth > MMA_MAX_HEAD_DIM)
        return "it takes up to 256 features";
    if (plan->keys >= COUNT_LIMIT ||
        plan->batches * plan->key_heads * plan->group * plan->queries >= COUNT_LIMIT)
        return "it takes fewer than 2^30 keys and rows";
    return NULL;
}
