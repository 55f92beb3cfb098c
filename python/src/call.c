/* One call: borrows the arrays, makes the missing outputs, and runs the op.
 *
 * One array leads: an output that was given, or else the first input that is no host scalar. Its
 * library gives the device, the stream, the scratch and the type of the results. */
#include "binding.h"

#include <string.h>

/* Elements. Below this a call is over in microseconds, and to win the GIL back can take 5 ms. */
enum { LONG_WORK = 1 << 14 };

#define EACH_BIT(index, bits)                                                                      \
    for (uint32_t rest = (bits), index; rest && (index = (uint32_t)__builtin_ctz(rest), 1);        \
         rest &= rest - 1)

struct call {
    struct op *op;
    struct engine *engine;
    uint32_t held;  /* bit i: operand i is borrowed */
    uint32_t fresh; /* and was made for this call */
    const struct operand *lead;
    bool eager;  /* PyTorch is known not to be tracing */
    bool settle; /* memory that the lead's stream does not order is in use, so wait at the end */
    PyObject *scope, *comm;
    opdock_options options;
    opdock_value args[OPDOCK_MAX_PARAMS];
    struct operand *operands; /* as many as the op has parameters, to spare a small stack */
    opdock_packed *spare;     /* room for each packed weight that the op may yet take */
};

static bool is_output(const struct call *call, uint32_t index) {
    return call->op->info->params[index]->role == OPDOCK_OUTPUT;
}

static bool hold(struct call *call, uint32_t index, PyObject *array, enum borrowing how) {
    struct operand *operand = &call->operands[index];
    if (!operand_borrow(operand, call->engine, array, how))
        return false;
    call->held |= 1U << index;
    call->fresh |= (uint32_t)(how == FRESH) << index;
    call->args[index] = opdock_tensor_value(&operand->tensor);
    return true;
}

/* Under a tracer or forward-mode gradients, the library's `export` judges even a plain tensor. */
static bool check_eager(struct call *call, const struct operand *operand) {
    const struct library *library = operand->library;
    if (call->eager || !library->torch || (call->eager = torch_is_eager(library->torch)))
        return true;
    PyObject *exported = PyObject_CallFunctionObjArgs(library->export, operand->array, NULL);
    Py_XDECREF(exported);
    return exported != NULL;
}

static bool attach(struct call *call, uint32_t index) {
    call->args[index] = opdock_packed_value(call->spare);
    return packed_attach(call->spare++, &call->operands[index].tensor);
}

static bool read_packed(struct call *call, uint32_t index, PyObject *object) {
    if (is_output(call, index)) {
        PyErr_SetString(PyExc_TypeError, "cannot be given, since a packed weight never changes");
        return false;
    }
    PyObject *bytes = packed_read(call->engine, object, call->spare);
    const bool held = bytes && hold(call, index, bytes, FOR_CALL);
    Py_XDECREF(bytes);
    return held && check_eager(call, &call->operands[index]) && attach(call, index);
}

static bool refuse_read_only(const opdock_param *param, const struct library *library) {
    if (!library->updater || !(param->traits & OPDOCK_UPDATED)) {
        PyErr_SetString(PyExc_ValueError, "is read-only");
        return false;
    }
    PyObject *error = PyObject_CallFunction(globals.traced, "sO", "is read-only", library->updater);
    if (error)
        PyErr_SetObject(globals.traced, error);
    Py_XDECREF(error);
    return false;
}

