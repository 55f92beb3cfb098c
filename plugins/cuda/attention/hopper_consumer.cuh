/* A warpgroup of the Hopper kernel that computes: each warp has one strip of an item's rows. */
#pragma once

#include "hopper_shared.cuh"
#include "mask.cuh"
#include "recompute.cuh"
#include "softmax.cuh"

template <class S> struct Consumer {
    using T = typename S::T;
    static constexpr int KEYS = S::KEYS;
    static constexpr int WIDTH = S::WIDTH;

    const hopper_args &hopper;
    typename S::Shared &shared;
    const int warp;               /* among the consumers' */
    uint32_t items = 0, used = 0; /* items begun, and tiles of K and V given back */
    int seen[2] = {};             /* keys, from the next tile's first on */
    int mask_key = 0, mask_end = 0;
    uint32_t mixed_tiles = 0; /* in a row, for all that is known */
    MaskStrip<T, KEYS> mask = {};
    Softmax softmax = {};
    Operand<WIDTH> queries = {};
    Strip<KEYS> scores = {};
    Operand<KEYS> weights = {};
    Strip<WIDTH> sums = {};

    /* Barrier 0 is the block's. */
    DEVICE void take_turn() const {
        asm volatile("bar.sync %0, %1;" ::"r"(1 + warp / 4), "n"(2 * WARPGROUP) : "memory");
    }

    DEVICE void pass_turn() const {
        const int next = warp / 4 + 1 < S::CONSUMERS ? warp / 4 + 1 : 0;
        asm volatile("bar.arrive %0, %1;" ::"r"(1 + next), "n"(2 * WARPGROUP) : "memory");
    }

    DEVICE void fetch_mask() {
        __syncwarp();
        mask.copy(hopper.base, shared.mask[warp], mask_key, mask_end - mask_key);
        close_copies();
        mask_key += KEYS;
    }

    /* Returns the next item's tiles. */
    DEVICE int begin_item() {
        const opdock_attention_plan &plan = hopper.base.plan;
        if (!S::HOLDS_Q && items)
            shared.q_ring.release(items - 1);
        shared.q_ring.await(items);
        const Item &item = shared.items[items % S::ITEMS];
        const int tiles = __shfl_sync(~0U, item.tiles, 0);
        EACH (half, 2) {
            const int query = min(item.first_query + warp * STRIP + own_row(half),
                                  static_cast<int>(plan.queries) - 1);
            seen[half] =
                static_cast<int>(opdock_seen_keys(&plan, item.valid, query)) - item.first_key;
            if constexpr (S::MASKED)
                mask.rows[half] = hopper.base.mask + item.batch * plan.mask.batch +
                                  item.head * plan.mask.head + query * plan.mask.row;
        }
        if constexpr (S::MASKED) {
            mask.share_lines();
            mask_key = item.first_key;
            mask_end = min(item.valid, item.first_key + tiles * KEYS);
            fetch_mask();
        }
        if constexpr (S::HOLDS_Q) {
            EACH (step, WIDTH / STRIP)
                load_square(queries[step],
                            shared_address(shared.q) + square_offset<S::ROWS, true>(warp, step));
            __syncwarp();
            shared.q_ring.release(items);
        }
        items++;
        return tiles;
    }

    template <bool ADD> DEVICE void score_step(const Matrix<KEYS> &keys, int step) {
        const Matrix<S::ROWS> own(shared.q[(items - 1) % S::Q_SLOTS] +
                                  warp / 4 * 4 * STRIP * LINE_BYTES);
        if constexpr (S::HOLDS_Q)
            multiply_async<T, KEYS, ADD, false>(scores, queries[step], keys.across(step));
        else
            multiply_async<T, KEYS, ADD, false>(scores, own.across(step), keys.across(step));
    }

    DEVICE void start_scores(uint32_t count) {
        const Matrix<KEYS> keys(shared.tiles[count % S::SLOTS]);
        open_products();
        EACH (step, WIDTH / STRIP) {
            if (step)
                score_step<true>(keys, step);
            else
                score_step<false>(keys, step);
        }
        close_products();
    }

    DEVICE void start_sums(uint32_t count) {
        const Matrix<S::TRANSPOSED ? WIDTH : KEYS> values(shared.tiles[count % S::SLOTS]);
        open_products();
        EACH (step, KEYS / STRIP)
            multiply_async<T, WIDTH, true, !S::TRANSPOSED>(
                sums, weights[step], S::TRANSPOSED ? values.across(step) : values.down(step));
        close_products();
    }

    /* Scanning the mask takes a tenth of a tile's time, so it is done less often while it finds
     * nothing to skip. */
    DEVICE Shown look_at_mask() {
        constexpr uint32_t PATIENCE = 4, SELDOM = 16;
        Shown shown = Shown::SOME;
        if constexpr (std::is_same_v<typename S::Mask, uint8_t>) {
            if (mixed_tiles < PATIENCE || mixed_tiles % SELDOM == 0)
                shown = mask.shown(hopper.base, shared.mask[warp]);
            mixed_tiles = shown == Shown::SOME ? mixed_tiles + 1 : 0;
        }
        return shown;
    }

    DEVICE Decay weigh() {
        if constexpr (S::MASKED) {
            await_copies<0>();
            __syncwarp();
            const Shown shown = look_at_mask();
            if (shown == Shown::SOME)
                mask.template apply<typename S::Mask>(hopper.base, shared.mask[warp], scores);
            if (shown == Shown::NONE)
                EACH (j, KEYS / CHUNK)
                    EACH (i, 4)
                        scores[j][i] = HIDDEN;
            fetch_mask();
        }
        hide_unseen<KEYS>(scores, seen);
        EACH (half, 2)
            seen[half] -= KEYS;
        const Decay decay = softmax.weigh<KEYS>(scores, hopper.base.late_scale);
        pin<KEYS>(scores);
        return decay;
    }

    DEVICE void leave_partials(const Item &item, const Softmax &ended) const {
        const opdock_attention_plan &plan = hopper.base.plan;
        const int group = static_cast<int>(plan.group);
        const Head head(plan, item.batch, item.head / group);
        EACH (half, 2) {
            const int query = item.first_query + warp * STRIP + own_row(half);
            float *partial =
                partial_of<float>(hopper.base, head, query * group + item.head % group, item.part);
            ended.leave<WIDTH>(hopper.base, query < plan.queries ? partial : nullptr, sums, half);
        }
    }

    DEVICE void recompute(const Item &item) const {
        const opdock_attention_plan &plan = hopper.base.plan;
        const int group = static_cast<int>(plan.group);
        const int first = item.first_query + warp * STRIP;
        await_written_boxes();
#pragma unroll 1
        for (int query = first; query < first + STRIP && query < plan.queries; query++)
            recompute_row<T>(hopper.base, Head(plan, item.batch, item.head / group),
                             query * group + item.head % group, 0, plan.value_depth);
    }

    DEVICE void put_results(const Item &item, const Softmax &ended) const {
        char *room = shared.out[warp];
        Operand<WIDTH> results;
        const bool finite = ended.divide<T, WIDTH>(results, sums);
        await_stored_boxes();
        __syncwarp();
        EACH (step, WIDTH / STRIP)
            store_square(shared_address(room) + square_offset<STRIP, true>(0, step), results[step]);
        publish_stores();
        __syncwarp();
        if (lane() == 0)
            EACH (panel, WIDTH / PANEL)
                store_box(hopper.maps[MAP_OUT],
                          box_at(hopper, MAP_OUT, panel * PANEL, item.first_query + warp * STRIP,
                                 item.head, item.batch),
                          room + panel * STRIP * LINE_BYTES);
        if (!LIKELY(finite))
            recompute(item);
    }

    /* Of the item before the one that was begun last. */
    DEVICE void end_item(const Softmax &ended) {
        const Item &item = shared.items[(items - 2) % S::ITEMS];
        if (hopper.base.partials)
            leave_partials(item, ended);
        else
            put_results(item, ended);
        EACH (j, WIDTH / CHUNK)
            EACH (i, 4)
                sums[j][i] = 0;
    }

    /* Scores one tile, and adds up the one before, which with NEW_ITEM is another item's last. */
    template <bool NEW_ITEM> DEVICE void turn() {
        const Softmax ended = softmax;
        shared.ring.await(used);
        shared.ring.await(used + 1);
        take_turn();
        start_scores(used);
        start_sums(used + 1);
        pass_turn();
        await_products<1, KEYS>(scores);
        shared.ring.release(used++);
        if constexpr (NEW_ITEM)
            softmax = {};
        const Decay decay = weigh();
        /* Returns at once, as no total is negative. But for a branch that depends on the weights,
         * ptxas would wait for the sums before it makes them. */
        shared.ring.await(used, softmax.total[0] + softmax.total[1] < 0);
        await_products<0, WIDTH>(sums);
        shared.ring.release(used++);
        if constexpr (NEW_ITEM)
            end_item(ended);
        else
            decay.apply<WIDTH>(sums);
        pack<T, KEYS>(weights, scores);
    }

    DEVICE void first_turn() {
        if (warp / 4 == S::CONSUMERS - 1)
            pass_turn();
        shared.ring.await(used);
        take_turn();
        start_scores(used);
        pass_turn();
        await_products<0, KEYS>(scores);
        shared.ring.release(used++);
        weigh();
        pack<T, KEYS>(weights, scores);
    }

    DEVICE void last_turn() {
        shared.ring.await(used);
        if (warp / 4 == 0)
            take_turn();
        start_sums(used);
        await_products<0, WIDTH>(sums);
        end_item(softmax);
        await_stored_boxes();
    }

    DEVICE void run() {
        int tiles = begin_item();
        first_turn();
        for (;;) {
#pragma unroll 1
            while (--tiles)
                turn<false>();
            tiles = begin_item();
            if (!tiles)
                break;
            turn<true>();
        }
        last_turn();
    }
};
