/* The peer-memory transport, which opdock's own kernels use. Each rank allocates a workspace and
 * maps the others'. Ranks in one process share a mapping; other processes import the memory from a
 * file descriptor. */
#include "driver.h"

#include <opdock/sdk/clock.h>
#include <opdock/sdk/fork.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* A workspace's mapping, which lasts until every rank of this process has released it. */
struct shared_mapping {
    atomic_int references;
    struct mapping mapping;
};

/* What a rank sends the others about its workspace. The pointer is valid only in its process. */
struct workspace_info {
    struct shared_mapping *shared;
    uint64_t bytes, granularity;
};

/* The host memory that kernels access. */
struct pinned_memory {
    struct host_status host_status;
    struct test_words test;
};

struct peers_state {
    struct transport_state base;
    struct driver driver;
    struct shared_mapping *workspaces[MAX_RANKS];
    uint32_t remote;          /* a bit for each rank of another process */
    cudaStream_t side_stream; /* for set-up and aborts */
};

struct workspace_layout workspace_layout_of(uint64_t workspace_bytes, int32_t ranks) {
    enum { INBOX_DIVISOR = 4, ALIGN_VECTORS = 32 };
    const int64_t half = (int64_t)(workspace_bytes - sizeof(struct control)) / VECTOR_BYTES / 2;
    const int64_t inbox =
        least_of(half / INBOX_DIVISOR / ranks / ALIGN_VECTORS * ALIGN_VECTORS, MAX_ITEMS);
    return (struct workspace_layout){inbox, (half - inbox * ranks) / ALIGN_VECTORS * ALIGN_VECTORS};
}

/* A random identity for this process, since process IDs repeat between containers. */
static uint64_t process_token;

static void make_process_token(void) {
    if (getrandom(&process_token, sizeof process_token, 0) != sizeof process_token)
        process_token =
            opdock_sign((uint64_t)getpid(), &(int64_t){(int64_t)(opdock_now() * 1e9)}, 1);
}

opdock_status locate_rank(const opdock_job *job, struct rank_location *own) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const opdock_cuda *device = opdock_cuda_of(job);
    struct cudaDeviceProp properties;
    pthread_once(&once, make_process_token);
    const cudaError_t error = cudaGetDeviceProperties(&properties, device->ordinal);
    if (error == cudaSuccess)
        *own = (struct rank_location){process_token, properties.uuid, device->ordinal,
                                      device->multiprocessors};
    return cuda_status(job->host, error, "asking about the GPU");
}

bool share_a_gpu(const struct rank_location *a, const struct rank_location *b) {
    return memcmp(&a->gpu, &b->gpu, sizeof a->gpu) == 0;
}

static opdock_status new_workspace(struct peers_state *transport, int32_t rank) {
    transport->workspaces[rank] = calloc(1, sizeof(struct shared_mapping));
    if (!transport->workspaces[rank])
        return transport->base.host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    transport->workspaces[rank]->references = 1;
    return OPDOCK_OK;
}

static cudaError_t clear_workspace(struct peers_state *transport, const struct mapping *own) {
    struct peers *peers = &transport->base.peers;
    cudaError_t error = cudaStreamCreateWithFlags(&transport->side_stream, cudaStreamNonBlocking);
    if (error == cudaSuccess)
        error = cudaHostAlloc((void **)&peers->host_status, sizeof(struct pinned_memory),
                              cudaHostAllocMapped);
    if (error == cudaSuccess) {
        *peers->host_status = (struct host_status){0};
        /* An empty inbox has all bits set. */
        error = cudaMemsetAsync((void *)own->address, 0xff, own->bytes, transport->side_stream);
    }
    if (error == cudaSuccess)
        error = cudaMemsetAsync((void *)own->address, 0, sizeof(struct control),
                                transport->side_stream);
    return error == cudaSuccess ? cudaStreamSynchronize(transport->side_stream) : error;
}

static opdock_status make_workspace(struct peers_state *transport, uint64_t bytes,
                                    struct workspace_info *info) {
    static const char action[] = "making a workspace";
    opdock_status status = new_workspace(transport, transport->base.peers.rank);
    if (status != OPDOCK_OK)
        return status;
    info->shared = transport->workspaces[transport->base.peers.rank];
    struct mapping *own = &info->shared->mapping;
    const CUresult result = mapping_allocate(&transport->driver, own, bytes, transport->remote);
    status = driver_status(&transport->driver,
                           result == CUDA_SUCCESS ? mapping_open(&transport->driver, own) : result,
                           action);
    info->bytes = own->bytes;
    info->granularity = own->granularity;
    return status == OPDOCK_OK
               ? cuda_status(transport->base.host, clear_workspace(transport, own), action)
               : status;
}

