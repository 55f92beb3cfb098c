/* Index arithmetic for the boxed kernel.
 *
 * That arithmetic would limit the kernel's throughput, so a thread splits an index into digits only
 * once for a whole batch. The batch's offsets are the same in every thread, and cost no instruction
 * in an access to shared memory. */
#pragma once

#include "kernel.cuh"

template <int SIDES> struct BoxArgs {
    box_args box;
    box_side sides[SIDES];
};

/* Calls step(i) for each i below `count`, and for 0 in any case. The first few are unrolled, so
 * that their numbers are operands and need no loads. */
template <class Step> DEVICE void for_each_digit(uint32_t count, Step step) {
    constexpr uint32_t UNROLLED = 4;
#pragma unroll
    for (uint32_t i = 0; i < UNROLLED; i++) {
        step(i);
        if (i + 1 >= count)
            return;
    }
#pragma unroll 1
    for (uint32_t i = UNROLLED; i < count; i++)
        step(i);
}

/* Calls step(i, digit i of the item). */
template <class Step> DEVICE void take_apart(const box_walk &walk, uint32_t item, Step step) {
    for_each_digit(walk.digits, [&](int i) {
        const uint32_t rest = __umulhi(item, walk.digit[i].multiplier);
        step(i, item - rest * walk.digit[i].length);
        item = rest;
    });
}

/* The position of this block's box: the lowest address of each side's first run, and which ends of
 * the output's runs are edges. */
template <int SIDES> struct Corner {
    uint64_t at[SIDES];
    bool first = true, last = true;

    DEVICE explicit Corner(const BoxArgs<SIDES> &all) {
        uint32_t box = blockIdx.x;
#pragma unroll
        for (int side = 0; side < SIDES; side++)
            at[side] = reinterpret_cast<uint64_t>(all.box.common.at[side]);
        for_each_digit(all.box.common.ndim, [&](int i) {
            const opdock_box_grid_axis &axis = all.box.axes[i];
            const uint32_t index = take_digit(box, axis.boxes);
            const bool ends = index == axis.boxes.length - 1;
            const uint64_t place = uint64_t{index} * axis.step - (ends ? axis.back : 0U);
#pragma unroll
            for (int side = 0; side < SIDES; side++)
                at[side] += place * all.sides[side].grid_strides[i];
            if (i == all.box.seam_axis) {
                first = index == 0;
                last = ends;
            }
        });
    }
};

/* A byte of a run: its two addresses, and how far into the run it is. */
struct Spot {
    uint32_t stage;
    int32_t run;
    uint64_t memory;

    DEVICE Spot operator+(const run_offset &offset) const {
        return {stage + offset.stage, run + offset.run, memory + offset.memory};
    }
};

/* Calls move(spot, own) for a whole batch, of which some may not be this thread's own. A predicate
 * costs less than a branch. */
template <class Move> DEVICE void walk_runs(const box_runs &runs, Spot start, Move move) {
#pragma unroll 1
    for (uint32_t item = threadIdx.x; item < runs.walk.items; item += blockDim.x) {
        Spot spot = start;
        take_apart(runs.walk, item, [&](int i, uint32_t digit) {
            spot.stage += digit * runs.strides[i].stage;
            spot.run += i == 0 ? digit * runs.strides[0].run : 0;
            spot.memory += digit * runs.strides[i].memory;
        });
#pragma unroll
        for (uint32_t i = 0; i < BOX_VECTORS; i++)
            move(i ? spot + runs.offsets[i] : spot, !i || item >= runs.first_items[i]);
    }
}
