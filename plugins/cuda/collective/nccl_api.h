/* Declares the part of NCCL's ABI that the plugin uses, which has only grown since 2.14. So the
 * plugin builds with any nccl.h, or with none. tests/plugins/nccl_api_test.c compares the two. */
#ifndef OPDOCK_CUDA_NCCL_API_H
#define OPDOCK_CUDA_NCCL_API_H

#include <cuda_runtime_api.h>

enum { NCCL_OK = 0, NCCL_IN_PROGRESS = 7 }; /* results */
enum { NCCL_SUM = 0 };
enum { NCCL_U8 = 1, NCCL_U32 = 3, NCCL_U64 = 5, NCCL_F16, NCCL_F32, NCCL_F64, NCCL_BF16 };

struct ncclComm;

struct nccl_id {
    char bytes[128];
};

/* ncclConfig_t as in 2.14. A later library reads `version` and gives newer fields their
 * defaults. */
struct nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking;
};

#define NCCL_NONBLOCKING                                                                           \
    { sizeof(struct nccl_config), 0xcafebeef, 21400, 0 }

/* Each member has the name of its symbol. */
struct nccl {
    const char *(*ncclGetErrorString)(int result);
    int (*ncclGetUniqueId)(struct nccl_id *id);
    int (*ncclCommInitRankConfig)(struct ncclComm **comm, int ranks, struct nccl_id id, int rank,
                                  struct nccl_config *config);
    int (*ncclCommGetAsyncError)(struct ncclComm *comm, int *result);
    int (*ncclCommFinalize)(struct ncclComm *comm);
    int (*ncclCommDestroy)(struct ncclComm *comm);
    int (*ncclCommAbort)(struct ncclComm *comm);
    int (*ncclAllReduce)(const void *in, void *out, size_t count, int type, int op,
                         struct ncclComm *comm, cudaStream_t stream);
    int (*ncclAllGather)(const void *in, void *out, size_t count, int type, struct ncclComm *comm,
                         cudaStream_t stream);
};

#define NCCL_FUNCTIONS(F)                                                                          \
    F(ncclGetErrorString);                                                                         \
    F(ncclGetUniqueId);                                                                            \
    F(ncclCommInitRankConfig);                                                                     \
    F(ncclCommGetAsyncError);                                                                      \
    F(ncclCommFinalize);                                                                           \
    F(ncclCommDestroy);                                                                            \
    F(ncclCommAbort);                                                                              \
    F(ncclAllReduce);                                                                              \
    F(ncclAllGather)

#endif
