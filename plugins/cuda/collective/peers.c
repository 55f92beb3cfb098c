/* The transport of our own kernels: each rank has a workspace, and maps the others'. Ranks of
 * one process use one mapping, and those of another get the memory as a file descriptor. */
#include "driver.h"

#include <opdock/sdk/clock.h>
#include <opdock/sdk/fork.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* A mapping lasts until every rank of its process has let go of it. */
struct holding {
    atomic_int holders;
    struct mapping mapping;
};

struct card {
    struct holding *holding;
    uint64_t bytes, grain;
};

/* The host's memory that kernels use. */
struct pinned {
    struct notices notices;
    struct test_words test;
};

struct link {
    struct channel channel;
    struct driver driver;
    struct holding *holdings[RANKS];
    uint32_t remote;   /* a bit for each rank of another process */
    cudaStream_t side; /* for set-up and aborts */
};

struct room room_of(uint64_t workspace_bytes, int32_t ranks) {
    enum { INBOX_SHARE = 4, GRAIN = 32 };
    const int64_t half = (int64_t)(workspace_bytes - sizeof(struct control)) / VECTOR_BYTES / 2;
    const int64_t inbox = least_of(half / INBOX_SHARE / ranks / GRAIN * GRAIN, MOST_ITEMS);
    return (struct room){inbox, (half - inbox * ranks) / GRAIN * GRAIN};
}

/* Process IDs repeat between containers. */
static uint64_t process_name;

static void name_process(void) {
    if (getrandom(&process_name, sizeof process_name, 0) != sizeof process_name)
        process_name =
            opdock_sign((uint64_t)getpid(), &(int64_t){(int64_t)(opdock_now() * 1e9)}, 1);
}

opdock_status whereabouts_of(const opdock_job *job, struct whereabouts *own) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const opdock_cuda *device = opdock_cuda_of(job);
    struct cudaDeviceProp properties;
    pthread_once(&once, name_process);
    const cudaError_t error = cudaGetDeviceProperties(&properties, device->ordinal);
    if (error == cudaSuccess)
        *own = (struct whereabouts){process_name, properties.uuid, device->ordinal,
                                    device->multiprocessors};
    return cuda_status(job->host, error, "asking about the GPU");
}

bool share_a_gpu(const struct whereabouts *a, const struct whereabouts *b) {
    return memcmp(&a->gpu, &b->gpu, sizeof a->gpu) == 0;
}

static opdock_status hold_new(struct link *link, int32_t rank) {
    link->holdings[rank] = calloc(1, sizeof(struct holding));
    if (!link->holdings[rank])
        return link->channel.host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    link->holdings[rank]->holders = 1;
    return OPDOCK_OK;
}

static cudaError_t clear_workspace(struct link *link, const struct mapping *own) {
    struct peers *peers = &link->channel.peers;
    cudaError_t error = cudaStreamCreateWithFlags(&link->side, cudaStreamNonBlocking);
    if (error == cudaSuccess)
        error = cudaHostAlloc((void **)&peers->notices, sizeof(struct pinned), cudaHostAllocMapped);
    if (error == cudaSuccess) {
        *peers->notices = (struct notices){0};
        error = cudaMemsetAsync((void *)own->address, 0xff, own->bytes,
                                link->side); /* an empty inbox */
    }
    if (error == cudaSuccess)
        error = cudaMemsetAsync((void *)own->address, 0, sizeof(struct control), link->side);
    return error == cudaSuccess ? cudaStreamSynchronize(link->side) : error;
}

static opdock_status make_workspace(struct link *link, uint64_t bytes, struct card *card) {
    static const char doing[] = "making a workspace";
    opdock_status status = hold_new(link, link->channel.peers.rank);
    if (status != OPDOCK_OK)
        return status;
    card->holding = link->holdings[link->channel.peers.rank];
    struct mapping *own = &card->holding->mapping;
    const CUresult result = mapping_allocate(&link->driver, own, bytes, link->remote);
    status = driver_status(
        &link->driver, result == CUDA_SUCCESS ? mapping_open(&link->driver, own) : result, doing);
    card->bytes = own->bytes;
    card->grain = own->grain;
    return status == OPDOCK_OK ? cuda_status(link->channel.host, clear_workspace(link, own), doing)
                               : status;
}

