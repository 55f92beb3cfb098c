/* The kernel for calls with a transposed input.
 *
 * A block takes a tile, whose columns and rows may each be several axes of the tensors. A thread
 * loads a few packs of each input: along the columns if it is straight, and along the rows if it is
 * crossed. A crossed input then passes through shared memory into the straight layout, by a plan
 * that the build made (tile_plans.h). The plan's moves among registers are compiled in; the tile's
 * shape and swizzle come with the call. */
#pragma once

#include "kernel.cuh"
#include "moves.cuh"

/* Where each operand has a thread's packs, in one of the two layouts. */
template <int OPERANDS, int PACKS> struct Spots {
    char *at[PACKS][OPERANDS];
    bool inside[PACKS];

    DEVICE void find(int pack, const tiled_args &all, char *const *corner, const uint32_t *first,
                     uint32_t place) {
        uint32_t index[] = {first[COLUMNS] + (place & 0xffff), first[ROWS] + (place >> 16)};
        inside[pack] = index[COLUMNS] < all.lengths[COLUMNS] && index[ROWS] < all.lengths[ROWS];
#pragma unroll
        for (int i = 0; i < OPERANDS; i++)
            at[pack][i] = corner[i];
#pragma unroll
        for (int side = 0; side < 2; side++) {
            const axis32 *axes = all.sides[side];
#pragma unroll
            for (int axis = 0; axis < SIDE_AXES; axis++) {
                step_along(at[pack], take_digit(index[side], axes[axis]), axes[axis]);
                if (axis + 1 == all.side_axes[side])
                    break;
            }
        }
    }

    /* Packs that lie side by side do so within the first axis of side `across`. */
    template <bool SIDE_BY_SIDE>
    DEVICE void find_all(const tiled_args &all, char *const *corner, const uint32_t *first,
                         uint32_t place, uint32_t step, int across) {
        find(0, all, corner, first, place);
#pragma unroll
        for (int pack = 1; pack < PACKS; pack++) {
            if constexpr (SIDE_BY_SIDE) {
                inside[pack] = inside[0];
#pragma unroll
                for (int i = 0; i < OPERANDS; i++)
                    at[pack][i] = at[0][i] + int64_t{all.sides[across][0].stride[i]} * pack;
            } else {
                find(pack, all, corner, first, place + pack * step);
            }
        }
    }
};

/* What a thread has of one input. */
template <class In, int PACK, int PACKS, int READ> struct Share;

template <class T, int PACK, int PACKS, int READ> struct Share<Lone<T>, PACK, PACKS, READ> {
    typename Lone<T>::template Loaded<PACK, 1> lone;

    template <class Spots>
    DEVICE Share(const tiled_args &all, int operand, bool, const Spots &, const Spots &straight)
        : lone(all.common, operand, {straight.at[0][operand], !straight.inside[0], 1}) {}
    DEVICE void write(const tiled_args &, char *) {}
    DEVICE void read(const tiled_args &, char *) {}
    DEVICE auto values(int) const {
        return lone.values();
    }
};

