/* The buffers that one rank's calls are timed on. */
#ifndef OPDOCK_TOOLS_FIELD_H
#define OPDOCK_TOOLS_FIELD_H

#include "team.h"

enum {
    MAX_SETS = 256, /* of inputs to rotate through */
    QUICK = 16      /* times shorter samples */
};

/* Buffers hold `sets` copies one after another. */
struct field {
    struct team *team;
    opdock_device *device;
    const opdock_device_info *info;
    opdock_case *parsed;
    bool quick;
    bool timed_bare;        /* it has buffers for the ceiling */
    uint64_t read, written; /* by all the ranks on its device */
    size_t sets;
    size_t workspace_bytes; /* in a graph, the device's own scratch would add nodes to the time */
    void *workspace;
    void *buffers[OPDOCK_MAX_PARAMS];
    uint64_t offsets[OPDOCK_MAX_PARAMS];
    void *bare[MAX_SETS];
};

opdock_status field_create(struct field *field, uint64_t seed);
/* Points the case's tensors at one of the copies. */
void field_turn(const struct field *field, size_t set);
void field_destroy(struct field *field);

#endif
