/* The handler of XLA's FFI that runs every op. XLA calls it on any thread, and it runs no Python.
 * On a GPU it queues the op on XLA's stream, and does not wait. */
#include "xla.h"

#include <xla/ffi/api/c_api.h>

#include <stdio.h>

/* XLA refuses a handler that claims a later version than its own. So this claims the version that
 * it was written for, and not that of the header, which may be a later jaxlib's than the user's. */
enum { FFI_MAJOR = 0, FFI_MINOR = 3 };
_Static_assert(XLA_FFI_API_MAJOR == FFI_MAJOR && XLA_FFI_API_MINOR >= FFI_MINOR, "jaxlib 0.10+");

enum { SCRATCH_ALIGNMENT = 256 };

static XLA_FFI_Error *fail(const XLA_FFI_CallFrame *frame, XLA_FFI_Error_Code code,
                           const char *message) {
    return frame->api->XLA_FFI_Error_Create(&(XLA_FFI_Error_Create_Args){
        .struct_size = XLA_FFI_Error_Create_Args_STRUCT_SIZE, .message = message, .errc = code});
}

static XLA_FFI_Error *check(const XLA_FFI_CallFrame *frame, opdock_status status) {
    if (status == OPDOCK_OK)
        return NULL;
    return fail(frame,
                status == OPDOCK_ERROR_VALUE || status == OPDOCK_ERROR_TYPE
                    ? XLA_FFI_Error_Code_INVALID_ARGUMENT
                : status == OPDOCK_ERROR_MEMORY ? XLA_FFI_Error_Code_RESOURCE_EXHAUSTED
                                                : XLA_FFI_Error_Code_INTERNAL,
                opdock_last_error());
}

static const struct xla_call *call_of(const XLA_FFI_CallFrame *frame) {
    if (frame->attrs.size != 1 || frame->attrs.types[0] != XLA_FFI_AttrType_STRING)
        return NULL;
    const XLA_FFI_ByteSpan *key = frame->attrs.attrs[0];
    const struct xla_call *call = xla_call_find(key->ptr, key->len);
    return call && call->argument_count == frame->args.size &&
                   call->result_count == frame->rets.size
               ? call
               : NULL;
}

/* An updated output is both an argument and a result, in one buffer. */
static void bind_buffers(const XLA_FFI_CallFrame *frame, const struct xla_call *call,
                         opdock_place place, opdock_value *args, opdock_tensor *tensors,
                         opdock_packed *packed) {
    void **argument = frame->args.args;
    void **result = frame->rets.rets;
    for (uint32_t i = 0; i < call->op->info->param_count; i++) {
        const opdock_param *param = call->op->info->params[i];
        args[i] = call->args[i];
        if (args[i].tag != OPDOCK_TAG_TENSOR && args[i].tag != OPDOCK_TAG_PACKED)
            continue;
        const XLA_FFI_Buffer *buffer = param->role == OPDOCK_OUTPUT ? *result++ : *argument++;
        argument += (param->traits & OPDOCK_UPDATED) != 0;
        if (args[i].tag == OPDOCK_TAG_PACKED) {
            *packed = *args[i].as.packed;
            packed->data = buffer->data;
            args[i].as.packed = packed++;
            continue;
        }
        tensors[i] = (opdock_tensor){.data = buffer->data,
                                     .device = place,
                                     .ndim = (int32_t)buffer->rank,
                                     .dtype = call->dtypes[i],
                                     .shape = buffer->dims};
        args[i].as.tensor = &tensors[i];
    }
}

/* The scratch was sized when the call was traced. Buffers that are less aligned, or another count
 * of threads, may lead to a kernel that needs more, which the device then provides. */