static opdock_status import_workspaces(struct link *link, const opdock_job *job,
                                       const opdock_setup *setup, const struct card *cards) {
    const struct driver *driver = &link->driver;
    int own = -1;
    int files[RANKS];
    opdock_status status = driver_status(
        driver, mapping_export(driver, &link->holdings[job->group->rank]->mapping, &own),
        "exporting the workspace");
    if (status != OPDOCK_OK)
        return status;
    status = descriptors_swap(job, setup, own, link->remote, link->remote, files);
    close(own);
    for (int32_t rank = 0; rank < job->group->ranks && status == OPDOCK_OK; rank++) {
        if (!(link->remote >> rank & 1) || (status = hold_new(link, rank)) != OPDOCK_OK)
            continue;
        struct mapping *mapping = &link->holdings[rank]->mapping;
        *mapping = (struct mapping){.bytes = cards[rank].bytes, .grain = cards[rank].grain};
        status = driver_status(driver, mapping_import(driver, mapping, files[rank]),
                               "importing another rank's memory");
    }
    descriptors_close(files);
    return status;
}

static opdock_status reach(struct link *link, const struct whereabouts *all, int32_t rank) {
    struct peers *peers = &link->channel.peers;
    struct mapping *mapping = &link->holdings[rank]->mapping;
    const bool open = mapping->mapped && share_a_gpu(&all[rank], &all[peers->rank]);
    const CUresult result = open ? CUDA_SUCCESS : mapping_open(&link->driver, mapping);
    if (result == CUDA_SUCCESS) {
        peers->controls[rank] = (struct control *)mapping->address;
        peers->stages[rank] = (char *)(peers->controls[rank] + 1) +
                              (int64_t)2 * peers->inbox_vectors * peers->ranks * VECTOR_BYTES;
    }
    return driver_status(&link->driver, result, "reaching another rank's memory");
}

static opdock_status map_workspaces(struct link *link, const opdock_job *job,
                                    const opdock_setup *setup, const struct whereabouts *all,
                                    uint64_t bytes) {
    const opdock_group *group = job->group;
    struct card own = {0};
    struct card cards[RANKS];
    opdock_status status = make_workspace(link, bytes, &own);
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, cards);
    if (status != OPDOCK_OK)
        return status;
    for (int32_t rank = 0; rank < group->ranks; rank++) {
        if (rank == group->rank || (link->remote >> rank & 1))
            continue;
        link->holdings[rank] = cards[rank].holding;
        link->holdings[rank]->holders++;
    }
    status = setup->all_gather(setup, NULL, 0, NULL); /* none lets go before all hold on */
    if (status == OPDOCK_OK && link->remote)
        status = import_workspaces(link, job, setup, cards);
    for (int32_t rank = 0; rank < group->ranks && status == OPDOCK_OK; rank++)
        status = reach(link, all, rank);
    return status == OPDOCK_OK ? setup->all_gather(setup, NULL, 0, NULL) : status;
}

/* Ranks on one GPU wait for each other there, so all their blocks must run at once. Each is
 * reckoned a whole multiprocessor: what other kernels leave of one may take no block of ours. */
static opdock_status share_out_blocks(struct link *link, const opdock_job *job,
                                      const struct whereabouts *all) {
    struct channel *channel = &link->channel;
    int32_t for_process = 0; /* under MPS, the other processes' blocks are there too */
    channel->blocks = MOST_BLOCKS;
    for (int32_t rank = 0; rank < channel->peers.ranks; rank++) {
        int32_t sharing = 1;
        for (int32_t other = 0; other < channel->peers.ranks; other++)
            sharing += other != rank && share_a_gpu(&all[rank], &all[other]);
        const int32_t fitting = all[rank].multiprocessors / sharing;
        channel->blocks = (int32_t)least_of(channel->blocks, most_of(fitting - 1, 1));
        if (rank == channel->peers.rank)
            channel->peers.alone = sharing == 1;
        if (!(link->remote >> rank & 1) && share_a_gpu(&all[rank], &all[channel->peers.rank]))
            for_process += fitting;
    }
    return resident_join(job, for_process, &channel->resident);
}

