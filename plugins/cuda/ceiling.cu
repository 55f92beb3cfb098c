/* Plain copy and read kernels, whose throughput is the ceiling that ops are measured against. Each
 * moves as many bytes as the op does, in 16-byte accesses. */
#include "loaded.h"

namespace {

constexpr unsigned BLOCK = 256;
constexpr unsigned READS = 4; /* in flight in each thread */

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define EMPTY_THREADS PROBE_THREADS_IN_SM_90A
#else
#define EMPTY_THREADS PROBE_THREADS
#endif

__global__ void __launch_bounds__(EMPTY_THREADS) empty_kernel() {}

__global__ void copy(uint4 *to, const uint4 *from, size_t count) {
    size_t at = size_t{blockIdx.x} * BLOCK + threadIdx.x;
    if (at < count)
        to[at] = from[at];
}

/* The store almost never happens; it keeps the compiler from dropping the loads. */
__global__ void read(uint4 *data, size_t count) {
    size_t first = size_t{blockIdx.x} * BLOCK * READS + threadIdx.x;
    uint4 values[READS];
    for (unsigned i = 0; i < READS; i++)
        values[i] = data[min(first + i * BLOCK, count - 1)];
    unsigned sum = 0;
    for (const uint4 &value : values)
        sum += value.x + value.y + value.z + value.w;
    if (sum == 0x9e3779b9)
        data->x = sum;
}

unsigned blocks_for(size_t threads) {
    return static_cast<unsigned>((threads + BLOCK - 1) / BLOCK);
}

enum { COPY_KERNEL, READ_KERNEL, MEMCPY };

} // namespace

const void *probe_kernel() {
    return reinterpret_cast<const void *>(&empty_kernel);
}

const char *const ceiling_names[] = {"a copy kernel", "a read kernel", "cudaMemcpyAsync", nullptr};

opdock_status ceiling_launch(const opdock_job *job, uint32_t which, void *memory,
                             uint64_t bytes_read, uint64_t bytes_written) {
    auto stream = static_cast<cudaStream_t>(job->stream);
    auto *data = static_cast<uint4 *>(memory);
    size_t count = (bytes_read + bytes_written) / sizeof *data;
    size_t half = count / 2 / 32 * 32; /* so that the destination starts on a sector */
    if (!half)
        empty_kernel<<<1, PROBE_THREADS, 0, stream>>>();
    else if (which == COPY_KERNEL)
        copy<<<blocks_for(half), BLOCK, 0, stream>>>(data + half, data, half);
    else if (which == READ_KERNEL)
        read<<<blocks_for((count + READS - 1) / READS), BLOCK, 0, stream>>>(data, count);
    else
        cudaMemcpyAsync(data + half, data, half * sizeof *data, cudaMemcpyDeviceToDevice, stream);
    return cuda_status(job->host, cudaGetLastError(), "launching");
}
