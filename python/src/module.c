/* The module, and the helpers that all its parts use. */
#include "binding.h"

#include <string.h>

struct globals globals;

void *raise_status(opdock_status status) {
    PyObject *type = globals.error;
    if (status == OPDOCK_ERROR_VALUE)
        type = PyExc_ValueError;
    else if (status == OPDOCK_ERROR_TYPE)
        type = PyExc_TypeError;
    else if (status == OPDOCK_ERROR_CONFIG || status == OPDOCK_ERROR_NOT_FOUND)
        type = globals.setting_error;
    return PyErr_Format(type, "%s", opdock_last_error());
}

void name_culprit(const char *op, const char *name) {
    if (PyErr_Occurred() != PyExc_TypeError && PyErr_Occurred() != PyExc_ValueError &&
        PyErr_Occurred() != globals.traced)
        return;
    PyObject *type = NULL;
    PyObject *error = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *args = Py_BuildValue("(N)", PyUnicode_FromFormat("%s: %s %S", op, name, error));
    if (args)
        PyObject_SetAttrString(error, "args", args);
    Py_XDECREF(args);
    PyErr_Restore(type, error, traceback);
}

bool refuse_type(const char *format, PyObject *object) {
    PyObject *name = PyType_GetName(Py_TYPE(object));
    if (name)
        PyErr_Format(PyExc_TypeError, format, name);
    Py_XDECREF(name);
    return false;
}

PyObject *tuple_of(const int64_t *values, int32_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

bool read_tuple(PyObject *tuple, int64_t *values, int32_t *count) {
    const Py_ssize_t length = PyTuple_Size(tuple);
    if (length > OPDOCK_MAX_RANK)
        PyErr_Format(PyExc_ValueError, "an array cannot have rank %zd; the most is %d", length,
                     OPDOCK_MAX_RANK);
    for (Py_ssize_t i = 0; i < length && !PyErr_Occurred(); i++)
        values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    *count = (int32_t)length;
    return !PyErr_Occurred();
}

void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

const char *text_of(PyObject *string) {
    if (!PyUnicode_Check(string)) {
        refuse_type("expected a name as a str, not %U", string);
        return NULL;
    }
    Py_ssize_t length = 0;
    const char *text = PyUnicode_AsUTF8AndSize(string, &length);
    if (!text || strlen(text) == (size_t)length)
        return text;
    PyErr_Format(PyExc_ValueError, "%R has a NUL character in it", string);
    return NULL;
}

/* The package's classes derive from the extension's, so they arrive once it has loaded. */
static PyObject *link_package(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *array_type = NULL;
    PyObject *packed_type = NULL;
    PyObject *library_of = NULL;
    if (!PyArg_ParseTuple(args, "O!O!O", &PyType_Type, &array_type, &PyType_Type, &packed_type,
                          &library_of))
        return NULL;
    if (!PyType_IsSubtype((PyTypeObject *)array_type, globals.tensor_type))
        return PyErr_Format(PyExc_TypeError, "%R is no Tensor", array_type);
    globals.array_type = (PyTypeObject *)Py_NewRef(array_type);
    globals.packed_type = (PyTypeObject *)Py_NewRef(packed_type);
    globals.library_of = Py_NewRef(library_of);
    return Py_NewRef(Py_None);
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type && PyModule_AddType(module, *type) == 0;
}

static bool intern(PyObject **name, const char *text) {
    *name = PyUnicode_InternFromString(text);
    return *name != NULL;
}

static bool import_errors(void) {
    PyObject *errors = PyImport_ImportModule("opdock._errors");
    globals.error = errors ? PyObject_GetAttrString(errors, "Error") : NULL;
    globals.setting_error = globals.error ? PyObject_GetAttrString(errors, "SettingError") : NULL;
    globals.traced = globals.setting_error ? PyObject_GetAttrString(errors, "Traced") : NULL;
    Py_XDECREF(errors);
    return globals.traced != NULL;
}

/* By number. The number that stands for no type has the name "?". */
static bool add_type_names(PyObject *module) {
    PyObject *names = PyTuple_New(OPDOCK_TYPE_END);
    for (opdock_type type = 0; names && type < OPDOCK_TYPE_END; type++) {
        PyObject *name = PyUnicode_InternFromString(opdock_type_name(type));
        if (!name || PyTuple_SetItem(names, type, name) != 0)
            Py_CLEAR(names);
    }
    bool added = names && PyModule_AddObjectRef(module, "TYPES", names) == 0;
    Py_XDECREF(names);
    return added;
}

PyMODINIT_FUNC PyInit__core(void);
PyMODINIT_FUNC PyInit__core(void) {
    static PyMethodDef methods[] = {{"link", link_package, METH_VARARGS, NULL},
                                    {"comm_check", comm_check, METH_O, NULL},
                                    {"comm_abort", comm_abort, METH_O, NULL},
                                    {"xla_handlers", xla_handlers, METH_NOARGS, NULL},
                                    {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "opdock._core", .m_size = -1,
                                     .m_methods = methods};
    PyObject *module = PyModule_Create(&definition);
    if (module && import_errors() && add_type_names(module) &&
        add_type(module, &engine_spec, &globals.engine_type) &&
        add_type(module, &op_spec, &globals.op_type) &&
        add_type(module, &tensor_spec, &globals.tensor_type) && intern(&globals.out, "out") &&
        intern(&globals.impl, "impl") && intern(&globals.dtype, "dtype") &&
        intern(&globals.storage_offset, "storage_offset") && intern(&globals.handle, "_handle") &&
        intern(&globals.data, "data") && intern(&globals.layout, "layout") &&
        PyModule_AddStringConstant(module, "VERSION", opdock_version()) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
