/* The fence that follows non-temporal stores. */
#ifndef OPDOCK_CPU_FENCE_H
#define OPDOCK_CPU_FENCE_H

/* Non-temporal stores are weakly ordered, so a thread calls this before it reports completion. */
static inline void stream_fence(void) {
#ifdef __x86_64__
    __builtin_ia32_sfence();
#endif
}

#endif
