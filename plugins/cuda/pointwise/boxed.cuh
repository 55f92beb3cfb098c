/* The kernel for any sizes and alignment: see opdock/sdk/box.h.
 *
 * A block takes a box. It loads the inputs' runs straight into shared memory, as the aligned
 * vectors that hold them; applies the op in the turn; and stores whole sectors as vectors. */
#pragma once

#include "box_walk.cuh"

constexpr int VECTOR = sizeof(uint4);
constexpr uint64_t IN_VECTOR = VECTOR - 1;

template <class T> DEVICE T &in_stage(uint32_t address) {
    return *static_cast<T *>(__cvta_shared_to_generic(address));
}

template <class T> DEVICE T &in_memory(uint64_t address) {
    return *static_cast<T *>(__cvta_global_to_generic(address));
}

/* The bytes before a tensor in its first vector belong to the same allocation, but the allocation
 * may end within the last vector, so CAREFUL loads stop at the run's end. Loads go through L1, so a
 * sector that two vectors share is fetched once. */
template <bool CAREFUL> DEVICE void load_runs(const box_side &side, Spot start) {
    walk_runs(side.vectors, start, [&](Spot spot, bool own) {
        const int32_t late = spot.stage % VECTOR;
        const int32_t bytes = own ? side.run_bytes - spot.run + late : 0;
        const uint32_t to = spot.stage - late;
        const uint64_t from = spot.memory & ~IN_VECTOR;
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
}

/* A number is staged as a tensor of one element would be. */
DEVICE void load_input(const box_side &side, Spot start, uint64_t number) {
    if (!start.memory) {
        if (threadIdx.x == 0)
            in_stage<uint64_t>(start.stage) = number;
    } else if (start.memory >= side.no_prefetch_from) {
        load_runs<true>(side, start);
    } else {
        load_runs<false>(side, start);
    }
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
            auto bits = [&](int index) {
                Bits<sizeof(T)> word;
                memcpy(&word, &all.at[index], sizeof word);
                return word;
            };
            auto half = [&](int first) -> uint32_t {
                if constexpr (EACH == 2)
                    return bits(first);
                else
                    return __byte_perm(bits(first), bits(first + 1), 0x40);
            };
            words[i / EACH] = __byte_perm(half(i), half(i + EACH / 2), 0x5410);
        }
    }
    DEVICE T at(int i) const {
        return from_bits<T>(words[i / EACH] >> 8 * sizeof(T) * (i % EACH));
    }
};

template <class T, int N> DEVICE auto read_values(uint32_t stage, const int32_t *offsets) {
    Pack<decltype(value_of(T())), N> values;
#pragma unroll
    for (int i = 0; i < N; i++)
        values.at[i] = value_of(in_stage<T>(stage + offsets[i]));
    return values;
}

/* A batch goes in quarters. The offsets past its end are 0, and spare threads repeat an item, so
 * some places are written twice with one value. */
template <class Op, int BATCH, class... In, int SIDES, size_t... I>
DEVICE void turn_box(const BoxArgs<SIDES> &all, const Spot *starts, std::index_sequence<I...>) {
    constexpr int PARTS = 4;
    constexpr int PART = BATCH / PARTS;
    const box_walk &turn = all.box.turn;
    uint32_t at[SIDES] = {starts[0].stage, starts[I + 1].stage + all.sides[I + 1].lead...};
    take_apart(turn, min(threadIdx.x, turn.items - 1), [&](int i, uint32_t digit) {
#pragma unroll
        for (int side = 0; side < SIDES; side++)
            at[side] += digit * all.sides[side].turn_strides[i];
    });
    Kept<typename Op::Out, PART> results[PARTS];
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
        results[part].set(Op::apply(
            all.box.common,
            read_values<In, PART>(at[I + 1], all.sides[I + 1].turn_offsets + part * PART)...));
        if ((part + 1) * PART >= turn.batch)
            break;
    }
    __syncthreads();
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
#pragma unroll
        for (int i = 0; i < PART; i++)
            in_stage<typename Op::Out>(at[0] + all.sides[0].turn_offsets[part * PART + i]) =
                results[part].at(i);
        if ((part + 1) * PART >= turn.batch)
            break;
    }
    __syncthreads();
}

/* Where the spot's sector starts, in bytes from the run's start. */
DEVICE int32_t sector_of(const Spot &spot) {
    return spot.run - static_cast<int32_t>(spot.memory % SECTOR_BYTES);
}

template <class Out, int SIDES>
DEVICE void store_box(const BoxArgs<SIDES> &all, const Corner<SIDES> &corner, Spot start) {
    const int32_t bytes = all.sides[0].run_bytes;
    const int32_t sectors_end = corner.last ? max(bytes - SECTOR_BYTES + 1, 0) : all.box.step_bytes;
    walk_runs(all.sides[0].vectors, start, [&](Spot spot, bool own) {
        if (own && static_cast<uint32_t>(sector_of(spot)) < static_cast<uint32_t>(sectors_end))
            in_memory<uint4>(spot.memory & ~IN_VECTOR) = in_stage<uint4>(spot.stage & ~IN_VECTOR);
    });
    if (!corner.first && !corner.last)
        return;
    walk_runs(all.box.edges, start, [&](Spot place, bool own) {
        const bool head = place.run < SECTOR_BYTES;
        const int32_t shift = head ? 0 : bytes - 2 * SECTOR_BYTES;
        const Spot spot = place + run_offset{shift, shift, shift};
        if (own && spot.run < bytes &&
            (head ? corner.first && sector_of(spot) < 0
                  : corner.last && sector_of(spot) >= sectors_end))
            in_memory<Out>(spot.memory) = in_stage<Out>(spot.stage);
    });
}

/* With one input, the limit of 32 registers allows full occupancy. */
template <class Op, int BATCH, class... In>
__global__ void __maxnreg__(sizeof...(In) == 1 ? 32 : 40)
    boxed(const __grid_constant__ BoxArgs<1 + sizeof...(In)> all) {
    constexpr int SIDES = 1 + sizeof...(In);
    extern __shared__ uint4 stages[];
    const auto shared = static_cast<uint32_t>(__cvta_generic_to_shared(stages));
    const Corner<SIDES> corner(all);
    Spot starts[SIDES];
#pragma unroll
    for (int side = 0; side < SIDES; side++)
        starts[side] = {shared + all.sides[side].origin +
                            static_cast<uint32_t>(corner.at[side]) % VECTOR,
                        0, corner.at[side]};
    await_previous_kernel();
#pragma unroll
    for (int side = 1; side < SIDES; side++)
        load_input(all.sides[side], starts[side], all.box.common.bits[side]);
    turn_box<Op, BATCH, In...>(all, starts, std::index_sequence_for<In...>());
    store_box<typename Op::Out>(all, corner, starts[0]);
}

template <class Op, class... In> kernel boxed_kernel() {
    constexpr int WIDEST = std::max({sizeof(typename Op::Out), sizeof(In)...});
    constexpr int BATCH =
        std::min(4 * VECTOR / WIDEST, OPDOCK_BOX_BATCH / int{sizeof...(In) > 1 ? 2 : 1});
    return {reinterpret_cast<const void *>(&boxed<Op, BATCH, In...>), 1, BATCH};
}
