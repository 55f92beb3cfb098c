/* A device with only what docs/vendors.md lists as the least for a decoder, and nothing fused. Each
 * op runs by its reference. The device's addresses are not the host's, so that whatever reads its
 * memory without a transfer crashes. */
#include "common/builtin.h"
#include "heap.h"

#include <opdock/sdk/linear.h>

static void *translated(const void *address) {
    return (void *)((uintptr_t)address ^ UINT64_C(1) << 55);
}

static opdock_status count(const opdock_host *host, int32_t *devices) {
    (void)host;
    *devices = 1;
    return OPDOCK_OK;
}

static opdock_status open_device(const opdock_host *host, int32_t index, opdock_opened *opened) {
    (void)host, (void)index;
    opened->model = "Least";
    return OPDOCK_OK;
}

static opdock_status allocate(void *state, size_t bytes, void **memory) {
    const opdock_status status = heap_allocate(state, bytes, memory);
    if (status == OPDOCK_OK)
        *memory = translated(*memory);
    return status;
}

static opdock_status release(void *state, void *memory) {
    return heap_release(state, translated(memory));
}

static opdock_status transfer(void *state, opdock_direction direction, void *memory, size_t offset,
                              void *host, size_t bytes, void *stream) {
    return heap_transfer(state, direction, translated(memory), offset, host, bytes, stream);
}

static const char *accepts_bare(const opdock_job *job, size_t *scratch_bytes) {
    const opdock_linear_call call = opdock_linear_of(job);
    *scratch_bytes = 0;
    const bool fused = call.bias || call.up || call.residual || call.norm_weight || call.gated ||
                       call.activation || call.ids;
    return fused || call.weight->type != call.x->type ? "it takes only a bare product" : NULL;
}

static opdock_status run(const opdock_job *job) {
    const opdock_op_def *op = job->data;
    opdock_arg args[OPDOCK_MAX_PARAMS];
    opdock_job on_host = *job;
    for (uint32_t i = 0; i < job->arg_count; i++) {
        args[i] = job->args[i];
        args[i].first = translated(args[i].first);
    }
    on_host.args = args;
    on_host.data = op->data;
    return op->reference(&on_host);
}

#define IMPL(which, accepter)                                                                      \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .revision = 2, .name = "plain", .op = #which,                 \
        .kind = "least", .data = &op_##which, .accepts = (accepter), .run = run                    \
    }

static const opdock_impl *const impls[] = {IMPL(copy, NULL),
                                           IMPL(add, NULL),
                                           IMPL(mul, NULL),
                                           IMPL(activate, NULL),
                                           IMPL(take, NULL),
                                           IMPL(put, NULL),
                                           IMPL(rmsnorm, NULL),
                                           IMPL(linear, accepts_bare),
                                           IMPL(rope, NULL),
                                           IMPL(attention, NULL),
                                           IMPL(moe_route, NULL),
                                           IMPL(sample, NULL),
                                           NULL};
static const opdock_driver driver = {.size = sizeof driver,
                                     .kind = "least",
                                     .count = count,
                                     .open = open_device,
                                     .allocate = allocate,
                                     .release = release,
                                     .transfer = transfer,
                                     .synchronize = heap_synchronize};
static const opdock_plugin self = {.size = sizeof self,
                                   .abi = OPDOCK_ABI,
                                   .name = "least",
                                   .drivers = (const opdock_driver *const[]){&driver, NULL},
                                   .impls = impls};

opdock_status opdock_plugin_entry(const opdock_host *host, const opdock_plugin **plugin) {
    (void)host;
    *plugin = &self;
    return OPDOCK_OK;
}
