/* Draws an id from one row, with no sort.
 *
 * One pass finds each chunk's largest logit. A filter then gets a bound that no kept logit is
 * below, and only the chunks that reach it are read again, into a list of candidates in the order
 * of their ids. For top_k the bound is the kth of the maxima. For top_p it is the logit that weighs
 * the dropped mass over the row's length, since all that are lighter weigh less than that mass
 * together.
 *
 * Each filter cuts the list by quickselect on a copy of its keys, and top_p halves the copy until
 * it finds where the sum is reached. The draw sums each chunk's weights, and scans one chunk. */
#include "kernels.h"
#include "selection/kernels.h"

#include <math.h>

enum { SORTED_COUNT = 64 }; /* so few keys are simply sorted */

struct drawing {
    const struct sample_kernels *kernels;
    const struct word_kernels *words;
    struct logits logits;
    struct weighing weighing;
    int64_t chunks;
    float *maxima, *sums; /* of each chunk */
    uint32_t *keys, *ids; /* the candidates */
    int64_t count;
    uint32_t *ranked; /* a copy of their keys to reorder */
};

static int64_t array_bytes(int64_t count) {
    return round_up(4 * count, LINE_BYTES) + SLACK_BYTES;
}

int64_t draw_scratch_bytes(int64_t length) {
    return 2 * array_bytes(divide_up(length, CHUNK)) + 3 * array_bytes(length);
}

static void *take(char **scratch, int64_t count) {
    *scratch += array_bytes(count);
    return *scratch - array_bytes(count);
}

static struct logits chunk_of(struct logits logits, int64_t chunk) {
    return (struct logits){logits.at + chunk * CHUNK * opdock_type_size(logits.type), logits.type,
                           least_of(CHUNK, logits.count - chunk * CHUNK)};
}

static struct logits as_logits(const uint32_t *keys, int64_t count) {
    return (struct logits){(const char *)keys, OPDOCK_U32, count};
}

static uint32_t key_of(float logit) {
    uint32_t bits = 0;
    logit += 0.F;
    memcpy(&bits, &logit, sizeof bits);
    return key_bits(bits);
}

/* ---- Candidates ---- */

/* Lists the logits whose keys are at most the bound, but for -inf. It may stop once it has
 * `enough`. */
static void gather(struct drawing *row, uint32_t bound, int64_t enough) {
    _Alignas(LINE_BYTES) uint32_t keys[CHUNK];
    bound = (uint32_t)least_of(bound, key_of(-INFINITY) - 1);
    for (int64_t chunk = 0; chunk < row->chunks && row->count < enough; chunk++) {
        if (key_of(row->maxima[chunk]) > bound)
            continue;
        const struct logits logits = chunk_of(row->logits, chunk);
        row->kernels->keys(keys, logits);
        row->count += row->words->filter(keys, logits.count, bound, chunk * CHUNK,
                                         row->keys + row->count, row->ids + row->count);
    }
}

static uint32_t bound_for_top_k(const struct drawing *row, int64_t top_k) {
    if (top_k > row->chunks)
        return UINT32_MAX;
    row->kernels->keys(row->ranked, (struct logits){(char *)row->maxima, OPDOCK_F32, row->chunks});
    row->words->select(row->ranked, row->chunks, top_k - 1);
    return row->ranked[top_k - 1];
}

/* A little below the logit that has this weight, to allow for rounding. */
static uint32_t bound_for_weight(const struct drawing *row, double weight, float temperature) {
    return key_of(
        nextafterf((float)(row->weighing.best + temperature * log(0.99 * weight)), -INFINITY));
}

/* Keeps the `count` best candidates. They begin `ranked`, and the worst of them is last. */
static void keep_best(struct drawing *row, int64_t count) {
    row->words->keep(row->keys, row->ids, row->count, row->ranked, count);
    row->count = count;
}

static void copy_keys(const struct drawing *row) {
    memcpy(row->ranked, row->keys, (size_t)row->count * sizeof *row->keys);
}

/* ---- Weights ---- */

/* Writes each chunk's sum, and returns the total. The chunks of the row itself that weigh nothing
 * are skipped. */
