/* The parts of cpu selection that are the same for every instruction set. */
#ifndef OPDOCK_CPU_SELECTION_H
#define OPDOCK_CPU_SELECTION_H

#include "isa.h"
#include "kernels.h"

enum { PIECE_BYTES = 8192 }; /* of words, which stay in L1 between two passes */
enum { MOST_TASKS = 128 };   /* in one row; each has a record on the stack */
/* After each task's scratch. A masked vector or a prefetcher would otherwise take the next task's
 * cache lines from it. */
enum { TASK_GAP = 1024 };

static inline int64_t in_lines(int64_t bytes) {
    return round_up(bytes, LINE_BYTES);
}

/* Where the `index`th of `parts` even shares starts. */
static inline int64_t share_start(int64_t count, int64_t parts, int64_t index) {
    return count / parts * index + least_of(index, count % parts);
}

/* The `index`th of `samples` positions: one in each even share, and scattered within it. */
static inline int64_t sample_position(int64_t count, int64_t samples, int64_t index) {
    const uint64_t scattered = (uint64_t)index * 0x9e3779b97f4a7c15U >> 24;
    if (count < samples)
        return index % count;
    return share_start(count, samples, index) + (int64_t)(scattered % (uint64_t)(count / samples));
}

/* ---- wording.c: a row's words, on one thread ---- */

struct source source_of(opdock_type type, bool descending, int64_t step);

/* A row and the form of its words: entries if `indexed`, and else values. */
struct wording {
    const struct word_kernels *kernels;
    struct source source;
    bool indexed;
    struct packing packing;
};

enum purpose { TO_SORT, TO_SELECT };

const struct word_kernels *kernels_for_entries(const struct selection_kernels *all, int width,
                                               int64_t length, enum purpose purpose);
/* Sets the packing, which may depend on the row's keys. */
void wording_fit(struct wording *wording, int64_t length);
/* Returns what load_values does. */
bool wording_load(const struct wording *wording, void *words, int64_t first, int64_t count);
/* Only the first `needed` are sure to be right. */
void wording_sort(const struct wording *wording, void *words, int64_t count, int64_t needed);
void wording_select(const struct wording *wording, void *words, int64_t count, int64_t kth);
/* Puts the zeros, NaNs and truths of a sorted row of values back in the order that they came in. */
void restore_stability(const struct source *source, int64_t length, char *sorted, int64_t step);

static inline char *word_at(const struct word_kernels *kernels, void *words, int64_t index) {
    return (char *)words + index * kernels->bytes;
}

static inline uint64_t word_of(const struct word_kernels *kernels, const void *words,
                               int64_t index) {
    return kernels->bytes == 4 ? ((const uint32_t *)words)[index]
                               : ((const uint64_t *)words)[index];
}

static inline uint64_t last_word(const struct word_kernels *kernels) {
    return UINT64_MAX >> (64 - 8 * kernels->bytes);
}

static inline uint64_t position_mask(const struct wording *wording) {
    return ((uint64_t)1 << wording->packing.index_bits) - 1;
}

/* ---- best.c: the best k of a row ---- */

/* What may be among the best, in the order of the row. */
struct shortlist {
    const struct selection_kernels *all;
    const struct word_kernels *kernels; /* of the keys and the positions */
    int64_t k, count, full;
    char *keys, *positions, *piece, *spare;
};

/* Returns the bytes that it takes. With NULL `room` that is all it does. */
int64_t shortlist_place(struct shortlist *list, const struct selection_kernels *all, int width,
                        int64_t length, int64_t k, char *room);
/* Starts afresh, on a stretch of the row. */
void shortlist_fill(struct shortlist *list, const struct source *source, int64_t first,
                    int64_t end);
/* Takes over the list of a later stretch. */
void shortlist_join(struct shortlist *list, struct shortlist *later);
/* The best k positions, best first, which last until the list is next used. */
const int64_t *shortlist_rank(struct shortlist *list);
/* Both steps, for a whole row. */
const int64_t *best_of_row(struct shortlist *list, const struct source *source, int64_t length);

/* ---- rows.c: a call ---- */

struct call {
    const opdock_job *job;
    const struct selection_kernels *all;
    opdock_selection plan;
    struct wording wording; /* without the row's address */
    int64_t tasks;
    bool within_rows; /* the tasks share each row in turn */
    bool batched;     /* the rows are short, and many */
    bool in_output;   /* the words need no scratch */
    int64_t task_bytes, scratch_bytes;
};

void call_plan(struct call *call, const opdock_job *job, const struct selection_kernels *all,
               opdock_selection_op op);
void call_run(const struct call *call);
/* Writes words to a row's one output, from `place` on. */
void call_store(const struct call *call, const struct wording *wording, char *const *row,
                int64_t place, const void *words, int64_t count);

/* ---- short_rows.c ---- */

void short_rows(const struct call *call, int64_t first, int64_t end);

/* ---- long_sort.c, long_partition.c: one row on all the tasks. `words` has room for it. ---- */

/* Returns what load_values does. */
bool long_sort(const struct call *call, const struct wording *wording, char *const *row,
               void *words);
void long_partition(const struct call *call, const struct wording *wording, char *const *row,
                    void *words);

/* ---- moe.c ---- */

int64_t moe_scratch_bytes(const opdock_job *job, const struct isa *isa);
void moe_run(const opdock_job *job, const struct isa *isa);

#endif
