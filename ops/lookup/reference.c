/* take and put straight from the contract, and how far from it a result may lie. */
#include "reference.h"

#include "common/exact.h"
#include "weights/plain.h"

#include <opdock/sdk/loop.h>
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TABLE, IDS };

/* The index in the table of the `index`th element of table[ids], or -1 if its id is out of range.
 */
static int64_t table_index(const opdock_job *job, const opdock_arg *rows, int64_t index) {
    const opdock_arg *table = &job->args[TABLE];
    const opdock_arg *ids = &job->args[IDS];
    const int64_t count =
        opdock_is_tensor(table) ? table->shape[0] : table->value.as.packed->shape[0];
    const int64_t width = rows->count / ids->count;
    const int64_t id = (int64_t)exact_read(ids, ids, index / width);
    return id >= 0 && id < count ? id * width + index % width : -1;
}

static char *element_of(const opdock_arg *tensor, int64_t index) {
    return opdock_element(tensor, tensor, index);
}

static void move(const opdock_arg *to, int64_t to_index, const opdock_arg *from, int64_t from_index,
                 double scale) {
    if (to->type == from->type && scale == 1)
        memcpy(element_of(to, to_index), element_of(from, from_index),
               (size_t)opdock_type_size(to->type));
    else
        exact_write(to, to_index, exact_read(from, from, from_index) / scale);
}

/* A NaN that was cast may be any NaN. */
static bool is_same(const opdock_arg *got, const opdock_arg *right, int64_t index, bool cast) {
    return !memcmp(element_of(got, index), element_of(right, index),
                   (size_t)opdock_type_size(got->type)) ||
           (cast && isnan(exact_read(got, got, index)) && isnan(exact_read(right, right, index)));
}

opdock_status take_reference(const opdock_job *job) {
    const opdock_arg *table = &job->args[TABLE];
    const opdock_arg *out = &job->args[OPDOCK_TAKE_OUT];
    const fenv_t hosts = exact_enter();
    struct plain_weight plain;
    if (!opdock_is_tensor(table))
        plain_view(&plain, table);
    for (int64_t i = 0; i < out->count; i++) {
        const int64_t at = table_index(job, out, i);
        if (at < 0)
            memset(element_of(out, i), 0, (size_t)opdock_type_size(out->type));
        else if (opdock_is_tensor(table))
            move(out, i, table, at, 1);
        else
            exact_write(out, i, plain_read(&plain, at).value);
    }
    fesetenv(&hosts);
    return OPDOCK_OK;
}

/* A packed table's values have the error of unpack's. */
opdock_status take_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    const opdock_arg *table = &expected->args[TABLE];
    const bool packed = !opdock_is_tensor(table);
    struct plain_weight plain;
    if (packed)
        plain_view(&plain, table);
    for (int64_t i = 0; i < got->count; i++) {
        const int64_t at = packed ? table_index(expected, got, i) : -1;
        if (at < 0 ? !is_same(got, &expected->args[param], i, table->type != got->type)
                   : !plain_is_near(&plain, at, exact_read(got, got, i), got->type))
            return opdock_fail_element(expected, param, got, i, 0);
    }
    return OPDOCK_OK;
}

static void put_element(const opdock_job *job, int64_t index) {
    const opdock_arg *rows = &job->args[OPDOCK_PUT_ROWS];
    const int64_t at = table_index(job, rows, index);
    if (at >= 0)
        move(&job->args[TABLE], at, rows, index, job->args[OPDOCK_PUT_SCALE].value.as.f);
}

opdock_status put_reference(const opdock_job *job) {
    return exact_run(job, put_element, job->args[OPDOCK_PUT_ROWS].count);
}

/* A quotient may be off by 4 epsilons before it is rounded, and may overflow the type that it is
 * computed in. */
static bool is_quotient(const opdock_job *job, long double got, int64_t index) {
    const opdock_arg *rows = &job->args[OPDOCK_PUT_ROWS];
    const opdock_type type = job->args[TABLE].type;
    const opdock_type working = exact_working_type(rows->type == OPDOCK_F64 ? OPDOCK_F64 : type);
    const long double right =
        exact_read(rows, rows, index) / job->args[OPDOCK_PUT_SCALE].value.as.f;
    return got == exact_round(exact_round(right, working), type) ||
           exact_is_near(got, right, 4 * exact_epsilon(working) * fabsl(right), type);
}

opdock_status put_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    const opdock_arg *rows = &expected->args[OPDOCK_PUT_ROWS];
    const bool scaled = expected->args[OPDOCK_PUT_SCALE].value.as.f != 1;
    const int64_t width = got->count / got->shape[0];
    /* For each row of the table, one past the index of the first element that is put there. */
    int64_t *sources = calloc((size_t)got->shape[0], sizeof *sources);
    if (!sources)
        return expected->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    for (int64_t first = 0; first < rows->count; first += width)
        if (table_index(expected, rows, first) >= 0)
            sources[table_index(expected, rows, first) / width] = first + 1;
    int64_t i = 0;
    for (; i < got->count; i++) {
        const int64_t source = sources[i / width];
        if (!is_same(got, &expected->args[param], i,
                     source && (scaled || rows->type != got->type)) &&
            !(source && scaled &&
              is_quotient(expected, exact_read(got, got, i), source - 1 + i % width)))
            break;
    }
    free(sources);
    return i < got->count ? opdock_fail_element(expected, param, got, i, 0) : OPDOCK_OK;
}
