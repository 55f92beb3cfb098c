/* A case made real for `check`: its inputs, the reference's outputs, and buffers on a device. */
#ifndef OPDOCK_TOOLS_SPECIMEN_H
#define OPDOCK_TOOLS_SPECIMEN_H

#include "common/ranks.h"

#include <pthread.h>

/* The case's arguments over one set of buffers. */
struct view {
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
};

/* Every buffer has guard bytes before and after it. */
struct specimen {
    const opdock_case *parsed;
    opdock_device *device;
    int32_t ranks;
    char *before[OPDOCK_MAX_PARAMS];   /* what each buffer holds when a run starts */
    char *after[OPDOCK_MAX_PARAMS];    /* and when it has ended */
    char *expected[OPDOCK_MAX_PARAMS]; /* the reference's outputs */
    void *on_device[OPDOCK_MAX_PARAMS];
    struct view reference, running, ended;
    /* In rank 0's alone. */
    uint64_t digest, verified; /* of the outputs: of the last run, and of the last that was right */
    bool out_of_memory;
    char problem[1024];
};

/* How specimens are run. Only the scope is needed. */
struct manner {
    const opdock_scope *scope;
    /* With these, it gets a workspace that is full of that byte, and has a guard after it. */
    size_t scratch_bytes;
    int scratch_byte;
    /* With this, it meets another thread there and then makes the call many times. */
    pthread_barrier_t *start;
    /* The calling threads have flush-to-zero on. */
    bool flushing;
};

/* An array with a specimen for each of the team's ranks, whose inputs follow from the case's text
 * and the seed. Its `problem` is empty unless that failed. `parsed` must outlast it. */
struct specimen *specimens_create(const struct team *team, const opdock_case *parsed,
                                  const char *spelled, uint64_t seed);
/* Gives them the communicators of a team that was formed anew. */
void specimens_enter(struct specimen *all, const struct team *team);
/* OPDOCK_ERROR_UNSUPPORTED if the scope's implementation declines them. */
opdock_status specimens_query(const struct specimen *all, const opdock_scope *scope,
                              opdock_plan *plan);
/* Runs them, and demands the right outputs and no other byte changed. NULL, or what went wrong. */
const char *specimens_try(struct specimen *all, struct team *team, struct manner manner);
void specimens_destroy(struct specimen *all);

#endif
