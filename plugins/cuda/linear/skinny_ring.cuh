/* The ring of stages in shared memory, and the producer warps that fill it.
 *
 * Addresses, edges and waits take a warp as long as the products do, as each of their branches
 * stalls it. In warps of their own they cost the consumers only a barrier for each stage, and no
 * consumer waits for another. */
#pragma once

#include "ring_barriers.cuh"
#include "skinny_source.cuh"

/* A place in the ring. Each slot has a barrier for when it is full, and one for empty. */
struct Cursor {
    const skinny_memory &memory;
    const uint32_t barriers;
    int slot = 0;
    uint32_t lap = 0; /* its parity */

    DEVICE explicit Cursor(const Share &share)
        : memory(share.args.memory),
          barriers(shared_address(share.shared) + memory.barriers_start) {}

    DEVICE uint32_t full(int which) const {
        return barriers + 16 * which;
    }
    DEVICE uint32_t empty(int which) const {
        return full(which) + 8;
    }

    /* The consumers arrive here once the previous kernel has ended. */
    DEVICE uint32_t awaited() const {
        return empty(MAX_SLOTS);
    }

    /* The whole block calls this. */
    DEVICE void start_barriers(int producer_threads) const {
        if (threadIdx.x <= MAX_SLOTS) {
            start_barrier(full(threadIdx.x), producer_threads);
            start_barrier(empty(threadIdx.x), SKINNY_WARPS);
        }
        __syncthreads();
    }

    DEVICE void await_full() const {
        await_phase(full(slot), lap);
    }

    /* The whole of a consumer warp calls this. */
    DEVICE void release(int which) const {
        __syncwarp();
        arrive_if(lane() == 0, empty(which));
    }

    DEVICE void advance() {
        const bool wraps = slot + 1 == memory.slots;
        slot = wraps ? 0 : slot + 1;
        lap ^= wraps;
    }
};

/* Each of the PRODUCERS warps serves a few consumers. With ONCE, no other pass reads the weights.
 */
template <coding CODING, int TILES, int CHUNKS, int PRODUCERS, bool ONCE> struct Producer {
    using Source = SourceOf<CODING, CHUNKS>;
    static constexpr int SERVED = SKINNY_WARPS / PRODUCERS, DEPTH = CHUNKS * CHUNK_DEPTH;

    const Share &share;
    const skinny_args &args = share.args;
    const int first_served = (threadIdx.x - SKINNY_THREADS) / 32 * SERVED;
    const int stage_depth = DEPTH * share.depth_warps();
    const int first_k = share.part * args.cut.stages * stage_depth;
    const int end_k;
    const int regular_k = Source::is_regular(args) ? share.depth() & -stage_depth : 0;
    Cursor cursor{share};
    int round = 0, k = first_k;
    Source sources[SERVED][TILES];

    DEVICE Producer(const Share &own, int stages)
        : share(own), end_k(first_k + stages * stage_depth) {
        start_round();
    }

    /* Calls `visit(source, its number in the slot, its tile, its k)`. */
    template <class Visit> DEVICE void each_source(Visit visit) {
        EACH (served, SERVED) {
            const int warp = first_served + served;
            EACH (i, TILES)
                visit(sources[served][i], warp * TILES + i,
                      share.first_tile(round, warp, TILES) + i, k + share.depth_warp(warp) * DEPTH);
        }
    }

    DEVICE void start_round() {
        const uint32_t slot = shared_address(share.shared) + cursor.slot * args.memory.slot_bytes;
        each_source([&](Source &source, int number, int tile, int own_k) {
            source.start(share, tile, own_k, slot + number * args.memory.tile_bytes);
        });
    }

    DEVICE bool has_more() const {
        return round < args.cut.rounds;
    }

    DEVICE void fetch_weights() {
        if (k < regular_k)
            each_source([&](Source &source, int, int, int) { source.template fetch<ONCE>(args); });
        else
            each_source([&](Source &source, int, int tile, int own_k) {
                source.fetch_any(share, tile, own_k);
            });
    }

    DEVICE void await_empty() const {
        await_phase(cursor.empty(cursor.slot), cursor.lap ^ 1);
    }

    DEVICE void hand_over() {
        arrive_after_copies(cursor.full(cursor.slot));
        const int last_slot = cursor.slot;
        cursor.advance();
        const Steps steps =
            Source::steps(args, k, stage_depth, (cursor.slot - last_slot) * args.memory.slot_bytes);
        each_source([&](Source &source, int, int, int) { source.advance(steps); });
        k += stage_depth;
        if (k == end_k) {
            k = first_k;
            if (++round < args.cut.rounds)
                start_round();
        }
    }

    /* A thread's copies need it to live until they land. */
    DEVICE void end() const {
        close_copies();
        await_copies<0>();
    }
};

/* The producers' part in copying x's TOKENS lines, stage by stage and round after round. Many
 * lines do not pass through L1, which has too little room for what is in flight. */
template <int PRODUCERS, int TOKENS> struct XProducer {
    static constexpr int LINE_LANES = 8, LINES_AT_ONCE = 32 * PRODUCERS / LINE_LANES;
    static constexpr int LINES = TOKENS / LINES_AT_ONCE;

    const Share &share;
    const int stage_depth, first_k, end_k;
    const int line = (threadIdx.x - SKINNY_THREADS) / LINE_LANES, piece = threadIdx.x % LINE_LANES;
    int k = first_k;
    const char *pieces[LINES];

    DEVICE XProducer(const Share &own, int depth, int stages)
        : share(own), stage_depth(depth), first_k(share.part * share.args.cut.stages * depth),
          end_k(first_k + stages * depth) {
        EACH (i, LINES)
            pieces[i] = share.x_of(line + i * LINES_AT_ONCE) + (2 * first_k + 16 * piece);
    }

    /* Copies chunks from the stage's element `offset` on. `to` is the thread's place in its first
     * line, and `chunk_step` that from chunk to chunk. x has `depth` elements. */
    template <int COUNT>
    DEVICE void fetch(uint32_t to, int pitch, int chunk_step, int offset, int depth) const {
        EACH (chunk, COUNT)
            EACH (i, LINES)
                copy_chunk_if<(TOKENS <= MAX_PASS_TOKENS)>(
                    line + i * LINES_AT_ONCE < share.tokens,
                    k + offset + chunk * CHUNK_DEPTH + 8 * piece < depth,
                    to + i * LINES_AT_ONCE * pitch + chunk * chunk_step,
                    pieces[i] + 2 * offset + 2 * chunk * CHUNK_DEPTH);
    }

    DEVICE void advance() {
        const int step = k + stage_depth == end_k ? first_k - k : stage_depth;
        EACH (i, LINES)
            pieces[i] += 2 * step;
        k += step;
    }
};
