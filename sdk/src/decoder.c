/* Reads the arguments of the norms, softmax, rope, rope_put, sample and moe. */
#include "given.h"

#include <opdock/sdk/experts.h>
#include <opdock/sdk/norm.h>
#include <opdock/sdk/rope.h>
#include <opdock/sdk/sample.h>

opdock_norm_call opdock_norm_of(const opdock_job *job, opdock_norm_op op) {
    const opdock_arg *args = job->args;
    opdock_norm_call call = {.op = op, .x = args, .width = args->shape[args->ndim - 1]};
    call.rows = args->count ? args->count / call.width : 0;
    if (op == OPDOCK_RMSNORM) {
        call.out = &args[OPDOCK_RMSNORM_OUT];
        call.weight = if_given(&args[OPDOCK_RMSNORM_WEIGHT]);
        call.eps = args[OPDOCK_RMSNORM_EPS].value.as.f;
        call.weight_offset = args[OPDOCK_RMSNORM_WEIGHT_OFFSET].value.as.f;
    } else if (op == OPDOCK_ADD_RMSNORM) {
        call.out = &args[OPDOCK_ADD_RMSNORM_OUT];
        call.weight = if_given(&args[OPDOCK_ADD_RMSNORM_WEIGHT]);
        call.residual = &args[OPDOCK_ADD_RMSNORM_RESIDUAL];
        call.r = &args[OPDOCK_ADD_RMSNORM_R];
        call.eps = args[OPDOCK_ADD_RMSNORM_EPS].value.as.f;
        call.weight_offset = args[OPDOCK_ADD_RMSNORM_WEIGHT_OFFSET].value.as.f;
    } else {
        call.out = &args[OPDOCK_LAYERNORM_OUT];
        call.weight = if_given(&args[OPDOCK_LAYERNORM_WEIGHT]);
        call.bias = if_given(&args[OPDOCK_LAYERNORM_BIAS]);
        call.eps = args[OPDOCK_LAYERNORM_EPS].value.as.f;
    }
    return call;
}

/* A 0-d tensor becomes one row of one element. */
static opdock_arg with_axis_last(const opdock_arg *tensor, int32_t axis, int64_t *shape,
                                 int64_t *strides) {
    opdock_arg view = *tensor;
    shape[0] = strides[0] = 1;
    for (int32_t to = 0; to < tensor->ndim; to++) {
        const int32_t from = to == tensor->ndim - 1 ? axis : to + (to >= axis);
        shape[to] = tensor->shape[from];
        strides[to] = tensor->strides[from];
    }
    view.shape = shape;
    view.strides = strides;
    view.ndim = tensor->ndim ? tensor->ndim : 1;
    view.dense = tensor->dense && axis >= tensor->ndim - 1;
    return view;
}

void opdock_plan_softmax(opdock_softmax_call *call, const opdock_job *job) {
    const opdock_arg *x = &job->args[OPDOCK_SOFTMAX_X];
    const int32_t given = (int32_t)job->args[OPDOCK_SOFTMAX_AXIS].value.as.i;
    const int32_t axis = given < 0 ? given + x->ndim : given;
    call->out =
        with_axis_last(&job->args[OPDOCK_SOFTMAX_OUT], axis, call->shape, call->out_strides);
    call->x = with_axis_last(x, axis, call->shape, call->x_strides);
    call->length = call->shape[call->x.ndim - 1];
    call->rows = x->count ? x->count / call->length : 0;
}

static opdock_rope_call with_sizes(opdock_rope_call call) {
    call.tokens = call.x->shape[0];
    call.heads = call.x->shape[1];
    call.features = call.x->shape[2];
    call.pairs = call.frequencies->count;
    return call;
}

opdock_rope_call opdock_rope_of(const opdock_job *job) {
    const opdock_arg *args = job->args;
    return with_sizes((opdock_rope_call){.x = &args[OPDOCK_ROPE_X],
                                         .out = &args[OPDOCK_ROPE_OUT],
                                         .positions = &args[OPDOCK_ROPE_POSITIONS],
                                         .frequencies = &args[OPDOCK_ROPE_FREQUENCIES],
                                         .interleaved = args[OPDOCK_ROPE_INTERLEAVED].value.as.i,
                                         .scale = args[OPDOCK_ROPE_SCALE].value.as.f});
}

