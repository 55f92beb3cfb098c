/* rope and rope_put straight from the contract, and how far from it a result may lie. */
#include "norm/reference.h"
#include "common/checks.h"
#include "common/exact.h"
#include "rope.h"

#include <opdock/sdk/testing.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The way of one tensor to its output or its table. */
struct path {
    opdock_rope_call rope; /* with no pairs for v */
    struct exact_norm norm;
    const opdock_arg *ids; /* NULL unless it leads to a table */
    double divisor;
};

struct head {
    long double *values, *tolerances;
};

/* What is rounded to the dtype of x between two steps may move so far. */
static long double rounding_of(const struct path *path, long double value) {
    const opdock_type type = path->rope.x->type;
    return exact_epsilon(type) / 2 * fabsl(value) + (type == OPDOCK_F16 ? 0x1p-25L : 0);
}

static void read_head(const struct path *path, int64_t index, struct head head) {
    const opdock_arg *x = path->rope.x;
    const int64_t features = path->rope.features;
    if (path->norm.weight)
        exact_norm_row(&path->norm, index, head.values);
    for (int64_t i = 0; i < features; i++) {
        head.tolerances[i] = 0;
        if (path->norm.weight)
            head.tolerances[i] = norm_tolerance(x->type, features) * fabsl(head.values[i]) +
                                 rounding_of(path, head.values[i]);
        else
            head.values[i] = exact_read(x, x, index * features + i);
    }
}

static void turn_head(const struct path *path, int64_t token, struct head head) {
    const opdock_rope_call *rope = &path->rope;
    const double epsilon = exact_epsilon(exact_working_type(rope->x->type));
    const float position = (float)exact_read(rope->positions, rope->positions, token);
    for (int64_t pair = 0; pair < rope->pairs; pair++) {
        const double angle =
            position * (float)exact_read(rope->frequencies, rope->frequencies, pair);
        const long double cosine = rope->scale * cos(angle);
        const long double sine = rope->scale * sin(angle);
        const int64_t i = rope->interleaved ? 2 * pair : pair;
        const int64_t j = i + (rope->interleaved ? 1 : rope->pairs);
        const long double a = head.values[i];
        const long double b = head.values[j];
        const long double tolerance = fabs(rope->scale) * (4 * epsilon * (fabsl(a) + fabsl(b)) +
                                                           head.tolerances[i] + head.tolerances[j]);
        head.values[i] = a * cosine - b * sine;
        head.values[j] = b * cosine + a * sine;
        head.tolerances[i] = tolerance + (path->ids ? rounding_of(path, head.values[i]) : 0);
        head.tolerances[j] = tolerance + (path->ids ? rounding_of(path, head.values[j]) : 0);
    }
}

/* Writes a token's row of the output if `got` is NULL, and otherwise verifies that. An f64 that is
 * put into a narrower table may pass through f32. */
static opdock_status settle_token(const opdock_job *job, const struct path *path,
                                  const opdock_arg *got, int64_t token, int64_t row,
                                  struct head head) {
    const opdock_rope_call *rope = &path->rope;
    const bool all_f64 = rope->x->type == OPDOCK_F64 && rope->out->type == OPDOCK_F64;
    const bool exact = path->divisor == 1 && (all_f64 || rope->x->type != OPDOCK_F64);
    const double dividing = exact ? 0 : 2 * exact_epsilon(all_f64 ? OPDOCK_F64 : OPDOCK_F32);
    for (int64_t h = 0; h < rope->heads; h++) {
        read_head(path, token * rope->heads + h, head);
        turn_head(path, token, head);
        for (int64_t i = 0; i < rope->features; i++) {
            const int64_t index = (row * rope->heads + h) * rope->features + i;
            const long double right = head.values[i] / path->divisor;
            const long double tolerance =
                head.tolerances[i] / fabs(path->divisor) + dividing * fabsl(right);
            if (!got)
                exact_write(rope->out, index, right);
            else if (!exact_is_near(exact_read(got, got, index), right, tolerance, got->type))
                return opdock_fail_element(job, (uint32_t)(rope->out - job->args), got, index, 0);
        }
    }
    return OPDOCK_OK;
}

static opdock_status verify_unwritten(const opdock_job *job, const opdock_arg *table,
                                      const opdock_arg *got, const bool *written) {
    const int64_t row_length = table->count / table->shape[0];
    for (int64_t i = 0; i < table->count; i++)
        if (!written[i / row_length] &&
            memcmp(opdock_element(table, table, i), opdock_element(got, got, i),
                   (size_t)opdock_type_size(table->type)) != 0)
            return opdock_fail_element(job, (uint32_t)(table - job->args), got, i, 0);
    return OPDOCK_OK;
}

static opdock_status follow(const opdock_job *job, const struct path *path, const opdock_arg *got) {
    const opdock_rope_call *rope = &path->rope;
    if (!rope->out->count)
        return OPDOCK_OK;
    const int64_t rows = rope->out->shape[0];
    long double *room = calloc((size_t)rope->features, 2 * sizeof *room);
    bool *written = calloc((size_t)rows, sizeof *written);
    opdock_status status = OPDOCK_OK;
    if (room && written) {
        const fenv_t hosts = exact_enter();
        for (int64_t token = 0; token < rope->tokens && status == OPDOCK_OK; token++) {
            const int64_t row =
                path->ids ? (int64_t)exact_read(path->ids, path->ids, token) : token;
            if (row < 0 || row >= rows)
                continue;
            written[row] = true;
            status = settle_token(job, path, got, token, row,
                                  (struct head){room, room + rope->features});
        }
        fesetenv(&hosts);
        if (got && path->ids && status == OPDOCK_OK)
            status = verify_unwritten(job, rope->out, got, written);
    } else {
        status = job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    }
    free(room);
    free(written);
    return status;
}

opdock_status rope_reference(const opdock_job *job) {
    return rope_verify(job, OPDOCK_ROPE_OUT, NULL);
}

opdock_status rope_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    (void)param;
    return follow(expected, &(struct path){.rope = opdock_rope_of(expected), .divisor = 1}, got);
}

opdock_status rope_put_reference(const opdock_job *job) {
    TRY(rope_put_verify(job, OPDOCK_ROPE_PUT_K_TABLE, NULL));
    TRY(rope_put_verify(job, OPDOCK_ROPE_PUT_V_TABLE, NULL));
    return rope_put_verify(job, OPDOCK_ROPE_PUT_OUT, NULL);
}

opdock_status rope_put_verify(const opdock_job *expected, uint32_t param, const opdock_arg *got) {
    const opdock_rope_put_call call = opdock_rope_put_of(expected);
    struct path path = {
        call.rope, {call.rope.x, call.q_weight, call.eps, call.weight_offset}, .divisor = 1};
    if (param != OPDOCK_ROPE_PUT_OUT) {
        const bool is_k = param == OPDOCK_ROPE_PUT_K_TABLE;
        path.rope.x = path.norm.x = is_k ? call.k : call.v;
        path.rope.out = &expected->args[param];
        path.rope.heads = call.kv_heads;
        path.rope.features = path.rope.x->shape[2];
        path.rope.pairs = is_k ? call.rope.pairs : 0;
        path.norm.weight = is_k ? call.k_weight : NULL;
        path.ids = call.ids;
        path.divisor = is_k ? call.k_scale : call.v_scale;
    }
    return follow(expected, &path, got);
}
