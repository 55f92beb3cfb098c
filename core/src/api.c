/* The library's version, and the function table for hosts that use dlopen. */
#include "base/base.h"

#include <stdlib.h>

void opdock_text_free(char *text) {
    free(text);
}

const char *opdock_version(void) {
    return OPDOCK_VERSION;
}

const opdock_api *opdock_get_api(uint32_t abi) {
    static const opdock_api api = {
        .size = sizeof api,
        .abi = OPDOCK_ABI,
        .last_error = opdock_last_error,
        .version = opdock_version,
        .open = opdock_open,
        .close = opdock_close,
        .list = opdock_list,
        .counts = opdock_counts,
        .profile_read = opdock_profile_read,
        .text_free = opdock_text_free,
        .device_open = opdock_device_open,
        .device_describe = opdock_device_describe,
        .allocate = opdock_allocate,
        .release = opdock_release,
        .transfer = opdock_transfer,
        .synchronize = opdock_synchronize,
        .stream_create = opdock_stream_create,
        .stream_destroy = opdock_stream_destroy,
        .event_record = opdock_event_record,
        .event_follow = opdock_event_follow,
        .event_wait = opdock_event_wait,
        .event_destroy = opdock_event_destroy,
        .op_find = opdock_op_find,
        .op_describe = opdock_op_describe,
        .scope_create = opdock_scope_create,
        .scope_destroy = opdock_scope_destroy,
        .call = opdock_call,
        .query = opdock_query,
        .explain = opdock_explain,
        .draw = opdock_draw,
        .case_parse = opdock_case_parse,
        .case_free = opdock_case_free,
        .value_parse = opdock_value_parse,
        .fill = opdock_fill,
        .reference = opdock_reference,
        .verify = opdock_verify,
        .traffic = opdock_traffic,
        .measure = opdock_measure,
        .ceiling = opdock_ceiling,
        .comm_create = opdock_comm_create,
        .comm_check = opdock_comm_check,
        .comm_abort = opdock_comm_abort,
        .comm_destroy = opdock_comm_destroy,
        .type_describe = opdock_type_describe,
        .fill_input = opdock_fill_input,
        .arithmetic = opdock_arithmetic,
        .arithmetic_ceiling = opdock_arithmetic_ceiling,
        .devices = opdock_devices,
        .memory_describe = opdock_memory_describe,
        .capture_begin = opdock_capture_begin,
        .capture_end = opdock_capture_end,
        .graph_launch = opdock_graph_launch,
        .graph_destroy = opdock_graph_destroy,
    };
    if (abi >> 16 == OPDOCK_ABI_MAJOR)
        return &api;
    set_message("the host was built for ABI %u.%u, and this opdock has %d.%d", abi >> 16,
                abi & 0xffff, OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR);
    return NULL;
}
