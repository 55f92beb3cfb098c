/* The sets of kernels that an op chooses among. */
#pragma once

#include "boxed.cuh"
#include "tiled.cuh"

/* The kernels that read any stored types as `Values`. */
template <class Op, class... Values> kernels general_kernels() {
    constexpr int PACKS = 4;
    return {{},
            {},
            {},
            kernel_of<row_args32, Op, 1, PACKS, Any<Values>...>(),
            kernel_of<row_args64, Op, 1, PACKS, Any<Values>...>()};
}

/* Puts the kernels with these readers in place of general ones. */
template <class Op, class... In> kernels specialised(kernels general) {
    constexpr int WIDEST = std::max({sizeof(typename Op::Out), In::width...});
    general.packed = kernel_of<row_args32, Op, 16 / WIDEST, Op::PACKS, In...>();
    general.tiled = tiled_kernel<Op, READ_WIDE, In...>();
    general.boxed = boxed_kernel<Op, typename In::Element...>();
    general.strided = kernel_of < row_args32, Op, 1, WIDEST < 8 ? 8 : 4, In... > ();
    return general;
}

/* The kernels that walk rows, for an op that has no others. */
template <class Op, class... In> kernels row_kernels() {
    constexpr int WIDEST = std::max({sizeof(typename Op::Out), In::width...});
    return {kernel_of<row_args32, Op, 16 / WIDEST, Op::PACKS, In...>(),
            {},
            {},
            kernel_of<row_args32, Op, 1, 4, In...>(),
            kernel_of<row_args64, Op, 1, 1, In...>()};
}

template <class Op> kernels unary_kernels() {
    using In = Typed<typename Op::In>;
    return specialised<Op, In>({{}, {}, {}, {}, kernel_of<row_args64, Op, 1, 4, In>()});
}
