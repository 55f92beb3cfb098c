/* Sums a piece through the host's MPI. The bridge to it is loaded only into a process that has that
 * MPI already. Requests work on memory of our own, since one that times out cannot be called back.
 */
#include "collective.h"
#include "mpi_bridge.h"

#include <opdock/sdk/clock.h>
#include <opdock/sdk/number.h>

#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST = 4, LARGEST_PIECE_BYTES = 8 << 20 }; /* a byte travels as four */
static const double spin_seconds = 20e-6;

struct link {
    struct channel channel;
    const opdock_host *host;
    const opdock_group *group;
    const struct bridge *bridge;
    struct bridge_comm *comm;
    _Atomic uint64_t fault;
    uint64_t *signatures;
    char *travelling;
};

static opdock_status check(void *state) {
    struct link *link = state;
    return opdock_fault_status(link->host, link->fault);
}

static opdock_status fail(struct link *link, int cause, int32_t culprit) {
    uint64_t none = 0;
    atomic_compare_exchange_strong(&link->fault, &none,
                                   OPDOCK_FAULT(cause, culprit, link->group->rank));
    return check(link);
}

static opdock_status finish(struct link *link, opdock_status status) {
    const double start = opdock_now();
    for (bool done = false; status == OPDOCK_OK;) {
        status = link->bridge->test(link->comm, &done);
        if (done || status != OPDOCK_OK)
            break;
        const double waited = opdock_now() - start;
        if (waited > spin_seconds)
            sched_yield();
        status =
            waited > link->group->timeout ? fail(link, OPDOCK_LATE, OPDOCK_SOME_RANK) : check(link);
    }
    return status;
}

static opdock_status agree(struct link *link, uint64_t signature) {
    link->signatures[link->group->rank] = signature;
    opdock_status status = finish(link, link->bridge->gather(link->comm, link->signatures));
    for (int32_t rank = 0; rank < link->group->ranks && status == OPDOCK_OK; rank++)
        if (link->signatures[rank] != signature)
            status = fail(link, OPDOCK_DIFFERENT, rank);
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
    opdock_status status = piece->first ? agree(link, piece->signature) : OPDOCK_OK;
    if (status != OPDOCK_OK || !bytes)
        return status;
    if (wide == piece->type)
        memcpy(link->travelling, piece->in, bytes);
    else
        convert(link->travelling, wide, piece->in, piece->type, piece->count);
    status = finish(link, link->bridge->sum(link->comm, wide, link->travelling, (int)piece->count));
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
    if (!link->comm || link->bridge->close(link->comm)) {
        free(link->signatures);
        free(link->travelling);
    }
    free(link->channel.stages[0]);
    free(link);
}

static opdock_status open_mpi(const opdock_job *job, const opdock_setup *setup, void **state) {
    const int64_t fitting = (int64_t)job->group->workspace_bytes / (2 + WIDEST);
    const int64_t most = least_of(fitting / LINE_BYTES * LINE_BYTES, LARGEST_PIECE_BYTES);
    struct link *link = malloc(sizeof *link);
    if (!link)
        return job->host->fail(OPDOCK_ERROR_MEMORY, "out of memory");
    char *stages = malloc(2 * (size_t)most);
    *link = (struct link){.channel = {sum, most, false, {stages, stages ? stages + most : NULL}},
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

static void abort_mpi(void *state) {
    struct link *link = state;
    fail(link, OPDOCK_ABORTED, link->group->rank);
}

const opdock_transport mpi_transport = {.size = sizeof mpi_transport,
                                        .standby = true,
                                        .name = "mpi",
                                        .open = open_mpi,
                                        .check = check,
                                        .abort = abort_mpi,
                                        .close = close_mpi};
