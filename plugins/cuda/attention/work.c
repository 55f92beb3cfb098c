/* Says how a call's tensors lie, in the terms that the kernels choose their paths by. */
#include "ways.h"

enum { HALF_BYTES = 2, CHUNK_BYTES = 16 };

static char *first_of(opdock_heads tensor) {
    return tensor.arg ? tensor.arg->first : NULL;
}

static bool is_wide(opdock_heads tensor, int64_t line_step, int64_t element_step) {
    const int64_t starts = (intptr_t)first_of(tensor) | tensor.batch | tensor.head | line_step;
    return element_step == HALF_BYTES && starts % CHUNK_BYTES == 0;
}

static void place_mask(struct attention_work *work) {
    const int32_t bytes = opdock_type_size(work->mask_type);
    const bool readable = work->mask_type == OPDOCK_BOOL || work->mask_type == OPDOCK_F32 ||
                          work->mask_type == work->plan.type;
    work->mask_gathered = !readable || work->plan.mask.column != bytes;
    work->mask_bytes = work->mask_gathered ? (int32_t)sizeof(float) : bytes;
}

struct attention_work work_of(const opdock_job *job) {
    const opdock_attention_plan plan = opdock_plan_attention(job);
    const bool transposed = plan.v.row == HALF_BYTES && plan.v.column != HALF_BYTES;
    struct attention_work work = {.plan = plan,
                                  .q = first_of(plan.q),
                                  .k = first_of(plan.k),
                                  .v = first_of(plan.v),
                                  .mask = first_of(plan.mask),
                                  .kv_len = first_of(plan.kv_len),
                                  .out = first_of(plan.out),
                                  .mask_type = plan.mask.arg ? plan.mask.arg->type : OPDOCK_BOOL,
                                  .wide_q = is_wide(plan.q, plan.q.row, plan.q.column),
                                  .wide_k = is_wide(plan.k, plan.k.row, plan.k.column),
                                  .wide_v = transposed ? is_wide(plan.v, plan.v.column, plan.v.row)
                                                       : is_wide(plan.v, plan.v.row, plan.v.column),
                                  .wide_out = is_wide(plan.out, plan.out.row, plan.out.column),
                                  .transposed = transposed};
    if (plan.mask.arg)
        place_mask(&work);
    const bool late = work.mask_bytes <= 1 && plan.scale >= 0x1p-60 && plan.scale <= 0x1p60;
    work.early_scale = late ? 1 : (float)plan.scale;
    work.late_scale = late ? (float)plan.scale : 1;
    return work;
}

const char *tensor_cores_refusal(const struct attention_work *work) {
    enum { LONGEST = 1 << 30 };
    const opdock_attention_plan *plan = &work->plan;
    if (plan->type != OPDOCK_F16 && plan->type != OPDOCK_BF16)
        return "it takes f16 and bf16";
    if (plan->depth > MMA_MOST_FEATURES || plan->value_depth > MMA_MOST_FEATURES)
        return "it takes up to 256 features";
    if (plan->keys >= LONGEST ||
        plan->batches * plan->key_heads * plan->group * plan->queries >= LONGEST)
        return "it takes fewer than 2^30 keys and rows";
    return NULL;
}
