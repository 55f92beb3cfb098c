#include "classes.h"

#include <inttypes.h>
#include <stdio.h>

/* The last of each list has no limit. A typical case of long rows has a large k and few rows for
 * its class, as there a choice that works a row at a time is most likely to be the wrong one. */
struct bucket {
    int64_t most, typical;
};

static const struct bucket lengths[SELECTION_LENGTHS] = {{8, 6},
                                                         {16, 12},
                                                         {32, 24},
                                                         {64, 48},
                                                         {128, 96},
                                                         {256, 192},
                                                         {512, 384},
                                                         {2048, 1536},
                                                         {4096, 3584},
                                                         {7168, 6144},
                                                         {8192, 7680},
                                                         {16384, 12288},
                                                         {32768, 24576},
                                                         {65536, 49152},
                                                         {1 << 17, 3 << 15},
                                                         {1 << 19, 5 << 16},
                                                         {1 << 21, 1 << 20},
                                                         {0, 1 << 23}};

/* Short rows fit in registers, where each doubling of a small k counts, and only thousands of them
 * fill a device. */
enum { LONGEST_SHORT_ROW = 512 };
static const struct scale {
    struct bucket ks[SELECTION_KS], counts[SELECTION_COUNTS];
} short_rows = {{{2, 2}, {4, 4}, {8, 5}, {16, 10}, {32, 20}, {128, 64}, {0, 256}},
                {{15, 4}, {127, 64}, {1023, 512}, {8191, 4096}, {0, 65536}}},
  long_rows = {{{2, 2}, {12, 8}, {128, 40}, {768, 640}, {2048, 1920}, {4096, 3072}, {0, 7168}},
               {{3, 1}, {15, 4}, {63, 16}, {511, 64}, {0, 8192}}};
enum { TYPICAL_ELEMENTS = 1 << 26 }; /* at most, where the class has so small a case */

static const struct scale *scale_of(int64_t length) {
    return length <= LONGEST_SHORT_ROW ? &short_rows : &long_rows;
}

static uint32_t bucket_of(const struct bucket *buckets, int64_t value) {
    uint32_t index = 0;
    while (buckets[index].most && value > buckets[index].most)
        index++;
    return index;
}

uint32_t selection_class(const opdock_job *job, opdock_selection_op op) {
    const opdock_selection_args where = opdock_selection_args_of(op);
    const int32_t ndim = job->args->ndim;
    const int64_t axis = job->args[where.axis].value.as.i;
    const int64_t length = ndim ? job->args->shape[axis < 0 ? axis + ndim : axis] : 1;
    const struct scale *scale = scale_of(length);
    const uint32_t k = where.k ? bucket_of(scale->ks, job->args[where.k].value.as.i) : 0;
    return (k * SELECTION_LENGTHS + bucket_of(lengths, length)) * SELECTION_COUNTS +
           bucket_of(scale->counts, length ? job->args->count / length : 0);
}

void selection_typical(opdock_selection_op op, uint32_t class_index, const char *dtype, char *text,
                       size_t capacity) {
    const opdock_selection_args where = opdock_selection_args_of(op);
    const uint32_t count = class_index % SELECTION_COUNTS;
    const struct bucket *along = &lengths[class_index % SORT_CLASSES / SELECTION_COUNTS];
    const struct bucket *ks = scale_of(along->typical)->ks;
    const struct bucket *counts = scale_of(along->typical)->counts;
    int64_t k = ks[class_index / SORT_CLASSES].typical;
    int64_t length = along->typical;
    if (where.k && k > length) { /* in a class that no call has, k still comes out too large */
        length = along->most;
        k = bucket_of(ks, length) == bucket_of(ks, k) ? length * 7 / 8 : k;
    }
    int64_t rows = counts[count].typical;
    while (count && rows * length > TYPICAL_ELEMENTS && rows / 2 > counts[count - 1].most)
        rows /= 2;
    if (!along->most && rows * length > TYPICAL_ELEMENTS)
        length = along[-1].most + along[-1].most / 8;
    char last[32] = "";
    if (where.k || where.kth)
        snprintf(last, sizeof last, " %s=%" PRId64, where.k ? "k" : "kth",
                 where.k ? k : length / 2);
    snprintf(text, capacity, "%s[%" PRId64 ",%" PRId64 "]%s", dtype, rows, length, last);
}
