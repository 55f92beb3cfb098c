#include "steps.h"

struct view view_of(const opdock_arg *tensor) {
    struct view view = {.tensor = *tensor->value.as.tensor};
    for (int32_t axis = 0; axis < tensor->ndim; axis++) {
        view.shape[axis] = tensor->shape[axis];
        view.strides[axis] = tensor->strides[axis];
    }
    return view;
}

opdock_status view_temporary(const opdock_job *job, struct view *view, opdock_type type,
                             int32_t ndim, const int64_t *shape) {
    uint64_t stride = 1;
    for (int32_t axis = ndim; axis--; stride *= (uint64_t)shape[axis]) {
        view->shape[axis] = shape[axis];
        view->strides[axis] = (int64_t)stride;
    }
    return job->host->temporary(job, type, ndim, view->shape, &view->tensor);
}

struct view view_slice(struct view view, int32_t axis, int64_t start, int64_t length) {
    view.tensor.byte_offset +=
        (uint64_t)start * (uint64_t)view.strides[axis] * (view.tensor.dtype.bits / 8U);
    view.shape[axis] = length;
    return view;
}

struct view view_at(struct view view, int32_t axis, int64_t index) {
    view = view_slice(view, axis, index, 1);
    for (view.tensor.ndim--; axis < view.tensor.ndim; axis++) {
        view.shape[axis] = view.shape[axis + 1];
        view.strides[axis] = view.strides[axis + 1];
    }
    return view;
}

struct view view_repeated(struct view view, int32_t axis, int64_t length) {
    for (int32_t to = view.tensor.ndim++; to > axis; to--) {
        view.shape[to] = view.shape[to - 1];
        view.strides[to] = view.strides[to - 1];
    }
    view.shape[axis] = length;
    view.strides[axis] = 0;
    return view;
}

struct view view_joined(struct view view, int32_t axis) {
    view.shape[axis + 1] *= view.shape[axis];
    return view_at(view, axis, 0);
}

opdock_value view_value(struct view *view) {
    view->tensor.shape = view->shape;
    view->tensor.strides = view->strides;
    return opdock_tensor_value(&view->tensor);
}
