/* moe by two calls of linear with ids, and a sum.
 *
 * The weights multiply what lies between the two. The second gives zeros for an id out of range, so
 * that id adds nothing even if its weight is NaN. */
#include "common/steps.h"
#include "experts.h"

enum { LINEAR, ADD, MUL, COPY };
const char *const experts_calls[] = {
    [LINEAR] = "linear", [ADD] = "add", [MUL] = "mul", [COPY] = "copy", NULL};

#define VALUE(name) job->args[OPDOCK_MOE_##name].value
#define CALL_LINEAR(...)                                                                           \
    job->host->call(job, LINEAR, (const opdock_value[OPDOCK_LINEAR_OUT + 1]){__VA_ARGS__},         \
                    OPDOCK_LINEAR_OUT + 1)

static opdock_status weigh(const opdock_job *job, const opdock_moe_call *call, struct view inner) {
    const opdock_value weights = VIEW(view_repeated(view_of(call->weights), 2, 1));
    const opdock_type type = opdock_promote_floats(call->x->type, call->weights->type);
    if (type == call->x->type)
        return CALL(MUL, view_value(&inner), weights, view_value(&inner));
    struct view wide;
    TRY(TEMPORARY(&wide, type, call->tokens, call->slots, call->inner));
    TRY(CALL(MUL, view_value(&inner), weights, view_value(&wide)));
    return CALL(COPY, view_value(&wide), view_value(&inner));
}

static opdock_status sum_slots(const opdock_job *job, const opdock_moe_call *call, struct view y) {
    struct view sum = view_of(call->out);
    if (opdock_is_half(call->x->type))
        TRY(TEMPORARY(&sum, OPDOCK_F32, call->tokens, call->hidden));
    TRY(CALL(COPY, VIEW(view_at(y, 1, 0)), view_value(&sum)));
    for (int64_t slot = 1; slot < call->slots; slot++)
        TRY(CALL(ADD, view_value(&sum), VIEW(view_at(y, 1, slot)), view_value(&sum)));
    return opdock_is_half(call->x->type) ? CALL(COPY, view_value(&sum), VALUE(OUT)) : OPDOCK_OK;
}

/* A product of rows that have no elements is 0. */
static opdock_status write_zeros(const opdock_job *job, const opdock_moe_call *call) {
    const struct view x = view_slice(view_of(call->x), 1, 0, 0);
    return CALL_LINEAR([OPDOCK_LINEAR_X] = VIEW(x),
                       [OPDOCK_LINEAR_WEIGHT] =
                           VIEW(view_repeated(view_at(x, 0, 0), 0, call->hidden)),
                       [OPDOCK_LINEAR_OUT] = VALUE(OUT));
}

opdock_status experts_steps(const opdock_job *job) {
    const opdock_moe_call call = opdock_moe_of(job);
    struct view inner;
    struct view y;
    if (!call.out->count || !call.slots)
        return call.out->count ? write_zeros(job, &call) : OPDOCK_OK;
    TRY(TEMPORARY(&inner, call.x->type, call.tokens, call.slots, call.inner));
    TRY(TEMPORARY(&y, call.x->type, call.tokens, call.slots, call.hidden));
    TRY(CALL_LINEAR([OPDOCK_LINEAR_X] = VALUE(X), [OPDOCK_LINEAR_WEIGHT] = VALUE(GATE_UP),
                    [OPDOCK_LINEAR_ACTIVATION] = VALUE(ACTIVATION),
                    [OPDOCK_LINEAR_GATED] = opdock_bool_value(!call.up),
                    [OPDOCK_LINEAR_UP] = VALUE(UP), [OPDOCK_LINEAR_IDS] = VALUE(IDS),
                    [OPDOCK_LINEAR_PRECISION] = VALUE(PRECISION),
                    [OPDOCK_LINEAR_OUT] = view_value(&inner)));
    TRY(weigh(job, &call, inner));
    TRY(CALL_LINEAR([OPDOCK_LINEAR_X] = view_value(&inner), [OPDOCK_LINEAR_WEIGHT] = VALUE(DOWN),
                    [OPDOCK_LINEAR_IDS] = VALUE(IDS), [OPDOCK_LINEAR_PRECISION] = VALUE(PRECISION),
                    [OPDOCK_LINEAR_OUT] = view_value(&y)));
    return sum_slots(job, &call, y);
}
