/* An opdock.Packed is an array of bytes and a line of text, its layout. A compiler can treat that
 * text as a constant. The engine that packed the weight keeps the description that it stands for.
 */
#include "binding.h"

#include <string.h>

/* Before an engine's first packed weight, which a program may pass to jit. */
static bool tell_jax(const struct engine *engine) {
    if (PyDict_Size(engine->layouts))
        return true;
    PyObject *compilers = PyImport_ImportModule("opdock._compilers");
    PyObject *done =
        compilers ? PyObject_CallMethod(compilers, "make_packed_a_pytree", NULL) : NULL;
    Py_XDECREF(compilers);
    Py_XDECREF(done);
    return done != NULL;
}

/* _packed.py reads these fields. */
PyObject *packed_layout(struct engine *engine, const struct device *device,
                        const opdock_packed *packed) {
    PyObject *shape = tell_jax(engine) ? tuple_of(packed->shape, packed->ndim) : NULL;
    PyObject *layout =
        shape ? PyUnicode_FromFormat("%R; %s; %U; %s; context %zu", shape, packed->format,
                                     device->name, packed->origin, engine->number)
              : NULL;
    PyObject *description =
        layout ? PyBytes_FromStringAndSize((const char *)packed, sizeof *packed) : NULL;
    if (!description || PyDict_SetItem(engine->layouts, layout, description) != 0)
        Py_CLEAR(layout);
    Py_XDECREF(description);
    Py_XDECREF(shape);
    return layout;
}

PyObject *packed_read(struct engine *engine, PyObject *object, opdock_packed *packed) {
    PyObject *layout = PyObject_GetAttr(object, globals.layout);
    PyObject *description = layout ? PyDict_GetItemWithError(engine->layouts, layout) : NULL;
    Py_XDECREF(layout);
    if (!description) {
        if (!PyErr_Occurred())
            PyErr_SetString(PyExc_ValueError, "was packed in another context; pack it in this one");
        return NULL;
    }
    memcpy(packed, PyBytes_AsString(description), sizeof *packed);
    return PyObject_GetAttr(object, globals.data);
}

bool packed_attach(opdock_packed *packed, const opdock_tensor *bytes) {
    if (opdock_type_of(bytes->dtype) != OPDOCK_U8 || bytes->ndim != 1 ||
        bytes->shape[0] != packed->bytes || (packed->bytes > 1 && bytes->strides[0] != 1)) {
        PyErr_Format(PyExc_ValueError, "must have a contiguous u8[%lld] as its data",
                     (long long)packed->bytes);
        return false;
    }
    packed->data = bytes->data;
    packed->byte_offset = bytes->byte_offset;
    return true;
}

/* The distance from the array's first byte to the next aligned one, or -1. */
static Py_ssize_t padding_of(struct engine *engine, PyObject *array) {
    struct operand operand;
    if (!array || !operand_borrow(&operand, engine, array, FRESH))
        return -1;
    const uintptr_t first = (uintptr_t)operand.tensor.data + operand.tensor.byte_offset;
    operand_release(&operand);
    return (Py_ssize_t)(-first % OPDOCK_PACKED_ALIGNMENT);
}

PyObject *packed_empty(const struct library *library, struct engine *engine,
                       const struct device *device, int64_t bytes) {
    opdock_shape shape = {OPDOCK_U8, 1, {bytes}};
    PyObject *array = library_empty(library, engine, device, &shape);
    Py_ssize_t padding = library->allocators ? padding_of(engine, array) : 0;
    if (!padding)
        return array;
    Py_XDECREF(array);
    shape.shape[0] += OPDOCK_PACKED_ALIGNMENT;
    array = padding > 0 ? library_empty(library, engine, device, &shape) : NULL;
    padding = padding_of(engine, array);
    PyObject *aligned = padding < 0 ? NULL : PySequence_GetSlice(array, padding, padding + bytes);
    Py_XDECREF(array);
    return aligned;
}
