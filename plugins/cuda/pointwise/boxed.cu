/* The instances of the boxed kernel. */
#include "boxed.cuh"
#include "cast.cuh"

kernel boxed_kernel(const opdock_pointwise *plan, int32_t size) {
    if (plan->stored[0] != plan->stored[1])
        return with_cast(plan, [](auto op) { return boxed_kernel_of<decltype(op)>(); });
    if (size == VECTOR)
        return boxed_kernel_of<Copy<uint4>>();
    return with_word(size, [](auto word) { return boxed_kernel_of<Copy<decltype(word)>>(); });
}