static opdock_status import_workspaces(struct peers_state *transport, const opdock_job *job,
                                       const opdock_setup *setup,
                                       const struct workspace_info *infos) {
    const struct driver *driver = &transport->driver;
    int own = -1;
    int fds[MAX_RANKS];
    opdock_status status = driver_status(
        driver, mapping_export(driver, &transport->workspaces[job->group->rank]->mapping, &own),
        "exporting the workspace");
    if (status != OPDOCK_OK)
        return status;
    status = fds_exchange(job, setup, own, transport->remote, transport->remote, fds);
    close(own);
    for (int32_t rank = 0; rank < job->group->ranks && status == OPDOCK_OK; rank++) {
        if (!(transport->remote >> rank & 1) ||
            (status = new_workspace(transport, rank)) != OPDOCK_OK)
            continue;
        struct mapping *mapping = &transport->workspaces[rank]->mapping;
        *mapping =
            (struct mapping){.bytes = infos[rank].bytes, .granularity = infos[rank].granularity};
        status = driver_status(driver, mapping_import(driver, mapping, fds[rank]),
                               "importing another rank's memory");
    }
    fds_close(fds);
    return status;
}

static opdock_status map_peer(struct peers_state *transport, const struct rank_location *all,
                              int32_t rank) {
    struct peers *peers = &transport->base.peers;
    struct mapping *mapping = &transport->workspaces[rank]->mapping;
    const bool open = mapping->mapped && share_a_gpu(&all[rank], &all[peers->rank]);
    const CUresult result = open ? CUDA_SUCCESS : mapping_open(&transport->driver, mapping);
    if (result == CUDA_SUCCESS) {
        peers->controls[rank] = (struct control *)mapping->address;
        peers->stages[rank] = (char *)(peers->controls[rank] + 1) +
                              (int64_t)2 * peers->inbox_vectors * peers->ranks * VECTOR_BYTES;
    }
    return driver_status(&transport->driver, result, "reaching another rank's memory");
}

static opdock_status map_workspaces(struct peers_state *transport, const opdock_job *job,
                                    const opdock_setup *setup, const struct rank_location *all,
                                    uint64_t bytes) {
    const opdock_group *group = job->group;
    struct workspace_info own = {0};
    struct workspace_info infos[MAX_RANKS];
    opdock_status status = make_workspace(transport, bytes, &own);
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, infos);
    if (status != OPDOCK_OK)
        return status;
    for (int32_t rank = 0; rank < group->ranks; rank++) {
        if (rank == group->rank || (transport->remote >> rank & 1))
            continue;
        transport->workspaces[rank] = infos[rank].shared;
        transport->workspaces[rank]->references++;
    }
    /* No rank may release its mapping before all have taken their references. */
    status = setup->all_gather(setup, NULL, 0, NULL);
    if (status == OPDOCK_OK && transport->remote)
        status = import_workspaces(transport, job, setup, infos);
    for (int32_t rank = 0; rank < group->ranks && status == OPDOCK_OK; rank++)
        status = map_peer(transport, all, rank);
    return status == OPDOCK_OK ? setup->all_gather(setup, NULL, 0, NULL) : status;
}

/* Divides a GPU's SMs between the ranks on it. They wait for each other, so all their blocks must
 * run at once. Each block counts as a whole SM, since it may not fit beside another kernel's. */
static opdock_status divide_sms(struct peers_state *transport, const opdock_job *job,
                                const struct rank_location *all) {
    struct transport_state *common = &transport->base;
    int32_t process_sms = 0; /* under MPS, other processes use the remaining SMs */
    common->blocks = MAX_BLOCKS;
    for (int32_t rank = 0; rank < common->peers.ranks; rank++) {
        int32_t sharing = 1;
        for (int32_t other = 0; other < common->peers.ranks; other++)
            sharing += other != rank && share_a_gpu(&all[rank], &all[other]);
        const int32_t rank_sms = all[rank].multiprocessors / sharing;
        common->blocks = (int32_t)least_of(common->blocks, most_of(rank_sms - 1, 1));
        if (rank == common->peers.rank)
            common->peers.alone = sharing == 1;
        if (!(transport->remote >> rank & 1) && share_a_gpu(&all[rank], &all[common->peers.rank]))
            process_sms += rank_sms;
    }
    return occupancy_join(job, process_sms, &common->occupancy);
}

