/* copy between equal dtypes: only the size of an element matters. */
#include "cast.cuh"
#include "choice.cuh"

kernels copy_kernels(const opdock_pointwise *plan) {
    const bool has_fp8 = opdock_is_fp8(plan->stored[0]) || opdock_is_fp8(plan->stored[1]);
    if (plan->stored[0] != plan->stored[1])
        return has_fp8 ? fp8_cast_kernels(plan) : cast_kernels(plan);
    return with_word(opdock_type_size(plan->stored[0]),
                     [](auto word) { return unary_kernels<Copy<decltype(word)>>(); });
}

kernel tiled_copy_kernel(int size, tile_read read) {
    return with_word(size, [read](auto word) {
        using Word = decltype(word);
        return read == READ_STRAIGHT ? tiled_kernel<Copy<Word>, READ_STRAIGHT, Typed<Word>>()
                                     : tiled_kernel<Copy<Word>, READ_EXCHANGED, Typed<Word>>();
    });
}

kernel boxed_copy_kernel(int size) {
    auto of = [](auto word) { return boxed_kernel<Copy<decltype(word)>, decltype(word)>(); };
    return size == sizeof(uint4) ? of(uint4()) : with_word(size, of);
}
