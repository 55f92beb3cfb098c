/* A vendor with two formats of f32 matrices, `rows` for few tokens and `columns` for many, and a
 * bare product of tensors. Nothing is fused. It serves the cpu and the toy device. */
#include <opdock/sdk/linear.h>
#include <opdock/sdk/loop.h>

enum { FEW_TOKENS = 4 };

static const char *measure(const opdock_packed *packed, int64_t *bytes) {
    if (packed->ndim != 2 || packed->encoding.value != OPDOCK_F32 || packed->encoding.group)
        return "it holds only matrices of f32";
    *bytes = packed->shape[0] * packed->shape[1] * 4;
    return NULL;
}

static const opdock_format rows = {sizeof rows, "rows", measure};
static const opdock_format columns = {sizeof columns, "columns", measure};

/* `data` is the implementation's format. */
static float *weight_at(const opdock_job *job, const opdock_arg *arg, int64_t index) {
    const opdock_weight weight = opdock_weight_of(arg);
    if (!weight.packed)
        return (float *)opdock_element(arg, arg, index);
    return (float *)arg->first +
           (job->data == &rows ? index : index % weight.depth * weight.rows + index / weight.depth);
}

static opdock_status pack(const opdock_job *job) {
    const opdock_arg *from = &job->args[OPDOCK_PACK_WEIGHT];
    for (int64_t i = 0; i < from->count; i++)
        *weight_at(job, &job->args[OPDOCK_PACK_OUT], i) = *weight_at(job, from, i);
#ifdef FAULT_overpacks
    job->args[OPDOCK_PACK_OUT].first[job->args[OPDOCK_PACK_OUT].count] = 0;
#endif
    return OPDOCK_OK;
}

static opdock_status unpack(const opdock_job *job) {
    const opdock_arg *to = &job->args[OPDOCK_UNPACK_OUT];
    for (int64_t i = 0; i < to->count; i++)
        *weight_at(job, to, i) = *weight_at(job, &job->args[OPDOCK_UNPACK_PACKED], i);
    return OPDOCK_OK;
}

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_linear_call call = opdock_linear_of(job);
    *scratch_bytes = 0;
    if (call.ids)
        return "it takes no ids";
    if (call.bias || call.up || call.residual || call.norm_weight || call.gated || call.activation)
        return "it fuses nothing";
    return opdock_weight_of(call.weight).packed == (job->data != NULL)
               ? NULL
               : "it is for the other kind of weight";
}

static int32_t priority(const opdock_job *job) {
    return (opdock_linear_of(job).tokens <= FEW_TOKENS) == (job->data == &rows) ? 300 : 200;
}

static opdock_status multiply(const opdock_job *job) {
    const opdock_linear_call call = opdock_linear_of(job);
    for (int64_t i = 0; i < call.out->count; i++) {
        double sum = 0;
        for (int64_t k = 0; k < call.depth; k++)
            sum +=
                (double)*(float *)opdock_element(call.x, call.x, i / call.rows * call.depth + k) *
                *weight_at(job, call.weight, i % call.rows * call.depth + k);
        *(float *)opdock_element(call.out, call.out, i) = (float)sum;
    }
    return OPDOCK_OK;
}

#define IMPL(impl_kind, impl_op, impl_name, impl_format, ...)                                      \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = (impl_name), .op = (impl_op), .kind = (impl_kind),    \
        .data = (impl_format), .format = (impl_format), .types = OPDOCK_TYPE_BIT(OPDOCK_F32),      \
        __VA_ARGS__                                                                                \
    }
#define FORMAT(kind, format)                                                                       \
    IMPL(kind, "pack", "to_" #format, &(format), .run = pack),                                     \
        IMPL(kind, "unpack", "from_" #format, &(format), .run = unpack),                           \
        IMPL(kind, "linear", #format, &(format), .accepts = accepts, .priority = priority,         \
             .run = multiply)
#define KIND(kind)                                                                                 \
    FORMAT(kind, rows), FORMAT(kind, columns),                                                     \
        IMPL(kind, "linear", "bare", NULL, .accepts = accepts, .run = multiply)

static const opdock_impl *const impls[] = {KIND("cpu"), KIND("toy"), NULL};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    static const opdock_plugin self = {
        .size = sizeof self, .abi = OPDOCK_ABI, .name = FAULT, .impls = impls};
    (void)host;
    *plugin = &self;
    return OPDOCK_OK;
}
