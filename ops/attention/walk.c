#include "walk.h"

#include "common/exact.h"

#include <opdock/positions.h>
#include <opdock/sdk/number.h>

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A row of q, the keys and values of its head, and its results. */
struct numbers {
    opdock_type type; /* that each step is rounded to */
    double *q, *k, *v, *out;
};

struct walk {
    const opdock_arg *args;
    int64_t heads, key_heads, all_queries, keys, depth, value_depth;
    double scale, k_scale, v_scale;
    opdock_arg frame; /* what the mask broadcasts to */
    bool is_plain;
    struct numbers exact, plain;
    double *page_bias; /* of each key: -inf if it was not read */
    double *weights;

    int64_t entry, first_query, queries, valid; /* the batch entry, and how many keys it has */
    int64_t head, query;                        /* the row, within that entry */
    struct attention_row row;
};

static double rounded(double value, opdock_type type) {
    if (type == OPDOCK_F64)
        return value;
    return type == OPDOCK_F32 ? (float)value : (double)exact_round(value, type);
}

static bool has(const struct walk *walk, int param) {
    return walk->args[param].value.tag != OPDOCK_TAG_ABSENT;
}

static double number_at(const struct walk *walk, int param, int64_t index) {
    return (double)exact_read(&walk->args[param], &walk->args[param], index);
}

static int64_t clamped_at(const opdock_arg *arg, int64_t index, int64_t least, int64_t most) {
    const int64_t given = (int64_t)exact_read(arg, arg, index);
    return given < least ? least : given < most ? given : most;
}

/* The key that a causal query sees last. */
static int64_t position_of(const struct walk *walk, int64_t query) {
    const opdock_value causal = walk->args[OPDOCK_ATTENTION_CAUSAL].value;
    const bool to_end = causal.tag == OPDOCK_TAG_ENUM && causal.as.i == OPDOCK_BOTTOM_RIGHT;
    return query + (to_end ? walk->valid - walk->queries : 0);
}

static bool is_before_window(const struct walk *walk, int64_t query, int64_t key) {
    return has(walk, OPDOCK_ATTENTION_WINDOW) &&
           position_of(walk, query) - key >= walk->args[OPDOCK_ATTENTION_WINDOW].value.as.i;
}

/* Which row of k and v holds a key, or -1 if its page is not in the pool. */
static int64_t place_of(const struct walk *walk, int64_t key_head, int64_t key) {
    const opdock_arg *table = &walk->args[OPDOCK_ATTENTION_PAGE_TABLE];
    const int64_t pages = walk->args[OPDOCK_ATTENTION_K].shape[0];
    const int64_t size = walk->args[OPDOCK_ATTENTION_K].shape[2];
    const int64_t page =
        table->value.tag ? clamped_at(table, walk->entry * table->shape[1] + key / size, -1, pages)
                         : walk->entry;
    return page < 0 || page == pages ? -1 : (page * walk->key_heads + key_head) * size + key % size;
}

static double plainly_scaled(const struct walk *walk, double value, double scale) {
    return rounded(rounded(value, walk->plain.type) * scale, walk->plain.type);
}

static void read_key(struct walk *walk, int64_t key, int64_t place) {
    for (int64_t d = 0; d < walk->depth; d++) {
        const double value = number_at(walk, OPDOCK_ATTENTION_K, place * walk->depth + d);
        walk->exact.k[key * walk->depth + d] = value * walk->k_scale;
        if (walk->is_plain)
            walk->plain.k[key * walk->depth + d] = plainly_scaled(walk, value, walk->k_scale);
    }
    for (int64_t d = 0; d < walk->value_depth; d++) {
        const double value = number_at(walk, OPDOCK_ATTENTION_V, place * walk->value_depth + d);
        walk->exact.v[key * walk->value_depth + d] = value; /* scaled last, as it may overflow */
        if (walk->is_plain)
            walk->plain.v[key * walk->value_depth + d] = plainly_scaled(walk, value, walk->v_scale);
        if (isfinite(value))
            walk->row.largest_stored_v = fmax(walk->row.largest_stored_v, fabs(value));
    }
}

