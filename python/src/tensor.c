/* The memory of an opdock.Array: a device's own, or another library's. Work on it is queued on the
 * device's default stream. */
#include "binding.h"

bool wait_for(const struct device *device, void *stream) {
    PyThreadState *thread = PyEval_SaveThread();
    opdock_status status = opdock_synchronize(device->handle, stream);
    PyEval_RestoreThread(thread);
    return status == OPDOCK_OK || raise_status(status);
}

static struct tensor *create(struct engine *engine) {
    struct tensor *self = (struct tensor *)PyType_GenericAlloc(globals.array_type, 0);
    if (self)
        self->engine = (struct engine *)Py_NewRef((PyObject *)engine);
    return self;
}

/* SIZE_MAX if it overflows. */
static size_t bytes_of(const opdock_tensor *tensor) {
    size_t bytes = tensor->dtype.bits / 8;
    bool overflow = false;
    for (int32_t axis = 0; axis < tensor->ndim; axis++) {
        if (!tensor->shape[axis])
            return 0;
        overflow |= __builtin_mul_overflow(bytes, (size_t)tensor->shape[axis], &bytes);
    }
    return overflow ? SIZE_MAX : bytes;
}

PyObject *tensor_placeholder(struct engine *engine, const struct device *device,
                             const opdock_shape *shape) {
    struct tensor *self = create(engine);
    if (!self)
        return NULL;
    struct operand *layout = &self->operand;
    for (int32_t axis = 0; axis < shape->ndim; axis++)
        layout->shape[axis] = shape->shape[axis];
    row_major_strides(shape, layout->strides);
    layout->device = device;
    layout->tensor = (opdock_tensor){.device = device->info->place,
                                     .ndim = shape->ndim,
                                     .dtype = opdock_dtype_of(shape->type),
                                     .shape = layout->shape,
                                     .strides = layout->strides};
    return (PyObject *)self;
}

PyObject *tensor_empty(struct engine *engine, const struct device *device,
                       const opdock_shape *shape) {
    struct tensor *self = (struct tensor *)tensor_placeholder(engine, device, shape);
    if (!self)
        return NULL;
    struct operand *layout = &self->operand;
    opdock_status status =
        opdock_allocate(device->handle, bytes_of(&layout->tensor), &self->memory);
    layout->tensor.data = self->memory;
    if (status == OPDOCK_OK)
        return (PyObject *)self;
    raise_status(status);
    Py_DECREF(self);
    return NULL;
}

PyObject *tensor_view(struct engine *engine, PyObject *array) {
    struct tensor *self = create(engine);
    if (!self)
        return NULL;
    struct operand *borrowed = &self->operand;
    if (operand_borrow(borrowed, engine, array, LASTING) &&
        (!borrowed->stream || wait_for(borrowed->device, borrowed->stream)))
        return (PyObject *)self;
    name_culprit("asarray", "the argument");
    Py_DECREF(self);
    return NULL;
}

/* A view of the same memory, whose first element is `offset` elements after this one's. _array.py
 * keeps it within bounds. */
