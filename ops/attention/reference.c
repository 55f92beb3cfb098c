/* attention straight from the contract, a row at a time in f64; and for the bound on its error,
 * the same steps with each one rounded to the call's dtype. */
#include "reference.h"

#include "common/exact.h"

#include <opdock/positions.h>

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

struct walk {
    const opdock_job *job;
    int64_t heads, queries, keys, depth, value_depth;
    double scale;
    opdock_arg frame; /* what the mask broadcasts to: one row of scores */

    int64_t row, valid;    /* the row of the output, and how many keys its batch entry has */
    double *k, *v;         /* of its key head */
    double *q, *weights;   /* of the row */
    double *right, *plain; /* its results */
    const opdock_arg *got; /* the output being judged */
    double largest_v, largest_out, plain_error;
    double error, wrong, wanted; /* the largest, and what it is between */
    int64_t where;
};

static double rounded(double value, opdock_type type) {
    if (type == OPDOCK_F64)
        return value;
    return type == OPDOCK_F32 ? (float)value : (double)exact_round(value, type);
}

static void read_all(double *to, const opdock_arg *arg, int64_t start, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        to[i] = (double)exact_read(arg, arg, start + i);
}

static void read_head(struct walk *walk, int64_t batch, int64_t head) {
    const opdock_arg *args = walk->job->args;
    const opdock_arg *lengths = &args[OPDOCK_ATTENTION_KV_LEN];
    const int64_t given =
        lengths->value.tag ? (int64_t)exact_read(lengths, lengths, batch) : walk->keys;
    walk->valid = given < 0 ? 0 : given < walk->keys ? given : walk->keys;
    read_all(walk->k, &args[OPDOCK_ATTENTION_K], head * walk->keys * walk->depth,
             walk->valid * walk->depth);
    read_all(walk->v, &args[OPDOCK_ATTENTION_V], head * walk->keys * walk->value_depth,
             walk->valid * walk->value_depth);
    for (int64_t i = 0; i < walk->valid * walk->value_depth; i++)
        if (isfinite(walk->v[i]))
            walk->largest_v = fmax(walk->largest_v, fabs(walk->v[i]));
}

/* What is added to the key's score: -inf where the row may not attend to it. */
static double bias_of(const struct walk *walk, int64_t key) {
    const opdock_arg *mask = &walk->job->args[OPDOCK_ATTENTION_MASK];
    const opdock_value causal = walk->job->args[OPDOCK_ATTENTION_CAUSAL].value;
    const bool to_end = causal.tag == OPDOCK_TAG_ENUM && causal.as.i == OPDOCK_BOTTOM_RIGHT;
    const int64_t query = walk->row % walk->queries;
    if ((causal.tag == OPDOCK_TAG_ENUM || causal.as.i) &&
        key > query + (to_end ? walk->valid - walk->queries : 0))
        return -INFINITY;
    if (!mask->value.tag)
        return 0;
    const double given = (double)exact_read(mask, &walk->frame, walk->row * walk->keys + key);
    return mask->type != OPDOCK_BOOL ? given : given != 0 ? 0 : -INFINITY;
}

/* Leaves each key's weight beside the greatest. Rounds each step to `type`, and each sum to f32
 * unless that is f64. */
static void weigh(const struct walk *walk, opdock_type type) {
    const opdock_type sums = type == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32;
    double *weights = walk->weights;
    double most = -INFINITY;
    for (int64_t key = 0; key < walk->valid; key++) {
        const double bias = bias_of(walk, key);
        double dot = 0;
        for (int64_t d = 0; d < walk->depth && bias != -INFINITY; d++)
            dot = rounded(dot + walk->q[d] * walk->k[key * walk->depth + d], sums);
        weights[key] = bias == -INFINITY
                           ? bias
                           : rounded(rounded(rounded(dot, type) * walk->scale, type) + bias, type);
        most = fmax(most, weights[key]);
    }
    for (int64_t key = 0; key < walk->valid; key++)
        weights[key] = weights[key] == -INFINITY ? 0 : rounded(exp(weights[key] - most), sums);
}

/* The sums are in long double, whose range holds them for any v. */
static void attend(const struct walk *walk) {
    long double total = 0;
    weigh(walk, OPDOCK_F64);
    for (int64_t key = 0; key < walk->valid; key++)
        total += walk->weights[key];
    for (int64_t d = 0; d < walk->value_depth; d++) {
        long double sum = 0;
        for (int64_t key = 0; key < walk->valid; key++)
            if (walk->weights[key] != 0)
                sum += (long double)walk->weights[key] * walk->v[key * walk->value_depth + d];
        const long double mean = total != 0 ? sum / total : 0;
        walk->right[d] =
            (double)(isfinite(mean) && fabsl(mean) > DBL_MAX ? copysignl(DBL_MAX, mean) : mean);
    }
}

/* Of the weights times every `step`th factor. As a library's would, it rounds within runs of keys
 * alone: one long chain of roundings would excuse almost any error. */