static bool read_argument(struct call *call, uint32_t index, PyObject *object) {
    const opdock_param *param = call->op->info->params[index];
    call->args[index] = (opdock_value){0};
    if (object == Py_None && strcmp(param->name, "axis") == 0) { /* NumPy would flatten */
        PyErr_SetString(PyExc_TypeError, "cannot be None; flatten the array first");
        return false;
    }
    if (!object || object == Py_None)
        return true;
    if (param->takes == OPDOCK_TAKES(OPDOCK_TAG_COMM))
        return comm_borrow(object, &call->comm, &call->args[index]);
    if (takes(param, OPDOCK_TAG_PACKED) &&
        (Py_TYPE(object) == globals.packed_type || param->role == OPDOCK_OUTPUT))
        return read_packed(call, index, object);
    if (is_plain_value(param, object))
        return value_read(param, object, &call->args[index]);
    if (!hold(call, index, object, FOR_CALL) || !check_eager(call, &call->operands[index]))
        return false;
    if (param->role != OPDOCK_OUTPUT || !call->operands[index].read_only)
        return true;
    return refuse_read_only(param, call->operands[index].library);
}

static bool is_host_scalar(const struct operand *operand) {
    return !operand->tensor.ndim && on_host(operand->device);
}

static int claim_to_lead(const struct call *call, uint32_t index) {
    const struct operand *operand = &call->operands[index];
    if (is_output(call, index))
        return 3;
    if (!is_host_scalar(operand))
        return 2;
    return operand->library->access > BY_STRUCT; /* a 0-d tensor, before a NumPy scalar */
}

static bool choose_lead(struct call *call) {
    int best = -1;
    EACH_BIT (index, call->held) {
        int claim = claim_to_lead(call, index);
        call->lead = claim > best ? &call->operands[index] : call->lead;
        best = claim > best ? claim : best;
    }
    if (!call->lead)
        PyErr_Format(PyExc_TypeError, "%s: no argument is an array", call->op->info->name);
    return call->lead != NULL;
}

static bool hold_new(struct call *call, uint32_t index, const opdock_shape *shape) {
    const struct operand *lead = call->lead;
    PyObject *array = library_empty(lead->library, call->engine, lead->device, shape);
    bool held = array && hold(call, index, array, FRESH);
    Py_XDECREF(array);
    return held;
}

/* Puts a host scalar on the lead's device, in the low bytes of an i64. Its library does so by a
 * kernel, which a graph can capture. */
static bool send_scalar(struct call *call, uint32_t index) {
    static const opdock_shape one_word = {.type = OPDOCK_I64};
    struct operand *operand = &call->operands[index];
    const opdock_dtype dtype = operand->tensor.dtype;
    int64_t bits = 0;
    if (!operand->tensor.data) /* the engine will say so */
        return true;
    memcpy(&bits, (char *)operand->tensor.data + operand->tensor.byte_offset, dtype.bits / 8);
    operand_release(operand);
    call->held &= ~(1U << index);
    if (!hold_new(call, index, &one_word))
        return false;
    operand->tensor.dtype = dtype;
    PyObject *fill = call->lead->library->fill;
    if (!fill) {
        opdock_status status = opdock_transfer(operand->device->handle, OPDOCK_TO_DEVICE,
                                               operand->tensor.data, 0, &bits, sizeof bits, NULL);
        return status == OPDOCK_OK || raise_status(status);
    }
    PyObject *filled = PyObject_CallFunction(fill, "OL", operand->array, (long long)bits);
    Py_XDECREF(filled);
    return filled != NULL;
}

/* Brings an operand to the lead's device and stream. */
static bool follow_lead(struct call *call, uint32_t index) {
    const struct operand *operand = &call->operands[index];
    const struct operand *lead = call->lead;
    if (operand->device != lead->device) {
        if (is_host_scalar(operand) && !is_output(call, index))
            return send_scalar(call, index);
        PyErr_Format(PyExc_ValueError,
                     "%s: %U is on %U and %U is on %U; arrays must be on one device",
                     call->op->info->name, call->op->names[lead - call->operands],
                     lead->device->name, call->op->names[index], operand->device->name);
        return false;
    }
    if (on_host(lead->device))
        return true;
    call->settle |= operand->foreign || operand->stream != lead->stream;
    return operand->stream == lead->stream || wait_for(lead->device, operand->stream);
}

