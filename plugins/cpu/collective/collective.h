/* The collectives. A transport sums one piece of adjacent elements over the ranks; steps.c cuts a
 * call into such pieces, and does the rest of each op on them. */
#ifndef OPDOCK_CPU_COLLECTIVE_H
#define OPDOCK_CPU_COLLECTIVE_H

#include "isa.h"
#include "kernels.h"

struct piece {
    const opdock_job *job;
    uint64_t signature; /* of the call */
    opdock_type type;
    const char *in;
    char *out; /* may be `in` */
    int64_t count;
    bool first;
    bool stream; /* `out` is not worth caching */
};

enum { STRETCH = 1024 }; /* elements of a row that are normalised at once */

/* What each transport's link starts with. */
struct channel {
    opdock_status (*sum)(struct channel *channel, const struct piece *piece);
    int64_t most_bytes; /* of a piece */
    bool cached;        /* it is faster with pieces that stay in the cache */
    char *stages[2];    /* of that size, for steps.c */
    _Alignas(
        LINE_BYTES) char stretches[2][STRETCH * sizeof(double)]; /* too much for a small stack */
};

/* ---- wait.c ---- */

/* For a wait to call as it goes, with `*last` at first 0. Now and then it runs an empty task on the
 * host's parallel-for, if that is the calling thread alone, so that the host can handle signals. */
void yield_to_host(const opdock_job *job, double waited, double *last);

/* ---- steps.c ---- */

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

void view_start(struct view *view, const opdock_arg *tensor);
/* Where so many elements from `index` on lie, if they are adjacent; else `stage`. */
char *view_place(const struct view *view, int64_t index, int64_t count, char *stage);
/* The same, and if it is `stage` they are copied there. */
const char *view_fetch(const struct view *view, int64_t index, int64_t count, char *stage);
/* Stores what was written at `place`, which view_place gave, unless it is home already. */
void view_settle(const struct view *view, int64_t index, int64_t count, char *place);

/* ---- shared.c, mpi.c ---- */

extern const opdock_transport shared_transport, mpi_transport;
const char *mpi_available(const opdock_job *job);

#endif
