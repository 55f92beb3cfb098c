/* linear with ids, by plain products and take. The host never reads an id.
 *
 * For few ids, take copies each one's matrix out of the stack. For many, every matrix multiplies
 * every row of x, and take picks the results that the ids name. Either way the last step is a take,
 * which gives zeros for an id out of range, whatever x and the other matrices hold. */
#include "steps.h"

#include "common/steps.h"

#include <opdock/sdk/integers.h>

#define VALUE(name) job->args[OPDOCK_LINEAR_##name].value

/* Indices are computed in f32, as no op adds integers. Twice this is still exact there. */
enum { MAX_INDEX = 1 << 23 };
enum { MAX_RESULTS = 1 << 26 }; /* that are held at once, which bounds the scratch */

/* Makes the f32 vector start + i * step. No op fills a tensor, so it begins as an id times 0. */
static opdock_status make_ramp(const opdock_job *job, const opdock_linear_call *call,
                               struct view *ramp, int64_t length, double start, double step) {
    TRY(TEMPORARY(ramp, OPDOCK_F32, most_of(length, 1)));
    const opdock_value first = VIEW(view_at(*ramp, 0, 0));
    TRY(CALL(COPY, VIEW(view_at(view_at(view_of(call->ids), 0, 0), 0, 0)), first));
    TRY(CALL(MUL, first, opdock_float_value(0), first));
    TRY(CALL(ADD, first, opdock_float_value(start), first));
    for (int64_t done = 1; done < length; done *= 2) {
        const int64_t more = least_of(done, length - done);
        TRY(CALL(ADD, VIEW(view_slice(*ramp, 0, 0, more)), opdock_float_value((double)done * step),
                 VIEW(view_slice(*ramp, 0, done, more))));
    }
    ramp->shape[0] = length;
    return OPDOCK_OK;
}

opdock_status mask_of_ids(const opdock_job *job, const opdock_linear_call *call,
                          struct view *mask) {
    struct view one;
    TRY(make_ramp(job, call, &one, 1, 1, 0));
    TRY(TEMPORARY(mask, call->x->type, call->tokens, call->slots, 1));
    return CALL(TAKE, VIEW(view_repeated(one, 0, call->experts)), VALUE(IDS), absent,
                view_value(mask));
}

static opdock_status multiply(const opdock_job *job, struct view x, struct view weight,
                              opdock_value constant, struct view out) {
    const opdock_value args[] = {[OPDOCK_LINEAR_X] = view_value(&x),
                                 [OPDOCK_LINEAR_WEIGHT] = view_value(&weight),
                                 [OPDOCK_LINEAR_PRECISION] = VALUE(PRECISION),
                                 [OPDOCK_LINEAR_CONSTANT] = constant,
                                 [OPDOCK_LINEAR_OUT] = view_value(&out)};
    return job->host->call(job, LINEAR, args, OPDOCK_LINEAR_OUT + 1);
}

static opdock_status copy_each_matrix(const opdock_job *job, const opdock_linear_call *call) {
    struct view matrix;
    struct view y;
    TRY(TEMPORARY(&matrix, call->weight->type, call->rows, call->depth));
    TRY(TEMPORARY(&y, call->x->type, call->rows));
    for (int64_t i = 0; i < call->ids->count; i++) {
        const int64_t token = i / call->slots;
        const int64_t slot = i % call->slots;
        const struct view x = view_at(view_of(call->x), 0, token);
        const opdock_value id = VIEW(view_at(view_at(view_of(call->ids), 0, token), 0, slot));
        TRY(CALL(TAKE, VALUE(WEIGHT), id, absent, view_value(&matrix)));
        TRY(multiply(job, call->x_has_slots ? view_at(x, 0, slot) : x, matrix, absent, y));
        TRY(CALL(TAKE, VIEW(view_repeated(y, 0, call->experts)), id, absent,
                 VIEW(view_at(view_at(view_of(call->out), 0, token), 0, slot))));
    }
    return OPDOCK_OK;
}

/* The temporaries for a chunk of tokens. A result's index in `y` is the sum of its matrix's start
 * and its row. Every start has MAX_INDEX added and every row has it taken away, so that the 0 which
 * take gives for an id out of range leads to a negative index. */
struct chunk {
    struct view y;             /* [experts, tokens, slots of x, N] */
    struct view starts, rows;  /* f32: [experts], and [tokens, slots of x] */
    struct view sums, indices; /* [tokens, slots], in f32 and in i32 */
};

static opdock_status multiply_chunk(const opdock_job *job, const opdock_linear_call *call,
                                    const struct chunk *chunk, int64_t first, int64_t count) {
    const struct view x = view_slice(view_of(call->x), 0, first, count);
    const opdock_value sums = VIEW(view_slice(chunk->sums, 0, 0, count));
    const opdock_value indices = VIEW(view_slice(chunk->indices, 0, 0, count));
    for (int64_t expert = 0; expert < call->experts; expert++) {
        const struct view y = view_slice(view_at(chunk->y, 0, expert), 0, 0, count);
        TRY(multiply(job, x, view_at(view_of(call->weight), 0, expert), VALUE(CONSTANT),
                     call->x_has_slots ? y : view_at(y, 1, 0)));
    }
    TRY(CALL(TAKE, VIEW(chunk->starts), VIEW(view_slice(view_of(call->ids), 0, first, count)),
             absent, sums));
    TRY(CALL(ADD, sums, VIEW(view_slice(chunk->rows, 0, 0, count)), sums));
    TRY(CALL(COPY, sums, indices));
    return CALL(TAKE, VIEW(view_joined(view_joined(chunk->y, 0), 0)), indices, absent,
                VIEW(view_slice(view_of(call->out), 0, first, count)));
}

static opdock_status multiply_by_all(const opdock_job *job, const opdock_linear_call *call) {
    const int64_t slots = call->x_has_slots ? call->slots : 1;
    const int64_t most_rows =
        least_of(MAX_INDEX, MAX_RESULTS / call->rows) / most_of(call->experts, 1);
    const int64_t tokens = least_of(most_of(most_rows / slots, 1), call->tokens);
    if ((double)call->experts * (double)slots > MAX_INDEX)
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "the stack is too tall for the steps");
    struct chunk chunk;
    TRY(TEMPORARY(&chunk.y, call->x->type, call->experts, tokens, slots, call->rows));
    TRY(TEMPORARY(&chunk.sums, OPDOCK_F32, tokens, call->slots));
    TRY(TEMPORARY(&chunk.indices, OPDOCK_I32, tokens, call->slots));
    TRY(make_ramp(job, call, &chunk.starts, call->experts, MAX_INDEX, (double)(tokens * slots)));
    TRY(make_ramp(job, call, &chunk.rows, tokens * slots, -MAX_INDEX, 1));
    chunk.rows = view_repeated(view_slice(chunk.rows, 0, 0, slots), 0, tokens);
    chunk.rows.strides[0] = slots;
    for (int64_t first = 0; first < call->tokens; first += tokens)
        TRY(multiply_chunk(job, call, &chunk, first, least_of(tokens, call->tokens - first)));
    return OPDOCK_OK;
}

/* A matrix that is copied moves three times. */
opdock_status multiply_by_ids(const opdock_job *job, const opdock_linear_call *call) {
    return call->ids->count <= call->experts / 3 ? copy_each_matrix(job, call)
                                                 : multiply_by_all(job, call);
}
