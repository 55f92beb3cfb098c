/* The transport of our own kernels: each rank has a workspace, and maps the others', through CUDA
 * IPC if they are of other processes. */
#include "ways.h"

#include <opdock/sdk/clock.h>
#include <opdock/sdk/fork.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* A workspace lasts until every rank of its process has let go of it. */
struct holding {
    atomic_int holders;
    struct control *memory;
};

struct card {
    struct whereabouts where;
    struct holding *holding;
    cudaError_t exported;
    cudaIpcMemHandle_t handle;
};

struct link {
    struct channel channel;
    struct holding *holdings[RANKS]; /* NULL for a rank of another process */
    cudaStream_t side;               /* for set-up and aborts */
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

static cudaError_t make_workspace(struct link *link, uint64_t bytes, struct card *card) {
    struct peers *peers = &link->channel.peers;
    struct holding *holding = link->holdings[peers->rank] = card->holding =
        calloc(1, sizeof *holding);
    if (!holding)
        return cudaErrorMemoryAllocation;
    holding->holders = 1;
    cudaError_t error = cudaStreamCreateWithFlags(&link->side, cudaStreamNonBlocking);
    if (error == cudaSuccess)
        error =
            cudaHostAlloc((void **)&peers->notices, sizeof *peers->notices, cudaHostAllocMapped);
    if (error == cudaSuccess) {
        *peers->notices = (struct notices){0};
        error = cudaMalloc((void **)&holding->memory, bytes);
    }
    if (error == cudaSuccess)
        error = cudaMemsetAsync(holding->memory, 0xff, bytes, link->side); /* an empty inbox */
    if (error == cudaSuccess)
        error = cudaMemsetAsync(holding->memory, 0, sizeof *holding->memory, link->side);
    if (error != cudaSuccess)
        return error;
    card->exported = cudaIpcGetMemHandle(&card->handle, holding->memory);
    (void)cudaGetLastError(); /* it matters only to other processes */
    return cudaStreamSynchronize(link->side);
}

static cudaError_t reach(struct link *link, const struct card *cards, int32_t rank) {
    struct peers *peers = &link->channel.peers;
    const struct card *card = &cards[rank];
    cudaError_t error = card->exported;
    void *memory = NULL;
    if (link->holdings[rank]) {
        memory = link->holdings[rank]->memory;
        error = card->where.ordinal == cards[peers->rank].where.ordinal
                    ? cudaSuccess
                    : cudaDeviceEnablePeerAccess(card->where.ordinal, 0);
    } else if (error == cudaSuccess) {
        error = cudaIpcOpenMemHandle(&memory, card->handle, cudaIpcMemLazyEnablePeerAccess);
    }
    if (error != cudaSuccess && error != cudaErrorPeerAccessAlreadyEnabled)
        return error;
    (void)cudaGetLastError();
    peers->controls[rank] = memory;
    peers->stages[rank] = (char *)(peers->controls[rank] + 1) +
                          (int64_t)2 * peers->inbox_vectors * peers->ranks * VECTOR_BYTES;
    return cudaSuccess;
}

/* Ranks on one GPU wait for each other there, so all their blocks must run at once. Each is
 * reckoned a whole multiprocessor: what other kernels leave of one may take no block of ours. */
static void share_out_blocks(struct channel *channel, const struct card *cards) {
    channel->blocks = MOST_BLOCKS;
    for (int32_t rank = 0; rank < channel->peers.ranks; rank++) {
        int32_t sharing = 1;
        for (int32_t other = 0; other < channel->peers.ranks; other++)
            sharing += other != rank && share_a_gpu(&cards[rank].where, &cards[other].where);
        const int32_t fitting = cards[rank].where.multiprocessors / sharing;
        channel->blocks = (int32_t)least_of(channel->blocks, most_of(fitting - 1, 1));
        if (rank == channel->peers.rank)
            channel->peers.alone = sharing == 1;
    }
}

static opdock_status meet(struct link *link, const opdock_job *job, const opdock_setup *setup,
                          uint64_t bytes) {
    const opdock_group *group = job->group;
    struct card own = {0};
    struct card cards[RANKS];
    opdock_status status = whereabouts_of(job, &own.where);
    if (status == OPDOCK_OK)
        status = load_kernels(job->host);
    if (status == OPDOCK_OK)
        status = cuda_status(job->host, make_workspace(link, bytes, &own), "making a workspace");
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, &own, sizeof own, cards);
    if (status != OPDOCK_OK)
        return status;
    for (int32_t rank = 0; rank < group->ranks; rank++) {
        if (rank == group->rank || cards[rank].where.process != own.where.process)
            continue;
        link->holdings[rank] = cards[rank].holding;
        link->holdings[rank]->holders++;
    }
    status = setup->all_gather(setup, NULL, 0, NULL); /* none lets go before all hold on */
    for (int32_t rank = 0; rank < group->ranks && status == OPDOCK_OK; rank++)
        status = cuda_status(job->host, reach(link, cards, rank), "reaching another rank's memory");
    share_out_blocks(&link->channel, cards);
    return status;
}

static void close_peers(void *state) {
    struct link *link = state;
    const struct peers *peers = &link->channel.peers;
    cudaDeviceSynchronize();
    for (int32_t rank = 0; rank < peers->ranks; rank++) {
        struct holding *holding = link->holdings[rank];
        if (!holding && peers->controls[rank]) {
            cudaIpcCloseMemHandle(peers->controls[rank]);
        } else if (holding && --holding->holders == 0) {
            cudaFree(holding->memory);
            free(holding);
        }
    }
    if (link->side)
        cudaStreamDestroy(link->side);
    cudaFreeHost(peers->notices);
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
    status = meet(link, job, setup, bytes);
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
