/* What the decoding kernels share. A warp merges what several warps or blocks made of one row's
 * keys, always in their order. */
#pragma once

#include "decode.h"
#include "recompute.cuh"
#include "softmax.cuh"

/* A unit, by its place in the call. */
struct Unit {
    int batch, key_head, strip;

    static DEVICE Unit at(const attention_args &args, uint32_t index) {
        const uint32_t head = quotient(index, args.by_blocks);
        const uint32_t batch = quotient(head, args.by_key_heads);
        return {static_cast<int>(batch),
                static_cast<int>(head - batch * static_cast<uint32_t>(args.plan.key_heads)),
                static_cast<int>(index - head * static_cast<uint32_t>(args.cut.blocks))};
    }
};

/* Eight adjacent lanes bring a key's first `bytes` into L2, which takes one sector at a time. */
template <int MOST_BYTES> DEVICE void prefetch_key(const char *start, int bytes) {
    const int own = lane() % 8 * 32;
    EACH (i, (MOST_BYTES + 255) / 256)
        if (own + 256 * i < bytes)
            prefetch_to_l2(start + own + 256 * i);
}

/* In shared memory or in scratch. The maximum is still to be multiplied by late_scale. */
template <int WIDTH> struct alignas(16) PartialRow {
    Pack<float, WIDTH / 32> sums[32];
    float2 max_and_total;
};

/* Each lane has adjacent features. */
template <int WIDTH> struct MergedRow {
    static constexpr int OWN = WIDTH / 32;

    Pack<float, OWN> sums = {};
    float row_max = HIDDEN, total = 0;

    /* Takes in the partial rows at(0) to at(count - 1), and loads AT_ONCE together. */
    template <int AT_ONCE, class At> DEVICE void add(const attention_args &args, int count, At at) {
        const float rate = args.late_scale * LOG2_E;
#pragma unroll 1
        for (int done = 0; done < count; done += AT_ONCE) {
            Pack<float, OWN> given[AT_ONCE];
            float2 stats[AT_ONCE];
            float top = row_max;
            EACH (i, AT_ONCE) {
                const PartialRow<WIDTH> *partial = at(min(done + i, count - 1));
                given[i] = partial->sums[lane()];
                stats[i] = partial->max_and_total;
            }
            EACH (i, AT_ONCE)
                top = fmaxf(top, stats[i].x);
            const float base = top == HIDDEN ? 0 : top;
            const float kept = power_of_two((row_max - base) * rate);
            row_max = top;
            total *= kept;
            EACH (j, OWN)
                sums.at[j] *= kept;
            EACH (i, AT_ONCE) {
                const float weight =
                    done + i < count ? power_of_two((stats[i].x - base) * rate) : 0;
                total = fmaf(weight, stats[i].y, total);
                EACH (j, OWN)
                    sums.at[j] = fmaf(weight, given[i].at[j], sums.at[j]);
            }
        }
    }

    DEVICE void leave(PartialRow<WIDTH> &to) const {
        to.sums[lane()] = sums;
        if (lane() == 0)
            to.max_and_total = {row_max, total};
    }

    /* As row `index` of the unit's head, if it has one. */
    DEVICE void put(const attention_args &args, Unit unit, int index) const {
        const auto entry = opdock_entry_of(&args.plan, nullptr, args.q_offsets, unit.batch);
        const Row<int> row = Row<int>::of(args, unit.batch, unit.key_head,
                                          static_cast<int>(entry.first_query), index);
        if (row.query >= entry.first_query + entry.queries || entry.queries > args.most_queries)
            return;
        const float divisor = row.end(args, row_max * args.late_scale, total, lane() == 0);
        const float share = divisor == 0 ? 0 : args.v_scale / divisor;
        const int64_t step = args.plan.out.column;
        const int count = static_cast<int>(args.plan.value_depth) - lane() * OWN;
        char *to = args.out + row.start(args.plan.out) + lane() * OWN * step;
        bool finite = true;
        const auto store_as = [&](auto element) {
            EACH (j, OWN) {
                const auto result = static_cast<decltype(element)>(sums.at[j] * share);
                finite &= isfinite(static_cast<float>(result));
                if (j < count)
                    store_at(to + j * step, result);
            }
        };
        if (args.plan.type == OPDOCK_BF16)
            store_as(__nv_bfloat16{});
        else if (args.plan.type == OPDOCK_F16)
            store_as(__half{});
        else
            store_as(float{});
        if (!LIKELY(__all_sync(~0U, finite)))
            recompute_row(Head<int>(args, unit.batch, unit.key_head), row, 0,
                          args.plan.value_depth);
    }
};
