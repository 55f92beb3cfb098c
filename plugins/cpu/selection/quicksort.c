/* Vectorised quicksort and quickselect, in place.
 *
 * A split holds a few vectors from each end in registers, which leaves room to write. It then reads
 * from whichever end has less room, and stores each vector's lanes at the two ends.
 *
 * Each range knows the bounds of its words from the pivots above it. Those bounds stop the
 * recursion on equal words. If sampled pivots keep failing, bisecting the bounds finishes any range
 * in 64 more splits. */
#include "lanes.h"

enum { HELD = 4, HELD_WORDS = HELD * LANES, MAX_SAMPLES = 64 };

struct ends {
    word *left, *right;
};

/* Stores the lanes below the pivot on the left, and the rest on the right. Only the first `valid`
 * lanes count. */
INLINE void split_vector(struct ends *to, lanes value, lanes pivot, int64_t valid) {
    const unsigned left = lanes_below(value, pivot) | (ALL_LANES ^ lanes_first(valid));
    lanes_store_split(to->left, to->right, value, left);
    to->left += lanes_count(left) - (LANES - valid);
    to->right -= LANES - lanes_count(left);
}

INLINE void split_next(struct ends *from, struct ends *to, lanes pivot, const int64_t vectors) {
    const word *next = from->left;
    if (from->left - to->left <= to->right - from->right) {
        from->left += vectors * LANES;
    } else {
        from->right -= vectors * LANES;
        next = from->right;
    }
    lanes loaded[HELD];
    UNROLLED for (int64_t i = 0; i < vectors; i++) loaded[i] = lanes_load(next + i * LANES);
    UNROLLED for (int64_t i = 0; i < vectors; i++) split_vector(to, loaded[i], pivot, LANES);
}

static int64_t split_few(word *words, int64_t count, word pivot) {
    int64_t below = 0;
    for (int64_t i = 0; i < count; i++) {
        const word next = words[i];
        words[i] = words[below];
        words[below] = next;
        below += next < pivot;
    }
    return below;
}

int64_t FOR_WORD(split)(void *all, int64_t count, uint64_t pivot) {
    word *words = all;
    if (count / 2 < HELD_WORDS)
        return split_few(words, count, (word)pivot);
    const lanes pivots = lanes_splat((word)pivot);
    struct ends to = {words, words + count};
    struct ends from = {words + HELD_WORDS, words + count - HELD_WORDS};
    lanes held[2 * HELD];
    UNROLLED for (int64_t i = 0; i < HELD; i++) {
        held[i] = lanes_load(words + i * LANES);
        held[HELD + i] = lanes_load(from.right + i * LANES);
    }
    if (LANES > 1) {
        split_vector(&to, lanes_load(from.left), pivots, count % LANES);
        from.left += count % LANES;
    }
    while ((from.right - from.left) % HELD_WORDS)
        split_next(&from, &to, pivots, 1);
    while (from.left < from.right)
        split_next(&from, &to, pivots, HELD);
    UNROLLED for (int i = 0; i < 2 * HELD; i++) split_vector(&to, held[i], pivots, LANES);
    return to.left - words;
}

struct range {
    word *words;
    int64_t count;
    word low, high;
    int tries; /* sampled pivots that are left before bisecting */
};

static struct range whole(void *words, int64_t count) {
    return (struct range){words, count, 0, WORD_MAX,
                          2 * (64 - __builtin_clzll((uint64_t)count | 1))};
}

static inline word median_of_three(word a, word b, word c) {
    const word min = a < b ? a : b;
    const word max = a < b ? b : a;
    return c < min ? min : c < max ? c : max;
}

static inline word median_of_nine(const word *words, int64_t count) {
    const int64_t gap = count / 9;
    const word *at = words + gap / 2;
    return median_of_three(median_of_three(at[0], at[3 * gap], at[6 * gap]),
                           median_of_three(at[gap], at[4 * gap], at[7 * gap]),
                           median_of_three(at[2 * gap], at[5 * gap], at[8 * gap]));
}

/* Picks a pivot near the kth but toward the middle, so that the kth likely lands on the smaller
 * side. */
static word sampled_pivot(const struct range *range, int64_t kth) {
    const int64_t few = range->count > 16 ? 16 : 8;
    const int64_t count = range->count >= 16384 && LANES > 1 ? MAX_SAMPLES : few;
    /* Odd, so as not to match periodic data. */
    const int64_t gap = (range->count / count - 1) | 1;
    word samples[MAX_SAMPLES];
    for (int64_t i = 0; i < count; i++)
        samples[i] = range->words[gap / 2 + i * gap];
    FOR_WORD(sort_few)(samples, count);
    const int64_t place = kth * count / range->count;
    const int64_t margin = count / 32 + 1;
    if (place + margin < count / 2)
        return samples[place + margin];
    return samples[place - margin > count / 2 ? place - margin : count / 2];
}

/* Leaves the lower side in `range`, and returns the upper. */
INLINE struct range split_range(struct range *range, word pivot) {
    if (range->tries-- <= 0)
        pivot = range->high - (range->high - range->low) / 2;
    pivot += pivot == range->low;
    const int64_t below = FOR_WORD(split)(range->words, range->count, pivot);
    const struct range upper = {range->words + below, range->count - below, pivot, range->high,
                                range->tries};
    range->count = below;
    range->high = pivot - 1;
    return upper;
}

static void sort_range(struct range range) {
    while (range.count > NETWORK_WORDS && range.low < range.high) {
        const word pivot = range.count < 4096 ? median_of_nine(range.words, range.count)
                                              : sampled_pivot(&range, range.count / 2);
        const struct range upper = split_range(&range, pivot);
        sort_range(range.count < upper.count ? range : upper);
        range = range.count < upper.count ? upper : range;
    }
    if (range.low < range.high)
        FOR_WORD(sort_few)(range.words, range.count);
}

void FOR_WORD(sort)(void *words, int64_t count) {
    if (count <= NETWORK_WORDS)
        FOR_WORD(sort_few)(words, count);
    else
        sort_range(whole(words, count));
}

void FOR_WORD(select)(void *words, int64_t count, int64_t kth) {
    const word *wanted = (word *)words + kth;
    struct range range = whole(words, count);
    while (range.count > NETWORK_WORDS / 2 && range.low < range.high) {
        const struct range upper = split_range(&range, sampled_pivot(&range, wanted - range.words));
        range = wanted < upper.words ? range : upper;
    }
    if (range.low < range.high)
        FOR_WORD(sort_few)(range.words, range.count);
}
