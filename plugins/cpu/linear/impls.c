/* The implementations of linear and moe: one for each instruction set, and for each set of
 * dot-product instructions on top of one. Each takes every call, but for stacks in f64. */
#include "experts/experts.h"

#include <inttypes.h>
#include <stdio.h>

static bool is_f64(const opdock_job *job) {
    return job->args[OPDOCK_LINEAR_X].type == OPDOCK_F64;
}

static bool has_ids(const opdock_job *job) {
    return opdock_is_tensor(&job->args[OPDOCK_LINEAR_IDS]);
}

static const char *available(const opdock_job *job) {
    const struct linear_variant *variant = job->data;
    const uint32_t needed = variant->features | (variant->tiles ? variant->tiles->features : 0);
    return (opdock_cpu_of(job)->features & needed) == needed ? isa_available(job)
                                                             : variant->missing_reason;
}

/* Linux may yet refuse AMX, so the scratch must also serve a plan without it. */
static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    if (has_ids(job))
        return linear_ids_accepts(job, scratch_bytes);
    if (is_f64(job))
        return linear_f64_accepts(job, scratch_bytes);
    struct linear plan;
    const char *refusal = linear_plan(&plan, job, true);
    const int64_t bytes = plan.scratch_bytes;
    if (plan.uses_amx)
        linear_plan(&plan, job, false);
    *scratch_bytes = (size_t)most_of(bytes, plan.scratch_bytes);
    return refusal;
}

static opdock_status run(const opdock_job *job) {
    if (has_ids(job) || is_f64(job)) {
        (has_ids(job) ? linear_ids_run : linear_f64_run)(job);
        return OPDOCK_OK;
    }
    struct linear plan;
    linear_plan(&plan, job, true);
    if (plan.uses_amx && !plan.variant->tiles->permitted())
        linear_plan(&plan, job, false);
    linear_run(&plan);
    return OPDOCK_OK;
}

static void describe_groups(const opdock_job *job, char *text, size_t capacity) {
    (void)job;
    snprintf(text, capacity, "groups the tokens by expert, and chooses a method for each group");
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    static const char *const methods[] = {"dot products", "streamed panels", "decoded blocks"};
    static const char *const operands[] = {"f32", "bf16", "int8"};
    struct linear plan;
    if (has_ids(job)) {
        describe_groups(job, text, capacity);
        return;
    }
    linear_plan(&plan, job, true);
    if (is_f64(job) || !plan.product_count) {
        snprintf(text, capacity, is_f64(job) ? "dot products in f64" : "nothing to compute");
        return;
    }
    snprintf(text, capacity,
             "%s in %s%s; tiles of up to %" PRId64 " x %" PRId64 " on %" PRId64 " thread%s",
             methods[plan.products[0].method], operands[plan.products[0].operand],
             plan.uses_amx ? " by AMX" : "", plan.tile_tokens, plan.most_joined * plan.tile_columns,
             plan.tasks, plan.tasks == 1 ? "" : "s");
}

#define IMPL(impl_name, set, op_name, accepter, runner, describer, ...)                            \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #impl_name, .op = (op_name), .kind = "cpu",           \
        .data = &(const struct linear_variant){&isa_##set, .floats = &linear_##set, __VA_ARGS__},  \
        .available = available, .fixed_priority = PRIORITY_##impl_name,                            \
        .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES, .format = &panels_format,                  \
        .accepts = (accepter), .run = (runner), .describe = (describer)                            \
    }
#define IMPLS(impl_name, set, ...)                                                                 \
    IMPL(impl_name, set, "linear", accepts, run, describe, __VA_ARGS__),                           \
        IMPL(impl_name, set, "moe", experts_accepts, experts_run, describe_groups, __VA_ARGS__)

const opdock_impl *const linear_impls[] = {
#ifdef __x86_64__
    IMPLS(amx, avx512, .bytes = &bytes_avx512_vnni, .multiply_pairs = multiply_pairs,
          .tiles = &linear_amx, .features = OPDOCK_CPU_AVX512_VNNI | OPDOCK_CPU_AVX512_BF16,
          .missing_reason = "the system lacks AMX for bf16 and int8"),
    IMPLS(avx512bf16, avx512, .bytes = &bytes_avx512_vnni, .multiply_pairs = multiply_pairs,
          .features = OPDOCK_CPU_AVX512_VNNI | OPDOCK_CPU_AVX512_BF16,
          .missing_reason = "the processor lacks AVX-512 VNNI or BF16"),
    IMPLS(avx512vnni, avx512, .bytes = &bytes_avx512_vnni, .features = OPDOCK_CPU_AVX512_VNNI,
          .missing_reason = "the processor lacks AVX-512 VNNI"),
    IMPLS(avx512, avx512, .bytes = &bytes_avx512_plain),
    IMPLS(avx2vnni, avx2, .bytes = &bytes_avx2_vnni, .features = OPDOCK_CPU_AVX_VNNI,
          .missing_reason = "the processor lacks AVX-VNNI"),
    IMPLS(avx2, avx2, .bytes = &bytes_avx2_plain),
#endif
    IMPLS(portable, portable, .bytes = NULL),
    NULL};
