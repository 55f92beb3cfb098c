/* Runs the three collective ops through NCCL. The ranks first compare their calls' signatures,
 * since NCCL would hang or add wrongly on calls that differ. Tensors that NCCL cannot read in place
 * go through the stage. */
#include "nccl_transport.h"

#include <opdock/positions.h>

#define TRY(expression)                                                                            \
    do {                                                                                           \
        const opdock_status try_status = (expression);                                             \
        if (try_status != OPDOCK_OK)                                                               \
            return try_status;                                                                     \
    } while (0)

static int nccl_type_of(opdock_type type) {
    switch (type) {
    case OPDOCK_F16: return NCCL_F16;
    case OPDOCK_BF16: return NCCL_BF16;
    case OPDOCK_F32: return NCCL_F32;
    case OPDOCK_F64: return NCCL_F64;
    default:
        return opdock_type_size(type) == 1   ? NCCL_U8
               : opdock_type_size(type) == 8 ? NCCL_U64
                                             : NCCL_U32;
    }
}

static opdock_status sum(const opdock_job *job, const void *in, void *out, int64_t count,
                         opdock_type type) {
    return nccl_sum(job->link, in, out, count, nccl_type_of(type), job->stream);
}

static opdock_status launch_phase(struct launch *launch, enum phase phase, enum kernel kernel,
                                  int64_t first, int64_t count) {
    launch->args.base.phase = (int32_t)phase;
    return launch_range(launch, kernel, first, count);
}

static opdock_status compare_signatures(struct launch *launch) {
    TRY(launch_phase(launch, BEFORE_NCCL, PROGRESS, 0, 0));
    TRY(nccl_gather_signatures(launch->job->link, launch->job->stream));
    return launch_phase(launch, AFTER_GATHER, PROGRESS, 0, 0);
}

static opdock_status all_reduce(struct launch *launch) {
    const opdock_job *job = launch->job;
    struct collective_args *args = &launch->args.base;
    const opdock_arg *x = &job->args[OPDOCK_ALL_REDUCE_X];
    const opdock_arg *out =
        &job->args[launch->op == RMSNORM ? OPDOCK_ALL_REDUCE_RMSNORM_OUT : OPDOCK_ALL_REDUCE_OUT];
    const int64_t lanes = VECTOR_BYTES / opdock_type_size(x->type);
    args->widen = x->type == OPDOCK_I16 || x->type == OPDOCK_U16;
    const int64_t chunk = args->peers.stage_vectors / (1 + args->widen);
    const bool direct = x->dense && out->dense && !args->widen;
    for (int64_t first = 0; first < launch->items; first += chunk) {
        const int64_t vectors = least_of(chunk, launch->items - first);
        const int64_t count = least_of(vectors * lanes, x->count - first * lanes);
        if (direct) {
            TRY(sum(job, x->first + first * VECTOR_BYTES, out->first + first * VECTOR_BYTES, count,
                    x->type));
            continue;
        }
        TRY(launch_phase(launch, BEFORE_NCCL, STAGE_COPY, first, vectors));
        TRY(sum(job, args->peers.stages[0], args->peers.stages[0], count, x->type));
        TRY(launch_phase(launch, AFTER_NCCL, STAGE_COPY, first, vectors));
    }
    return OPDOCK_OK;
}

static opdock_status qk_norm(struct launch *launch) {
    const struct peers *peers = &launch->args.base.peers;
    const int64_t chunk = least_of(peers->stage_vectors, MAX_ITEMS);
    for (int64_t first = 0; first < launch->items; first += chunk) {
        const int64_t tokens = least_of(chunk, launch->items - first);
        TRY(launch_phase(launch, BEFORE_NCCL, QK_NORM, first, tokens));
        TRY(sum(launch->job, peers->stages[0], peers->stages[0], 2 * tokens,
                launch->type == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32));
        TRY(launch_phase(launch, AFTER_NCCL, QK_NORM, first, tokens));
    }
    return OPDOCK_OK;
}

static opdock_status run(const opdock_job *job, enum op op) {
    struct launch launch;
    TRY(launch_plan(&launch, job, op, op == QK ? QK : ALL_REDUCE));
    TRY(compare_signatures(&launch));
    TRY(op == QK ? qk_norm(&launch) : all_reduce(&launch));
    TRY(launch_phase(&launch, AFTER_NCCL, PROGRESS, 0, 0));
    if (op != RMSNORM)
        return OPDOCK_OK;
    TRY(launch_plan(&launch, job, op, op));
    return launch_all(&launch, LOCAL_NORM);
}

static opdock_status order_streams(const struct nccl_state *transport, cudaStream_t from,
                                   cudaStream_t to) {
    const cudaError_t error = cudaEventRecord(transport->order_event, from);
    return cuda_status(transport->base.host,
                       error == cudaSuccess ? cudaStreamWaitEvent(to, transport->order_event, 0)
                                            : error,
                       "ordering streams");
}

/* NCCL launches from a thread of its own, where cudaStreamPerThread would be another stream. */
opdock_status nccl_run(const opdock_job *job, enum op op) {
    const struct nccl_state *transport = job->link;
    if (job->stream != cudaStreamPerThread)
        return run(job, op);
    opdock_job side_job = *job;
    side_job.stream = transport->side_stream;
    TRY(order_streams(transport, job->stream, transport->side_stream));
    TRY(run(&side_job, op));
    return order_streams(transport, transport->side_stream, job->stream);
}
