/* The collectives' inline PTX, each function named after its mnemonic. All addresses are global.
 *
 * A vector is two 64-bit words, because each word of an access arrives whole, and the two may not
 * arrive together. */
#pragma once

#include "common.cuh"

struct alignas(16) Vector {
    uint64_t low, high;
};

/* ---- Plain ---- */

DEVICE Vector ld_v2(const Vector *at) {
    Vector got;
    asm volatile("ld.global.v2.b64 {%0, %1}, [%2];"
                 : "=l"(got.low), "=l"(got.high)
                 : "l"(at)
                 : "memory");
    return got;
}

DEVICE void st_v2(Vector *at, Vector value) {
    asm volatile("st.global.v2.b64 [%0], {%1, %2};" ::"l"(at), "l"(value.low), "l"(value.high)
                 : "memory");
}

/* The same for what is not used again, which L2 then evicts first. */
DEVICE Vector ld_cs_v2(const Vector *at) {
    Vector got;
    asm volatile("ld.global.cs.v2.b64 {%0, %1}, [%2];"
                 : "=l"(got.low), "=l"(got.high)
                 : "l"(at)
                 : "memory");
    return got;
}

DEVICE void st_cs_v2(Vector *at, Vector value) {
    asm volatile("st.global.cs.v2.b64 [%0], {%1, %2};" ::"l"(at), "l"(value.low), "l"(value.high)
                 : "memory");
}

DEVICE void prefetch_l1(const void *at) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(at));
}

/* ---- Relaxed, at system scope ---- */

DEVICE Vector ld_relaxed_sys_v2(const Vector *at) {
    Vector got;
    asm volatile("ld.relaxed.sys.global.v2.b64 {%0, %1}, [%2];"
                 : "=l"(got.low), "=l"(got.high)
                 : "l"(at)
                 : "memory");
    return got;
}

DEVICE void st_relaxed_sys_v2(Vector *at, Vector value) {
    asm volatile("st.relaxed.sys.global.v2.b64 [%0], {%1, %2};" ::"l"(at), "l"(value.low),
                 "l"(value.high)
                 : "memory");
}

DEVICE uint64_t ld_relaxed_sys(const uint64_t *at) {
    uint64_t got;
    asm volatile("ld.relaxed.sys.global.b64 %0, [%1];" : "=l"(got) : "l"(at) : "memory");
    return got;
}

DEVICE void st_relaxed_sys(uint64_t *at, uint64_t value) {
    asm volatile("st.relaxed.sys.global.b64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}

/* ---- Ordering. Between GPUs a store works over any transport, and a reduction only over NVLink.
 * ----
 */

DEVICE uint64_t ld_acquire_sys(const uint64_t *at) {
    uint64_t got;
    asm volatile("ld.acquire.sys.global.b64 %0, [%1];" : "=l"(got) : "l"(at) : "memory");
    return got;
}

DEVICE void st_release_sys(uint64_t *at, uint64_t value) {
    asm volatile("st.release.sys.global.b64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}

DEVICE void red_release_sys_add(uint64_t *at, uint64_t value) {
    asm volatile("red.release.sys.global.add.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}

DEVICE void red_relaxed_sys_add(uint64_t *at, uint64_t value) {
    asm volatile("red.relaxed.sys.global.add.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}

DEVICE void fence_acq_rel_sys() {
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}

/* Between accesses to one place through two addresses. */
DEVICE void fence_proxy_alias() {
    asm volatile("fence.proxy.alias;" ::: "memory");
}

/* ---- Within a GPU. The atomics return what was there. ---- */

/* An arrival counter: the last to arrive sees what the others wrote. */
DEVICE uint64_t atom_acq_rel_gpu_add(uint64_t *at, uint64_t value) {
    uint64_t before;
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], %2;"
                 : "=l"(before)
                 : "l"(at), "l"(value)
                 : "memory");
    return before;
}

DEVICE uint64_t atom_relaxed_gpu_add(uint64_t *at, uint64_t value) {
    uint64_t before;
    asm volatile("atom.relaxed.gpu.global.add.u64 %0, [%1], %2;"
                 : "=l"(before)
                 : "l"(at), "l"(value)
                 : "memory");
    return before;
}

DEVICE uint64_t atom_relaxed_gpu_cas(uint64_t *at, uint64_t expected, uint64_t value) {
    uint64_t before;
    asm volatile("atom.relaxed.gpu.global.cas.b64 %0, [%1], %2, %3;"
                 : "=l"(before)
                 : "l"(at), "l"(expected), "l"(value)
                 : "memory");
    return before;
}

DEVICE void bar_sync(int barrier, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/* In nanoseconds. */
DEVICE uint64_t mov_globaltimer() {
    uint64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* ---- On a multicast address, from compute capability 9.0 ---- */

#if __CUDA_ARCH__ >= 900

#define MULTIMEM_LD_REDUCE(name, how)                                                              \
    DEVICE uint4 multimem_ld_reduce_add_##name(const Vector *at) {                                 \
        uint4 got;                                                                                 \
        asm volatile("multimem.ld_reduce.relaxed.sys.global.add" how " {%0, %1, %2, %3}, [%4];"    \
                     : "=r"(got.x), "=r"(got.y), "=r"(got.z), "=r"(got.w)                          \
                     : "l"(at)                                                                     \
                     : "memory");                                                                  \
        return got;                                                                                \
    }
MULTIMEM_LD_REDUCE(f16, ".acc::f32.v4.f16x2")
MULTIMEM_LD_REDUCE(bf16, ".acc::f32.v4.bf16x2")
MULTIMEM_LD_REDUCE(f32, ".v4.f32")
#undef MULTIMEM_LD_REDUCE

DEVICE void multimem_st_v4(Vector *at, uint4 value) {
    asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(at),
                 "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
                 : "memory");
}

DEVICE void multimem_red_release_sys_max(uint64_t *at, uint64_t value) {
    asm volatile("multimem.red.release.sys.global.max.u64 [%0], %1;" ::"l"(at), "l"(value)
                 : "memory");
}

#endif
