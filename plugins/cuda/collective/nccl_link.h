/* A communicator of NCCL's, and the thread that watches it. */
#ifndef OPDOCK_CUDA_NCCL_LINK_H
#define OPDOCK_CUDA_NCCL_LINK_H

#include "ways.h"

#include <nccl.h>
#include <pthread.h>
#include <stdatomic.h>

#define NCCL_FUNCTIONS(F)                                                                          \
    F(ncclGetUniqueId);                                                                            \
    F(ncclCommInitRank);                                                                           \
    F(ncclCommDestroy);                                                                            \
    F(ncclCommAbort);                                                                              \
    F(ncclCommGetAsyncError);                                                                      \
    F(ncclGetErrorString);                                                                         \
    F(ncclAllReduce);                                                                              \
    F(ncclAllGather)

/* The first stage takes data, and the second each rank's signature and then the count of marks. */
struct nccl_link {
    struct channel channel;
#define DECLARE(name) __typeof__(name) *name
    NCCL_FUNCTIONS(DECLARE);
#undef DECLARE
    ncclComm_t comm;
    int ordinal;
    pthread_mutex_t calling;
    pthread_t watchdog;
    atomic_bool closing;
};

static inline opdock_status nccl_status(const struct nccl_link *link, ncclResult_t result) {
    return result == ncclSuccess ? OPDOCK_OK
                                 : link->channel.host->fail(OPDOCK_ERROR_COMM, "NCCL: %s",
                                                            link->ncclGetErrorString(result));
}

#endif
