/* Brings a decoding warp's keys and values into L2. */
#pragma once

#include "decode_merge.cuh"
#include "pages.cuh"

/* `page` is the unit's batch entry if there are no pages. */
DEVICE const char *line_start(const char *tensor, const opdock_heads &of, int page, Unit unit,
                              int line) {
    return tensor + page * of.batch + unit.key_head * of.head + line * of.row;
}

/* Eight adjacent lanes take a key's first `bytes`, since L2 takes one sector at a time. */
template <int MOST_BYTES> DEVICE void prefetch_key(const char *start, int bytes) {
    const int own = lane() % 8 * 32;
    EACH (i, (MOST_BYTES + 255) / 256)
        if (own + 256 * i < bytes)
            prefetch_to_l2(start + own + 256 * i);
}

/* Up to CLUSTER_KEYS evenly spaced keys, whose elements have `size` bytes. */
template <int WIDTH>
DEVICE void prefetch_run(const opdock_attention_plan &plan, const char *k, const char *v, int size,
                         int keys) {
    k += lane() / 8 * plan.k.row;
    v += lane() / 8 * plan.v.row;
    EACH (i, CLUSTER_KEYS / 4) {
        const bool exists = 4 * i < keys - lane() / 8;
        prefetch_key<2 * WIDTH>(k + 4 * i * plan.k.row,
                                exists ? static_cast<int>(plan.depth) * size : 0);
        prefetch_key<2 * WIDTH>(v + 4 * i * plan.v.row,
                                exists ? static_cast<int>(plan.value_depth) * size : 0);
    }
}

/* The start of a unit's tile of DECODE_KEYS, while the previous kernel runs. That may yet change
 * the length and the page ids, but seldom does. More would only delay that kernel's own reads. */
template <int WIDTH, int SIZE>
DEVICE void prefetch_tile(const attention_args &args, Unit unit, int number) {
    constexpr int RUNS = DECODE_KEYS / CLUSTER_KEYS / SIZE;
    const opdock_attention_plan &plan = args.plan;
    const int64_t length = load_length(args, unit.batch).value(plan.long_lengths);
    const opdock_attention_entry entry = {0, plan.queries, opdock_valid_keys(&plan, length)};
    const opdock_key_range seen = opdock_visible_keys(&plan, entry, 0);
    const int first = (static_cast<int>(seen.first) / DECODE_KEYS + number) * DECODE_KEYS;
    const int own_page =
        plan.paged ? checked_page(
                         args, load_page_id(args, unit.batch, first + lane() % RUNS * CLUSTER_KEYS))
                   : unit.batch;
#pragma unroll 1
    for (int run = 0; run < RUNS; run++) {
        const int page = __shfl_sync(~0U, own_page, run), key = first + run * CLUSTER_KEYS;
        const int line = plan.paged ? row_in_page(args, key) : key;
        prefetch_run<WIDTH>(plan, line_start(args.k, plan.k, page, unit, line),
                            line_start(args.v, plan.v, page, unit, line), SIZE,
                            page < 0 ? 0 : static_cast<int>(seen.end) - key);
    }
}
