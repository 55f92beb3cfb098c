#include "row_loop.h"

void row_loop_plan(struct row_loop *plan, const opdock_arg *const *operands, int count) {
    struct row_batch *batch = &plan->batch;
    opdock_loop_plan_rows(&plan->loop, operands, count);
    *batch = (struct row_batch){.rows = 1, .ndim = (int32_t)least_of(plan->loop.ndim, BATCH_AXES)};
    for (int i = 0; i < count; i++) {
        batch->first[i] = operands[i]->first + plan->loop.offset[i];
        batch->column_strides[i] = vector_stride(operands[i]);
    }
    for (int32_t axis = 0; axis < batch->ndim; axis++) {
        batch->axes[axis] = plan->loop.axes[axis];
        batch->rows *= batch->axes[axis].length;
    }
    plan->batches = plan->loop.count / batch->rows;
}

struct row_batch row_loop_batch(const struct row_loop *plan, int64_t index) {
    struct row_batch batch = plan->batch;
    for (const opdock_axis *axis = plan->loop.axes + BATCH_AXES; index; index /= axis++->length)
        for (int i = 0; i < OPDOCK_LOOP_OPERANDS; i++)
            if (axis->stride[i])
                batch.first[i] += index % axis->length * axis->stride[i];
    return batch;
}

bool row_loop_is_aligned(const struct row_loop *plan, int operand, opdock_type type) {
    uint64_t offsets = (uintptr_t)plan->batch.first[operand];
    for (int32_t axis = 0; axis < plan->loop.ndim && plan->loop.count > 1; axis++)
        offsets |= (uint64_t)plan->loop.axes[axis].stride[operand];
    return plan->batch.column_strides[operand] == opdock_type_size(type) && offsets % 16 == 0;
}
