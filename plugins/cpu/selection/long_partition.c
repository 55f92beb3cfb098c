/* Partitions one long row, on any number of tasks, with the same result.
 *
 * A sample gives two bounds that very likely have the kth between them. One pass counts what lies
 * below, within and above them, and another deals it out in order: the two sides straight to the
 * output, and the small middle to scratch, where it is selected from. */
#include "selection.h"

enum { MOST_SAMPLES = 4096, ELEMENTS_PER_SAMPLE = 512, SIDES = 3 };

struct dealing {
    const struct call *call;
    const struct wording *wording;
    char *const *row;
    void *middle;
    struct bounds bounds;
    int64_t below;                     /* in the whole row */
    int64_t places[MOST_TASKS][SIDES]; /* at first, counts */
};

/* Three standard deviations to each side of the kth's place among the samples. `room` is for the
 * row's words, and so is far more than the samples need. */
static struct bounds sampled_bounds(const struct wording *wording, int64_t length, int64_t kth,
                                    char *room) {
    const struct word_kernels *kernels = wording->kernels;
    const int64_t count = least_of(length / ELEMENTS_PER_SAMPLE, MOST_SAMPLES);
    const int width = wording->source.width;
    char *elements = room;
    char *words = room + in_lines(count * width);
    for (int64_t i = 0; i < count; i++) {
        const char *at =
            wording->source.at + sample_position(length, count, i) * wording->source.step;
        write_bits(elements + i * width, width, read_bits(at, width));
    }
    struct wording sample = *wording;
    sample.source.at = elements;
    sample.source.step = width;
    wording_load(&sample, words, 0, count);
    kernels->sort(words, count);
    const int64_t place = least_of(kth / (length / count), count - 1);
    int64_t margin = 3;
    while (margin * margin * count < 9 * (place + 1) * (count - place))
        margin++;
    const uint64_t mask = position_mask(wording);
    return (struct bounds){place < margin ? 0 : word_of(kernels, words, place - margin) & ~mask,
                           place + margin >= count
                               ? last_word(kernels)
                               : word_of(kernels, words, place + margin) | mask};
}

static void each_piece(struct dealing *dealing, int64_t task,
                       void (*use)(const struct dealing *, const void *, int64_t, int64_t *)) {
    const struct call *call = dealing->call;
    const int64_t piece = PIECE_BYTES / 2 / dealing->wording->kernels->bytes;
    const int64_t end = share_start(call->plan.length, call->tasks, task + 1);
    _Alignas(LINE_BYTES) char words[PIECE_BYTES / 2];
    int64_t places[SIDES];
    memcpy(places, dealing->places[task], sizeof places);
    for (int64_t next = share_start(call->plan.length, call->tasks, task); next < end;
         next += piece) {
        wording_load(dealing->wording, words, next, least_of(piece, end - next));
        use(dealing, words, least_of(piece, end - next), places);
    }
    memcpy(dealing->places[task], places, sizeof places);
}

static void count_piece(const struct dealing *dealing, const void *words, int64_t count,
                        int64_t *totals) {
    int64_t counts[SIDES];
    dealing->wording->kernels->tally(words, count, dealing->bounds, counts);
    for (int side = 0; side < SIDES; side++)
        totals[side] += counts[side];
}

static void deal_piece(const struct dealing *dealing, const void *words, int64_t count,
                       int64_t *places) {
    const struct word_kernels *kernels = dealing->wording->kernels;
    _Alignas(LINE_BYTES) char piles[SIDES][PIECE_BYTES / 2 + SLACK_BYTES];
    int64_t counts[SIDES];
    kernels->deal(words, count, dealing->bounds, counts, (void *[]){piles[0], piles[1], piles[2]});
    call_store(dealing->call, dealing->wording, dealing->row, places[0], piles[0], counts[0]);
    call_store(dealing->call, dealing->wording, dealing->row, places[2], piles[2], counts[2]);
    memcpy(word_at(kernels, dealing->middle, places[1] - dealing->below), piles[1],
           (size_t)(counts[1] * kernels->bytes));
    for (int side = 0; side < SIDES; side++)
        places[side] += counts[side];
}

static void count_share(void *dealing, int64_t task) {
    each_piece(dealing, task, count_piece);
}

static void deal_share(void *dealing, int64_t task) {
    each_piece(dealing, task, deal_piece);
}

/* Gives each task its first place on each side. Returns where the middle ends. */
static int64_t find_places(struct dealing *dealing) {
    const struct call *call = dealing->call;
    memset(dealing->places, 0, sizeof dealing->places);
    opdock_cpu_of(call->job)->parallel_for(call->job, call->tasks, count_share, dealing);
    int64_t place = 0;
    for (int side = 0; side < SIDES; side++) {
        for (int64_t task = 0; task < call->tasks; task++) {
            const int64_t count = dealing->places[task][side];
            dealing->places[task][side] = place;
            place += count;
        }
    }
    dealing->below = dealing->places[0][1];
    return dealing->places[0][2];
}

void long_partition(const struct call *call, const struct wording *wording, char *const *row,
                    void *words) {
    const int64_t kth = call->plan.kth;
    struct dealing dealing = {call, wording, row, words,
                              .bounds = sampled_bounds(wording, call->plan.length, kth, words)};
    int64_t end = find_places(&dealing);
    if (kth < dealing.below || kth >= end) { /* the sample misled, so that side is the middle */
        dealing.bounds = kth >= end
                             ? (struct bounds){dealing.bounds.high + 1, last_word(wording->kernels)}
                             : (struct bounds){0, dealing.bounds.low - 1};
        end = find_places(&dealing);
    }
    opdock_cpu_of(call->job)->parallel_for(call->job, call->tasks, deal_share, &dealing);
    wording_select(wording, words, end - dealing.below, kth - dealing.below);
    call_store(call, wording, row, dealing.below, words, end - dealing.below);
}
