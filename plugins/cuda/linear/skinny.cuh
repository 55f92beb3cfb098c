/* linear for few tokens, dense or quantised, with all its steps fused.
 *
 * The weights are the left operand of the tensor cores, 16 rows at a time, and each 8 tokens are a
 * right operand. So one kernel streams the weights at the speed of memory for 1 to 16 tokens, and a
 * wider form of it takes 64 in a pass.
 *
 * A block takes a few tiles of rows through a ring of stages in shared memory. Its warps differ in
 * their tiles, and where there are too few tiles to go round, in their part of each stage's depth.
 * On Hopper a cluster of blocks may split K further, so that each reads less of x. At the end the
 * partial sums meet in shared memory, in a fixed order: see skinny_finish.cuh.
 *
 * Memory would idle between two kernels. So a block lets the next kernel start once its own last
 * load is on the way, and takes half of the shared memory to leave it room. That kernel fills its
 * ring with constant weights, and only then waits for x. */
#pragma once

#include "skinny_finish.cuh"
#include "skinny_tile.cuh"
#include "skinny_x.cuh"

/* Waits for this thread's groups of copies, but for the latest `but`. */
template <int LEAST = 0> DEVICE void await_copies_but(int but) {
    if constexpr (LEAST < MAX_SLOTS - 2)
        if (but > LEAST)
            return await_copies_but<LEAST + 1>(but);
    await_copies<LEAST>();
}

template <class T, coding CODING, int TILES, int OCTETS> struct Skinny {
    static constexpr bool NARROW = TILES == 1;
    static constexpr int MAX_WARPS = NARROW && CODING != ROW_MAJOR ? 16 : 8;
    /* A warp takes 2 to 4 KiB of values in a stage. */
    static constexpr int CHUNKS = (CODING == ROW_MAJOR || CODING >= BITS_8 ? 2 : 4) / TILES;
    static constexpr int DEPTH = CHUNKS * CHUNK_DEPTH;
    using Tile = std::conditional_t<CODING == ROW_MAJOR, DenseTile<CHUNKS>,
                                    QuantisedTile<T, CODING, CHUNKS>>;

    const Share &share;
    const skinny_args &args = share.args;
    const skinny_memory &memory = args.memory;
    const int stage_depth = DEPTH * args.cut.depth_warps;
    const int first_k = kept(share.part * args.cut.stages * stage_depth);
    const int own_k = kept(share.depth_warp * DEPTH); /* in a stage */
    const int own_tiles = kept(memory.tiles_start + threadIdx.x / 32 * TILES * memory.tile_bytes);
    const uint32_t ring_address = kept(shared_address(share.ring));
    const XLines x_lines{share};
    Tile tiles[TILES];
    float sums[TILES][OCTETS][4] = {};

    DEVICE explicit Skinny(const Share &own) : share(own) {
        EACH (i, TILES)
            tiles[i].start(share, share.row_warp * TILES + i);
    }

    enum Which { WEIGHTS = 1, X = 2 };

    template <int WHICH, bool EDGE> DEVICE void fetch_from(int k, uint32_t to) const {
        if constexpr (WHICH & X)
            x_lines.fetch<EDGE>(share, to, k);
        if constexpr (WHICH & WEIGHTS)
            EACH (i, TILES)
                tiles[i].template fetch<EDGE>(args, to + own_tiles + i * memory.tile_bytes,
                                              k + own_k);
    }

    template <int WHICH> DEVICE void fetch(int stage, int slot) const {
        const int k = first_k + stage * stage_depth;
        const uint32_t to = ring_address + slot * memory.stage_bytes;
        if (k + stage_depth <= static_cast<int>(args.weights->depth))
            fetch_from<WHICH, false>(k, to);
        else
            fetch_from<WHICH, true>(k, to);
    }

    /* `x` is the stage's lines of x, in T. A lane whose token is missing repeats the last one. */
    DEVICE void multiply_stage(const char *stage, const char *x) {
        typename Tile::Factors factors[TILES];
        EACH (i, TILES)
            factors[i] = tiles[i].factors(args, stage + own_tiles + i * memory.tile_bytes);
        EACH (chunk, CHUNKS) {
            uint32_t left[TILES][4][4];
            EACH (i, TILES)
                Tile::decode(left[i], stage + own_tiles + i * memory.tile_bytes, chunk, factors[i]);
            EACH (octet, OCTETS) {
                const int token = min(8 * octet + lane() / 4, share.tokens - 1);
                const auto right =
                    load_lane_elements(x + 2 * (token * stage_depth + own_k), token, chunk);
                EACH (step, 4)
                    EACH (i, TILES)
                        multiply<T>(sums[i][octet], left[i][step], right.at[2 * step],
                                    right.at[2 * step + 1]);
            }
        }
    }

    /* Fills every slot. Each stage of x is a group of copies, and the first has the weights too. */
    DEVICE void fill_ring() const {
        if (!args.constant)
            await_previous_kernel();
        for (int stage = 0; stage < min(memory.slots, args.cut.stages); stage++)
            fetch<WEIGHTS>(stage, stage);
        if (args.cut.admit_stage == 0)
            admit_next_kernel();
        await_previous_kernel();
        for (int stage = 0; stage < memory.slots; stage++) {
            if (stage < args.cut.stages)
                fetch<X>(stage, stage);
            close_copies();
        }
    }

    DEVICE void run() {
        fill_ring();
        const Terms first_terms = load_terms(share, first_result(share));
        float squares = 0;
        for (int stage = 0, slot = 0, free_slot = -1; stage < args.cut.stages; stage++) {
            char *landed = share.ring + slot * memory.stage_bytes;
            const bool staged = NARROW && memory.staged_start;
            await_copies_but(memory.slots - 2);
            __syncthreads();
            if (staged)
                squares += stage_x<T>(share, landed, stage_depth);
            if (stage > 0) {
                if (stage - 1 + memory.slots < args.cut.stages)
                    fetch<X | WEIGHTS>(stage - 1 + memory.slots, free_slot);
                close_copies();
                if (stage == args.cut.admit_stage)
                    admit_next_kernel();
            }
            if (staged)
                __syncthreads();
            multiply_stage(landed, staged ? share.ring + memory.staged_start : landed);
            free_slot = slot;
            slot = slot + 1 == memory.slots ? 0 : slot + 1;
        }
        __syncthreads();
        EACH (i, TILES)
            put_sums(share, share.row_warp * TILES + i, sums[i]);
        finish(share, squares, first_terms);
    }
};

