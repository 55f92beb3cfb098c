#include "isa.h"

#include "collective/kernels.h"
#include "selection/kernels.h"

const struct isa isa_portable = {0,
                                 NULL,
                                 convert_portable,
                                 turn_portable,
                                 put_portable,
                                 &selection_portable,
                                 &collective_portable};
#ifdef __x86_64__
const struct isa isa_avx2 = {OPDOCK_CPU_AVX2, "the processor lacks AVX2, FMA, F16C or BMI2",
                             convert_avx2,    turn_avx2,
                             put_avx2,        &selection_avx2,
                             &collective_avx2};
const struct isa isa_avx512 = {OPDOCK_CPU_AVX512, "the processor lacks AVX-512 F, BW, DQ or VL",
                               convert_avx512,    turn_avx512,
                               put_avx512,        &selection_avx512,
                               &collective_avx512};
#endif

const char *isa_available(const opdock_job *job) {
    const struct isa *isa = isa_of(job);
    return (opdock_cpu_of(job)->features & isa->feature) == isa->feature ? NULL : isa->lack;
}
