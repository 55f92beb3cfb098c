/* The kernel for copies of any sizes and alignment: see opdock/sdk/box.h.
 *
 * A block takes a box. It loads the source's runs straight into shared memory, as the aligned
 * vectors that hold them; turns and casts the elements; and stores whole sectors as vectors.
 *
 * Index arithmetic would bound it. So a thread takes a number apart only once for a whole batch,
 * whose offsets are the same in every thread and cost no instruction in a shared access. */
#pragma once

#include "kernel.cuh"

constexpr int VECTOR = sizeof(uint4);
constexpr uint64_t IN_VECTOR = VECTOR - 1;

/* Of a box: the lowest address of each side's first run, and which ends of its runs are edges. */
struct Corner {
    uint64_t at[OPDOCK_BOX_SIDES];
    bool first, last;
};

/* As an opdock_box_offset, but of addresses. */
struct Spot {
    uint32_t stage;
    int32_t run;
    uint64_t other;

    DEVICE Spot operator+(const opdock_box_offset &offset) const {
        return {stage + offset.stage, run + offset.run, other + offset.other};
    }
};

template <class T> DEVICE T &in_stage(uint32_t address) {
    return *static_cast<T *>(__cvta_shared_to_generic(address));
}

template <class T> DEVICE T &in_memory(uint64_t address) {
    return *static_cast<T *>(__cvta_global_to_generic(address));
}

/* Calls step(i) for each i below `count`, which is at least 1. The first few are unrolled, so that
 * their numbers are operands and need no loads. */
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

DEVICE Corner find_corner(const box_work &all) {
    Corner corner = {{reinterpret_cast<uint64_t>(all.work.at[0]),
                      reinterpret_cast<uint64_t>(all.work.at[1])},
                     true,
                     true};
    uint32_t box = blockIdx.x;
    for_each_digit(all.work.ndim, [&](int i) {
        const box_axis &axis = all.axes[i];
        const uint32_t index = take_digit(box, axis.boxes);
        const bool last = index == axis.boxes.length - 1;
        const uint64_t place = uint64_t{index} * axis.step - (last ? axis.back : 0U);
        corner.at[0] += place * axis.stride[0];
        corner.at[1] += place * axis.stride[1];
        if (i == all.seam_axis) {
            corner.first = index == 0;
            corner.last = last;
        }
    });
    return corner;
}

DEVICE Spot walk_to(const box_walk &walk, uint32_t item, Spot spot) {
    for_each_digit(walk.digits, [&](int i) {
        const box_digit &digit = walk.digit[i];
        const uint32_t rest = __umulhi(item, digit.multiplier);
        const uint32_t index = item - rest * digit.length;
        spot.stage += index * digit.stage;
        spot.run += i == 0 ? index * digit.run : 0;
        spot.other += index * digit.other;
        item = rest;
    });
    return spot;
}

template <class Move> DEVICE void walk_runs(const box_runs &runs, Spot start, Move move) {
#pragma unroll 1
    for (uint32_t item = threadIdx.x; item < runs.walk.items; item += blockDim.x) {
        const Spot spot = walk_to(runs.walk, item, start);
#pragma unroll
        for (uint32_t i = 0; i < BOX_VECTORS; i++)
            move(i ? spot + runs.offsets[i] : spot);
    }
}

/* What lies before the source in its first vector is of the same allocation, but that may end
 * within the last one. Through L1, a sector that two vectors share is fetched once. */
