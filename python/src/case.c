/* Reads a call that is written as text, by the engine's own parser. */
#include "binding.h"

static PyObject *describe_tensor(const opdock_tensor *tensor) {
    int64_t row_major[OPDOCK_MAX_RANK];
    opdock_shape shape = {.type = opdock_type_of(tensor->dtype), .ndim = tensor->ndim};
    for (int32_t axis = 0; axis < tensor->ndim; axis++)
        shape.shape[axis] = tensor->shape[axis];
    row_major_strides(&shape, row_major);
    return Py_BuildValue("sNNK", opdock_type_name(shape.type), tuple_of(shape.shape, shape.ndim),
                         tuple_of(tensor->strides ? tensor->strides : row_major, shape.ndim),
                         (unsigned long long)(tensor->byte_offset / (tensor->dtype.bits / 8U)));
}

static PyObject *describe_case(const opdock_case *parsed, bool with_op) {
    const opdock_op_info *info = opdock_op_describe(parsed->op);
    PyObject *arguments = with_op ? Py_BuildValue("{ss}", "op", info->name) : PyDict_New();
    for (uint32_t i = 0; arguments && i < parsed->count; i++) {
        const opdock_value value = parsed->args[i];
        PyObject *shown = parsed->makers[i]                ? describe_case(parsed->makers[i], true)
                          : value.tag == OPDOCK_TAG_TENSOR ? describe_tensor(value.as.tensor)
                                                           : value_show(info->params[i], value);
        if (!shown || PyDict_SetItemString(arguments, info->params[i]->name, shown) != 0)
            Py_CLEAR(arguments);
        Py_XDECREF(shown);
    }
    return arguments;
}

PyObject *case_parse(PyObject *self, PyObject *text) {
    const char *words = text_of(text);
    if (!words)
        return NULL;
    opdock_case *parsed = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const opdock_status status =
        opdock_case_parse(((struct engine *)self)->context, words, &parsed);
    PyEval_RestoreThread(thread);
    if (status != OPDOCK_OK)
        return raise_status(status);
    PyObject *arguments = describe_case(parsed, false);
    opdock_case_free(parsed);
    return arguments;
}
