/* A communicator of NCCL's, and the thread that watches it. */
#ifndef OPDOCK_CUDA_NCCL_LINK_H
#define OPDOCK_CUDA_NCCL_LINK_H

#include "nccl_api.h"
#include "ways.h"

#include <pthread.h>
#include <stdatomic.h>

/* The first stage takes data, and the second each rank's signature and then the count of marks. */
struct nccl_link {
    struct channel channel;
    struct nccl nccl;
    pthread_mutex_t calling; /* held around each of NCCL's calls on `comm`, and never for longer */
    struct ncclComm *comm;   /* NULL once the watchdog has taken it, to end it */
    cudaStream_t side;       /* for set-up, and in place of a thread's default stream */
    cudaEvent_t handover;
    int ordinal;
    pthread_t watchdog;
    atomic_bool
        ready; /* until then the set-up asks NCCL for its errors, to report them in its words */
    atomic_bool closing;
};

/* Each returns once NCCL has queued its kernel, or on a fault, or at the timeout. */
opdock_status nccl_sum(struct nccl_link *link, const void *in, void *out, int64_t count, int type,
                       cudaStream_t stream);
opdock_status nccl_gather_signatures(struct nccl_link *link, cudaStream_t stream);

#endif