opdock_rope_put_call opdock_rope_put_of(const opdock_job *job) {
    const opdock_arg *args = job->args;
    const opdock_rope_call rope = {.x = &args[OPDOCK_ROPE_PUT_Q],
                                   .out = &args[OPDOCK_ROPE_PUT_OUT],
                                   .positions = &args[OPDOCK_ROPE_PUT_POSITIONS],
                                   .frequencies = &args[OPDOCK_ROPE_PUT_FREQUENCIES],
                                   .interleaved = args[OPDOCK_ROPE_PUT_INTERLEAVED].value.as.i,
                                   .scale = args[OPDOCK_ROPE_PUT_SCALE].value.as.f};
    return (opdock_rope_put_call){.rope = with_sizes(rope),
                                  .k = &args[OPDOCK_ROPE_PUT_K],
                                  .v = &args[OPDOCK_ROPE_PUT_V],
                                  .k_table = &args[OPDOCK_ROPE_PUT_K_TABLE],
                                  .v_table = &args[OPDOCK_ROPE_PUT_V_TABLE],
                                  .ids = &args[OPDOCK_ROPE_PUT_IDS],
                                  .q_weight = if_given(&args[OPDOCK_ROPE_PUT_Q_WEIGHT]),
                                  .k_weight = if_given(&args[OPDOCK_ROPE_PUT_K_WEIGHT]),
                                  .kv_heads = args[OPDOCK_ROPE_PUT_K].shape[1],
                                  .v_features = args[OPDOCK_ROPE_PUT_V].shape[2],
                                  .slots = args[OPDOCK_ROPE_PUT_K_TABLE].shape[0],
                                  .eps = args[OPDOCK_ROPE_PUT_EPS].value.as.f,
                                  .weight_offset = args[OPDOCK_ROPE_PUT_WEIGHT_OFFSET].value.as.f,
                                  .k_scale = args[OPDOCK_ROPE_PUT_K_SCALE].value.as.f,
                                  .v_scale = args[OPDOCK_ROPE_PUT_V_SCALE].value.as.f};
}

static const opdock_arg *if_tensor(const opdock_arg *arg) {
    return arg->value.tag == OPDOCK_TAG_TENSOR ? arg : NULL;
}

static float number_of(const opdock_arg *arg) {
    const opdock_value value = arg->value;
    return value.tag == OPDOCK_TAG_FLOAT ? (float)value.as.f
           : value.tag == OPDOCK_TAG_INT ? (float)value.as.i
                                         : 0;
}

opdock_sample_call opdock_sample_of(const opdock_job *job) {
    const opdock_arg *args = job->args;
    const opdock_value top_k = args[OPDOCK_SAMPLE_TOP_K].value;
    const int64_t length = args[OPDOCK_SAMPLE_LOGITS].shape[1];
    const bool limits = top_k.tag == OPDOCK_TAG_INT && top_k.as.i > 0 && top_k.as.i < length;
    return (opdock_sample_call){.logits = &args[OPDOCK_SAMPLE_LOGITS],
                                .uniform = &args[OPDOCK_SAMPLE_UNIFORM],
                                .out = &args[OPDOCK_SAMPLE_OUT],
                                .rows = args[OPDOCK_SAMPLE_LOGITS].shape[0],
                                .length = (int32_t)length,
                                .temperatures = if_tensor(&args[OPDOCK_SAMPLE_TEMPERATURE]),
                                .top_ps = if_tensor(&args[OPDOCK_SAMPLE_TOP_P]),
                                .min_ps = if_tensor(&args[OPDOCK_SAMPLE_MIN_P]),
                                .top_ks = if_tensor(&args[OPDOCK_SAMPLE_TOP_K]),
                                .temperature = number_of(&args[OPDOCK_SAMPLE_TEMPERATURE]),
                                .top_p = number_of(&args[OPDOCK_SAMPLE_TOP_P]),
                                .min_p = number_of(&args[OPDOCK_SAMPLE_MIN_P]),
                                .top_k = (int32_t)(limits ? top_k.as.i : length)};
}

opdock_moe_call opdock_moe_of(const opdock_job *job) {
    const opdock_arg *args = job->args;
    const opdock_weight down = opdock_weight_of(&args[OPDOCK_MOE_DOWN]);
    return (opdock_moe_call){.x = &args[OPDOCK_MOE_X],
                             .out = &args[OPDOCK_MOE_OUT],
                             .weights = &args[OPDOCK_MOE_WEIGHTS],
                             .ids = &args[OPDOCK_MOE_IDS],
                             .gate_up = &args[OPDOCK_MOE_GATE_UP],
                             .up = if_given(&args[OPDOCK_MOE_UP]),
                             .down = &args[OPDOCK_MOE_DOWN],
                             .tokens = args[OPDOCK_MOE_IDS].shape[0],
                             .slots = args[OPDOCK_MOE_IDS].shape[1],
                             .experts = down.matrices,
                             .hidden = down.rows,
                             .inner = down.depth,
                             .activation =
                                 (opdock_activation)args[OPDOCK_MOE_ACTIVATION].value.as.i,
                             .precision = (opdock_precision)args[OPDOCK_MOE_PRECISION].value.as.i};
}
