/* Sorts and fuses the axes of strided operands into a loop nest. */
#include <opdock/sdk/loop.h>

static opdock_axis axis_from_end(const opdock_arg *const *operands, int count, int32_t back) {
    opdock_axis axis = {.length = operands[0]->shape[operands[0]->ndim - back]};
    for (int i = 0; i < count; i++) {
        const opdock_arg *arg = operands[i];
        if (back <= arg->ndim && arg->shape[arg->ndim - back] > 1)
            axis.stride[i] = arg->strides[arg->ndim - back] * opdock_type_size(arg->type);
    }
    return axis;
}

static bool continues(const opdock_axis *inner, const opdock_axis *outer) {
    for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++)
        if ((uint64_t)outer->stride[i] != (uint64_t)inner->stride[i] * (uint64_t)inner->length)
            return false;
    return true;
}

void opdock_loop_plan(opdock_loop *loop, const opdock_arg *const *operands, int count) {
    const opdock_arg *out = operands[0];
    opdock_axis *axes = loop->axes;
    bool flat = true;
    loop->count = out->count;
    loop->ndim = 1;
    axes[0] = (opdock_axis){.length = out->count};
    for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++)
        loop->offset[i] = 0;
    for (int i = 0; i < count; i++) {
        flat &= opdock_is_flat(operands[i], out->count);
        if (operands[i]->count == out->count)
            axes[0].stride[i] = opdock_type_size(operands[i]->type);
    }
    if (flat || out->count <= 1)
        return;

    int32_t sorted = 0;
    for (int32_t back = 1; back <= out->ndim; back++) {
        opdock_axis axis = axis_from_end(operands, count, back);
        if (axis.length == 1)
            continue;
        bool downward = axis.stride[0] < 0;
        for (int i = 0; downward && i < count; i++) {
            loop->offset[i] += (axis.length - 1) * axis.stride[i];
            axis.stride[i] = -axis.stride[i];
        }
        int32_t at = sorted++;
        for (; at > 0 && axes[at - 1].stride[0] > axis.stride[0]; at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    for (int32_t next = 1; next < sorted; next++) {
        if (continues(&axes[loop->ndim - 1], &axes[next]))
            axes[loop->ndim - 1].length *= axes[next].length;
        else
            axes[loop->ndim++] = axes[next];
    }
}

void opdock_loop_plan_rows(opdock_loop *loop, const opdock_arg *const *tensors, int count) {
    const int64_t rows = tensors[0]->count / tensors[0]->shape[tensors[0]->ndim - 1];
    opdock_arg firsts[OPDOCK_LOOP_OPERANDS]; /* each row's first element */
    const opdock_arg *operands[OPDOCK_LOOP_OPERANDS] = {firsts};
    firsts[0] = *tensors[0];
    for (int i = 0; i < count; i++) {
        firsts[i] = *tensors[i];
        firsts[i].ndim = tensors[i]->count ? tensors[i]->ndim - 1 : 0;
        firsts[i].count = rows;
        firsts[i].dense = false;
        operands[i] = &firsts[i];
    }
    opdock_loop_plan(loop, operands, count);
}

char *opdock_element(const opdock_arg *tensor, const opdock_arg *frame, int64_t index) {
    int64_t offset = 0;
    for (int32_t back = 1; back <= tensor->ndim; back++) {
        int64_t length = frame->shape[frame->ndim - back];
        if (tensor->shape[tensor->ndim - back] > 1)
            offset += index % length * tensor->strides[tensor->ndim - back];
        index /= length;
    }
    return tensor->first + offset * opdock_type_size(tensor->type);
}
