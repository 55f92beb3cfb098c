/* linear by simpler ops.
 *
 * Each call takes off one layer, and hands the rest to linear again: the norm, the activation and
 * its gate, the residual, the bias, and last the weight's packing or dtype. So an implementation
 * that fuses only the inner layers still gets them together, and the least that a device needs is a
 * product of two tensors of one dtype. steps_ids.c takes off the ids. */
#include "steps.h"

#include "common/steps.h"

const char *const linear_calls[] = {
    [LINEAR] = "linear", [RMSNORM] = "rmsnorm", [ACTIVATE] = "activate",
    [ADD] = "add",       [MUL] = "mul",         [COPY] = "copy",
    [UNPACK] = "unpack", [TAKE] = "take",       NULL};

#define VALUE(name) job->args[OPDOCK_LINEAR_##name].value

/* The arguments of the inner linear. */
struct inner {
    opdock_value args[OPDOCK_LINEAR_OUT + 1];
};

static opdock_status call_inner(const opdock_job *job, const struct inner *inner) {
    return job->host->call(job, LINEAR, inner->args, OPDOCK_LINEAR_OUT + 1);
}

struct temporary {
    opdock_shape shape;
    opdock_tensor tensor;
    opdock_value value;
};

static opdock_status make(const opdock_job *job, struct temporary *made) {
    const opdock_shape *shape = &made->shape;
    made->value = opdock_tensor_value(&made->tensor);
    return job->host->temporary(job, shape->type, shape->ndim, shape->shape, &made->tensor);
}

/* Like the tensor, but of `type` and with `length` along the last axis. */
static opdock_status make_like(const opdock_job *job, const opdock_arg *tensor, opdock_type type,
                               int64_t length, struct temporary *made) {
    shape_like(&made->shape, tensor);
    made->shape.type = type;
    made->shape.shape[tensor->ndim - 1] = length;
    return make(job, made);
}

static opdock_status normalise_first(const opdock_job *job, const opdock_linear_call *call,
                                     struct inner *inner) {
    struct temporary x;
    TRY(make_like(job, call->x, call->x->type, call->depth, &x));
    TRY(CALL(RMSNORM, VALUE(X), VALUE(NORM_WEIGHT), VALUE(EPS), VALUE(WEIGHT_OFFSET), x.value));
    inner->args[OPDOCK_LINEAR_X] = x.value;
    inner->args[OPDOCK_LINEAR_NORM_WEIGHT] = inner->args[OPDOCK_LINEAR_WEIGHT_OFFSET] = absent;
    return call_inner(job, inner);
}

/* The residual comes off with the activation, since `out` may be it. */
static opdock_status activate_after(const opdock_job *job, const opdock_linear_call *call,
                                    struct inner *inner) {
    struct temporary y;
    struct temporary second;
    struct view mask;
    opdock_value times = absent;
    int64_t strides[OPDOCK_MAX_RANK];
    TRY(make_like(job, call->out, call->x->type, call->rows, &y));
    inner->args[OPDOCK_LINEAR_ACTIVATION] = inner->args[OPDOCK_LINEAR_GATED] = absent;
    inner->args[OPDOCK_LINEAR_UP] = inner->args[OPDOCK_LINEAR_RESIDUAL] = absent;
    inner->args[OPDOCK_LINEAR_OUT] = y.value;
    TRY(call_inner(job, inner));
    if (call->up) {
        TRY(make_like(job, call->out, call->x->type, call->rows, &second));
        inner->args[OPDOCK_LINEAR_WEIGHT] = VALUE(UP);
        inner->args[OPDOCK_LINEAR_BIAS] = absent;
        times = inner->args[OPDOCK_LINEAR_OUT] = second.value;
        TRY(call_inner(job, inner));
    } else if (call->gated) {
        uint64_t stride = 1;
        for (int32_t axis = y.shape.ndim - 1; axis >= 0; stride *= (uint64_t)y.shape.shape[axis--])
            strides[axis] = (int64_t)stride;
        y.tensor.shape = call->out->shape;
        y.tensor.strides = strides;
        second.tensor = y.tensor;
        second.tensor.byte_offset += (uint64_t)(call->width * opdock_type_size(call->x->type));
        times = opdock_tensor_value(&second.tensor);
    } else if (call->ids && call->activation == OPDOCK_ACTIVATION_SIGMOID) {
        TRY(mask_of_ids(job, call, &mask)); /* the other activations keep a row of zeros */
        times = view_value(&mask);
    }
    TRY(CALL(ACTIVATE, y.value, VALUE(ACTIVATION), times, call->residual ? y.value : VALUE(OUT)));
    return call->residual ? CALL(ADD, y.value, VALUE(RESIDUAL), VALUE(OUT)) : OPDOCK_OK;
}

