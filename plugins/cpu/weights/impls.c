/* The implementations of pack, unpack and quantize: one for each op and instruction set. */
#include "format.h"

typedef opdock_status quantizer(const opdock_job *job);
quantizer quantize_portable, quantize_avx2, quantize_avx512;

#define IMPL(set, op_name, ...)                                                                    \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = #set, .op = (op_name), .kind = "cpu",                 \
        .data = &(const struct isa *const){&isa_##set}, .available = isa_available,                \
        .fixed_priority = PRIORITY_##set, .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES,          \
        __VA_ARGS__                                                                                \
    }
#define QUANTIZE(set, op_name) IMPL(set, op_name, .run = quantize_##set)

const opdock_impl *const weights_impls[] = {
    EACH_ISA(IMPL, "pack", .run = pack_run, .format = &panels_format),
    EACH_ISA(IMPL, "unpack", .run = unpack_run, .format = &panels_format),
    EACH_ISA(QUANTIZE, "quantize"), NULL};
