/* The extension opdock._core. It knows no op: an op's table of parameters drives its function.
 *
 * What is particular to an array library lies in the package's Python, and is read from there once.
 * A function that returns bool or a pointer sets a Python exception when it fails. */
#ifndef OPDOCK_PYTHON_BINDING_H
#define OPDOCK_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <dlpack/dlpack.h>
#include <opdock/opdock.h>

/* ---- DLPack ---- */

#define LEGACY_CAPSULE "dltensor"
#define VERSIONED_CAPSULE "dltensor_versioned"
#define EXCHANGE_CAPSULE "dlpack_exchange_api"

/* ---- module.c ---- */

extern struct globals {
    PyTypeObject *engine_type, *op_type, *tensor_type;
    /* From the package. */
    PyTypeObject *array_type, *packed_type;
    PyObject *library_of, *error, *setting_error, *traced;
    /* Interned names. */
    PyObject *out, *impl, *dtype, *storage_offset, *handle, *data, *layout;
} globals;

/* Raises the thread's last message. Returns NULL. */
void *raise_status(opdock_status status);
/* Puts "op: name " before the message of a TypeError, ValueError or Traced that is being raised. */
void name_culprit(const char *op, const char *name);
/* Raises a TypeError: the format's one %U is the name of the object's type. Returns false. */
bool refuse_type(const char *format, PyObject *object);
PyObject *tuple_of(const int64_t *values, int32_t count);
/* Reads at most OPDOCK_MAX_RANK integers. */
bool read_tuple(PyObject *tuple, int64_t *values, int32_t *count);
/* The end of a deallocator. */
void free_object(PyObject *self);
/* NULL for a string with a NUL in it too. */
const char *text_of(PyObject *string);

/* ---- engine.c: a context ---- */

struct device {
    struct device *next;
    opdock_device *handle;
    const opdock_device_info *info;
    PyObject *name;
};

struct engine {
    PyObject_HEAD
    opdock_context *context;
    size_t number; /* counts from 1 in each process, so a program's runs share compiled graphs */
    struct device *devices;
    PyObject *current_flags;    /* a callable: this thread's or task's overrides as text, or None */
    PyObject *scopes;           /* by flags and implementation */
    PyObject *layouts;          /* the bytes of an opdock_packed, by its layout's text */
    _Atomic bool has_had_flags; /* in any thread or task; it is read without the GIL */
};

extern PyType_Spec engine_spec;
/* NULL names the default. */
const struct device *engine_device(struct engine *engine, const char *name);
const struct device *engine_device_at(struct engine *engine, opdock_place place);
/* `*holder` keeps `*scope` alive. Both stay NULL where nothing is overridden. */
bool engine_scope(struct engine *engine, PyObject *impl, PyObject **holder,
                  const opdock_scope **scope);
/* The capsule of such a scope that also has `setting`, which is NAME=VALUE. */
PyObject *engine_scope_with(struct engine *engine, PyObject *impl, const char *setting);

/* ---- case.c ---- */

/* A dict of every argument, outputs included. A tensor is a tuple of its dtype, shape, strides and
 * offset in elements. A packed input is a dict of the arguments that make it, with "op" too. */
PyObject *case_parse(PyObject *self, PyObject *text);

/* ---- comm.c ---- */

PyObject *comm_create(PyObject *engine, PyObject *args);
PyObject *comm_check(PyObject *module, PyObject *capsule);
PyObject *comm_abort(PyObject *module, PyObject *capsule);
/* Reads an opdock.Comm. `*holder`, which may be set on failure too, keeps it open. */
bool comm_borrow(PyObject *object, PyObject **holder, opdock_value *value);
/* For a collective that is raising an exception: fails the opdock.Comm among its arguments, whose
 * other ranks would take this rank's next call for it. */
void comm_refuse(PyObject *const *args, Py_ssize_t count);
/* opdock_call for a collective. It releases the GIL, and handles signals while it waits on the cpu.
 * If a handler raises, it aborts the communicator and fails with that exception set. */
opdock_status comm_call(PyObject *capsule, opdock_device *device, const opdock_op *op,
                        const opdock_value *args, uint32_t count, opdock_options options);

