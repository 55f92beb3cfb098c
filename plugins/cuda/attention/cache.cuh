/* Fetches one head's tiles of K and V, from a tensor or from pages, for the kernels of warps.cuh.
 *
 * A tile holds elements of T, or with FP8 the cache's own bytes. With pages, each lane looks up the
 * keys of its own number, and shuffles their addresses to the lanes that copy them. So a page may
 * have any size. */
#pragma once

#include "pages.cuh"
#include "skewed.cuh"

constexpr int KEYS = 64; /* of a tile */

template <class T, int WIDTH, int THREADS, bool FP8, bool PLAIN> struct Cache {
    static constexpr bool ONCE = THREADS == 32; /* in decoding */
    static constexpr int SIZE = FP8 ? 1 : 2;    /* of an element in a tile */
    static constexpr int CHUNKS = WIDTH * SIZE / 16;
    static constexpr int BYTES = 2 * KEYS * WIDTH * SIZE;
    /* Where lines are half a panel wide, K and V lie side by side. */
    static constexpr int V_OFFSET = CHUNKS < 8 ? 0 : BYTES / 2;
    static constexpr int V_CHUNK = CHUNKS < 8 ? CHUNKS : 0;
    static constexpr int OWN_KEYS = KEYS / 32;

    const Head<int> &head;
    char *tiles;
    char *spill; /* for SkewedTile */
    RawIndex requested[OWN_KEYS] = {};
    int pages[OWN_KEYS] = {};     /* of the current tile's keys, or -1 */
    int page_rows[OWN_KEYS] = {}; /* within those pages */

    static DEVICE int own_key(int first, int i) {
        return first + 32 * i + lane();
    }

    DEVICE void request_pages(int first) {
        if (head.args.plan.paged)
            EACH (i, OWN_KEYS)
                requested[i] = load_page_id(head.args, head.batch, own_key(first, i));
    }

    /* Makes the requested tile the current one. Keys in pages before `begin` are left out. */
    DEVICE void receive_pages(int first, int begin, int end) {
        const attention_args &args = head.args;
        EACH (i, OWN_KEYS) {
            const int key = own_key(first, i);
            page_rows[i] = row_in_page(args, key);
            const bool before = key - page_rows[i] + static_cast<int>(args.plan.page_size) <= begin;
            pages[i] = before || key >= end ? -1 : checked_page(args, requested[i]);
        }
    }

    /* Of this lane's keys. */
    DEVICE bool has_absent() const {
        return (pages[0] | pages[1]) < 0;
    }

    DEVICE void hide_absent(Strip<KEYS> &scores) const {
        EACH (i, OWN_KEYS) {
            const uint32_t absent = __ballot_sync(~0U, pages[i] < 0);
            if (absent)
                EACH (j, 32 / CHUNK)
                    EACH (k, 4)
                        if (absent >> own_column() & 1U << (j * CHUNK + k % 2))
                            scores[4 * i + j][k] = HIDDEN;
        }
    }

    DEVICE LineStarts key_starts(const char *tensor, const opdock_heads &of) const {
        LineStarts starts = {};
        if (head.args.plan.paged)
            EACH (i, OWN_KEYS) {
                const char *start = tensor + head.key_head * of.head +
                                    static_cast<uint32_t>(pages[i]) * of.batch +
                                    static_cast<uint32_t>(page_rows[i]) * of.row;
                starts.own[i] = pages[i] >= 0 ? start : nullptr;
            }
        return starts;
    }

    DEVICE const char *tile_start(const char *tensor, const opdock_heads &of, int first) const {
        return tensor + head.batch * of.batch + head.key_head * of.head + first * of.row;
    }

    /* Where several warps read a tile, each thread widens in place the bytes that it has copied. */
    DEVICE bool widens() const {
        return THREADS > 32 && head.args.fp8_tiles;
    }

    DEVICE void widen_in_place(char *tile) const {
        const auto from = [&](opdock_type type) {
            Filler<KEYS, CHUNKS, THREADS>{tile}.each([&](uint32_t at, int) {
                store_at(tile + at, widen_chunk<T>(load_at<uint2>(tile + at), type));
            });
        };
        if (head.args.plan.k_type == OPDOCK_F8E4M3)
            from(OPDOCK_F8E4M3);
        else
            from(OPDOCK_F8E5M2);
    }

    /* With a line for each key. */
    template <bool IS_V> DEVICE void fetch(int first, int end) const {
        using Lines = Filler<KEYS, CHUNKS, THREADS, KEYS, ONCE>;
        const attention_args &args = head.args;
        const opdock_attention_plan &plan = args.plan;
        const opdock_heads &of = IS_V ? plan.v : plan.k;
        const char *tensor = IS_V ? args.v : args.k;
        const opdock_type type = IS_V ? plan.v_type : plan.k_type;
        const bool aligned = IS_V ? args.aligned_v : args.aligned_k;
        const int features = static_cast<int>(IS_V ? plan.value_depth : plan.depth);
        const bool copies =
            FP8 || PLAIN || (aligned && type == TYPE_OF<T> && features % CHUNK == 0);
        const int count = Lines::count(features, 16 / SIZE);
        const Lines lines = {tiles + (IS_V ? V_OFFSET : 0), IS_V ? V_CHUNK : 0};
        const char *start = tile_start(tensor, of, first);
        if (LIKELY(!plan.paged && copies && features == WIDTH && end - first >= KEYS))
            return lines.copy_whole(start + Lines::chunk() * 16, of.row);
        const LineStarts starts = key_starts(tensor, of);
        if (widens())
            return lines.each([&](uint32_t to, int line) {
                const char *in_page = starts.of(line, line / 32);
                const char *from = plan.paged ? in_page : start + line * of.row;
                copy_half_chunk(from && count && line < end - first,
                                shared_address(lines.tile) + to, from + Lines::chunk() * CHUNK);
            });
        if constexpr (!FP8)
            if (!LIKELY(copies))
                return lines.template convert<T>({start + Lines::chunk() * CHUNK * of.column,
                                                  of.row, of.column, end - first, count, type,
                                                  aligned},
                                                 starts, plan.paged);
        if (!PLAIN && !LIKELY(plan.page_size % STRIP == 0))
            return lines.copy_scattered(starts, count);
        const auto run = [&](int line) {
            const char *in_page = starts.of(line, line / 32);
            return plan.paged ? in_page : start + line * of.row;
        };
        lines.copy_runs(run, of.row, end - first, count);
    }

    DEVICE SkewedTile<WIDTH, THREADS> skewed(int first) const {
        const opdock_heads &v = head.args.plan.v;
        return {tiles + V_OFFSET, spill, tile_start(head.args.v, v, first), v.column};
    }

    /* With a line for each feature. No chunk spans two pages. */
    DEVICE void fetch_transposed(int first, int end) const {
        using Lines = Filler<WIDTH, KEYS / CHUNK, THREADS, WIDTH, ONCE>;
        const attention_args &args = head.args;
        const opdock_heads &v = args.plan.v;
        const int features = static_cast<int>(args.plan.value_depth);
        const int key = Lines::chunk() * CHUNK;
        if (args.v_skewed)
            return skewed(first).copy(features, end - first);
        const char *from = tile_start(args.v, v, first + key);
        if (args.plan.paged) {
            const LineStarts starts = key_starts(args.v, v);
            const char *halves[] = {starts.of(key, 0), starts.of(key, 1)};
            from = key < 32 ? halves[0] : halves[1];
        }
        const int count = from ? Lines::count(end - first) : 0;
        const Lines lines = {tiles + V_OFFSET};
        if (LIKELY(args.aligned_v && args.plan.v_type == TYPE_OF<T>))
            lines.copy(from, v.column, features, 2 * count);
        else
            lines.template convert<T>(
                {from, v.column, v.row, features, count, args.plan.v_type, args.aligned_v}, {},
                false);
    }

    DEVICE void fetch_values(int first, int end) const {
        if constexpr (!FP8 && !PLAIN)
            if (head.args.v_transposed)
                return fetch_transposed(first, end);
        fetch<true>(first, end);
    }

    /* Each is called once this thread's copies have landed. */
    DEVICE void settle_keys() const {
        if (widens())
            widen_in_place(tiles);
    }

    DEVICE void settle_values(int first) const {
        if (widens())
            widen_in_place(tiles + V_OFFSET);
        if constexpr (!FP8 && !PLAIN)
            if (!LIKELY(!head.args.v_skewed))
                skewed(first).shift();
    }
};
