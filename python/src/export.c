/* Lends an opdock.Array to another library, as a DLPack capsule. */
#include "binding.h"

#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

struct loan {
    union {
        DLManagedTensor legacy;
        DLManagedTensorVersioned versioned;
    } managed;
    PyObject *array;
    uintptr_t serial; /* also the context of its capsule */
    LIST_ENTRY(loan) link;
};

/* The loans that have not ended, newest first. The GIL guards them. */
static LIST_HEAD(, loan) loans;
static uintptr_t last_serial;

/* A consumer may let go on any thread, and after the interpreter has ended. */
static void let_go(struct loan *loan) {
    if (!Py_IsInitialized())
        return;
    PyGILState_STATE held = PyGILState_Ensure();
    LIST_REMOVE(loan, link);
    Py_DECREF(loan->array);
    PyGILState_Release(held);
    free(loan);
}

static void delete_legacy(DLManagedTensor *managed) {
    let_go(managed->manager_ctx);
}

static void delete_versioned(DLManagedTensorVersioned *managed) {
    let_go(managed->manager_ctx);
}

/* A consumer renames the capsule that it takes. But where PyTorch fails to import a tensor, it ends
 * the loan and leaves the name, so the capsule's pointer may be stale. */
static void drop_if_unused(PyObject *capsule) {
    if (!PyCapsule_IsValid(capsule, LEGACY_CAPSULE) &&
        !PyCapsule_IsValid(capsule, VERSIONED_CAPSULE))
        return;
    struct loan *loan = LIST_FIRST(&loans);
    while (loan && loan->serial != (uintptr_t)PyCapsule_GetContext(capsule))
        loan = LIST_NEXT(loan, link);
    if (loan)
        let_go(loan);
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
    struct loan *loan = malloc(sizeof *loan);
    if (!loan)
        return PyErr_NoMemory();
    const uint64_t flags = (own->read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                           (copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
    DLTensor tensor;
    memcpy(&tensor, &own->tensor, sizeof tensor);
    if (versioned)
        loan->managed.versioned = (DLManagedTensorVersioned){
            {DLPACK_MAJOR_VERSION, 0}, loan, delete_versioned, flags, tensor};
    else
        loan->managed.legacy = (DLManagedTensor){tensor, loan, delete_legacy};
    PyObject *capsule =
        PyCapsule_New(loan, versioned ? VERSIONED_CAPSULE : LEGACY_CAPSULE, drop_if_unused);
    if (!capsule) {
        free(loan);
        return NULL;
    }
    loan->array = Py_NewRef(self);
    loan->serial = ++last_serial;
    PyCapsule_SetContext(capsule, (void *)loan->serial);
    LIST_INSERT_HEAD(&loans, loan, link);
    return capsule;
}
