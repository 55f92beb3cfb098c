/* libopdock_mpi_bridge.so, the only part that links MPI. */
#ifndef OPDOCK_CPU_MPI_BRIDGE_H
#define OPDOCK_CPU_MPI_BRIDGE_H

#include <opdock/plugin.h>

/* A communicator of MPI's, with at most one request under way. */
struct bridge_comm;

struct bridge {
    opdock_status (*open)(const opdock_job *job, const opdock_setup *setup,
                          struct bridge_comm **comm);
    /* False if a request is still under way, whose memory must then stay. */
    bool (*close)(struct bridge_comm *comm);
    /* These two start a request, in place: one word of each rank, or a type of 4 or 8 bytes. */
    opdock_status (*gather)(struct bridge_comm *comm, uint64_t *words);
    opdock_status (*sum)(struct bridge_comm *comm, opdock_type type, void *elements, int count);
    opdock_status (*test)(struct bridge_comm *comm, bool *done);
    /* Sends a word to every other rank, and does not wait. At most once. */
    void (*tell)(struct bridge_comm *comm, uint64_t word);
    /* A word that another rank told, or 0. */
    uint64_t (*hear)(struct bridge_comm *comm);
};

OPDOCK_EXPORT const struct bridge *opdock_mpi_bridge(void);

#endif
