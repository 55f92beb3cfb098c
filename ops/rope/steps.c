/* rope_put by rmsnorm, rope and put. */
#include "common/steps.h"
#include "rope.h"

enum { RMSNORM, ROPE, PUT };
const char *const rope_put_calls[] = {[RMSNORM] = "rmsnorm", [ROPE] = "rope", [PUT] = "put", NULL};

#define VALUE(name) job->args[OPDOCK_ROPE_PUT_##name].value

static opdock_status turn(const opdock_job *job, opdock_value x, const opdock_arg *weight,
                          opdock_value out) {
    if (weight)
        TRY(CALL(RMSNORM, x, weight->value, VALUE(EPS), VALUE(WEIGHT_OFFSET), out));
    return CALL(ROPE, weight ? out : x, VALUE(POSITIONS), VALUE(FREQUENCIES), VALUE(INTERLEAVED),
                VALUE(SCALE), out);
}

opdock_status rope_put_steps(const opdock_job *job) {
    const opdock_rope_put_call call = opdock_rope_put_of(job);
    struct view k;
    TRY(view_temporary(job, &k, call.k->type, call.k->ndim, call.k->shape));
    TRY(turn(job, VALUE(Q), call.q_weight, VALUE(OUT)));
    TRY(turn(job, VALUE(K), call.k_weight, view_value(&k)));
    TRY(CALL(PUT, VALUE(K_TABLE), VALUE(IDS), view_value(&k), VALUE(K_SCALE)));
    return CALL(PUT, VALUE(V_TABLE), VALUE(IDS), VALUE(V), VALUE(V_SCALE));
}
