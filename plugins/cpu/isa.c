/* The kernel table of each instruction set, and whether this processor can run it. */
#include "isa.h"

#include "collective/kernels.h"
#include "norm/kernels.h"
#include "selection/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

const struct isa isa_portable = {0,
                                 NULL,
                                 convert_portable,
                                 transpose_portable,
                                 store_bytes_portable,
                                 activate_floats_portable,
                                 &norm_portable,
                                 &selection_portable,
                                 &collective_portable};
#ifdef __x86_64__
const struct isa isa_avx2 = {OPDOCK_CPU_AVX2,  "the processor lacks AVX2, FMA, F16C or BMI2",
                             convert_avx2,     transpose_avx2,
                             store_bytes_avx2, activate_floats_avx2,
                             &norm_avx2,       &selection_avx2,
                             &collective_avx2};
const struct isa isa_avx512 = {OPDOCK_CPU_AVX512,  "the processor lacks AVX-512 F, BW, DQ or VL",
                               convert_avx512,     transpose_avx512,
                               store_bytes_avx512, activate_floats_avx512,
                               &norm_avx512,       &selection_avx512,
                               &collective_avx512};

/* Linux 5.16's numbers for arch_prctl, which older headers lack. */
enum { GET_SUPPORTED_STATES = 0x1021, REQUEST_STATE = 0x1023, AMX_STATE = 18 };

uint32_t amx_features(void) {
    enum { AMX_BF16_BIT = 22, AMX_INT8_BIT = 25 };
    unsigned words[4] = {0};
    uint64_t states = 0;
    __get_cpuid_count(7, 0, &words[0], &words[1], &words[2], &words[3]);
    const uint32_t features = (words[3] >> AMX_BF16_BIT & 1 ? OPDOCK_CPU_AMX_BF16 : 0) |
                              (words[3] >> AMX_INT8_BIT & 1 ? OPDOCK_CPU_AMX_INT8 : 0);
    return features && syscall(SYS_arch_prctl, GET_SUPPORTED_STATES, &states) == 0 &&
                   (states >> AMX_STATE & 1)
               ? features
               : 0;
}

bool amx_permitted(void) {
    return syscall(SYS_arch_prctl, REQUEST_STATE, AMX_STATE) == 0;
}
#endif

const char *isa_available(const opdock_job *job) {
    const struct isa *isa = isa_of(job);
    return (opdock_cpu_of(job)->features & isa->feature) == isa->feature ? NULL
                                                                         : isa->missing_reason;
}
