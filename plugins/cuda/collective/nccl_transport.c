/* The NCCL transport, which loads the library when it opens. NCCL's kernels have no timeout, so a
 * watchdog thread follows the progress counter that our kernels advance around them, and aborts
 * NCCL on any fault.
 *
 * NCCL allows an abort only of a non-blocking communicator, and only while no thread is inside one
 * of its calls. So each call is made under a lock and returns at once, and we poll for
 * completion. */
#include "nccl_transport.h"

#include <opdock/sdk/clock.h>

#include <dlfcn.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { TICK_NS = 10000000, BACKOFF_NS = 200000, FLUSH_SECONDS = 5, CLOSE_SECONDS = 10 };
static const double spin_seconds = 2e-3;

static opdock_status nccl_status(const struct nccl_state *transport, int result) {
    return result == NCCL_OK
               ? OPDOCK_OK
               : transport->base.host->fail(OPDOCK_ERROR_COMM, "NCCL: %s",
                                            transport->nccl.ncclGetErrorString(result));
}

static void set_fault(const struct nccl_state *transport, int cause) {
    transport_fail(&transport->base,
                   OPDOCK_FAULT(cause, OPDOCK_SOME_RANK, transport->base.peers.rank));
}

static bool has_failed(const struct nccl_state *transport) {
    return __atomic_load_n(&transport->base.peers.host_status->fault, __ATOMIC_RELAXED);
}

/* The caller must hold comm_lock, or be the watchdog while the transport closes. */
static int async_error(const struct nccl_state *transport) {
    int state = NCCL_OK;
    const int result =
        transport->comm ? transport->nccl.ncclCommGetAsyncError(transport->comm, &state) : NCCL_OK;
    return result == NCCL_OK ? state : result;
}

static int poll_async_error(struct nccl_state *transport) {
    pthread_mutex_lock(&transport->comm_lock);
    const int state = async_error(transport);
    pthread_mutex_unlock(&transport->comm_lock);
    return state;
}

/* Yields or sleeps once in a wait that began at `start`. Fails on a fault or at the timeout. */
static opdock_status back_off(struct nccl_state *transport, double start) {
    const double waited = opdock_now() - start;
    if (waited > 1e-9 * (double)transport->base.peers.timeout_ns)
        set_fault(transport, OPDOCK_LATE);
    if (waited < spin_seconds)
        sched_yield();
    else
        nanosleep(&(struct timespec){0, BACKOFF_NS}, NULL);
    return transport_check(transport);
}

/* Polls until an NCCL call completes. Until then, the communicator must get no other call, and the
 * stream no other work. */
static opdock_status await_completion(struct nccl_state *transport, int result) {
    const double start = opdock_now();
    while (result == NCCL_IN_PROGRESS && back_off(transport, start) == OPDOCK_OK)
        result = poll_async_error(transport);
    return has_failed(transport) ? transport_check(transport) : nccl_status(transport, result);
}

opdock_status nccl_sum(struct nccl_state *transport, const void *in, void *out, int64_t count,
                       int type, cudaStream_t stream) {
    pthread_mutex_lock(&transport->comm_lock);
    const int result = has_failed(transport)
                           ? NCCL_OK
                           : transport->nccl.ncclAllReduce(in, out, (size_t)count, type, NCCL_SUM,
                                                           transport->comm, stream);
    pthread_mutex_unlock(&transport->comm_lock);
    return await_completion(transport, result);
}

opdock_status nccl_gather_signatures(struct nccl_state *transport, cudaStream_t stream) {
    uint64_t *all = (uint64_t *)transport->base.peers.stages[1];
    pthread_mutex_lock(&transport->comm_lock);
    const int result = has_failed(transport)
                           ? NCCL_OK
                           : transport->nccl.ncclAllGather(all + transport->base.peers.rank, all, 1,
                                                           NCCL_U64, transport->comm, stream);
    pthread_mutex_unlock(&transport->comm_lock);
    return await_completion(transport, result);
}

/* ---- The watchdog ---- */

static void free_transport(struct nccl_state *transport) {
    cudaFree(transport->base.peers.stages[0]);
    cudaFreeHost(transport->base.peers.host_status);
    if (transport->order_event)
        cudaEventDestroy(transport->order_event);
    if (transport->side_stream)
        cudaStreamDestroy(transport->side_stream);
    (void)cudaGetLastError();
    pthread_mutex_destroy(&transport->comm_lock);
    free(transport);
}

static void tick(void) {
    nanosleep(&(struct timespec){0, TICK_NS}, NULL);
}

