/* Finds the array library that an object belongs to. */
#include "binding.h"

enum { MOST_TYPES = 256 };

/* There are a few, and they last as long as the process. */
static struct library *libraries;
static PyObject *by_type;
static struct {
    PyTypeObject *type; /* held by `by_type` */
    const struct library *library;
} recent;

static bool read_hook(PyObject *source, const char *name, PyObject **hook) {
    *hook = PyObject_GetAttrString(source, name);
    bool found = *hook != NULL;
    if (*hook == Py_None)
        Py_CLEAR(*hook);
    return found;
}

static bool read_number(PyObject *source, const char *name, long *number) {
    PyObject *value = PyObject_GetAttrString(source, name);
    *number = value ? PyLong_AsLong(value) : -1;
    Py_XDECREF(value);
    return !PyErr_Occurred();
}

static bool read_library(struct library *library, PyObject *source) {
    long access = 0;
    long wants_strides = 0;
    PyObject *exchange = NULL;
    if (!read_number(source, "access", &access) ||
        !read_number(source, "wants_strides", &wants_strides) ||
        !read_hook(source, "types", &library->types) ||
        !read_hook(source, "dtypes", &library->dtypes) ||
        !read_hook(source, "export", &library->export) ||
        !read_hook(source, "allocators", &library->allocators) ||
        !read_hook(source, "adopt", &library->adopt) ||
        !read_hook(source, "fill", &library->fill) ||
        !read_hook(source, "written", &library->written) ||
        !read_hook(source, "updater", &library->updater) ||
        !read_hook(source, "exchange", &exchange))
        return false;
    library->source = Py_NewRef(source);
    library->access = (enum access)access;
    library->wants_strides = wants_strides;
    library->torch = exchange ? torch_new(exchange) : NULL;
    Py_XDECREF(exchange);
    if (library->access == BY_EXCHANGE && !library->torch)
        library->access = BY_CAPSULE;
    return true;
}

static struct library *adopt_library(PyObject *source) {
    for (struct library *known = libraries; known; known = known->next)
        if (known->source == source)
            return known;
    struct library *library = PyMem_Calloc(1, sizeof *library);
    if (!library)
        return (void *)PyErr_NoMemory();
    if (!read_library(library, source)) {
        PyMem_Free(library);
        return NULL;
    }
    library->next = libraries;
    libraries = library;
    return library;
}

static const struct library *learn_type(PyObject *array) {
    PyObject *type = (PyObject *)Py_TYPE(array);
    PyObject *buffered = PyObject_CheckBuffer(array) ? Py_True : Py_False;
    PyObject *source = PyObject_CallFunctionObjArgs(globals.library_of, type, buffered, NULL);
    struct library *library = source ? adopt_library(source) : NULL;
    PyObject *entry = library ? PyLong_FromVoidPtr(library) : NULL;
    if (PyDict_Size(by_type) >= MOST_TYPES) { /* it keeps types alive */
        recent.type = NULL;
        PyDict_Clear(by_type);
    }
    if (!entry || PyDict_SetItem(by_type, type, entry) != 0)
        library = NULL;
    Py_XDECREF(entry);
    Py_XDECREF(source);
    return library;
}

bool is_recent_array(PyObject *object) {
    return Py_TYPE(object) == recent.type;
}

const struct library *library_for(PyObject *array) {
    if (is_recent_array(array))
        return recent.library;
    if (!by_type)
        by_type = PyDict_New();
    PyObject *entry = by_type ? PyDict_GetItemWithError(by_type, (PyObject *)Py_TYPE(array)) : NULL;
    if (!entry)
        return PyErr_Occurred() ? NULL : learn_type(array);
    recent.type = Py_TYPE(array);
    recent.library = PyLong_AsVoidPtr(entry);
    return recent.library;
}
