/* Reads a plain PyTorch tensor through DLPack's C exchange API, which makes no capsule. */
#include "binding.h"

/* What shows that a tracer or forward-mode gradients are active. */
struct signs {
    bool (*thread_has_key)(uint16_t key);
    uint16_t keys[3];
    PyObject *forward_ad, *level_name, *no_level;
};

struct torch {
    const DLPackExchangeAPI *api;
    PyObject *grad_enabled, *is_neg;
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
    if (PyArg_ParseTuple(exchange, "OOOO", &capsule, &found.grad_enabled, &found.is_neg, &signs))
        found.api = PyCapsule_GetPointer(capsule, EXCHANGE_CAPSULE);
    PyErr_Clear();
    const bool usable = found.api && found.api->header.version.major == DLPACK_MAJOR_VERSION &&
                        found.api->dltensor_from_py_object_no_sync;
    struct torch *torch = usable ? PyMem_Malloc(sizeof *torch) : NULL;
    if (!torch)
        return NULL;
    Py_INCREF(exchange); /* which keeps the functions */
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
    PyObject *requires = PyObject_GetAttr(array, globals.requires_grad);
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

bool torch_read(const struct torch *torch, PyObject *array, bool fresh, DLTensor *tensor,
                void **stream) {
    const DLPackExchangeAPI *api = torch->api;
    const bool plain =
        (fresh || (needs_no_gradient(torch, array) &&
                   is_false(PyObject_CallFunctionObjArgs(torch->is_neg, array, NULL)))) &&
        api->dltensor_from_py_object_no_sync(array, tensor) == 0 && has_storage(array, tensor) &&
        opdock_type_of((opdock_dtype){tensor->dtype.code, tensor->dtype.bits,
                                      tensor->dtype.lanes}) != OPDOCK_TYPE_COUNT &&
        (tensor->device.device_type != kDLCUDA ||
         api->current_work_stream(kDLCUDA, tensor->device.device_id, stream) == 0);
    if (!plain)
        PyErr_Clear();
    return plain;
}
