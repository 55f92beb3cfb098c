/* The selection kernels, which exist for each instruction set and for words of 32 and of 64 bits.
 *
 * Selection runs on arrays of unsigned words, least first. A word is one of:
 *
 *   a key     the op's order, in which the two zeros are one, as are all NaNs
 *   a value   an order that tells those apart too, so that the element can be had back
 *   an entry  a key, or as many of its top bits as fit, above the element's position */
#ifndef OPDOCK_CPU_SELECTION_KERNELS_H
#define OPDOCK_CPU_SELECTION_KERNELS_H

#include <opdock/sdk/selection.h>

#include <string.h>

enum { SLACK_BYTES = 64 }; /* that `deal` and `sift` may write past what they keep */
enum { BATCH_ROWS = 16, LONGEST_BATCHED = 16 }; /* see short_rows.c */

/* A row, and how to read it. Its sign and magnitude become an offset from `sign`. */
struct source {
    const char *at;
    int64_t step;
    int width;
    uint64_t ones; /* of that width */
    uint64_t sign; /* 0 for an integer */
    uint64_t most; /* any greater magnitude has the last key: a NaN's, or that of true */
    uint64_t flip;
};

/* An entry is (key - base) >> dropped << index_bits | position. */
struct packing {
    uint64_t base;
    int dropped, index_bits;
};

struct bounds {
    uint64_t low, high;
};

struct word_kernels {
    int bytes; /* of a word */

    /* convert.c. Loading values tells whether it met any that shares its key with another. */
    void (*load_keys)(void *words, const struct source *from, int64_t first, int64_t count);
    bool (*load_values)(void *words, const struct source *from, int64_t first, int64_t count);
    void (*load_entries)(void *words, const struct source *from, int64_t first, int64_t count,
                         const struct packing *packing);
    /* `to` may be `words`. */
    void (*store_values)(char *to, int64_t step, const struct source *like, const void *words,
                         int64_t count);
    void (*store_positions)(char *to, int64_t step, int width, int index_bits, const void *words,
                            int64_t count);

    /* quick.c. `split` moves the words below the pivot to the front, and counts them. */
    void (*sort)(void *words, int64_t count);
    void (*select)(void *words, int64_t count, int64_t kth);
    int64_t (*split)(void *words, int64_t count, uint64_t pivot);

    /* scan.c */
    struct bounds (*range)(const void *words, int64_t count);
    /* The first word from `first` on that agrees with the next above its index bits, or `count`. */
    int64_t (*next_tie)(const void *words, int64_t first, int64_t count, int index_bits);
    /* Counts the words below, within and above the bounds. `deal` copies them too, in order. */
    void (*tally)(const void *words, int64_t count, struct bounds bounds, int64_t counts[3]);
    void (*deal)(const void *words, int64_t count, struct bounds bounds, int64_t counts[3],
                 void *const to[3]);
    /* Copies the keys up to `bound`, and their positions, which start at `first`. Counts them. */
    int64_t (*sift)(const void *keys, int64_t count, uint64_t bound, int64_t first, void *kept,
                    void *positions);
    /* A key that k of these are within, found cheaply. `spare` has room for them all. */
    uint64_t (*rough_bound)(const void *keys, int64_t count, int64_t k, void *spare);
    /* Replaces each key by its place in the stable sort of its row. The rows are BATCH_ROWS
     * columns. */
    void (*count_places)(void *keys, int64_t length);
};

/* moe_route's arithmetic, on arrays with room for whole vectors: logits become scores in place, and
 * the ranks are those plus the bias. */
typedef void expert_scorer(float *scores, float *ranks, const float *bias, int64_t count,
                           bool sigmoid);

/* Tokens side by side, one to each lane: all but `bias` are arrays of vectors. */
struct token_batch {
    float *scores;              /* which start as logits */
    const float *bias;          /* of each expert, or zeros */
    int32_t *ids;               /* the k that are chosen, best first; room for top_groups too */
    int32_t *keys, *group_keys; /* scratch, with room for whole heats */
};

enum { HEAT = 4 }; /* keys that meet each other before they meet the best so far */

typedef void batch_router(const opdock_routing *plan, const struct token_batch *batch);
batch_router route_batch_portable, route_batch_avx2, route_batch_avx512;

struct selection_kernels {
    const struct word_kernels *narrow, *wide;
    expert_scorer *score;
    int lanes; /* of floats */
    batch_router *route_batch;
};

extern const struct selection_kernels selection_portable, selection_avx2, selection_avx512;

static inline uint64_t read_bits(const void *at, int width) {
    switch (width) {
    case 1: return *(const uint8_t *)at;
    case 2: return *(const uint16_t *)at;
    case 4: return *(const uint32_t *)at;
    default: return *(const uint64_t *)at;
    }
}

static inline void write_bits(void *at, int width, uint64_t bits) {
    switch (width) {
    case 1: *(uint8_t *)at = (uint8_t)bits; break;
    case 2: *(uint16_t *)at = (uint16_t)bits; break;
    case 4: *(uint32_t *)at = (uint32_t)bits; break;
    default: *(uint64_t *)at = bits;
    }
}

#endif