static PyObject *strided_view(PyObject *object, PyObject *args) {
    const struct tensor *base = (struct tensor *)object;
    PyObject *shape = NULL;
    PyObject *strides = NULL;
    long long offset = 0;
    struct tensor *self =
        PyArg_ParseTuple(args, "OOL", &shape, &strides, &offset) ? create(base->engine) : NULL;
    if (!self)
        return NULL;
    self->base = Py_NewRef(base->base ? base->base : object);
    struct operand *view = &self->operand;
    view->device = base->operand.device;
    view->read_only = base->operand.read_only;
    view->tensor = base->operand.tensor;
    view->tensor.shape = view->shape;
    view->tensor.strides = view->strides;
    const uint64_t bytes = (uint64_t)offset * (view->tensor.dtype.bits / 8U);
    if (view->device->info->traits & OPDOCK_OPAQUE_BUFFERS)
        view->tensor.byte_offset += bytes;
    else /* not every library reads DLPack's byte_offset */
        view->tensor.data = (void *)((uintptr_t)view->tensor.data + bytes);
    if (!read_tuple(strides, view->strides, &view->tensor.ndim) ||
        !read_tuple(shape, view->shape, &view->tensor.ndim))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void free_tensor(PyObject *object) {
    struct tensor *self = (struct tensor *)object;
    const struct device *device = self->operand.device;
    if (self->memory)
        opdock_release(device->handle, self->memory);
    else if (self->operand.array && !on_host(device))
        opdock_synchronize(device->handle, NULL); /* its library knows nothing of queued work */
    operand_release(&self->operand);
    Py_XDECREF(self->base);
    Py_DECREF(self->engine);
    free_object(object);
}

static bool is_contiguous(const opdock_tensor *tensor) {
    uint64_t count = 1;
    bool contiguous = true;
    for (int32_t axis = tensor->ndim - 1; axis >= 0; axis--) {
        contiguous &= tensor->shape[axis] == 1 || (uint64_t)tensor->strides[axis] == count;
        count *= (uint64_t)tensor->shape[axis];
    }
    return contiguous || !bytes_of(tensor);
}

/* Copies `other`, which is alike, into this one. Either of them is on the host. */
static PyObject *receive(PyObject *self, PyObject *other) {
    if (!PyObject_TypeCheck(other, globals.tensor_type))
        return PyErr_Format(PyExc_TypeError, "%R is no Array", other);
    const struct operand *to = &((struct tensor *)self)->operand;
    const struct operand *from = &((struct tensor *)other)->operand;
    const bool upward = on_host(from->device);
    const struct operand *host = upward ? from : to;
    const struct operand *far = upward ? to : from;
    const size_t bytes = bytes_of(&to->tensor);
    if (!on_host(host->device) || to->read_only || bytes != bytes_of(&from->tensor) ||
        !is_contiguous(&to->tensor) || !is_contiguous(&from->tensor))
        return PyErr_Format(PyExc_ValueError, "these arrays cannot be transferred as they are");
    PyThreadState *thread = PyEval_SaveThread();
    opdock_status status = opdock_transfer(
        far->device->handle, upward ? OPDOCK_TO_DEVICE : OPDOCK_TO_HOST, far->tensor.data,
        far->tensor.byte_offset, (char *)host->tensor.data + host->tensor.byte_offset, bytes, NULL);
    PyEval_RestoreThread(thread);
    return status == OPDOCK_OK ? Py_NewRef(Py_None) : raise_status(status);
}

static PyObject *wait(PyObject *self, PyObject *unused) {
    (void)unused;
    return wait_for(((struct tensor *)self)->operand.device, NULL) ? Py_NewRef(Py_None) : NULL;
}

/* The first element's address, the strides in elements, and whether it is read-only. */
static PyObject *memory_of(const struct operand *own) {
    return Py_BuildValue("KNO", (unsigned long long)own->tensor.data + own->tensor.byte_offset,
                         tuple_of(own->strides, own->tensor.ndim),
                         own->read_only ? Py_True : Py_False);
}

enum field { SHAPE, DTYPE, DEVICE, PLACE, MEMORY, CONTIGUOUS, ENGINE };

static PyObject *get(PyObject *object, void *field) {
    const struct tensor *self = (struct tensor *)object;
    const opdock_tensor *tensor = &self->operand.tensor;
    switch ((enum field)(uintptr_t)field) {
    case SHAPE: return tuple_of(tensor->shape, tensor->ndim);
    case DTYPE: return PyUnicode_FromString(opdock_type_name(opdock_type_of(tensor->dtype)));
    case DEVICE: return Py_NewRef(self->operand.device->name);
    case PLACE: return Py_BuildValue("ii", tensor->device.type, tensor->device.id);
    case MEMORY: return memory_of(&self->operand);
    case CONTIGUOUS: return PyBool_FromLong(is_contiguous(tensor));
    default: return Py_NewRef((PyObject *)self->engine);
    }
}

static PyGetSetDef fields[] = {
    {"shape", get, NULL, "The length of each axis.", (void *)SHAPE},
    {"dtype", get, NULL, "The element type's name, such as \"f32\".", (void *)DTYPE},
    {"device", get, NULL, "The device's name, such as \"cuda:0\".", (void *)DEVICE},
    {"_place", get, NULL, NULL, (void *)PLACE},
    {"_memory", get, NULL, NULL, (void *)MEMORY},
    {"_contiguous", get, NULL, NULL, (void *)CONTIGUOUS},
    {"_engine", get, NULL, NULL, (void *)ENGINE},
    {0}};
static PyMethodDef methods[] = {{"_receive", receive, METH_O, NULL},
                                {"_view", strided_view, METH_VARARGS, NULL},
                                {"_wait", wait, METH_NOARGS, NULL},
                                {"_capsule", export_capsule, METH_VARARGS, NULL},
                                {0}};
static PyType_Slot slots[] = {
    {Py_tp_dealloc, free_tensor}, {Py_tp_getset, fields}, {Py_tp_methods, methods}, {0}};
PyType_Spec tensor_spec = {
    "opdock._core.Tensor", sizeof(struct tensor), 0,
    Py_TPFLAGS_BASETYPE | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