static opdock_status meet(struct link *link, opdock_job job, const opdock_setup *setup,
                          uint64_t bytes) {
    struct whereabouts own = {0};
    struct whereabouts all[RANKS];
    opdock_status status = whereabouts_of(&job, &own);
    if (status == OPDOCK_OK && !driver_find(&link->driver, &job))
        status = job.host->fail(OPDOCK_ERROR_UNSUPPORTED, "the driver is too old to share memory");
    if (status == OPDOCK_OK)
        status = load_kernels(job.host);
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, all);
    if (status != OPDOCK_OK)
        return status;
    for (int32_t rank = 0; rank < job.group->ranks; rank++)
        link->remote |= (uint32_t)(all[rank].process != own.process) << rank;
    status = demand_native_atomics(&job, all);
    if (status == OPDOCK_OK)
        status = map_workspaces(link, &job, setup, all, bytes);
    if (status == OPDOCK_OK)
        status = share_out_blocks(link, &job, all);
    if (status != OPDOCK_OK)
        return status;
    job.link = link;
    job.stream = link->side;
    return test_peer_memory(&job, setup, &((struct pinned *)link->channel.peers.notices)->test);
}

static void close_peers(void *state) {
    struct link *link = state;
    if (link->side)
        cudaDeviceSynchronize();
    resident_leave(link->channel.resident);
    for (int32_t rank = 0; rank < RANKS; rank++) {
        struct holding *holding = link->holdings[rank];
        if (holding && --holding->holders == 0) {
            mapping_close(&link->driver, &holding->mapping);
            free(holding);
        }
    }
    if (link->side)
        cudaStreamDestroy(link->side);
    cudaFreeHost(link->channel.peers.notices);
    (void)cudaGetLastError();
    free(link);
}

opdock_status peers_open(const opdock_job *job, const opdock_setup *setup, uint64_t bytes,
                         void **state) {
    const opdock_group *group = job->group;
    opdock_status status = opdock_demand_one_node(job, setup);
    if (status != OPDOCK_OK)
        return status;
    struct link *link = calloc(1, sizeof *link);
    if (!link)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    const struct room room = room_of(bytes, group->ranks);
    link->channel.host = job->host;
    link->channel.peers = (struct peers){.inbox_vectors = (int32_t)room.inbox_vectors,
                                         .stage_vectors = room.stage_vectors,
                                         .timeout_ns = (uint64_t)(group->timeout * 1e9),
                                         .rank = group->rank,
                                         .ranks = group->ranks,
                                         .others = ((1U << group->ranks) - 1) ^ 1U << group->rank};
    status = meet(link, *job, setup, bytes);
    if (status == OPDOCK_OK)
        *state = link;
    else
        close_peers(link);
    return status;
}

static opdock_status open_peers(const opdock_job *job, const opdock_setup *setup, void **state) {
    return peers_open(job, setup, job->group->workspace_bytes, state);
}

opdock_status channel_check(void *link) {
    const struct channel *channel = link;
    if (opdock_refuse_forked(channel->host, "CUDA") != OPDOCK_OK) /* a child has no notices */
        return OPDOCK_ERROR_DEVICE;
    return opdock_fault_status(channel->host,
                               __atomic_load_n(&channel->peers.notices->fault, __ATOMIC_RELAXED));
}

void channel_fail(const struct channel *channel, uint64_t fault) {
    __sync_bool_compare_and_swap(&channel->peers.notices->fault, 0, fault);
}

static void abort_peers(void *state) {
    const struct link *link = state;
    const struct peers *peers = &link->channel.peers;
    channel_fail(&link->channel, OPDOCK_FAULT(OPDOCK_ABORTED, peers->rank, peers->rank));
    for (int32_t rank = 0; rank < peers->ranks; rank++)
        cudaMemcpyAsync(&peers->controls[rank]->fault, &peers->notices->fault, sizeof(uint64_t),
                        cudaMemcpyHostToDevice, link->side);
    cudaStreamQuery(link->side); /* sends them off */
    (void)cudaGetLastError();
}

const opdock_transport peers_transport = {.size = sizeof peers_transport,
                                          .name = "peers",
                                          .open = open_peers,
                                          .check = channel_check,
                                          .abort = abort_peers,
                                          .close = close_peers};
