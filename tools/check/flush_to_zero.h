/* Sets the calling thread's flush-to-zero mode, which hosts turn on for speed. */
#ifndef OPDOCK_TOOLS_FLUSH_TO_ZERO_H
#define OPDOCK_TOOLS_FLUSH_TO_ZERO_H

#include <stdbool.h>
#include <stdint.h>

/* Returns whether the mode was on before. */
static inline bool set_flush_to_zero(bool on) {
#if defined(__x86_64__)
    const uint32_t bits = 0x8040; /* MXCSR's FTZ for results, and DAZ for operands */
    const uint32_t old = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(on ? old | bits : old & ~bits);
#elif defined(__aarch64__)
    const uint64_t bits = 1U << 24; /* FPCR's FZ, for both */
    uint64_t old = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(old));
    __asm__ volatile("msr fpcr, %0" : : "r"(on ? old | bits : old & ~bits) : "memory");
#else
#error "The command knows the floating-point control register of x86-64 and AArch64 only"
#endif
    return (old & bits) == bits;
}

#endif
