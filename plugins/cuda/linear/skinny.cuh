/* linear for few tokens, dense or quantised, with all its steps fused.
 *
 * The weights are the left operand of the tensor cores, 16 rows at a time, and each 8 tokens are a
 * right operand. So one kernel streams the weights at the speed of memory for 1 to 16 tokens, and a
 * wider form of it takes 64 in a pass.
 *
 * A block takes a band of rows, in rounds of a few tiles. Its warps differ in their tiles, or in
 * their part of each stage's depth, and a few more warps copy for them: see skinny_ring.cuh. On
 * Hopper a cluster of blocks may split K further, so that each reads less of x. At the end the
 * partial sums meet in shared memory, in a fixed order: see skinny_finish.cuh.
 *
 * Memory would idle between two kernels. So a block takes half of a multiprocessor, and lets the
 * next kernel have the other half at once. That one fills its ring with constant weights, and only
 * then waits for x: see skinny_relay.cuh. A later start would do for memory, but by then some
 * multiprocessors are empty, and would get two blocks of the same kernel. For the same reason a
 * small grid is padded. */
#pragma once

#include "skinny_finish.cuh"
#include "skinny_relay.cuh"
#include "skinny_ring.cuh"
#include "skinny_x.cuh"

template <class T, coding CODING, int TILES, int OCTETS> struct Skinny {
    static constexpr bool PAIRED = OCTETS <= 4;
    /* With 16 tokens two would fall behind, and the sums leave registers for four. */
    static constexpr int PRODUCERS = PAIRED && OCTETS != 2 ? 2 : 4,
                         THREADS = SKINNY_THREADS + 32 * PRODUCERS;
    static constexpr bool EARLY_TERMS = TILES * OCTETS <= 2; /* there are registers to hold them */
    /* A warp takes 2 to 4 KiB of values in a stage. */
    static constexpr int CHUNKS = CODING == ROW_MAJOR ? 1 : (CODING >= BITS_8 ? 2 : 4) / TILES;
    static constexpr int DEPTH = CHUNKS * CHUNK_DEPTH;
    using Tile = TileOf<T, CODING, CHUNKS>;
    using Sums = float[TILES][OCTETS][4];

    /* Before the previous kernel ends, only two slots are in flight, so that the last loads of that
     * one do not queue behind the whole ring. */
    static DEVICE void produce(const Share &share) {
        const skinny_args &args = share.args;
        const skinny_memory &memory = args.memory;
        Producer<CODING, TILES, CHUNKS, PRODUCERS, PAIRED> producer(share, args.cut.stages);
        XProducer<PRODUCERS, 8 * OCTETS> x(share, producer.stage_depth, args.cut.stages);
        const Cursor &cursor = producer.cursor;
        const Relay relay{share};
        const uint32_t x_start =
            shared_address(share.shared) + memory.x_start + x.line * memory.x_pitch + 16 * x.piece;
        const int x_depth = memory.x_stages < args.cut.stages ? x.stage_depth : 0;
        if (args.constant)
            relay.await_turn(cursor.awaited());
        else
            await_previous_kernel();
#pragma unroll 1
        for (int slot = 0; slot < memory.slots && producer.has_more(); slot++) {
            await_copies<1>();
            producer.fetch_weights();
            close_copies();
            producer.hand_over();
            x.advance();
        }
        if (producer.has_more()) {
            relay.prefetch_band(cursor.awaited());
            await_previous_kernel();
        }
#pragma unroll 1
        while (producer.has_more()) {
            producer.await_empty();
            producer.fetch_weights();
#pragma unroll 1
            for (int k = 0; k < x_depth; k += DEPTH)
                x.template fetch<CHUNKS>(x_start + 2 * (cursor.slot * x_depth + k), memory.x_pitch,
                                         2 * CHUNK_DEPTH, k, share.depth());
            producer.hand_over();
            x.advance();
        }
        relay.set_loading(false);
        producer.end();
    }

    /* `x` has where the lane's elements of each octet start. */
    static DEVICE void multiply_stage(Sums &sums, const skinny_args &args, const Tile &tile,
                                      const char *tiles, const char *x,
                                      const int (&x_lines)[OCTETS]) {
        typename Tile::Factors factors[TILES];
        EACH (i, TILES)
            factors[i] = tile.factors(args, tiles + i * args.memory.tile_bytes);
        EACH (chunk, CHUNKS) {
            uint32_t left[TILES][4][4];
            EACH (i, TILES)
                tile.decode(left[i], tiles + i * args.memory.tile_bytes, chunk, factors[i]);
            EACH (octet, OCTETS) {
                const char *elements = x + x_lines[octet] + 2 * chunk * CHUNK_DEPTH;
                const auto right = load_lane_elements(elements, elements + 16);
                EACH (step, 4)
                    EACH (i, TILES)
                        multiply<T>(sums[i][octet], left[i][step], right.at[2 * step],
                                    right.at[2 * step + 1]);
            }
        }
    }

    static DEVICE void fill_window(const Share &share, const XWindow<T> &window) {
        const skinny_args &args = share.args;
        const int stage_depth = DEPTH * share.depth_warps();
        const int first_k = share.part * args.cut.stages * stage_depth;
        const int length = args.memory.x_stages * stage_depth;
        if constexpr (OCTETS <= 2) {
            if (args.x.type == OPDOCK_F32)
                return args.normalises
                           ? window.template fill_rounded<OPDOCK_F32, true>(first_k, length)
                           : window.template fill_rounded<OPDOCK_F32, false>(first_k, length);
            if constexpr (std::is_same_v<T, __nv_bfloat16>)
                if (args.normalises)
                    return window.template fill_rounded<OPDOCK_BF16, true>(first_k, length);
        }
        window.fill(first_k, length);
    }

    static DEVICE void consume(const Share &share) {
        const skinny_args &args = share.args;
        const skinny_memory &memory = args.memory;
        const int warp = threadIdx.x / 32, x_step = 2 * DEPTH * share.depth_warps();
        const int own_tiles = kept(warp * TILES * memory.tile_bytes);
        int x_lines[OCTETS];
        EACH (octet, OCTETS) { /* a lane whose token is missing repeats the last one */
            const int token = min(8 * octet + lane() / 4, share.tokens - 1);
            x_lines[octet] = kept(memory.x_start + token * memory.x_pitch +
                                  2 * (share.depth_warp(warp) * DEPTH + lane() % 4 * LANE_DEPTH));
        }
        const XWindow<T> window{share};
        window.prefetch_norm_weight();
        const Tile tile(args);
        Finish<T, PAIRED ? 1 : 2> finish(share);
        await_previous_kernel(args);
        fill_window(share, window);
        if constexpr (EARLY_TERMS)
            finish.load_first_terms();
        await_copies<0>();
        sync_first<SKINNY_THREADS>();

        Cursor cursor(share);
        cursor.release(MAX_SLOTS);
        for (int round = 0, x_place = 0; round < args.cut.rounds; round++) {
            Sums sums = {};
            int stage = 0;
#pragma unroll 1
            do {
                cursor.await_full();
                multiply_stage(sums, args, tile,
                               share.shared + cursor.slot * memory.slot_bytes + own_tiles,
                               share.shared + x_place, x_lines);
                cursor.release(cursor.slot);
                cursor.advance();
                x_place = x_place + x_step + X_PADDING == memory.x_pitch ? 0 : x_place + x_step;
            } while (++stage < args.cut.stages);
            if (args.cut.rounds == 1)
                sync_first<SKINNY_THREADS>();
            EACH (i, TILES)
                put_sums(share, share.first_tile(round, warp, TILES) + i, sums[i]);
        }
        if constexpr (!EARLY_TERMS)
            finish.load_first_terms();
        finish.run(tile.sums_by());
    }
};

template <class Form>
__global__ void __launch_bounds__(Form::THREADS, Form::PAIRED ? 2 : 1)
    skinny(const __grid_constant__ skinny_args args) {
    const Share share(args);
    Relay{share}.set_loading(!share.is_empty());
    admit_next_kernel(); /* only now, so the next kernel knows that the ids are final */
    if (share.is_empty())
        return await_previous_kernel();
    Cursor{share}.start_barriers(32 * Form::PRODUCERS);
    if (threadIdx.x < SKINNY_THREADS)
        Form::consume(share);
    else
        Form::produce(share);
}

/* Two tiles to a warp halve its reads of x, which compete with unpacking for the same time. */
template <class T, coding CODING, int OCTETS> skinny_kernel skinny_kernel_of() {
    constexpr int TILES = OCTETS > (CODING == ROW_MAJOR ? 4 : 1) ? 2 : 1;
    using Form = Skinny<T, CODING, TILES, OCTETS>;
    return {reinterpret_cast<const void *>(&skinny<Form>),
            TILES,
            OCTETS,
            Form::CHUNKS,
            Form::THREADS,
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
