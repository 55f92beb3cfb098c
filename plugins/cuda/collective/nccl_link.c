/* The NCCL transport, which loads the library when it opens. NCCL's kernels wait for ever, so a
 * thread watches the marks that ours leave around them, and aborts NCCL on any fault.
 *
 * NCCL allows an abort only of a non-blocking communicator, and only while no thread is in one of
 * its calls. So each call returns at once, under a lock, and every wait is a loop of ours. */
#include "nccl_link.h"

#include <opdock/sdk/clock.h>

#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TICK_NS = 10000000, NAP_NS = 200000, FLUSH_SECONDS = 5, CLOSE_SECONDS = 10 };
static const double spin_seconds = 2e-3;

static opdock_status nccl_status(const struct nccl_link *link, int result) {
    return result == NCCL_OK ? OPDOCK_OK
                             : link->channel.host->fail(OPDOCK_ERROR_COMM, "NCCL: %s",
                                                        link->nccl.ncclGetErrorString(result));
}

static void fail_as(const struct nccl_link *link, int cause) {
    channel_fail(&link->channel, OPDOCK_FAULT(cause, OPDOCK_SOME_RANK, link->channel.peers.rank));
}

static bool has_failed(const struct nccl_link *link) {
    return __atomic_load_n(&link->channel.peers.notices->fault, __ATOMIC_RELAXED);
}

/* With the lock held, or on the watchdog's thread once the link is closing. */
static int state_of(const struct nccl_link *link) {
    int state = NCCL_OK;
    const int result = link->comm ? link->nccl.ncclCommGetAsyncError(link->comm, &state) : NCCL_OK;
    return result == NCCL_OK ? state : result;
}

static int ask_state(struct nccl_link *link) {
    pthread_mutex_lock(&link->calling);
    const int state = state_of(link);
    pthread_mutex_unlock(&link->calling);
    return state;
}

/* One turn of a wait that began at `start`. It fails on a fault, and at the timeout. */
static opdock_status pause_since(struct nccl_link *link, double start) {
    const double waited = opdock_now() - start;
    if (waited > 1e-9 * (double)link->channel.peers.timeout_ns)
        fail_as(link, OPDOCK_LATE);
    if (waited < spin_seconds)
        sched_yield();
    else
        nanosleep(&(struct timespec){0, NAP_NS}, NULL);
    return channel_check(link);
}

/* Nothing else may be asked of the communicator, or queued on the stream, while a call is in
 * progress. */
static opdock_status complete(struct nccl_link *link, int result) {
    const double start = opdock_now();
    while (result == NCCL_IN_PROGRESS && pause_since(link, start) == OPDOCK_OK)
        result = ask_state(link);
    return has_failed(link) ? channel_check(link) : nccl_status(link, result);
}

opdock_status nccl_sum(struct nccl_link *link, const void *in, void *out, int64_t count, int type,
                       cudaStream_t stream) {
    pthread_mutex_lock(&link->calling);
    const int result = has_failed(link) ? NCCL_OK
                                        : link->nccl.ncclAllReduce(in, out, (size_t)count, type,
                                                                   NCCL_SUM, link->comm, stream);
    pthread_mutex_unlock(&link->calling);
    return complete(link, result);
}

opdock_status nccl_gather_signatures(struct nccl_link *link, cudaStream_t stream) {
    uint64_t *all = (uint64_t *)link->channel.peers.stages[1];
    pthread_mutex_lock(&link->calling);
    const int result = has_failed(link)
                           ? NCCL_OK
                           : link->nccl.ncclAllGather(all + link->channel.peers.rank, all, 1,
                                                      NCCL_U64, link->comm, stream);
    pthread_mutex_unlock(&link->calling);
    return complete(link, result);
}

/* ---- The watchdog ---- */

static void free_link(struct nccl_link *link) {
    cudaFree(link->channel.peers.stages[0]);
    cudaFreeHost(link->channel.peers.notices);
    if (link->handover)
        cudaEventDestroy(link->handover);
    if (link->side)
        cudaStreamDestroy(link->side);
    (void)cudaGetLastError();
    pthread_mutex_destroy(&link->calling);
    free(link);
}

