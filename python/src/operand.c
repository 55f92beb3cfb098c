/* Borrows an array's memory, with no copy. The shape and strides are copied, since another thread
 * may reshape the array while the GIL is released. Messages lack their subject: see name_culprit.
 */
#include "binding.h"

#include <string.h>

static bool check_rank(int ndim) {
    if (ndim >= 0 && ndim <= OPDOCK_MAX_RANK)
        return true;
    PyErr_Format(PyExc_ValueError, "has rank %d; the most is %d", ndim, OPDOCK_MAX_RANK);
    return false;
}

static bool copy_layout(struct operand *operand, const opdock_tensor *from) {
    if (!check_rank(from->ndim))
        return false;
    uint64_t row_major = 1; /* wraps only for a tensor that validation refuses */
    for (int32_t axis = from->ndim - 1; axis >= 0; axis--) {
        operand->shape[axis] = from->shape[axis];
        operand->strides[axis] = from->strides ? from->strides[axis] : (int64_t)row_major;
        row_major *= (uint64_t)from->shape[axis];
    }
    operand->tensor = *from;
    return true;
}

/* ---- The buffer protocol ---- */

static opdock_type type_of_format(const Py_buffer *view) {
    const char *format = view->format ? view->format : "B";
    format += *format && strchr("@=<", *format);
    opdock_dtype dtype = {OPDOCK_DL_BOOL, (uint8_t)(8 * view->itemsize), 1};
    if (strlen(format) != 1 || view->itemsize > 8 || !strchr("?bhilqnBHILQNefd", *format))
        return OPDOCK_TYPE_COUNT;
    if (*format != '?')
        dtype.code = strchr("efd", *format) ? OPDOCK_DL_FLOAT
                     : *format < 'a'        ? OPDOCK_DL_UINT
                                            : OPDOCK_DL_INT;
    return opdock_type_of(dtype);
}

static bool take_buffer(struct operand *operand, int request) {
    operand->buffered = PyObject_GetBuffer(operand->array, &operand->view, request) == 0;
    if (!operand->buffered && PyErr_ExceptionMatches(PyExc_BufferError))
        PyErr_SetString(PyExc_ValueError, "does not lend its memory as a strided buffer");
    return operand->buffered && check_rank(operand->view.ndim);
}

static bool read_buffer(struct operand *operand, opdock_type type) {
    const Py_buffer *view = &operand->view;
    const int size_log2 = __builtin_ctz((unsigned)opdock_type_size(type));
    int64_t row_major = (int64_t)1 << size_log2;
    for (int axis = view->ndim - 1; axis >= 0; axis--) {
        int64_t bytes = view->strides ? view->strides[axis] : row_major;
        operand->shape[axis] = view->shape[axis];
        operand->strides[axis] = bytes >> size_log2;
        row_major = (int64_t)((uint64_t)row_major * (uint64_t)view->shape[axis]);
        if ((bytes & ((1 << size_log2) - 1)) && view->shape[axis] > 1) {
            PyErr_Format(PyExc_ValueError, "is not aligned to its %s elements: a stride is %lld",
                         opdock_type_name(type), (long long)bytes);
            return false;
        }
    }
    operand->read_only = view->readonly;
    operand->tensor = (opdock_tensor){.data = view->buf,
                                      .device = {OPDOCK_DL_CPU, 0},
                                      .ndim = view->ndim,
                                      .dtype = opdock_dtype_of(type)};
    return true;
}

static bool borrow_by_format(struct operand *operand) {
    if (!take_buffer(operand, PyBUF_RECORDS_RO))
        return false;
    opdock_type type = type_of_format(&operand->view);
    if (type != OPDOCK_TYPE_COUNT)
        return read_buffer(operand, type);
    PyErr_Format(PyExc_TypeError, "has the buffer format \"%s\", which is no dtype of opdock's",
                 operand->view.format);
    return false;
}

/* NumPy has no format for bfloat16. */
static bool borrow_by_dtype(struct operand *operand) {
    PyObject *dtype = PyObject_GetAttr(operand->array, globals.dtype);
    PyObject *index = dtype ? PyObject_GetItem(operand->library->types, dtype) : NULL;
    long type = index ? PyLong_AsLong(index) : -1;
    if (type >= 0)
        ndarray_learn(dtype, (opdock_type)type);
    Py_XDECREF(index);
    Py_XDECREF(dtype);
    if (type < 0 || !take_buffer(operand, PyBUF_STRIDES))
        return false;
    if (operand->view.itemsize == opdock_type_size((opdock_type)type))
        return read_buffer(operand, (opdock_type)type);
    PyErr_SetString(PyExc_TypeError, "has a buffer that does not match its dtype");
    return false;
}

static bool borrow_by_struct(struct operand *operand) {
    opdock_type type = ndarray_read(operand->array, &operand->view);
    return type == OPDOCK_TYPE_COUNT ? borrow_by_dtype(operand) : read_buffer(operand, type);
}

/* ---- DLPack ---- */

static bool copy_dltensor(struct operand *operand, const DLTensor *theirs) {
    opdock_tensor ours;
    _Static_assert(sizeof ours == sizeof *theirs, "the two have one layout");
    memcpy(&ours, theirs, sizeof ours);
    return copy_layout(operand, &ours);
}

