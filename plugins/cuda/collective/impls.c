/* The collectives' implementations. */
#include "launch.h"

#include <opdock/positions.h>
#include <opdock/sdk/number.h>

struct impl_data {
    enum op op;
    enum kernel kernel;
};

static const char *accepts(const opdock_job *job, size_t *scratch_bytes) {
    (void)scratch_bytes;
    const struct impl_data *impl = job->data;
    if (job->group->ranks > MAX_RANKS)
        return "it takes up to 8 ranks";
    if (impl->kernel == PUSH && !opdock_is_float(job->args[OPDOCK_ALL_REDUCE_X].type))
        return "it takes floats, as any integer may be data";
    if ((impl->kernel == PUSH_NORM || impl->kernel == PULL_NORM) && !rows_fit(job))
        return "it takes rows of up to 32 KiB, that fit its share of the workspace";
    return impl->kernel == MULTICAST ? multicast_refusal(job) : NULL;
}

/* The one-shot kernels, push and pull, save a round trip, but each rank moves all the others' data.
 * So they go first only for small calls. */
static int32_t priority(const opdock_job *job) {
    enum { PUSH_BYTES = 1536 << 10, PULL_BYTES = 4 << 20 };
    const struct impl_data *impl = job->data;
    const opdock_arg *x = &job->args[OPDOCK_ALL_REDUCE_X];
    const int64_t moved = x->count * opdock_type_size(x->type) * (job->group->ranks - 1);
    switch (impl->kernel) {
    case PUSH:
    case PUSH_NORM: return moved <= PUSH_BYTES ? 70 : 30;
    case PULL:
    case PULL_NORM: return moved <= PULL_BYTES ? 60 : 40;
    case MULTICAST: return 10; /* it does not add in rank order */
    default: return 50;
    }
}

static opdock_status run_kernel(const opdock_job *job, enum op op, enum op as, enum kernel kernel) {
    struct launch launch;
    const opdock_status status = launch_plan(&launch, job, op, as);
    return status == OPDOCK_OK ? launch_all(&launch, kernel) : status;
}

static opdock_status run(const opdock_job *job) {
    const struct impl_data *impl = job->data;
    if (impl->kernel != TWO_SHOT_NORM || rows_fit(job))
        return run_kernel(job, impl->op, impl->op, impl->kernel);
    const opdock_status status = run_kernel(job, RMSNORM, ALL_REDUCE, TWO_SHOT);
    return status == OPDOCK_OK ? run_kernel(job, RMSNORM, RMSNORM, LOCAL_NORM) : status;
}

static opdock_status run_nccl(const opdock_job *job) {
    return nccl_run(job, ((const struct impl_data *)job->data)->op);
}

#define IMPL(impl_name, op_name, op_id, kernel, ...)                                               \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = (impl_name), .op = (op_name), .kind = "cuda",         \
        .data = &(const struct impl_data){op_id, kernel}, __VA_ARGS__                              \
    }
#define OWN_KERNEL(is_available, its_transport)                                                    \
    .available = (is_available), .priority = priority, .accepts = accepts, .run = run,             \
    .transport = &(its_transport)
#define OVER_PEERS OWN_KERNEL(kernels_available, peers_transport)
#define OVER_NCCL .available = kernels_available, .run = run_nccl, .transport = &nccl_transport

const opdock_impl *const collective_impls[] = {
    IMPL("push", "all_reduce", ALL_REDUCE, PUSH, OVER_PEERS),
    IMPL("pull", "all_reduce", ALL_REDUCE, PULL, OVER_PEERS),
    IMPL("two_shot", "all_reduce", ALL_REDUCE, TWO_SHOT, OVER_PEERS),
    IMPL("multicast", "all_reduce", ALL_REDUCE, MULTICAST,
         OWN_KERNEL(multicast_available, multicast_transport)),
    IMPL("push", "all_reduce_rmsnorm", RMSNORM, PUSH_NORM, OVER_PEERS),
    IMPL("pull", "all_reduce_rmsnorm", RMSNORM, PULL_NORM, OVER_PEERS),
    IMPL("two_shot", "all_reduce_rmsnorm", RMSNORM, TWO_SHOT_NORM, OVER_PEERS),
    IMPL("push", "qk_norm", QK, QK_NORM, OVER_PEERS),
    IMPL("nccl", "all_reduce", ALL_REDUCE, KERNEL_COUNT, OVER_NCCL),
    IMPL("nccl", "all_reduce_rmsnorm", RMSNORM, KERNEL_COUNT, OVER_NCCL),
    IMPL("nccl", "qk_norm", QK, KERNEL_COUNT, OVER_NCCL),
    NULL};
