/* Holds the buffers on which a case is timed. On a device with a cache, each tensor has several
 * copies, called sets. Successive calls rotate through the sets, so that inputs do not stay in
 * the cache. */
#ifndef OPDOCK_TOOLS_BENCH_BUFFERS_H
#define OPDOCK_TOOLS_BENCH_BUFFERS_H

#include "bench/buffer_pool.h"
#include "common/packer.h"
#include "common/ranks.h"

enum { MAX_SETS = 256 };

/* Samples are this many times shorter than those of a full benchmark. */
enum sample_divisor { FULL_SAMPLES = 1, SHORT_SAMPLES = 4, QUICK_SAMPLES = 16 };

/* All sets of a packed input, in one format. */
struct packed_sets {
    struct packed_sets *next;
    opdock_packed packed;
};

/* One rank's buffers. Unless they say otherwise, the functions below take an array with an element
 * for each rank. */
struct bench_buffers {
    struct ranks *ranks;
    int32_t rank_count;
    opdock_device *device;
    const opdock_device_info *info;
    opdock_case *parsed;
    enum sample_divisor divisor;
    bool with_ceiling;      /* set it before bench_buffers_fill to get `ceiling_memory` */
    bool uses_pool;         /* the tensors and the workspace belong to a pool */
    uint64_t read, written; /* the bytes that one call moves, over all ranks on this device */
    uint64_t operations;    /* that one call does, if the op counts them */
    opdock_type multiplied;
    size_t sets;
    /* The calls' scratch. In a graph, scratch that the device allocates would add timed nodes. */
    void *workspace;
    size_t workspace_bytes;
    void *memory[OPDOCK_MAX_PARAMS];     /* each tensor's sets, one after another */
    uint64_t offsets[OPDOCK_MAX_PARAMS]; /* each tensor's byte offset in the first set */
    struct packer *packers[OPDOCK_MAX_PARAMS];
    struct packed_sets *packed[OPDOCK_MAX_PARAMS]; /* the format that is in use comes first */
    void *ceiling_memory[MAX_SETS];
};

/* Parses the case for each rank, and allocates no device memory yet. Destroy `*buffers` even if
 * this fails. */
opdock_status bench_buffers_create(opdock_context *context, struct ranks *ranks,
                                   const char *case_text, enum sample_divisor divisor,
                                   struct bench_buffers **buffers);
/* Grows the workspace to fit the scope's implementation. Returns OPDOCK_ERROR_UNSUPPORTED if that
 * implementation declines the case. */
opdock_status bench_buffers_reserve_scratch(struct bench_buffers *buffers,
                                            const opdock_scope *scope);
/* Allocates the tensors and fills them with random values. */
opdock_status bench_buffers_fill(struct bench_buffers *buffers, uint64_t seed);
/* Places one rank's tensors and workspace in a pool, instead of the two functions above. Nothing is
 * allocated or filled. The case must not be run unless `*fits`. */
opdock_status bench_buffers_use_pool(struct bench_buffers *own, const struct buffer_pool *pool,
                                     bool *fits);
/* Gives the packed inputs the format of the scope's implementation, packing them if it is new. */
opdock_status bench_buffers_pack(struct bench_buffers *buffers, const opdock_scope *scope);
/* Copies one rank's arguments, with its packed inputs in the format that is in use. */
void bench_buffers_get_args(const struct bench_buffers *own, opdock_value *args);
/* Points one rank's tensors at one of the sets. */
void bench_buffers_select_set(const struct bench_buffers *own, size_t set);
void bench_buffers_destroy(struct bench_buffers *buffers);

#endif
