/* Sums a piece through the host's MPI. The bridge to it is loaded only into a process that has that
 * MPI already. Requests work on memory of our own, since one that times out cannot be called back.
 */
#include "collective.h"
#include "mpi_bridge.h"

#include <opdock/sdk/clock.h>
#include <opdock/sdk/number.h>

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST = 4, LARGEST_PIECE_BYTES = 8 << 20 }; /* a byte travels as four */
static const double spin_seconds = 20e-6, listen_seconds = 1e-3;

struct link {
    struct channel channel;
    const opdock_host *host;
    const opdock_group *group;
    const struct bridge *bridge;
    struct bridge_comm *comm;
    _Atomic uint64_t fault;
    _Atomic pthread_t caller; /* of the last call: the one thread known to be allowed MPI */
    atomic_bool told;         /* the others know of the fault */
    uint32_t generation;
    uint64_t *signatures;
    char *travelling;
};

static opdock_status check(void *state) {
    struct link *link = state;
    if (link->generation != fork_generation())
        return link->host->fail(OPDOCK_ERROR_COMM, "the communicator does not survive a fork");
    return opdock_fault_status(link->host, link->fault);
}

static void keep_first(struct link *link, uint64_t fault) {
    uint64_t none = 0;
    atomic_compare_exchange_strong(&link->fault, &none, fault);
}

/* Releases the ranks that wait for this one. */
static void tell_others(struct link *link) {
    if (link->fault && !atomic_exchange(&link->told, true))
        link->bridge->tell(link->comm, link->fault);
}

static opdock_status finish(struct link *link, const opdock_job *job, opdock_status status) {
    const double start = opdock_now();
    double yielded = 0;
    for (bool done = false; status == OPDOCK_OK;) {
        status = link->bridge->test(link->comm, &done);
        if (done || status != OPDOCK_OK)
            break;
        const double waited = opdock_now() - start;
        if (waited > spin_seconds)
            sched_yield();
        yield_to_host(job, waited, &yielded);
        const uint64_t heard = waited > listen_seconds ? link->bridge->hear(link->comm) : 0;
        if (heard)
            link->told = true;
        if (heard || waited > link->group->timeout)
            keep_first(link, heard
                                 ? heard
                                 : OPDOCK_FAULT(OPDOCK_LATE, OPDOCK_SOME_RANK, link->group->rank));
        status = check(link);
    }
    tell_others(link);
    return status;
}

static opdock_status agree(struct link *link, const struct piece *piece) {
    link->signatures[link->group->rank] = piece->signature;
    const opdock_status status =
        finish(link, piece->job, link->bridge->gather(link->comm, link->signatures));
    for (int32_t rank = 0; rank < link->group->ranks && status == OPDOCK_OK; rank++) {
        if (link->signatures[rank] != piece->signature) {
            keep_first(link, OPDOCK_FAULT(OPDOCK_DIFFERENT, rank, link->group->rank));
            link->told = true; /* each sees it for itself */
            return check(link);
        }
    }
    return status;
}

/* MPI has no halves, and some versions saturate sums of short integers. */
static opdock_status sum(struct channel *channel, const struct piece *piece) {
    struct link *link = (struct link *)channel;
    converter *convert = isa_of(piece->job)->convert;
    const size_t bytes = (size_t)(piece->count * opdock_type_size(piece->type));
    const opdock_type wide = opdock_type_size(piece->type) >= WIDEST ? piece->type
                             : opdock_is_half(piece->type)           ? OPDOCK_F32
                                                                     : OPDOCK_U32;
    atomic_store_explicit(&link->caller, pthread_self(), memory_order_relaxed);
    opdock_status status = piece->first ? agree(link, piece) : OPDOCK_OK;
    if (status != OPDOCK_OK || !bytes)
        return status;
    if (wide == piece->type)
        memcpy(link->travelling, piece->in, bytes);
    else
        convert(link->travelling, wide, piece->in, piece->type, piece->count);
    status = finish(link, piece->job,
                    link->bridge->sum(link->comm, wide, link->travelling, (int)piece->count));
    if (status == OPDOCK_OK && wide == piece->type)
        memcpy(piece->out, link->travelling, bytes);
    else if (status == OPDOCK_OK)
        convert(piece->out, piece->type, link->travelling, wide, piece->count);
    return status;
}