static bool begin(struct call *call, struct op *op, PyObject *const *given, PyObject *impl) {
    call->op = op;
    call->engine = op->engine;
    call->held = call->fresh = 0;
    call->lead = NULL;
    call->eager = call->settle = false;
    call->scope = call->comm = NULL;
    call->options = (opdock_options){.size = sizeof call->options};
    for (uint32_t index = 0; index < op->info->param_count; index++) {
        if (!read_argument(call, index, given[index])) {
            name_culprit(op->info->name, op->info->params[index]->name);
            return false;
        }
    }
    if (!choose_lead(call))
        return false;
    EACH_BIT (index, call->held)
        if (!follow_lead(call, index))
            return false;
    call->options.stream = call->lead->stream;
    torch_apply_threads();
    return engine_scope(op->engine, impl, &call->scope, &call->options.scope);
}

static void end(struct call *call) {
    EACH_BIT (index, call->held)
        operand_release(&call->operands[index]);
    Py_XDECREF(call->scope);
    Py_XDECREF(call->comm);
}

static bool hold_new_packed(struct call *call, uint32_t index, const opdock_packed *packed) {
    const struct operand *lead = call->lead;
    PyObject *array = packed_empty(lead->library, call->engine, lead->device, packed->bytes);
    const bool held = array && hold(call, index, array, FRESH);
    Py_XDECREF(array);
    *call->spare = *packed;
    return held && attach(call, index);
}

static bool make_output(struct call *call, uint32_t output, const opdock_plan *plan) {
    const uint32_t index = call->op->outputs[output];
    if (takes(call->op->info->params[index], OPDOCK_TAG_PACKED))
        return hold_new_packed(call, index, &plan->packed);
    return plan->outputs[output].type == OPDOCK_TYPE_COUNT ||
           hold_new(call, index, &plan->outputs[output]);
}

static bool make_outputs(struct call *call) {
    const struct op *op = call->op;
    opdock_plan plan;
    plan.size = 0;
    for (uint32_t output = 0; output < op->output_count; output++) {
        uint32_t index = op->outputs[output];
        if (call->args[index].tag != OPDOCK_TAG_ABSENT || is_on_request(op->info->params[index]))
            continue;
        if (!plan.size) {
            plan.size = sizeof plan;
            opdock_status status = opdock_query(call->lead->device->handle, op->handle, call->args,
                                                op->info->param_count, &call->options, &plan);
            if (status != OPDOCK_OK)
                return raise_status(status);
        }
        if (!make_output(call, output, &plan))
            return false;
    }
    return true;
}

/* A device's queue may be full, and then even a launch waits. */
static bool may_take_long(const struct call *call) {
    EACH_BIT (index, call->held) {
        const opdock_tensor *tensor = &call->operands[index].tensor;
        uint64_t count = 1;
        for (int32_t axis = 0; axis < tensor->ndim; axis++)
            count *= (uint64_t)tensor->shape[axis];
        if (count >= LONG_WORK)
            return true;
    }
    return !on_host(call->lead->device);
}

static bool launch_collective(const struct call *call, const opdock_options *options) {
    const struct device *device = call->lead->device;
    const opdock_status status = comm_call(call->comm, device->handle, call->op->handle, call->args,
                                           call->op->info->param_count, *options);
    if (status != OPDOCK_OK && !PyErr_Occurred())
        raise_status(status);
    return status == OPDOCK_OK && (!call->settle || wait_for(device, options->stream));
}

static bool launch(struct call *call) {
    opdock_device *device = call->lead->device->handle;
    struct scratch scratch;
    opdock_options options = call->options;
    options.allocator = scratch_lend(&scratch, call->engine, call->lead);
    if (call->comm)
        return launch_collective(call, &options);
    PyThreadState *thread = may_take_long(call) ? PyEval_SaveThread() : NULL;
    opdock_status status =
        opdock_call(device, call->op->handle, call->args, call->op->info->param_count, &options);
    if (status == OPDOCK_OK && call->settle)
        status = opdock_synchronize(device, options.stream);
    if (thread)
        PyEval_RestoreThread(thread);
    if (status != OPDOCK_OK && !PyErr_Occurred())
        raise_status(status);
    return status == OPDOCK_OK;
}

