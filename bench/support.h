/* Helps the programs that time calls by the host's clock. They repeat one call on one set of
 * buffers, with nothing else in the loop, since they measure as little as a few nanoseconds. */
#ifndef OPDOCK_BENCH_SUPPORT_H
#define OPDOCK_BENCH_SUPPORT_H

#include "bench/fill.h"
#include "bench/median.h"

#include <opdock/opdock.h>
#include <opdock/sdk/clock.h>

#include <stdio.h>
#include <stdlib.h>

static inline void require(opdock_status status) {
    if (status == OPDOCK_OK)
        return;
    fprintf(stderr, "%s\n", opdock_last_error());
    exit(EXIT_FAILURE);
}

/* Parses a case and gives it buffers on the device, which last until the program ends. */
static inline opdock_case *make_case(opdock_context *context, opdock_device *device,
                                     const char *case_text) {
    opdock_case *parsed = NULL;
    require(opdock_case_parse(context, case_text, &parsed));
    for (uint32_t i = 0; i < parsed->count; i++) {
        opdock_tensor *tensor = &parsed->tensors[i];
        if (parsed->args[i].tag != OPDOCK_TAG_TENSOR)
            continue;
        const size_t elements = parsed->bytes[i] / (tensor->dtype.bits / 8U);
        tensor->device = opdock_device_describe(device)->place;
        require(allocate_filled(device, parsed, i, 0, parsed->bytes[i], elements, &tensor->data));
    }
    return parsed;
}

static inline void call_repeatedly(opdock_device *device, const opdock_case *parsed,
                                   const opdock_options *options, int64_t times) {
    for (; times > 0; times--)
        require(opdock_call(device, parsed->op, parsed->args, parsed->count, options));
}

#endif
