/* The native handles of the "cpu" kind, for plugins. Calls there finish before they return, and
 * the stream is ignored. */
#ifndef OPDOCK_CPU_H
#define OPDOCK_CPU_H

#include <opdock/plugin.h>

/* Bits of `features`. */
enum {
    OPDOCK_CPU_AVX2 = 1,   /* with FMA, F16C and BMI2 */
    OPDOCK_CPU_AVX512 = 2, /* F, BW, DQ and VL */
    OPDOCK_CPU_AVX512_BF16 = 4,
    OPDOCK_CPU_AMX_BF16 = 8, /* request the tile state with arch_prctl before using it */
    OPDOCK_CPU_AVX512_VNNI = 16,
    OPDOCK_CPU_AVX_VNNI = 32, /* the same instructions for AVX2's vectors */
    OPDOCK_CPU_AMX_INT8 = 64  /* likewise needs the tile state */
};

typedef struct opdock_cpu {
    uint32_t size;
    uint32_t features;
    /* Returns how many tasks can run at once for this call. */
    int32_t (*threads)(const opdock_job *job);
    /* Calls `task` for each index below `count` and waits. Tasks run on the host's pool if it
     * passed one, else on the device's. They always round to nearest and keep subnormals. */
    void (*parallel_for)(const opdock_job *job, int64_t count, opdock_task *task, void *argument);
} opdock_cpu;

static inline const opdock_cpu *opdock_cpu_of(const opdock_job *job) {
    return (const opdock_cpu *)job->native;
}

#endif
