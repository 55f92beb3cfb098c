/* A communicator: the transports that its ranks opened together, and its first failure. */
#ifndef OPDOCK_COMM_H
#define OPDOCK_COMM_H

#include "route/route.h"

#include <pthread.h>

/* The state of one transport on one communicator. */
struct transport {
    struct transport *next;
    const struct impl *impl; /* the first implementation that uses it */
    const char *name;        /* "plugin/name version" */
    void *plugin_state;
    bool routed; /* the config lets one of its implementations run */
    bool open;
    void *state;         /* a job's `link` */
    const char *refusal; /* NULL while it is open or untried */
};

struct opdock_comm {
    struct comm_base base;
    struct arena arena;
    struct transport *transports;
    opdock_comm *fallback; /* the communicator on the host device, under `fallback: host` */
    atomic_bool busy;
    atomic_int status;
    pthread_mutex_t lock; /* held while a failure is recorded */
    char message[MESSAGE_CAPACITY];
};
_Static_assert(offsetof(struct opdock_comm, base) == 0, "validation casts to the base");

/* ---- comm.c ---- */

/* These bracket a call. A failure between them is permanent, as the other ranks have gone on. */
opdock_status comm_begin(opdock_comm *comm, const opdock_op *op);
opdock_status comm_end(opdock_comm *comm, opdock_status status);
/* Handles any refused call. A collective's communicator fails, or the other ranks would mistake
 * this rank's next call for the refused one. Returns `status`, and keeps the thread's message. */
opdock_status comm_refuse(const opdock_op *op, const opdock_value *args, uint32_t count,
                          opdock_status status) __attribute__((cold));

void transport_close(const opdock_comm *comm, struct transport *transport);

/* Returns NULL for an implementation that needs no transport. */
static inline struct transport *comm_transport(const opdock_comm *comm, const struct impl *impl) {
    EACH (struct transport, transport, comm->transports)
        if (transport->impl->def.transport == impl->def.transport)
            return transport;
    return NULL;
}

/* ---- bootstrap.c: set-up runs in phases, each of one or more rounds of all_gather ---- */

/* PACKET_FAILED ends the phase on all ranks, whatever the others sent in that round. */
enum packet_kind { PACKET_DATA, PACKET_DONE, PACKET_FAILED };

struct packet {
    int32_t rank, ranks;
    uint32_t kind;
    char body[OPDOCK_GATHER_BYTES];
};

struct bootstrap {
    opdock_setup setup; /* must be first, since a transport passes this pointer back */
    const opdock_comm_options *options;
    struct packet *packets; /* one per rank, from the last round */
    bool ended;             /* a failure has ended the phase */
    bool broken;            /* the host's all_gather has failed */
    char reason[MESSAGE_CAPACITY];
};

opdock_status bootstrap_start(struct bootstrap *bootstrap, const opdock_comm_options *options);
/* Runs one round, and leaves the result in `packets`. Fails if a rank has ended the phase. */
opdock_status bootstrap_gather(struct bootstrap *bootstrap, const void *body, size_t bytes);
/* Ends a phase with this rank's outcome. Succeeds on every rank or on none. */
opdock_status bootstrap_agree(struct bootstrap *bootstrap, opdock_status status);

/* ---- transports.c ---- */

/* Opens the transports that every rank has, and checks that the ranks then route alike. */
opdock_status transports_open(opdock_comm *comm, struct bootstrap *bootstrap);

#endif
