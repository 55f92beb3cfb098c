/* Partitions one long row on any number of tasks, with the same result for all.
 *
 * A sample gives two bounds that very likely have the kth element between them. One pass counts the
 * words below, within and above the bounds. A second pass scatters them in order: the two sides
 * straight to the output, and the small middle to scratch, where quickselect finishes the job. */
#include "selection.h"

enum { MAX_SAMPLES = 4096, ELEMENTS_PER_SAMPLE = 512, SIDES = 3 };

struct partition {
    const struct call *call;
    const struct sort_keys *encoding;
    char *const *row;
    void *middle;
    struct bounds bounds;
    int64_t below;                     /* how many words of the whole row are below the bounds */
    int64_t offsets[MAX_TASKS][SIDES]; /* each task's counts, and then its output offsets */
};

/* Places the bounds three standard deviations to each side of the kth's rank among the samples.
 * `scratch` holds the row's words, and so is far larger than the samples need. */
static struct bounds sampled_bounds(const struct sort_keys *encoding, int64_t length, int64_t kth,
                                    char *scratch) {
    const struct word_kernels *kernels = encoding->kernels;
    const int64_t count = least_of(length / ELEMENTS_PER_SAMPLE, MAX_SAMPLES);
    const int width = encoding->source.width;
    char *elements = scratch;
    char *words = scratch + round_to_lines(count * width);
    for (int64_t i = 0; i < count; i++) {
        const char *at =
            encoding->source.at + sample_position(length, count, i) * encoding->source.step;
        write_bits(elements + i * width, width, read_bits(at, width));
    }
    struct sort_keys sample = *encoding;
    sample.source.at = elements;
    sample.source.step = width;
    sort_keys_load(&sample, words, 0, count);
    kernels->sort(words, count);
    const int64_t place = least_of(kth / (length / count), count - 1);
    int64_t margin = 3;
    while (margin * margin * count < 9 * (place + 1) * (count - place))
        margin++;
    const uint64_t mask = position_mask(encoding);
    return (struct bounds){place < margin ? 0 : word_of(kernels, words, place - margin) & ~mask,
                           place + margin >= count
                               ? word_max(kernels)
                               : word_of(kernels, words, place + margin) | mask};
}

static void each_piece(struct partition *partition, int64_t task,
                       void (*use)(const struct partition *, const void *, int64_t, int64_t *)) {
    const struct call *call = partition->call;
    const int64_t piece = PIECE_BYTES / 2 / partition->encoding->kernels->bytes;
    const int64_t end = share_start(call->plan.length, call->tasks, task + 1);
    _Alignas(LINE_BYTES) char words[PIECE_BYTES / 2];
    int64_t offsets[SIDES];
    memcpy(offsets, partition->offsets[task], sizeof offsets);
    for (int64_t next = share_start(call->plan.length, call->tasks, task); next < end;
         next += piece) {
        sort_keys_load(partition->encoding, words, next, least_of(piece, end - next));
        use(partition, words, least_of(piece, end - next), offsets);
    }
    memcpy(partition->offsets[task], offsets, sizeof offsets);
}

static void count_piece(const struct partition *partition, const void *words, int64_t count,
                        int64_t *totals) {
    int64_t counts[SIDES];
    partition->encoding->kernels->count3(words, count, partition->bounds, counts);
    for (int side = 0; side < SIDES; side++)
        totals[side] += counts[side];
}

static void scatter_piece(const struct partition *partition, const void *words, int64_t count,
                          int64_t *offsets) {
    const struct word_kernels *kernels = partition->encoding->kernels;
    _Alignas(LINE_BYTES) char buckets[SIDES][PIECE_BYTES / 2 + SLACK_BYTES];
    int64_t counts[SIDES];
    kernels->split3(words, count, partition->bounds, counts,
                    (void *[]){buckets[0], buckets[1], buckets[2]});
    call_store(partition->call, partition->encoding, partition->row, offsets[0], buckets[0],
               counts[0]);
    call_store(partition->call, partition->encoding, partition->row, offsets[2], buckets[2],
               counts[2]);
    memcpy(word_at(kernels, partition->middle, offsets[1] - partition->below), buckets[1],
           (size_t)(counts[1] * kernels->bytes));
    for (int side = 0; side < SIDES; side++)
        offsets[side] += counts[side];
}

static void count_share(void *partition, int64_t task) {
    each_piece(partition, task, count_piece);
}

static void scatter_share(void *partition, int64_t task) {
    each_piece(partition, task, scatter_piece);
}

/* Computes each task's output offset on each side. Returns where the middle ends. */
static int64_t find_offsets(struct partition *partition) {
    const struct call *call = partition->call;
    memset(partition->offsets, 0, sizeof partition->offsets);
    opdock_cpu_of(call->job)->parallel_for(call->job, call->tasks, count_share, partition);
    int64_t place = 0;
    for (int side = 0; side < SIDES; side++) {
        for (int64_t task = 0; task < call->tasks; task++) {
            const int64_t count = partition->offsets[task][side];
            partition->offsets[task][side] = place;
            place += count;
        }
    }
    partition->below = partition->offsets[0][1];
    return partition->offsets[0][2];
}

void long_partition(const struct call *call, const struct sort_keys *encoding, char *const *row,
                    void *words) {
    const int64_t kth = call->plan.kth;
    struct partition partition = {call, encoding, row, words,
                                  .bounds =
                                      sampled_bounds(encoding, call->plan.length, kth, words)};
    int64_t end = find_offsets(&partition);
    /* The sample missed, so the side that has the kth becomes the middle. */
    if (kth < partition.below || kth >= end) {
        partition.bounds =
            kth >= end ? (struct bounds){partition.bounds.high + 1, word_max(encoding->kernels)}
                       : (struct bounds){0, partition.bounds.low - 1};
        end = find_offsets(&partition);
    }
    opdock_cpu_of(call->job)->parallel_for(call->job, call->tasks, scatter_share, &partition);
    sort_keys_select(encoding, words, end - partition.below, kth - partition.below);
    call_store(call, encoding, row, partition.below, words, end - partition.below);
}
