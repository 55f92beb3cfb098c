/* Finds the runs of a call of take or put. */
#include <opdock/positions.h>
#include <opdock/sdk/lookup.h>

enum { ROWS = OPDOCK_LOOKUP_ROWS, TABLE, IDS, VIEWS };

/* Adds an axis after the first `ndim`, or merges it with the last of them. Returns their number. */
static int32_t add_axis(opdock_lookup *plan, int32_t ndim, int64_t length, const int64_t *strides,
                        bool may_merge) {
    bool merges = may_merge && ndim > 0;
    for (int view = 0; merges && view < VIEWS; view++)
        merges = plan->strides[view][ndim - 1] == strides[view] * length;
    ndim -= merges;
    plan->shape[ndim] = merges ? plan->shape[ndim] * length : length;
    for (int view = 0; view < VIEWS; view++)
        plan->strides[view][ndim] = strides[view];
    return ndim + 1;
}

/* Axes of one element are left out, so there is room for one more. */
static int32_t find_axes(opdock_lookup *plan) {
    const opdock_arg *views = plan->views;
    const int32_t id_axes = views[IDS].ndim;
    const bool has_strides = !plan->packed && views[TABLE].count;
    bool has_run = false;
    int32_t ndim = 0;
    for (int32_t axis = 0; axis < views[ROWS].ndim; axis++) {
        const bool in_row = axis >= id_axes;
        const int64_t strides[VIEWS] = {
            [ROWS] = views[ROWS].strides[axis],
            [TABLE] = in_row && has_strides ? views[TABLE].strides[axis - id_axes + 1] : 0,
            [IDS] = in_row ? 0 : views[IDS].strides[axis]};
        if (views[ROWS].shape[axis] == 1)
            continue;
        ndim = add_axis(plan, ndim, views[ROWS].shape[axis], strides, in_row == has_run);
        has_run = in_row;
    }
    return has_run ? ndim : add_axis(plan, ndim, 1, (const int64_t[VIEWS]){0}, false);
}

void opdock_plan_lookup(opdock_lookup *plan, const opdock_job *job) {
    const opdock_arg *table = &job->args[OPDOCK_TAKE_TABLE];
    plan->puts = job->args[OPDOCK_PUT_ROWS].value.tag == OPDOCK_TAG_TENSOR;
    const opdock_arg *rows = &job->args[plan->puts ? (int)OPDOCK_PUT_ROWS : (int)OPDOCK_TAKE_OUT];
    plan->packed = table->value.tag == OPDOCK_TAG_PACKED;
    plan->table_rows = plan->packed ? table->value.as.packed->shape[0] : table->shape[0];
    plan->scale = plan->puts ? job->args[OPDOCK_PUT_SCALE].value.as.f : 1;
    plan->keeps_bits = !plan->packed && table->type == rows->type && plan->scale == 1;
    plan->run = plan->row_stride = 0;
    if (!rows->count)
        return;
    if (!plan->packed && plan->table_rows > 1)
        plan->row_stride = table->strides[0] * opdock_type_size(table->type);
    plan->views[ROWS] = *rows;
    plan->views[TABLE] = *table;
    plan->views[IDS] = job->args[OPDOCK_TAKE_IDS];
    const int32_t ndim = find_axes(plan);
    plan->run = plan->shape[ndim - 1];
    for (int view = 0; view < VIEWS; view++) {
        opdock_arg *arg = &plan->views[view];
        arg->ndim = ndim;
        arg->shape = plan->shape;
        arg->strides = plan->strides[view];
        arg->count = rows->count;
        arg->dense = false;
    }
}

int32_t opdock_run_alignment(const opdock_lookup *plan, int view) {
    const opdock_arg *arg = &plan->views[view];
    const int64_t size = opdock_type_size(arg->type);
    uint64_t bits = 16 | (uintptr_t)arg->first | (uint64_t)(plan->run * size) |
                    (view == TABLE ? (uint64_t)plan->row_stride : 0);
    for (int32_t axis = 0; axis < arg->ndim - 1; axis++)
        bits |= (uint64_t)(arg->strides[axis] * size);
    return opdock_run_step(plan, view) == size ? (int32_t)(bits & -bits) : 0;
}
