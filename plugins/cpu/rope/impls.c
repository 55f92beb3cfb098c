/* The implementations of rope and rope_put: one for each instruction set. Each task takes a range
 * of tokens. rope_put normalises, turns and stores each head while it is in the cache. */
#include "kernels.h"
#include "norm/kernels.h"
#include "simd/fence.h"

enum { MAX_FEATURES = 1024 }; /* of a head that rope_put takes */

struct variant {
    const struct isa *isa;
    const struct rope_kernels *kernels;
    bool puts;
};

struct plan {
    const struct variant *variant;
    opdock_rope_put_call call; /* for rope, only its `rope` */
    bool plain, stream;
    int64_t tasks;
    _Alignas(LINE_BYTES) float frequencies[MAX_PAIRS];
};

static bool has_contiguous_features(const opdock_arg *tensor) {
    return !tensor->count || is_contiguous(head_of(tensor, 0, 0));
}

static bool fits_kernels(const opdock_rope_call *rope) {
    return rope->x->type != OPDOCK_F64 && rope->pairs <= MAX_PAIRS &&
           has_contiguous_features(rope->x) && has_contiguous_features(rope->out);
}

/* A token's heads of x, on their way to a row of out. */
static struct heads heads_of(const struct plan *plan, const opdock_arg *x, int64_t token,
                             const opdock_arg *out, int64_t row) {
    const int64_t size = opdock_type_size(x->type);
    return (struct heads){.out = head_of(out, row, 0).at,
                          .x = head_of(x, token, 0).at,
                          .count = x->shape[1],
                          .out_stride = out->strides[1] * size,
                          .x_stride = x->strides[1] * size,
                          .ahead = plan->call.rope.tokens > 1 ? x->strides[0] * size : 0,
                          .stream = plan->stream};
}

static void turn_heads(const struct plan *plan, struct heads heads, const opdock_arg *weight,
                       const struct angles *angles) {
    const opdock_type type = plan->call.rope.x->type;
    if (weight) {
        const struct norm norm = {.isa = plan->variant->isa,
                                  .width = plan->call.rope.features,
                                  .weight = strided_row(weight, 0),
                                  .eps = plan->call.eps,
                                  .weight_offset = plan->call.weight_offset};
        const struct norm_rows rows = {
            {contiguous(heads.out, type), contiguous((char *)heads.x, type)},
            {heads.out_stride, heads.x_stride},
            heads.count};
        norm.isa->norm->rms(&norm, &rows);
        heads.ahead = (int64_t)((uintptr_t)heads.x + (uintptr_t)heads.ahead - (uintptr_t)heads.out);
        heads.x = heads.out;
        heads.x_stride = heads.out_stride;
    }
    plan->variant->kernels->turn(&heads, &plan->call.rope, angles);
}

/* `from` is contiguous. */
static void put_head(const struct isa *isa, struct strided to, struct strided from, int64_t count,
                     double scale) {
    if (scale == 1) {
        strided_copy(isa, to, from, count);
        return;
    }
    _Alignas(LINE_BYTES) float values[MAX_FEATURES];
    const float divisor = (float)scale;
    strided_copy(isa, contiguous(values, OPDOCK_F32), from, count);
    for (int64_t i = 0; i < count; i++)
        values[i] /= divisor;
    strided_copy(isa, to, contiguous(values, OPDOCK_F32), count);
}

/* Where it needs no conversion, k turns straight into its table. */
static void put_k(const struct plan *plan, int64_t token, int64_t slot,
                  const struct angles *angles) {
    const opdock_rope_put_call *call = &plan->call;
    struct heads heads = heads_of(plan, call->k, token, call->k_table, slot);
    if (call->k_table->type == call->k->type && call->k_scale == 1 &&
        has_contiguous_features(call->k_table)) {
        turn_heads(plan, heads, call->k_weight, angles);
        return;
    }
    _Alignas(LINE_BYTES) float room[MAX_FEATURES];
    heads.out = (char *)room;
    heads.count = 1;
    for (int64_t head = 0; head < call->kv_heads; head++, heads.x += heads.x_stride) {
        turn_heads(plan, heads, call->k_weight, angles);
        put_head(plan->variant->isa, head_of(call->k_table, slot, head),
                 contiguous(room, call->k->type), call->rope.features, call->k_scale);
    }
}

