/* What every kernel uses. */
#pragma once

#include <cstdint>
#include <cstring>

#define DEVICE __device__ __forceinline__
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

template <class T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack { T at[N]; };

template <class T> DEVICE T from_bits(uint64_t bits) {
    T element;
    memcpy(static_cast<void *>(&element), &bits, sizeof element);
    return element;
}

/* One access where T is aligned to its size, and no wider than 16 bytes. */
template <class T> DEVICE T load_at(const char *at) {
    return *reinterpret_cast<const T *>(at);
}

template <class T> DEVICE void store_at(char *at, const T &value) {
    *reinterpret_cast<T *>(at) = value;
}

DEVICE int lane() {
    return threadIdx.x % 32;
}

/* Gives each lane the combination of its team's values. A team is a power of two of adjacent
 * lanes, and the whole warp must call this. */
template <class Value, class Combine>
DEVICE Value reduce_lanes(Value value, int team, Combine combine) {
    EACH (step, 5)
        if (1 << step < team)
            value = combine(value, __shfl_xor_sync(~0U, value, 1 << step));
    return value;
}

template <class Value> DEVICE Value sum_lanes(Value value, int team) {
    return reduce_lanes(value, team, [](Value a, Value b) { return a + b; });
}

/* The sum over this lane and those before it. */
template <class T> DEVICE T warp_running_sum(T value) {
#pragma unroll
    for (unsigned distance = 1; distance < 32; distance *= 2) {
        const T before = __shfl_up_sync(~0U, value, distance);
        value += threadIdx.x % 32 >= distance ? before : 0;
    }
    return value;
}

/* The grid may have been launched before the stream's previous kernel ended. */
DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* The same, after reading each cache line of the kernel's argument. Behind a stream of weights they
 * are in no cache, and a small kernel would spend most of its time missing them one by one. */
template <class Args> DEVICE void await_previous_kernel([[maybe_unused]] const Args &args) {
#if __CUDA_ARCH__ >= 900
    constexpr int WORDS = sizeof(Args) / sizeof(uint32_t), LINE_WORDS = 16;
    uint32_t sum = 0;
    EACH (line, (WORDS + 2 * LINE_WORDS - 2) / LINE_WORDS) {
        uint32_t word;
        memcpy(&word, reinterpret_cast<const char *>(&args) + 4 * min(line * LINE_WORDS, WORDS - 1),
               sizeof word);
        sum ^= word;
    }
    if (sum == 0x9e3779b9) /* a harmless use, which keeps the reads */
        __nanosleep(0);
#endif
    await_previous_kernel();
}

/* Once every block has called this, the next kernel may launch, up to its await_previous_kernel. */
DEVICE void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}
