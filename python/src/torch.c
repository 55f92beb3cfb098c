/* Reads a plain PyTorch tensor without making a capsule.
 *
 * DLPack's C exchange API does that on every release, but with is_neg() it takes as long for three
 * tensors as half of a small op. Where PyTorch's stable C functions include is_neg, they are used
 * instead, for the dtypes and devices whose codes the exchange API has already explained. */
#include "binding.h"

#include <string.h>

enum { CODES = 64 };

/* In the order of _torch.py. A handle is the address of an at::Tensor. */
struct stable_getters {
    int32_t (*is_neg)(void *handle, bool *negated);
    int32_t (*dtype)(void *handle, int32_t *code);
    int32_t (*device_type)(void *handle, int32_t *code);
    int32_t (*device_index)(void *handle, int32_t *index);
    int32_t (*dim)(void *handle, int64_t *ndim);
    int32_t (*sizes)(void *handle, int64_t **shape);
    int32_t (*strides)(void *handle, int64_t **strides);
    int32_t (*data_ptr)(void *handle, void **data);
};

/* What shows that a tracer or forward-mode gradients are active. */
struct signs {
    bool (*thread_has_key)(uint16_t key);
    uint16_t keys[3];
    PyObject *forward_ad, *level_name, *no_level;
};

struct torch {
    const DLPackExchangeAPI *api;
    PyObject *grad_enabled, *is_neg;
    PyObject *requires_grad; /* the attribute's descriptor, which spares a look-up */
    descrgetfunc get;
    struct stable_getters stable; /* all zeros if this PyTorch lacks one */
    DLDataType dtypes[CODES];     /* by PyTorch's codes; zeros until a tensor has had it */
    DLDeviceType device_types[CODES];
    struct signs signs; /* all zeros if there are none */
};

static struct signs read_signs(PyObject *given) {
    struct signs signs = {0};
    Py_ssize_t address = 0;
    if (given == Py_None ||
        !PyArg_ParseTuple(given, "nHHHO!", &address, &signs.keys[0], &signs.keys[1], &signs.keys[2],
                          &PyDict_Type, &signs.forward_ad) ||
        !(signs.level_name = PyUnicode_InternFromString("_current_level"))) {
        PyErr_Clear();
        return (struct signs){0};
    }
    Py_INCREF(signs.forward_ad);
    signs.no_level = PyLong_FromLong(-1); /* of which there is one */
    signs.thread_has_key = (bool (*)(uint16_t))address;
    return signs;
}

struct torch *torch_new(PyObject *exchange) {
    struct torch found = {0};
    PyObject *capsule = NULL;
    PyObject *signs = NULL;
    PyObject *getters = NULL;
    if (PyArg_ParseTuple(exchange, "OOOOSO", &capsule, &found.grad_enabled, &found.is_neg,
                         &found.requires_grad, &getters, &signs))
        found.api = PyCapsule_GetPointer(capsule, EXCHANGE_CAPSULE);
    PyErr_Clear();
    const bool usable = found.api && found.api->header.version.major == DLPACK_MAJOR_VERSION &&
                        found.api->dltensor_from_py_object_no_sync;
    struct torch *torch = usable ? PyMem_Malloc(sizeof *torch) : NULL;
    if (!torch)
        return NULL;
    Py_INCREF(exchange); /* which keeps the functions */
    found.get = (descrgetfunc)PyType_GetSlot(Py_TYPE(found.requires_grad), Py_tp_descr_get);
    if (PyBytes_Size(getters) == sizeof found.stable)
        memcpy(&found.stable, PyBytes_AsString(getters), sizeof found.stable);
    found.signs = read_signs(signs);
    *torch = found;
    return torch;
}

bool torch_is_eager(const struct torch *torch) {
    const struct signs *signs = &torch->signs;
    if (!signs->thread_has_key)
        return false;
    for (size_t i = 0; i < sizeof signs->keys / sizeof *signs->keys; i++)
        if (signs->thread_has_key(signs->keys[i]))
            return false;
    return PyDict_GetItemWithError(signs->forward_ad, signs->level_name) == signs->no_level;
}

