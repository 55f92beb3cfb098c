/* Describes a loaded op as ops.json describes a built-in one. */
#include "binding.h"

/* A list of the names whose bits are set, which leaves out the gaps. */
static PyObject *list_names(const char *const *names, size_t count, uint64_t bits) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++) {
        if (!names[i] || !*names[i] || (i < 64 && !(bits >> i & 1)))
            continue;
        PyObject *name = PyUnicode_DecodeFSDefault(names[i]);
        if (!name || PyList_Append(list, name) != 0)
            Py_CLEAR(list);
        Py_XDECREF(name);
    }
    return list;
}

static PyObject *help_of(const char *help) {
    return PyUnicode_FromFormat("%s", help ? help : "");
}

static PyObject *describe_param(const opdock_param *param, PyObject *name) {
    static const char *const tags[] = {
        [OPDOCK_TAG_ABSENT] = "absent", [OPDOCK_TAG_TENSOR] = "tensor", [OPDOCK_TAG_BOOL] = "bool",
        [OPDOCK_TAG_INT] = "int",       [OPDOCK_TAG_FLOAT] = "float",   [OPDOCK_TAG_ENUM] = "enum",
        [OPDOCK_TAG_COMM] = "comm",     [OPDOCK_TAG_PACKED] = "packed"};
    size_t choice_count = 0;
    while (param->choices && param->choices[choice_count])
        choice_count++;
    return Py_BuildValue(
        "{sO sN sN sN sN sK sN ss}", "name", name, "output",
        PyBool_FromLong(param->role == OPDOCK_OUTPUT), "help", help_of(param->help), "takes",
        list_names(tags, sizeof tags / sizeof *tags, param->takes), "default",
        value_show(param, param->preset), "traits", (unsigned long long)param->traits, "choices",
        list_names(param->choices, choice_count, UINT64_MAX), "choice_name", "");
}

PyObject *op_signature(PyObject *self, PyObject *unused) {
    (void)unused;
    const struct op *op = (struct op *)self;
    PyObject *params = PyList_New(op->info->param_count);
    for (uint32_t i = 0; params && i < op->info->param_count; i++) {
        PyObject *param = describe_param(op->info->params[i], op->names[i]);
        if (!param || PyList_SetItem(params, i, param) != 0)
            Py_CLEAR(params);
    }
    return params ? Py_BuildValue("{ss sN sN}", "name", op->info->name, "help",
                                  help_of(op->info->help), "params", params)
                  : NULL;
}
