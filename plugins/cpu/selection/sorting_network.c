/* A sorting network for up to 16 vectors, in registers.
 *
 * The words are ordered down the columns: one lane of all the vectors, and then the next lane. So
 * sorting each column, and the last steps of every bitonic merge, compare whole vectors and need no
 * shuffle. One transpose at the end gives the order of memory. */
#include "lanes.h"

INLINE void compare_exchange(lanes *first, lanes *second) {
    const lanes min = lanes_min(*first, *second);
    *second = lanes_max(*first, *second);
    *first = min;
}

/* Batcher's odd-even merge sort. */
INLINE void sort_columns(lanes *all, const int count_log2) {
    UNROLLED for (int run_log2 = 0; run_log2 < count_log2; run_log2++) {
        UNROLLED for (int gap_log2 = run_log2; gap_log2 >= 0; gap_log2--) {
            const int gap = 1 << gap_log2;
            const int start = gap_log2 < run_log2 ? gap : 0;
            UNROLLED for (int i = start; i + gap < 1 << count_log2; i++) {
                if (!((i - start) & gap) && (i ^ (i + gap)) < 2 << run_log2)
                    compare_exchange(&all[i], &all[i + gap]);
            }
        }
    }
}

#ifdef HAS_SHUFFLES
/* Merges each pair of neighbouring runs of 2^run_log2 columns. */
INLINE void merge_columns(lanes *all, const int count_log2, const int run_log2) {
    const int count = 1 << count_log2;
    const unsigned run = 1U << run_log2;
    UNROLLED for (int i = 0; i < (count + 1) / 2; i++) {
        const lanes mirrored = lanes_swap(all[count - 1 - i], 2 * run - 1);
        const lanes min = lanes_min(all[i], mirrored);
        const lanes max = lanes_max(all[i], mirrored);
        all[count - 1 - i] = lanes_swap(lanes_blend(max, min, run), 2 * run - 1);
        all[i] = lanes_blend(min, max, run);
    }
    UNROLLED for (int gap_log2 = run_log2 - 1; gap_log2 >= 0; gap_log2--) {
        UNROLLED for (int i = 0; i < count; i++) {
            const lanes other = lanes_swap(all[i], 1U << gap_log2);
            all[i] =
                lanes_blend(lanes_min(all[i], other), lanes_max(all[i], other), 1U << gap_log2);
        }
    }
    UNROLLED for (int gap_log2 = count_log2 - 1; gap_log2 >= 0; gap_log2--) {
        UNROLLED for (int i = 0; i < count; i++) {
            if (!(i >> gap_log2 & 1))
                compare_exchange(&all[i], &all[i + (1 << gap_log2)]);
        }
    }
}

INLINE void transpose(lanes *all, const int count_log2) {
    const int count = 1 << count_log2;
    UNROLLED for (int round = 0; round < count_log2; round++) {
        lanes zipped[NETWORK_VECTORS];
        UNROLLED for (int i = 0; i < count; i++) zipped[i] =
            lanes_zip(all[i / 2], all[(i + count) / 2], i % 2);
        UNROLLED for (int i = 0; i < count; i++) all[i] = zipped[i];
    }
}
#endif

/* The words must fill at least the first half of the vectors. */
INLINE void sort_vectors(word *words, int64_t length, const int count_log2) {
    const int64_t count = 1 << count_log2;
    lanes all[NETWORK_VECTORS];
    UNROLLED for (int64_t i = 0; i < count; i++) all[i] =
        i < count / 2 ? lanes_load(words + i * LANES)
                      : lanes_load_part(words + i * LANES, length - i * LANES);
    sort_columns(all, count_log2);
#ifdef HAS_SHUFFLES
    UNROLLED for (int run_log2 = 0; run_log2 < __builtin_ctz(LANES); run_log2++)
        merge_columns(all, count_log2, run_log2);
    transpose(all, count_log2);
#endif
    UNROLLED for (int64_t i = 0; i < count; i++) {
        if (i < count / 2)
            lanes_store(words + i * LANES, all[i]);
        else
            lanes_store_part(words + i * LANES, all[i], length - i * LANES);
    }
}

void FOR_WORD(sort_few)(word *words, int64_t count) {
    if (count > NETWORK_WORDS / 2)
        sort_vectors(words, count, 4);
    else if (count > NETWORK_WORDS / 4)
        sort_vectors(words, count, 3);
    else if (count > NETWORK_WORDS / 8)
        sort_vectors(words, count, 2);
    else if (count > LANES)
        sort_vectors(words, count, 1);
    else if (count > 1)
        sort_vectors(words, count, 0);
}