static bool is_false(PyObject *answer) {
    Py_XDECREF(answer);
    return answer == Py_False;
}

static bool needs_no_gradient(const struct torch *torch, PyObject *array) {
    PyObject *requires = torch->get(torch->requires_grad, array, NULL);
    return requires && (is_false(requires) || is_false(PyObject_CallNoArgs(torch->grad_enabled)));
}

/* PyTorch adds a tensor's offset to the null pointer of a storage that was freed. No offset reaches
 * 16 TiB, so only a lower address needs the look. */
static bool has_storage(PyObject *array, const DLTensor *tensor) {
    const uint64_t address = (uintptr_t)tensor->data;
    if (address >> 44)
        return true;
    PyObject *number = PyObject_CallMethodObjArgs(array, globals.storage_offset, NULL);
    const long long offset = number ? PyLong_AsLongLong(number) : -1;
    Py_XDECREF(number);
    return offset >= 0 && address > (uint64_t)offset * (tensor->dtype.bits / 8);
}

/* PyTorch's header for extensions, python_variable.h, puts the at::Tensor first in the object. */
static void *handle_of(PyObject *array) {
    return array + 1;
}

struct codes {
    int32_t dtype, device_type;
};

static bool read_codes(const struct stable_getters *get, void *handle, struct codes *codes) {
    return get->is_neg && !get->dtype(handle, &codes->dtype) && (uint32_t)codes->dtype < CODES &&
           !get->device_type(handle, &codes->device_type) && (uint32_t)codes->device_type < CODES;
}

static bool read_by_getters(const struct torch *torch, void *handle, struct codes codes,
                            DLTensor *tensor) {
    const struct stable_getters *get = &torch->stable;
    bool negated = true;
    int64_t ndim = 0;
    *tensor = (DLTensor){.device = {torch->device_types[codes.device_type], 0},
                         .dtype = torch->dtypes[codes.dtype]};
    const bool read =
        tensor->dtype.lanes && tensor->device.device_type && !get->is_neg(handle, &negated) &&
        !negated && !get->dim(handle, &ndim) && !get->sizes(handle, &tensor->shape) &&
        !get->strides(handle, &tensor->strides) && !get->data_ptr(handle, &tensor->data) &&
        (tensor->device.device_type == kDLCPU ||
         !get->device_index(handle, &tensor->device.device_id));
    tensor->ndim = (int32_t)ndim;
    return read;
}

static bool read_by_exchange(const struct torch *torch, PyObject *array, bool fresh,
                             DLTensor *tensor) {
    return (fresh || is_false(PyObject_CallFunctionObjArgs(torch->is_neg, array, NULL))) &&
           torch->api->dltensor_from_py_object_no_sync(array, tensor) == 0 &&
           opdock_type_of((opdock_dtype){tensor->dtype.code, tensor->dtype.bits,
                                         tensor->dtype.lanes}) != OPDOCK_TYPE_COUNT;
}

static bool read_layout(struct torch *torch, PyObject *array, bool fresh, DLTensor *tensor) {
    struct codes codes;
    const bool has_codes = read_codes(&torch->stable, handle_of(array), &codes);
    if (has_codes && read_by_getters(torch, handle_of(array), codes, tensor))
        return true;
    if (!read_by_exchange(torch, array, fresh, tensor))
        return false;
    if (has_codes) {
        torch->dtypes[codes.dtype] = tensor->dtype;
        torch->device_types[codes.device_type] = tensor->device.device_type;
    }
    return true;
}

bool torch_read(struct torch *torch, PyObject *array, bool fresh, DLTensor *tensor, void **stream) {
    const bool plain =
        (fresh || needs_no_gradient(torch, array)) && read_layout(torch, array, fresh, tensor) &&
        has_storage(array, tensor) &&
        (tensor->device.device_type != kDLCUDA ||
         torch->api->current_work_stream(kDLCUDA, tensor->device.device_id, stream) == 0);
    if (!plain)
        PyErr_Clear();
    return plain;
}
