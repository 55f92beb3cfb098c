/* Single-pass kernels on words, and the table of all word kernels. */
#include "lanes.h"
#include "plugin.h"

/* Vectors that `filter` skips with one test. */
enum { SKIPPED = 4, SKIPPED_WORDS = SKIPPED * LANES };

static struct bounds range(const void *all, int64_t count) {
    const word *words = all;
    word low = WORD_MAX;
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

/* Callers pass one piece at a time, so the counts fit in a word. */
static void count3(const void *all, int64_t count, struct bounds bounds, int64_t counts[3]) {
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

INLINE word *compress_store(word *to, lanes value, unsigned mask) {
    lanes_store(to, lanes_compress(value, mask));
    return to + lanes_count(mask);
}

INLINE void split3_vector(word **to, lanes value, unsigned valid, struct bounds bounds) {
    const unsigned below = lanes_below(value, lanes_splat((word)bounds.low)) & valid;
    const unsigned above = lanes_below(lanes_splat((word)bounds.high), value) & valid;
    to[0] = compress_store(to[0], value, below);
    to[1] = compress_store(to[1], value, valid ^ below ^ above);
    to[2] = compress_store(to[2], value, above);
}

static void split3(const void *all, int64_t count, struct bounds bounds, int64_t counts[3],
                   void *const to[3]) {
    const word *words = all;
    word *next[3] = {to[0], to[1], to[2]};
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        split3_vector(next, lanes_load(words + i), ALL_LANES, bounds);
    split3_vector(next, lanes_load_part(words + i, count - i), lanes_first(count - i), bounds);
    for (int side = 0; side < 3; side++)
        counts[side] = next[side] - (word *)to[side];
}

struct filter_state {
    word *kept, *positions;
    lanes bound;
};

INLINE void filter_vector(struct filter_state *state, lanes keys, unsigned valid,
                          int64_t position) {
    const unsigned within = ~lanes_below(state->bound, keys) & valid;
    state->kept = compress_store(state->kept, keys, within);
    state->positions = compress_store(state->positions, lanes_from(position), within);
}

static int64_t filter(const void *all, int64_t count, uint64_t bound, int64_t first, void *kept,
                      void *positions) {
    const word *keys = all;
    struct filter_state state = {kept, positions, lanes_splat((word)bound)};
    int64_t i = 0;
    for (; i + SKIPPED_WORDS <= count; i += SKIPPED_WORDS) {
        lanes min = lanes_load(keys + i);
        for (int64_t v = 1; v < SKIPPED; v++)
            min = lanes_min(min, lanes_load(keys + i + v * LANES));
        if (lanes_below(state.bound, min) == ALL_LANES)
            continue;
        for (int64_t at = i; at < i + SKIPPED_WORDS; at += LANES)
            filter_vector(&state, lanes_load(keys + at), ALL_LANES, first + at);
    }
    for (; i < count; i += LANES)
        filter_vector(&state, lanes_load_part(keys + i, count - i), lanes_first(count - i),
                      first + i);
    return state.kept - (word *)kept;
}

static void keep(void *all_keys, void *all_positions, int64_t count, const void *all_best,
                 int64_t k) {
    const word *best = all_best;
    const word last = best[k - 1];
    const lanes bound = lanes_splat(last);
    word *keys = all_keys;
    word *positions = all_positions;
    int64_t ties = 0; /* how many keys equal to the last may stay */
    for (int64_t i = 0; i < k; i++)
        ties += best[i] == last;
    for (int64_t i = 0, kept = 0; i < count && kept < k; i += LANES) {
        const lanes own = lanes_load_part(keys + i, count - i);
        const lanes places = lanes_load_part(positions + i, count - i);
        unsigned chosen = lanes_below(own, bound);
        unsigned tied = ~(chosen | lanes_below(bound, own)) & lanes_first(count - i);
        for (; tied && ties; tied &= tied - 1, ties--)
            chosen |= tied & -tied;
        compress_store(positions + kept, places, chosen);
        kept = compress_store(keys + kept, own, chosen) - keys;
    }
}

/* Folds the keys into about 2k columns. The kth smallest of the columns' minima is a bound. */
static uint64_t rough_bound(const void *all, int64_t count, int64_t k, void *spare) {
    const word *keys = all;
    const int64_t columns = least_of(round_up(2 * k, LANES), count / 2 / LANES * LANES);
    if (columns < k + k / 4)
        return WORD_MAX;
    for (int64_t column = 0; column < columns; column += LANES) {
        lanes min = lanes_load(keys + column);
        for (int64_t i = column + columns; i + LANES <= count; i += columns)
            min = lanes_min(min, lanes_load(keys + i));
        lanes_store((word *)spare + column, min);
    }
    FOR_WORD(select)(spare, columns, k - 1);
    return ((word *)spare)[k - 1];
}

/* A key's rank starts as its position, and moves by one for each key that it is out of order with.
 * The keys are made signed, since more instruction sets can compare those. */
static void count_ranks(void *all, int64_t length) {
    typedef BY_WORD(int32_t, int64_t) number;
    typedef number numbers VECTOR;
    enum { ACROSS = sizeof(numbers) / sizeof(number), VECTORS = BATCH_ROWS / ACROSS };
    word *words = all;
    numbers keys[MAX_BATCHED_LENGTH][VECTORS];
    numbers moves[MAX_BATCHED_LENGTH][VECTORS];
    for (int64_t i = 0; i < length; i++) {
        UNROLLED for (int64_t v = 0; v < VECTORS; v++) {
            numbers key;
            memcpy(&key, words + i * BATCH_ROWS + v * ACROSS, sizeof key);
            keys[i][v] = key ^ BY_WORD(INT32_MIN, INT64_MIN);
            moves[i][v] = (numbers){0} + (number)i;
        }
    }
    for (int64_t i = 0; i < length; i++) {
        numbers rank[VECTORS];
        UNROLLED for (int64_t v = 0; v < VECTORS; v++) rank[v] = moves[i][v];
        for (int64_t later = i + 1; later < length; later++) {
            UNROLLED for (int64_t v = 0; v < VECTORS; v++) {
                const numbers passes = keys[later][v] < keys[i][v]; /* -1 where true */
                rank[v] -= passes;
                moves[later][v] += passes;
            }
        }
        UNROLLED for (int64_t v = 0; v < VECTORS; v++)
            memcpy(words + i * BATCH_ROWS + v * ACROSS, &rank[v], sizeof(numbers));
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
                                                    .count3 = count3,
                                                    .split3 = split3,
                                                    .filter = filter,
                                                    .keep = keep,
                                                    .rough_bound = rough_bound,
                                                    .count_ranks = count_ranks};