static void put_token(const struct plan *plan, int64_t token, const struct angles *angles) {
    const opdock_rope_put_call *call = &plan->call;
    const struct isa *isa = plan->variant->isa;
    const int64_t slot = index_at(call->ids, token);
    if (slot < 0 || slot >= call->slots)
        return;
    if (call->k->count)
        put_k(plan, token, slot, angles);
    for (int64_t head = 0; call->v->count && head < call->kv_heads; head++)
        put_head(isa, head_of(call->v_table, slot, head), head_of(call->v, token, head),
                 call->v_features, call->v_scale);
}

static void run_task(void *argument, int64_t task) {
    const struct plan *plan = argument;
    const opdock_rope_call *rope = &plan->call.rope;
    const int64_t share = divide_up(rope->tokens, plan->tasks);
    for (int64_t token = task * share; token < least_of(rope->tokens, (task + 1) * share);
         token++) {
        struct angles angles;
        if (plan->plain) {
            turn_plainly(plan->variant->isa, rope, token);
            continue;
        }
        plan->variant->kernels->angles(&angles, rope, plan->frequencies,
                                       (float)index_at(rope->positions, token));
        if (rope->x->count)
            turn_heads(plan, heads_of(plan, rope->x, token, rope->out, token), plan->call.q_weight,
                       &angles);
        if (plan->variant->puts)
            put_token(plan, token, &angles);
    }
    if (plan->stream)
        stream_fence();
}

static bool can_stream(const opdock_rope_call *rope) {
    const opdock_arg *out = rope->out;
    const int64_t size = opdock_type_size(out->type);
    const int64_t starts = (out->strides[0] | out->strides[1] | rope->pairs) * size;
    return out->first != rope->x->first && 2 * rope->pairs == rope->features &&
           ((uintptr_t)out->first | (uintptr_t)starts) % LINE_BYTES == 0;
}

static opdock_status run(const opdock_job *job) {
    struct plan plan = {.variant = job->data};
    const opdock_rope_call *rope = &plan.call.rope;
    if (plan.variant->puts)
        plan.call = opdock_rope_put_of(job);
    else
        plan.call.rope = opdock_rope_of(job);
    const int64_t count =
        rope->x->count + (plan.call.k ? plan.call.k->count + plan.call.v->count : 0);
    const int64_t bytes = 2 * count * opdock_type_size(rope->x->type);
    plan.plain = !fits_kernels(rope);
    plan.stream = !plan.variant->puts && bytes >= job->flags[FLAG_STREAM_BYTES] && can_stream(rope);
    plan.tasks = least_of(tasks_for(job, bytes), rope->tokens);
    if (!plan.plain)
        strided_copy(plan.variant->isa, contiguous(plan.frequencies, OPDOCK_F32),
                     strided_row(rope->frequencies, 0), rope->pairs);
    opdock_cpu_of(job)->parallel_for(job, plan.tasks, run_task, &plan);
    return OPDOCK_OK;
}

static const char *accepts_put(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_rope_put_call call = opdock_rope_put_of(job);
    *scratch_bytes = 0;
    if (!fits_kernels(&call.rope) || !has_contiguous_features(call.k) ||
        !has_contiguous_features(call.v))
        return "it needs contiguous features in f16, bf16 or f32, and at most 256 pairs";
    return most_of(call.rope.features, call.v_features) > MAX_FEATURES
               ? "it takes at most 1024 features"
               : NULL;
}

#define IMPL(set, op_name, puts, ...)                                                              \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #set, .op = (op_name), .kind = "cpu",                 \
        .data = &(const struct variant){&isa_##set, &rope_##set, puts},                            \
        .available = isa_available, .fixed_priority = PRIORITY_##set, .run = run, __VA_ARGS__      \
    }

const opdock_impl *const rope_impls[] = {EACH_ISA(IMPL, "rope", false, .accepts = NULL),
                                         EACH_ISA(IMPL, "rope_put", true, .accepts = accepts_put,
                                                  .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES),
                                         NULL};
