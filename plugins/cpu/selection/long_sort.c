/* Sorts one row on several tasks. Rounds of quicksort splits, each with twice as many segments as
 * the last, leave every task one segment to sort. */
#include "selection.h"

enum { SAMPLES = 1024 };

/* A range of the row and how many tasks share it. It is stored at the index of its first task. */
struct segment {
    int64_t first, count, tasks;
};

struct sorting {
    const struct call *call;
    const struct sort_keys *encoding;
    char *const *row;
    void *words;
    bool unstable[MAX_TASKS];
    struct segment segments[MAX_TASKS], halves[MAX_TASKS];
};

static void load_share(void *argument, int64_t task) {
    struct sorting *sorting = argument;
    const struct call *call = sorting->call;
    const int64_t first = share_start(call->plan.length, call->tasks, task);
    sorting->unstable[task] = sort_keys_load(
        sorting->encoding, word_at(sorting->encoding->kernels, sorting->words, first), first,
        share_start(call->plan.length, call->tasks, task + 1) - first);
}

static void split_segment(void *argument, int64_t task) {
    struct sorting *sorting = argument;
    const struct word_kernels *kernels = sorting->encoding->kernels;
    const struct segment whole = sorting->segments[task];
    if (whole.tasks < 2)
        return;
    char *words = word_at(kernels, sorting->words, whole.first);
    const int64_t lower_tasks = whole.tasks / 2;
    int64_t below = 0;
    if (whole.count) {
        _Alignas(LINE_BYTES) char samples[SAMPLES * 8];
        const int64_t place = SAMPLES * lower_tasks / whole.tasks;
        for (int64_t i = 0; i < SAMPLES; i++)
            write_bits(word_at(kernels, samples, i), kernels->bytes,
                       word_of(kernels, words, sample_position(whole.count, SAMPLES, i)));
        kernels->select(samples, SAMPLES, place);
        /* Entries whose truncated keys tie must stay in one segment. */
        const uint64_t ignored =
            sorting->encoding->packing.dropped ? position_mask(sorting->encoding) : 0;
        below = kernels->split(words, whole.count, word_of(kernels, samples, place) & ~ignored);
    }
    sorting->halves[task] = (struct segment){whole.first, below, lower_tasks};
    sorting->halves[task + lower_tasks] =
        (struct segment){whole.first + below, whole.count - below, whole.tasks - lower_tasks};
}

static void sort_segment(void *argument, int64_t task) {
    const struct sorting *sorting = argument;
    const struct segment own = sorting->segments[task];
    char *words = word_at(sorting->encoding->kernels, sorting->words, own.first);
    sort_keys_sort(sorting->encoding, words, own.count, own.count);
    call_store(sorting->call, sorting->encoding, sorting->row, own.first, words, own.count);
}

bool long_sort(const struct call *call, const struct sort_keys *encoding, char *const *row,
               void *words) {
    const opdock_cpu *cpu = opdock_cpu_of(call->job);
    struct sorting sorting = {call, encoding, row, words,
                              .segments = {{0, call->plan.length, call->tasks}}};
    cpu->parallel_for(call->job, call->tasks, load_share, &sorting);
    for (int64_t segments = 1; segments < call->tasks; segments *= 2) {
        memcpy(sorting.halves, sorting.segments, sizeof sorting.halves);
        cpu->parallel_for(call->job, call->tasks, split_segment, &sorting);
        memcpy(sorting.segments, sorting.halves, sizeof sorting.halves);
    }
    cpu->parallel_for(call->job, call->tasks, sort_segment, &sorting);
    return memchr(sorting.unstable, true, sizeof sorting.unstable) != NULL;
}