static opdock_status connect_ranks(struct peers_state *transport, opdock_job job,
                                   const opdock_setup *setup, uint64_t bytes) {
    struct rank_location own = {0};
    struct rank_location all[MAX_RANKS];
    opdock_status status = locate_rank(&job, &own);
    if (status == OPDOCK_OK && !driver_load(&transport->driver, &job))
        status = job.host->fail(OPDOCK_ERROR_UNSUPPORTED, "the driver is too old to share memory");
    if (status == OPDOCK_OK)
        status = load_kernels(job.host);
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, all);
    if (status != OPDOCK_OK)
        return status;
    for (int32_t rank = 0; rank < job.group->ranks; rank++)
        transport->remote |= (uint32_t)(all[rank].process != own.process) << rank;
    status = require_native_atomics(&job, all);
    if (status == OPDOCK_OK)
        status = map_workspaces(transport, &job, setup, all, bytes);
    if (status == OPDOCK_OK)
        status = divide_sms(transport, &job, all);
    if (status != OPDOCK_OK)
        return status;
    job.link = transport;
    job.stream = transport->side_stream;
    return test_peer_memory(&job, setup,
                            &((struct pinned_memory *)transport->base.peers.host_status)->test);
}

static void close_peers(void *state) {
    struct peers_state *transport = state;
    if (transport->side_stream)
        cudaDeviceSynchronize();
    occupancy_leave(transport->base.occupancy);
    for (int32_t rank = 0; rank < MAX_RANKS; rank++) {
        struct shared_mapping *shared = transport->workspaces[rank];
        if (shared && --shared->references == 0) {
            mapping_close(&transport->driver, &shared->mapping);
            free(shared);
        }
    }
    if (transport->side_stream)
        cudaStreamDestroy(transport->side_stream);
    cudaFreeHost(transport->base.peers.host_status);
    (void)cudaGetLastError();
    free(transport);
}

opdock_status peers_open(const opdock_job *job, const opdock_setup *setup, uint64_t bytes,
                         void **state) {
    const opdock_group *group = job->group;
    opdock_status status = opdock_demand_one_node(job, setup);
    if (status != OPDOCK_OK)
        return status;
    struct peers_state *transport = calloc(1, sizeof *transport);
    if (!transport)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    const struct workspace_layout layout = workspace_layout_of(bytes, group->ranks);
    transport->base.host = job->host;
    transport->base.peers =
        (struct peers){.inbox_vectors = (int32_t)layout.inbox_vectors,
                       .stage_vectors = layout.stage_vectors,
                       .timeout_ns = (uint64_t)(group->timeout * 1e9),
                       .rank = group->rank,
                       .ranks = group->ranks,
                       .others = ((1U << group->ranks) - 1) ^ 1U << group->rank};
    status = connect_ranks(transport, *job, setup, bytes);
    if (status == OPDOCK_OK)
        *state = transport;
    else
        close_peers(transport);
    return status;
}

static opdock_status open_peers(const opdock_job *job, const opdock_setup *setup, void **state) {
    return peers_open(job, setup, job->group->workspace_bytes, state);
}

opdock_status transport_check(void *transport) {
    const struct transport_state *common = transport;
    /* A forked child does not inherit the mapping of host_status. */
    if (opdock_refuse_forked(common->host, "CUDA") != OPDOCK_OK)
        return OPDOCK_ERROR_DEVICE;
    return opdock_fault_status(
        common->host, __atomic_load_n(&common->peers.host_status->fault, __ATOMIC_RELAXED));
}

void transport_fail(const struct transport_state *common, uint64_t fault) {
    __sync_bool_compare_and_swap(&common->peers.host_status->fault, 0, fault);
}

static void abort_peers(void *state) {
    const struct peers_state *transport = state;
    const struct peers *peers = &transport->base.peers;
    transport_fail(&transport->base, OPDOCK_FAULT(OPDOCK_ABORTED, peers->rank, peers->rank));
    for (int32_t rank = 0; rank < peers->ranks; rank++)
        cudaMemcpyAsync(&peers->controls[rank]->fault, &peers->host_status->fault, sizeof(uint64_t),
                        cudaMemcpyHostToDevice, transport->side_stream);
    cudaStreamQuery(transport->side_stream); /* flushes the copies to the GPU */
    (void)cudaGetLastError();
}

const opdock_transport peers_transport = {.size = sizeof peers_transport,
                                          .name = "peers",
                                          .open = open_peers,
                                          .check = transport_check,
                                          .abort = abort_peers,
                                          .close = close_peers};
