/* Single passes over words, and the table of all the kernels on them. */
#include "lanes.h"
#include "plugin.h"

enum { SKIPPED = 4, SKIPPED_WORDS = SKIPPED * LANES }; /* vectors that `sift` rules out at once */

static struct bounds range(const void *all, int64_t count) {
    const word *words = all;
    word low = LAST_WORD;
    word high = 0;
    for (int64_t i = 0; i < count; i++) {
        low = words[i] < low ? words[i] : low;
        high = words[i] > high ? words[i] : high;
    }
    return (struct bounds){low, high};
}

static int64_t next_tie(const void *all, int64_t first, int64_t count, int index_bits) {
    const word *words = all;
    const lanes apart = lanes_splat((word)1 << index_bits);
    for (int64_t i = first; i < count - 1; i += LANES) {
        const int64_t pairs = count - 1 - i;
        const lanes difference =
            lanes_load_part(words + i, pairs) ^ lanes_load_part(words + i + 1, pairs);
        const unsigned ties = lanes_below(difference, apart) & lanes_first(pairs);
        if (ties)
            return i + __builtin_ctz(ties);
    }
    return count;
}

/* The counts are of a piece, so a word holds them. */
static void tally(const void *all, int64_t count, struct bounds bounds, int64_t counts[3]) {
    const word *words = all;
    word below = 0;
    word above = 0;
    for (int64_t i = 0; i < count; i++) {
        below += words[i] < (word)bounds.low;
        above += words[i] > (word)bounds.high;
    }
    counts[0] = (int64_t)below;
    counts[1] = count - (int64_t)(below + above);
    counts[2] = (int64_t)above;
}

INLINE word *keep(word *to, lanes value, unsigned mask) {
    lanes_store(to, lanes_keep(value, mask));
    return to + lanes_count(mask);
}

INLINE void deal_vector(word **to, lanes value, unsigned valid, struct bounds bounds) {
    const unsigned below = lanes_below(value, lanes_splat((word)bounds.low)) & valid;
    const unsigned above = lanes_below(lanes_splat((word)bounds.high), value) & valid;
    to[0] = keep(to[0], value, below);
    to[1] = keep(to[1], value, valid ^ below ^ above);
    to[2] = keep(to[2], value, above);
}

static void deal(const void *all, int64_t count, struct bounds bounds, int64_t counts[3],
                 void *const to[3]) {
    const word *words = all;
    word *next[3] = {to[0], to[1], to[2]};
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        deal_vector(next, lanes_load(words + i), ALL_LANES, bounds);
    deal_vector(next, lanes_load_part(words + i, count - i), lanes_first(count - i), bounds);
    for (int side = 0; side < 3; side++)
        counts[side] = next[side] - (word *)to[side];
}

struct sieve {
    word *kept, *positions;
    lanes bound;
};

INLINE void sift_vector(struct sieve *sieve, lanes keys, unsigned valid, int64_t position) {
    const unsigned within = ~lanes_below(sieve->bound, keys) & valid;
    sieve->kept = keep(sieve->kept, keys, within);
    sieve->positions = keep(sieve->positions, lanes_from(position), within);
}

static int64_t sift(const void *all, int64_t count, uint64_t bound, int64_t first, void *kept,
                    void *positions) {
    const word *keys = all;
    struct sieve sieve = {kept, positions, lanes_splat((word)bound)};
    int64_t i = 0;
    for (; i + SKIPPED_WORDS <= count; i += SKIPPED_WORDS) {
        lanes least = lanes_load(keys + i);
        for (int64_t v = 1; v < SKIPPED; v++)
            least = lanes_least(least, lanes_load(keys + i + v * LANES));
        if (lanes_below(sieve.bound, least) == ALL_LANES)
            continue;
        for (int64_t at = i; at < i + SKIPPED_WORDS; at += LANES)
            sift_vector(&sieve, lanes_load(keys + at), ALL_LANES, first + at);
    }
    for (; i < count; i += LANES)
        sift_vector(&sieve, lanes_load_part(keys + i, count - i), lanes_first(count - i),
                    first + i);
    return sieve.kept - (word *)kept;
}

/* The keys are folded into about 2k columns, and the kth of the columns' least is a bound. */
static uint64_t rough_bound(const void *all, int64_t count, int64_t k, void *spare) {
    const word *keys = all;
    const int64_t columns = least_of(round_up(2 * k, LANES), count / 2 / LANES * LANES);
    if (columns < k + k / 4)
        return LAST_WORD;
    for (int64_t column = 0; column < columns; column += LANES) {
        lanes least = lanes_load(keys + column);
        for (int64_t i = column + columns; i + LANES <= count; i += columns)
            least = lanes_least(least, lanes_load(keys + i));
        lanes_store((word *)spare + column, least);
    }
    FOR_WORD(select)(spare, columns, k - 1);
    return ((word *)spare)[k - 1];
}

/* A key starts at its position, and swaps a place with each one that it is out of order with. The
 * keys are made signed, since more instruction sets can compare those. */
static void count_places(void *all, int64_t length) {
    typedef BY_WORD(int32_t, int64_t) number;
    typedef number numbers VECTOR;
    enum { ACROSS = sizeof(numbers) / sizeof(number), VECTORS = BATCH_ROWS / ACROSS };
    word *words = all;
    numbers keys[LONGEST_BATCHED][VECTORS];
    numbers moves[LONGEST_BATCHED][VECTORS];
    for (int64_t i = 0; i < length; i++) {
        UNROLLED for (int64_t v = 0; v < VECTORS; v++) {
            numbers key;
            memcpy(&key, words + i * BATCH_ROWS + v * ACROSS, sizeof key);
            keys[i][v] = key ^ BY_WORD(INT32_MIN, INT64_MIN);
            moves[i][v] = (numbers){0} + (number)i;
        }
    }
    for (int64_t i = 0; i < length; i++) {
        numbers place[VECTORS];
        UNROLLED for (int64_t v = 0; v < VECTORS; v++) place[v] = moves[i][v];
        for (int64_t later = i + 1; later < length; later++) {
            UNROLLED for (int64_t v = 0; v < VECTORS; v++) {
                const numbers passes = keys[later][v] < keys[i][v]; /* as -1 */
                place[v] -= passes;
                moves[later][v] += passes;
            }
        }
        UNROLLED for (int64_t v = 0; v < VECTORS; v++)
            memcpy(words + i * BATCH_ROWS + v * ACROSS, &place[v], sizeof(numbers));
    }
}

const struct word_kernels FOR_WORD(word_kernels) = {.bytes = sizeof(word),
                                                    .load_keys = FOR_WORD(load_keys),
                                                    .load_values = FOR_WORD(load_values),
                                                    .load_entries = FOR_WORD(load_entries),
                                                    .store_values = FOR_WORD(store_values),
                                                    .store_positions = FOR_WORD(store_positions),
                                                    .sort = FOR_WORD(sort),
                                                    .select = FOR_WORD(select),
                                                    .split = FOR_WORD(split),
                                                    .range = range,
                                                    .next_tie = next_tie,
                                                    .tally = tally,
                                                    .deal = deal,
                                                    .sift = sift,
                                                    .rough_bound = rough_bound,
                                                    .count_places = count_places};