const char *mpi_available(const opdock_job *job) {
    (void)job;
    return *MPI_LIBRARY ? NULL : "the plugin was built without MPI";
}

/* The bridge lies beside this plugin. */
static opdock_status load_bridge(struct link *link) {
    Dl_info own;
    char path[PATH_MAX];
    if (!dlopen(MPI_LIBRARY, RTLD_LAZY | RTLD_NOLOAD))
        return link->host->fail(OPDOCK_ERROR_UNSUPPORTED, "the host has not loaded %s",
                                MPI_LIBRARY);
    const char *slash = dladdr(&mpi_transport, &own) ? strrchr(own.dli_fname, '/') : NULL;
    snprintf(path, sizeof path, "%.*slibopdock_mpi_bridge.so",
             slash ? (int)(slash + 1 - own.dli_fname) : 0, slash ? own.dli_fname : "");
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "opdock_mpi_bridge") : NULL;
    if (!symbol)
        return link->host->fail(OPDOCK_ERROR_UNSUPPORTED, "%s", dlerror());
    __typeof__(opdock_mpi_bridge) *entry = NULL;
    memcpy(&entry, &symbol, sizeof symbol);
    link->bridge = entry();
    return OPDOCK_OK;
}

static void close_mpi(void *state) {
    struct link *link = state;
    const bool open = link->comm && link->generation == fork_generation();
    if (open)
        tell_others(link);
    if (!open || link->bridge->close(link->comm)) {
        free(link->signatures);
        free(link->travelling);
    }
    free(link->channel.stages[0]);
    free(link);
}

static opdock_status open_mpi(const opdock_job *job, const opdock_setup *setup, void **state) {
    const int64_t fitting = (int64_t)job->group->workspace_bytes / (2 + WIDEST);
    const int64_t most = least_of(fitting / LINE_BYTES * LINE_BYTES, LARGEST_PIECE_BYTES);
    struct link *link = aligned_alloc(LINE_BYTES, sizeof *link);
    if (!link)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    char *stages = malloc(2 * (size_t)most);
    *link = (struct link){.channel = {.sum = sum,
                                      .most_bytes = most,
                                      .stages = {stages, stages ? stages + most : NULL}},
                          .caller = pthread_self(),
                          .generation = fork_generation(),
                          .host = job->host,
                          .group = job->group,
                          .signatures = calloc((size_t)job->group->ranks, sizeof(uint64_t)),
                          .travelling = malloc(WIDEST * (size_t)most)};
    opdock_status status = stages && link->signatures && link->travelling
                               ? load_bridge(link)
                               : job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    if (status == OPDOCK_OK && link->bridge)
        status = link->bridge->open(job, setup, &link->comm);
    if (status == OPDOCK_OK)
        *state = link;
    else
        close_mpi(link);
    return status;
}

/* On another thread than the caller's, it leaves the telling to the call that waits, or to close.
 */
static void abort_mpi(void *state) {
    struct link *link = state;
    keep_first(link, OPDOCK_FAULT(OPDOCK_ABORTED, link->group->rank, link->group->rank));
    if (pthread_equal(link->caller, pthread_self()) && link->generation == fork_generation())
        tell_others(link);
}

const opdock_transport mpi_transport = {.size = sizeof mpi_transport,
                                        .standby = true,
                                        .name = "mpi",
                                        .open = open_mpi,
                                        .check = check,
                                        .abort = abort_mpi,
                                        .close = close_mpi};
