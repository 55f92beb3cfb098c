/* A context, with its devices and scopes. Whatever may load a plugin runs without the GIL. */
#include "binding.h"

#include <stdio.h>
#include <string.h>

enum { MOST_SCOPES = 256 };

const struct device *engine_device(struct engine *engine, const char *name) {
    opdock_device *handle = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    opdock_status status = opdock_device_open(engine->context, name, &handle);
    PyEval_RestoreThread(thread);
    if (status != OPDOCK_OK)
        return raise_status(status);
    for (const struct device *known = engine->devices; known; known = known->next)
        if (known->handle == handle)
            return known;
    const opdock_device_info *info = opdock_device_describe(handle);
    PyObject *shown = PyUnicode_FromString(info->name);
    struct device *device = shown ? PyMem_Malloc(sizeof *device) : NULL;
    if (!device) {
        Py_XDECREF(shown);
        PyErr_NoMemory();
        return NULL;
    }
    *device = (struct device){engine->devices, handle, info, shown};
    engine->devices = device;
    return device;
}

const struct device *engine_device_at(struct engine *engine, opdock_place place) {
    if (place.type == OPDOCK_DL_CPU || place.type == kDLCUDAHost)
        place = (opdock_place){OPDOCK_DL_CPU, 0};
    else if (place.type == OPDOCK_DL_CUDA || place.type == kDLCUDAManaged)
        place.type = OPDOCK_DL_CUDA;
    else
        return (void *)PyErr_Format(PyExc_ValueError,
                                    "is on a device that is neither cpu nor cuda (DLPack type %d)",
                                    place.type);
    for (const struct device *known = engine->devices; known; known = known->next)
        if (known->info->place.type == place.type && known->info->place.id == place.id)
            return known;
    char name[32];
    snprintf(name, sizeof name, "%s:%d", place.type == OPDOCK_DL_CPU ? "cpu" : "cuda", place.id);
    return engine_device(engine, name);
}

static void destroy_scope(PyObject *holder) {
    opdock_scope_destroy(PyCapsule_GetPointer(holder, NULL));
}

static bool optional_text(PyObject *object, const char **text) {
    *text = object == Py_None ? NULL : text_of(object);
    return object == Py_None || *text;
}

static PyObject *create_scope(struct engine *engine, PyObject *flags, PyObject *impl) {
    const char *flags_text = NULL;
    const char *impl_text = NULL;
    if (!optional_text(flags, &flags_text) || !optional_text(impl, &impl_text))
        return NULL;
    opdock_scope *scope = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    opdock_status status = opdock_scope_create(engine->context, flags_text, impl_text, &scope);
    PyEval_RestoreThread(thread);
    if (status != OPDOCK_OK)
        return raise_status(status);
    PyObject *holder = PyCapsule_New(scope, NULL, destroy_scope);
    if (!holder)
        opdock_scope_destroy(scope);
    return holder;
}

static PyObject *find_scope(struct engine *engine, PyObject *flags, PyObject *impl) {
    if (impl != Py_None && !PyUnicode_Check(impl)) {
        refuse_type("impl must be a str such as \"cpu/avx2\", not %U", impl);
        return NULL;
    }
    PyObject *key = PyTuple_Pack(2, flags, impl);
    PyObject *holder = key ? Py_XNewRef(PyDict_GetItemWithError(engine->scopes, key)) : NULL;
    if (!holder && !PyErr_Occurred()) {
        holder = create_scope(engine, flags, impl);
        if (PyDict_Size(engine->scopes) >= MOST_SCOPES)
            PyDict_Clear(engine->scopes);
        if (holder && PyDict_SetItem(engine->scopes, key, holder) != 0)
            Py_CLEAR(holder);
    }
    Py_XDECREF(key);
    return holder;
}

bool engine_scope(struct engine *engine, PyObject *impl, PyObject **holder,
                  const opdock_scope **scope) {
    PyObject *flags = PyObject_CallNoArgs(engine->current_flags);
    if (!flags)
        return false;
    impl = impl ? impl : Py_None;
    bool plain = flags == Py_None && impl == Py_None;
    *holder = plain ? NULL : find_scope(engine, flags, impl);
    *scope = *holder ? PyCapsule_GetPointer(*holder, NULL) : NULL;
    Py_DECREF(flags);
    return plain || *holder;
}

PyObject *engine_scope_with(struct engine *engine, PyObject *impl, const char *setting) {
    PyObject *current = PyObject_CallNoArgs(engine->current_flags);
    PyObject *flags = !current             ? NULL
                      : current == Py_None ? PyUnicode_FromString(setting)
                                           : PyUnicode_FromFormat("%S,%s", current, setting);
    PyObject *holder = flags ? find_scope(engine, flags, impl ? impl : Py_None) : NULL;
    Py_XDECREF(current);
    Py_XDECREF(flags);
    return holder;
}

static PyObject *check_flags(PyObject *self, PyObject *flags) {
    PyObject *holder = find_scope((struct engine *)self, flags, Py_None);
    ((struct engine *)self)->has_had_flags = true;
    Py_XDECREF(holder);
    return holder ? Py_NewRef(Py_None) : NULL;
}

