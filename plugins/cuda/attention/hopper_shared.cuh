/* What the two sides of the Hopper kernel share: its sizes, and its shared memory. */
#pragma once

#include "hopper.h"
#include "hopper_ptx.cuh"

constexpr int WARPGROUP = 128;

/* A block of one head's queries, against a part of its keys. */
struct Item {
    int batch, head, first_query, part;
    int first_key, valid;
    int tiles; /* at least 1, or 0 after the last item */
};

/* Buffers that the producer fills in turn, and the consumers' warps give back. */
template <int SLOTS> struct Ring {
    Barrier full[SLOTS], empty[SLOTS];

    DEVICE void start(int warps) {
        EACH (slot, SLOTS) {
            full[slot].start(1);
            empty[slot].start(warps);
        }
    }
    /* `count` numbers the fillings. */
    DEVICE Barrier &claim(uint32_t count) {
        empty[count % SLOTS].await(~(count / SLOTS) & 1);
        return full[count % SLOTS];
    }
    DEVICE void await(uint32_t count, bool next_round = false) {
        full[count % SLOTS].await((count / SLOTS & 1) ^ next_round);
    }
    DEVICE void release(uint32_t count) {
        if (lane() == 0)
            empty[count % SLOTS].arrive();
    }
};

/* A mask's element is uint8_t for bool, or T, or void if there is none. */
template <class Element, int FEATURES, bool IS_TRANSPOSED, class MaskElement> struct Shape {
    using T = Element;
    using Mask = MaskElement;
    static constexpr int WIDTH = FEATURES;
    static constexpr bool TRANSPOSED = IS_TRANSPOSED;
    static constexpr bool MASKED = !std::is_void_v<Mask>;
    /* With 64 features the softmax takes longer than the products, and a third hides more of it. */
    static constexpr int CONSUMERS = WIDTH == 64 && !MASKED ? 3 : 2;
    /* Q is held in registers where they suffice, which spares shared memory a third of its reads.
     */
    static constexpr bool HOLDS_Q = CONSUMERS == 2 && (WIDTH == 64 || !MASKED);
    static constexpr int KEYS = 128;
    static constexpr int WARPS = 4 * CONSUMERS;
    static constexpr int ROWS = WARPS * STRIP;
    static constexpr int Q_SLOTS = HOLDS_Q || MASKED ? 1 : 2;
    static constexpr int SLOTS = 4;
    static constexpr int ITEMS = 4; /* an item is read until the next one's first tile is done */
    static constexpr int PRODUCER_REGISTERS = CONSUMERS == 2 ? 40 : 32;
    static constexpr int CONSUMER_REGISTERS = CONSUMERS == 2 ? 232 : 160;

    struct Shared {
        char q[Q_SLOTS][ROWS * WIDTH * 2];
        char tiles[SLOTS][KEYS * WIDTH * 2];
        char out[WARPS][STRIP * WIDTH * 2];
        char mask[WARPS][MASKED ? STRIP * (KEYS * 2 + 16) : 16];
        Ring<Q_SLOTS> q_ring;
        Ring<SLOTS> ring;
        Barrier cut_short; /* for a tile of V that kv_len ends in */
        Item items[ITEMS];
    };
};

DEVICE int4 box_at(const hopper_args &hopper, int map, int element, int line, int head, int batch) {
    return {element, line, min(head, hopper.last_head[map]), min(batch, hopper.last_batch[map])};
}
