/* Creates and destroys communicators, and keeps the first failure of each. */
#include "comm/comm.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_TIMEOUT = 60, LONGEST_TIMEOUT = 1000000000, LEAST_WORKSPACE_BYTES = 1 << 20 };

static opdock_status check_options(const opdock_group *group) {
    if (!(group->timeout > 0 && group->timeout <= LONGEST_TIMEOUT))
        return FAIL(OPDOCK_ERROR_VALUE, "the timeout must be above 0 and at most 1e9 s, not %g",
                    group->timeout);
    if (group->workspace_bytes < LEAST_WORKSPACE_BYTES || group->workspace_bytes >> 40)
        return FAIL(OPDOCK_ERROR_VALUE, "the workspace must have 2^20 to 2^40 bytes, not %" PRIu64,
                    group->workspace_bytes);
    return OPDOCK_OK;
}

static opdock_status compare_options(const opdock_comm *comm, struct bootstrap *bootstrap) {
    char own[OPDOCK_GATHER_BYTES] = "";
    snprintf(own, sizeof own, "%s with a workspace of %" PRIu64 " bytes",
             comm->base.device->info.kind, comm->base.group.workspace_bytes);
    TRY(bootstrap_gather(bootstrap, own, sizeof own));
    for (const struct packet *packet = bootstrap->packets;
         packet < bootstrap->packets + comm->base.group.ranks; packet++)
        if (memcmp(packet->body, bootstrap->packets->body, sizeof own) != 0)
            return FAIL(OPDOCK_ERROR_VALUE, "rank 0 is on %.200s, and rank %d on %.200s",
                        bootstrap->packets->body, packet->rank, packet->body);
    return OPDOCK_OK;
}

/* The caller destroys `*made` on failure. */
static opdock_status create(opdock_device *device, struct bootstrap *bootstrap,
                            opdock_comm **made) {
    const opdock_comm_options *options = bootstrap->options;
    opdock_comm *comm = *made = calloc(1, sizeof *comm);
    if (!comm) {
        bootstrap_agree(bootstrap, OUT_OF_MEMORY());
        return OPDOCK_ERROR_MEMORY;
    }
    pthread_mutex_init(&comm->lock, NULL);
    comm->base.device = device;
    comm->base.group =
        (opdock_group){.size = sizeof comm->base.group,
                       .rank = options->rank,
                       .ranks = options->ranks,
                       .timeout = options->timeout == 0 ? DEFAULT_TIMEOUT : options->timeout,
                       .workspace_bytes = options->workspace_bytes ? options->workspace_bytes
                                                                   : DEFAULT_WORKSPACE_BYTES};
    const opdock_status own = check_options(&comm->base.group);
    const opdock_status all = bootstrap_agree(bootstrap, own);
    TRY(own);
    TRY(all);
    TRY(compare_options(comm, bootstrap));
    TRY(transports_open(comm, bootstrap));
    return device->fallback ? create(device->fallback, bootstrap, &comm->fallback) : OPDOCK_OK;
}

opdock_status opdock_comm_create(opdock_device *device, const opdock_comm_options *options,
                                 opdock_comm **comm) {
    NEED(device);
    NEED(options);
    NEED(comm);
    opdock_comm_options own;
    copy_sized(&own, sizeof own, options);
    if (!own.all_gather)
        return FAIL(OPDOCK_ERROR_VALUE, "a communicator's options need their size and all_gather");
    if (own.rank < 0 || own.rank >= own.ranks || own.ranks > OPDOCK_MAX_GROUP)
        return FAIL(OPDOCK_ERROR_VALUE,
                    "there is no rank %d of %d; ranks count from 0, and there are at most %d",
                    own.rank, own.ranks, OPDOCK_MAX_GROUP);
    struct bootstrap bootstrap;
    opdock_comm *made = NULL;
    TRY(bootstrap_start(&bootstrap, &own));
    const opdock_status status = create(device, &bootstrap, &made);
    free(bootstrap.packets);
    if (status == OPDOCK_OK)
        *comm = made;
    else
        opdock_comm_destroy(made);
    return status;
}

