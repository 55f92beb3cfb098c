/* The cpu device takes its count of threads from OpenMP, which keeps one for each thread. PyTorch
 * sets that lazily, when a thread first asks for it, so each thread that calls an op asks once. */
#include "binding.h"

void torch_apply_threads(void) {
    static _Thread_local bool applied;
    static Py_ssize_t modules_without_torch; /* how many there were at the last look */
    static PyObject *modules;
    if (!modules)
        modules = Py_XNewRef(PySys_GetObject("modules"));
    if (!modules || PyDict_Size(modules) == modules_without_torch || applied)
        return;
    PyObject *torch = PyDict_GetItemString(modules, "torch");
    if (!torch || torch == Py_None) {
        modules_without_torch = PyDict_Size(modules);
        return;
    }
    PyObject *count = PyObject_CallMethod(torch, "get_num_threads", NULL);
    applied = count != NULL; /* or it is still being imported */
    Py_XDECREF(count);
    PyErr_Clear();
}
