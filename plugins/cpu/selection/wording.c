/* A row as words.
 *
 * An entry holds as much of the key as fits above the position. Entries that then look alike are
 * given the key's next bits and ordered again. That serves 64-bit keys, and lets short rows of
 * 32-bit keys have twice the lanes. */
#include "selection.h"

struct source source_of(opdock_type type, bool descending, int64_t step) {
    const opdock_order order = opdock_order_of(type, descending);
    const int width = opdock_type_size(type);
    const uint64_t ones = UINT64_MAX >> (64 - 8 * width);
    return (struct source){.step = step,
                           .width = width,
                           .ones = ones,
                           .sign = order.sign,
                           .most = order.sign    ? order.infinity
                                   : order.truth ? 0
                                                 : ones,
                           .flip = order.flip ^ order.sign};
}

/* As load_keys has it. */
static uint64_t key_of(const struct source *source, uint64_t bits) {
    const uint64_t magnitude = bits & ~source->sign;
    const uint64_t offset = bits == magnitude ? source->sign + magnitude : source->sign - magnitude;
    return (magnitude > source->most ? source->ones : offset) ^ source->flip;
}

static uint64_t bits_at(const struct source *source, int64_t position) {
    return read_bits(source->at + position * source->step, source->width);
}

static int bits_in(uint64_t value) {
    return value ? 64 - __builtin_clzll(value) : 0;
}

const struct word_kernels *kernels_for_entries(const struct selection_kernels *all, int width,
                                               int64_t length, enum purpose purpose) {
    /* A sort must tell most pairs apart, and a selection only the kth from most others. */
    const int most_index_bits = width < 4 ? 16 : purpose == TO_SORT ? 10 : 14;
    return width <= 4 && length <= 1 << most_index_bits ? all->narrow : all->wide;
}

static struct bounds range_of_keys(const struct wording *wording, int64_t length) {
    const struct word_kernels *kernels = wording->kernels;
    const int64_t piece = PIECE_BYTES / kernels->bytes;
    _Alignas(LINE_BYTES) char keys[PIECE_BYTES];
    struct bounds all = {UINT64_MAX, 0};
    for (int64_t first = 0; first < length; first += piece) {
        kernels->load_keys(keys, &wording->source, first, least_of(piece, length - first));
        const struct bounds some = kernels->range(keys, least_of(piece, length - first));
        all.low = some.low < all.low ? some.low : all.low;
        all.high = some.high > all.high ? some.high : all.high;
    }
    return all;
}

void wording_fit(struct wording *wording, int64_t length) {
    if (!wording->indexed)
        return;
    struct packing packing = {.index_bits = bits_in((uint64_t)length - 1)};
    const int room = 8 * wording->kernels->bytes - packing.index_bits;
    int key_bits = 8 * wording->source.width;
    if (key_bits > room && !wording->source.sign) { /* integers are mostly small */
        const struct bounds keys = range_of_keys(wording, length);
        packing.base = keys.low;
        key_bits = bits_in(keys.high - keys.low);
    }
    packing.dropped = key_bits > room ? key_bits - room : 0;
    wording->packing = packing;
}

bool wording_load(const struct wording *wording, void *words, int64_t first, int64_t count) {
    if (!wording->indexed)
        return wording->kernels->load_values(words, &wording->source, first, count);
    wording->kernels->load_entries(words, &wording->source, first, count, &wording->packing);
    return false;
}

/* Gives entries that look alike the next bits of their keys. */
static struct wording refine(const struct wording *wording, void *words, int64_t count) {
    const struct word_kernels *kernels = wording->kernels;
    const struct packing packing = wording->packing;
    const int room = 8 * kernels->bytes - packing.index_bits;
    struct wording finer = *wording;
    finer.packing.dropped = packing.dropped > room ? packing.dropped - room : 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t position = word_of(kernels, words, i) & position_mask(wording);
        const uint64_t key = key_of(&wording->source, bits_at(&wording->source, (int64_t)position));
        const uint64_t rest = (key - packing.base) & (((uint64_t)1 << packing.dropped) - 1);
        write_bits(word_at(kernels, words, i), kernels->bytes,
                   rest >> finer.packing.dropped << packing.index_bits | position);
    }
    return finer;
}

void wording_sort(const struct wording *wording, void *words, int64_t count, int64_t needed) {
    const struct word_kernels *kernels = wording->kernels;
    const int index_bits = wording->packing.index_bits;
    const int64_t watched = least_of(needed + 1, count);
    kernels->sort(words, count);
    for (int64_t end = 0; wording->packing.dropped && end < watched;) {
        const int64_t first = kernels->next_tie(words, end, watched, index_bits);
        if (first == watched)
            return;
        const uint64_t last_alike = word_of(kernels, words, first) | position_mask(wording);
        for (end = first + 2; end < count && word_of(kernels, words, end) <= last_alike;)
            end++;
        const struct wording finer = refine(wording, word_at(kernels, words, first), end - first);
        wording_sort(&finer, word_at(kernels, words, first), end - first, needed - first);
    }
}

/* Whether any other entry looks like the kth. It only reads, which costs less than two splits. */
static bool has_alike(const struct wording *wording, void *words, int64_t count,
                      struct bounds alike) {
    const int64_t piece = INT32_MAX;
    int64_t within = 0;
    for (int64_t first = 0; first < count; first += piece) {
        int64_t counts[3];
        wording->kernels->tally(word_at(wording->kernels, words, first),
                                least_of(piece, count - first), alike, counts);
        within += counts[1];
    }
    return within > 1;
}

void wording_select(const struct wording *wording, void *words, int64_t count, int64_t kth) {
    const struct word_kernels *kernels = wording->kernels;
    kernels->select(words, count, kth);
    const uint64_t found = word_of(kernels, words, kth);
    const struct bounds alike = {found & ~position_mask(wording), found | position_mask(wording)};
    if (!wording->packing.dropped || !has_alike(wording, words, count, alike))
        return;
    const int64_t first = kernels->split(words, kth, alike.low);
    const bool none_above = alike.high == last_word(kernels);
    const int64_t end = none_above ? count
                                   : kth + 1 +
                                         kernels->split(word_at(kernels, words, kth + 1),
                                                        count - kth - 1, alike.high + 1);
    const struct wording finer = refine(wording, word_at(kernels, words, first), end - first);
    wording_select(&finer, word_at(kernels, words, first), end - first, kth - first);
}

static int64_t first_with_key(const struct source *sorted, int64_t length, uint64_t key) {
    int64_t low = 0;
    while (low < length) {
        const int64_t middle = low + (length - low) / 2;
        if (key_of(sorted, bits_at(sorted, middle)) < key)
            low = middle + 1;
        else
            length = middle;
    }
    return low;
}

void restore_stability(const struct source *source, int64_t length, char *sorted, int64_t step) {
    struct source result = *source;
    result.at = sorted;
    result.step = step;
    int64_t next_zero = first_with_key(&result, length, key_of(source, 0));
    int64_t next_last = first_with_key(&result, length, key_of(source, source->ones));
    for (int64_t i = 0; i < length; i++) {
        const uint64_t bits = bits_at(source, i);
        const uint64_t magnitude = bits & ~source->sign;
        if (!magnitude || magnitude > source->most)
            write_bits(sorted + (magnitude ? next_last++ : next_zero++) * step, source->width,
                       bits);
    }
}