static PyObject *find_op(PyObject *self, PyObject *name) {
    struct engine *engine = (struct engine *)self;
    const char *text = text_of(name);
    if (!text)
        return NULL;
    const opdock_op *op = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    opdock_status status = opdock_op_find(engine->context, text, &op);
    PyEval_RestoreThread(thread);
    return status == OPDOCK_OK ? op_new(engine, op) : raise_status(status);
}

static PyObject *report(PyObject *self, opdock_status (*write)(opdock_context *, char **)) {
    char *json = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    opdock_status status = write(((struct engine *)self)->context, &json);
    PyEval_RestoreThread(thread);
    if (status != OPDOCK_OK)
        return raise_status(status);
    PyObject *text = PyUnicode_DecodeFSDefault(json);
    opdock_text_free(json);
    return text;
}

static PyObject *list(PyObject *self, PyObject *unused) {
    (void)unused;
    return report(self, opdock_list);
}

static PyObject *counts(PyObject *self, PyObject *unused) {
    (void)unused;
    return report(self, opdock_counts);
}

static const struct device *device_named(PyObject *self, PyObject *name) {
    const char *text = NULL;
    return optional_text(name, &text) ? engine_device((struct engine *)self, text) : NULL;
}

static PyObject *open_device(PyObject *self, PyObject *name) {
    const struct device *device = device_named(self, name);
    return device ? Py_NewRef(device->name) : NULL;
}

static PyObject *view(PyObject *self, PyObject *array) {
    return tensor_view((struct engine *)self, array);
}

static PyObject *empty_like(PyObject *self, PyObject *args) {
    struct tensor *like = NULL;
    PyObject *name = NULL;
    if (!PyArg_ParseTuple(args, "O!O", globals.tensor_type, &like, &name))
        return NULL;
    const opdock_tensor *tensor = &like->operand.tensor;
    opdock_shape shape = {.type = opdock_type_of(tensor->dtype), .ndim = tensor->ndim};
    for (int32_t axis = 0; axis < tensor->ndim; axis++)
        shape.shape[axis] = tensor->shape[axis];
    const struct device *device = device_named(self, name);
    return device ? tensor_empty((struct engine *)self, device, &shape) : NULL;
}

static PyObject *placeholder(PyObject *self, PyObject *args) {
    const char *dtype = NULL;
    PyObject *lengths = NULL;
    PyObject *name = NULL;
    opdock_shape shape = {0};
    if (!PyArg_ParseTuple(args, "sOO", &dtype, &lengths, &name) ||
        !read_tuple(lengths, shape.shape, &shape.ndim))
        return NULL;
    while (shape.type < OPDOCK_TYPE_END && strcmp(dtype, opdock_type_name(shape.type)) != 0)
        shape.type++;
    if (shape.type == OPDOCK_TYPE_END)
        return PyErr_Format(PyExc_TypeError, "there is no dtype %s", dtype);
    const struct device *device = device_named(self, name);
    return device ? tensor_placeholder((struct engine *)self, device, &shape) : NULL;
}

static PyObject *new_engine(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    (void)keywords;
    const char *path = NULL;
    PyObject *config = NULL;
    PyObject *current_flags = NULL;
    if (!PyArg_ParseTuple(args, "OO", &config, &current_flags) ||
        (config != Py_None && !PyArg_Parse(config, "y", &path)))
        return NULL;
    struct engine *engine = (struct engine *)PyType_GenericAlloc(type, 0);
    if (!engine)
        return NULL;
    static size_t engine_count;
    engine->number = ++engine_count;
    engine->current_flags = Py_NewRef(current_flags);
    engine->scopes = PyDict_New();
    engine->layouts = engine->scopes ? PyDict_New() : NULL;
    opdock_status status = engine->layouts ? opdock_open(path, &engine->context) : OPDOCK_OK;
    if (status != OPDOCK_OK)
        raise_status(status);
    if (!engine->context)
        Py_CLEAR(engine);
    return (PyObject *)engine;
}

static void free_engine(PyObject *self) {
    struct engine *engine = (struct engine *)self;
    Py_XDECREF(engine->scopes);
    Py_XDECREF(engine->layouts);
    Py_XDECREF(engine->current_flags);
    while (engine->devices) {
        struct device *device = engine->devices;
        engine->devices = device->next;
        Py_DECREF(device->name);
        PyMem_Free(device);
    }
    opdock_close(engine->context);
    free_object(self);
}

static PyMethodDef methods[] = {{"check_flags", check_flags, METH_O, NULL},
                                {"op", find_op, METH_O, NULL},
                                {"lend", direct_lend, METH_NOARGS, NULL},
                                {"parse", case_parse, METH_O, NULL},
                                {"list", list, METH_NOARGS, NULL},
                                {"counts", counts, METH_NOARGS, NULL},
                                {"device", open_device, METH_O, NULL},
                                {"view", view, METH_O, NULL},
                                {"empty_like", empty_like, METH_VARARGS, NULL},
                                {"placeholder", placeholder, METH_VARARGS, NULL},
                                {"comm", comm_create, METH_VARARGS, NULL},
                                {0}};
static PyType_Slot slots[] = {
    {Py_tp_new, new_engine}, {Py_tp_dealloc, free_engine}, {Py_tp_methods, methods}, {0}};
PyType_Spec engine_spec = {"opdock._core.Engine", sizeof(struct engine), 0,
                           Py_TPFLAGS_IMMUTABLETYPE, slots};
