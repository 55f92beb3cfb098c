/* The pointwise kernel that walks rows.
 *
 * A team of up to 32 threads takes a span of a row. Each thread finds its row once, by
 * multiplication, and then takes a few packs that lie a team's width apart, so each access of a
 * warp is contiguous. A pack is 16 bytes of the widest operand where the layout allows, and else
 * one element. Nothing passes through shared memory. */
#pragma once

#include "elements.cuh"

#include <algorithm>
#include <utility>

/* Returns the remainder, and leaves the quotient in `index`. */
DEVICE uint32_t take_digit(uint32_t &index, const opdock_divisor &by) {
    const uint32_t whole = index;
    index = (__umulhi(whole, by.multiplier) + whole) >> by.shift;
    return whole - index * by.length;
}

DEVICE uint32_t take_digit(uint32_t &index, const axis32 &axis) {
    return take_digit(index, axis.by);
}

DEVICE uint64_t take_digit(uint64_t &index, const opdock_axis &axis) {
    const uint64_t whole = index;
    index = whole / axis.length;
    return whole - index * axis.length;
}

/* Signed, so that a 32-bit index and stride make one widening multiply-add. */
template <int OPERANDS, class Index, class Axis>
DEVICE void step_along(char *(&at)[OPERANDS], Index index, const Axis &axis) {
#pragma unroll
    for (int i = 0; i < OPERANDS; i++)
        at[i] +=
            static_cast<int64_t>(static_cast<std::make_signed_t<Index>>(index)) * axis.stride[i];
}

/* Moves to the start of the team's row, and returns which span of it the team has. */
template <int OPERANDS, class Index, class Args>
DEVICE Index find_row(char *(&at)[OPERANDS], Index team, const Args &all) {
    if (all.common.ndim == 1)
        return team;
    const Index span = take_digit(team, all.axes[0]);
    int axis = 1;
#pragma unroll 1
    for (; axis < all.common.ndim - 1; axis++)
        step_along(at, take_digit(team, all.axes[axis]), all.axes[axis]);
    step_along(at, team, all.axes[axis]);
    return span;
}

/* `Op::apply` maps packs of values to a pack of `Op::Out`, whatever their length. `Op::PACKS` is
 * how many 16-byte packs a thread takes: the fewer are in flight, the better the memory's pages are
 * used, until a block's start and end no longer hide behind them. */
template <class Op, int PACK, int PACKS, class... Loaded>
DEVICE void finish(const pointwise_args &common, Place out, const Loaded &...inputs) {
    using Out = Pack<typename Op::Out, PACK>;
    const auto results = Op::apply(common, inputs.values()...);
#pragma unroll
    for (int p = 0; p < PACKS; p++) {
        Out pack;
#pragma unroll
        for (int i = 0; i < PACK; i++)
            pack.at[i] = results.at[p * PACK + i];
        if (p == 0 || p < out.valid)
            *reinterpret_cast<Out *>(out.at + p * out.step) = pack;
    }
}

template <class Op, int PACK, int PACKS, class... In, size_t... I>
DEVICE void compute(const pointwise_args &common, const Place *places, std::index_sequence<I...>) {
    finish<Op, PACK, PACKS>(
        common, places[0],
        typename In::template Loaded<PACK, PACKS>(common, I + 1, places[I + 1])...);
}

template <class Args, class Op, int PACK, int PACKS, class... In>
__global__ void __launch_bounds__(MAX_BLOCK) pointwise(const __grid_constant__ Args all) {
    using Index = decltype(all.threads);
    constexpr int OPERANDS = 1 + sizeof...(In);
    constexpr auto inputs = std::index_sequence_for<In...>();
    const pointwise_args &common = all.common;
    const Index thread = Index{blockIdx.x} * blockDim.x + threadIdx.x;
    Place places[OPERANDS];
    admit_next_kernel();

    if (thread >= all.threads) {
        if constexpr (PACK > 1) { /* the threads after the last take the tail, an element each */
            if (thread - all.threads >= common.tail)
                return;
            int64_t element = int64_t{all.row_packs} * PACK + (thread - all.threads);
#pragma unroll
            for (int i = 0; i < OPERANDS; i++)
                places[i] = {common.at[i] + element * (all.axes[0].stride[i] / PACK),
                             all.axes[0].stride[i], 1};
            await_previous_kernel();
            compute<Op, 1, 1, In...>(common, places, inputs);
        }
        return;
    }

    char *at[OPERANDS];
#pragma unroll
    for (int i = 0; i < OPERANDS; i++)
        at[i] = common.at[i];
    const uint32_t team_size = 1U << common.team_log2;
    const Index span = find_row(at, static_cast<Index>(thread >> common.team_log2), all);
    const Index column = span * team_size * PACKS + (thread & (team_size - 1));
    if (column >= all.row_packs)
        return;
    step_along(at, column, all.axes[0]);
    const Index later = (all.row_packs - 1 - column) >> common.team_log2;
#pragma unroll
    for (int i = 0; i < OPERANDS; i++)
        places[i] = {at[i], int64_t{all.axes[0].stride[i]} * team_size,
                     later < PACKS ? static_cast<int>(later) + 1 : PACKS};
    await_previous_kernel();
    compute<Op, PACK, PACKS, In...>(common, places, inputs);
}

template <class Args, class Op, int PACK, int PACKS, class... In> kernel kernel_of() {
    return {reinterpret_cast<const void *>(&pointwise<Args, Op, PACK, PACKS, In...>), PACK, PACKS};
}
