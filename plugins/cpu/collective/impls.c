/* The collectives' implementations: one through shared memory for each instruction set, and MPI. */
#include "collective.h"

static const char *accepts_node(const opdock_job *job, size_t *scratch_bytes) {
    (void)scratch_bytes;
    return job->group->ranks > OPDOCK_NODE_RANKS ? "it takes up to 8 ranks" : NULL;
}

#define IMPL(impl_name, set, op_name, function, ...)                                               \
    &(const opdock_impl) {                                                                         \
        .size = sizeof(opdock_impl), .name = (impl_name), .op = (op_name), .kind = "cpu",          \
        .data = &(const struct isa *const){&isa_##set}, .run = (function), __VA_ARGS__             \
    }
#define SHARED(isa, op_name, function)                                                             \
    IMPL(#isa, isa, op_name, function, .available = isa_available,                                 \
         .fixed_priority = PRIORITY_##isa, .accepts = accepts_node,                                \
         .transport = &shared_transport)
#define OP(op_name, function)                                                                      \
    EACH_ISA(SHARED, op_name, function),                                                           \
        IMPL("mpi", portable, op_name, function, .available = mpi_available,                       \
             .transport = &mpi_transport)

const opdock_impl *const collective_impls[] = {OP("all_reduce", run_all_reduce),
                                               OP("all_reduce_rmsnorm", run_rmsnorm),
                                               OP("qk_norm", run_qk_norm), NULL};
