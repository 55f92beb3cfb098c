/* Reads a plain NumPy array from its struct, whose layout NumPy 1 and 2 promise to extensions.
 * Through the buffer protocol, three arrays take longer than NumPy takes for a whole op. */
#include "binding.h"

struct ndarray {
    PyObject_HEAD
    char *data;
    int ndim;
    Py_ssize_t *shape, *strides;
    PyObject *base, *dtype;
    unsigned flags;
};

static const unsigned writeable = 0x400, warns_on_write = 1U << 31;

/* For each type, the last dtype that stood for it. */
static PyObject *dtypes[OPDOCK_TYPE_END];

void ndarray_learn(PyObject *dtype, opdock_type type) {
    PyObject *old = dtypes[type];
    dtypes[type] = Py_NewRef(dtype);
    Py_XDECREF(old);
}

opdock_type ndarray_read(PyObject *object, Py_buffer *view) {
    const struct ndarray *array = (const struct ndarray *)object;
    opdock_type type = OPDOCK_BOOL;
    while (type < OPDOCK_TYPE_END && dtypes[type] != array->dtype)
        type++;
    view->buf = array->data;
    view->ndim = array->ndim;
    view->shape = array->shape;
    view->strides = array->strides;
    view->readonly = (array->flags & (writeable | warns_on_write)) != writeable;
    return type < OPDOCK_TYPE_END && array->ndim <= OPDOCK_MAX_RANK ? type : OPDOCK_TYPE_COUNT;
}
