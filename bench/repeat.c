/* Repeats a call from C, for bench/peers to time in turns with NumPy's. */
#include "support.h"

struct prepared_call {
    opdock_context *context;
    opdock_device *device;
    opdock_case *parsed;
};

/* The result lasts until the program ends. */
OPDOCK_EXPORT struct prepared_call *repeat_prepare(const char *case_text);
OPDOCK_EXPORT void repeat_call(const struct prepared_call *call, int64_t times);

struct prepared_call *repeat_prepare(const char *case_text) {
    struct prepared_call *call = malloc(sizeof *call);
    if (!call)
        return NULL;
    require(opdock_open(NULL, &call->context));
    require(opdock_device_open(call->context, "cpu", &call->device));
    call->parsed = make_case(call->context, call->device, case_text);
    return call;
}

void repeat_call(const struct prepared_call *call, int64_t times) {
    call_repeatedly(call->device, call->parsed, NULL, times);
}
