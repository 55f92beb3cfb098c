/* The implementations of topk, partition, argpartition, sort and argsort. */
#include "launch.h"

#include <opdock/positions.h>

#include <stdio.h>
#include <string.h>

static struct order order_of(const opdock_selection *plan) {
    const int width = opdock_type_size(plan->type);
    struct order order = {opdock_order_of(plan->type, plan->descending).flip, AS_INTEGER};
    for (int bytes = width; bytes < 8; bytes *= 2)
        order.flip |= order.flip << 8 * bytes;
    if (plan->type == OPDOCK_BOOL)
        order.kind = AS_BOOL;
    else if (opdock_is_float(plan->type))
        order.kind = plan->type == OPDOCK_BF16 ? AS_BFLOAT : AS_FLOAT;
    return order;
}

/* Plans the call, and fills `rows` for one launch: the innermost batch axes, outermost first. */
static const struct launcher *prepare(const opdock_job *job, opdock_selection *plan,
                                      struct rows *rows) {
    const struct impl_data *impl_data = job->data;
    opdock_plan_selection(plan, job, impl_data->op);
    *rows = (struct rows){.count = 1,
                          .length = plan->length,
                          .kept = plan->kept,
                          .kth = plan->kth,
                          .order = order_of(plan),
                          .width = opdock_type_size(plan->type),
                          .index_bytes = plan->index_bytes,
                          .any_order = impl_data->op == OPDOCK_TOPK &&
                                       !job->args[OPDOCK_TOPK_SORTED].value.as.i,
                          .ndim = plan->rows.ndim < MAX_AXES ? plan->rows.ndim : MAX_AXES};
    memcpy(rows->step, plan->step, sizeof rows->step);
    for (int32_t a = 0; a < rows->ndim; a++) {
        const opdock_axis *axis = &plan->rows.axes[rows->ndim - 1 - a];
        rows->count *= rows->axes[a].length = axis->length;
        memcpy(rows->axes[a].stride, axis->stride, sizeof rows->axes[a].stride);
    }
    return impl_data->launcher;
}

static bool is_empty(const struct rows *rows) {
    return !rows->count || !rows->kept;
}

static int32_t priority(const opdock_job *job) {
    opdock_selection plan;
    struct rows rows;
    const struct launcher *launcher = prepare(job, &plan, &rows);
    return fitted_priority(((const struct impl_data *)job->data)->op, &rows, launcher->id);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    opdock_selection plan;
    struct rows rows;
    const struct launcher *launcher = prepare(job, &plan, &rows);
    return is_empty(&rows) ? NULL : launcher->accepts(job, &rows, scratch_bytes);
}

static opdock_status run(const opdock_job *job) {
    opdock_selection plan;
    struct rows rows;
    const struct launcher *launcher = prepare(job, &plan, &rows);
    opdock_status status = OPDOCK_OK;
    for (int64_t row = 0; row < plan.rows.count && status == OPDOCK_OK; row += rows.count) {
        opdock_selection_row(&plan, row, rows.at);
        status = launcher->run(job, &rows);
    }
    return status;
}

static void describe(const opdock_job *job, char *text, size_t capacity) {
    opdock_selection plan;
    struct rows rows;
    const struct launcher *launcher = prepare(job, &plan, &rows);
    if (is_empty(&rows))
        snprintf(text, capacity, "no elements");
    else
        launcher->describe(job, &rows, text, capacity);
}

#define IMPL(op_name, op_code, impl_name)                                                          \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #impl_name, .op = (op_name), .kind = "cuda",          \
        .data = &(const struct impl_data){&launcher_##impl_name, op_code},                         \
        .available = kernels_available, .priority = priority, .accepts = accepts, .run = run,      \
        .describe = describe                                                                       \
    }

const opdock_impl *const selection_impls[] = {SELECTION_IMPLS(IMPL), &moe_warp, &moe_block, NULL};
