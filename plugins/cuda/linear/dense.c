/* cuda/dense. Packed floats are a row-major tensor, so this calls linear again with that tensor,
 * which any plugin can read. */
#include "launch.h"

#include <opdock/sdk/pointwise.h>

/* Returns false if the weight is packed as anything else. */
static bool view_as_tensor(const opdock_arg *weight, opdock_tensor *tensor, opdock_value *value) {
    if (weight->value.tag != OPDOCK_TAG_PACKED)
        return true;
    const opdock_packed *packed = weight->value.as.packed;
    *tensor = (opdock_tensor){.data = packed->data,
                              .device = packed->device,
                              .ndim = packed->ndim,
                              .dtype = opdock_dtype_of(packed->encoding.value),
                              .shape = packed->shape,
                              .byte_offset = packed->byte_offset};
    *value = opdock_tensor_value(tensor);
    const struct planes planes = planes_of(weight);
    return is_plain_floats(&planes);
}

struct inner_call {
    opdock_value args[OPDOCK_LINEAR_OUT + 1];
    opdock_tensor weight, up;
};

static const char *prepare(const opdock_job *job, struct inner_call *inner) {
    const opdock_arg *weight = &job->args[OPDOCK_LINEAR_WEIGHT];
    const opdock_arg *up = &job->args[OPDOCK_LINEAR_UP];
    for (uint32_t i = 0; i <= OPDOCK_LINEAR_OUT; i++)
        inner->args[i] = job->args[i].value;
    inner->args[OPDOCK_LINEAR_CONSTANT] = opdock_bool_value(opdock_linear_of(job).constant);
    const bool takes =
        (weight->value.tag == OPDOCK_TAG_PACKED || up->value.tag == OPDOCK_TAG_PACKED) &&
        view_as_tensor(weight, &inner->weight, &inner->args[OPDOCK_LINEAR_WEIGHT]) &&
        view_as_tensor(up, &inner->up, &inner->args[OPDOCK_LINEAR_UP]);
    return takes ? NULL : "it takes only packed floats that have no scale and no offset";
}

static opdock_status run(const opdock_job *job) {
    struct inner_call inner;
    prepare(job, &inner);
    return job->host->call(job, 0, inner.args, OPDOCK_LINEAR_OUT + 1);
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    struct inner_call inner;
    *scratch_bytes = 0;
    const char *refusal = prepare(job, &inner);
    return refusal || run(job) == OPDOCK_OK ? refusal : "nothing takes the weight as a tensor";
}

const opdock_impl dense_impl = {.size = sizeof dense_impl,
                                .name = "dense",
                                .op = "linear",
                                .kind = "cuda",
                                .available = kernels_available,
                                .fixed_priority = 50,
                                .accepts = accepts,
                                .run = run,
                                .format = &fragments_format,
                                .calls = OPDOCK_WORDS("linear")};
