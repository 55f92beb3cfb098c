#ifndef OPDOCK_CPU_RELAX_H
#define OPDOCK_CPU_RELAX_H

/* For each turn of a loop that spins: it tells the processor so. */
static inline void relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

#endif
