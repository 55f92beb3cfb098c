/* A bare product of one floating dtype at any strides, without the tensor cores. A block makes 64
 * tokens by 64 columns, from slices of x and of the weight in shared memory. */
#include "floats.cuh"
#include "kernel_args.h"

namespace {

constexpr int SLICE = 16; /* along K */
constexpr int SIDE = 16;  /* of the square of threads */
constexpr int OWN = GENERAL_TILE / SIDE;
static_assert(SIDE * SIDE == GENERAL_THREADS && SLICE == SIDE);

template <class T>
__global__ void __launch_bounds__(GENERAL_THREADS)
    product(const __grid_constant__ general_args args) {
    using Real = RealFor<T>;
    __shared__ Real xs[GENERAL_TILE][SLICE + 1], weights[GENERAL_TILE][SLICE + 1];
    const row_batch &batch = args.batch;
    const int down = threadIdx.x / SIDE;
    const int across = threadIdx.x % SIDE;
    const int64_t blocks_across = (args.rows + GENERAL_TILE - 1) / GENERAL_TILE;
    const int64_t first_token = blockIdx.x / blocks_across * GENERAL_TILE + down;
    const int64_t first_row = blockIdx.x % blocks_across * GENERAL_TILE;
    const char *x_rows[OWN], *weight_rows[OWN];
    char *out_rows[OWN];
    EACH (i, OWN) { /* rows past the end repeat the last one */
        const auto starts = row_starts(batch, min(first_token + i * SIDE, batch.rows - 1));
        x_rows[i] = starts.at[GENERAL_X];
        out_rows[i] = starts.at[GENERAL_OUT];
        weight_rows[i] =
            args.weight + min(first_row + down + i * SIDE, args.rows - 1) * args.row_stride;
    }
    await_previous_kernel();

    Real sums[OWN][OWN] = {};
    for (int64_t k = across; k - across < args.depth; k += SLICE) {
        EACH (i, OWN) {
            const bool inside = k < args.depth;
            xs[down + i * SIDE][across] =
                inside ? number_at<T>(x_rows[i] + k * batch.column_strides[GENERAL_X]) : 0;
            weights[down + i * SIDE][across] =
                inside ? number_at<T>(weight_rows[i] + k * args.column_stride) : 0;
        }
        __syncthreads();
        EACH (i, OWN)
            EACH (j, OWN) { /* a slice is summed apart, which keeps a long sum's error down */
                Real slice = 0;
                EACH (step, SLICE)
                    slice += xs[down + i * SIDE][step] * weights[across + j * SIDE][step];
                sums[i][j] += slice;
            }
        __syncthreads();
    }
    EACH (i, OWN)
        EACH (j, OWN) {
            const int64_t column = first_row + across + j * SIDE;
            if (first_token + i * SIDE < batch.rows && column < args.rows)
                store_at(out_rows[i] + column * batch.column_strides[GENERAL_OUT],
                         static_cast<T>(sums[i][j]));
        }
}

} // namespace

const void *general_product_kernel(opdock_type type) {
    return with_float_type(type, [](auto element) {
        return reinterpret_cast<const void *>(&product<decltype(element)>);
    });
}
