/* Attention on the tensor cores of compute capability 8.0, for any strides, pages and masks.
 *
 * A block keeps its rows of Q in shared memory, with one tile of K and one of V, each of which is
 * copied while the other is used. Each warp has STRIPS strips of rows, whose scores and sums stay
 * in registers. Features are padded with zeros to WIDTH. V keeps its own order in shared memory,
 * and ldmatrix turns it or not.
 *
 * A PLAIN kernel has only what `is_plain` in decode_launch.c allows. Each launch fetches its code
 * anew, and in a short call every jump over unused code is a miss that counts. */
#pragma once

#include "cache.cuh"
#include "mask.cuh"
#include "products.cuh"
#include "softmax.cuh"
#include "tiles.cuh"
#include "widths.cuh"

template <class Element, int FEATURES, int WARPS, int WARP_STRIPS, bool HOLDS_FP8 = false,
          bool PLAIN = false>
struct Warps {
    using T = Element;
    static constexpr int WIDTH = FEATURES, STRIPS = WARP_STRIPS;
    static constexpr bool FP8 = HOLDS_FP8, TURNS_Q = FP8 && std::is_same_v<T, __nv_bfloat16>;
    static constexpr bool IS_PLAIN = PLAIN;
    static constexpr int THREADS = 32 * WARPS;
    static constexpr int WARP_ROWS = STRIPS * STRIP;
    static constexpr int ROWS = WARPS * WARP_ROWS;
    static constexpr int Q_BYTES = ROWS * WIDTH * 2;
    using KeysAndValues = Cache<T, WIDTH, THREADS, FP8, PLAIN>;
    using OwnRows = Filler<WARP_ROWS, WIDTH / CHUNK, 32, ROWS>;

    const attention_args &args;
    char *shared; /* Q, K and V, then the mask, and then what a skewed V spills */
    const Head<int> &head;
    const int first_row;
    KeysAndValues cache{head, shared + Q_BYTES, mask_room(WARPS *STRIPS)};
    Tiles<int, KEYS> tiles = {};
    int diagonals[STRIPS][2] = {};
    MaskStrip<T, KEYS> masks[STRIPS] = {};
    Softmax softmax[STRIPS] = {};
    Strip<WIDTH> sums[STRIPS] = {};
    float q_scales[2] = {0, 1}; /* with TURNS_Q; the first is 0 until then */

    static __host__ __device__ int strip_mask_bytes(const attention_args &args) {
        return args.mask_bytes ? STRIP * mask_pitch(KEYS, args.mask_bytes) : 0;
    }

    static __host__ __device__ int shared_bytes(const attention_args &args) {
        return Q_BYTES + KeysAndValues::BYTES + WARPS * STRIPS * strip_mask_bytes(args) +
               (args.v_skewed ? WIDTH * 16 : 0);
    }

    /* Among these warps'. */
    static DEVICE int strip_index(int strip) {
        return threadIdx.x % THREADS / 32 * STRIPS + strip;
    }

    DEVICE char *mask_room(int index) const {
        return shared + Q_BYTES + KeysAndValues::BYTES + index * strip_mask_bytes(args);
    }

    /* The warp's rows of the tile of Q. */
    DEVICE OwnRows own_rows() const {
        return {shared + strip_index(0) * STRIP * LINE_BYTES};
    }

    /* Where they are in q or out. */
    DEVICE LineStarts row_starts(const char *tensor, const opdock_heads &of) const {
        const int row = first_row + strip_index(0) * STRIP + lane();
        return {{row < head.rows() ? tensor + head.row(row).start(of) : nullptr}};
    }

    /* For one of so many parts. It reads no tensor. */
    DEVICE void start(int parts) {
        const int last_row = min(first_row + ROWS, head.rows()) - 1;
        tiles = tiles.of(args,
                         head.visible(query_of_row(args, first_row), query_of_row(args, last_row)),
                         parts, head.batch, head.key_head, first_row / ROWS);
        EACH (strip, STRIPS)
            EACH (half, 2) {
                const Row<int> row =
                    head.row(min(first_row + strip_index(strip) * STRIP + own_row(half), last_row));
                diagonals[strip][half] = head.diagonal(row.query - head.first_query);
                if (!PLAIN && args.mask)
                    masks[strip].rows[half] = args.mask + row.start(args.plan.mask);
            }
        if (!PLAIN && args.mask)
            EACH (strip, STRIPS)
                masks[strip].share_lines();
    }

    DEVICE void fetch_queries() const {
        const opdock_attention_plan &plan = args.plan;
        const LineStarts starts = row_starts(args.q, plan.q);
        const int count = OwnRows::count(static_cast<int>(plan.depth));
        if (args.aligned_q && plan.type == TYPE_OF<T> && plan.depth % CHUNK == 0)
            own_rows().copy_scattered(starts, count);
        else
            own_rows().template convert<T>({nullptr, 0, plan.q.column, 0, count, plan.type, false},
                                           starts, true);
    }

