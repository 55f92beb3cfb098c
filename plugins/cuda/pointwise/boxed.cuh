/* The kernel for copies of any sizes and alignment: see opdock/sdk/box.h.
 *
 * A block takes a box. It loads the source's runs straight into one stage, as the aligned vectors
 * that hold them; turns and casts the elements into the other stage; and stores that as aligned
 * vectors too. Only the ends of the output's runs go in narrower pieces. */
#pragma once

#include "kernel.cuh"

constexpr int VECTOR = sizeof(uint4);

/* Of a box: the lowest address of each side's first run, and which ends of its runs are seams. */
struct Corner {
    char *at[OPDOCK_BOX_SIDES];
    bool first, last;
};

DEVICE int late_by(const char *address) {
    return static_cast<int>(reinterpret_cast<uintptr_t>(address) % VECTOR);
}

DEVICE Corner find_corner(const box_work &all, uint32_t box) {
    Corner corner = {{all.work.at[0], all.work.at[1]}, true, true};
#pragma unroll 1
    for (int i = 0; i < all.work.ndim; i++) {
        const box_axis &axis = all.axes[i];
        const uint32_t index = take_digit(box, axis.boxes);
        const bool last = index == axis.boxes.length - 1;
        const int64_t place = last ? axis.last : int64_t{index} * axis.step;
        corner.at[0] += place * axis.stride[0];
        corner.at[1] += place * axis.stride[1];
        if (i == all.seam_axis) {
            corner.first = index == 0;
            corner.last = last;
        }
    }
    return corner;
}

/* The first few digits are unrolled, so that their numbers are operands and need no loads. */
template <class Offset>
DEVICE void walk_to(const box_walk &walk, uint32_t index, int32_t &in_stage, Offset &other) {
    constexpr uint32_t UNROLLED = 3;
    auto take = [&](const box_digit &digit) {
        const uint32_t rest = __umulhi(index, digit.multiplier);
        const uint32_t place = index - rest * digit.length;
        in_stage += place * digit.stage_stride;
        other += place * static_cast<Offset>(digit.stride);
        index = rest;
    };
#pragma unroll
    for (uint32_t i = 0; i < UNROLLED; i++) {
        take(walk.digit[i]);
        if (i + 1 == walk.digits)
            return;
    }
#pragma unroll 1
    for (uint32_t i = UNROLLED; i < walk.digits; i++)
        take(walk.digit[i]);
}

/* A vector of a run. */
struct Slot {
    char *memory;
    int32_t stage;
    int32_t start; /* of the run, in bytes from the vector's */
};

DEVICE Slot find_slot(const box_side &side, char *corner, uint32_t index) {
    const uint32_t run = __umulhi(2 * index, side.multiplier);
    int32_t stage = side.origin + late_by(corner);
    int64_t memory = reinterpret_cast<int64_t>(corner);
    walk_to(side.walk, run, stage, memory);
    const int32_t start = (stage & (VECTOR - 1)) - (index - run * side.vectors) * VECTOR;
    return {reinterpret_cast<char *>(memory - start), stage - start, start};
}

/* Nothing past a run's end is read. What lies before it in its vector is of the same allocation. */
DEVICE void load_box(const box_work &all, const Corner &corner, char *shared) {
    const box_side &side = all.sides[OPDOCK_BOX_SOURCE];
    const auto base = static_cast<uint32_t>(__cvta_generic_to_shared(shared));
#pragma unroll 1
    for (uint32_t index = threadIdx.x; index < side.walk.count; index += blockDim.x) {
        const Slot slot = find_slot(side, corner.at[OPDOCK_BOX_SOURCE], index);
        const int32_t bytes = min(slot.start + side.run_bytes, VECTOR);
        if (bytes > 0) {
            if (all.hint == 1)
                asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(
                                 base + slot.stage),
                             "l"(slot.memory), "r"(bytes)
                             : "memory");
            else if (all.hint == 2)
                asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(
                                 base + slot.stage),
                             "l"(slot.memory), "r"(bytes)
                             : "memory");
            else
                asm volatile(
                    "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(base + slot.stage),
                    "l"(slot.memory), "r"(bytes)
                    : "memory");
        }
    }
}

