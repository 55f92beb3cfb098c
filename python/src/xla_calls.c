/* The calls that JAX has traced. A compiled program names each by a key, a text that says all that
 * the call holds and has no address in it, so that JAX's compilation cache serves later processes.
 * XLA may keep a program for good, so a call is never freed. */
#include "xla.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 256 };

/* Only a thread that has the GIL adds to them. */
static const struct xla_call *_Atomic buckets[BUCKETS];

static size_t bucket_of(const char *key, size_t length) {
    size_t hash = 0;
    for (size_t i = 0; i < length; i++)
        hash = hash * 31 + (unsigned char)key[i];
    return hash % BUCKETS;
}

const struct xla_call *xla_call_find(const char *key, size_t length) {
    const struct xla_call *call = atomic_load(&buckets[bucket_of(key, length)]);
    while (call && (call->key_length != length || memcmp(call->key, key, length) != 0))
        call = call->next;
    return call;
}

static void copy_outputs(struct xla_call *kept, const struct bound_call *call,
                         const opdock_plan *plan, opdock_value *args) {
    for (uint32_t output = 0; output < call->op->output_count; output++) {
        const uint32_t index = call->op->outputs[output];
        if (!plan_has_output(call, plan, output))
            continue;
        kept->result_count++;
        kept->dtypes[index] = opdock_dtype_of(plan->outputs[output].type);
        args[index] = takes(call->op->info->params[index], OPDOCK_TAG_PACKED)
                          ? opdock_packed_value(&plan->packed)
                          : opdock_tagged(OPDOCK_TAG_TENSOR, 0);
    }
}

static void copy_arguments(struct xla_call *kept, const struct bound_call *call,
                           const opdock_plan *plan) {
    const uint32_t count = call->op->info->param_count;
    for (uint32_t i = 0; i < count; i++) {
        const opdock_value value = kept->args[i] = call->args[i];
        kept->argument_count += value.tag == OPDOCK_TAG_TENSOR || value.tag == OPDOCK_TAG_PACKED;
        if (value.tag == OPDOCK_TAG_TENSOR)
            kept->dtypes[i] = value.as.tensor->dtype;
    }
    copy_outputs(kept, call, plan, kept->args);
    opdock_packed *packed = kept->packed;
    for (uint32_t i = 0; i < count; i++) {
        if (kept->args[i].tag == OPDOCK_TAG_PACKED) {
            *packed = *kept->args[i].as.packed;
            kept->args[i].as.packed = packed++;
        }
    }
    kept->result_count++; /* the scratch */
}

static PyObject *spell_argument(const struct xla_call *kept, const struct device *device,
                                uint32_t index) {
    const opdock_value value = kept->args[index];
    if (value.tag == OPDOCK_TAG_TENSOR)
        return PyUnicode_FromString(opdock_type_name(opdock_type_of(kept->dtypes[index])));
    if (value.tag == OPDOCK_TAG_PACKED)
        return packed_layout(kept->op->engine, device, value.as.packed);
    if (value.tag == OPDOCK_TAG_HUGE_INT)
        return Py_BuildValue("sd", "int", value.as.f);
    return value_show(kept->op->info->params[index], value);
}

static PyObject *spell_key(const struct xla_call *kept, const struct bound_call *call) {
    const struct engine *engine = kept->op->engine;
    PyObject *flags = PyObject_CallNoArgs(engine->current_flags);
    PyObject *arguments = flags ? PyDict_New() : NULL;
    for (uint32_t i = 0; arguments && i < kept->op->info->param_count; i++) {
        if (kept->args[i].tag == OPDOCK_TAG_ABSENT)
            continue;
        PyObject *spelled = spell_argument(kept, call->device, i);
        if (!spelled || PyDict_SetItem(arguments, kept->op->names[i], spelled) != 0)
            Py_CLEAR(arguments);
        Py_XDECREF(spelled);
    }
    PyObject *key =
        arguments ? PyUnicode_FromFormat("%s %R impl=%R flags=%R context=%zu", kept->op->info->name,
                                         arguments, call->impl ? call->impl : Py_None, flags,
                                         engine->number)
                  : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(flags);
    return key;
}

/* XLA may copy a weight in the kernel just before the call, so nothing may be fetched early. */
static PyObject *keep_scope(const struct bound_call *call) {
    if (call->op->packed_count && call->device->info->place.type == OPDOCK_DL_CUDA)
        return engine_scope_with(call->op->engine, call->impl, "cuda.overlap_launch=false");
    return Py_NewRef(call->scope ? call->scope : Py_None);
}

PyObject *xla_call_keep(const struct bound_call *call) {
    opdock_plan plan;
    if (!plan_query(call, &plan))
        return NULL;
    struct xla_call *kept = calloc(1, sizeof *kept + call->op->packed_count * sizeof *kept->packed);
    if (!kept)
        return PyErr_NoMemory();
    kept->op = call->op;
    copy_arguments(kept, call, &plan);
    PyObject *scope = keep_scope(call);
    PyObject *key = scope ? spell_key(kept, call) : NULL;
    kept->key = key ? text_of(key) : NULL;
    kept->key_length = kept->key ? strlen(kept->key) : 0;
    if (!kept->key)
        Py_CLEAR(key);
    if (!key || xla_call_find(kept->key, kept->key_length)) {
        Py_XDECREF(scope);
        free(kept);
        return key;
    }
    Py_INCREF((PyObject *)call->op);
    kept->scope = scope == Py_None ? NULL : PyCapsule_GetPointer(scope, NULL);
    const size_t bucket = bucket_of(kept->key, kept->key_length);
    kept->next = buckets[bucket];
    atomic_store(&buckets[bucket], kept);
    return Py_NewRef(key);
}
