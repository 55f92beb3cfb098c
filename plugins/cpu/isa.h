/* The instruction sets. Each one gives every op an implementation. */
#ifndef OPDOCK_CPU_ISA_H
#define OPDOCK_CPU_ISA_H

#include "plugin.h"
#include "pointwise/kernels.h"

struct isa {
    uint32_t feature;
    const char *missing_reason;
    converter *convert;
    transpose_kernel *transpose;
    store_kernel *store_bytes;
    activation_kernel *activate;
    const struct norm_kernels *norm;
    const struct selection_kernels *selection;
    const struct collective_kernels *collective;
};

extern const struct isa isa_portable, isa_avx2, isa_avx512;
enum { PRIORITY_portable = 10, PRIORITY_avx2 = 50, PRIORITY_avx512 = 60 };
enum {
    PRIORITY_avx2vnni = 55,
    PRIORITY_avx512vnni = 65,
    PRIORITY_avx512bf16 = 70,
    PRIORITY_amx = 80
};

#ifdef __x86_64__
#define EACH_ISA(F, ...) F(avx512, __VA_ARGS__), F(avx2, __VA_ARGS__), F(portable, __VA_ARGS__)
#else
#define EACH_ISA(F, ...) F(portable, __VA_ARGS__)
#endif

/* Every implementation's `data` starts with a pointer to its instruction set. */
static inline const struct isa *isa_of(const opdock_job *job) {
    return *(const struct isa *const *)job->data;
}

const char *isa_available(const opdock_job *job);

#ifdef __x86_64__
/* The bits of the AMX features that both the processor and Linux have. */
uint32_t amx_features(void);
/* Asks Linux for permission to use AMX. From then on Linux refuses this process signal stacks too
 * small for AMX's registers, so ask only just before using them. Returns false if a thread already
 * has such a stack. */
bool amx_permitted(void);
#endif

#endif
