/* The attention implementations: one for each instruction set, and two for bf16 dot-product
 * instructions. */
#include "isa.h"
#include "kernels.h"

#include <inttypes.h>
#include <stdio.h>

struct variant {
    const struct isa *isa;
    struct attention_kernels in_f32, in_f64;
};

static const char *make_plan(const opdock_job *job, struct attention *call) {
    const struct variant *variant = job->data;
    return attention_plan(call, job,
                          job->args->type == OPDOCK_F64 ? variant->in_f64 : variant->in_f32);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct attention call;
    const char *refusal = make_plan(job, &call);
    *scratch_bytes = (size_t)call.scratch_bytes;
    return refusal;
}

static opdock_status run(const opdock_job *job) {
    struct attention call;
    make_plan(job, &call);
    attention_run(&call);
    return OPDOCK_OK;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    struct attention call;
    make_plan(job, &call);
    snprintf(text, capacity,
             "%" PRId64 " key heads with %" PRId64 " rows each; %s to a head: %" PRId64
             "; tasks: %" PRId64,
             call.heads, call.rows, is_decode(&call) ? "chunks of keys" : "blocks of rows",
             call.parts, call.tasks);
}

#define DECLARE(isa)                                                                               \
    extern const struct decode_kernel decode_##isa##_f32, decode_##isa##_f64;                      \
    extern const struct prefill_kernel prefill_##isa##_f32, prefill_##isa##_f64
#define KERNELS(isa, real, prefill_bf16)                                                           \
    { &decode_##isa##_##real, &prefill_##isa##_##real, prefill_bf16 }
#define IMPL(isa, impl_name, prefill_bf16, ...)                                                    \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .revision = 1, .name = (impl_name), .op = "attention",        \
        .kind = "cpu",                                                                             \
        .data = &(const struct variant){&isa_##isa, KERNELS(isa, f32, prefill_bf16),               \
                                        KERNELS(isa, f64, NULL)},                                  \
        .describe = describe, __VA_ARGS__                                                          \
    }
#define PLAIN(isa, ...)                                                                            \
    IMPL(isa, #isa, NULL, .run = run, .fixed_priority = PRIORITY_##isa, __VA_ARGS__)

DECLARE(portable);
#ifdef __x86_64__
DECLARE(avx2);
DECLARE(avx512);
extern const struct prefill_kernel prefill_avx512_bf16, prefill_avx512_amx;

static const char *available_bf16(const opdock_job *job) {
    return opdock_cpu_of(job)->features & OPDOCK_CPU_AVX512_BF16
               ? NULL
               : "the processor lacks AVX-512 BF16";
}

static const char *accepts_bf16(const opdock_job *job, size_t *scratch_bytes) {
    return job->args->type == OPDOCK_BF16 ? accepts(job, scratch_bytes) : "it is for bf16";
}

static const char *available_amx(const opdock_job *job) {
    return opdock_cpu_of(job)->features & OPDOCK_CPU_AMX_BF16 ? NULL
                                                              : "the system lacks AMX for bf16";
}

static opdock_status run_amx(const opdock_job *job) {
    struct attention call;
    make_plan(job, &call);
    if (!is_decode(&call) && !amx_permitted())
        call.kernels.prefill_bf16 = NULL;
    attention_run(&call);
    return OPDOCK_OK;
}
#endif

const opdock_impl *const attention_impls[] = {
#ifdef __x86_64__
    IMPL(avx512, "amx", &prefill_avx512_amx, .available = available_amx, .run = run_amx,
         .fixed_priority = PRIORITY_amx, .accepts = accepts_bf16),
    IMPL(avx512, "avx512bf16", &prefill_avx512_bf16, .available = available_bf16, .run = run,
         .fixed_priority = PRIORITY_avx512bf16, .accepts = accepts_bf16),
#endif
    EACH_ISA(PLAIN, .available = isa_available, .accepts = accepts), NULL};
