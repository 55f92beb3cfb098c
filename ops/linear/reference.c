/* linear straight from the contract, and how far from it a result may lie.
 *
 * Rounding errors of many terms mostly cancel, so a sum's tolerance goes by the root of the sum of
 * its terms' squares. The rows' 4-norms bound that. It suits the random inputs of a check, where a
 * bound for the worst case would hide a lost term. */
#include "reference.h"

#include "common/activation.h"
#include "common/exact.h"
#include "norm/reference.h"
#include "weights/plain.h"

#include <opdock/sdk/number.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

struct bounded {
    long double value, tolerance;
};

/* A row of x or of a weight. */
struct row {
    double *values;
    double largest, norm2, norm4; /* of the values' sizes */
    double error;                 /* relative, that each may have when it is multiplied */
};

struct product {
    const opdock_job *job;
    opdock_linear_call call;
    double rounding; /* half the epsilon of x's dtype */
    double working;  /* half that of the sums */
    struct plain_weight weight, up;
    struct row *x, gate, second;
};

static void add_size(struct row *row, double size) {
    row->largest = fmax(row->largest, size);
    row->norm2 += size * size;
    row->norm4 += size * size * size * size;
}

static void finish_row(struct row *row, const struct product *product, double error) {
    row->norm2 = sqrt(row->norm2);
    row->norm4 = sqrt(sqrt(row->norm4));
    row->error = error;
    if (product->call.precision != OPDOCK_PRECISION_FULL)
        row->error += exact_epsilon(OPDOCK_BF16) / 2;
}

static void read_x(struct product *product, int64_t token, long double *room) {
    const opdock_linear_call *call = &product->call;
    const struct exact_norm norm = {call->x, call->norm_weight, call->eps, call->weight_offset};
    struct row *row = &product->x[token];
    if (call->norm_weight)
        exact_norm_row(&norm, token, room);
    for (int64_t k = 0; k < call->depth; k++) {
        row->values[k] =
            (double)(call->norm_weight ? room[k]
                                       : exact_read(call->x, call->x, token * call->depth + k));
        add_size(row, fabs(row->values[k]));
    }
    finish_row(row, product, call->norm_weight ? product->rounding : 0);
}