template <class T, int PACK, int PACKS, int READ> struct Share<Typed<T>, PACK, PACKS, READ> {
    using Plan = Moves<sizeof(T), PACK, READ>;
    int operand;
    bool crossed, repeats;
    typename Lone<T>::template Loaded<PACK, 1> lone;
    Held<sizeof(T), PACK *PACKS> held = {};

    template <class Spots>
    DEVICE Share(const tiled_args &all, int operand, bool only, const Spots &across,
                 const Spots &straight)
        : operand(operand), crossed(only || (all.crossed >> operand & 1)),
          repeats(!crossed && !all.sides[COLUMNS][0].stride[operand]),
          lone(all.common, operand, {straight.at[0][operand], !repeats || !straight.inside[0], 1}) {
#pragma unroll
        for (int pack = 0; pack < PACKS; pack++)
            if (!repeats && (crossed ? across.inside[pack] : straight.inside[pack]))
                held.template load<PACK>(pack, crossed ? across.at[pack][operand]
                                                       : straight.at[pack][operand]);
    }

    DEVICE void write(const tiled_args &all, char *shared) {
        if (crossed)
            held.template write<Plan>(shared + all.stages[operand - 1], all.offsets[operand - 1]);
    }

    DEVICE void read(const tiled_args &all, char *shared) {
        if (crossed)
            held.template read<Plan>(shared + all.stages[operand - 1], all.offsets[operand - 1]);
#pragma unroll
        for (int w = 0; w < held.WORDS; w++)
            if (repeats)
                held.words[w] = lone.spread_word(w);
    }

    DEVICE auto values(int pack) const {
        const auto registers = held.template vector<PACK>(pack);
        Pack<decltype(value_of(T())), PACK> all;
#pragma unroll
        for (int i = 0; i < PACK; i++)
            all.at[i] = value_of(registers.template element<T>(i));
        return all;
    }
};

template <class Op, int PACK, int PACKS, class Spots, class... Shares>
DEVICE void finish_tile(const tiled_args &all, const Spots &out, Shares... inputs) {
    extern __shared__ uint4 stages[];
    char *shared = reinterpret_cast<char *>(stages);
    (inputs.write(all, shared), ...);
    __syncthreads();
    (inputs.read(all, shared), ...);
#pragma unroll
    for (int pack = 0; pack < PACKS; pack++)
        if (out.inside[pack])
            *reinterpret_cast<Pack<typename Op::Out, PACK> *>(out.at[pack][0]) =
                Op::apply(all.common, inputs.values(pack)...);
}

template <class Op, int PACK, int READ, class... In, size_t... I>
DEVICE void run_tile(const tiled_args &all, std::index_sequence<I...>) {
    constexpr int OPERANDS = 1 + sizeof...(In);
    constexpr int PACKS = PACK < MAX_TILE_PACKS ? PACK : MAX_TILE_PACKS;
    char *corner[OPERANDS];
#pragma unroll
    for (int i = 0; i < OPERANDS; i++)
        corner[i] = all.common.at[i];
    uint32_t tile = blockIdx.x;
    uint32_t first[2];
    first[COLUMNS] = take_digit(tile, all.tiles[COLUMNS]) << all.sides_log2[COLUMNS];
    first[ROWS] = take_digit(tile, all.tiles[ROWS]) << all.sides_log2[ROWS];
#pragma unroll 1
    for (int axis = 0; axis < all.common.ndim; axis++)
        step_along(corner, take_digit(tile, all.others[axis]), all.others[axis]);

    const tile_places &places = all.places;
    Spots<OPERANDS, PACKS> across;
    Spots<OPERANDS, PACKS> straight;
    across.template find_all<READ == READ_WIDE>(
        all, corner, first, combined(places.source, threadIdx.x), places.source_step, COLUMNS);
    straight.template find_all<READ == READ_WIDE>(all, corner, first,
                                                  combined(places.destination, threadIdx.x),
                                                  places.destination_step, ROWS);
    await_previous_kernel();
    finish_tile<Op, PACK, PACKS>(
        all, straight,
        Share<In, PACK, PACKS, READ>(all, I + 1, sizeof...(In) == 1, across, straight)...);
}

template <class Op, int PACK, int READ, class... In>
__global__ void __launch_bounds__(1 << TILE_THREAD_BITS)
    tiled(const __grid_constant__ tiled_args all) {
    run_tile<Op, PACK, READ, In...>(all, std::index_sequence_for<In...>());
}

template <class Op, int READ, class... In> kernel tiled_kernel() {
    constexpr int PACK = 16 / std::max({sizeof(typename Op::Out), In::width...});
    return {reinterpret_cast<const void *>(&tiled<Op, PACK, READ, In...>), PACK, 0};
}
