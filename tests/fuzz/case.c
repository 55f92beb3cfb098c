#include "fuzz.h"

/* A valid case must be formatted as one that is valid, and of the same class. */
static void format_and_parse(opdock_context *context, const opdock_case *parsed) {
    static struct call call;
    opdock_text text = {0};
    opdock_case *again = NULL;
    require(call_validate(&call, NULL, parsed->op, parsed->args, parsed->count, PLANNING) ==
                OPDOCK_OK &&
            call_classify(&call) == OPDOCK_OK);
    const size_t index = route_index(&call);
    call.opaque = true; /* the tensors have no addresses to tell them apart */
    for (uint32_t i = 0; i < parsed->count; i++)
        call.spaces[i] = &parsed->tensors[parsed->owner[i]];
    case_format(&text, &call);
    char *formatted = opdock_text_take(&text);
    require(opdock_case_parse(context, formatted, &again) == OPDOCK_OK &&
            call_validate(&call, NULL, again->op, again->args, again->count, PLANNING) ==
                OPDOCK_OK &&
            call_classify(&call) == OPDOCK_OK && route_index(&call) == index);
    opdock_case_free(again);
    free(formatted);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static opdock_context *context;
    context = context ? context : context_with_toy();
    char *text = strndup((const char *)data, size);
    opdock_case *parsed = NULL;
    uint64_t read = 0;
    uint64_t written = 0;
    if (opdock_case_parse(context, text, &parsed) == OPDOCK_OK) {
        require(opdock_traffic(parsed->op, parsed->args, parsed->count, &read, &written) ==
                OPDOCK_OK);
        format_and_parse(context, parsed);
    }
    opdock_case_free(parsed);
    free(text);
    return 0;
}