static double plain_sum(const struct walk *walk, const double *factors, int64_t step,
                        opdock_type sums) {
    enum { RUN_KEYS = 1024 };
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

static void attend_plainly(const struct walk *walk, opdock_type type) {
    const opdock_type sums = type == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32;
    weigh(walk, type);
    const double total = plain_sum(walk, &(double){1}, 0, sums);
    for (int64_t key = 0; key < walk->valid && total != 0; key++)
        walk->weights[key] = rounded(walk->weights[key] / total, type);
    for (int64_t d = 0; d < walk->value_depth; d++)
        walk->plain[d] = rounded(plain_sum(walk, walk->v + d, walk->value_depth, sums), type);
}

/* The arrays share one allocation, which starts at `k`. */
static bool start(struct walk *walk, const opdock_job *job) {
    const opdock_arg *scale = &job->args[OPDOCK_ATTENTION_SCALE];
    const int64_t *of_q = job->args[OPDOCK_ATTENTION_Q].shape;
    const int64_t *of_v = job->args[OPDOCK_ATTENTION_V].shape;
    walk->job = job;
    walk->heads = of_q[1];
    walk->queries = of_q[2];
    walk->depth = of_q[3];
    walk->keys = of_v[2];
    walk->value_depth = of_v[3];
    walk->scale = scale->value.tag ? (double)exact_read(scale, NULL, 0)
                                   : 1 / sqrt(fmax((double)walk->depth, 1));
    walk->k = calloc((size_t)walk->keys + 2,
                     (size_t)(walk->depth + walk->value_depth + 1) * sizeof(double));
    if (!walk->k)
        return false;
    walk->v = walk->k + walk->keys * walk->depth;
    walk->weights = walk->v + walk->keys * walk->value_depth;
    walk->q = walk->weights + walk->keys;
    walk->right = walk->q + walk->depth;
    walk->plain = walk->right + walk->value_depth;
    return true;
}

static opdock_status each_row(struct walk *walk, const opdock_job *job,
                              void (*visit)(struct walk *)) {
    const opdock_arg *q = &job->args[OPDOCK_ATTENTION_Q];
    const fenv_t hosts = exact_enter();
    const bool started = start(walk, job);
    const int64_t scores[] = {q->shape[0], walk->heads, walk->queries, walk->keys};
    const int64_t rows_to_batch = walk->heads * walk->queries;
    const int64_t rows_to_head = rows_to_batch / job->args[OPDOCK_ATTENTION_K].shape[1];
    walk->frame = (opdock_arg){.shape = scores, .ndim = 4};
    for (walk->row = 0; started && walk->row < q->shape[0] * rows_to_batch; walk->row++) {
        if (walk->row % rows_to_head == 0)
            read_head(walk, walk->row / rows_to_batch, walk->row / rows_to_head);
        read_all(walk->q, q, walk->row * walk->depth, walk->depth);
        attend(walk);
        visit(walk);
    }
    walk->frame.shape = NULL;
    free(walk->k);
    fesetenv(&hosts);
    return started ? OPDOCK_OK : job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
}

static void write_row(struct walk *walk) {
    for (int64_t d = 0; d < walk->value_depth; d++)
        exact_write(&walk->job->args[OPDOCK_ATTENTION_OUT], walk->row * walk->value_depth + d,
                    walk->right[d]);
}

opdock_status attention_reference(const opdock_job *job) {
    return each_row(&(struct walk){0}, job, write_row);
}

/* Where the right result is not finite, any that is not will do. */
static void measure_row(struct walk *walk) {
    for (int64_t d = 0; d < walk->value_depth; d++) {
        const int64_t index = walk->row * walk->value_depth + d;
        const double got = (double)exact_read(walk->got, walk->got, index);
        const double right = walk->right[d];
        if (!isfinite(right) && !isfinite(got))
            continue;
        const double error = isfinite(right) && isfinite(got) ? fabs(got - right) : INFINITY;
        walk->largest_out = fmax(walk->largest_out, isfinite(right) ? fabs(right) : 0);
        if (error > walk->error) {
            walk->error = error;
            walk->wrong = got;
            walk->wanted = right;
            walk->where = index;
        }
    }
}

static void measure_plain_row(struct walk *walk) {
    attend_plainly(walk, walk->got->type);
    for (int64_t d = 0; d < walk->value_depth; d++)
        if (isfinite(walk->plain[d]))
            walk->plain_error = fmax(walk->plain_error, fabs(walk->plain[d] - walk->right[d]));
}

static double bound_of(const struct walk *walk) {
    static const double epsilons[OPDOCK_TYPE_COUNT] = {[OPDOCK_F16] = 0x1p-10,
                                                       [OPDOCK_BF16] = 0x1p-7,
                                                       [OPDOCK_F32] = 0x1p-23,
                                                       [OPDOCK_F64] = 0x1p-52};
    return 2 * walk->plain_error + epsilons[walk->got->type] * walk->largest_out +
           1e-6 * walk->largest_v;
}

/* Plain attention is slow to imitate, and most results pass without its share of the bound. */
opdock_status attention_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    (void)param;
    struct walk walk = {.got = got};
    opdock_status status = each_row(&walk, expected, measure_row);
    if (status == OPDOCK_OK && walk.error > bound_of(&walk))
        status = each_row(&walk, expected, measure_plain_row);
    if (status != OPDOCK_OK || (isfinite(walk.error) && walk.error <= bound_of(&walk)))
        return status;
    const int64_t row = walk.where / walk.value_depth;
    return expected->host->fail(OPDOCK_ERROR_MISMATCH,
                                "element [%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64
                                "] is %.9g and should be within %.3g of %.9g",
                                row / walk.queries / walk.heads, row / walk.queries % walk.heads,
                                row % walk.queries, walk.where % walk.value_depth, walk.wrong,
                                bound_of(&walk), walk.wanted);
}