/* The output's array as its caller is to see it. */
static PyObject *array_of(const struct call *call, uint32_t index) {
    const struct operand *operand = &call->operands[index];
    const struct operand *lead = call->lead;
    if (call->fresh >> index & 1)
        return lead->library->adopt ? PyObject_CallFunctionObjArgs(
                                          lead->library->adopt, operand->array, lead->array, NULL)
                                    : Py_NewRef(operand->array);
    if (operand->library->written) {
        PyObject *one = PyTuple_Pack(1, operand->array);
        PyObject *noted =
            one ? PyObject_CallFunctionObjArgs(operand->library->written, one, NULL) : NULL;
        Py_XDECREF(one);
        if (!noted)
            return NULL;
        Py_DECREF(noted);
    }
    return Py_NewRef(operand->array);
}

static PyObject *result_of(const struct call *call, uint32_t index) {
    PyObject *array = array_of(call, index);
    if (!array || call->args[index].tag != OPDOCK_TAG_PACKED)
        return array;
    PyObject *layout = packed_layout(call->engine, call->lead->device, call->args[index].as.packed);
    PyObject *packed =
        layout ? PyObject_CallFunctionObjArgs((PyObject *)globals.packed_type, array, layout, NULL)
               : NULL;
    Py_XDECREF(layout);
    Py_DECREF(array);
    return packed;
}

static PyObject *results_of(const struct call *call) {
    uint32_t indices[OPDOCK_MAX_OUTPUTS];
    uint32_t count = 0;
    for (uint32_t output = 0; output < call->op->output_count; output++)
        if (call->held >> call->op->outputs[output] & 1)
            indices[count++] = call->op->outputs[output];
    if (count == 1)
        return result_of(call, indices[0]);
    PyObject *results = PyTuple_New(count);
    for (uint32_t i = 0; results && i < count; i++) {
        PyObject *result = result_of(call, indices[i]);
        if (!result || PyTuple_SetItem(results, i, result) != 0)
            Py_CLEAR(results);
    }
    return results;
}

static PyObject *results_by_name(const struct call *call) {
    PyObject *results = PyDict_New();
    for (uint32_t output = 0; results && output < call->op->output_count; output++) {
        const uint32_t index = call->op->outputs[output];
        PyObject *result = call->held >> index & 1 ? result_of(call, index) : Py_NewRef(Py_None);
        if (!result || PyDict_SetItem(results, call->op->names[index], result) != 0)
            Py_CLEAR(results);
        Py_XDECREF(result);
    }
    return results;
}

PyObject *call_run(struct op *op, PyObject *const *given, PyObject *impl, bool by_name) {
    struct operand operands[op->info->param_count + 1];
    opdock_packed packed[op->packed_count + 1];
    struct call call;
    call.operands = operands;
    call.spare = packed;
    bool ran = begin(&call, op, given, impl) && make_outputs(&call) && launch(&call);
    PyObject *results = !ran ? NULL : by_name ? results_by_name(&call) : results_of(&call);
    end(&call);
    return results;
}

PyObject *call_inspect(struct op *op, PyObject *const *given, PyObject *impl, call_reader *read) {
    struct operand operands[op->info->param_count + 1];
    opdock_packed packed[op->packed_count + 1];
    struct call call;
    call.operands = operands;
    call.spare = packed;
    PyObject *answer = begin(&call, op, given, impl)
                           ? read(&(struct bound_call){op, call.lead->device, call.args,
                                                       &call.options, impl, call.scope})
                           : NULL;
    end(&call);
    return answer;
}