static bool read_capsule(struct operand *operand) {
    if (PyCapsule_IsValid(operand->capsule, LEGACY_CAPSULE)) {
        const DLManagedTensor *legacy = PyCapsule_GetPointer(operand->capsule, LEGACY_CAPSULE);
        return copy_dltensor(operand, &legacy->dl_tensor);
    }
    const DLManagedTensorVersioned *managed =
        PyCapsule_IsValid(operand->capsule, VERSIONED_CAPSULE)
            ? PyCapsule_GetPointer(operand->capsule, VERSIONED_CAPSULE)
            : NULL;
    if (!managed || managed->version.major != DLPACK_MAJOR_VERSION) {
        PyErr_SetString(PyExc_TypeError, "gave no unused capsule of DLPack 1 from its __dlpack__");
        return false;
    }
    operand->read_only |=
        (managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) != 0;
    return copy_dltensor(operand, &managed->dl_tensor);
}

/* DLPack gives managed memory the id 0, whichever GPU it belongs to. */
static bool find_managing_gpu(struct operand *operand) {
    PyObject *ordinal =
        PyObject_CallMethod(operand->library->source, "managing_gpu", "OK", operand->array,
                            (unsigned long long)operand->tensor.data);
    operand->tensor.device.id = ordinal ? (int32_t)PyLong_AsLong(ordinal) : 0;
    Py_XDECREF(ordinal);
    return !PyErr_Occurred();
}

/* The capsule is held and never consumed, so its own destructor lets the memory go. */
static bool borrow_by_capsule(struct operand *operand) {
    PyObject *exported =
        PyObject_CallFunctionObjArgs(operand->library->export, operand->array, NULL);
    PyObject *capsule = NULL;
    PyObject *stream = NULL;
    int writable = 0;
    if (exported && PyArg_ParseTuple(exported, "OOp", &capsule, &stream, &writable)) {
        operand->capsule = Py_NewRef(capsule);
        operand->read_only = !writable;
        operand->foreign = stream == Py_None;
        operand->stream = operand->foreign ? NULL : PyLong_AsVoidPtr(stream);
    }
    Py_XDECREF(exported);
    if (PyErr_Occurred() || !read_capsule(operand))
        return false;
    /* CuPy divides a negative stride by the element's size as if it were unsigned. */
    const int64_t size = operand->tensor.dtype.bits / 8;
    for (int32_t axis = 0; size && axis < operand->tensor.ndim; axis++)
        operand->strides[axis] =
            (int64_t)((uint64_t)operand->strides[axis] * (uint64_t)size) / size;
    return operand->tensor.device.type != kDLCUDAManaged || find_managing_gpu(operand);
}

/* A tensor that is not plain is left to the library's `export`, to take or to refuse. */
static bool borrow_by_exchange(struct operand *operand, enum borrowing how) {
    DLTensor tensor;
    if (how != LASTING && torch_read(operand->library->torch, operand->array, how == FRESH, &tensor,
                                     &operand->stream))
        return copy_dltensor(operand, &tensor);
    return borrow_by_capsule(operand);
}

static bool borrow_own(struct operand *operand, struct engine *engine) {
    const struct tensor *own = (const struct tensor *)operand->array;
    operand->device = own->operand.device;
    operand->read_only = own->operand.read_only;
    if (own->engine != engine && (operand->device->info->traits & OPDOCK_OPAQUE_BUFFERS)) {
        PyErr_Format(PyExc_ValueError, "is on the %U of another Context", operand->device->name);
        return false;
    }
    if (own->engine != engine)
        operand->device = engine_device(engine, operand->device->info->name);
    return operand->device && copy_layout(operand, &own->operand.tensor);
}

static bool borrow(struct operand *operand, struct engine *engine, enum borrowing how) {
    switch (operand->library->access) {
    case BY_FORMAT: return borrow_by_format(operand);
    case BY_DTYPE: return borrow_by_dtype(operand);
    case BY_STRUCT: return borrow_by_struct(operand);
    case BY_EXCHANGE: return borrow_by_exchange(operand, how);
    case BY_CAPSULE: return borrow_by_capsule(operand);
    default: return borrow_own(operand, engine);
    }
}

static bool check_dtype(opdock_dtype dtype) {
    if (opdock_type_of(dtype) != OPDOCK_TYPE_COUNT)
        return true;
    PyErr_Format(PyExc_TypeError, "has a dtype that opdock lacks (DLPack code %d, %d bits)",
                 dtype.code, dtype.bits);
    return false;
}

bool operand_borrow(struct operand *operand, struct engine *engine, PyObject *array,
                    enum borrowing how) {
    operand->library = library_for(array);
    if (!operand->library)
        return false;
    operand->array = Py_NewRef(array);
    operand->device = NULL;
    operand->stream = operand->capsule = NULL;
    operand->foreign = operand->read_only = operand->buffered = false;
    bool borrowed = borrow(operand, engine, how) && check_dtype(operand->tensor.dtype);
    if (borrowed && !operand->device)
        operand->device = engine_device_at(engine, operand->tensor.device);
    if (!borrowed || !operand->device) {
        operand_release(operand);
        return false;
    }
    operand->tensor.device = operand->device->info->place;
    operand->tensor.shape = operand->shape;
    operand->tensor.strides = operand->strides;
    return true;
}

void operand_release(struct operand *operand) {
    if (operand->buffered)
        PyBuffer_Release(&operand->view);
    operand->buffered = false;
    if (operand->capsule) { /* some producers' destructors cannot run beside an exception */
        PyObject *raised[3];
        PyErr_Fetch(&raised[0], &raised[1], &raised[2]);
        Py_CLEAR(operand->capsule);
        PyErr_Restore(raised[0], raised[1], raised[2]);
    }
    Py_CLEAR(operand->array);
}