static void tick(void) {
    nanosleep(&(struct timespec){0, TICK_NS}, NULL);
}

static void await_fault_or_close(struct nccl_link *link) {
    const struct peers *peers = &link->channel.peers;
    uint64_t seen = 0;
    double since = 0;
    for (; !has_failed(link) && !link->closing; tick()) {
        const uint64_t marks = __atomic_load_n(&peers->notices->marks, __ATOMIC_RELAXED);
        const int state = link->ready ? ask_state(link) : NCCL_OK;
        if (state != NCCL_OK && state != NCCL_IN_PROGRESS)
            fail_as(link, OPDOCK_GONE);
        if (marks != seen) {
            seen = marks;
            since = opdock_now();
        } else if (marks % 2 && opdock_now() - since > 1e-9 * (double)peers->timeout_ns) {
            fail_as(link, OPDOCK_LATE);
        }
    }
}

/* Whether what this rank has sent is on its way, so that the communicator may be destroyed. */
static bool flush(struct nccl_link *link) {
    const double start = opdock_now();
    int state = link->nccl.ncclCommFinalize(link->comm);
    state = state == NCCL_OK ? state_of(link) : state;
    for (; state == NCCL_IN_PROGRESS && opdock_now() - start < FLUSH_SECONDS; tick())
        state = state_of(link);
    return state == NCCL_OK;
}

/* It also ends the link, since NCCL does not return while a graph still has its kernels. */
static void *watch(void *state) {
    struct nccl_link *link = state;
    enum cudaStreamCaptureMode relaxed = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&relaxed);
    cudaSetDevice(link->ordinal);
    await_fault_or_close(link);
    const bool flushed = !has_failed(link) && flush(link);
    pthread_mutex_lock(&link->calling);
    struct ncclComm *comm = link->comm;
    link->comm = NULL;
    pthread_mutex_unlock(&link->calling);
    if (comm)
        (flushed ? link->nccl.ncclCommDestroy : link->nccl.ncclCommAbort)(comm);
    while (!link->closing)
        tick();
    free_link(link);
    return NULL;
}

static void stop_watchdog(struct nccl_link *link) {
    const pthread_t watchdog = link->watchdog;
    struct timespec until;
    resident_leave(link->channel.resident);
    link->closing = true;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += CLOSE_SECONDS;
    if (pthread_timedjoin_np(watchdog, NULL, &until) != 0)
        pthread_detach(watchdog);
}

/* ---- Set-up ---- */

static opdock_status load_library(struct nccl_link *link) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    void *symbol = library;
#define FIND(name)                                                                                 \
    symbol = symbol ? dlsym(library, #name) : NULL;                                                \
    memcpy(&link->nccl.name, &symbol, sizeof symbol)
    NCCL_FUNCTIONS(FIND);
    return symbol ? OPDOCK_OK
                  : link->channel.host->fail(OPDOCK_ERROR_UNSUPPORTED,
                                             "it needs NCCL 2.14 or later: %s", dlerror());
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

static cudaError_t make_stages(struct nccl_link *link, uint64_t bytes) {
    struct peers *peers = &link->channel.peers;
    const uint64_t words = (uint64_t)round_up(peers->ranks + 1, 32) * sizeof(uint64_t);
    peers->stage_vectors = (int64_t)(bytes - words) / VECTOR_BYTES / 32 * 32;
    cudaError_t error = cudaStreamCreateWithFlags(&link->side, cudaStreamNonBlocking);
    if (error == cudaSuccess)
        error = cudaEventCreateWithFlags(&link->handover, cudaEventDisableTiming);
    if (error == cudaSuccess)
        error =
            cudaHostAlloc((void **)&peers->notices, sizeof *peers->notices, cudaHostAllocMapped);
    if (error == cudaSuccess) {
        *peers->notices = (struct notices){0};
        error = cudaMalloc((void **)&peers->stages[0], bytes);
    }
    if (error != cudaSuccess)
        return error;
    peers->stages[1] = peers->stages[0] + peers->stage_vectors * VECTOR_BYTES;
    error = cudaMemsetAsync(peers->stages[0], 0, bytes, link->side);
    return error == cudaSuccess ? cudaStreamSynchronize(link->side) : error;
}

static opdock_status create_comm(struct nccl_link *link, const opdock_setup *setup) {
    const struct peers *peers = &link->channel.peers;
    struct nccl_config config = NCCL_NONBLOCKING;
    struct nccl_id own = {{0}};
    struct nccl_id *all = calloc((size_t)peers->ranks, sizeof own);
    if (!all)
        return link->channel.host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    opdock_status status =
        peers->rank ? OPDOCK_OK : nccl_status(link, link->nccl.ncclGetUniqueId(&own));
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, all);
    own = all[0];
    free(all);
    if (status != OPDOCK_OK)
        return status;
    pthread_mutex_lock(&link->calling);
    const int result =
        link->nccl.ncclCommInitRankConfig(&link->comm, peers->ranks, own, peers->rank, &config);
    pthread_mutex_unlock(&link->calling);
    status =
        complete(link, result == NCCL_OK ? NCCL_IN_PROGRESS : result); /* either may mean begun */
    return status == OPDOCK_OK ? setup->all_gather(setup, NULL, 0, NULL) : status;
}

