/* The buffers that one rank's calls are timed on. */
#ifndef OPDOCK_TOOLS_FIELD_H
#define OPDOCK_TOOLS_FIELD_H

#include "common/ranks.h"

enum { MAX_SETS = 256 }; /* of inputs to rotate through */

/* How many times shorter samples are. */
enum pace { FULL = 1, BRISK = 4, QUICK = 16 };

/* Buffers hold `sets` copies one after another. */
struct field {
    struct team *team;
    opdock_device *device;
    const opdock_device_info *info;
    opdock_case *parsed;
    int32_t ranks;
    enum pace pace;
    bool timed_bare;        /* it has buffers for the ceiling */
    uint64_t read, written; /* by all the ranks on its device */
    size_t sets;
    size_t workspace_bytes; /* in a graph, the device's own scratch would add nodes to the time */
    void *workspace;
    void *buffers[OPDOCK_MAX_PARAMS];
    uint64_t offsets[OPDOCK_MAX_PARAMS];
    void *bare[MAX_SETS];
};

/* These take an array with a field for each rank. It starts with no buffers, and is to be destroyed
 * even if that fails. */
opdock_status fields_lay(opdock_context *context, struct team *team, const char *spelled,
                         enum pace pace, struct field **fields);
/* Makes room for an implementation's scratch. OPDOCK_ERROR_UNSUPPORTED if it declines the case. */
opdock_status fields_admit(struct field *fields, const opdock_scope *scope);
opdock_status fields_fill(struct field *fields, uint64_t seed);
void fields_destroy(struct field *fields);
/* Points the case's tensors at one of the copies. */
void field_turn(const struct field *field, size_t set);

#endif
