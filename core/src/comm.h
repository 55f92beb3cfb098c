/* A communicator: the transports that its ranks opened together, and its first failure. */
#ifndef OPDOCK_COMM_H
#define OPDOCK_COMM_H

#include "engine.h"

enum { DEFAULT_WORKSPACE_BYTES = 64 << 20 };

/* One transport. */
struct link {
    struct link *next;
    const struct impl *impl; /* the first that has it */
    const char *name;        /* "plugin/name version" */
    void *plugin_state;
    bool routed; /* the config lets one of its implementations run */
    bool open;
    void *state;
    const char *refusal; /* NULL while it is open or untried */
};

struct opdock_comm {
    struct arena arena;
    opdock_device *device;
    opdock_group group;
    struct link *links;
    opdock_comm *fallback; /* on the host, if the config sends there what nothing here takes */
    atomic_bool busy;
    atomic_int status;
    pthread_mutex_t lock; /* for failing */
    char message[MESSAGE_CAPACITY];
};

/* ---- comm.c ---- */

/* Around a call. A failure between the two sticks, since the other ranks went on without it. */
opdock_status comm_begin(opdock_comm *comm, const opdock_op *op);
opdock_status comm_end(opdock_comm *comm, opdock_status status);
/* For any call that is refused: fails a collective's communicator, whose other ranks would take
 * this rank's next call for it. Returns `status`, and keeps the thread's message. */
opdock_status comm_refuse(const opdock_op *op, const opdock_value *args, uint32_t count,
                          opdock_status status) __attribute__((cold));

void link_close(const opdock_comm *comm, struct link *link);

/* NULL for an implementation that needs no transport. */
static inline struct link *comm_link(const opdock_comm *comm, const struct impl *impl) {
    EACH (struct link, link, comm->links)
        if (link->impl->def.transport == impl->def.transport)
            return link;
    return NULL;
}

/* ---- meeting.c: the ranks' talk at set-up ---- */

/* FAILED ends a topic for all, whatever the others said in that round. */
enum saying { SAYS_DATA, SAYS_DONE, SAYS_FAILED };

struct note {
    int32_t rank, ranks;
    uint32_t saying;
    char body[OPDOCK_GATHER_BYTES];
};

struct meeting {
    opdock_setup setup; /* first, for a transport hands it back */
    const opdock_comm_options *options;
    struct note *notes; /* of the last round */
    bool ended;         /* the topic, by another rank */
    bool broken;        /* the host's all_gather */
    char reason[MESSAGE_CAPACITY];
};

opdock_status meeting_start(struct meeting *meeting, const opdock_comm_options *options);
/* One round, whose bodies are then in `notes`. It fails if a rank has ended the topic. */
opdock_status meeting_share(struct meeting *meeting, const void *body, size_t bytes);
/* Ends a topic with this rank's outcome. Succeeds on every rank or on none. */
opdock_status meeting_settle(struct meeting *meeting, opdock_status status);

/* ---- links.c ---- */

/* Opens the transports that every rank has, and compares the routes that this leaves. */
opdock_status links_open(opdock_comm *comm, struct meeting *meeting);

#endif
