/* An NCCL that moves no data, and logs each breach of the real one's rules. */
#include "gpus.h"

#include "collective/nccl_api.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

enum { POLLS = 3 }; /* for which a call stays in progress */

struct ncclComm {
    atomic_int callers, polls;
    atomic_bool ended, hangs;
};

#define DECLARE(name) __typeof__(*(struct nccl){0}.name) name
NCCL_FUNCTIONS(DECLARE);

/* NOLINTBEGIN(misc-unused-parameters) */

static void demand(bool condition, const char *breach) {
    if (!condition)
        gpus_log("breach: %s", breach);
}

static int begin(struct ncclComm *comm, const char *hanging) {
    demand(!comm->ended, "a call after the end");
    demand(!comm->polls, "a call while another is in progress");
    comm->polls = POLLS;
    comm->hangs = gpus_have(hanging);
    return NCCL_IN_PROGRESS;
}

const char *ncclGetErrorString(int result) {
    return "a fake error";
}

int ncclGetUniqueId(struct nccl_id *id) {
    return NCCL_OK;
}

/* It is never freed, so that a late call is seen. */
int ncclCommInitRankConfig(struct ncclComm **comm, int ranks, struct nccl_id id, int rank,
                           struct nccl_config *config) {
    demand(!config->blocking, "a blocking communicator");
    *comm = calloc(1, sizeof **comm);
    return *comm ? begin(*comm, "init_hangs") : 1;
}

int ncclCommGetAsyncError(struct ncclComm *comm, int *result) {
    demand(!comm->ended, "a call after the end");
    demand(!comm->callers, "two threads at once");
    comm->polls -= comm->polls && !comm->hangs;
    *result = comm->polls ? NCCL_IN_PROGRESS : NCCL_OK;
    return NCCL_OK;
}

int ncclCommFinalize(struct ncclComm *comm) {
    gpus_log("finalize");
    return begin(comm, "finalize_hangs");
}

int ncclCommDestroy(struct ncclComm *comm) {
    demand(!comm->polls && !atomic_exchange(&comm->ended, true), "a destroy out of turn");
    gpus_log("destroy");
    return NCCL_OK;
}

int ncclCommAbort(struct ncclComm *comm) {
    demand(!comm->callers, "an abort while a thread is in a call");
    demand(!atomic_exchange(&comm->ended, true), "a call after the end");
    gpus_log("abort");
    return NCCL_OK;
}

int ncclAllReduce(const void *in, void *out, size_t count, int type, int op, struct ncclComm *comm,
                  cudaStream_t stream) {
    demand(stream != cudaStreamPerThread, "a stream that another thread cannot name");
    comm->callers++;
    gpus_log("sum %d", type);
    if (gpus_have("slow_call"))
        usleep(500000);
    comm->callers--;
    return begin(comm, "call_hangs");
}

int ncclAllGather(const void *in, void *out, size_t count, int type, struct ncclComm *comm,
                  cudaStream_t stream) {
    return begin(comm, "call_hangs");
}

/* NOLINTEND(misc-unused-parameters) */
