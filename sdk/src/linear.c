/* Reads the arguments of linear, and of the ops that make its weights. */
#include "given.h"

#include <opdock/sdk/linear.h>

#include <inttypes.h>

static opdock_weight weight_with(int32_t ndim, const int64_t *shape, opdock_encoding encoding) {
    return (opdock_weight){.ndim = ndim,
                           .matrices = ndim > 2 ? shape[0] : 1,
                           .rows = shape[ndim - 2],
                           .depth = shape[ndim - 1],
                           .encoding = encoding};
}

opdock_weight opdock_packed_weight(const opdock_packed *packed) {
    opdock_weight weight = weight_with(packed->ndim, packed->shape, packed->encoding);
    weight.packed = true;
    return weight;
}

opdock_weight opdock_weight_of(const opdock_arg *arg) {
    const opdock_type none = OPDOCK_TYPE_COUNT;
    if (arg->value.tag == OPDOCK_TAG_PACKED)
        return opdock_packed_weight(arg->value.as.packed);
    return weight_with(
        arg->ndim, arg->shape,
        (opdock_encoding){arg->type, 8 * opdock_type_size(arg->type), 0, none, none, none, none});
}

int64_t opdock_weight_bytes(const opdock_weight *weight) {
    const opdock_encoding *encoding = &weight->encoding;
    const int64_t count = weight->matrices * weight->rows * weight->depth;
    const int64_t groups = encoding->group ? count / encoding->group : 0;
    return (count * encoding->bits + 7) / 8 +
           groups * (opdock_type_size(encoding->scale) + opdock_type_size(encoding->offset)) +
           count / OPDOCK_SUPER_GROUP *
               (opdock_type_size(encoding->super_scale) + opdock_type_size(encoding->super_offset));
}

opdock_status opdock_fail_bits(const opdock_job *job, int64_t index, int value) {
    const opdock_weight weight = opdock_weight_of(&job->args[OPDOCK_PACK_OUT]);
    return job->host->fail(OPDOCK_ERROR_VALUE,
                           "weight has %d in row %" PRId64 ", column %" PRId64
                           ", which does not fit %d %s bits",
                           value, index / weight.depth, index % weight.depth, weight.encoding.bits,
                           weight.encoding.value == OPDOCK_I8 ? "signed" : "unsigned");
}

opdock_linear_call opdock_linear_of(const opdock_job *job) {
    const opdock_arg *args = job->args;
    const opdock_weight weight = opdock_weight_of(&args[OPDOCK_LINEAR_WEIGHT]);
    opdock_linear_call call = {
        .x = &args[OPDOCK_LINEAR_X],
        .weight = &args[OPDOCK_LINEAR_WEIGHT],
        .out = &args[OPDOCK_LINEAR_OUT],
        .bias = if_given(&args[OPDOCK_LINEAR_BIAS]),
        .up = if_given(&args[OPDOCK_LINEAR_UP]),
        .residual = if_given(&args[OPDOCK_LINEAR_RESIDUAL]),
        .norm_weight = if_given(&args[OPDOCK_LINEAR_NORM_WEIGHT]),
        .ids = if_given(&args[OPDOCK_LINEAR_IDS]),
        .experts = weight.matrices,
        .tokens = 1,
        .depth = weight.depth,
        .rows = weight.rows,
        .activation = (opdock_activation)args[OPDOCK_LINEAR_ACTIVATION].value.as.i,
        .precision = (opdock_precision)args[OPDOCK_LINEAR_PRECISION].value.as.i,
        .gated = args[OPDOCK_LINEAR_GATED].value.as.i,
        .eps = args[OPDOCK_LINEAR_EPS].value.as.f,
        .weight_offset = args[OPDOCK_LINEAR_WEIGHT_OFFSET].value.as.f};
    call.width = call.gated ? call.rows / 2 : call.rows;
    call.constant = args[OPDOCK_LINEAR_CONSTANT].value.as.i ||
                    (weight.packed && (!call.up || call.up->value.tag == OPDOCK_TAG_PACKED));
    call.slots = call.ids ? call.ids->shape[1] : 1;
    call.x_has_slots = call.ids && call.x->ndim == 3;
    /* This can overflow only if x and out are both empty. */
    for (int32_t axis = 0; axis < call.x->ndim - 1 - call.x_has_slots; axis++)
        if (__builtin_mul_overflow(call.tokens, call.x->shape[axis], &call.tokens))
            call.tokens = 0;
    return call;
}

opdock_linear_qkv_call opdock_linear_qkv_of(const opdock_job *job) {
    const opdock_arg *args = job->args;
    const opdock_arg *x = &args[OPDOCK_LINEAR_QKV_X];
    const opdock_arg *q = &args[OPDOCK_LINEAR_QKV_Q_WEIGHT];
    const opdock_arg *k = &args[OPDOCK_LINEAR_QKV_K_WEIGHT];
    const opdock_arg *v = &args[OPDOCK_LINEAR_QKV_V_WEIGHT];
    const int64_t rows =
        opdock_weight_of(q).rows + opdock_weight_of(k).rows + opdock_weight_of(v).rows;
    return (opdock_linear_qkv_call){
        {q, k, v},
        {.x = x,
         .weight = q,
         .out = &args[OPDOCK_LINEAR_QKV_OUT],
         .bias = if_given(&args[OPDOCK_LINEAR_QKV_BIAS]),
         .norm_weight = if_given(&args[OPDOCK_LINEAR_QKV_NORM_WEIGHT]),
         .experts = 1,
         .slots = 1,
         .tokens = x->shape[0],
         .depth = x->shape[1],
         .rows = rows,
         .width = rows,
         .precision = (opdock_precision)args[OPDOCK_LINEAR_QKV_PRECISION].value.as.i,
         .constant = args[OPDOCK_LINEAR_QKV_CONSTANT].value.as.i ||
                     (opdock_weight_of(q).packed && opdock_weight_of(k).packed &&
                      opdock_weight_of(v).packed),
         .eps = args[OPDOCK_LINEAR_QKV_EPS].value.as.f,
         .weight_offset = args[OPDOCK_LINEAR_QKV_WEIGHT_OFFSET].value.as.f}};
}

int64_t opdock_row_offset(const opdock_arg *tensor, int64_t row) {
    int64_t offset = 0;
    for (int32_t axis = tensor->ndim - 2; axis >= 0 && row; row /= tensor->shape[axis--])
        offset += row % tensor->shape[axis] * tensor->strides[axis];
    return offset;
}

bool opdock_row_stride(const opdock_arg *tensor, int64_t *stride) {
    int64_t rows = 1;
    *stride = tensor->shape[tensor->ndim - 1];
    for (int32_t axis = tensor->ndim - 2; axis >= 0 && tensor->count; axis--) {
        if (tensor->shape[axis] == 1)
            continue;
        if (rows == 1)
            *stride = tensor->strides[axis];
        else if (tensor->strides[axis] != rows * *stride)
            return false;
        rows *= tensor->shape[axis];
    }
    return true;
}
