/* Selection straight from the contract: every op is a stable sort of the exact values. */
#include "reference.h"

#include "common/exact.h"

#include <opdock/positions.h>
#include <opdock/sdk/testing.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

struct item {
    long double value;
    int64_t index;
};

/* One row at a time. */
struct walk {
    const opdock_job *job;
    opdock_selection_args where;
    int64_t length, kept, inner; /* `inner` counts the elements of the later axes */
    int64_t row;
    bool descending;
    struct item *items;    /* the row, sorted */
    uint64_t *words;       /* room for twice its length */
    const opdock_arg *got; /* the output being judged, which is argument `param` */
    uint32_t param;
};

static int by_value(long double a, long double b) {
    if (isnan(a) || isnan(b))
        return !!isnan(a) - !!isnan(b);
    return (a > b) - (a < b);
}

static int by_order(const void *left, const void *right, void *descending) {
    const struct item *a = left;
    const struct item *b = right;
    const int order = by_value(a->value, b->value);
    if (!order)
        return (a->index > b->index) - (a->index < b->index);
    return *(bool *)descending ? -order : order;
}

static int by_word(const void *a, const void *b) {
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* The row-major index of the row's `place`th element, where rows have this length. */
static int64_t flat(const struct walk *walk, int64_t length, int64_t place) {
    return (walk->row / walk->inner * length + place) * walk->inner + walk->row % walk->inner;
}

static char *element(const struct walk *walk, const opdock_arg *tensor, int64_t place) {
    const int64_t length = tensor == walk->job->args ? walk->length : walk->kept;
    return opdock_element(tensor, tensor, flat(walk, length, place));
}

static uint64_t bits_of(const struct walk *walk, const opdock_arg *tensor, int64_t place) {
    uint64_t bits = 0;
    memcpy(&bits, element(walk, tensor, place), (size_t)opdock_type_size(tensor->type));
    return bits;
}

static long double value_of(const struct walk *walk, const opdock_arg *tensor, int64_t place) {
    return exact_read(tensor, tensor, flat(walk, walk->length, place));
}

static struct walk walk_of(const opdock_job *job) {
    const opdock_arg *x = job->args;
    struct walk walk = {
        .job = job, .where = opdock_selection_args_of(selection_op(job)), .length = 1, .inner = 1};
    int64_t axis = job->args[walk.where.axis].value.as.i;
    axis += axis < 0 ? x->ndim : 0;
    for (int64_t i = 0; i < x->ndim; i++) {
        walk.length *= i == axis ? x->shape[i] : 1;
        walk.inner *= i > axis ? x->shape[i] : 1;
    }
    walk.kept = walk.where.k ? job->args[walk.where.k].value.as.i : walk.length;
    walk.descending = walk.where.descending && job->args[walk.where.descending].value.as.i;
    return walk;
}

static opdock_status each_row(struct walk walk, opdock_status (*visit)(struct walk *walk)) {
    const opdock_arg *x = walk.job->args;
    const fenv_t hosts = exact_enter();
    walk.items = calloc((size_t)walk.length, sizeof *walk.items);
    walk.words = calloc((size_t)walk.length, 2 * sizeof *walk.words);
    opdock_status status = OPDOCK_OK;
    if (!walk.items || !walk.words) {
        status = walk.job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
        goto done;
    }
    for (; walk.row < x->count / walk.length && status == OPDOCK_OK; walk.row++)
        status = visit(&walk);
done:
    free(walk.items);
    free(walk.words);
    fesetenv(&hosts);
    return status;
}

static opdock_status write_row(struct walk *walk) {
    const opdock_arg *x = walk->job->args;
    const opdock_arg *values = &x[walk->where.values];
    const opdock_arg *indices = &x[walk->where.indices];
    for (int64_t i = 0; i < walk->length; i++)
        walk->items[i] = (struct item){value_of(walk, x, i), i};
    qsort_r(walk->items, (size_t)walk->length, sizeof *walk->items, by_order, &walk->descending);
    for (int64_t i = 0; i < walk->kept; i++) {
        const int64_t index = walk->items[i].index;
        if (walk->where.values)
            memcpy(element(walk, values, i), element(walk, x, index),
                   (size_t)opdock_type_size(x->type));
        if (walk->where.indices)
            memcpy(element(walk, indices, i), &index, (size_t)opdock_type_size(indices->type));
    }
    return OPDOCK_OK;
}

opdock_status selection_reference(const opdock_job *job) {
    return each_row(walk_of(job), write_row);
}

/* The value at a place of a partition's output, or the one that its index there names. */
static long double placed(const struct walk *walk, const opdock_arg *output, int64_t place) {
    return walk->where.values
               ? value_of(walk, output, place)
               : value_of(walk, walk->job->args, (int64_t)bits_of(walk, output, place));
}

/* The row must hold the reference's elements, and be a partition if the op is one. */
static opdock_status judge_row(struct walk *walk) {
    const opdock_job *job = walk->job;
    uint64_t *right = walk->words;
    uint64_t *got = walk->words + walk->kept;
    for (int64_t i = 0; i < walk->kept; i++) {
        right[i] = bits_of(walk, &job->args[walk->param], i);
        got[i] = bits_of(walk, walk->got, i);
    }
    qsort(right, (size_t)walk->kept, sizeof *right, by_word);
    qsort(got, (size_t)walk->kept, sizeof *got, by_word);
    if (memcmp(right, got, (size_t)walk->kept * sizeof *got) != 0)
        return job->host->fail(OPDOCK_ERROR_MISMATCH,
                               "row %" PRId64 " holds other elements than it should", walk->row);
    if (!walk->where.kth)
        return OPDOCK_OK;
    int64_t kth = job->args[walk->where.kth].value.as.i;
    kth += kth < 0 ? walk->length : 0;
    const long double pivot = placed(walk, &job->args[walk->param], kth);
    for (int64_t i = 0; i < walk->length; i++) {
        const long double value = placed(walk, walk->got, i);
        const int side = by_value(value, pivot);
        if ((i <= kth && side > 0) || (i >= kth && side < 0))
            return job->host->fail(OPDOCK_ERROR_MISMATCH,
                                   "row %" PRId64 " has %Lg at %" PRId64
                                   ", and its sorted element %" PRId64 " is %Lg",
                                   walk->row, value, i, kth, pivot);
    }
    return OPDOCK_OK;
}

opdock_status selection_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    struct walk walk = walk_of(expected);
    if (!walk.where.kth && (!walk.where.k || expected->args[OPDOCK_TOPK_SORTED].value.as.i))
        return opdock_verify_exact(expected, param, got);
    walk.param = param;
    walk.got = got;
    return each_row(walk, judge_row);
}
