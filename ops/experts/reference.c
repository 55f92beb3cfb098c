/* moe straight from the contract, and how far from it a result may lie. */
#include "linear/reference.h"
#include "common/exact.h"
#include "experts.h"
#include "linear/bounds.h"

#include <math.h>
#include <stdlib.h>

struct mixture {
    opdock_moe_call call;
    struct arithmetic arithmetic;
    struct plain_weight gate_up, up, down;
    int64_t *chosen, count; /* the places in `ids` that name the present expert */
    struct row *x;          /* each token's, then a gate's and an up's */
    struct row *inner;      /* for each place the values and their tolerances, then a row of down */
    struct bounded *sums;
};

static void activate_inner(const struct mixture *mixture, int64_t expert) {
    const opdock_moe_call *call = &mixture->call;
    const struct arithmetic *arithmetic = &mixture->arithmetic;
    struct row *gate = &mixture->x[call->tokens];
    struct row *up = gate + 1;
    for (int64_t column = 0; column < call->inner; column++) {
        const int64_t index = expert * call->inner * (call->up ? 1 : 2) + column;
        row_of_weight(arithmetic, &mixture->gate_up, index, gate);
        row_of_weight(arithmetic, call->up ? &mixture->up : &mixture->gate_up,
                      call->up ? index : index + call->inner, up);
        for (int64_t i = 0; i < mixture->count; i++) {
            const struct row *x = &mixture->x[mixture->chosen[i] / call->slots];
            const struct bounded activated = bounded_activate(
                arithmetic, bounded_product(arithmetic, x, gate), call->activation);
            const struct bounded inner =
                bounded_round(arithmetic, bounded_gate(arithmetic, activated,
                                                       bounded_product(arithmetic, x, up)));
            mixture->inner[2 * i].values[column] = (double)inner.value;
            mixture->inner[2 * i + 1].values[column] = (double)inner.tolerance;
        }
    }
    /* An inner value may be rounded again, with its weight. */
    for (int64_t i = 0; i < 2 * mixture->count; i++)
        row_measure(arithmetic, &mixture->inner[i], arithmetic->rounding);
}

static void add_expert(const struct mixture *mixture, int64_t expert) {
    const opdock_moe_call *call = &mixture->call;
    const struct arithmetic *arithmetic = &mixture->arithmetic;
    const double least_step = call->x->type == OPDOCK_F16 ? 0x1p-24 : 0;
    struct row *down = &mixture->inner[2 * call->ids->count];
    for (int64_t column = 0; column < call->hidden; column++) {
        row_of_weight(arithmetic, &mixture->down, expert * call->hidden + column, down);
        for (int64_t i = 0; i < mixture->count; i++) {
            const int64_t place = mixture->chosen[i];
            const long double weight = exact_read(call->weights, call->weights, place);
            struct bounded y = bounded_product(arithmetic, &mixture->inner[2 * i], down);
            y.tolerance += 1.5 * mixture->inner[2 * i + 1].norm4 * down->norm4;
            y = bounded_round(arithmetic, y);
            struct bounded *sum = &mixture->sums[place / call->slots * call->hidden + column];
            sum->value += weight * y.value;
            sum->tolerance += fabsl(weight) * y.tolerance + least_step * (1 + 2 * down->norm2) +
                              arithmetic->working * (double)call->slots * fabsl(weight * y.value);
        }
    }
}

static void add_experts(struct mixture *mixture) {
    const opdock_moe_call *call = &mixture->call;
    for (int64_t token = 0; token < call->tokens; token++) {
        for (int64_t k = 0; k < call->hidden; k++)
            mixture->x[token].values[k] =
                (double)exact_read(call->x, call->x, token * call->hidden + k);
        row_measure(&mixture->arithmetic, &mixture->x[token], 0);
    }
    for (int64_t expert = 0; expert < call->experts; expert++) {
        mixture->count =
            rows_of_expert(call->ids, call->ids->count, call->experts, expert, mixture->chosen);
        if (!mixture->count)
            continue;
        activate_inner(mixture, expert);
        add_expert(mixture, expert);
    }
}

/* Writes the output if `got` is NULL, and otherwise verifies that. */
static opdock_status compute(const opdock_job *job, const opdock_arg *got) {
    struct mixture mixture = {.call = opdock_moe_of(job)};
    const opdock_moe_call *call = &mixture.call;
    mixture.arithmetic = arithmetic_of(call->x->type, call->precision);
    plain_view(&mixture.gate_up, call->gate_up);
    plain_view(&mixture.down, call->down);
    if (call->up)
        plain_view(&mixture.up, call->up);
    mixture.chosen = calloc((size_t)call->ids->count + 1, sizeof *mixture.chosen);
    mixture.x = rows_create(call->tokens + 2, call->hidden);
    mixture.inner = rows_create(2 * call->ids->count + 1, call->inner);
    mixture.sums = calloc((size_t)call->out->count, sizeof *mixture.sums);
    opdock_status status = OPDOCK_OK;
    if (mixture.chosen && mixture.x && mixture.inner && mixture.sums) {
        const fenv_t hosts = exact_enter();
        add_experts(&mixture);
        for (int64_t i = 0; i < call->out->count && status == OPDOCK_OK; i++)
            status = bounded_settle(job, call->out, got, i, mixture.sums[i]);
        fesetenv(&hosts);
    } else {
        status = job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    }
    free(mixture.chosen);
    free(mixture.x);
    free(mixture.inner);
    free(mixture.sums);
    return status;
}

opdock_status experts_reference(const opdock_job *job) {
    return compute(job, NULL);
}

opdock_status experts_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    (void)param;
    return compute(expected, got);
}