static void read_head(struct walk *walk, int64_t key_head) {
    for (int64_t key = 0; key < walk->valid; key++) {
        const int64_t place = is_before_window(walk, 0, key) ? -1 : place_of(walk, key_head, key);
        walk->page_bias[key] = place < 0 ? -INFINITY : 0;
        if (place >= 0)
            read_key(walk, key, place);
    }
}

/* What is added to the key's score: -inf where the row may not attend to it. */
static double bias_of(const struct walk *walk, int64_t key) {
    const opdock_arg *mask = &walk->args[OPDOCK_ATTENTION_MASK];
    const opdock_value causal = walk->args[OPDOCK_ATTENTION_CAUSAL].value;
    if ((causal.tag == OPDOCK_TAG_ENUM || causal.as.i) &&
        (key > position_of(walk, walk->query) || is_before_window(walk, walk->query, key)))
        return -INFINITY;
    if (!mask->value.tag || walk->page_bias[key] != 0)
        return walk->page_bias[key];
    const double given = (double)exact_read(mask, &walk->frame, walk->row.index * walk->keys + key);
    return mask->type != OPDOCK_BOOL ? given : given != 0 ? 0 : -INFINITY;
}

static double score_of(const struct walk *walk, const struct numbers *numbers, int64_t key) {
    const opdock_type type = numbers->type;
    const double cap = walk->args[OPDOCK_ATTENTION_SOFTCAP].value.as.f;
    double dot = 0;
    for (int64_t d = 0; d < walk->depth; d++)
        dot = rounded(dot + numbers->q[d] * numbers->k[key * walk->depth + d],
                      exact_working_type(type));
    const double score = rounded(rounded(dot, type) * walk->scale, type);
    return has(walk, OPDOCK_ATTENTION_SOFTCAP)
               ? rounded(cap * rounded(tanh(rounded(score / cap, type)), type), type)
               : score;
}

/* Leaves each key's weight beside the greatest logit, which it returns, and gives the sink's. */
static double weigh(const struct walk *walk, const struct numbers *numbers, double *sink_weight) {
    const opdock_type sums = exact_working_type(numbers->type);
    const double sink = has(walk, OPDOCK_ATTENTION_SINKS)
                            ? rounded(number_at(walk, OPDOCK_ATTENTION_SINKS, walk->head), sums)
                            : -INFINITY;
    double *weights = walk->weights;
    double most = sink;
    for (int64_t key = 0; key < walk->valid; key++) {
        const double bias = bias_of(walk, key);
        weights[key] =
            bias == -INFINITY ? bias : rounded(score_of(walk, numbers, key) + bias, numbers->type);
        most = fmax(most, weights[key]);
    }
    for (int64_t key = 0; key < walk->valid; key++)
        weights[key] = weights[key] == -INFINITY ? 0 : rounded(exp(weights[key] - most), sums);
    *sink_weight = sink == -INFINITY ? 0 : rounded(exp(sink - most), sums);
    return most;
}

/* The sums are in long double, whose range holds them for any v. */
static void attend(struct walk *walk) {
    double sink = 0;
    const double most = weigh(walk, &walk->exact, &sink);
    long double total = sink;
    for (int64_t key = 0; key < walk->valid; key++)
        total += walk->weights[key];
    walk->row.lse = most + log((double)total);
    for (int64_t d = 0; d < walk->value_depth; d++) {
        long double sum = 0;
        for (int64_t key = 0; key < walk->valid; key++)
            if (walk->weights[key] != 0)
                sum += (long double)walk->weights[key] * walk->exact.v[key * walk->value_depth + d];
        const long double mean = total != 0 ? sum / total : 0;
        walk->exact.out[d] =
            walk->v_scale *
            (double)(isfinite(mean) && fabsl(mean) > DBL_MAX ? copysignl(DBL_MAX, mean) : mean);
    }
}