/* ---- library.c ---- */

/* As in _library.py, which also says what each hook does. */
enum access { BY_FORMAT, BY_DTYPE, BY_STRUCT, BY_EXCHANGE, BY_CAPSULE, OWN };

struct library {
    struct library *next;
    PyObject *source;
    enum access access;
    struct torch *torch; /* for BY_EXCHANGE */
    bool wants_strides;
    PyObject *types, *dtypes, *export, *allocators, *adopt, *fill, *written,
        *updater; /* NULL for None */
};

const struct library *library_for(PyObject *array);
/* Quick, and true for most arrays of a program; false proves nothing. */
bool is_recent_array(PyObject *object);

/* ---- empty.c ---- */

void row_major_strides(const opdock_shape *shape, int64_t *strides);
/* A new contiguous array: the library's own, or if it has no allocator an opdock.Array. */
PyObject *library_empty(const struct library *library, struct engine *engine,
                        const struct device *device, const opdock_shape *shape);

/* ---- ndarray.c ---- */

void ndarray_learn(PyObject *dtype, opdock_type type);
/* Fills in the view's memory and layout, and holds nothing. OPDOCK_TYPE_COUNT for a dtype that it
 * has not learned. */
opdock_type ndarray_read(PyObject *object, Py_buffer *view);

/* ---- torch.c. These set no exception. ---- */

/* From the `exchange` of _library.py. NULL unless its capsule holds an exchange API that will do.
 */
struct torch *torch_new(PyObject *exchange);
/* False if a tracer or a forward-mode gradient may be about, which torch_read does not notice. */
bool torch_is_eager(const struct torch *torch);
/* False for a tensor that is unusual in any way. The layout lasts until Python next runs. */
bool torch_read(struct torch *torch, PyObject *array, bool fresh, DLTensor *tensor, void **stream);

/* ---- threads.c ---- */

/* Makes torch.set_num_threads hold on this thread, if the program has imported PyTorch. */
void torch_apply_threads(void);

/* ---- operand.c: an array, borrowed for a call ---- */

struct operand {
    PyObject *array;
    const struct library *library;
    const struct device *device;
    void *stream; /* that its library works on */
    bool foreign; /* that stream is unknown, so the memory is safe only while it is held */
    bool read_only;
    bool buffered; /* `view` is held */
    PyObject *capsule;
    Py_buffer view;
    opdock_tensor tensor;
    int64_t shape[OPDOCK_MAX_RANK], strides[OPDOCK_MAX_RANK];
};

/* FRESH is for an array that was just allocated. LASTING keeps the memory whatever becomes of the
 * array. */
enum borrowing { FOR_CALL, FRESH, LASTING };

/* On failure, nothing is held. */
bool operand_borrow(struct operand *operand, struct engine *engine, PyObject *array,
                    enum borrowing how);
void operand_release(struct operand *operand);

static inline bool on_host(const struct device *device) {
    return device->info->place.type == OPDOCK_DL_CPU;
}

/* ---- tensor.c: the memory of an opdock.Array ---- */

struct tensor {
    PyObject_HEAD
    struct engine *engine;
    void *memory;           /* if it is the owner */
    PyObject *base;         /* if it is a view of another opdock.Array */
    struct operand operand; /* the layout; and if it is not the owner, what it borrowed */
};

extern PyType_Spec tensor_spec;
PyObject *tensor_empty(struct engine *engine, const struct device *device,
                       const opdock_shape *shape);
/* Has no memory, and stands for an array in a plan. */
PyObject *tensor_placeholder(struct engine *engine, const struct device *device,
                             const opdock_shape *shape);
PyObject *tensor_view(struct engine *engine, PyObject *array);
bool wait_for(const struct device *device, void *stream);

/* ---- export.c: an opdock.Array, lent to others ---- */

PyObject *export_capsule(PyObject *self, PyObject *args);

/* ---- packed.c: an opdock.Packed ---- */

/* The text that stands for a description from opdock_query, from now on. */
PyObject *packed_layout(struct engine *engine, const struct device *device,
                        const opdock_packed *packed);
