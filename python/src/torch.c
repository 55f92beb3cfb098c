/* Reads a plain PyTorch tensor without running Python.
 *
 * The public way, DLPack's C exchange API and is_neg(), takes as long for three tensors as PyTorch
 * takes for a whole op. So each tensor read that way teaches a shortcut: another one with the same
 * dispatch keys is just as plain, and is read through PyTorch's stable C functions. */
#include "binding.h"

#include <string.h>

enum { MOST_KEY_SETS = 16, DTYPE_CODES = 64 };

/* What _torch.py found and tested. A handle is the address of a pointer to a TensorImpl. */
struct shortcut {
    size_t handle_offset; /* in the Python object */
    size_t keys_offset;   /* in the TensorImpl */
    int32_t (*dim)(void *handle, int64_t *ndim);
    int32_t (*sizes)(void *handle, const int64_t **shape);
    int32_t (*strides)(void *handle, const int64_t **strides);
    int32_t (*data_ptr)(void *handle, void **data);
    int32_t (*storage_offset)(void *handle, int64_t *elements);
    int32_t (*dtype)(void *handle, int32_t *code);
    int32_t (*device_index)(void *handle, int32_t *index);
};

/* Of a tracer or of forward-mode gradients. */
struct signs {
    bool (*thread_has_key)(uint16_t key);
    uint16_t keys[3];
    PyObject *forward_ad, *level_name, *no_level;
};

struct torch {
    const struct dl_exchange *exchange;
    PyObject *grad_enabled;
    struct signs signs;       /* all zeros if there are none */
    struct shortcut shortcut; /* all zeros if there is none */
    int key_set_count;
    struct {
        uint64_t keys;
        int32_t device_type;
    } key_sets[MOST_KEY_SETS];
    opdock_dtype dtypes[DTYPE_CODES]; /* by PyTorch's code; with no lanes if not yet seen */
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

struct torch *torch_new(PyObject *capsule, PyObject *shortcut, PyObject *grad_enabled,
                        PyObject *signs) {
    const struct dl_exchange *exchange = PyCapsule_IsValid(capsule, EXCHANGE_CAPSULE)
                                             ? PyCapsule_GetPointer(capsule, EXCHANGE_CAPSULE)
                                             : NULL;
    if (!exchange || exchange->major != DL_MAJOR || !exchange->borrow)
        return NULL;
    struct torch *torch = PyMem_Calloc(1, sizeof *torch);
    if (!torch)
        return NULL;
    torch->exchange = exchange;
    torch->grad_enabled = Py_NewRef(grad_enabled);
    torch->signs = read_signs(signs);
    if (PyBytes_Check(shortcut) && PyBytes_Size(shortcut) == sizeof torch->shortcut)
        memcpy(&torch->shortcut, PyBytes_AsString(shortcut), sizeof torch->shortcut);
    return torch;
}

static void *handle_of(const struct torch *torch, PyObject *array) {
    return (char *)array + torch->shortcut.handle_offset;
}

static uint64_t keys_of(const struct torch *torch, void *handle) {
    uint64_t keys = 0;
    memcpy(&keys, *(char **)handle + torch->shortcut.keys_offset, sizeof keys);
    return keys;
}

/* DLPack's device type, or 0 for keys not yet seen. */
static int32_t known_device_type(const struct torch *torch, uint64_t keys) {
    for (int i = 0; i < torch->key_set_count; i++)
        if (torch->key_sets[i].keys == keys)
            return torch->key_sets[i].device_type;
    return 0;
}

static void learn(struct torch *torch, void *handle, const opdock_tensor *tensor) {
    int32_t code = 0;
    if (torch->shortcut.dtype(handle, &code) == 0 && code >= 0 && code < DTYPE_CODES)
        torch->dtypes[code] = tensor->dtype;
    uint64_t keys = keys_of(torch, handle);
    if (!known_device_type(torch, keys) && torch->key_set_count < MOST_KEY_SETS) {
        torch->key_sets[torch->key_set_count].keys = keys;
        torch->key_sets[torch->key_set_count++].device_type = tensor->device.type;
    }
}

/* PyTorch adds a tensor's offset to the null pointer of a storage that was freed. */
static bool has_storage(const opdock_tensor *tensor, int64_t offset) {
    return offset >= 0 && (uintptr_t)tensor->data > (uintptr_t)offset * (tensor->dtype.bits / 8);
}

static bool read_by_shortcut(const struct torch *torch, void *handle, opdock_tensor *tensor) {
    const struct shortcut *get = &torch->shortcut;
    int32_t code = 0;
    int64_t ndim = 0;
    int64_t offset = 0;
    *tensor = (opdock_tensor){.device = {known_device_type(torch, keys_of(torch, handle)), 0}};
    if (!tensor->device.type || get->dtype(handle, &code) || code < 0 || code >= DTYPE_CODES ||
        !torch->dtypes[code].lanes || get->dim(handle, &ndim) ||
        get->sizes(handle, &tensor->shape) || get->strides(handle, &tensor->strides) ||
        get->data_ptr(handle, &tensor->data) || get->storage_offset(handle, &offset) ||
        (tensor->device.type != OPDOCK_DL_CPU && get->device_index(handle, &tensor->device.id)))
        return false;
    tensor->ndim = (int32_t)ndim;
    tensor->dtype = torch->dtypes[code];
    return has_storage(tensor, offset);
}

static bool is_false(PyObject *answer) {
    Py_XDECREF(answer);
    return answer == Py_False;
}

static bool read_by_exchange(struct torch *torch, PyObject *array, opdock_tensor *tensor) {
    if (!is_false(PyObject_CallMethodObjArgs(array, globals.is_neg, NULL)))
        return false;
    PyObject *offset = PyObject_CallMethodObjArgs(array, globals.storage_offset, NULL);
    bool plain = offset && torch->exchange->borrow(array, tensor) == 0 &&
                 has_storage(tensor, PyLong_AsLongLong(offset)) &&
                 opdock_type_of(tensor->dtype) != OPDOCK_TYPE_COUNT;
    Py_XDECREF(offset);
    if (plain && torch->shortcut.dim)
        learn(torch, handle_of(torch, array), tensor);
    return plain;
}

static bool needs_no_gradient(const struct torch *torch, PyObject *array) {
    PyObject *requires = PyObject_GetAttr(array, globals.requires_grad);
    return requires && (is_false(requires) || is_false(PyObject_CallNoArgs(torch->grad_enabled)));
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

bool torch_read(struct torch *torch, PyObject *array, bool fresh, opdock_tensor *tensor,
                void **stream) {
    bool plain =
        (fresh || needs_no_gradient(torch, array)) &&
        ((torch->shortcut.dim && read_by_shortcut(torch, handle_of(torch, array), tensor)) ||
         read_by_exchange(torch, array, tensor)) &&
        (tensor->device.type != OPDOCK_DL_CUDA ||
         torch->exchange->current_stream(OPDOCK_DL_CUDA, tensor->device.id, stream) == 0);
    if (!plain)
        PyErr_Clear();
    return plain;
}
