/* A device's routes: for each op, dtype and class, the implementations in order, with their flags.
 * They are built when the device opens, and never change. */
#ifndef OPDOCK_ROUTE_H
#define OPDOCK_ROUTE_H

#include "args/args.h"

/* A route's candidates are sorted by this first. A scope may select any before DENIED. */
enum eligibility { ROUTED, EXCLUDED, ON_REQUEST, DENIED, UNAVAILABLE };

struct candidate {
    const struct impl *impl;
    void *state;
    const int64_t *flags;
    enum eligibility eligibility;
    uint32_t preference; /* its position in `prefer`, or UINT32_MAX */
    uint32_t measured;   /* its position in the profile's order, or UINT32_MAX */
    int32_t priority;
    uint32_t counter;   /* its index among the route's counters; 0 counts calls that fall back */
    const char *reason; /* why it is not ROUTED */
    const char *label;  /* the name of its range, if calls are traced */
    const opdock_op **callees; /* the ops of its `calls`, each NULL if it is not loaded */
    uint32_t callee_count;
};

/* An implementation that a profile found wrong for a class, in the plugin's current version. */
struct exclusion {
    const struct exclusion *next;
    const struct profile_entry *profile_entry;
    const char *impl, *problem;
};

/* What the profiles say about one class. */
struct class_tuning {
    const struct profile_entry *profile_entry; /* the last one that fits the device, or NULL */
    const struct exclusion *exclusions;
};

struct route {
    struct candidate *candidates;
    uint32_t routed, selectable, count; /* candidates that are ROUTED, before DENIED, and in all */
    const int64_t *driver_flags;
    const struct node *use, *prefer;           /* where the config gave these, for messages */
    const struct profile_entry *profile_entry; /* or NULL */
    const struct exclusion *exclusions;
};

/* The routes of one op on one device. The arrays are indexed by route_index. */
struct op_routes {
    const struct route **routes; /* classes that are routed alike share one */
    struct class_tuning *tuned;  /* NULL if no profile mentions the op */
    /* In each copy, each class has a counter per candidate, and one for fallback. */
    _Atomic uint64_t *counters;
    size_t copy_stride;
    const opdock_op *op;
    struct op_routes *_Atomic next; /* among the device's late ops */
};

static inline struct op_routes *routes_of(const opdock_device *device, const opdock_op *op) {
    if (op->index < device->op_count)
        return &device->ops[op->index];
    struct op_routes *table = device->late_ops;
    while (table && table->op != op)
        table = table->next;
    return table;
}

static inline size_t route_count(const opdock_op *op) {
    return (size_t)op->type_end * op->def.class_count;
}

static inline size_t route_index(const struct call *call) {
    return (size_t)call->type * call->op->def.class_count + call->class_index;
}

/* ---- route.c ---- */

opdock_status routes_build(opdock_device *device);
/* Adds the routes of an op that loaded after the device had opened. Calls may run meanwhile. */
opdock_status routes_add_late(opdock_device *device, const opdock_op *op);

/* ---- profile_apply.c ---- */

/* Assigns the entries of the profiles that were measured on such a device to its classes. */
opdock_status profiles_assign(opdock_device *device);
/* Ranks the candidates by the route's profile entry, and excludes those that were found wrong. */
opdock_status profile_apply(struct registry *registry, struct route *route);
/* Returns the route's exclusion of the implementation, or NULL. */
const struct exclusion *exclusion_find(const struct route *route, const struct impl *impl);
/* Warns about the profile files that no open device has used or warned about. */
opdock_status profiles_warn_unused(struct registry *registry);

/* ---- counters.c ---- */

/* Threads use different copies of the counters, so that they seldom share a cache line. */
enum { COUNTER_COPY_BITS = 4, COUNTER_COPIES = 1 << COUNTER_COPY_BITS };

static inline size_t counter_count(const struct op_routes *table) {
    return route_count(table->op) * (table->routes[0]->count + 1);
}

opdock_status counters_create(opdock_device *device);
void counters_destroy(opdock_device *device);

#endif
