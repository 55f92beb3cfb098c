/* The NCCL transport's state: a communicator and its watchdog thread. */
#ifndef OPDOCK_CUDA_NCCL_TRANSPORT_H
#define OPDOCK_CUDA_NCCL_TRANSPORT_H

#include "launch.h"
#include "nccl_api.h"

#include <pthread.h>
#include <stdatomic.h>

/* In base.peers, stages[0] holds data. stages[1] holds each rank's signature, and then the progress
 * counter. */
struct nccl_state {
    struct transport_state base;
    struct nccl nccl;
    pthread_mutex_t comm_lock; /* held only around each NCCL call on `comm` */
    struct ncclComm *comm;     /* NULL once the watchdog has taken it to destroy it */
    cudaStream_t side_stream;  /* for set-up, and in place of cudaStreamPerThread */
    cudaEvent_t order_event;
    int ordinal;
    pthread_t watchdog;
    atomic_bool ready; /* until it is set, the set-up polls NCCL's errors and reports their text */
    atomic_bool closing;
};

/* Each returns once NCCL has queued its kernel, or on a fault, or at the timeout. */
opdock_status nccl_sum(struct nccl_state *transport, const void *in, void *out, int64_t count,
                       int type, cudaStream_t stream);
opdock_status nccl_gather_signatures(struct nccl_state *transport, cudaStream_t stream);

#endif
