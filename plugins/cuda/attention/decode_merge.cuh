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

/* In shared memory or in scratch. The maximum is still to be multiplied by late_scale. */
template <int WIDTH> struct alignas(16) PartialRow {
    Pack<float, WIDTH / 32> sums[32];
    float2 max_and_total;
};

/* Where row `index` of a unit's head goes. But for a ragged call, that is known before the previous
 * kernel has ended. */
struct Destination {
    Unit unit;
    Row<int> row;
    char *start; /* NULL if the head has no such row */

    static DEVICE Destination of(const attention_args &args, Unit unit, int index) {
        const auto entry = opdock_entry_of(&args.plan, nullptr, args.q_offsets, unit.batch);
        const Row<int> row = Row<int>::of(args, unit.batch, unit.key_head,
                                          static_cast<int>(entry.first_query), index);
        const bool exists =
            row.query < entry.first_query + entry.queries && entry.queries <= args.most_queries;
        return {unit, row, exists ? args.out + row.start(args.plan.out) : nullptr};
    }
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
            Pack<float, OWN> given[AT_ONCE] = {};
            const float *owns[AT_ONCE]; /* apart from the loads, or each would work out its own */
            EACH (i, AT_ONCE)
                owns[i] = at(done + i)->sums[lane()].at;
            const int own = done + lane() % AT_ONCE;
            const float2 stats = own < count ? at(own)->max_and_total : float2{HIDDEN, 0};
            EACH (i, AT_ONCE)
                if (done + i < count)
                    given[i] = *reinterpret_cast<const Pack<float, OWN> *>(owns[i]);
            const float top = fmaxf(row_max, reduce_lanes(stats.x, AT_ONCE, fmaxf));
            const float base = top == HIDDEN ? 0 : top;
            const float kept = power_of_two((row_max - base) * rate);
            const float weight = power_of_two((stats.x - base) * rate);
            row_max = top;
            total = total * kept + sum_lanes(weight * stats.y, AT_ONCE);
            EACH (j, OWN)
                sums.at[j] *= kept;
            EACH (i, AT_ONCE) {
                const float share = __shfl_sync(~0U, weight, i);
                EACH (j, OWN)
                    sums.at[j] = fmaf(share, given[i].at[j], sums.at[j]);
            }
        }
    }

    DEVICE void leave(PartialRow<WIDTH> &to) const {
        to.sums[lane()] = sums;
        if (lane() == 0)
            to.max_and_total = {row_max, total};
    }

    DEVICE void put(const attention_args &args, const Destination &destination) const {
        const auto &[unit, row, start] = destination;
        if (!start)
            return;
        const float divisor = LIKELY(!args.sinks && !args.lse)
                                  ? total
                                  : row.end(args, row_max * args.late_scale, total, lane() == 0);
        const float share = divisor == 0 ? 0 : __fdividef(args.v_scale, divisor);
        const int64_t step = args.plan.out.column;
        const int count = static_cast<int>(args.plan.value_depth) - lane() * OWN;
        char *to = start + lane() * OWN * step;
        bool finite = true;
        const auto store_as = [&](auto element) {
            EACH (j, OWN) {
                const auto result = static_cast<decltype(element)>(sums.at[j] * share);
                finite &= isfinite(static_cast<float>(result));
                if (j < count)
                    store_at(to + j * step, result);
            }
        };
        if (LIKELY(args.plan.type == OPDOCK_BF16))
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