/* Fills in all of `packed` but its memory, and returns the array of its bytes. */
PyObject *packed_read(struct engine *engine, PyObject *object, opdock_packed *packed);
/* Gives it the memory of that array, once borrowed. */
bool packed_attach(opdock_packed *packed, const opdock_tensor *bytes);
/* Like library_empty, for bytes that are aligned as a packed weight's must be. */
PyObject *packed_empty(const struct library *library, struct engine *engine,
                       const struct device *device, int64_t bytes);

/* ---- op.c, value.c, call.c ---- */

struct op {
    PyObject_HEAD
    struct engine *engine;
    const opdock_op *handle;
    const opdock_op_info *info;
    uint32_t positional_count, output_count, packed_count;
    uint32_t out_count, least_out_count; /* the most and the fewest items that `out` may have */
    bool collective;
    uint8_t positional[OPDOCK_MAX_PARAMS], outputs[OPDOCK_MAX_OUTPUTS], out[OPDOCK_MAX_OUTPUTS];
    PyObject *names[OPDOCK_MAX_PARAMS];
    PyObject *doc;
    PyMethodDef method;
};

extern PyType_Spec op_spec;
PyObject *op_new(struct engine *engine, const opdock_op *handle);

static inline bool takes(const opdock_param *param, opdock_tag tag) {
    return param->takes & OPDOCK_TAKES(tag);
}

/* Whether only its caller can ask for the output, by passing it. */
static inline bool is_on_request(const opdock_param *param) {
    return takes(param, OPDOCK_TAG_ABSENT) && !(param->traits & OPDOCK_CONDITIONAL);
}

/* Whether the object is to be read by value_read, and not as an array. */
bool is_plain_value(const opdock_param *param, PyObject *object);
bool value_read(const opdock_param *param, PyObject *object, opdock_value *value);
PyObject *value_show(const opdock_param *param, opdock_value value);

/* A call whose arguments have been read. */
struct bound_call {
    struct op *op;
    const struct device *device;
    const opdock_value *args;
    const opdock_options *options;
    PyObject *impl, *scope; /* either may be NULL; the second keeps the options' scope alive */
};
typedef PyObject *call_reader(const struct bound_call *call);

/* `given` is indexed by parameter, with NULL for what was left out. With `by_name`, the result is a
 * dict of the outputs. */
PyObject *call_run(struct op *op, PyObject *const *given, PyObject *impl, bool by_name);
/* Hands the call to `read`, and does not run it. */
PyObject *call_inspect(struct op *op, PyObject *const *given, PyObject *impl, call_reader *read);

/* ---- signature.c ---- */

PyObject *op_signature(PyObject *self, PyObject *unused);

/* ---- plan.c ---- */

bool plan_query(const struct bound_call *call, opdock_plan *plan);
/* Whether the call is given its nth output, or makes it. */
bool plan_has_output(const struct bound_call *call, const opdock_plan *plan, uint32_t output);
/* opdock_explain's JSON. */
call_reader plan_explain;
/* The outputs and the bytes of scratch. An output is a tuple of its name, its dtype, its shape and,
 * if it is packed, its layout. */
call_reader plan_describe;

/* ---- xla_calls.c, xla_handler.c ---- */

/* Keeps the call for the handler, and returns the key by which a program names it. */
call_reader xla_call_keep;
/* Capsules of the handlers for the cpu, for cuda, and for calls on cuda that a graph may hold. */
PyObject *xla_handlers(PyObject *module, PyObject *unused);

/* ---- direct.c ---- */

/* The addresses in the Links of shim/engine.h. The engine is never freed afterwards. */
PyObject *direct_lend(PyObject *self, PyObject *unused);

/* ---- scratch.c: an array library's allocator, lent to a call ---- */

struct scratch {
    opdock_allocator allocator;
    struct engine *engine;
    const struct operand *lead;
    PyObject *array;
};

/* NULL where the device is to use its own. */
const opdock_allocator *scratch_lend(struct scratch *scratch, struct engine *engine,
                                     const struct operand *lead);

#endif
