/* An op as a Python function. Inputs, options and updated outputs go by position or by name, up to
 * the first that has OPDOCK_KEYWORD. Other outputs go by name, or together as `out`. An `out` that
 * has options after it goes by position too. */
#include "binding.h"

#include <string.h>

struct arguments {
    PyObject *given[OPDOCK_MAX_PARAMS]; /* by parameter; borrowed */
    PyObject *impl;
};

static bool is_named(PyObject *keyword, PyObject *name) {
    return keyword == name || PyUnicode_Compare(keyword, name) == 0;
}

static bool goes_by_position(const opdock_op_info *info, uint32_t index) {
    const opdock_param *param = info->params[index];
    for (uint32_t earlier = 0; earlier <= index; earlier++)
        if (info->params[earlier]->traits & OPDOCK_KEYWORD)
            return false;
    return param->role != OPDOCK_OUTPUT || (param->traits & OPDOCK_UPDATED) ||
           (strcmp(param->name, "out") == 0 && index + 1 < info->param_count &&
            info->params[index + 1]->role == OPDOCK_OPTION);
}

static bool is_out(const opdock_param *param) {
    return param->role == OPDOCK_OUTPUT && !(param->traits & OPDOCK_UPDATED);
}

static bool place(const struct op *op, struct arguments *arguments, uint32_t index,
                  PyObject *value) {
    if (arguments->given[index]) {
        PyErr_Format(PyExc_TypeError, "%s: %U is given twice", op->info->name, op->names[index]);
        return false;
    }
    arguments->given[index] = value;
    return true;
}

