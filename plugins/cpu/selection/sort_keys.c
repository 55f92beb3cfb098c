/* Encodes a row as words, and sorts or partitions them.
 *
 * An entry holds as many of the key's top bits as fit above the position. Entries that then tie are
 * given the key's next bits and ordered again. That handles 64-bit keys, and lets short rows of
 * 32-bit keys use twice the lanes. */
#include "selection.h"

struct source source_of(opdock_type type, bool descending, int64_t step) {
    const opdock_order order = opdock_order_of(type, descending);
    const int width = opdock_type_size(type);
    const uint64_t ones = UINT64_MAX >> (64 - 8 * width);
    return (struct source){.step = step,
                           .width = width,
                           .ones = ones,
                           .sign = order.sign,
                           .max_magnitude = order.sign    ? order.infinity
                                            : order.truth ? 0
                                                          : ones,
                           .flip = order.flip ^ order.sign};
}

/* The scalar equivalent of load_keys. */
static uint64_t key_of(const struct source *source, uint64_t bits) {
    const uint64_t magnitude = bits & ~source->sign;
    const uint64_t offset = bits == magnitude ? source->sign + magnitude : source->sign - magnitude;
    return (magnitude > source->max_magnitude ? source->ones : offset) ^ source->flip;
}

static uint64_t bits_at(const struct source *source, int64_t position) {
    return read_bits(source->at + position * source->step, source->width);
}

static int bits_in(uint64_t value) {
    return value ? 64 - __builtin_clzll(value) : 0;
}

const struct word_kernels *kernels_for_entries(const struct selection_kernels *all, int width,
                                               int64_t length, enum purpose purpose) {
    /* A sort needs enough key bits to tell most pairs apart, and a partition only the kth from most
     * others. */
    const int max_index_bits = width < 4 ? 16 : purpose == TO_SORT ? 10 : 14;
    return width <= 4 && length <= 1 << max_index_bits ? all->narrow : all->wide;
}

static struct bounds range_of_keys(const struct sort_keys *encoding, int64_t length) {
    const struct word_kernels *kernels = encoding->kernels;
    const int64_t piece = PIECE_BYTES / kernels->bytes;
    _Alignas(LINE_BYTES) char keys[PIECE_BYTES];
    struct bounds all = {UINT64_MAX, 0};
    for (int64_t first = 0; first < length; first += piece) {
        kernels->load_keys(keys, &encoding->source, first, least_of(piece, length - first));
        const struct bounds some = kernels->range(keys, least_of(piece, length - first));
        all.low = some.low < all.low ? some.low : all.low;
        all.high = some.high > all.high ? some.high : all.high;
    }
    return all;
}

void sort_keys_fit(struct sort_keys *encoding, int64_t length) {
    if (!encoding->indexed)
        return;
    struct packing packing = {.index_bits = bits_in((uint64_t)length - 1)};
    const int key_capacity = 8 * encoding->kernels->bytes - packing.index_bits;
    int key_bits = 8 * encoding->source.width;
    if (key_bits > key_capacity && !encoding->source.sign) { /* integers are mostly small */
        const struct bounds keys = range_of_keys(encoding, length);
        packing.base = keys.low;
        key_bits = bits_in(keys.high - keys.low);
    }
    packing.dropped = key_bits > key_capacity ? key_bits - key_capacity : 0;
    encoding->packing = packing;
}

bool sort_keys_load(const struct sort_keys *encoding, void *words, int64_t first, int64_t count) {
    if (!encoding->indexed)
        return encoding->kernels->load_values(words, &encoding->source, first, count);
    encoding->kernels->load_entries(words, &encoding->source, first, count, &encoding->packing);
    return false;
}

/* Gives tied entries the next bits of their keys. */
static struct sort_keys refine(const struct sort_keys *encoding, void *words, int64_t count) {
    const struct word_kernels *kernels = encoding->kernels;
    const struct packing packing = encoding->packing;
    const int key_capacity = 8 * kernels->bytes - packing.index_bits;
    struct sort_keys finer = *encoding;
    finer.packing.dropped = packing.dropped > key_capacity ? packing.dropped - key_capacity : 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t position = word_of(kernels, words, i) & position_mask(encoding);
        const uint64_t key =
            key_of(&encoding->source, bits_at(&encoding->source, (int64_t)position));
        const uint64_t rest = (key - packing.base) & (((uint64_t)1 << packing.dropped) - 1);
        write_bits(word_at(kernels, words, i), kernels->bytes,
                   rest >> finer.packing.dropped << packing.index_bits | position);
    }
    return finer;
}

void sort_keys_sort(const struct sort_keys *encoding, void *words, int64_t count, int64_t needed) {
    const struct word_kernels *kernels = encoding->kernels;
    const int index_bits = encoding->packing.index_bits;
    const int64_t checked = least_of(needed + 1, count);
    kernels->sort(words, count);
    for (int64_t end = 0; encoding->packing.dropped && end < checked;) {
        const int64_t first = kernels->next_tie(words, end, checked, index_bits);
        if (first == checked)
            return;
        const uint64_t last_tied = word_of(kernels, words, first) | position_mask(encoding);
        for (end = first + 2; end < count && word_of(kernels, words, end) <= last_tied;)
            end++;
        const struct sort_keys finer =
            refine(encoding, word_at(kernels, words, first), end - first);
        sort_keys_sort(&finer, word_at(kernels, words, first), end - first, needed - first);
    }
}

/* Whether any other entry ties with the kth. This only reads, which costs less than two splits. */
static bool has_tie(const struct sort_keys *encoding, void *words, int64_t count,
                    struct bounds tied) {
    const int64_t piece = INT32_MAX;
    int64_t within = 0;
    for (int64_t first = 0; first < count; first += piece) {
        int64_t counts[3];
        encoding->kernels->count3(word_at(encoding->kernels, words, first),
                                  least_of(piece, count - first), tied, counts);
        within += counts[1];
    }
    return within > 1;
}

void sort_keys_select(const struct sort_keys *encoding, void *words, int64_t count, int64_t kth) {
    const struct word_kernels *kernels = encoding->kernels;
    kernels->select(words, count, kth);
    const uint64_t found = word_of(kernels, words, kth);
    const struct bounds tied = {found & ~position_mask(encoding), found | position_mask(encoding)};
    if (!encoding->packing.dropped || !has_tie(encoding, words, count, tied))
        return;
    const int64_t first = kernels->split(words, kth, tied.low);
    const bool none_above = tied.high == word_max(kernels);
    const int64_t end = none_above ? count
                                   : kth + 1 +
                                         kernels->split(word_at(kernels, words, kth + 1),
                                                        count - kth - 1, tied.high + 1);
    const struct sort_keys finer = refine(encoding, word_at(kernels, words, first), end - first);
    sort_keys_select(&finer, word_at(kernels, words, first), end - first, kth - first);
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
        if (!magnitude || magnitude > source->max_magnitude)
            write_bits(sorted + (magnitude ? next_last++ : next_zero++) * step, source->width,
                       bits);
    }
}
