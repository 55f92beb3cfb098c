/* What the warps of the Hopper kernel share: its sizes, and its shared memory. */
#pragma once

#include "hopper.h"
#include "hopper_ptx.cuh"
#include "tiles.cuh"

constexpr int WARPGROUP = 128;

/* A block of one head's queries, against a part of its keys. */
struct Item {
    int batch, head, key_head, part;
    int first_query, end_query; /* rows of q: the block's first, and the end of its entry's */
    int valid, diagonal;        /* the entry's keys, and Head::diagonal of the first query */
    int tiles;                  /* at least 1, or 0 after the last item */
    int first_key;              /* of its first tile */
    int begin, end;             /* of the keys that any of its rows sees */
    bool first_masked;
    const uint8_t *summary;
};

/* What the loader says about a tile of K. */
struct alignas(8) Note {
    uint32_t holes; /* a bit for each 8 keys whose page is not in the pool */
    int next;       /* keys from here to the item's next tile, plus 1 if that is masked */
};

/* Buffers that one warp fills in turn, and every thread of the consumers gives back. */
template <int SLOTS> struct Ring {
    Barrier full[SLOTS], empty[SLOTS];

    DEVICE void start(int warps) {
        EACH (slot, SLOTS) {
            full[slot].start(1);
            empty[slot].start(32 * warps);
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
        empty[count % SLOTS].arrive();
    }
};

/* A kernel WITH_MASK can apply a mask, early_scale and any softcap. One WITH_CAP is for a call that
 * `caps_late`. One with TALL_BLOCKS has 64 features. */
enum Form { USUAL, WITH_MASK, WITH_CAP, TALL_BLOCKS };

template <class Element, int FEATURES, bool IS_TRANSPOSED, Form FORM> struct Shape {
    using T = Element;
    static constexpr int WIDTH = FEATURES;
    static constexpr bool TRANSPOSED = IS_TRANSPOSED;
    static constexpr bool MASKED = FORM == WITH_MASK, CAPPED = FORM == WITH_CAP;
    static constexpr bool TALL = FORM == TALL_BLOCKS;
    static constexpr bool NARROW = WIDTH <= HOPPER_NARROW;
    /* With 64 features the softmax takes longer than the products, and more of them hide it. */
    static constexpr int CONSUMERS = TALL ? 4 : WIDTH == 64 && !MASKED ? 3 : 2;
    /* Q is held in registers where they suffice, which spares shared memory a third of its reads.
     */
    static constexpr bool HOLDS_Q = WIDTH == 64 ? MASKED : NARROW && !MASKED;
    /* Wide tiles have as many keys as shared memory holds. */
    static constexpr int KEYS = TALL ? 64 : NARROW ? 128 : WIDTH == 192 ? 96 : MASKED ? 64 : 80;
    static constexpr int WARPS = 4 * CONSUMERS;
    static constexpr int ROWS = WARPS * STRIP;
    static constexpr int PANELS = WIDTH / PANEL;
    static constexpr int Q_SLOTS = CONSUMERS > 2 ? 2 : 1;
    static constexpr int SLOTS = WIDTH == 64 ? 4 : 2; /* of K, and of V */
    static constexpr int ITEMS = 4; /* an item is read until the next one's first tile is done */
    static constexpr int PRODUCER_REGISTERS = CONSUMERS == 2 ? 40 : 32;
    static constexpr int CONSUMER_REGISTERS = CONSUMERS == 2 ? 232 : CONSUMERS == 3 ? 160 : 112;

    struct Shared {
        char q[Q_SLOTS][ROWS * WIDTH * 2];
        char k[SLOTS][KEYS * WIDTH * 2], v[SLOTS][KEYS * WIDTH * 2];
        char out[WARPS][NARROW ? STRIP * WIDTH * 2 : 16];
        char mask[WARPS][MASKED ? STRIP * (KEYS * 2 + 16) : 16];
        Ring<Q_SLOTS> q_ring;
        Ring<SLOTS> k_ring, v_ring;
        Barrier item_wanted, item_ready[ITEMS]; /* between the loaders and the scheduler */
        Barrier cut_short;                      /* for a tile of V that kv_len ends in */
        Note notes[SLOTS];
        Item items[ITEMS];
    };
    static_assert(sizeof(Shared) <= 227 << 10);
};

DEVICE int4 box_at(const hopper_args &hopper, int map, int element, int line, int head, int batch) {
    return {element, line, min(head, hopper.last_head[map]), min(batch, hopper.last_batch[map])};
}
