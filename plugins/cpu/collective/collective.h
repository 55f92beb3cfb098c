/* The collectives. A transport sums one piece of contiguous elements over the ranks. ops.c splits a
 * call into such pieces, and does the rest of each op. */
#ifndef OPDOCK_CPU_COLLECTIVE_H
#define OPDOCK_CPU_COLLECTIVE_H

#include "isa.h"
#include "kernels.h"

struct piece {
    const opdock_job *job;
    uint64_t signature; /* a hash of the call, which must match on all ranks */
    opdock_type type;
    const char *in;
    char *out; /* may be `in` */
    int64_t count;
    bool first;
    bool stream; /* use non-temporal stores for `out` */
};

enum { NORM_CHUNK = 1024 }; /* elements of a row that are normalised at once */

/* The first member of each transport's link. */
struct channel {
    opdock_status (*sum)(struct channel *channel, const struct piece *piece);
    int64_t max_bytes; /* of a piece */
    bool cached;       /* the transport is faster with pieces that stay in the cache */
    char *stages[2];   /* staging buffers of max_bytes each, for ops.c */
    /* The norms' staging buffers, which are too large for a small stack. */
    _Alignas(LINE_BYTES) char norm_stages[2][NORM_CHUNK * sizeof(double)];
};

/* ---- shm_wait.c ---- */

/* A waiting loop calls this in each iteration, with `*last` initially 0. If the host's pool is the
 * calling thread alone, it runs an empty task there now and then, so that the host can handle
 * signals. */
void yield_to_host(const opdock_job *job, double waited, double *last);

/* ---- ops.c ---- */

opdock_status run_all_reduce(const opdock_job *job);
opdock_status run_rmsnorm(const opdock_job *job);
opdock_status run_qk_norm(const opdock_job *job);

/* ---- view.c: a tensor's elements in row-major order ---- */

struct view {
    char *first;
    int size;
    int32_t run_count;
    opdock_run runs[OPDOCK_MAX_RANK];
};

void view_init(struct view *view, const opdock_arg *tensor);
/* Returns the address of `count` elements from `index` on if they are contiguous, or else
 * `stage`. */
char *view_address(const struct view *view, int64_t index, int64_t count, char *stage);
/* Returns the same as view_address, and gathers the elements if that is `stage`. */
const char *view_load(const struct view *view, int64_t index, int64_t count, char *stage);
/* Scatters the elements at `place`, which view_address returned, unless they are in the tensor
 * already. */
void view_store(const struct view *view, int64_t index, int64_t count, char *place);

/* ---- shared.c, mpi.c ---- */

extern const opdock_transport shared_transport, mpi_transport;
const char *mpi_available(const opdock_job *job);

#endif
