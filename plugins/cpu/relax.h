/* The processor's hint for spin-wait loops. */
#ifndef OPDOCK_CPU_RELAX_H
#define OPDOCK_CPU_RELAX_H

/* Call this once in each iteration of a spin-wait loop. */
static inline void cpu_relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

#endif
