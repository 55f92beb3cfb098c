/* The interface of libopdock_mpi_bridge.so, the only library that links MPI. */
#ifndef OPDOCK_CPU_MPI_BRIDGE_H
#define OPDOCK_CPU_MPI_BRIDGE_H

#include <opdock/plugin.h>

/* An MPI communicator, with at most one request in flight. */
struct bridge_comm;

struct bridge {
    opdock_status (*open)(const opdock_job *job, const opdock_setup *setup,
                          struct bridge_comm **comm);
    /* Returns false if a request is still in flight, whose buffers must then not be freed. */
    bool (*close)(struct bridge_comm *comm);
    /* These start an in-place request: an all-gather of one word per rank, or an all-reduce of
     * 4-byte or 8-byte elements. */
    opdock_status (*gather)(struct bridge_comm *comm, uint64_t *words);
    opdock_status (*sum)(struct bridge_comm *comm, opdock_type type, void *elements, int count);
    opdock_status (*test)(struct bridge_comm *comm, bool *done);
    /* Sends a word to every other rank without waiting. Call it at most once. */
    void (*notify)(struct bridge_comm *comm, uint64_t word);
    /* Returns a word that another rank sent with `notify`, or 0. */
    uint64_t (*poll_notification)(struct bridge_comm *comm);
};

OPDOCK_EXPORT const struct bridge *opdock_mpi_bridge(void);

#endif