static opdock_status lend_scratch(const XLA_FFI_Buffer *scratch, opdock_device *device,
                                  const struct op *op, const opdock_value *args,
                                  opdock_options *options) {
    const size_t padding = -(uintptr_t)scratch->data % SCRATCH_ALIGNMENT;
    if ((size_t)scratch->dims[0] <= padding)
        return OPDOCK_OK;
    const size_t bytes = (size_t)scratch->dims[0] - padding;
    opdock_plan plan;
    plan.size = sizeof plan;
    const opdock_status status =
        opdock_query(device, op->handle, args, op->info->param_count, options, &plan);
    if (status == OPDOCK_OK && plan.scratch_bytes <= bytes) {
        options->workspace = (char *)scratch->data + padding;
        options->workspace_bytes = bytes;
    }
    return status;
}

static XLA_FFI_Error *run(const XLA_FFI_CallFrame *frame, const char *device_name, void *stream) {
    const struct xla_call *call = call_of(frame);
    if (!call)
        return fail(frame, XLA_FFI_Error_Code_NOT_FOUND,
                    "opdock: this process has not traced the call that the program makes");
    const struct op *op = call->op;
    opdock_device *device = NULL;
    opdock_status status = opdock_device_open(op->engine->context, device_name, &device);
    if (status != OPDOCK_OK)
        return check(frame, status);
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
    opdock_packed packed[op->packed_count + 1];
    opdock_options options = {.size = sizeof options, .stream = stream, .scope = call->scope};
    bind_buffers(frame, call, opdock_device_describe(device)->place, args, tensors, packed);
    status = lend_scratch(frame->rets.rets[frame->rets.size - 1], device, op, args, &options);
    if (status == OPDOCK_OK)
        status = opdock_call(device, op->handle, args, op->info->param_count, &options);
    return check(frame, status);
}

static XLA_FFI_Error *run_on_cuda(const XLA_FFI_CallFrame *frame) {
    XLA_FFI_Stream_Get_Args stream = {.struct_size = XLA_FFI_Stream_Get_Args_STRUCT_SIZE,
                                      .ctx = frame->ctx};
    XLA_FFI_DeviceOrdinal_Get_Args ordinal = {
        .struct_size = XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, .ctx = frame->ctx};
    XLA_FFI_Error *error = frame->api->XLA_FFI_Stream_Get(&stream);
    if (!error)
        error = frame->api->XLA_FFI_DeviceOrdinal_Get(&ordinal);
    if (error)
        return error;
    char name[32];
    snprintf(name, sizeof name, "cuda:%d", ordinal.device_ordinal);
    return run(frame, name, stream.stream);
}

/* XLA asks for a handler's version and traits by calling it with an extension. */
static bool gives_metadata(const XLA_FFI_CallFrame *frame, XLA_FFI_Handler_Traits traits) {
    if (!frame->extension_start || frame->extension_start->type != XLA_FFI_Extension_Metadata)
        return false;
    XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
    metadata->api_version = (XLA_FFI_Api_Version){.struct_size = XLA_FFI_Api_Version_STRUCT_SIZE,
                                                  .major_version = FFI_MAJOR,
                                                  .minor_version = FFI_MINOR};
    metadata->traits = traits;
    metadata->state_type_id.type_id = 0; /* it has no state */
    return true;
}

static XLA_FFI_Error *cpu_handler(XLA_FFI_CallFrame *frame) {
    return gives_metadata(frame, 0) ? NULL : run(frame, "cpu:0", NULL);
}

static XLA_FFI_Error *cuda_handler(XLA_FFI_CallFrame *frame) {
    return gives_metadata(frame, 0) ? NULL : run_on_cuda(frame);
}

/* For a call that never waits for the stream, so that XLA may capture it into a CUDA graph. */
static XLA_FFI_Error *cuda_graph_handler(XLA_FFI_CallFrame *frame) {
    return gives_metadata(frame, XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE)
               ? NULL
               : run_on_cuda(frame);
}

PyObject *xla_handlers(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return Py_BuildValue("NNN", PyCapsule_New((void *)cpu_handler, NULL, NULL),
                         PyCapsule_New((void *)cuda_handler, NULL, NULL),
                         PyCapsule_New((void *)cuda_graph_handler, NULL, NULL));
}
