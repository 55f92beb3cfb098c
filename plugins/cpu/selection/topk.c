/* Finds the best k of a row in one pass, against a threshold that tightens as it goes.
 *
 * The first threshold comes from the row's first piece. Keys that do not exceed it join a list of
 * candidates, which is pruned to k whenever it is full. Its kth key is then the threshold, and a
 * later key must be strictly less, since ties go to the earlier element. Short rows are simply
 * sorted. */
#include "selection.h"

enum { SHORT_ROW = 64 };

static char *allocate(char *scratch, int64_t *used, int64_t bytes) {
    *used += round_to_lines(bytes + SLACK_BYTES);
    return scratch ? scratch + *used - round_to_lines(bytes + SLACK_BYTES) : NULL;
}

int64_t candidates_init(struct candidates *list, const struct selection_kernels *isa_kernels,
                        int width, int64_t length, int64_t k, char *scratch) {
    const struct word_kernels *kernels =
        width == 8 || length > UINT32_MAX ? isa_kernels->wide : isa_kernels->narrow;
    const int64_t piece = least_of(PIECE_BYTES / kernels->bytes, length);
    *list = (struct candidates){
        .isa_kernels = isa_kernels, .kernels = kernels, .k = k, .full = 2 * k + SHORT_ROW};
    const int64_t capacity = least_of(list->full + piece, length);
    int64_t used = 0;
    list->keys = allocate(scratch, &used, capacity * kernels->bytes);
    list->positions = allocate(scratch, &used, capacity * kernels->bytes);
    list->piece = allocate(scratch, &used, piece * kernels->bytes);
    list->spare = allocate(scratch, &used, capacity * 8);
    return used;
}

/* Keeps the best k of at least k candidates, and returns the kth key. */
static uint64_t prune(struct candidates *list) {
    const struct word_kernels *kernels = list->kernels;
    memcpy(list->spare, list->keys, (size_t)(list->count * kernels->bytes));
    kernels->select(list->spare, list->count, list->k - 1);
    kernels->keep(list->keys, list->positions, list->count, list->spare, list->k);
    list->count = list->k;
    return word_of(kernels, list->spare, list->k - 1);
}

void candidates_fill(struct candidates *list, const struct source *source, int64_t first,
                     int64_t end) {
    const struct word_kernels *kernels = list->kernels;
    const int64_t piece = PIECE_BYTES / kernels->bytes;
    uint64_t bound = 0;
    list->count = 0;
    for (int64_t next = first; next < end; next += piece) {
        const int64_t size = least_of(piece, end - next);
        if (list->count >= list->full) {
            bound = prune(list);
            if (!bound--)
                return;
        }
        kernels->load_keys(list->piece, source, next, size);
        if (next == first)
            bound = kernels->rough_bound(list->piece, size, list->k, list->spare);
        list->count += kernels->filter(list->piece, size, bound, next,
                                       word_at(kernels, list->keys, list->count),
                                       word_at(kernels, list->positions, list->count));
    }
    if (list->count >= list->full)
        prune(list);
}

void candidates_merge(struct candidates *list, struct candidates *later) {
    const struct word_kernels *kernels = list->kernels;
    if (list->count > list->k)
        prune(list);
    if (later->count > list->k)
        prune(later);
    const size_t bytes = (size_t)(later->count * kernels->bytes);
    memcpy(word_at(kernels, list->keys, list->count), later->keys, bytes);
    memcpy(word_at(kernels, list->positions, list->count), later->positions, bytes);
    list->count += later->count;
}

/* Leaves the best k positions in `spare` as int64_t. They are written backward, since the words
 * that they overwrite may be narrower. */
static int64_t *rank(struct candidates *list, const struct source *source, int64_t length) {
    struct sort_keys encoding = {
        kernels_for_entries(list->isa_kernels, source->width, length, TO_SORT), *source, true, {0}};
    sort_keys_fit(&encoding, length);
    sort_keys_load(&encoding, list->spare, 0, length);
    sort_keys_sort(&encoding, list->spare, length, list->k);
    const uint64_t mask = position_mask(&encoding);
    for (int64_t i = list->k; i--;) {
        const uint64_t position = word_of(encoding.kernels, list->spare, i) & mask;
        memcpy(list->spare + 8 * i, &position, sizeof position);
    }
    return (int64_t *)list->spare;
}

static const int64_t *best_in_row_order(struct candidates *list) {
    int64_t *best = (int64_t *)list->spare;
    if (list->count > list->k)
        prune(list);
    for (int64_t i = 0; i < list->k; i++)
        best[i] = (int64_t)word_of(list->kernels, list->positions, i);
    return best;
}

const int64_t *candidates_rank(struct candidates *list) {
    if (list->any_order)
        return best_in_row_order(list);
    const int bytes = list->kernels->bytes;
    const uint64_t ones = word_max(list->kernels);
    const struct source keys = {list->keys, bytes, bytes, .ones = ones, .max_magnitude = ones};
    int64_t *best = rank(list, &keys, list->count);
    for (int64_t i = 0; i < list->k; i++)
        best[i] = (int64_t)word_of(list->kernels, list->positions, best[i]);
    return best;
}

const int64_t *topk_of_row(struct candidates *list, const struct source *source, int64_t length) {
    if (length <= list->full && !list->any_order)
        return rank(list, source, length);
    candidates_fill(list, source, 0, length);
    return candidates_rank(list);
}
