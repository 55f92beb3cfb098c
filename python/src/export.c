/* Lends an opdock.Array to another library, as a DLPack capsule. */
#include "binding.h"

#include <stdlib.h>
#include <string.h>

/* A consumer may let go on any thread, and after the interpreter has ended. */
static void let_go(void *array) {
    if (!Py_IsInitialized())
        return;
    PyGILState_STATE held = PyGILState_Ensure();
    Py_DECREF((PyObject *)array);
    PyGILState_Release(held);
}

static void delete_legacy(DLManagedTensor *managed) {
    let_go(managed->manager_ctx);
    free(managed);
}

static void delete_versioned(DLManagedTensorVersioned *managed) {
    let_go(managed->manager_ctx);
    free(managed);
}

/* A consumer renames the capsule that it takes. */
static void drop_if_unused(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, LEGACY_CAPSULE))
        delete_legacy(PyCapsule_GetPointer(capsule, LEGACY_CAPSULE));
    else if (PyCapsule_IsValid(capsule, VERSIONED_CAPSULE))
        delete_versioned(PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE));
}

PyObject *export_capsule(PyObject *self, PyObject *args) {
    int versioned = 0;
    int copied = 0;
    if (!PyArg_ParseTuple(args, "pp", &versioned, &copied))
        return NULL;
    const struct operand *own = &((struct tensor *)self)->operand;
    for (int32_t axis = 0; axis < own->tensor.ndim; axis++)
        if (own->strides[axis] < 0) /* PyTorch would abort the process */
            return PyErr_Format(PyExc_BufferError,
                                "the array has a negative stride; pass it through opdock.copy");
    if (own->read_only && !versioned)
        return PyErr_Format(PyExc_BufferError,
                            "the array is read-only, which only DLPack 1 and later can say");
    union {
        DLManagedTensor legacy;
        DLManagedTensorVersioned versioned;
    } *managed = malloc(sizeof *managed);
    if (!managed)
        return PyErr_NoMemory();
    const uint64_t flags = (own->read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                           (copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
    DLTensor tensor;
    memcpy(&tensor, &own->tensor, sizeof tensor);
    if (versioned)
        managed->versioned = (DLManagedTensorVersioned){
            {DLPACK_MAJOR_VERSION, 0}, self, delete_versioned, flags, tensor};
    else
        managed->legacy = (DLManagedTensor){tensor, self, delete_legacy};
    PyObject *capsule =
        PyCapsule_New(managed, versioned ? VERSIONED_CAPSULE : LEGACY_CAPSULE, drop_if_unused);
    if (capsule)
        Py_INCREF(self);
    else
        free(managed);
    return capsule;
}