/* A quantised value may be rounded to the dtype of x, and so may its scale and its offset. */
static void read_weight(const struct product *product, const struct plain_weight *weight,
                        int64_t index, struct row *row) {
    const int64_t depth = product->call.depth;
    *row = (struct row){.values = row->values};
    for (int64_t k = 0; k < depth; k++) {
        const struct plain_value read = plain_read(weight, index * depth + k);
        row->values[k] = (double)read.value;
        add_size(row, (double)read.size);
    }
    finish_row(row, product, weight->weight.encoding.group ? 2 * product->rounding : 0);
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

/* A step's result may be rounded to the dtype of x before the next step. */
static struct bounded rounded(const struct product *product, struct bounded number) {
    const long double least = product->call.x->type == OPDOCK_F16 ? 0x1p-25L : 0;
    number.tolerance += product->rounding * (fabsl(number.value) + number.tolerance) + least;
    return number;
}

static struct bounded added(const struct product *product, struct bounded number,
                            const opdock_arg *terms, int64_t index) {
    if (!terms)
        return number;
    const long double term = exact_read(terms, terms, index);
    number = rounded(product, number);
    return (struct bounded){number.value + term,
                            number.tolerance +
                                2 * product->working * (fabsl(term) + fabsl(number.value))};
}

static struct bounded sum_of(const struct product *product, const struct row *x,
                             const struct row *weight) {
    const opdock_linear_call *call = &product->call;
    const long double sum =
        dot(x->values, weight->values, call->depth, call->x->type == OPDOCK_F64);
    /* Tensor cores truncate their sum after each 16 products, and those errors do not cancel. */
    const bool on_tensor_cores =
        opdock_is_half(call->x->type) || call->precision != OPDOCK_PRECISION_FULL;
    const double summing = product->working * (4 + sqrt((double)call->depth) +
                                               (on_tensor_cores ? (double)call->depth / 16 : 0));
    long double tolerance = 3 * (x->error + weight->error + summing) * x->norm4 * weight->norm4;
    if (call->precision == OPDOCK_PRECISION_INT8)
        tolerance += 4 * x->largest / 254 * weight->norm2;
    if (call->norm_weight)
        tolerance += norm_tolerance(call->x->type, call->depth) * fabsl(sum);
    return (struct bounded){sum, tolerance};
}

static struct bounded result_at(const struct product *product, int64_t token, int64_t column) {
    const double steepest = 1.13; /* the greatest slope of any activation */
    const opdock_linear_call *call = &product->call;
    const struct row *x = &product->x[token];
    struct bounded y = added(product, sum_of(product, x, &product->gate), call->bias, column);
    if (call->activation != OPDOCK_ACTIVATION_NONE) {
        y = rounded(product, y);
        const long double activated = exact_activation(y.value, call->activation);
        y = (struct bounded){activated, steepest * y.tolerance +
                                            activation_tolerance(y.value, activated,
                                                                 call->activation, call->x->type)};
    }
    if (call->gated || call->up) {
        const struct bounded times =
            rounded(product, added(product, sum_of(product, x, &product->second),
                                   call->gated ? call->bias : NULL, call->width + column));
        y = rounded(product, y);
        y = (struct bounded){y.value * times.value,
                             y.tolerance * (fabsl(times.value) + times.tolerance) +
                                 times.tolerance * fabsl(y.value)};
    }
    return added(product, y, call->residual, token * call->width + column);
}

/* Where the right result is not finite, any that is not will do. */
static opdock_status judge(const struct product *product, const opdock_arg *got, int64_t token,
                           int64_t column, struct bounded right) {
    const long double value = exact_read(got, got, token * product->call.width + column);
    if (isfinite(right.value) ? exact_is_near(value, right.value, right.tolerance, got->type)
                              : !isfinite(value))
        return OPDOCK_OK;
    return product->job->host->fail(OPDOCK_ERROR_MISMATCH,
                                    "column %" PRId64 " of token %" PRId64
                                    " is %.9Lg and should be within %.3Lg of %.9Lg",
                                    column, token, value, right.tolerance, right.value);
}

static opdock_status each_column(struct product *product, const opdock_arg *got) {
    const opdock_linear_call *call = &product->call;
    opdock_status status = OPDOCK_OK;
    for (int64_t column = 0; column < call->width && status == OPDOCK_OK; column++) {
        read_weight(product, &product->weight, column, &product->gate);
        if (call->gated)
            read_weight(product, &product->weight, call->width + column, &product->second);
        else if (call->up)
            read_weight(product, &product->up, column, &product->second);
        for (int64_t token = 0; token < call->tokens && status == OPDOCK_OK; token++) {
            const struct bounded right = result_at(product, token, column);
            if (got)
                status = judge(product, got, token, column, right);
            else
                exact_write(call->out, token * call->width + column, right.value);
        }
    }
    return status;
}

/* Writes the output if `got` is NULL, and otherwise verifies that. */
static opdock_status compute(const opdock_job *job, const opdock_arg *got) {
    struct product product = {.job = job, .call = opdock_linear_of(job)};
    const opdock_linear_call *call = &product.call;
    const size_t tokens = (size_t)call->tokens;
    const size_t depth = (size_t)call->depth;
    product.rounding = exact_epsilon(call->x->type) / 2;
    product.working = exact_epsilon(exact_working_type(call->x->type)) / 2;
    plain_view(&product.weight, call->weight);
    if (call->up)
        plain_view(&product.up, call->up);
    product.x = calloc(tokens, sizeof *product.x);
    double *values = calloc(tokens + 2, (depth + 1) * sizeof *values);
    long double *room = calloc(depth + 1, sizeof *room);
    opdock_status status = OPDOCK_OK;
    if (product.x && values && room) {
        const fenv_t hosts = exact_enter();
        product.gate.values = values + tokens * depth;
        product.second.values = values + (tokens + 1) * depth;
        for (size_t token = 0; token < tokens; token++) {
            product.x[token].values = values + token * depth;
            read_x(&product, (int64_t)token, room);
        }
        status = each_column(&product, got);
        fesetenv(&hosts);
    } else {
        status = job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    }
    free(product.x);
    free(values);
    free(room);
    return status;
}

opdock_status linear_reference(const opdock_job *job) {
    return compute(job, NULL);
}

opdock_status linear_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    (void)param;
    return compute(expected, got);
}
