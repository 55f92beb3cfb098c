/* linear for few tokens, dense or quantised, with all its steps fused.
 *
 * The weights are the left operand of the tensor cores, 16 rows at a time, and each 8 tokens are a
 * right operand. So one kernel streams the weights at the speed of memory for 1 to 16 tokens, and a
 * wider form of it takes 64 in a pass.
 *
 * A block takes a band of rows, in rounds of a few tiles. Its warps differ in their tiles, or in
 * their part of each stage's depth, and each copies its own weights through a ring in shared
 * memory. On Hopper a cluster of blocks may split K further, so that each reads less of x. At the
 * end the partial sums meet in shared memory, in a fixed order: see skinny_finish.cuh.
 *
 * Memory would idle between two kernels. So a block lets the next kernel start once its own last
 * load is on the way, and takes half of the shared memory to leave it room. That kernel fills its
 * ring with constant weights, and only then waits for x. */
#pragma once

#include "skinny_finish.cuh"
#include "skinny_tile.cuh"
#include "skinny_x.cuh"

template <class T, coding CODING, int TILES, int OCTETS> struct Skinny {
    static constexpr bool PAIRED = OCTETS <= 4;
    /* A warp takes 2 to 4 KiB of values in a stage. */
    static constexpr int CHUNKS = CODING == ROW_MAJOR ? 1 : (CODING >= BITS_8 ? 2 : 4) / TILES;
    static constexpr int DEPTH = CHUNKS * CHUNK_DEPTH;
    using Tile =
        std::conditional_t<CODING == ROW_MAJOR, DenseTile, QuantisedTile<T, CODING, CHUNKS>>;

    const Share &share;
    const skinny_args &args = share.args;
    const skinny_cut &cut = args.cut;
    const skinny_memory &memory = args.memory;
    const XWindow<T> window{share};
    const int stage_depth = DEPTH * share.depth_warps();
    const int first_k = share.part * cut.stages * stage_depth;
    const int end_k = kept(first_k + cut.stages * stage_depth);
    const int slots = memory.slots;
    const int own_k = kept(share.depth_warp * DEPTH);                         /* in a stage */
    const int own_tiles = kept(threadIdx.x / 32 * TILES * memory.tile_bytes); /* in a slot */
    int x_lines[OCTETS]; /* where the lane's elements of each octet start */

    /* The copies run a ring's length ahead of the products. */
    Tile tiles[TILES];
    int fetched_round = 0, fetched_k = first_k;

    DEVICE explicit Skinny(const Share &own) : share(own) {
        EACH (i, TILES) {
            tiles[i].prepare(share);
            tiles[i].start(share, tile_of(0, i));
        }
        EACH (octet, OCTETS) { /* a lane whose token is missing repeats the last one */
            const int token = min(8 * octet + lane() / 4, share.tokens - 1);
            x_lines[octet] = kept(memory.x_start + token * memory.x_pitch +
                                  2 * (own_k + lane() % 4 * LANE_DEPTH));
        }
    }

    DEVICE int tile_of(int round, int i) const {
        return ((round << cut.row_warps_log2) + share.row_warp) * TILES + i;
    }

    DEVICE uint32_t own_tile(int slot, int i) const {
        return slot * memory.slot_bytes + own_tiles + i * memory.tile_bytes;
    }

    DEVICE void fetch_weights(int slot) const {
        EACH (i, TILES)
            tiles[i].fetch(share, fetched_round < cut.rounds,
                           shared_address(share.shared) + own_tile(slot, i), fetched_k + own_k);
    }

    /* Makes a group of a stage's copies, which is empty after the last stage, and moves on. */
    DEVICE void close_stage(int slot) {
        if (__builtin_expect(memory.groups_bytes > 512 && fetched_round < cut.rounds, 0))
            EACH (i, TILES)
                tiles[i].fetch_rest(share, shared_address(share.shared) + own_tile(slot, i),
                                    fetched_k + own_k);
        close_copies();
        fetched_k += stage_depth;
        if (__builtin_expect(fetched_k == end_k, 0)) {
            fetched_k = first_k;
            fetched_round++;
            EACH (i, TILES)
                tiles[i].start(share, tile_of(fetched_round, i));
        }
    }

    /* Also refills the warp's tiles of the slot, as soon as they are in registers. */
    DEVICE void multiply_stage(float (&sums)[TILES][OCTETS][4], int slot, int x_stage) const {
        const char *x = share.shared + 2 * x_stage * stage_depth;
        typename Tile::Factors factors[TILES];
        EACH (i, TILES)
            factors[i] = tiles[i].factors(args, share.shared + own_tile(slot, i));
        EACH (chunk, CHUNKS) {
            uint32_t left[TILES][4][4];
            EACH (i, TILES)
                Tile::decode(left[i], share.shared + own_tile(slot, i), chunk, factors[i]);
            EACH (octet, OCTETS) {
                const char *elements = x + x_lines[octet] + 2 * chunk * CHUNK_DEPTH;
                const auto right = load_lane_elements(elements, elements + 16);
                if (chunk == CHUNKS - 1 && octet == 0) {
                    __syncwarp();
                    fetch_weights(slot);
                }
                EACH (step, 4)
                    EACH (i, TILES)
                        multiply<T>(sums[i][octet], left[i][step], right.at[2 * step],
                                    right.at[2 * step + 1]);
            }
        }
    }

    DEVICE void fill_ring() {
        window.prefetch_norm_weight();
        if (!args.constant)
            await_previous_kernel();
#pragma unroll 1
        for (int slot = 0; slot < slots; slot++) {
            fetch_weights(slot);
            close_stage(slot);
        }
        if (cut.admit_stage == 0)
            admit_next_kernel();
    }

    DEVICE void run() {
        fill_ring();
        await_previous_kernel();
        if (args.normalises || args.x.type == OPDOCK_F32)
            window.fill_rounded(first_k, memory.x_stages * stage_depth);
        else
            window.fill(first_k, memory.x_stages * stage_depth);
        const Terms first_terms(share, first_index(share));
        await_copies_but<MAX_SLOTS - 1>(slots - 1);
        __syncthreads();

        const bool moving = memory.x_stages < cut.stages;
        for (int round = 0, slot = 0, done = 0; round < cut.rounds; round++) {
            float sums[TILES][OCTETS][4] = {};
#pragma unroll 1
            for (int stage = 0; stage < cut.stages; stage++) {
                multiply_stage(sums, slot, moving ? slot : stage);
                if (++done == cut.admit_stage)
                    admit_next_kernel();
                await_copies_but<MAX_SLOTS - 2>(slots - 2);
                if (moving) { /* one barrier frees this slot's x, and shows all the next one's */
                    __syncthreads();
                    if (fetched_round < cut.rounds)
                        window.fetch(slot * stage_depth, fetched_k, stage_depth);
                }
                close_stage(slot);
                __syncwarp();
                slot = slot + 1 == slots ? 0 : slot + 1;
            }
            if (cut.rounds == 1)
                __syncthreads();
            EACH (i, TILES)
                put_sums(share, tile_of(round, i), sums[i]);
        }
        finish(share, first_terms);
    }
};

