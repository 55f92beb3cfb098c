/* What a call would do, for `explain` and for the compilers that trace it. */
#include "binding.h"

PyObject *plan_explain(const struct bound_call *call) {
    char *json = NULL;
    const opdock_status status = opdock_explain(call->device->handle, call->op->handle, call->args,
                                                call->op->info->param_count, call->options, &json);
    PyObject *text = status == OPDOCK_OK ? PyUnicode_DecodeFSDefault(json) : raise_status(status);
    opdock_text_free(json);
    return text;
}

bool plan_query(const struct bound_call *call, opdock_plan *plan) {
    plan->size = sizeof *plan;
    const opdock_status status = opdock_query(call->device->handle, call->op->handle, call->args,
                                              call->op->info->param_count, call->options, plan);
    return status == OPDOCK_OK || raise_status(status);
}

bool plan_has_output(const struct bound_call *call, const opdock_plan *plan, uint32_t output) {
    const uint32_t index = call->op->outputs[output];
    return call->args[index].tag != OPDOCK_TAG_ABSENT ||
           (!is_on_request(call->op->info->params[index]) &&
            plan->outputs[output].type != OPDOCK_TYPE_COUNT);
}

static PyObject *describe_output(const struct bound_call *call, const opdock_plan *plan,
                                 uint32_t output) {
    const uint32_t index = call->op->outputs[output];
    const opdock_shape *shape = &plan->outputs[output];
    PyObject *layout = takes(call->op->info->params[index], OPDOCK_TAG_PACKED)
                           ? packed_layout(call->op->engine, call->device, &plan->packed)
                           : Py_NewRef(Py_None);
    return Py_BuildValue("OsNN", call->op->names[index], opdock_type_name(shape->type),
                         tuple_of(shape->shape, shape->ndim), layout);
}

PyObject *plan_describe(const struct bound_call *call) {
    opdock_plan plan;
    PyObject *outputs = plan_query(call, &plan) ? PyList_New(0) : NULL;
    for (uint32_t output = 0; outputs && output < call->op->output_count; output++) {
        if (!plan_has_output(call, &plan, output))
            continue;
        PyObject *described = describe_output(call, &plan, output);
        if (!described || PyList_Append(outputs, described) != 0)
            Py_CLEAR(outputs);
        Py_XDECREF(described);
    }
    return outputs ? Py_BuildValue("Nn", outputs, (Py_ssize_t)plan.scratch_bytes) : NULL;
}
