/* The selection kernels, compiled for each instruction set and for words of 32 and of 64 bits.
 *
 * Selection sorts arrays of unsigned words in ascending order. A word is one of:
 *
 *   a key     an element in the op's order, where both zeros are equal, as are all NaNs
 *   a value   like a key, but it tells those apart, so that the element can be recovered
 *   an entry  a key, or as many of its top bits as fit, above the element's position */
#ifndef OPDOCK_CPU_SELECTION_KERNELS_H
#define OPDOCK_CPU_SELECTION_KERNELS_H

#include <opdock/sdk/selection.h>

#include <string.h>

enum {
    SLACK_BYTES = 64
}; /* `split3`, `filter` and `keep` may write this far past what they keep */
enum { BATCH_ROWS = 16, MAX_BATCHED_LENGTH = 16 }; /* see short_rows.c */

/* A row of elements, and how to turn them into keys. An element's sign and magnitude become an
 * offset from `sign`. */
struct source {
    const char *at;
    int64_t step;
    int width;
    uint64_t ones;          /* all ones, at the element's width */
    uint64_t sign;          /* a float's sign bit, or 0 for an integer */
    uint64_t max_magnitude; /* any greater magnitude has the last key: that of NaN, or of true */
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

    /* convert.c. `load_values` returns whether it met a value that shares its key with other bit
     * patterns, such as -0 or NaN. */
    void (*load_keys)(void *words, const struct source *from, int64_t first, int64_t count);
    bool (*load_values)(void *words, const struct source *from, int64_t first, int64_t count);
    void (*load_entries)(void *words, const struct source *from, int64_t first, int64_t count,
                         const struct packing *packing);
    /* `to` may be `words`. */
    void (*store_values)(char *to, int64_t step, const struct source *like, const void *words,
                         int64_t count);
    void (*store_positions)(char *to, int64_t step, int width, int index_bits, const void *words,
                            int64_t count);

    /* quicksort.c. `split` moves the words below the pivot to the front, and returns their
     * count. */
    void (*sort)(void *words, int64_t count);
    void (*select)(void *words, int64_t count, int64_t kth);
    int64_t (*split)(void *words, int64_t count, uint64_t pivot);

    /* scan.c */
    struct bounds (*range)(const void *words, int64_t count);
    /* Returns the index of the first word from `first` on that equals the next word above its index
     * bits, or `count`. */
    int64_t (*next_tie)(const void *words, int64_t first, int64_t count, int index_bits);
    /* Both count the words below, within and above the bounds. `split3` also copies them, in
     * order. */
    void (*count3)(const void *words, int64_t count, struct bounds bounds, int64_t counts[3]);
    void (*split3)(const void *words, int64_t count, struct bounds bounds, int64_t counts[3],
                   void *const to[3]);
    /* Copies the keys that are at most `bound`, and their positions, which start at `first`.
     * Returns their count. */
    int64_t (*filter)(const void *keys, int64_t count, uint64_t bound, int64_t first, void *kept,
                      void *positions);
    /* Keeps the k best keys and their positions, in place and in order, with ties going to the
     * earlier. `best` holds those k keys in any order, but with the worst of them last. */
    void (*keep)(void *keys, void *positions, int64_t count, const void *best, int64_t k);
    /* Cheaply finds a bound that at least k of the keys do not exceed. `spare` must hold `count`
     * keys. */
    uint64_t (*rough_bound)(const void *keys, int64_t count, int64_t k, void *spare);
    /* Replaces each key by its rank in the stable sort of its row. The BATCH_ROWS rows are stored
     * transposed, one to a column. */
    void (*count_ranks)(void *keys, int64_t length);
};

/* Computes moe_route's scores in place from the logits, and the ranks, which are the scores plus
 * the bias. The arrays must be padded to whole vectors. */
typedef void expert_scorer(float *scores, float *ranks, const float *bias, int64_t count,
                           bool sigmoid);

/* A batch of tokens, one to each lane. All fields but `bias` are arrays of vectors. */
struct token_batch {
    float *scores;              /* the logits on entry */
    const float *bias;          /* of each expert, or zeros */
    int32_t *ids;               /* the k chosen experts, best first; also holds top_groups ids */
    int32_t *keys, *group_keys; /* scratch, padded to a multiple of ARGMAX_KEYS */
};

enum { ARGMAX_KEYS = 4 }; /* keys that are compared with each other before the running maximum */

typedef void batch_router(const opdock_routing *plan, const struct token_batch *batch);
batch_router route_batch_portable, route_batch_avx2, route_batch_avx512;

struct selection_kernels {
    const struct word_kernels *narrow, *wide;
    expert_scorer *score;
    int lanes; /* floats in a vector */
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
