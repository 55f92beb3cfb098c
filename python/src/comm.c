/* A communicator, as a capsule that keeps its engine alive. Each call holds the capsule, so closing
 * an opdock.Comm on one thread cannot pull it from under another. */
#include "binding.h"

#include <string.h>

static const char capsule_name[] = "opdock.Comm";

struct gatherer {
    PyObject *function; /* gives all ranks' bytes, joined */
    size_t ranks;
};

/* A failure leaves its exception set, for the creation to raise. */
static opdock_status all_gather(void *user, const void *mine, size_t bytes, void *all) {
    const struct gatherer *gatherer = user;
    PyGILState_STATE held = PyGILState_Ensure();
    PyObject *joined = PyObject_CallFunction(gatherer->function, "y#", mine, (Py_ssize_t)bytes);
    const bool whole = joined && PyBytes_Size(joined) == (Py_ssize_t)(gatherer->ranks * bytes);
    if (whole)
        memcpy(all, PyBytes_AsString(joined), gatherer->ranks * bytes);
    Py_XDECREF(joined);
    PyGILState_Release(held);
    return whole ? OPDOCK_OK : OPDOCK_ERROR_COMM;
}

static void destroy(opdock_comm *comm) {
    PyThreadState *thread = PyEval_SaveThread();
    opdock_comm_destroy(comm);
    PyEval_RestoreThread(thread);
}

static void free_capsule(PyObject *capsule) {
    destroy(PyCapsule_GetPointer(capsule, capsule_name));
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

PyObject *comm_create(PyObject *engine, PyObject *args) {
    struct gatherer gatherer = {0};
    opdock_comm_options options = {
        .size = sizeof options, .all_gather = all_gather, .user = &gatherer};
    const char *name = NULL;
    long long workspace = 0;
    int open_all = 0;
    if (!PyArg_ParseTuple(args, "siiOdLp", &name, &options.rank, &options.ranks, &gatherer.function,
                          &options.timeout, &workspace, &open_all))
        return NULL;
    const struct device *device = engine_device((struct engine *)engine, name);
    if (!device)
        return NULL;
    gatherer.ranks = (size_t)options.ranks;
    options.workspace_bytes = (uint64_t)workspace;
    options.open_all = (uint32_t)open_all;
    opdock_comm *comm = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const opdock_status status = opdock_comm_create(device->handle, &options, &comm);
    PyEval_RestoreThread(thread);
    if (status != OPDOCK_OK)
        return PyErr_Occurred() ? NULL : raise_status(status);
    PyObject *capsule = PyCapsule_New(comm, capsule_name, free_capsule);
    if (capsule)
        PyCapsule_SetContext(capsule, Py_NewRef(engine));
    else
        destroy(comm);
    return capsule;
}

bool comm_borrow(PyObject *object, PyObject **holder, opdock_value *value) {
    *holder = PyObject_GetAttr(object, globals.handle);
    if (*holder == Py_None) {
        PyErr_SetString(PyExc_ValueError, "is closed");
        return false;
    }
    if (!*holder || !PyCapsule_IsValid(*holder, capsule_name)) {
        PyErr_Clear();
        return refuse_type("must be an opdock.Comm, not %U", object);
    }
    *value = opdock_comm_value(PyCapsule_GetPointer(*holder, capsule_name));
    return true;
}

void comm_refuse(PyObject *const *args, Py_ssize_t count) {
    PyObject *type = NULL;
    PyObject *error = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *handle = PyObject_GetAttr(args[i], globals.handle);
        if (PyCapsule_IsValid(handle, capsule_name))
            Py_XDECREF(PyObject_CallMethod(args[i], "_refuse", NULL));
        Py_XDECREF(handle);
        PyErr_Clear();
    }
    PyErr_Restore(type, error, traceback);
}

struct waiter {
    opdock_comm *comm;
    PyThreadState *thread;
    bool interrupted;
};

/* A parallel-for of one thread, which a call on the cpu enters now and then while it waits. */
static void handle_signals(void *user, int64_t count, opdock_task *task, void *argument) {
    struct waiter *waiter = user;
    for (int64_t index = 0; index < count; index++)
        task(argument, index);
    if (waiter->interrupted)
        return;
    PyEval_RestoreThread(waiter->thread);
    waiter->interrupted = PyErr_CheckSignals() != 0;
    waiter->thread = PyEval_SaveThread();
    if (waiter->interrupted)
        opdock_comm_abort(waiter->comm);
}

opdock_status comm_call(PyObject *capsule, opdock_device *device, const opdock_op *op,
                        const opdock_value *args, uint32_t count, opdock_options options) {
    struct waiter waiter = {.comm = PyCapsule_GetPointer(capsule, capsule_name)};
    const opdock_parallel alone = {sizeof alone, 1, &waiter, handle_signals};
    options.parallel = &alone;
    waiter.thread = PyEval_SaveThread();
    const opdock_status status = opdock_call(device, op, args, count, &options);
    PyEval_RestoreThread(waiter.thread);
    return waiter.interrupted ? OPDOCK_ERROR_COMM : status;
}

PyObject *comm_check(PyObject *module, PyObject *capsule) {
    (void)module;
    opdock_comm *comm = PyCapsule_GetPointer(capsule, capsule_name);
    if (!comm)
        return NULL;
    const opdock_status status = opdock_comm_check(comm);
    return status == OPDOCK_OK ? Py_NewRef(Py_None) : raise_status(status);
}

PyObject *comm_abort(PyObject *module, PyObject *capsule) {
    (void)module;
    opdock_comm *comm = PyCapsule_GetPointer(capsule, capsule_name);
    opdock_comm_abort(comm);
    return comm ? Py_NewRef(Py_None) : NULL;
}
