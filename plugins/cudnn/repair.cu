/* cuDNN divides its sums last, so they overflow on the largest V, and it multiplies a hidden key's
 * V by 0, which spreads a NaN. The op allows neither.
 *
 * So each thread reads 8 features of the output. Where those are not all finite, its warp computes
 * them again in f64: each lane takes every 32nd key, and then the lanes are merged. */
#include "repair.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace {

constexpr int CHUNK = 8, THREADS = 256;

struct Call {
    opdock_attention_plan plan;
    const char *q, *k, *v;
    char *out;
    uint32_t chunks; /* in the output */
};

template <class T> struct alignas(16) Chunk { T at[CHUNK]; };

struct Place {
    uint32_t chunk, query, head, batch;

    __device__ Place(const opdock_attention_plan &plan, uint32_t index) {
        const auto take = [&](int64_t size) {
            const uint32_t digit = index % static_cast<uint32_t>(size);
            index /= static_cast<uint32_t>(size);
            return digit;
        };
        chunk = take(plan.value_depth / CHUNK);
        query = take(plan.queries);
        head = take(plan.key_heads * plan.group);
        batch = index;
    }

    __device__ int64_t row(const opdock_heads &of) const {
        return batch * of.batch + head * of.head + query * of.row;
    }
};

template <class Join> __device__ double across_warp(double own, Join join) {
    for (int distance = 1; distance < 32; distance *= 2)
        own = join(own, __shfl_xor_sync(~0U, own, distance));
    return own;
}

__device__ double weight_of(double score, double row_max) {
    return exp(score - (row_max == -INFINITY ? 0 : row_max));
}

template <class T> __device__ double dot(const T *q, const T *k, int64_t depth) {
    double sum = 0;
    for (int64_t d = 0; d < depth; d++)
        sum += double{static_cast<float>(q[d])} * static_cast<float>(k[d]);
    return sum;
}

template <class T> __device__ void recompute(const Call &call, Place place) {
    const opdock_attention_plan &plan = call.plan;
    const auto key_row = [&](const char *tensor, const opdock_heads &of, int64_t key) {
        return reinterpret_cast<const T *>(tensor + place.batch * of.batch +
                                           place.head / plan.group * of.head + key * of.row);
    };
    const auto *q = reinterpret_cast<const T *>(call.q + place.row(plan.q));
    double row_max = -INFINITY, total = 0, sums[CHUNK] = {};
    for (int64_t key = threadIdx.x % 32;
         key < opdock_seen_keys(&plan, plan.keys, place.query) && !isnan(total); key += 32) {
        const double score = dot(q, key_row(call.k, plan.k, key), plan.depth) * plan.scale;
        const double top = fmax(row_max, score);
        const double kept = weight_of(row_max, top), weight = weight_of(score, top);
        const T *v = key_row(call.v, plan.v, key) + place.chunk * CHUNK;
        row_max = top;
        total = total * kept + weight;
        for (int i = 0; i < CHUNK; i++)
            sums[i] = sums[i] * kept + (weight == 0 ? 0 : weight * static_cast<float>(v[i]));
    }
    const auto add = [](double a, double b) { return a + b; };
    const double kept =
        weight_of(row_max, across_warp(row_max, [](double a, double b) { return fmax(a, b); }));
    const double whole = across_warp(total * kept, add);
    Chunk<T> results;
    for (int i = 0; i < CHUNK; i++)
        results.at[i] = static_cast<T>(whole == 0 ? 0 : across_warp(sums[i] * kept, add) / whole);
    if (threadIdx.x % 32 == 0)
        reinterpret_cast<Chunk<T> *>(call.out + place.row(plan.out))[place.chunk] = results;
}

template <class T> __global__ void __launch_bounds__(THREADS, 6) repair(const Call call) {
    const uint32_t index = blockIdx.x * THREADS + threadIdx.x;
    bool finite = true;
    if (index < call.chunks) {
        const Place place(call.plan, index);
        const Chunk<T> results =
            reinterpret_cast<const Chunk<T> *>(call.out + place.row(call.plan.out))[place.chunk];
        for (const T result : results.at)
            finite &= isfinite(static_cast<float>(result));
    }
    for (uint32_t left = __ballot_sync(~0U, !finite); left; left &= left - 1)
        recompute<T>(call, Place(call.plan, index / 32 * 32 + __ffs(left) - 1));
}

} // namespace

bool repair_loads() {
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, repair<__half>) == cudaSuccess;
}

cudaError_t launch_repair(const opdock_attention_plan *plan, cudaStream_t stream) {
    Call call = {*plan,
                 plan->q.arg->first,
                 plan->k.arg->first,
                 plan->v.arg->first,
                 plan->out.arg->first,
                 static_cast<uint32_t>(plan->out.arg->count / CHUNK)};
    void *arguments[] = {&call};
    return cudaLaunchKernel(plan->type == OPDOCK_F16 ? repair<__half> : repair<__nv_bfloat16>,
                            (call.chunks + THREADS - 1) / THREADS, THREADS, arguments, 0, stream);
}
