/* A call from C, for PyTorch's shim, which has read the tensors itself. It takes the GIL only to
 * find the device, and the flags of this thread or task. */
#include "binding.h"

bool direct_call(const struct op *op, opdock_place place, const opdock_value *args, uint32_t count,
                 opdock_options *options) {
    PyObject *scope = NULL;
    PyGILState_STATE held = PyGILState_Ensure();
    const struct device *device = engine_device_at(op->engine, place);
    bool ready = device && engine_scope(op->engine, NULL, &scope, &options->scope);
    if (!ready)
        PyErr_Clear();
    torch_apply_threads();
    PyGILState_Release(held);

    bool ran = ready && opdock_call(device->handle, op->handle, args, count, options) == OPDOCK_OK;
    if (scope) {
        held = PyGILState_Ensure();
        Py_DECREF(scope);
        PyGILState_Release(held);
    }
    return ran;
}