static void await_fault_or_close(struct nccl_state *transport) {
    const struct peers *peers = &transport->base.peers;
    uint64_t seen = 0;
    double since = 0;
    for (; !has_failed(transport) && !transport->closing; tick()) {
        const uint64_t progress = __atomic_load_n(&peers->host_status->progress, __ATOMIC_RELAXED);
        const int state = transport->ready ? poll_async_error(transport) : NCCL_OK;
        if (state != NCCL_OK && state != NCCL_IN_PROGRESS)
            set_fault(transport, OPDOCK_GONE);
        if (progress != seen) {
            seen = progress;
            since = opdock_now();
        } else if (progress % 2 && opdock_now() - since > 1e-9 * (double)peers->timeout_ns) {
            set_fault(transport, OPDOCK_LATE);
        }
    }
}

/* Finalizes the communicator. Returns whether all sends have left, so that it may be destroyed. */
static bool flush(struct nccl_state *transport) {
    const double start = opdock_now();
    int state = transport->nccl.ncclCommFinalize(transport->comm);
    state = state == NCCL_OK ? async_error(transport) : state;
    for (; state == NCCL_IN_PROGRESS && opdock_now() - start < FLUSH_SECONDS; tick())
        state = async_error(transport);
    return state == NCCL_OK;
}

/* The watchdog also destroys the transport, since NCCL's teardown blocks while a graph still holds
 * its kernels. */
static void *watchdog_main(void *state) {
    struct nccl_state *transport = state;
    enum cudaStreamCaptureMode relaxed = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&relaxed);
    cudaSetDevice(transport->ordinal);
    await_fault_or_close(transport);
    const bool flushed = !has_failed(transport) && flush(transport);
    pthread_mutex_lock(&transport->comm_lock);
    struct ncclComm *comm = transport->comm;
    transport->comm = NULL;
    pthread_mutex_unlock(&transport->comm_lock);
    if (comm)
        (flushed ? transport->nccl.ncclCommDestroy : transport->nccl.ncclCommAbort)(comm);
    while (!transport->closing)
        tick();
    free_transport(transport);
    return NULL;
}

static void stop_watchdog(struct nccl_state *transport) {
    const pthread_t watchdog = transport->watchdog;
    struct timespec until;
    occupancy_leave(transport->base.occupancy);
    transport->closing = true;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += CLOSE_SECONDS;
    if (pthread_timedjoin_np(watchdog, NULL, &until) != 0)
        pthread_detach(watchdog);
}

/* ---- Set-up ---- */

static opdock_status load_library(struct nccl_state *transport) {
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    void *symbol = library;
#define FIND(name)                                                                                 \
    symbol = symbol ? dlsym(library, #name) : NULL;                                                \
    memcpy(&transport->nccl.name, &symbol, sizeof symbol)
    NCCL_FUNCTIONS(FIND);
    return symbol ? OPDOCK_OK
                  : transport->base.host->fail(OPDOCK_ERROR_UNSUPPORTED,
                                               "it needs NCCL 2.14 or later: %s", dlerror());
}

/* NCCL itself refuses ranks of different processes that share a GPU. */
static opdock_status require_own_gpu(const opdock_job *job, const opdock_setup *setup) {
    struct rank_location own;
    struct rank_location *all = calloc((size_t)job->group->ranks, sizeof own);
    if (!all)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    opdock_status status = locate_rank(job, &own);
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, all);
    for (int32_t rank = 0; rank < job->group->ranks && status == OPDOCK_OK; rank++)
        if (rank != job->group->rank && all[rank].process == own.process &&
            share_a_gpu(&all[rank], &own))
            status = job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "rank %d has the same GPU", rank);
    free(all);
    return status;
}

static cudaError_t make_stages(struct nccl_state *transport, uint64_t bytes) {
    struct peers *peers = &transport->base.peers;
    const uint64_t words = (uint64_t)round_up(peers->ranks + 1, 32) * sizeof(uint64_t);
    peers->stage_vectors = (int64_t)(bytes - words) / VECTOR_BYTES / 32 * 32;
    cudaError_t error = cudaStreamCreateWithFlags(&transport->side_stream, cudaStreamNonBlocking);
    if (error == cudaSuccess)
        error = cudaEventCreateWithFlags(&transport->order_event, cudaEventDisableTiming);
    if (error == cudaSuccess)
        error = cudaHostAlloc((void **)&peers->host_status, sizeof *peers->host_status,
                              cudaHostAllocMapped);
    if (error == cudaSuccess) {
        *peers->host_status = (struct host_status){0};
        error = cudaMalloc((void **)&peers->stages[0], bytes);
    }
    if (error != cudaSuccess)
        return error;
    peers->stages[1] = peers->stages[0] + peers->stage_vectors * VECTOR_BYTES;
    error = cudaMemsetAsync(peers->stages[0], 0, bytes, transport->side_stream);
    return error == cudaSuccess ? cudaStreamSynchronize(transport->side_stream) : error;
}