/* Of the weights times every `step`th factor. As a library's would, it rounds within runs of keys
 * alone: one long chain of roundings would excuse almost any error. */
static double plain_sum(const struct walk *walk, const double *factors, int64_t step) {
    enum { RUN_KEYS = 1024 };
    const opdock_type sums = exact_working_type(walk->plain.type);
    double whole = 0;
    for (int64_t first = 0; first < walk->valid; first += RUN_KEYS) {
        double run = 0;
        for (int64_t key = first; key < walk->valid && key < first + RUN_KEYS; key++)
            if (walk->weights[key] != 0)
                run = rounded(run + walk->weights[key] * factors[key * step], sums);
        whole += run;
    }
    return rounded(whole, sums);
}

static void attend_plainly(struct walk *walk) {
    const struct numbers *plain = &walk->plain;
    double sink = 0;
    for (int64_t d = 0; d < walk->depth; d++)
        plain->q[d] = rounded(walk->exact.q[d], plain->type);
    const double most = weigh(walk, plain, &sink);
    const double total = sink + plain_sum(walk, &(double){1}, 0);
    walk->row.plain_lse = most + log(total);
    for (int64_t key = 0; key < walk->valid && total != 0; key++)
        walk->weights[key] = rounded(walk->weights[key] / total, plain->type);
    for (int64_t d = 0; d < walk->value_depth; d++)
        plain->out[d] = rounded(plain_sum(walk, plain->v + d, walk->value_depth), plain->type);
}

static int64_t row_index(const struct walk *walk) {
    const int64_t batch = has(walk, OPDOCK_ATTENTION_Q_OFFSETS) ? 0 : walk->entry;
    return (batch * walk->heads + walk->head) * walk->all_queries + walk->first_query + walk->query;
}

static void walk_entry(struct walk *walk, attention_visitor *visit, void *user) {
    const opdock_arg *lengths = &walk->args[OPDOCK_ATTENTION_KV_LEN];
    const int64_t group = walk->heads / walk->key_heads;
    walk->valid = lengths->value.tag ? clamped_at(lengths, walk->entry, 0, walk->keys) : walk->keys;
    for (walk->head = 0; walk->head < walk->heads && walk->queries; walk->head++) {
        if (walk->head % group == 0)
            read_head(walk, walk->head / group);
        for (walk->query = 0; walk->query < walk->queries; walk->query++) {
            walk->row.index = row_index(walk);
            for (int64_t d = 0; d < walk->depth; d++)
                walk->exact.q[d] =
                    number_at(walk, OPDOCK_ATTENTION_Q, walk->row.index * walk->depth + d);
            attend(walk);
            if (walk->is_plain)
                attend_plainly(walk);
            visit(user, &walk->row);
        }
    }
}

/* Visits the rows that belong to no entry. */
static void walk_padding(struct walk *walk, attention_visitor *visit, void *user) {
    memset(walk->exact.out, 0, (size_t)walk->value_depth * sizeof(double));
    memset(walk->plain.out, 0, (size_t)walk->value_depth * sizeof(double));
    walk->row.lse = walk->row.plain_lse = -INFINITY;
    for (walk->head = 0; walk->head < walk->heads; walk->head++) {
        for (walk->query = 0; walk->query < walk->queries; walk->query++) {
            walk->row.index = row_index(walk);
            visit(user, &walk->row);
        }
    }
}

/* An offset below an earlier one counts as that one, so that each row is visited once. */
static void walk_ragged(struct walk *walk, attention_visitor *visit, void *user) {
    const opdock_arg *offsets = &walk->args[OPDOCK_ATTENTION_Q_OFFSETS];
    for (walk->entry = -1; walk->entry < offsets->count; walk->entry++) {
        const bool last = walk->entry + 1 == offsets->count;
        const int64_t end =
            last ? walk->all_queries
                 : clamped_at(offsets, walk->entry + 1, walk->first_query, walk->all_queries);
        walk->queries = end - walk->first_query;
        (last || walk->entry < 0 ? walk_padding : walk_entry)(walk, visit, user);
        walk->first_query = end;
    }
}