static void run_on_device(const opdock_comm *comm, void (*function)(void *state), void *state) {
    intptr_t previous = 0;
    if (device_enter(comm->base.device, &previous) != OPDOCK_OK)
        return;
    function(state);
    device_leave(comm->base.device, previous);
}

void transport_close(const opdock_comm *comm, struct transport *transport) {
    if (transport->open)
        run_on_device(comm, transport->impl->transport.close, transport->state);
    transport->open = false;
}

void opdock_comm_destroy(opdock_comm *comm) {
    if (!comm)
        return;
    opdock_comm_destroy(comm->fallback);
    EACH (struct transport, transport, comm->transports)
        transport_close(comm, transport);
    pthread_mutex_destroy(&comm->lock);
    arena_free(&comm->arena);
    free(comm);
}

/* Stores the thread's message if this is the first failure, and aborts every open transport. */
static opdock_status record_failure(opdock_comm *comm, opdock_status status) {
    pthread_mutex_lock(&comm->lock);
    if (comm->status == OPDOCK_OK) {
        snprintf(comm->message, sizeof comm->message, "%s", opdock_last_error());
        comm->status = (int)status;
        EACH (const struct transport, transport, comm->transports)
            if (transport->open)
                run_on_device(comm, transport->impl->transport.abort, transport->state);
        if (comm->fallback)
            record_failure(comm->fallback, FAIL(status, "%s", comm->message));
    }
    pthread_mutex_unlock(&comm->lock);
    return FAIL((opdock_status)comm->status, "%s", comm->message);
}

opdock_status opdock_comm_check(opdock_comm *comm) {
    NEED(comm);
    if (comm->status != OPDOCK_OK)
        return FAIL((opdock_status)comm->status, "%s", comm->message);
    EACH (const struct transport, transport, comm->transports) {
        const opdock_status status =
            transport->open ? transport->impl->transport.check(transport->state) : OPDOCK_OK;
        if (status != OPDOCK_OK)
            return record_failure(comm, WRAP_FAILURE(status, "%s", comm->base.device->info.name));
    }
    const opdock_status status = comm->fallback ? opdock_comm_check(comm->fallback) : OPDOCK_OK;
    return status == OPDOCK_OK ? status : record_failure(comm, status);
}

void opdock_comm_abort(opdock_comm *comm) {
    if (comm && opdock_comm_check(comm) == OPDOCK_OK)
        record_failure(comm, FAIL(OPDOCK_ERROR_COMM, "rank %d aborted", comm->base.group.rank));
}

__attribute__((cold, noinline)) static opdock_status refuse(opdock_comm *comm,
                                                            opdock_status status) {
    char reason[MESSAGE_CAPACITY];
    snprintf(reason, sizeof reason, "%s", opdock_last_error());
    if (comm->base.group.ranks > 1 && opdock_comm_check(comm) == OPDOCK_OK)
        record_failure(comm, FAIL(OPDOCK_ERROR_COMM, "rank %d aborted at a refused call: %s",
                                  comm->base.group.rank, reason));
    return FAIL(status, "%s", reason);
}

/* Searches all arguments, since a misplaced communicator may be why the call was refused. */
opdock_status comm_refuse(const opdock_op *op, const opdock_value *args, uint32_t count,
                          opdock_status status) {
    for (uint32_t i = 0; args && i < count && (!op || op->collective); i++)
        if (args[i].tag == OPDOCK_TAG_COMM && args[i].as.comm)
            return refuse(args[i].as.comm, status);
    return status;
}

opdock_status comm_begin(opdock_comm *comm, const opdock_op *op) {
    const opdock_status status = opdock_comm_check(comm);
    if (status != OPDOCK_OK)
        return FAIL(status, "%s: the communicator has failed: %s", op->def.name, comm->message);
    if (atomic_exchange_explicit(&comm->busy, true, memory_order_acquire))
        return refuse(comm,
                      FAIL(OPDOCK_ERROR_VALUE,
                           "%s: another thread is in a call on the communicator", op->def.name));
    return OPDOCK_OK;
}

opdock_status comm_end(opdock_comm *comm, opdock_status status) {
    if (status != OPDOCK_OK)
        status = record_failure(comm, status);
    atomic_store_explicit(&comm->busy, false, memory_order_release);
    return status;
}
