/* The implementations of pack, unpack and quantize. */
#include "launch.h"

struct impl_data {
    call_runner *run;
};

static const char *accepts_types(const opdock_job *job, size_t *scratch_bytes) {
    *scratch_bytes = 0;
    return types_refusal(job);
}

static opdock_status run(const opdock_job *job) {
    const struct impl_data *impl = job->data;
    return run_within_limits(job, NULL, impl->run, NULL);
}

#define IMPL(op_name, impl_name, impl_accepts, impl_format)                                        \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = (impl_name), .op = #op_name, .kind = "xpu",           \
        .data = &(const struct impl_data){op_name##_run}, .accepts = (impl_accepts), .run = run,   \
        .types = OPDOCK_BASIC_TYPES | OPDOCK_FP8_TYPES, .format = (impl_format)                    \
    }

const opdock_impl *const weights_impls[] = {IMPL(pack, "planes", pack_accepts, &planes_format),
                                            IMPL(unpack, "planes", accepts_types, &planes_format),
                                            IMPL(quantize, "teams", accepts_types, NULL), NULL};