template <class Op, int BATCH>
DEVICE void turn_box(const box_work &all, const Corner &corner, char *shared) {
    using In = typename Op::In;
    using Out = typename Op::Out;
    const box_side &source = all.sides[OPDOCK_BOX_SOURCE];
#pragma unroll 1
    for (uint32_t item = threadIdx.x; item < all.turn.count; item += blockDim.x) {
        int32_t from = source.origin + source.lead + late_by(corner.at[OPDOCK_BOX_SOURCE]);
        int32_t to = all.sides[OPDOCK_BOX_OUT].origin + late_by(corner.at[OPDOCK_BOX_OUT]);
        walk_to(all.turn, item, from, to);
        const uint32_t batch = item < all.full_items ? all.batch : all.short_batch;
        Pack<In, BATCH> elements = {};
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (i < batch)
                elements.at[i] = *reinterpret_cast<const In *>(
                    shared + from + all.batch_offsets[i][OPDOCK_BOX_SOURCE]);
        const Pack<Out, BATCH> results = Op::apply(all.work, elements);
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (i < batch)
                *reinterpret_cast<Out *>(shared + to + all.batch_offsets[i][OPDOCK_BOX_OUT]) =
                    results.at[i];
    }
}

template <int BYTES> DEVICE void store_piece(char *to, const char *from, int32_t at) {
    using Piece = Bits<BYTES>;
    __builtin_assume(__isGlobal(to));
    *reinterpret_cast<Piece *>(to + at) = *reinterpret_cast<const Piece *>(from + at);
}

/* Stores bytes `at` to `end` of a vector, in aligned pieces that grow and then shrink. */
template <int BYTES> DEVICE void store_part(char *to, const char *from, int32_t &at, int32_t end) {
    if constexpr (BYTES < VECTOR) {
        if ((at & BYTES) && at + BYTES <= end) {
            store_piece<BYTES>(to, from, at);
            at += BYTES;
        }
        store_part<2 * BYTES>(to, from, at, end);
        if (at + BYTES <= end) {
            store_piece<BYTES>(to, from, at);
            at += BYTES;
        }
    }
}

template <int SIZE> DEVICE void store_box(const box_work &all, const Corner &corner, char *shared) {
    const box_side &side = all.sides[OPDOCK_BOX_OUT];
    const int32_t first_mask = corner.first ? 0 : all.seam - 1;
    const int32_t last_mask = corner.last ? 0 : all.seam - 1;
    const int32_t bytes = corner.last ? side.run_bytes : all.step_bytes;
#pragma unroll 1
    for (uint32_t index = threadIdx.x; index < side.walk.count; index += blockDim.x) {
        const Slot slot = find_slot(side, corner.at[OPDOCK_BOX_OUT], index);
        const auto run =
            static_cast<uint32_t>(reinterpret_cast<uintptr_t>(slot.memory)) + slot.start;
        int32_t at = max(slot.start + static_cast<int32_t>(-run & first_mask), 0);
        const int32_t end =
            min(slot.start + bytes + static_cast<int32_t>(-(run + bytes) & last_mask), VECTOR);
        if (end - at == VECTOR)
            store_piece<VECTOR>(slot.memory, shared + slot.stage, 0);
        else if (at < end)
            store_part<SIZE>(slot.memory, shared + slot.stage, at, end);
    }
}

template <class Op, int BATCH>
__global__ void __launch_bounds__(MAX_BLOCK) boxed(const __grid_constant__ box_work all) {
    extern __shared__ uint4 stages[];
    char *shared = reinterpret_cast<char *>(stages);
    uint32_t box = blockIdx.x;
    Corner next = find_corner(all, box);
    await_previous_kernel();
    load_box(all, next, shared);
    do {
        const Corner corner = next;
        asm volatile("cp.async.wait_all;" ::: "memory");
        __syncthreads();
        turn_box<Op, BATCH>(all, corner, shared);
        __syncthreads();
        box += gridDim.x;
        if (box < all.boxes) {
            next = find_corner(all, box);
            load_box(all, next, shared);
        }
        store_box<sizeof(typename Op::Out)>(all, corner, shared);
    } while (box < all.boxes);
}

template <class Op> kernel boxed_kernel_of() {
    constexpr int WIDEST = std::max(sizeof(typename Op::In), sizeof(typename Op::Out));
    constexpr int BATCH = std::min(OPDOCK_BOX_BATCH, 4 * VECTOR / WIDEST);
    return {reinterpret_cast<const void *>(&boxed<Op, BATCH>), 1, BATCH};
}
