/* The three ops through NCCL. The ranks first gather their signatures, as NCCL would hang or add
 * wrongly on calls that differ. What it cannot read where it lies goes through the stage. */
#include "nccl_link.h"

#include <opdock/ops.h>

#define TRY(expression)                                                                            \
    do {                                                                                           \
        const opdock_status tried = (expression);                                                  \
        if (tried != OPDOCK_OK)                                                                    \
            return tried;                                                                          \
    } while (0)

static int type_for(opdock_type type) {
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
    return nccl_sum(job->link, in, out, count, type_for(type), job->stream);
}

static opdock_status in_phase(struct launch *launch, enum phase phase, enum kernel kernel,
                              int64_t first, int64_t count) {
    launch->all.work.phase = (int32_t)phase;
    return launch_some(launch, kernel, first, count);
}

static opdock_status agree(struct launch *launch) {
    TRY(in_phase(launch, BEFORE, MARK, 0, 0));
    TRY(nccl_gather_signatures(launch->job->link, launch->job->stream));
    return in_phase(launch, BETWEEN, MARK, 0, 0);
}

static opdock_status all_reduce(struct launch *launch) {
    const opdock_job *job = launch->job;
    struct collective_work *work = &launch->all.work;
    const opdock_arg *x = &job->args[OPDOCK_ALL_REDUCE_X];
    const opdock_arg *out =
        &job->args[launch->op == RMSNORM ? OPDOCK_ALL_REDUCE_RMSNORM_OUT : OPDOCK_ALL_REDUCE_OUT];
    const int64_t lanes = VECTOR_BYTES / opdock_type_size(x->type);
    work->widen = x->type == OPDOCK_I16 || x->type == OPDOCK_U16;
    const int64_t piece = work->peers.stage_vectors / (1 + work->widen);
    const bool direct = x->dense && out->dense && !work->widen;
    for (int64_t first = 0; first < launch->items; first += piece) {
        const int64_t vectors = least_of(piece, launch->items - first);
        const int64_t count = least_of(vectors * lanes, x->count - first * lanes);
        if (direct) {
            TRY(sum(job, x->first + first * VECTOR_BYTES, out->first + first * VECTOR_BYTES, count,
                    x->type));
            continue;
        }
        TRY(in_phase(launch, BEFORE, RESTAGE, first, vectors));
        TRY(sum(job, work->peers.stages[0], work->peers.stages[0], count, x->type));
        TRY(in_phase(launch, AFTER, RESTAGE, first, vectors));
    }
    return OPDOCK_OK;
}

static opdock_status qk_norm(struct launch *launch) {
    const struct peers *peers = &launch->all.work.peers;
    const int64_t piece = least_of(peers->stage_vectors, MOST_ITEMS);
    for (int64_t first = 0; first < launch->items; first += piece) {
        const int64_t tokens = least_of(piece, launch->items - first);
        TRY(in_phase(launch, BEFORE, QK_NORM, first, tokens));
        TRY(sum(launch->job, peers->stages[0], peers->stages[0], 2 * tokens,
                launch->type == OPDOCK_F64 ? OPDOCK_F64 : OPDOCK_F32));
        TRY(in_phase(launch, AFTER, QK_NORM, first, tokens));
    }
    return OPDOCK_OK;
}

static opdock_status run(const opdock_job *job, enum op op) {
    struct launch launch;
    TRY(launch_plan(&launch, job, op, op == QK ? QK : ALL_REDUCE));
    TRY(agree(&launch));
    TRY(op == QK ? qk_norm(&launch) : all_reduce(&launch));
    TRY(in_phase(&launch, AFTER, MARK, 0, 0));
    if (op != RMSNORM)
        return OPDOCK_OK;
    TRY(launch_plan(&launch, job, op, op));
    return launch_all(&launch, LOCAL_NORM);
}

static opdock_status hand_over(const struct nccl_link *link, cudaStream_t from, cudaStream_t to) {
    const cudaError_t error = cudaEventRecord(link->handover, from);
    return cuda_status(link->channel.host,
                       error == cudaSuccess ? cudaStreamWaitEvent(to, link->handover, 0) : error,
                       "ordering streams");
}

/* NCCL launches from a thread of its own, where cudaStreamPerThread would be another stream. */
opdock_status nccl_run(const opdock_job *job, enum op op) {
    const struct nccl_link *link = job->link;
    if (job->stream != cudaStreamPerThread)
        return run(job, op);
    opdock_job aside = *job;
    aside.stream = link->side;
    TRY(hand_over(link, job->stream, link->side));
    TRY(run(&aside, op));
    return hand_over(link, link->side, job->stream);
}