template <class Form>
__global__ void __launch_bounds__(32 * Form::MAX_WARPS, Form::NARROW ? 2 : 1)
    skinny(const __grid_constant__ skinny_args args) {
    const Share share(args);
    Form(share).run();
}

template <class T, coding CODING> skinny_kernel skinny_kernel_for(int64_t tokens) {
    const auto of = [](auto tiles, auto octets) {
        using Form = Skinny<T, CODING, decltype(tiles)::value, decltype(octets)::value>;
        return skinny_kernel{reinterpret_cast<const void *>(&skinny<Form>),
                             tiles,
                             8 * octets,
                             Form::CHUNKS,
                             Form::MAX_WARPS,
                             Form::NARROW};
    };
    using std::integral_constant;
    return tokens <= 8    ? of(integral_constant<int, 1>{}, integral_constant<int, 1>{})
           : tokens <= 16 ? of(integral_constant<int, 1>{}, integral_constant<int, 2>{})
           : tokens <= 32 ? of(integral_constant<int, 2>{}, integral_constant<int, 4>{})
                          : of(integral_constant<int, 2>{}, integral_constant<int, 8>{});
}

template <class T> skinny_kernel skinny_kernel_for(coding which, int64_t tokens) {
    if (which == ROW_MAJOR)
        return skinny_kernel_for<T, ROW_MAJOR>(tokens);
    return with_chunk_coding(which, [tokens](auto known) {
        return skinny_kernel_for<T, decltype(known)::value>(tokens);
    });
}
