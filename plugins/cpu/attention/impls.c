/* The attention implementations: one for each instruction set, and two for bf16 dot-product
 * instructions. */
#include "call.h"
#include "isa.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

struct variant {
    const struct isa *isa;
    struct attention_kernels in_f32, in_f64;
    const char *missing_reason; /* where `prefill_bf16` cannot run */
};

/* With such a factor, a step might leave the range of f32 although the result is within it. */
static bool is_extreme(double factor) {
    return factor != 0 && !(fabs(factor) > 0x1p-30 && fabs(factor) < 0x1p30);
}

static bool needs_f64(const opdock_job *job, const opdock_attention_plan *plan) {
    return plan->type == OPDOCK_F64 || plan->k_type == OPDOCK_F64 || plan->v_type == OPDOCK_F64 ||
           is_extreme(plan->v_scale) || is_extreme(plan->softcap) ||
           (job->arg_count > OPDOCK_ATTENTION_K_SCALE &&
            is_extreme(job->args[OPDOCK_ATTENTION_K_SCALE].value.as.f));
}

static struct attention call_of(const opdock_job *job, const opdock_attention_plan *plan) {
    const struct variant *variant = job->data;
    return (struct attention){.job = job,
                              .plan = plan,
                              .kernels = needs_f64(job, plan) ? variant->in_f64 : variant->in_f32};
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const struct variant *variant = job->data;
    const opdock_attention_plan plan = opdock_plan_attention(job);
    if (variant->in_f32.prefill_bf16 && plan.type != OPDOCK_BF16 &&
        !(plan.type == OPDOCK_F32 && plan.half))
        return "it is for bf16, or for f32 with precision=half";
    struct attention call = call_of(job, &plan);
    const char *refusal = attention_plan(&call);
    *scratch_bytes = (size_t)call.scratch_bytes;
    return refusal;
}

static opdock_status run(const opdock_job *job) {
    const opdock_attention_plan plan = opdock_plan_attention(job);
    struct attention call = call_of(job, &plan);
    const struct kernel *paired = call.kernels.prefill_bf16;
    attention_plan(&call);
    if (paired && paired->permitted && plan.queries * plan.group >= paired->fewest_rows &&
        !paired->permitted())
        call.kernels.prefill_bf16 = NULL;
    attention_run(&call);
    return OPDOCK_OK;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    const opdock_attention_plan plan = opdock_plan_attention(job);
    struct attention call = call_of(job, &plan);
    attention_plan(&call);
    if (!call.tasks) {
        snprintf(text, capacity, "nothing to compute");
    } else if (plan.ragged) {
        snprintf(text, capacity, "each entry is split by its own lengths; tasks: up to %" PRId64,
                 call.tasks);
    } else {
        const struct entry entry = fullest_entry(&call);
        snprintf(text, capacity,
                 "%s on %" PRId64 " key heads with %" PRId64 " rows each; blocks of rows: %" PRId64
                 "; chunks of keys: %" PRId64 "; tasks: %" PRId64,
                 entry.kernel == call.kernels.decode ? "decode" : "prefill",
                 plan.batches * plan.key_heads, plan.group * plan.queries, entry.row_blocks,
                 entry.chunks, call.tasks);
    }
}

static const char *available(const opdock_job *job) {
    const struct variant *variant = job->data;
    const struct kernel *paired = variant->in_f32.prefill_bf16;
    if (!paired)
        return isa_available(job);
    return paired->features & ~opdock_cpu_of(job)->features ? variant->missing_reason : NULL;
}

#define DECLARE(isa)                                                                               \
    extern const struct kernel decode_##isa##_f32, decode_##isa##_f64, prefill_##isa##_f32,        \
        prefill_##isa##_f64
#define KERNELS(isa, real, prefill_bf16)                                                           \
    { &decode_##isa##_##real, &prefill_##isa##_##real, prefill_bf16, scan_mask_##isa }
#define IMPL(isa, impl_name, prefill_bf16, missing_reason)                                         \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .revision = 2, .name = #impl_name, .op = "attention",         \
        .kind = "cpu",                                                                             \
        .data = &(const struct variant){&isa_##isa, KERNELS(isa, f32, prefill_bf16),               \
                                        KERNELS(isa, f64, NULL), missing_reason},                  \
        .available = available, .fixed_priority = PRIORITY_##impl_name, .accepts = accepts,        \
        .run = run, .describe = describe, .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES           \
    }

DECLARE(portable);
#ifdef __x86_64__
DECLARE(avx2);
DECLARE(avx512);
extern const struct kernel prefill_avx512_bf16, prefill_avx512_amx;
#endif

const opdock_impl *const attention_impls[] = {
#ifdef __x86_64__
    IMPL(avx512, amx, &prefill_avx512_amx, "the system lacks AMX for bf16"),
    IMPL(avx512, avx512bf16, &prefill_avx512_bf16, "the processor lacks AVX-512 BF16"),
    IMPL(avx512, avx512, NULL, NULL),
    IMPL(avx2, avx2, NULL, NULL),
#endif
    IMPL(portable, portable, NULL, NULL),
    NULL};
