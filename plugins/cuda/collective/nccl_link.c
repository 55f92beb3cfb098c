/* The NCCL transport, which loads the library when it opens. NCCL's kernels wait for ever, so a
 * thread watches the marks that ours leave around them, and aborts NCCL on any fault. */
#include "nccl_link.h"

#include <opdock/sdk/clock.h>

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TICK_NS = 10000000, CALL_SECONDS = 1, CLOSE_SECONDS = 10 };

static struct timespec seconds_from_now(int seconds) {
    struct timespec when;
    clock_gettime(CLOCK_REALTIME, &when);
    when.tv_sec += seconds;
    return when;
}

static void free_link(struct nccl_link *link) {
    cudaFree(link->channel.peers.stages[0]);
    cudaFreeHost(link->channel.peers.notices);
    (void)cudaGetLastError();
    pthread_mutex_destroy(&link->calling);
    free(link);
}

/* False if the link is closing with no fault. */
static bool await_fault(struct nccl_link *link) {
    const struct peers *peers = &link->channel.peers;
    const volatile struct notices *notices = peers->notices;
    uint64_t marks = 0;
    double since = 0;
    for (; !notices->fault && !link->closing; nanosleep(&(struct timespec){0, TICK_NS}, NULL)) {
        ncclResult_t result = ncclSuccess;
        link->ncclCommGetAsyncError(link->comm, &result);
        if (result != ncclSuccess)
            channel_fail(&link->channel, OPDOCK_FAULT(OPDOCK_GONE, OPDOCK_SOME_RANK, peers->rank));
        if (notices->marks != marks) {
            marks = notices->marks;
            since = opdock_now();
        } else if (marks % 2 && opdock_now() - since > 1e-9 * (double)peers->timeout_ns) {
            channel_fail(&link->channel, OPDOCK_FAULT(OPDOCK_LATE, OPDOCK_SOME_RANK, peers->rank));
        }
    }
    return notices->fault;
}

/* It also ends the link, since NCCL does not return while a graph still has its kernels. */
static void *watch(void *state) {
    struct nccl_link *link = state;
    enum cudaStreamCaptureMode relaxed = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&relaxed);
    cudaSetDevice(link->ordinal);
    if (await_fault(link)) {
        /* A caller that stays in NCCL is stuck there, and only the abort releases it. */
        const struct timespec until = seconds_from_now(CALL_SECONDS);
        if (pthread_mutex_timedlock(&link->calling, &until) == 0)
            pthread_mutex_unlock(&link->calling);
        link->ncclCommAbort(link->comm);
    } else {
        link->ncclCommDestroy(link->comm);
    }
    while (!link->closing)
        nanosleep(&(struct timespec){0, TICK_NS}, NULL);
    free_link(link);
    return NULL;
}

static opdock_status load_library(struct nccl_link *link) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    void *symbol = library;
#define FIND(name)                                                                                 \
    symbol = symbol ? dlsym(library, #name) : NULL;                                                \
    memcpy(&link->name, &symbol, sizeof symbol)
    NCCL_FUNCTIONS(FIND);
    return symbol ? OPDOCK_OK : link->channel.host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", dlerror());
}

/* NCCL itself refuses ranks of different processes that share a GPU. */
static opdock_status demand_own_gpu(const opdock_job *job, const opdock_setup *setup) {
    struct whereabouts own;
    struct whereabouts *all = calloc((size_t)job->group->ranks, sizeof own);
    if (!all)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    opdock_status status = whereabouts_of(job, &own);
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, all);
    for (int32_t rank = 0; rank < job->group->ranks && status == OPDOCK_OK; rank++)
        if (rank != job->group->rank && all[rank].process == own.process &&
            share_a_gpu(&all[rank], &own))
            status = job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "rank %d has the same GPU", rank);
    free(all);
    return status;
}

static cudaError_t make_stages(struct peers *peers, uint64_t bytes) {
    const uint64_t words = (uint64_t)round_up(peers->ranks + 1, 32) * sizeof(uint64_t);
    peers->stage_vectors = (int64_t)(bytes - words) / VECTOR_BYTES / 32 * 32;
    cudaError_t error =
        cudaHostAlloc((void **)&peers->notices, sizeof *peers->notices, cudaHostAllocMapped);
    if (error == cudaSuccess) {
        *peers->notices = (struct notices){0};
        error = cudaMalloc((void **)&peers->stages[0], bytes);
    }
    if (error != cudaSuccess)
        return error;
    peers->stages[1] = peers->stages[0] + peers->stage_vectors * VECTOR_BYTES;
    error = cudaMemsetAsync(peers->stages[0], 0, bytes, cudaStreamPerThread);
    return error == cudaSuccess ? cudaStreamSynchronize(cudaStreamPerThread) : error;
}

