/* The best k of a row, in one pass against a bound that tightens as it goes.
 *
 * The first bound comes from the row's first piece. Keys within the bound join a shortlist, which
 * is cut back to k whenever it is full. Its kth key is then the bound, and as an equal key can no
 * longer win, a later one must be less. Short rows are simply sorted. */
#include "selection.h"

enum { SHORT_ROW = 64 };

static char *take(char *room, int64_t *used, int64_t bytes) {
    *used += in_lines(bytes + SLACK_BYTES);
    return room ? room + *used - in_lines(bytes + SLACK_BYTES) : NULL;
}

int64_t shortlist_place(struct shortlist *list, const struct selection_kernels *all, int width,
                        int64_t length, int64_t k, char *room) {
    const struct word_kernels *kernels =
        width == 8 || length > UINT32_MAX ? all->wide : all->narrow;
    const int64_t piece = least_of(PIECE_BYTES / kernels->bytes, length);
    *list = (struct shortlist){.all = all, .kernels = kernels, .k = k, .full = 2 * k + SHORT_ROW};
    const int64_t capacity = least_of(list->full + piece, length);
    int64_t used = 0;
    list->keys = take(room, &used, capacity * kernels->bytes);
    list->positions = take(room, &used, capacity * kernels->bytes);
    list->piece = take(room, &used, piece * kernels->bytes);
    list->spare = take(room, &used, capacity * 8);
    return used;
}

/* Keeps the best k, of at least as many, and returns the last one's key. */
static uint64_t cut_back(struct shortlist *list) {
    const struct word_kernels *kernels = list->kernels;
    memcpy(list->spare, list->keys, (size_t)(list->count * kernels->bytes));
    kernels->select(list->spare, list->count, list->k - 1);
    const uint64_t bound = word_of(kernels, list->spare, list->k - 1);
    int64_t equals = 0; /* that may stay */
    for (int64_t i = 0; i < list->k; i++)
        equals += word_of(kernels, list->spare, i) == bound;
    const struct shortlist old = *list;
    int64_t kept = 0;
    for (int64_t i = 0; i < old.count; i++) {
        const uint64_t key = word_of(kernels, old.keys, i);
        write_bits(word_at(kernels, old.keys, kept), kernels->bytes, key);
        write_bits(word_at(kernels, old.positions, kept), kernels->bytes,
                   word_of(kernels, old.positions, i));
        equals -= key == bound;
        kept += (key < bound) | ((key == bound) & (equals >= 0));
    }
    list->count = kept;
    return bound;
}

void shortlist_fill(struct shortlist *list, const struct source *source, int64_t first,
                    int64_t end) {
    const struct word_kernels *kernels = list->kernels;
    const int64_t piece = PIECE_BYTES / kernels->bytes;
    uint64_t bound = 0;
    list->count = 0;
    for (int64_t next = first; next < end; next += piece) {
        const int64_t size = least_of(piece, end - next);
        if (list->count >= list->full) {
            bound = cut_back(list);
            if (!bound--)
                return;
        }
        kernels->load_keys(list->piece, source, next, size);
        if (next == first)
            bound = kernels->rough_bound(list->piece, size, list->k, list->spare);
        list->count +=
            kernels->sift(list->piece, size, bound, next, word_at(kernels, list->keys, list->count),
                          word_at(kernels, list->positions, list->count));
    }
    if (list->count >= list->full)
        cut_back(list);
}

void shortlist_join(struct shortlist *list, struct shortlist *later) {
    const struct word_kernels *kernels = list->kernels;
    if (list->count > list->k)
        cut_back(list);
    if (later->count > list->k)
        cut_back(later);
    const size_t bytes = (size_t)(later->count * kernels->bytes);
    memcpy(word_at(kernels, list->keys, list->count), later->keys, bytes);
    memcpy(word_at(kernels, list->positions, list->count), later->positions, bytes);
    list->count += later->count;
}

/* Leaves the best k positions in `spare`. They are written backward, as a word may be narrower. */
static int64_t *rank(struct shortlist *list, const struct source *source, int64_t length) {
    struct wording wording = {
        kernels_for_entries(list->all, source->width, length, TO_SORT), *source, true, {0}};
    wording_fit(&wording, length);
    wording_load(&wording, list->spare, 0, length);
    wording_sort(&wording, list->spare, length, list->k);
    const uint64_t mask = position_mask(&wording);
    for (int64_t i = list->k; i--;) {
        const uint64_t position = word_of(wording.kernels, list->spare, i) & mask;
        memcpy(list->spare + 8 * i, &position, sizeof position);
    }
    return (int64_t *)list->spare;
}

const int64_t *shortlist_rank(struct shortlist *list) {
    const int bytes = list->kernels->bytes;
    const uint64_t ones = last_word(list->kernels);
    const struct source keys = {list->keys, bytes, bytes, .ones = ones, .most = ones};
    int64_t *best = rank(list, &keys, list->count);
    for (int64_t i = 0; i < list->k; i++)
        best[i] = (int64_t)word_of(list->kernels, list->positions, best[i]);
    return best;
}

const int64_t *best_of_row(struct shortlist *list, const struct source *source, int64_t length) {
    if (length <= list->full)
        return rank(list, source, length);
    shortlist_fill(list, source, 0, length);
    return shortlist_rank(list);
}
