/* How a warp of the Hopper kernel writes its strip of an item. */
#pragma once

#include "hopper_shared.cuh"
#include "recompute.cuh"
#include "softmax.cuh"

/* Word j of lane i becomes word i of lane j, within each quad. */
DEVICE void transpose_quad(uint32_t (&words)[4]) {
    EACH (bit, 2) {
        const bool upper = lane() >> bit & 1;
        EACH (j, 4)
            if (!(j >> bit & 1)) {
                uint32_t &low = words[j], &high = words[j + (1 << bit)];
                const uint32_t got = __shfl_xor_sync(~0U, upper ? low : high, 1 << bit);
                low = upper ? got : low;
                high = upper ? high : got;
            }
    }
}

template <class S> struct Output {
    static constexpr int WIDTH = S::WIDTH;

    const hopper_args &hopper;
    const Item &item;
    char *room;
    const int first_query; /* of the strip */

    DEVICE Row<int> row(int half) const {
        return {item.batch, item.head, first_query + own_row(half)};
    }

    DEVICE void store_by_tma(const Operand<WIDTH> &results) const {
        await_stored_boxes();
        __syncwarp();
        EACH (step, WIDTH / STRIP)
            store_square(shared_address(room) + square_offset<STRIP, true>(0, step), results[step]);
        publish_stores();
        __syncwarp();
        if (lane() == 0)
            EACH (panel, S::PANELS)
                store_box(
                    hopper.maps[MAP_OUT],
                    box_at(hopper, MAP_OUT, panel * PANEL, first_query, item.head, item.batch),
                    room + panel * STRIP * LINE_BYTES);
    }

    /* A quad trades pairs, so that each lane stores a whole chunk. */
    DEVICE void store_directly(const Operand<WIDTH> &results) const {
        const attention_args &args = hopper.base;
        EACH (half, 2) {
            const int features =
                row(half).query < item.end_query ? static_cast<int>(args.plan.value_depth) : 0;
            char *to = args.out + row(half).start(args.plan.out) + lane() % 4 * 16;
            EACH (j, WIDTH / STRIP / 2) {
                uint32_t words[4] = {results[2 * j][half], results[2 * j][2 + half],
                                     results[2 * j + 1][half], results[2 * j + 1][2 + half]};
                transpose_quad(words);
                if (4 * j * CHUNK < features - lane() % 4 * CHUNK)
                    store_at(to + 4 * j * 16, uint4{words[0], words[1], words[2], words[3]});
            }
        }
    }

    /* TMA would write a ragged call's next entry too, and recomputing must see what was stored. */
    DEVICE bool put_halves(const Softmax &ended, const Strip<WIDTH> &sums) const {
        const attention_args &args = hopper.base;
        float shares[2];
        Operand<WIDTH> results;
        EACH (half, 2)
            shares[half] = ended.share(args, row(half), row(half).query < item.end_query, half);
        const bool finite =
            __all_sync(~0U, round_results<typename S::T, WIDTH>(results, sums, shares));
        if (S::NARROW &&
            LIKELY(finite && (!args.plan.ragged || first_query + STRIP <= item.end_query)))
            store_by_tma(results);
        else
            store_directly(results);
        return finite;
    }

    DEVICE bool put_floats(const Softmax &ended, const Strip<WIDTH> &sums) const {
        const Head<int> head(hopper.base, item.batch, item.key_head);
        const int member = item.head - item.key_head * head.group();
        bool finite = true;
        EACH (half, 2)
            finite &= ended.put_floats<WIDTH, true>(
                head, (row(half).query - head.first_query) * head.group() + member, item.part, sums,
                half);
        return __all_sync(~0U, finite);
    }

    DEVICE void put(const Softmax &ended, const Strip<WIDTH> &sums) const {
        const attention_args &args = hopper.base;
        if (first_query >= item.end_query)
            return;
        if (LIKELY(args.partials || args.plan.type == OPDOCK_F32 ? put_floats(ended, sums)
                                                                 : put_halves(ended, sums)))
            return;
        const Head<int> head(args, item.batch, item.key_head);
#pragma unroll 1
        for (int query = first_query; query < min(first_query + STRIP, item.end_query); query++)
            recompute_row(head, {item.batch, item.head, query}, 0, args.plan.value_depth);
    }
};
