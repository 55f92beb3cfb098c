/* A warpgroup of the Hopper kernel that computes: each warp has one strip of an item's rows. */
#pragma once

#include "hopper_output.cuh"
#include "mask.cuh"
#include "softcap.cuh"

template <class S> struct Consumer {
    using T = typename S::T;
    static constexpr int KEYS = S::KEYS;
    static constexpr int WIDTH = S::WIDTH;

    const hopper_args &hopper;
    typename S::Shared &shared;
    const int warp;               /* among the consumers' */
    uint32_t items = 0, used = 0; /* items begun, and tiles of K given back */
    /* The diagonal of this thread's first row, and the entry's end, from the next tile's first key.
     */
    int diagonal = 0, end = 0;
    int mask_key = 0;
    bool masked = false; /* the next tile is */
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
        mask.copy(hopper.base, shared.mask[warp], mask_key, end);
        close_copies();
    }

    DEVICE void begin_mask(const Item &item) {
        const attention_args &args = hopper.base;
        masked = item.first_masked;
        if (!args.mask)
            return;
        EACH (half, 2) {
            const int query =
                min(item.first_query + warp * STRIP + own_row(half), item.end_query - 1);
            mask.rows[half] =
                args.mask + Row<int>{item.batch, item.head, query}.start(args.plan.mask);
        }
        mask.share_lines();
        mask_key = item.first_key;
        if (masked)
            fetch_mask();
    }

    /* Returns the next item's tiles. */
    DEVICE int begin_item() {
        if (!S::HOLDS_Q && items)
            shared.q_ring.release(items - 1);
        shared.q_ring.await(items);
        const Item &item = shared.items[items % S::ITEMS];
        const int tiles = __shfl_sync(~0U, item.tiles, 0);
        diagonal = item.diagonal + warp * STRIP + own_row(0) - item.first_key;
        end = item.valid - item.first_key;
        if constexpr (S::MASKED)
            if (tiles)
                begin_mask(item);
        if constexpr (S::HOLDS_Q) {
            EACH (step, WIDTH / STRIP)
                load_square(queries[step],
                            shared_address(shared.q) + square_offset<S::ROWS, true>(warp, step));
            shared.q_ring.release(items);
        }
        items++;
        return tiles;
    }

    template <bool ADD>
    DEVICE void score_step(const Matrix<S::ROWS> &own, const Matrix<KEYS> &keys, int step) {
        if constexpr (S::HOLDS_Q)
            multiply_async<T, KEYS, ADD, false>(scores, queries[step], keys.across(step));
        else
            multiply_async<T, KEYS, ADD, false>(scores, own.across(step), keys.across(step));
    }

    DEVICE void start_scores(uint32_t count) {
        const Matrix<KEYS> keys(shared.k[count % S::SLOTS]);
        /* With one slot, the compiler would keep every step's descriptor in registers. */
        const uint32_t slot = S::Q_SLOTS > 1 ? (items - 1) % S::Q_SLOTS : count & hopper.zero;
        const Matrix<S::ROWS> own(shared.q[slot] + warp / 4 * 4 * STRIP * LINE_BYTES);
        open_products();
        EACH (step, WIDTH / STRIP) {
            if (step)
                score_step<true>(own, keys, step);
            else
                score_step<false>(own, keys, step);
        }
        close_products();
    }

    DEVICE void start_sums(uint32_t count) {
        const Matrix<S::TRANSPOSED ? WIDTH : KEYS> values(shared.v[count % S::SLOTS]);
        open_products();
        EACH (step, KEYS / STRIP)
            multiply_async<T, WIDTH, true, !S::TRANSPOSED>(
                sums, weights[step], S::TRANSPOSED ? values.across(step) : values.down(step));
        close_products();
    }

    /* What the softmax of the next tile of K needs to know. It is worked out before the turn, so
     * that most tiles take one branch between their scores and their weights. */
    struct Outlook {
        uint32_t holes;
        int next;
        bool hides;
    };

    DEVICE Outlook look_ahead() const {
        const attention_args &args = hopper.base;
        const Note &note = shared.notes[used % S::SLOTS];
        const bool hides = __any_sync(
            ~0U, has_unseen<KEYS>({diagonal, diagonal + 8}, end, args.window) | (note.holes != 0));
        return {note.holes, note.next, hides};
    }

    DEVICE void hide(uint32_t holes) {
        hide_unseen<KEYS>(scores, {diagonal, diagonal + 8}, end, hopper.base.window);
        if (holes)
            EACH (j, KEYS / CHUNK)
                EACH (i, 4)
                    scores[j][i] = holes >> j & 1 ? HIDDEN : scores[j][i];
    }

    DEVICE void move_on(int next) {
        const int step = S::MASKED ? next & ~1 : next;
        diagonal -= step;
        end -= step;
        if constexpr (S::MASKED) {
            mask_key += step;
            masked = next & 1;
            if (masked)
                fetch_mask();
        }
    }

    template <bool FIRST> DEVICE Decay weigh(const Outlook &outlook) {
        const attention_args &args = hopper.base;
        if constexpr (S::CAPPED) {
            Decay decay;
            if (!LIKELY(!outlook.hides))
                hide(outlook.holes);
            if (LIKELY((CappedSoftmax<KEYS>{args, softmax}.template weigh<FIRST>(scores, decay)))) {
                move_on(outlook.next);
                pin<KEYS>(scores);
                return decay;
            }
        }
        if constexpr (S::MASKED || S::CAPPED)
            cap<KEYS>(scores, args);
        if constexpr (S::MASKED) {
            await_copies<0>();
            __syncwarp();
            mask.template adjust<2>(args, shared.mask[warp], masked, scores);
        }
        if (!LIKELY(!outlook.hides))
            hide(outlook.holes);
        move_on(outlook.next);
        constexpr bool HOPES = !FIRST && !S::CAPPED;
        const Decay decay = softmax.weigh<KEYS, HOPES>(scores, args.late_scale);
        pin<KEYS>(scores);
        return decay;
    }

    /* Of the item before the one that was begun last. */
    DEVICE void end_item(const Softmax &ended) {
        const Item &item = shared.items[(items - 2) % S::ITEMS];
        Output<S>{hopper, item, shared.out[warp], item.first_query + warp * STRIP}.put(ended, sums);
        EACH (j, WIDTH / CHUNK)
            EACH (i, 4)
                sums[j][i] = 0;
    }

    /* Scores one tile, and adds up the one before, which with NEW_ITEM is another item's last. */
    template <bool NEW_ITEM> DEVICE void turn() {
        shared.k_ring.await(used);
        const Outlook outlook = look_ahead();
        shared.v_ring.await(used - 1);
        take_turn();
        start_scores(used);
        start_sums(used - 1);
        pass_turn();
        await_products<1, KEYS>(scores);
        shared.k_ring.release(used);
        if constexpr (NEW_ITEM)
            softmax = {};
        const Decay decay = weigh<NEW_ITEM>(outlook);
        /* Returns at once, as no total is negative. But for a branch that depends on the weights,
         * ptxas would wait for the sums before it makes them. */
        shared.v_ring.await(used - 1, softmax.total[0] + softmax.total[1] < 0);
        await_products<0, WIDTH>(sums);
        shared.v_ring.release(used++ - 1);
        if constexpr (!NEW_ITEM)
            decay.apply<WIDTH>(sums);
        pack<T, KEYS>(weights, scores);
    }

    DEVICE void first_turn() {
        if (warp / 4 == S::CONSUMERS - 1)
            pass_turn();
        shared.k_ring.await(used);
        const Outlook outlook = look_ahead();
        take_turn();
        start_scores(used);
        pass_turn();
        await_products<0, KEYS>(scores);
        shared.k_ring.release(used++);
        weigh<true>(outlook);
        pack<T, KEYS>(weights, scores);
    }

    DEVICE void last_turn() {
        shared.v_ring.await(used - 1);
        if (warp / 4 == 0)
            take_turn();
        start_sums(used - 1);
        await_products<0, WIDTH>(sums);
    }

    DEVICE void run() {
        int tiles = begin_item();
        if (!tiles)
            return;
        first_turn();
        do {
#pragma unroll 1
            while (--tiles)
                turn<false>();
            const Softmax ended = softmax;
            tiles = begin_item();
            if (tiles)
                turn<true>();
            else
                last_turn();
            end_item(ended);
        } while (tiles);
        await_stored_boxes();
    }
};