/* As in NumPy, one output may come in a tuple too. Optional ones at the end may be left out. */
static bool place_outputs(const struct op *op, struct arguments *arguments, PyObject *out) {
    if (out == Py_None)
        return true;
    if (op->least_out_count <= 1 && !PyTuple_Check(out))
        return place(op, arguments, op->out[0], out);
    const Py_ssize_t count = PyTuple_Check(out) ? PyTuple_Size(out) : -1;
    if (count < op->least_out_count || count > op->out_count) {
        PyErr_Format(PyExc_TypeError,
                     "%s: out must be a tuple with one item for each of %u output%s",
                     op->info->name, op->out_count, op->out_count == 1 ? "" : "s");
        return false;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        if (!place(op, arguments, op->out[i], PyTuple_GetItem(out, i)))
            return false;
    return true;
}

static bool place_keyword(const struct op *op, struct arguments *arguments, PyObject *keyword,
                          PyObject *value) {
    if (op->out_count && is_named(keyword, globals.out))
        return place_outputs(op, arguments, value);
    if (is_named(keyword, globals.impl)) {
        arguments->impl = value;
        return true;
    }
    for (uint32_t i = 0; i < op->info->param_count; i++)
        if (is_named(keyword, op->names[i]))
            return place(op, arguments, i, value);
    PyErr_Format(PyExc_TypeError, "%s has no parameter %R", op->info->name, keyword);
    return false;
}

static bool bind(const struct op *op, PyObject *const *args, Py_ssize_t count, PyObject *keywords,
                 struct arguments *arguments) {
    if (count > op->positional_count) {
        PyErr_Format(PyExc_TypeError, "%s takes %u positional argument%s, and got %zd",
                     op->info->name, op->positional_count, op->positional_count == 1 ? "" : "s",
                     count);
        return false;
    }
    arguments->impl = NULL;
    for (uint32_t i = 0; i < op->info->param_count; i++)
        arguments->given[i] = NULL;
    for (Py_ssize_t i = 0; i < count; i++)
        arguments->given[op->positional[i]] = args[i];
    for (Py_ssize_t i = keywords ? PyTuple_Size(keywords) : 0; i-- > 0;)
        if (!place_keyword(op, arguments, PyTuple_GetItem(keywords, i), args[count + i]))
            return false;
    return true;
}

static PyObject *named_arguments(const struct op *op, const struct arguments *arguments) {
    PyObject *named = PyDict_New();
    for (uint32_t i = 0; named && i <= op->info->param_count; i++) {
        const bool is_impl = i == op->info->param_count;
        PyObject *name = is_impl ? globals.impl : op->names[i];
        PyObject *value = is_impl ? arguments->impl : arguments->given[i];
        if (value && (value != Py_None || PyUnicode_CompareWithASCIIString(name, "axis") == 0) &&
            PyDict_SetItem(named, name, value) != 0)
            Py_CLEAR(named);
    }
    return named;
}

/* An argument has raised Traced, so its library is to record the call. */
static PyObject *run_traced(struct op *op, const struct arguments *arguments) {
    PyObject *type = NULL;
    PyObject *error = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *named = named_arguments(op, arguments);
    PyObject *results = named ? PyObject_CallMethod(error, "record", "OO", op, named) : NULL;
    Py_XDECREF(named);
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return results;
}

static PyObject *run(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    struct op *op = (struct op *)self;
    struct arguments arguments;
    PyObject *results = NULL;
    if (bind(op, args, count, keywords, &arguments)) {
        results = call_run(op, arguments.given, arguments.impl, false);
        if (!results && PyErr_ExceptionMatches(globals.traced))
            results = run_traced(op, &arguments);
    }
    if (!results && op->collective)
        comm_refuse(args, count + (keywords ? PyTuple_Size(keywords) : 0));
    return results;
}

static PyObject *run_by_name(PyObject *self, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords) {
    struct op *op = (struct op *)self;
    struct arguments arguments;
    return bind(op, args, count, keywords, &arguments)
               ? call_run(op, arguments.given, arguments.impl, true)
               : NULL;
}

static PyObject *inspect(PyObject *self, PyObject *const *args, Py_ssize_t count,
                         PyObject *keywords, call_reader *read) {
    struct op *op = (struct op *)self;
    struct arguments arguments;
    return bind(op, args, count, keywords, &arguments)
               ? call_inspect(op, arguments.given, arguments.impl, read)
               : NULL;
}

static PyObject *explain(PyObject *self, PyObject *const *args, Py_ssize_t count,
                         PyObject *keywords) {
    return inspect(self, args, count, keywords, plan_explain);
}

static PyObject *plan(PyObject *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    return inspect(self, args, count, keywords, plan_describe);
}

static PyObject *keep_for_xla(PyObject *self, PyObject *const *args, Py_ssize_t count,
                              PyObject *keywords) {
    return inspect(self, args, count, keywords, xla_call_keep);
}

static PyObject *get_engine(PyObject *self, void *unused) {
    (void)unused;
    return Py_NewRef((PyObject *)((struct op *)self)->engine);
}

/* A built-in function, since nothing else is as quick to call under the limited API. */
static PyObject *function(PyObject *self, PyObject *doc) {
    struct op *op = (struct op *)self;
    if (!op->doc) {
        op->method = (PyMethodDef){op->info->name, (PyCFunction)(void (*)(void))run,
                                   METH_FASTCALL | METH_KEYWORDS, text_of(doc)};
        if (!op->method.ml_doc)
            return NULL;
        op->doc = Py_NewRef(doc);
    }
    return PyCFunction_NewEx(&op->method, self, NULL);
}

/* The op's help, and each parameter's name, help, whether it goes by position, whether it may be
 * left out, and its default. */
static PyObject *describe(PyObject *self, PyObject *unused) {
    (void)unused;
    const opdock_op_info *info = ((struct op *)self)->info;
    PyObject *params = PyTuple_New(info->param_count);
    for (uint32_t i = 0; params && i < info->param_count; i++) {
        const opdock_param *param = info->params[i];
        PyObject *item =
            Py_BuildValue("NNNNN", PyUnicode_DecodeFSDefault(param->name),
                          PyUnicode_FromFormat("%s", param->help ? param->help : ""),
                          PyBool_FromLong(goes_by_position(info, i)),
                          PyBool_FromLong(is_out(param) || takes(param, OPDOCK_TAG_ABSENT)),
                          value_show(param, param->preset));
        if (!item || PyTuple_SetItem(params, i, item) != 0)
            Py_CLEAR(params);
    }
    return params ? Py_BuildValue("NN", PyUnicode_FromFormat("%s", info->help ? info->help : ""),
                                  params)
                  : NULL;
}

PyObject *op_new(struct engine *engine, const opdock_op *handle) {
    struct op *op = (struct op *)PyType_GenericAlloc(globals.op_type, 0);
    if (!op)
        return NULL;
    op->engine = (struct engine *)Py_NewRef((PyObject *)engine);
    op->handle = handle;
    op->info = opdock_op_describe(handle);
    for (uint32_t i = 0; i < op->info->param_count; i++) {
        const opdock_param *param = op->info->params[i];
        if (param->role == OPDOCK_OUTPUT)
            op->outputs[op->output_count++] = (uint8_t)i;
        if (is_out(param))
            op->out[op->out_count++] = (uint8_t)i;
        if (is_out(param) && !takes(param, OPDOCK_TAG_ABSENT))
            op->least_out_count = op->out_count;
        op->packed_count += takes(param, OPDOCK_TAG_PACKED);
        op->collective |= param->takes == OPDOCK_TAKES(OPDOCK_TAG_COMM);
        if (goes_by_position(op->info, i))
            op->positional[op->positional_count++] = (uint8_t)i;
        op->names[i] = PyUnicode_InternFromString(param->name);
        if (!op->names[i]) {
            Py_DECREF(op);
            return NULL;
        }
    }
    return (PyObject *)op;
}

static void free_op(PyObject *self) {
    struct op *op = (struct op *)self;
    for (uint32_t i = 0; i < op->info->param_count; i++)
        Py_XDECREF(op->names[i]);
    Py_XDECREF(op->doc);
    Py_DECREF(op->engine);
    free_object(self);
}

#define TAKES_A_CALL(function)                                                                     \
#function, (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS

static PyMethodDef methods[] = {{"function", function, METH_O, NULL},
                                {"describe", describe, METH_NOARGS, NULL},
                                {"signature", op_signature, METH_NOARGS, NULL},
                                {TAKES_A_CALL(run_by_name), NULL},
                                {TAKES_A_CALL(explain), NULL},
                                {TAKES_A_CALL(plan), NULL},
                                {TAKES_A_CALL(keep_for_xla), NULL},
                                {0}};
static PyGetSetDef fields[] = {{"engine", get_engine, NULL, NULL, NULL}, {0}};
static PyType_Slot slots[] = {
    {Py_tp_dealloc, free_op}, {Py_tp_methods, methods}, {Py_tp_getset, fields}, {0}};
PyType_Spec op_spec = {"opdock._core.Op", sizeof(struct op), 0,
                       Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