static double weigh_chunks(const struct drawing *row, struct logits logits) {
    const struct weighing *weighing = &row->weighing;
    const float least_exponent = weighing->least > 0 ? logf(weighing->least) - 1 : -88;
    _Alignas(LINE_BYTES) float weights[CHUNK];
    double total = 0;
    for (int64_t chunk = 0; chunk * CHUNK < logits.count; chunk++) {
        const bool is_light =
            logits.at == row->logits.at &&
            (row->maxima[chunk] - weighing->best) * weighing->boost * weighing->factor <
                least_exponent;
        row->sums[chunk] =
            is_light ? 0 : row->kernels->weigh(weights, chunk_of(logits, chunk), weighing);
        total += row->sums[chunk];
    }
    return total;
}

/* Keeps the fewest best candidates whose weights reach `mass`, or all if none do. */
static void keep_mass(struct drawing *row, double mass) {
    _Alignas(LINE_BYTES) float weights[SORTED_COUNT];
    uint32_t *rest = row->ranked; /* where the last to keep is. All before it are better */
    int64_t count = row->count;
    copy_keys(row);
    while (count > SORTED_COUNT) {
        const int64_t half = count / 2;
        row->words->select(rest, count, half);
        const double better = weigh_chunks(row, as_logits(rest, half));
        if (better >= mass) {
            count = half;
        } else {
            mass -= better;
            rest += half;
            count -= half;
        }
    }
    row->words->sort(rest, count);
    row->kernels->weigh(weights, as_logits(rest, count), &row->weighing);
    int64_t last = 0;
    while (last < count - 1 && (mass -= weights[last]) > 0)
        last++;
    keep_best(row, rest - row->ranked + last + 1);
}

/* The first place at which the running sum of the weights passes that share of their total. */
static int64_t place_at(const struct drawing *row, struct logits logits, float share) {
    _Alignas(LINE_BYTES) float weights[CHUNK];
    const double target = share * weigh_chunks(row, logits);
    double sum = 0;
    int64_t chunk = 0;
    while (sum + row->sums[chunk] <= target)
        sum += row->sums[chunk++];
    logits = chunk_of(logits, chunk);
    row->kernels->weigh(weights, logits, &row->weighing);
    int64_t place = 0; /* if this sum rounds lower than the chunk's, the last that has weight */
    for (int64_t i = 0; i < logits.count && sum <= target; sum += weights[i++])
        place = weights[i] > 0 ? i : place;
    return chunk * CHUNK + place;
}

static void filter(struct drawing *row, const struct draw_options *options) {
    const int64_t length = row->logits.count;
    if (options->top_k == length) {
        const double total = weigh_chunks(row, row->logits);
        const double lightest = fmax(options->min_p, (1 - options->top_p) * total / (double)length);
        gather(row, bound_for_weight(row, lightest, options->temperature), length);
        keep_mass(row, options->top_p * total);
        return;
    }
    gather(row, bound_for_top_k(row, options->top_k), length);
    if (row->count > options->top_k) {
        copy_keys(row);
        row->words->select(row->ranked, row->count, options->top_k - 1);
        keep_best(row, options->top_k);
    }
    if (options->top_p < 1)
        keep_mass(row, options->top_p * weigh_chunks(row, as_logits(row->keys, row->count)));
}

int64_t draw(const struct isa *isa, const struct sample_kernels *kernels, struct logits logits,
             const struct draw_options *options, char *scratch) {
    struct drawing row = {kernels, isa->selection->narrow, logits,
                          .chunks = divide_up(logits.count, CHUNK)};
    row.maxima = take(&scratch, row.chunks);
    row.sums = take(&scratch, row.chunks);
    row.keys = take(&scratch, logits.count);
    row.ids = take(&scratch, logits.count);
    row.ranked = take(&scratch, logits.count);
    const float best = kernels->maxima(row.maxima, logits);
    if (best == -INFINITY)
        return 0;
    if (options->temperature == 0 || options->top_k == 1) {
        gather(&row, key_of(best), 1);
        return row.ids[0];
    }
    const float boost = options->temperature < 0x1p-100F ? 0x1p64F : 1;
    const bool filters = options->top_k < logits.count || options->top_p < 1;
    row.weighing = (struct weighing){best, boost, 1 / (options->temperature * boost), 0};
    if (filters)
        filter(&row, options);
    row.weighing.least = options->min_p;
    return filters ? row.ids[place_at(&row, as_logits(row.keys, row.count), options->uniform)]
                   : place_at(&row, logits, options->uniform);
}