    DEVICE void fetch_keys(Tile<int> tile) {
        if (tile.first >= tiles.end)
            return;
        if (args.plan.paged)
            cache.receive_pages(tile.first, tiles.begin, tiles.end);
        cache.template fetch<false>(tile.first, tiles.end);
        if (LIKELY(!tile.masked))
            return;
        EACH (strip, STRIPS) {
            char *room = mask_room(strip_index(strip));
            if (args.mask_gathered)
                masks[strip].gather(args, room, tile.first, tiles.end - tile.first);
            else
                masks[strip].copy(args, room, tile.first, tiles.end - tile.first);
        }
    }

    /* Refills the tile that has just been used, and waits for the other. A lone warp needs no
     * barrier first, and so keeps both on their way. */
    template <class Fetch, class Settle> static DEVICE void exchange(Fetch fetch, Settle settle) {
        if constexpr (WARPS > 1) {
            await_copies<0>();
            settle();
            __syncthreads();
        } else {
            __syncwarp();
        }
        fetch();
        close_copies();
        if constexpr (WARPS == 1) {
            await_copies<1>();
            settle();
            __syncwarp();
        }
    }

    DEVICE void turn_queries() {
        q_scales[0] = turn_queries_to_f16<WIDTH>(shared, 0);
        if (head.rows() - first_row > STRIP / 2)
            q_scales[1] = turn_queries_to_f16<WIDTH>(shared, 1);
    }

    DEVICE void score(Strip<KEYS> (&scores)[STRIPS]) const {
        const int depth = static_cast<int>(args.plan.depth);
        if constexpr (!FP8)
            add_scores<T, WIDTH, ROWS, KEYS>(scores, shared, strip_index(0), cache.tiles, depth);
        else if (PLAIN || args.plan.k_type == OPDOCK_F8E4M3)
            add_fp8_scores<WIDTH, KEYS, true>(scores[0], shared, cache.tiles, depth);
        else
            add_fp8_scores<WIDTH, KEYS, false>(scores[0], shared, cache.tiles, depth);
        if constexpr (TURNS_Q)
            EACH (j, KEYS / CHUNK)
                EACH (i, 4)
                    scores[0][j][i] *= q_scales[i / 2];
    }

    DEVICE void sum(const Operand<KEYS> (&weights)[STRIPS]) {
        const char *v = cache.tiles + cache.V_OFFSET;
        const int features = static_cast<int>(args.plan.value_depth);
        if constexpr (FP8) {
            if (PLAIN || args.plan.v_type == OPDOCK_F8E4M3)
                add_fp8_values<WIDTH, KEYS, true>(sums[0], weights[0], v, cache.V_CHUNK, features);
            else
                add_fp8_values<WIDTH, KEYS, false>(sums[0], weights[0], v, cache.V_CHUNK, features);
        } else if (!PLAIN && args.v_transposed) {
            add_values<T, WIDTH, KEYS, STRIPS, true>(sums, weights, v, features);
        } else {
            add_values<T, WIDTH, KEYS, STRIPS, false>(sums, weights, v, features);
        }
    }

    DEVICE void attend(Tile<int> tile, Tile<int> next) {
        Strip<KEYS> scores[STRIPS] = {};
        Operand<KEYS> weights[STRIPS];
        exchange([&] { cache.fetch_values(tile.first, tiles.end); }, [&] { cache.settle_keys(); });
        cache.request_pages(next.first);
        if constexpr (TURNS_Q)
            if (!LIKELY(q_scales[0] != 0))
                turn_queries();
        score(scores);
        if (!PLAIN && !LIKELY(!tile.masked && !args.capped && args.early_scale == 1))
            EACH (strip, STRIPS) {
                cap<KEYS>(scores[strip], args);
                masks[strip].template adjust<4>(args, mask_room(strip_index(strip)), tile.masked,
                                                scores[strip]);
            }
        EACH (strip, STRIPS) {
            const int own[] = {diagonals[strip][0] - tile.first, diagonals[strip][1] - tile.first};
            const int end = tiles.end - tile.first;
            if (__any_sync(~0U, has_unseen<KEYS>(own, end, args.window) || cache.has_absent())) {
                hide_unseen<KEYS>(scores[strip], own, end, args.window);
                cache.hide_absent(scores[strip]);
            }
            softmax[strip]
                .template weigh<KEYS>(scores[strip], args.late_scale)
                .template apply<WIDTH>(sums[strip]);
            pack<std::conditional_t<FP8, __half, T>, KEYS>(weights[strip], scores[strip]);
        }
        exchange([&] { fetch_keys(next); }, [&] { cache.settle_values(tile.first); });
        sum(weights);
    }

    DEVICE Tile<int> tile_from(int first) const {
        return PLAIN ? Tile<int>{first, false} : tiles.from(args, first);
    }

    /* After `start`, takes its turn at the tiles. */
    DEVICE void attend_all(int part) {
        Tile<int> tile = tile_from(tiles.start(part));
        cache.request_pages(tile.first);
        fetch_keys(tile);
        fetch_queries();
        close_copies();
        while (tile.first < tiles.end) {
            const Tile<int> next = tile_from(tile.first + tiles.stride);
            attend(tile, next);
            tile = next;
        }
        await_copies<0>(); /* Q's, if there was no key */
        __syncwarp();
    }
};