template <bool CAREFUL> DEVICE void load_box(const box_work &all, Spot start) {
    walk_runs(all.load, start, [&](Spot spot) {
        const int32_t late = spot.stage % VECTOR;
        const int32_t bytes = all.load.run_bytes - spot.run + late;
        const uint32_t to = spot.stage - late;
        const uint64_t from = spot.other & ~IN_VECTOR;
        if constexpr (CAREFUL)
            asm volatile("{.reg .pred p; setp.gt.s32 p, %2, 0;"
                         "@p cp.async.ca.shared.global [%0], [%1], 16, %2;}" ::"r"(to),
                         "l"(from), "r"(min(bytes, VECTOR))
                         : "memory");
        else
            asm volatile("{.reg .pred p; setp.gt.s32 p, %2, 0;"
                         "@p cp.async.ca.shared.global.L2::256B [%0], [%1], 16;}" ::"r"(to),
                         "l"(from), "r"(bytes)
                         : "memory");
    });
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* Elements kept in as few registers as hold them, which lets more blocks run at once. */
template <class T, int N, bool NARROW = (sizeof(T) < 4 && N * sizeof(T) >= 4)> struct Kept {
    Pack<T, N> elements;

    DEVICE void set(const Pack<T, N> &all) {
        elements = all;
    }
    DEVICE T at(int i) const {
        return elements.at[i];
    }
};

template <class T, int N> struct Kept<T, N, true> {
    static constexpr int EACH = 4 / sizeof(T);
    uint32_t words[N / EACH];

    DEVICE void set(const Pack<T, N> &all) {
#pragma unroll
        for (int i = 0; i < N; i += EACH) {
            auto half = [&](int first) -> uint32_t {
                if constexpr (EACH == 2)
                    return all.at[first];
                else
                    return __byte_perm(all.at[first], all.at[first + 1], 0x40);
            };
            words[i / EACH] = __byte_perm(half(i), half(i + EACH / 2), 0x5410);
        }
    }
    DEVICE T at(int i) const {
        return words[i / EACH] >> 8 * sizeof(T) * (i % EACH);
    }
};

/* A batch goes in quarters. The offsets past its end are 0, and spare threads repeat an item. */
template <class Op, int BATCH> DEVICE void turn_box(const box_work &all, Spot start) {
    using In = typename Op::In;
    using Out = typename Op::Out;
    constexpr int PARTS = 4;
    constexpr int PART = BATCH / PARTS;
    const Spot spot = walk_to(all.turn, min(threadIdx.x, all.turn.items - 1), start);
    const auto to = static_cast<uint32_t>(spot.other);
    Kept<Out, PART> results[PARTS];
    __syncthreads();
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        const int32_t *offsets = all.turn_offsets[OPDOCK_BOX_SOURCE] + part * PART;
        Pack<In, PART> elements;
#pragma unroll
        for (int i = 0; i < PART; i++)
            elements.at[i] = in_stage<In>(spot.stage + offsets[i]);
        results[part].set(Op::apply(all.work, elements));
        if ((part + 1) * PART >= all.turn.batch)
            break;
    }
    __syncthreads();
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        const int32_t *offsets = all.turn_offsets[OPDOCK_BOX_OUT] + part * PART;
#pragma unroll
        for (int i = 0; i < PART; i++)
            in_stage<Out>(to + offsets[i]) = results[part].at(i);
        if ((part + 1) * PART >= all.turn.batch)
            break;
    }
    __syncthreads();
}

/* Where the spot's sector starts, in bytes from the run's start. */
DEVICE int32_t sector_of(const Spot &spot) {
    return spot.run - static_cast<int32_t>(spot.other % SECTOR_BYTES);
}

template <class Out> DEVICE void store_box(const box_work &all, const Corner &corner, Spot start) {
    const int32_t bytes = all.store.run_bytes;
    const int32_t sectors_end = corner.last ? max(bytes - SECTOR_BYTES + 1, 0) : all.step_bytes;
    walk_runs(all.store, start, [&](Spot spot) {
        if (static_cast<uint32_t>(sector_of(spot)) < static_cast<uint32_t>(sectors_end))
            in_memory<uint4>(spot.other & ~IN_VECTOR) = in_stage<uint4>(spot.stage & ~IN_VECTOR);
    });
    if (!corner.first && !corner.last)
        return;
    walk_runs(all.edges, start, [&](Spot place) {
        const bool head = place.run < SECTOR_BYTES;
        const int32_t shift = head ? 0 : bytes - 2 * SECTOR_BYTES;
        const Spot spot = place + opdock_box_offset{shift, shift, shift};
        if (spot.run < bytes && (head ? corner.first && sector_of(spot) < 0
                                      : corner.last && sector_of(spot) >= sectors_end))
            in_memory<Out>(spot.other) = in_stage<Out>(spot.stage);
    });
}

template <class Op, int BATCH>
__global__ void __launch_bounds__(MAX_BOX_BLOCK, 2) boxed(const __grid_constant__ box_work all) {
    extern __shared__ uint4 stages[];
    const auto stage = static_cast<uint32_t>(__cvta_generic_to_shared(stages));
    const Corner corner = find_corner(all);
    const uint64_t from = corner.at[OPDOCK_BOX_SOURCE];
    const uint64_t to = corner.at[OPDOCK_BOX_OUT];
    const Spot source = {stage + static_cast<uint32_t>(from) % VECTOR, 0, from};
    const Spot out = {stage + static_cast<uint32_t>(to) % VECTOR, 0, to};
    await_previous_kernel();
    if (from >= all.careful_from)
        load_box<true>(all, source);
    else
        load_box<false>(all, source);
    turn_box<Op, BATCH>(all, {source.stage + all.lead, 0, out.stage});
    store_box<typename Op::Out>(all, corner, out);
}

template <class Op> kernel boxed_kernel_of() {
    constexpr int BATCH = 4 * VECTOR / std::max(sizeof(typename Op::In), sizeof(typename Op::Out));
    static_assert(BATCH <= OPDOCK_BOX_BATCH);
    return {reinterpret_cast<const void *>(&boxed<Op, BATCH>), 1, BATCH};
}
