/* The instructions of compute capability 8.0 that several families use: asynchronous copies of
 * 16-byte chunks into shared memory, and products on the tensor cores. */
#pragma once

#include "floats.cuh"

DEVICE char *dynamic_shared() {
    extern __shared__ __align__(128) char dynamic_bytes[];
    return dynamic_bytes;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/* Makes the compiler keep a value in a register, and not work it out again at each use: it cannot
 * see through a shuffle. The whole warp must call this. */
DEVICE int kept(int value) {
    return __shfl_sync(~0U, value, lane());
}

/* Keeps the compiler from moving the work that makes this value past this point. */
DEVICE void pin(uint32_t &value) {
    asm volatile("" : "+r"(value)::"memory");
}

/* L2's policy for what is read once. Otherwise that would sweep out the code and the small tensors
 * of the kernels that follow. */
DEVICE uint64_t evict_first() {
    uint64_t policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    return policy;
}

/* Only Hopper's own code heeds ONCE. Before CUDA 13.4, ptxas can miscompile that where it sees a
 * uniform term in `to`, so keep that whole in a register. */
template <bool ONCE = false> DEVICE void copy_whole_chunk(uint32_t to, const char *from) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    if constexpr (ONCE)
        asm volatile(
            "cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, %2;" ::"r"(to),
            "l"(from), "l"(evict_first())
            : "memory");
    else
#endif
        asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(to), "l"(from)
                     : "memory");
}

/* Does nothing unless it is `wanted`, with no branch. Unless the chunk `exists`, it reads nothing
 * and stores zeros. What all multiprocessors read at once is COMMON: requests that pass through L1
 * can be merged on their way, while others queue at L2. */
template <bool COMMON = false>
DEVICE void copy_chunk_if(bool wanted, bool exists, uint32_t to, const char *from) {
#define COPY(instruction)                                                                          \
    asm volatile("{\n"                                                                             \
                 ".reg .pred wanted, missing;\n"                                                   \
                 "setp.ne.u32 wanted, %2, 0;\n"                                                    \
                 "setp.eq.u32 missing, %3, 0;\n"                                                   \
                 "@wanted " instruction " [%0], [%1], 16, missing;\n"                              \
                 "}" ::"r"(to),                                                                    \
                 "l"(from), "r"(int{wanted}), "r"(int{exists})                                     \
                 : "memory")
    if constexpr (COMMON)
        COPY("cp.async.ca.shared.global");
    else
        COPY("cp.async.cg.shared.global.L2::256B");
#undef COPY
}

/* The same, always wanted, and for what is read once: see copy_whole_chunk. */
DEVICE void copy_existing_chunk(bool exists, uint32_t to, const char *from) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("{\n"
                 ".reg .pred missing;\n"
                 "setp.eq.u32 missing, %2, 0;\n"
                 "cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, missing, %3;\n"
                 "}" ::"r"(to),
                 "l"(from), "r"(int{exists}), "l"(evict_first())
                 : "memory");
#else
    copy_chunk_if(true, exists, to, from);
#endif
}

/* One instruction, which flushes a subnormal result to 0. */
DEVICE float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

DEVICE void prefetch_to_l2(const char *at) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
}

/* Whole aligned chunks that are read once. It does nothing before compute capability 9.0, where no
 * launches overlap.
 */
DEVICE void prefetch_bytes_to_l2([[maybe_unused]] const char *at, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(at),
                 "r"(bytes), "l"(evict_first()));
#endif
}

/* Copies the first `bytes` of a chunk, and reads no more; the rest becomes zeros. */
DEVICE void copy_chunk(uint32_t to, const char *from, int bytes) {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(bytes)
                 : "memory");
}

/* The same through L1, for what many threads read. */
DEVICE void copy_cached_chunk(uint32_t to, const char *from, int bytes) {
    asm volatile("cp.async.ca.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(bytes)
                 : "memory");
}

DEVICE void close_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

/* Waits for this thread's groups of copies, but for the latest few. */
template <int BUT> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(BUT) : "memory");
}

template <class T> DEVICE uint32_t pack_pair(float low, float high) {
    uint32_t pair;
    if constexpr (std::is_same_v<T, __half>)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

/* Adds left [16,16] times right [16,8] to sums [16,8], all spread over a warp. Lane 4g + t has rows
 * g and g + 8 of left and of sums, and column g of right. */
template <class T>
DEVICE void multiply(float (&sums)[4], const uint32_t (&left)[4], uint32_t upper, uint32_t lower) {
#define MMA(type)                                                                                  \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                                     \
        ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                               \
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(upper), "r"(lower))
    if constexpr (std::is_same_v<T, __half>)
        MMA("f16");
    else
        MMA("bf16");
#undef MMA
}
