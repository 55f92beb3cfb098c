#ifndef OPDOCK_CPU_FENCE_H
#define OPDOCK_CPU_FENCE_H

/* Streaming stores are weakly ordered: a thread calls this before it says that it is done. */
static inline void stream_fence(void) {
#ifdef __x86_64__
    __builtin_ia32_sfence();
#endif
}

#endif
