/* A case made real for `check`: its inputs, the reference's outputs, and buffers on a device. */
#ifndef OPDOCK_TOOLS_SPECIMEN_H
#define OPDOCK_TOOLS_SPECIMEN_H

#include "team.h"

/* The case's arguments over one set of buffers. */
struct view {
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
};

/* Every buffer has guard bytes before and after it. */
struct specimen {
    const opdock_case *parsed;
    opdock_device *device;
    char *before[OPDOCK_MAX_PARAMS];   /* what each buffer holds when a run starts */
    char *after[OPDOCK_MAX_PARAMS];    /* and when it has ended */
    char *expected[OPDOCK_MAX_PARAMS]; /* the reference's outputs */
    void *on_device[OPDOCK_MAX_PARAMS];
    struct view reference, running, ended;
    char problem[512];
};

/* These take a specimen for each of the team's ranks, and return NULL or what went wrong. */
const char *specimens_create(struct specimen *all, const struct team *team,
                             const opdock_case *parsed, uint64_t seed);
/* Runs them, and demands the right outputs and no other byte changed. */
const char *specimens_try(struct specimen *all, struct team *team, const opdock_scope *scope);
void specimen_destroy(struct specimen *specimen);

#endif
