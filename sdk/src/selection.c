/* Reads the arguments of the selection ops and of moe_route into plans. */
#include <opdock/positions.h>
#include <opdock/sdk/selection.h>

#include <string.h>

opdock_selection_args opdock_selection_args_of(opdock_selection_op op) {
    static const opdock_selection_args all[] = {
        [OPDOCK_TOPK] = {.k = OPDOCK_TOPK_K,
                         .axis = OPDOCK_TOPK_AXIS,
                         .descending = OPDOCK_TOPK_LARGEST,
                         .index_dtype = OPDOCK_TOPK_INDEX_DTYPE,
                         .values = OPDOCK_TOPK_VALUES,
                         .indices = OPDOCK_TOPK_INDICES},
        [OPDOCK_PARTITION] = {.kth = OPDOCK_PARTITION_KTH,
                              .axis = OPDOCK_PARTITION_AXIS,
                              .values = OPDOCK_PARTITION_OUT},
        [OPDOCK_ARGPARTITION] = {.kth = OPDOCK_ARGPARTITION_KTH,
                                 .axis = OPDOCK_ARGPARTITION_AXIS,
                                 .index_dtype = OPDOCK_ARGPARTITION_INDEX_DTYPE,
                                 .indices = OPDOCK_ARGPARTITION_OUT},
        [OPDOCK_SORT] = {.axis = OPDOCK_SORT_AXIS,
                         .descending = OPDOCK_SORT_DESCENDING,
                         .values = OPDOCK_SORT_OUT},
        [OPDOCK_ARGSORT] = {.axis = OPDOCK_ARGSORT_AXIS,
                            .descending = OPDOCK_ARGSORT_DESCENDING,
                            .index_dtype = OPDOCK_ARGSORT_INDEX_DTYPE,
                            .indices = OPDOCK_ARGSORT_OUT}};
    return all[op];
}

/* Returns -1 for a 0-d tensor, which is one row of one element. */
static int32_t axis_of(const opdock_job *job, opdock_selection_args where) {
    const int32_t ndim = job->args->ndim;
    const int32_t axis = (int32_t)job->args[where.axis].value.as.i;
    return !ndim ? -1 : axis < 0 ? axis + ndim : axis;
}

/* Plans the loop over the first elements of the rows. */
static void plan_rows(opdock_selection *plan, int32_t axis) {
    const opdock_arg *x = plan->arg[OPDOCK_ROW_X];
    int64_t shape[OPDOCK_MAX_RANK];
    opdock_arg heads[OPDOCK_ROW_OPERANDS];
    const opdock_arg *operands[OPDOCK_ROW_OPERANDS];
    for (int32_t i = 0; i < x->ndim; i++)
        shape[i] = i == axis ? 1 : x->shape[i];
    for (int i = 0; i < OPDOCK_ROW_OPERANDS; i++) {
        heads[i] = (opdock_arg){.type = OPDOCK_TYPE_COUNT};
        operands[i] = &heads[i];
        if (plan->arg[i] && x->count)
            heads[i] = (opdock_arg){.shape = shape,
                                    .strides = plan->arg[i]->strides,
                                    .count = x->count / plan->length,
                                    .ndim = x->ndim,
                                    .type = plan->arg[i]->type};
    }
    opdock_loop_plan(&plan->rows, operands, OPDOCK_ROW_OPERANDS);
}

