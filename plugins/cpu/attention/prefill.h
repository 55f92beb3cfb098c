/* What the parts of the prefill kernel share. prefill.c describes it. */
#include "recompute.h"
#include "softmax.h"

/* The left operand of a matrix product, in a tensor or in scratch. The steps are in bytes. */
struct matrix {
    const char *at;
    int64_t rows, depth; /* depth is the axis that the product sums over */
    int64_t row_step, step;
    const char *const *keys; /* or NULL; each key's address, and the step between keys is then 0 */
};

/* Prefetches the next tile's keys and values, a few at each tick of the products of this one. So
 * memory stays busy while the core computes. */
struct prefetcher {
    const char *const *lines[CACHES];
    int64_t bytes[CACHES]; /* of a line, or 0 to leave that tensor alone */
    int64_t done, keys;
    int64_t due, pace; /* in 2^-24 keys; `pace` is for each word of a product's left side */
};

INLINE void prefetch_tick(struct prefetcher *ahead, int64_t words) {
    ahead->due += words * ahead->pace;
    const int64_t end = least_of(ahead->due >> 24, ahead->keys);
    for (int64_t key = ahead->done; key < end; key++)
        EACH (which, CACHES)
            for (int64_t at = 0; at < ahead->bytes[which]; at += LINE_BYTES)
                vec_prefetch(ahead->lines[which][key], at);
    ahead->done = end;
}

#include MATMUL_HEADER

enum { PANEL_ROWS = MAX_VECTORS * LANES };
enum { ROW_MAX, TOTAL, SUMS }; /* the lines of a panel's partial result */

/* Each array of a panel has a line of `vectors` vectors for each word, key or feature. */
struct panel {
    int32_t first, vectors;
    opdock_key_range some_see, all_see; /* keys, before the mask */
    real *queries;
    double *merged; /* laid out as its partial result */
    real *partial;
    bool has_sums; /* a tile of this chunk has written them */
};

/* Consecutive keys, none of them in a page that is not in the pool. */
struct tile {
    int64_t first, count;
    enum cover covers[PANELS]; /* HIDDEN too for a panel that sees none of the keys */
    int64_t run_count;
    struct run runs[TILE_KEYS];
    const char *lines[CACHES][TILE_KEYS + SPARE_LINES]; /* the address of each key */
};

struct workspace {
    struct panel panels[PANELS], *panels_end;
    struct tile tiles[2]; /* the present one and the next, in turns */
    struct prefetcher ahead;
    real *scores, *biases;
    real *gathered[CACHES], *paired[CACHES];
    real *rows; /* a vector's rows of q or the output, not transposed */
    real *spare;
    int64_t row_pitch;
    bool merged;
};

INLINE int64_t width_of(const struct panel *panel) {
    return (int64_t)panel->vectors * LANES;
}

/* A partial result has so many lines. */
INLINE int64_t partial_lines(const opdock_attention_plan *plan) {
    return SUMS + round_up(plan->value_depth, MOST_PRODUCT_ROWS);
}

/* The pitch, in words, of lines of so many elements that `read_words` fills. */
INLINE int64_t word_pitch(int64_t elements) {
    return round_up(divide_up(elements, PER_WORD), LANES);
}