static opdock_status create_comm(struct nccl_state *transport, const opdock_setup *setup) {
    const struct peers *peers = &transport->base.peers;
    struct nccl_config config = NCCL_NONBLOCKING;
    struct nccl_id own = {{0}};
    struct nccl_id *all = calloc((size_t)peers->ranks, sizeof own);
    if (!all)
        return transport->base.host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    opdock_status status =
        peers->rank ? OPDOCK_OK : nccl_status(transport, transport->nccl.ncclGetUniqueId(&own));
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, all);
    own = all[0];
    free(all);
    if (status != OPDOCK_OK)
        return status;
    pthread_mutex_lock(&transport->comm_lock);
    const int result = transport->nccl.ncclCommInitRankConfig(&transport->comm, peers->ranks, own,
                                                              peers->rank, &config);
    pthread_mutex_unlock(&transport->comm_lock);
    /* Either NCCL_OK or NCCL_IN_PROGRESS may mean that initialization has only begun. */
    status = await_completion(transport, result == NCCL_OK ? NCCL_IN_PROGRESS : result);
    return status == OPDOCK_OK ? setup->all_gather(setup, NULL, 0, NULL) : status;
}

/* Uses each size now, since NCCL connects an algorithm at its first use and blocks the host
 * then. */
static opdock_status warm_up(struct nccl_state *transport) {
    const struct peers *peers = &transport->base.peers;
    opdock_status status = nccl_gather_signatures(transport, transport->side_stream);
    for (int64_t count = peers->stage_vectors * 4; count && status == OPDOCK_OK; count /= 16)
        status = nccl_sum(transport, peers->stages[0], peers->stages[0], count, NCCL_F32,
                          transport->side_stream);
    const double start = opdock_now();
    while (status == OPDOCK_OK) {
        const cudaError_t error = cudaStreamQuery(transport->side_stream);
        if (error != cudaErrorNotReady)
            return cuda_status(transport->base.host, error, "trying NCCL");
        status = await_completion(transport, poll_async_error(transport));
        if (status == OPDOCK_OK)
            status = back_off(transport, start);
    }
    return status;
}

static void abort_nccl(void *state) {
    const struct transport_state *common = state;
    transport_fail(common, OPDOCK_FAULT(OPDOCK_ABORTED, common->peers.rank, common->peers.rank));
}

static opdock_status open_nccl(const opdock_job *job, const opdock_setup *setup, void **state) {
    const opdock_group *group = job->group;
    struct nccl_state *transport = calloc(1, sizeof *transport);
    if (!transport)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    transport->base =
        (struct transport_state){.host = job->host,
                                 .peers = {.timeout_ns = (uint64_t)(group->timeout * 1e9),
                                           .rank = group->rank,
                                           .ranks = group->ranks},
                                 .blocks = opdock_cuda_of(job)->multiprocessors};
    transport->ordinal = opdock_cuda_of(job)->ordinal;
    pthread_mutex_init(&transport->comm_lock, NULL);
    opdock_status status = require_own_gpu(job, setup);
    if (status == OPDOCK_OK)
        status = load_library(transport);
    if (status == OPDOCK_OK)
        status = load_kernels(job->host);
    if (status == OPDOCK_OK)
        status = cuda_status(job->host, make_stages(transport, group->workspace_bytes),
                             "making a workspace");
    if (status == OPDOCK_OK &&
        pthread_create(&transport->watchdog, NULL, watchdog_main, transport) != 0)
        status = job->host->fail(OPDOCK_ERROR_MEMORY, "cannot start a thread");
    if (status != OPDOCK_OK) {
        free_transport(transport);
        return status;
    }
    status = occupancy_join(job, transport->base.blocks, &transport->base.occupancy);
    if (status == OPDOCK_OK)
        status = create_comm(transport, setup);
    if (status == OPDOCK_OK)
        status = warm_up(transport);
    transport->ready = true;
    if (status == OPDOCK_OK) {
        *state = transport;
        return status;
    }
    abort_nccl(transport);
    stop_watchdog(transport);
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
                                         .check = transport_check,
                                         .abort = abort_nccl,
                                         .close = close_nccl};
