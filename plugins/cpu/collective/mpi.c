/* The transport that sums a piece through the host's MPI. The bridge is loaded only into a process
 * that already has that MPI. Requests use our own buffers, since one that times out cannot be
 * cancelled. */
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

/* Narrower elements are widened to WIDEST bytes. */
enum { WIDEST = 4, LARGEST_PIECE_BYTES = 8 << 20 };
static const double spin_seconds = 20e-6, poll_seconds = 1e-3;

struct link {
    struct channel channel;
    const opdock_host *host;
    const opdock_group *group;
    const struct bridge *bridge;
    struct bridge_comm *comm;
    _Atomic uint64_t fault;
    /* Of the last call: the only thread known to be allowed to use MPI. */
    _Atomic pthread_t caller;
    atomic_bool notified; /* the other ranks know of the fault */
    uint32_t generation;
    uint64_t *signatures;
    char *buffer;
};

static opdock_status check(void *state) {
    struct link *link = state;
    if (link->generation != fork_generation())
        return link->host->fail(OPDOCK_ERROR_COMM, "the communicator does not survive a fork");
    return opdock_fault_status(link->host, link->fault);
}

static void record_fault(struct link *link, uint64_t fault) {
    uint64_t none = 0;
    atomic_compare_exchange_strong(&link->fault, &none, fault);
}

/* Sends the fault, which releases the ranks that wait for this one. */
static void notify_others(struct link *link) {
    if (link->fault && !atomic_exchange(&link->notified, true))
        link->bridge->notify(link->comm, link->fault);
}

static opdock_status wait_for_request(struct link *link, const opdock_job *job,
                                      opdock_status status) {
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
        const uint64_t received =
            waited > poll_seconds ? link->bridge->poll_notification(link->comm) : 0;
        if (received)
            link->notified = true;
        if (received || waited > link->group->timeout)
            record_fault(link,
                         received ? received
                                  : OPDOCK_FAULT(OPDOCK_LATE, OPDOCK_SOME_RANK, link->group->rank));
        status = check(link);
    }
    notify_others(link);
    return status;
}

static opdock_status compare_signatures(struct link *link, const struct piece *piece) {
    link->signatures[link->group->rank] = piece->signature;
    const opdock_status status =
        wait_for_request(link, piece->job, link->bridge->gather(link->comm, link->signatures));
    for (int32_t rank = 0; rank < link->group->ranks && status == OPDOCK_OK; rank++) {
        if (link->signatures[rank] != piece->signature) {
            record_fault(link, OPDOCK_FAULT(OPDOCK_DIFFERENT, rank, link->group->rank));
            link->notified = true; /* every rank sees the mismatch itself */
            return check(link);
        }
    }
    return status;
}

/* Widens narrow types, since MPI has no halves and some versions saturate sums of short
 * integers. */
static opdock_status sum(struct channel *channel, const struct piece *piece) {
    struct link *link = (struct link *)channel;
    converter *convert = isa_of(piece->job)->convert;
    const size_t bytes = (size_t)(piece->count * opdock_type_size(piece->type));
    const opdock_type wide = opdock_type_size(piece->type) >= WIDEST ? piece->type
                             : opdock_is_half(piece->type)           ? OPDOCK_F32
                                                                     : OPDOCK_U32;
    atomic_store_explicit(&link->caller, pthread_self(), memory_order_relaxed);
    opdock_status status = piece->first ? compare_signatures(link, piece) : OPDOCK_OK;
    if (status != OPDOCK_OK || !bytes)
        return status;
    if (wide == piece->type)
        memcpy(link->buffer, piece->in, bytes);
    else
        convert(link->buffer, wide, piece->in, piece->type, piece->count);
    status = wait_for_request(link, piece->job,
                              link->bridge->sum(link->comm, wide, link->buffer, (int)piece->count));
    if (status == OPDOCK_OK && wide == piece->type)
        memcpy(piece->out, link->buffer, bytes);
    else if (status == OPDOCK_OK)
        convert(piece->out, piece->type, link->buffer, wide, piece->count);
    return status;
}

const char *mpi_available(const opdock_job *job) {
    (void)job;
    return *MPI_LIBRARY ? NULL : "the plugin was built without MPI";
}

/* The bridge is installed in this plugin's folder. */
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
        notify_others(link);
    if (!open || link->bridge->close(link->comm)) {
        free(link->signatures);
        free(link->buffer);
    }
    free(link->channel.stages[0]);
    free(link);
}

static opdock_status open_mpi(const opdock_job *job, const opdock_setup *setup, void **state) {
    const int64_t fitting = (int64_t)job->group->workspace_bytes / (2 + WIDEST);
    const int64_t max_bytes = least_of(fitting / LINE_BYTES * LINE_BYTES, LARGEST_PIECE_BYTES);
    struct link *link = aligned_alloc(LINE_BYTES, sizeof *link);
    if (!link)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    char *stages = malloc(2 * (size_t)max_bytes);
    *link = (struct link){.channel = {.sum = sum,
                                      .max_bytes = max_bytes,
                                      .stages = {stages, stages ? stages + max_bytes : NULL}},
                          .caller = pthread_self(),
                          .generation = fork_generation(),
                          .host = job->host,
                          .group = job->group,
                          .signatures = calloc((size_t)job->group->ranks, sizeof(uint64_t)),
                          .buffer = malloc(WIDEST * (size_t)max_bytes)};
    opdock_status status = stages && link->signatures && link->buffer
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

/* On a thread that may not use MPI, this leaves the notification to the waiting call or to
 * close. */
static void abort_mpi(void *state) {
    struct link *link = state;
    record_fault(link, OPDOCK_FAULT(OPDOCK_ABORTED, link->group->rank, link->group->rank));
    if (pthread_equal(link->caller, pthread_self()) && link->generation == fork_generation())
        notify_others(link);
}

const opdock_transport mpi_transport = {.size = sizeof mpi_transport,
                                        .standby = true,
                                        .name = "mpi",
                                        .open = open_mpi,
                                        .check = check,
                                        .abort = abort_mpi,
                                        .close = close_mpi};
