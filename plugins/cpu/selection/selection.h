/* The parts of cpu selection that are the same for every instruction set. */
#ifndef OPDOCK_CPU_SELECTION_H
#define OPDOCK_CPU_SELECTION_H

#include "isa.h"
#include "kernels.h"

enum { PIECE_BYTES = 8192 }; /* of words at a time, which stay in L1 between two passes */
enum { MAX_TASKS = 128 };    /* that share one row; each has a record on the stack */
/* Padding after each task's scratch. Without it, a masked vector access or a prefetcher would take
 * cache lines away from the next task. */
enum { TASK_GAP = 1024 };

static inline int64_t round_to_lines(int64_t bytes) {
    return round_up(bytes, LINE_BYTES);
}

/* Returns the start of the `index`th of `parts` even shares of `count`. */
static inline int64_t share_start(int64_t count, int64_t parts, int64_t index) {
    return count / parts * index + least_of(index, count % parts);
}

/* Returns the `index`th of `samples` positions: one in each even share, pseudo-random within it. */
static inline int64_t sample_position(int64_t count, int64_t samples, int64_t index) {
    const uint64_t scattered = (uint64_t)index * 0x9e3779b97f4a7c15U >> 24;
    if (count < samples)
        return index % count;
    return share_start(count, samples, index) + (int64_t)(scattered % (uint64_t)(count / samples));
}

/* ---- sort_keys.c: a row's words, on one thread ---- */

struct source source_of(opdock_type type, bool descending, int64_t step);

/* A row and how it is encoded as words: as entries if `indexed`, and otherwise as values. */
struct sort_keys {
    const struct word_kernels *kernels;
    struct source source;
    bool indexed;
    struct packing packing;
};

enum purpose { TO_SORT, TO_SELECT };

const struct word_kernels *kernels_for_entries(const struct selection_kernels *all, int width,
                                               int64_t length, enum purpose purpose);
/* Chooses the packing, which may depend on the range of the row's keys. */
void sort_keys_fit(struct sort_keys *encoding, int64_t length);
/* Returns load_values' result, or false for entries. */
bool sort_keys_load(const struct sort_keys *encoding, void *words, int64_t first, int64_t count);
/* Only the first `needed` words are sure to end up in order. */
void sort_keys_sort(const struct sort_keys *encoding, void *words, int64_t count, int64_t needed);
void sort_keys_select(const struct sort_keys *encoding, void *words, int64_t count, int64_t kth);
/* Puts the zeros, NaNs and true bools of a sorted row of values back in their input order. */
void restore_stability(const struct source *source, int64_t length, char *sorted, int64_t step);

static inline char *word_at(const struct word_kernels *kernels, void *words, int64_t index) {
    return (char *)words + index * kernels->bytes;
}

static inline uint64_t word_of(const struct word_kernels *kernels, const void *words,
                               int64_t index) {
    return kernels->bytes == 4 ? ((const uint32_t *)words)[index]
                               : ((const uint64_t *)words)[index];
}

static inline uint64_t word_max(const struct word_kernels *kernels) {
    return UINT64_MAX >> (64 - 8 * kernels->bytes);
}

static inline uint64_t position_mask(const struct sort_keys *encoding) {
    return ((uint64_t)1 << encoding->packing.index_bits) - 1;
}

/* ---- topk.c: the best k of a row ---- */

/* The elements that may still be among the best k, in the order of the row. */
struct candidates {
    const struct selection_kernels *isa_kernels;
    const struct word_kernels *kernels; /* of the keys and the positions */
    int64_t k, count, full;
    bool any_order; /* the best k need not be ranked */
    char *keys, *positions, *piece, *spare;
};

/* Lays the list out in `scratch`, and returns the bytes that it takes. NULL only measures it. */
int64_t candidates_init(struct candidates *list, const struct selection_kernels *isa_kernels,
                        int width, int64_t length, int64_t k, char *scratch);
/* Empties the list, and fills it from the row's elements from `first` to before `end`. */
void candidates_fill(struct candidates *list, const struct source *source, int64_t first,
                     int64_t end);
/* Appends the list of a later range of the row. */
void candidates_merge(struct candidates *list, struct candidates *later);
/* Returns the best k positions, best first or with `any_order` ascending. They are valid until the
 * list is next used. */
const int64_t *candidates_rank(struct candidates *list);
/* Fills and ranks the list, for a whole row. */
const int64_t *topk_of_row(struct candidates *list, const struct source *source, int64_t length);

/* ---- rows.c: a call ---- */

struct call {
    const opdock_job *job;
    const struct selection_kernels *isa_kernels;
    opdock_selection plan;
    struct sort_keys encoding; /* without the row's address */
    int64_t tasks;
    bool within_rows; /* all tasks work on one row at a time */
    bool batched;     /* the rows are short, and many */
    bool in_output;   /* the words are ordered in the output, and need no scratch */
    int64_t task_bytes, scratch_bytes;
};

void call_plan(struct call *call, const opdock_job *job,
               const struct selection_kernels *isa_kernels, opdock_selection_op op);
void call_run(const struct call *call);
/* Writes words to a row of the op's only output, from index `place` on. */
void call_store(const struct call *call, const struct sort_keys *encoding, char *const *row,
                int64_t place, const void *words, int64_t count);

/* ---- short_rows.c ---- */

void short_rows(const struct call *call, int64_t first, int64_t end);

/* ---- long_sort.c, long_partition.c: one row on all the tasks. `words` must hold the row. ---- */

/* Returns load_values' result, for the whole row. */
bool long_sort(const struct call *call, const struct sort_keys *encoding, char *const *row,
               void *words);
void long_partition(const struct call *call, const struct sort_keys *encoding, char *const *row,
                    void *words);

/* ---- moe.c ---- */

int64_t moe_scratch_bytes(const opdock_job *job, const struct isa *isa);
void moe_run(const opdock_job *job, const struct isa *isa);

#endif