/* The arrays share one allocation, which starts at `k`. */
static bool allocate(struct numbers *numbers, const struct walk *walk, int64_t keys) {
    numbers->k =
        calloc((size_t)keys + 1, (size_t)(walk->depth + walk->value_depth + 1) * sizeof(double));
    if (!numbers->k)
        return false;
    numbers->v = numbers->k + keys * walk->depth;
    numbers->q = numbers->v + keys * walk->value_depth;
    numbers->out = numbers->q + walk->depth;
    return true;
}

opdock_type attention_working_type(const opdock_job *job) {
    const opdock_type type = job->args[OPDOCK_ATTENTION_Q].type;
    const bool half = job->args[OPDOCK_ATTENTION_PRECISION].value.as.i == OPDOCK_PRECISION_HALF;
    return half && !opdock_is_half(type) ? OPDOCK_BF16 : type;
}

bool attention_offsets_rise(const opdock_job *job) {
    const opdock_arg *offsets = &job->args[OPDOCK_ATTENTION_Q_OFFSETS];
    const int64_t queries = job->args[OPDOCK_ATTENTION_Q].shape[2];
    for (int64_t i = 1; i < offsets->count; i++)
        if (clamped_at(offsets, i, 0, queries) < clamped_at(offsets, i - 1, 0, queries))
            return false;
    return true;
}

opdock_status attention_walk(const opdock_job *job, bool plain, attention_visitor *visit,
                             void *user) {
    const opdock_arg *args = job->args;
    const opdock_arg *table = &args[OPDOCK_ATTENTION_PAGE_TABLE];
    const opdock_arg *scale = &args[OPDOCK_ATTENTION_SCALE];
    const int64_t *of_q = args[OPDOCK_ATTENTION_Q].shape;
    const int64_t *of_v = args[OPDOCK_ATTENTION_V].shape;
    const int64_t keys = of_v[2] * (table->value.tag ? table->shape[1] : 1);
    const int64_t scores[] = {of_q[0], of_q[1], of_q[2], keys};
    const fenv_t hosts = exact_enter();
    struct walk walk = {.args = args,
                        .heads = of_q[1],
                        .key_heads = of_v[1],
                        .all_queries = of_q[2],
                        .keys = keys,
                        .depth = of_q[3],
                        .value_depth = of_v[3],
                        .scale = scale->value.tag ? (double)exact_read(scale, NULL, 0)
                                                  : 1 / sqrt(fmax((double)of_q[3], 1)),
                        .k_scale = args[OPDOCK_ATTENTION_K_SCALE].value.as.f,
                        .v_scale = args[OPDOCK_ATTENTION_V_SCALE].value.as.f,
                        .frame = {.shape = scores, .ndim = 4},
                        .is_plain = plain,
                        .exact.type = OPDOCK_F64,
                        .plain.type = attention_working_type(job),
                        .weights = calloc((size_t)keys + 1, 2 * sizeof(double))};
    const bool started = walk.weights && allocate(&walk.exact, &walk, keys) &&
                         allocate(&walk.plain, &walk, plain ? keys : 0);
    if (started) {
        walk.page_bias = walk.weights + keys;
        walk.row = (struct attention_row){.out = walk.exact.out, .plain_out = walk.plain.out};
        walk.queries = walk.all_queries;
        if (has(&walk, OPDOCK_ATTENTION_Q_OFFSETS))
            walk_ragged(&walk, visit, user);
        else
            for (; walk.entry < of_q[0]; walk.entry++)
                walk_entry(&walk, visit, user);
    }
    free(walk.weights);
    free(walk.exact.k);
    free(walk.plain.k);
    fesetenv(&hosts);
    return started ? OPDOCK_OK : job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
}
