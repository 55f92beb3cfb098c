/* Lends a context to PyTorch's shim, which calls from C++ on any thread, until the process ends. */
#include "binding.h"

/* A thread may hold the GIL while it waits for this one. So that is taken only where flags can be
 * in force: on one of Python's own threads, in a program that has set some. */
static bool may_have_flags(const struct engine *engine) {
    return engine->has_had_flags && Py_IsInitialized() && PyGILState_GetThisThreadState();
}

static opdock_status call_with_flags(struct engine *engine, opdock_device *device,
                                     const opdock_op *op, const opdock_value *args, uint32_t count,
                                     opdock_options *options) {
    PyObject *scope = NULL;
    if (may_have_flags(engine)) {
        const PyGILState_STATE held = PyGILState_Ensure();
        if (!PyErr_Occurred() && !engine_scope(engine, NULL, &scope, &options->scope))
            PyErr_Clear();
        PyGILState_Release(held);
    }
    const opdock_status status = opdock_call(device, op, args, count, options);
    if (scope) {
        const PyGILState_STATE held = PyGILState_Ensure();
        Py_DECREF(scope);
        PyGILState_Release(held);
    }
    return status;
}

PyObject *direct_lend(PyObject *self, PyObject *unused) {
    (void)unused;
    struct engine *engine = (struct engine *)Py_NewRef(self);
    return Py_BuildValue("nnnn", (Py_ssize_t)opdock_get_api(OPDOCK_ABI),
                         (Py_ssize_t)engine->context, (Py_ssize_t)call_with_flags,
                         (Py_ssize_t)engine);
}
