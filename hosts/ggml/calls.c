/* Turns operands into a call, which is queried, run at once, or kept as a step. */
#include "plan.h"

enum { MOST_WEIGHTS = 3 }; /* of one call */

/* The weights of a probe are described in `unwritten`. Returns NULL for an invalid operand. */
static struct step *step_of(const struct device *device, const opdock_op *op,
                            const struct operand *operands, opdock_packed *unwritten) {
    size_t tensors = 0;
    for (int i = 0; i < OPDOCK_MAX_PARAMS; i++) {
        if (operands[i].invalid)
            return NULL;
        tensors += operands[i].value.tag == OPDOCK_TAG_TENSOR;
    }
    struct step *step = calloc(1, sizeof *step + tensors * sizeof *step->tensors);
    if (!step)
        return NULL;
    step->op = op;
    struct described *described = step->tensors;
    for (uint32_t i = 0; i < OPDOCK_MAX_PARAMS; i++) {
        const struct operand *operand = &operands[i];
        step->args[i] = operand->value;
        step->count = operand->value.tag == OPDOCK_TAG_ABSENT ? step->count : i + 1;
        if (operand->weight) {
            if (!weight_describe(device, operand->weight, unwritten)) {
                free(step);
                return NULL;
            }
            step->args[i].as.packed = unwritten++;
        } else if (operand->value.tag == OPDOCK_TAG_TENSOR) {
            memcpy(described->shape, operand->shape, sizeof operand->shape);
            memcpy(described->strides, operand->strides, sizeof operand->strides);
            described->tensor = (opdock_tensor){.data = operand->memory,
                                                .device = device->info->place,
                                                .ndim = operand->rank,
                                                .dtype = opdock_dtype_of(operand->type),
                                                .shape = described->shape,
                                                .strides = described->strides,
                                                .byte_offset = operand->offset};
            step->args[i].as.tensor = &described++->tensor;
        }
    }
    return step;
}

static opdock_status query_step(const struct device *device, const struct step *step,
                                const opdock_scope *scope, opdock_plan *plan) {
    const opdock_options options = {.size = sizeof options, .scope = scope};
    return step ? ops.api->query(device->handle, step->op, step->args, step->count, &options, plan)
                : OPDOCK_ERROR_UNSUPPORTED;
}

opdock_status query(const struct device *device, const opdock_op *op,
                    const struct operand *operands, const opdock_scope *scope, opdock_plan *plan) {
    opdock_packed unwritten[MOST_WEIGHTS];
    struct step *step = step_of(device, op, operands, unwritten);
    const opdock_status status = query_step(device, step, scope, plan);
    free(step);
    return status;
}

opdock_status call_now(const struct device *device, const opdock_op *op,
                       const struct operand *operands) {
    struct step *step = step_of(device, op, operands, NULL);
    const opdock_status status =
        step ? ops.api->call(device->handle, op, step->args, step->count, NULL)
             : OPDOCK_ERROR_MEMORY;
    free(step);
    return status == OPDOCK_OK ? ops.api->synchronize(device->handle, NULL) : status;
}

bool add_call(struct builder *builder, const opdock_op *op, const struct operand *operands) {
    opdock_packed unwritten[MOST_WEIGHTS];
    opdock_plan plan = {.size = sizeof plan};
    struct step *step = step_of(builder->device, op, operands, unwritten);
    if (query_step(builder->device, step, builder->scope, &plan) != OPDOCK_OK) {
        free(step);
        return false;
    }
    builder->plan.scratch_bytes = MAX(builder->plan.scratch_bytes, plan.scratch_bytes);
    *(builder->first ? &builder->last->next : &builder->first) = step;
    builder->last = step;
    return true;
}

void steps_free(struct step *steps) {
    while (steps) {
        struct step *next = steps->next;
        free(steps);
        steps = next;
    }
}
