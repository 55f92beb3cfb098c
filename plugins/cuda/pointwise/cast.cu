/* copy between different dtypes: a set of kernels for each pair of sizes. */
#include "cast.cuh"
#include "choice.cuh"

kernels cast_kernels(const opdock_pointwise *plan) {
    return with_cast(plan, [](auto op) { return unary_kernels<decltype(op)>(); });
}
