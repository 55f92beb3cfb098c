/* linear straight from the contract, and how far from it a result may lie. */
#include "reference.h"

#include "bounds.h"
#include "common/exact.h"
#include "norm/reference.h"

#include <math.h>
#include <stdlib.h>

struct product {
    const opdock_job *job;
    const opdock_arg *got; /* the result to verify, or NULL to write it */
    opdock_linear_call call;
    struct arithmetic arithmetic;
    struct plain_weight weight, up;
    struct row *x, *gate, *second;
    int64_t *chosen; /* the rows of the result that one matrix gives */
};

static void read_x(const struct product *product, int64_t index, long double *room) {
    const opdock_linear_call *call = &product->call;
    const struct exact_norm norm = {call->x, call->norm_weight, call->eps, call->weight_offset};
    struct row *row = &product->x[index];
    if (call->norm_weight)
        exact_norm_row(&norm, index, room);
    for (int64_t k = 0; k < call->depth; k++)
        row->values[k] =
            (double)(call->norm_weight ? room[k]
                                       : exact_read(call->x, call->x, index * call->depth + k));
    row_measure(&product->arithmetic, row, call->norm_weight ? product->arithmetic.rounding : 0);
}

static struct bounded added(const struct product *product, struct bounded number,
                            const opdock_arg *terms, int64_t index) {
    return terms ? bounded_add(&product->arithmetic, number, exact_read(terms, terms, index))
                 : number;
}

static struct bounded sum_of(const struct product *product, const struct row *x,
                             const struct row *weight) {
    const opdock_linear_call *call = &product->call;
    struct bounded sum = bounded_product(&product->arithmetic, x, weight);
    if (call->norm_weight)
        sum.tolerance += norm_tolerance(call->x->type, call->depth) * fabsl(sum.value);
    return sum;
}

/* `gate` is the row of the weight, and the element of the bias. */
static struct bounded activated(const struct product *product, const struct row *x, int64_t gate) {
    const opdock_linear_call *call = &product->call;
    const struct bounded y = bounded_activate(
        &product->arithmetic, added(product, sum_of(product, x, product->gate), call->bias, gate),
        call->activation);
    if (!call->gated && !call->up)
        return y;
    return bounded_gate(&product->arithmetic, y,
                        added(product, sum_of(product, x, product->second),
                              call->gated ? call->bias : NULL, gate + call->width));
}

/* The expert -1 stands for the ids that are out of range. */
static opdock_status each_column(const struct product *product, int64_t expert) {
    const opdock_linear_call *call = &product->call;
    const int64_t count = rows_of_expert(call->ids, call->tokens * call->slots, call->experts,
                                         expert, product->chosen);
    opdock_status status = OPDOCK_OK;
    for (int64_t column = 0; count && column < call->width && status == OPDOCK_OK; column++) {
        const int64_t gate = expert * call->rows + column;
        if (expert >= 0)
            row_of_weight(&product->arithmetic, &product->weight, gate, product->gate);
        if (expert >= 0 && (call->gated || call->up))
            row_of_weight(&product->arithmetic, call->up ? &product->up : &product->weight,
                          call->up ? gate : gate + call->width, product->second);
        for (int64_t i = 0; i < count && status == OPDOCK_OK; i++) {
            const int64_t row = product->chosen[i];
            const int64_t index = row * call->width + column;
            const struct row *x = &product->x[call->x_has_slots ? row : row / call->slots];
            const struct bounded y = expert < 0 ? (struct bounded){0} : activated(product, x, gate);
            status = bounded_settle(product->job, call->out, product->got, index,
                                    added(product, y, call->residual, index));
        }
    }
    return status;
}

int64_t rows_of_expert(const opdock_arg *ids, int64_t rows, int64_t experts, int64_t expert,
                       int64_t *chosen) {
    int64_t count = 0;
    for (int64_t row = 0; row < rows; row++) {
        const int64_t id = ids ? (int64_t)exact_read(ids, ids, row) : 0;
        if ((id >= 0 && id < experts ? id : -1) == expert)
            chosen[count++] = row;
    }
    return count;
}

opdock_status exact_linear(const opdock_job *job, const opdock_linear_call *call,
                           const opdock_arg *got) {
    struct product product = {.job = job, .got = got, .call = *call};
    const int64_t x_rows = call->tokens * (call->x_has_slots ? call->slots : 1);
    product.arithmetic = arithmetic_of(call->x->type, call->precision);
    plain_view(&product.weight, call->weight);
    if (call->up)
        plain_view(&product.up, call->up);
    product.x = rows_create(x_rows + 2, call->depth);
    product.chosen = calloc((size_t)(call->tokens * call->slots), sizeof *product.chosen);
    long double *room = calloc((size_t)call->depth + 1, sizeof *room);
    opdock_status status = OPDOCK_OK;
    if (product.x && product.chosen && room) {
        const fenv_t hosts = exact_enter();
        product.gate = &product.x[x_rows];
        product.second = &product.x[x_rows + 1];
        for (int64_t row = 0; row < x_rows; row++)
            read_x(&product, row, room);
        for (int64_t expert = -1; expert < call->experts && status == OPDOCK_OK; expert++)
            status = each_column(&product, expert);
        fesetenv(&hosts);
    } else {
        status = job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    }
    free(product.x);
    free(product.chosen);
    free(room);
    return status;
}

opdock_status linear_reference(const opdock_job *job) {
    const opdock_linear_call call = opdock_linear_of(job);
    return exact_linear(job, &call, NULL);
}

opdock_status linear_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    (void)param;
    const opdock_linear_call call = opdock_linear_of(expected);
    return exact_linear(expected, &call, got);
}
