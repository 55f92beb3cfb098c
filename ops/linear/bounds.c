#include "bounds.h"

#include "common/activation.h"
#include "common/exact.h"

#include <opdock/sdk/number.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

struct arithmetic arithmetic_of(opdock_type type, opdock_precision precision) {
    return (struct arithmetic){type, precision, exact_epsilon(type) / 2,
                               exact_epsilon(exact_working_type(type)) / 2};
}

struct row *rows_create(int64_t count, int64_t length) {
    struct row *rows = calloc((size_t)count + 1, sizeof *rows + (size_t)length * sizeof(double));
    for (int64_t i = 0; rows && i < count; i++)
        rows[i] = (struct row){.values = (double *)(rows + count) + i * length, .length = length};
    return rows;
}

static void start_row(const struct arithmetic *arithmetic, struct row *row, double error) {
    const bool may_round = arithmetic->precision != OPDOCK_PRECISION_FULL;
    *row = (struct row){row->values, row->length,
                        .error = error + (may_round ? exact_epsilon(OPDOCK_BF16) / 2 : 0)};
}

static void add_size(struct row *row, double size) {
    row->largest = fmax(row->largest, size);
    row->norm2 += size * size;
    row->norm4 += size * size * size * size;
}

static void finish_row(struct row *row) {
    row->norm2 = sqrt(row->norm2);
    row->norm4 = sqrt(sqrt(row->norm4));
}

void row_measure(const struct arithmetic *arithmetic, struct row *row, double error) {
    start_row(arithmetic, row, error);
    for (int64_t k = 0; k < row->length; k++)
        add_size(row, fabs(row->values[k]));
    finish_row(row);
}

/* A quantised value may be rounded to the dtype of x, and so may its scale and its offset. */
void row_of_weight(const struct arithmetic *arithmetic, const struct plain_weight *weight,
                   int64_t index, struct row *row) {
    start_row(arithmetic, row, weight->weight.encoding.group ? 2 * arithmetic->rounding : 0);
    for (int64_t k = 0; k < row->length; k++) {
        const struct plain_value read = plain_read(weight, index * row->length + k);
        row->values[k] = (double)read.value;
        add_size(row, (double)read.size);
    }
    finish_row(row);
}

static long double dot(const double *a, const double *b, int64_t count, bool wide) {
    enum { LANES = 8 };
    double lanes[LANES] = {0};
    long double sum = 0;
    int64_t k = 0;
    for (; !wide && k + LANES <= count; k += LANES)
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += a[k + lane] * b[k + lane];
    for (; k < count; k++)
        sum += (long double)a[k] * b[k];
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

struct bounded bounded_product(const struct arithmetic *arithmetic, const struct row *x,
                               const struct row *weight) {
    const double depth = (double)x->length;
    const long double sum =
        dot(x->values, weight->values, x->length, arithmetic->type == OPDOCK_F64);
    /* Tensor cores truncate their sum after each 16 products, and those errors do not cancel. */
    const bool on_tensor_cores =
        opdock_is_half(arithmetic->type) || arithmetic->precision != OPDOCK_PRECISION_FULL;
    const double summing =
        arithmetic->working * (4 + sqrt(depth) + (on_tensor_cores ? depth / 16 : 0));
    long double tolerance = 3 * (x->error + weight->error + summing) * x->norm4 * weight->norm4;
    if (arithmetic->precision == OPDOCK_PRECISION_INT8)
        tolerance += 4 * x->largest / 254 * weight->norm2;
    return (struct bounded){sum, tolerance};
}

struct bounded bounded_round(const struct arithmetic *arithmetic, struct bounded number) {
    const long double least = arithmetic->type == OPDOCK_F16 ? 0x1p-25L : 0;
    number.tolerance += arithmetic->rounding * (fabsl(number.value) + number.tolerance) + least;
    return number;
}

struct bounded bounded_add(const struct arithmetic *arithmetic, struct bounded number,
                           long double term) {
    number = bounded_round(arithmetic, number);
    return (struct bounded){number.value + term,
                            number.tolerance +
                                2 * arithmetic->working * (fabsl(term) + fabsl(number.value))};
}

struct bounded bounded_activate(const struct arithmetic *arithmetic, struct bounded number,
                                opdock_activation activation) {
    const double steepest = 1.13; /* the greatest slope of any activation */
    if (activation == OPDOCK_ACTIVATION_NONE)
        return number;
    number = bounded_round(arithmetic, number);
    const long double value = exact_activation(number.value, activation);
    return (struct bounded){
        value, steepest * number.tolerance +
                   activation_tolerance(number.value, value, activation, arithmetic->type)};
}

struct bounded bounded_gate(const struct arithmetic *arithmetic, struct bounded gate,
                            struct bounded times) {
    gate = bounded_round(arithmetic, gate);
    times = bounded_round(arithmetic, times);
    return (struct bounded){gate.value * times.value,
                            gate.tolerance * (fabsl(times.value) + times.tolerance) +
                                times.tolerance * fabsl(gate.value)};
}

opdock_status bounded_settle(const opdock_job *job, const opdock_arg *out, const opdock_arg *got,
                             int64_t index, struct bounded right) {
    if (!got) {
        exact_write(out, index, right.value);
        return OPDOCK_OK;
    }
    const int64_t width = got->shape[got->ndim - 1];
    const long double value = exact_read(got, got, index);
    if (isfinite(right.value) ? exact_is_near(value, right.value, right.tolerance, got->type)
                              : !isfinite(value))
        return OPDOCK_OK;
    return job->host->fail(OPDOCK_ERROR_MISMATCH,
                           "column %" PRId64 " of row %" PRId64
                           " is %.9Lg and should be within %.3Lg of %.9Lg",
                           index % width, index / width, value, right.tolerance, right.value);
}