template <class Form>
__global__ void __launch_bounds__(SKINNY_THREADS, Form::PAIRED ? 2 : 1)
    skinny(const __grid_constant__ skinny_args args) {
    const Share share(args);
    Form(share).run();
}

/* Two tiles to a warp halve its reads of x, which compete with unpacking for the same time. */
template <class T, coding CODING, int OCTETS> skinny_kernel skinny_kernel_of() {
    constexpr int TILES = OCTETS > (CODING == ROW_MAJOR ? 4 : 1) ? 2 : 1;
    using Form = Skinny<T, CODING, TILES, OCTETS>;
    return {reinterpret_cast<const void *>(&skinny<Form>), TILES, OCTETS, Form::CHUNKS,
            Form::PAIRED};
}

template <class T, coding CODING> skinny_kernel skinny_kernel_for(int64_t tokens) {
    return tokens <= 8    ? skinny_kernel_of<T, CODING, 1>()
           : tokens <= 16 ? skinny_kernel_of<T, CODING, 2>()
           : tokens <= 32 ? skinny_kernel_of<T, CODING, 4>()
                          : skinny_kernel_of<T, CODING, 8>();
}

template <class T> skinny_kernel skinny_kernel_for(coding which, int64_t tokens) {
    if (which == ROW_MAJOR)
        return skinny_kernel_for<T, ROW_MAJOR>(tokens);
    return with_chunk_coding(which, [tokens](auto known) {
        return skinny_kernel_for<T, decltype(known)::value>(tokens);
    });
}
