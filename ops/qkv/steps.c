/* linear_qkv by simpler ops. The norm comes off first, so a kernel that does not fuse it still gets
 * the three products together. */
#include "common/steps.h"
#include "qkv.h"

enum { LINEAR_QKV, RMSNORM, LINEAR };
const char *const qkv_calls[] = {
    [LINEAR_QKV] = "linear_qkv", [RMSNORM] = "rmsnorm", [LINEAR] = "linear", NULL};

#define VALUE(name) job->args[OPDOCK_LINEAR_QKV_##name].value

static opdock_status normalise_first(const opdock_job *job, const opdock_linear_call *call) {
    struct view x;
    TRY(TEMPORARY(&x, call->x->type, call->tokens, call->depth));
    TRY(CALL(RMSNORM, VALUE(X), VALUE(NORM_WEIGHT), VALUE(EPS), VALUE(WEIGHT_OFFSET),
             view_value(&x)));
    return CALL(LINEAR_QKV, view_value(&x), VALUE(Q_WEIGHT), VALUE(K_WEIGHT), VALUE(V_WEIGHT),
                VALUE(BIAS), absent, absent, absent, VALUE(PRECISION), VALUE(CONSTANT), VALUE(OUT));
}

opdock_status qkv_steps(const opdock_job *job) {
    const opdock_linear_qkv_call call = opdock_linear_qkv_of(job);
    const opdock_arg *bias = call.joined.bias;
    if (call.joined.norm_weight)
        return normalise_first(job, &call.joined);
    int64_t start = 0;
    for (int i = 0; i < 3; i++) {
        const int64_t rows = opdock_weight_of(call.weights[i]).rows;
        const opdock_value args[OPDOCK_LINEAR_OUT + 1] = {
            [OPDOCK_LINEAR_X] = VALUE(X),
            [OPDOCK_LINEAR_WEIGHT] = call.weights[i]->value,
            [OPDOCK_LINEAR_BIAS] = bias ? VIEW(view_slice(view_of(bias), 0, start, rows)) : absent,
            [OPDOCK_LINEAR_PRECISION] = VALUE(PRECISION),
            [OPDOCK_LINEAR_CONSTANT] = VALUE(CONSTANT),
            [OPDOCK_LINEAR_OUT] = VIEW(view_slice(view_of(call.joined.out), 1, start, rows))};
        TRY(job->host->call(job, LINEAR, args, OPDOCK_LINEAR_OUT + 1));
        start += rows;
    }
    return OPDOCK_OK;
}