/* Adds the residual or the bias. A bias of a wider dtype than x needs a sum of that dtype. */
static opdock_status add_after(const opdock_job *job, const opdock_linear_call *call,
                               struct inner *inner, uint32_t position) {
    const opdock_arg *term = &job->args[position];
    const opdock_type sum_type = opdock_promote_floats(call->x->type, term->type);
    struct temporary y;
    TRY(make_like(job, call->out, call->x->type, call->rows, &y));
    inner->args[position] = absent;
    inner->args[OPDOCK_LINEAR_OUT] = y.value;
    TRY(call_inner(job, inner));
    struct temporary biases = {.value = term->value};
    if (call->ids && position == OPDOCK_LINEAR_BIAS) {
        TRY(make_like(job, call->out, term->type, call->rows, &biases));
        TRY(CALL(TAKE, term->value, VALUE(IDS), absent, biases.value));
    }
    if (sum_type == call->x->type)
        return CALL(ADD, y.value, biases.value, VALUE(OUT));
    struct temporary sum;
    TRY(make_like(job, call->out, sum_type, call->rows, &sum));
    TRY(CALL(ADD, y.value, biases.value, sum.value));
    return CALL(COPY, sum.value, VALUE(OUT));
}

/* Quantised weights take the dtype of x. Floats meet x in a dtype that holds both. */
static opdock_status convert_first(const opdock_job *job, const opdock_linear_call *call,
                                   struct inner *inner) {
    const opdock_weight weight = opdock_weight_of(call->weight);
    const opdock_type own = weight.encoding.value;
    const opdock_type type =
        opdock_is_float(own) ? opdock_promote_floats(call->x->type, own) : call->x->type;
    struct temporary converted = {.shape = {type, 2, {call->rows, call->depth}}};
    if (call->ids)
        converted.shape = (opdock_shape){type, 3, {call->experts, call->rows, call->depth}};
    if (weight.packed || own != type) {
        TRY(make(job, &converted));
        TRY(weight.packed ? CALL(UNPACK, VALUE(WEIGHT), absent, converted.value)
                          : CALL(COPY, VALUE(WEIGHT), converted.value));
        inner->args[OPDOCK_LINEAR_WEIGHT] = converted.value;
        inner->args[OPDOCK_LINEAR_CONSTANT] = absent;
    } else if (type == call->x->type) {
        return job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "a plain product has no steps");
    }
    if (type == call->x->type)
        return call_inner(job, inner);
    struct temporary x;
    struct temporary y;
    TRY(make_like(job, call->x, type, call->depth, &x));
    TRY(make_like(job, call->out, type, call->rows, &y));
    TRY(CALL(COPY, VALUE(X), x.value));
    inner->args[OPDOCK_LINEAR_X] = x.value;
    inner->args[OPDOCK_LINEAR_OUT] = y.value;
    TRY(call_inner(job, inner));
    return CALL(COPY, y.value, VALUE(OUT));
}

opdock_status linear_steps(const opdock_job *job) {
    const opdock_linear_call call = opdock_linear_of(job);
    struct inner inner;
    for (uint32_t i = 0; i <= OPDOCK_LINEAR_OUT; i++)
        inner.args[i] = job->args[i].value;
    if (call.ids && !call.out->count)
        return OPDOCK_OK;
    if (call.norm_weight)
        return normalise_first(job, &call, &inner);
    if (call.activation != OPDOCK_ACTIVATION_NONE || call.gated || call.up)
        return activate_after(job, &call, &inner);
    if (call.residual || call.bias)
        return add_after(job, &call, &inner,
                         call.residual ? OPDOCK_LINEAR_RESIDUAL : OPDOCK_LINEAR_BIAS);
    if (call.ids && opdock_is_tensor(call.weight))
        return multiply_by_ids(job, &call);
    return convert_first(job, &call, &inner);
}