static opdock_status create_comm(struct nccl_link *link, const opdock_setup *setup) {
    const struct peers *peers = &link->channel.peers;
    ncclUniqueId own = {{0}};
    ncclUniqueId *all = calloc((size_t)peers->ranks, sizeof own);
    if (!all)
        return link->channel.host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    opdock_status status = peers->rank ? OPDOCK_OK : nccl_status(link, link->ncclGetUniqueId(&own));
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, all);
    if (status == OPDOCK_OK)
        status = nccl_status(
            link, link->ncclCommInitRank(&link->comm, peers->ranks, all[0], peers->rank));
    free(all);
    return status == OPDOCK_OK ? setup->all_gather(setup, NULL, 0, NULL) : status;
}

/* NCCL connects an algorithm at its first use, and waits for the others on the host as it does. */
static opdock_status warm_up(struct nccl_link *link) {
    const struct peers *peers = &link->channel.peers;
    char *words = peers->stages[1];
    ncclResult_t result = link->ncclAllGather(words + (size_t)peers->rank * sizeof(uint64_t), words,
                                              1, ncclUint64, link->comm, cudaStreamPerThread);
    for (size_t count = (size_t)peers->stage_vectors * 4; count && result == ncclSuccess;
         count /= 16)
        result = link->ncclAllReduce(peers->stages[0], peers->stages[0], count, ncclFloat32,
                                     ncclSum, link->comm, cudaStreamPerThread);
    return result == ncclSuccess
               ? cuda_status(link->channel.host, cudaStreamSynchronize(cudaStreamPerThread),
                             "trying NCCL")
               : nccl_status(link, result);
}

static opdock_status open_nccl(const opdock_job *job, const opdock_setup *setup, void **state) {
    const opdock_group *group = job->group;
    struct nccl_link *link = calloc(1, sizeof *link);
    if (!link)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    link->channel = (struct channel){job->host,
                                     {.timeout_ns = (uint64_t)(group->timeout * 1e9),
                                      .rank = group->rank,
                                      .ranks = group->ranks},
                                     opdock_cuda_of(job)->multiprocessors};
    link->ordinal = opdock_cuda_of(job)->ordinal;
    pthread_mutex_init(&link->calling, NULL);
    opdock_status status = demand_own_gpu(job, setup);
    if (status == OPDOCK_OK)
        status = load_library(link);
    if (status == OPDOCK_OK)
        status = load_kernels(job->host);
    if (status == OPDOCK_OK)
        status = cuda_status(job->host, make_stages(&link->channel.peers, group->workspace_bytes),
                             "making a workspace");
    if (status == OPDOCK_OK)
        status = create_comm(link, setup);
    if (status == OPDOCK_OK)
        status = warm_up(link);
    if (status == OPDOCK_OK && pthread_create(&link->watchdog, NULL, watch, link) != 0)
        status = job->host->fail(OPDOCK_ERROR_MEMORY, "cannot start a thread");
    if (status == OPDOCK_OK) {
        *state = link;
        return status;
    }
    if (link->comm)
        link->ncclCommAbort(link->comm);
    free_link(link);
    return status;
}

static void abort_nccl(void *state) {
    const struct channel *channel = state;
    channel_fail(channel, OPDOCK_FAULT(OPDOCK_ABORTED, channel->peers.rank, channel->peers.rank));
}

static void close_nccl(void *state) {
    struct nccl_link *link = state;
    const pthread_t watchdog = link->watchdog;
    cudaDeviceSynchronize();
    link->closing = true;
    const struct timespec until = seconds_from_now(CLOSE_SECONDS);
    if (pthread_timedjoin_np(watchdog, NULL, &until) != 0)
        pthread_detach(watchdog);
}

const opdock_transport nccl_transport = {.size = sizeof nccl_transport,
                                         .standby = true,
                                         .name = "nccl",
                                         .open = open_nccl,
                                         .check = channel_check,
                                         .abort = abort_nccl,
                                         .close = close_nccl};