void opdock_plan_selection(opdock_selection *plan, const opdock_job *job, opdock_selection_op op) {
    const opdock_selection_args where = opdock_selection_args_of(op);
    const opdock_arg *args = job->args;
    const int32_t axis = axis_of(job, where);
    plan->type = args->type;
    plan->descending = where.descending && args[where.descending].value.as.i;
    plan->index_bytes = where.indices ? opdock_type_size(args[where.indices].type) : 0;
    plan->length = axis < 0 ? 1 : args->shape[axis];
    plan->kept = where.k ? args[where.k].value.as.i : plan->length;
    plan->kth = where.kth ? args[where.kth].value.as.i : -1;
    plan->kth += where.kth && plan->kth < 0 ? plan->length : 0;
    plan->arg[OPDOCK_ROW_X] = args;
    plan->arg[OPDOCK_ROW_VALUES] = where.values ? &args[where.values] : NULL;
    plan->arg[OPDOCK_ROW_INDICES] = where.indices ? &args[where.indices] : NULL;
    for (int i = 0; i < OPDOCK_ROW_OPERANDS; i++) {
        const opdock_arg *arg = plan->arg[i];
        const bool moves = arg && axis >= 0 && arg->count && arg->shape[axis] > 1;
        plan->step[i] = arg ? (moves ? arg->strides[axis] : 1) * opdock_type_size(arg->type) : 0;
    }
    plan_rows(plan, axis);
}

void opdock_selection_row(const opdock_selection *plan, int64_t row, char **at) {
    int64_t offset[OPDOCK_ROW_OPERANDS];
    memcpy(offset, plan->rows.offset, sizeof offset);
    for (int32_t a = 0; a < plan->rows.ndim; a++) {
        const opdock_axis *axis = &plan->rows.axes[a];
        int64_t index = row;
        if (a + 1 < plan->rows.ndim) {
            index = row % axis->length;
            row /= axis->length;
        }
        for (int i = 0; i < OPDOCK_ROW_OPERANDS; i++)
            offset[i] += index * axis->stride[i];
    }
    for (int i = 0; i < OPDOCK_ROW_OPERANDS; i++)
        at[i] = plan->arg[i] ? plan->arg[i]->first + offset[i] : NULL;
}

opdock_order opdock_order_of(opdock_type type, bool descending) {
    static const uint64_t infinities[OPDOCK_TYPE_COUNT] = {[OPDOCK_F16] = 0x7c00,
                                                           [OPDOCK_BF16] = 0x7f80,
                                                           [OPDOCK_F32] = 0x7f800000,
                                                           [OPDOCK_F64] = 0x7ff0000000000000};
    const uint64_t top = (uint64_t)1 << (8 * opdock_type_size(type) - 1);
    const uint64_t flip = opdock_is_float(type) || opdock_is_signed(type) ? top : 0;
    return (opdock_order){.sign = opdock_is_float(type) ? top : 0,
                          .infinity = infinities[type],
                          .flip = descending ? flip ^ (top | (top - 1)) : flip,
                          .truth = type == OPDOCK_BOOL};
}

opdock_routing opdock_plan_routing(const opdock_job *job) {
    const opdock_arg *args = job->args;
    const opdock_arg *logits = &args[OPDOCK_MOE_ROUTE_LOGITS];
    const opdock_arg *bias = &args[OPDOCK_MOE_ROUTE_BIAS];
    const uint32_t scale =
        (uint32_t)opdock_round_number(args[OPDOCK_MOE_ROUTE_SCALE].value, OPDOCK_F32);
    opdock_routing plan = {.logits = logits,
                           .bias = bias->value.tag == OPDOCK_TAG_TENSOR ? bias : NULL,
                           .weights = &args[OPDOCK_MOE_ROUTE_WEIGHTS],
                           .ids = &args[OPDOCK_MOE_ROUTE_IDS],
                           .tokens = logits->shape[0],
                           .experts = (int32_t)logits->shape[1],
                           .k = (int32_t)args[OPDOCK_MOE_ROUTE_K].value.as.i,
                           .groups = (int32_t)args[OPDOCK_MOE_ROUTE_GROUPS].value.as.i,
                           .top_groups = (int32_t)args[OPDOCK_MOE_ROUTE_TOP_GROUPS].value.as.i,
                           .sigmoid = args[OPDOCK_MOE_ROUTE_SCORING].value.as.i == OPDOCK_SIGMOID,
                           .renormalize = args[OPDOCK_MOE_ROUTE_RENORMALIZE].value.as.i};
    memcpy(&plan.scale, &scale, sizeof scale);
    if (plan.top_groups == plan.groups)
        plan.groups = plan.top_groups = 1;
    plan.group_size = plan.experts / plan.groups;
    return plan;
}