/* NCCL connects an algorithm at its first use, and waits for the others on the host as it does. */
static opdock_status warm_up(struct nccl_link *link) {
    const struct peers *peers = &link->channel.peers;
    opdock_status status = nccl_gather_signatures(link, link->side);
    for (int64_t count = peers->stage_vectors * 4; count && status == OPDOCK_OK; count /= 16)
        status = nccl_sum(link, peers->stages[0], peers->stages[0], count, NCCL_F32, link->side);
    const double start = opdock_now();
    while (status == OPDOCK_OK) {
        const cudaError_t error = cudaStreamQuery(link->side);
        if (error != cudaErrorNotReady)
            return cuda_status(link->channel.host, error, "trying NCCL");
        status = complete(link, ask_state(link));
        if (status == OPDOCK_OK)
            status = pause_since(link, start);
    }
    return status;
}

static void abort_nccl(void *state) {
    const struct channel *channel = state;
    channel_fail(channel, OPDOCK_FAULT(OPDOCK_ABORTED, channel->peers.rank, channel->peers.rank));
}

static opdock_status open_nccl(const opdock_job *job, const opdock_setup *setup, void **state) {
    const opdock_group *group = job->group;
    struct nccl_link *link = calloc(1, sizeof *link);
    if (!link)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    link->channel = (struct channel){.host = job->host,
                                     .peers = {.timeout_ns = (uint64_t)(group->timeout * 1e9),
                                               .rank = group->rank,
                                               .ranks = group->ranks},
                                     .blocks = opdock_cuda_of(job)->multiprocessors};
    link->ordinal = opdock_cuda_of(job)->ordinal;
    pthread_mutex_init(&link->calling, NULL);
    opdock_status status = demand_own_gpu(job, setup);
    if (status == OPDOCK_OK)
        status = load_library(link);
    if (status == OPDOCK_OK)
        status = load_kernels(job->host);
    if (status == OPDOCK_OK)
        status =
            cuda_status(job->host, make_stages(link, group->workspace_bytes), "making a workspace");
    if (status == OPDOCK_OK && pthread_create(&link->watchdog, NULL, watch, link) != 0)
        status = job->host->fail(OPDOCK_ERROR_MEMORY, "cannot start a thread");
    if (status != OPDOCK_OK) {
        free_link(link);
        return status;
    }
    status = resident_join(job, link->channel.blocks, &link->channel.resident);
    if (status == OPDOCK_OK)
        status = create_comm(link, setup);
    if (status == OPDOCK_OK)
        status = warm_up(link);
    link->ready = true;
    if (status == OPDOCK_OK) {
        *state = link;
        return status;
    }
    abort_nccl(link);
    stop_watchdog(link);
    return status;
}

static void close_nccl(void *state) {
    cudaDeviceSynchronize();
    stop_watchdog(state);
}

const opdock_transport nccl_transport = {.size = sizeof nccl_transport,
                                         .standby = true,
                                         .name = "nccl",
                                         .open = open_nccl,
                                         .check = channel_check,
                                         .abort = abort_nccl,
                                         .close = close_nccl};
