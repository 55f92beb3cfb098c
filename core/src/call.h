/* A call on its way from a host's values to an implementation. It lives on the caller's stack. */
#ifndef OPDOCK_CALL_H
#define OPDOCK_CALL_H

#include "comm.h"

#include <opdock/sdk/text.h>

/* The bytes that a tensor spans, counted from its first element. */
struct extent {
    int64_t low, high;
};

/* RUNNING needs every tensor and its data. PLANNING makes up absent outputs and needs no data. */
enum intent { RUNNING, PLANNING };

struct call {
    opdock_job job;
    const opdock_op *op;
    uint32_t revision;
    opdock_type type; /* of the first tensor */
    bool empty;       /* there is nothing to run */
    bool opaque;      /* its tensors lie in `spaces`; set for `record_call` alone */
    uint32_t tensors; /* bit i: argument i is one */
    const opdock_scope *scope;
    const struct route *route;
    uint32_t class_index;
    size_t first_tally;
    opdock_comm *comm;     /* NULL unless it has a real one */
    opdock_group stand_in; /* for a collective that has none */
    opdock_arg args[OPDOCK_MAX_PARAMS];
    struct extent extents[OPDOCK_MAX_PARAMS];
    const void *spaces[OPDOCK_MAX_PARAMS]; /* of opaque buffers */
    opdock_shape outputs[OPDOCK_MAX_OUTPUTS];
    opdock_tensor fresh[OPDOCK_MAX_PARAMS]; /* in a plan, those that were absent or had no data */
    int64_t flags[OPDOCK_MAX_FLAGS], driver_flags[OPDOCK_MAX_FLAGS]; /* under a scope */
    int64_t strides[OPDOCK_MAX_PARAMS][OPDOCK_MAX_RANK];             /* for tensors with none */
};

/* ---- validate.c ---- */

/* With a NULL `device`, tensors may say that they are anywhere. */
opdock_status call_validate(struct call *call, const opdock_device *device, const opdock_op *op,
                            const opdock_value *args, uint32_t count, enum intent intent);

/* ---- overlap.c ---- */

enum overlap { DISJOINT, OVERLAPPING, UNPROVEN };

enum overlap overlap_within(const opdock_arg *tensor);
/* `distance` is in bytes, from the lowest of `a` to the highest of `b`. */
enum overlap overlap_between(const opdock_arg *a, const opdock_arg *b, int64_t distance);
/* Whether both, starting at one address, visit the same elements in the same order. */
bool same_view(const opdock_arg *a, const opdock_arg *b);

/* ---- call.c ---- */

/* Never NULL; an older host's struct is copied to `spare`. */
const opdock_options *options_read(const opdock_options *given, opdock_options *spare);
/* `flags` with the scope's overrides, which if there are any are written to `spare`. */
const int64_t *scope_apply(const opdock_scope *scope, const struct plugin *plugin,
                           const int64_t *flags, int64_t *spare);
/* Sets the class of a valid call. */
opdock_status call_classify(struct call *call);
static inline size_t route_index(const struct call *call) {
    return (size_t)call->type * call->op->def.class_count + call->class_index;
}
/* Validates, and finds the route. */
opdock_status call_prepare(struct call *call, const opdock_device *device, const opdock_op *op,
                           const opdock_value *args, uint32_t count, const opdock_options *options,
                           enum intent intent);
/* Whether the scope, or without one the config, lets the candidate run. */
bool call_allows(const struct call *call, const struct candidate *candidate);
/* Makes the job the candidate's, and asks it: NULL if it accepts, else why not. */
const char *call_offer(struct call *call, const struct candidate *candidate, size_t *scratch);
/* The first that is allowed and accepts, or NULL. */
const struct candidate *call_choose(struct call *call, size_t *scratch);
/* opdock_call, in a `struct call` of the caller's. */
opdock_status call_run(struct call *call, opdock_device *device, const opdock_op *op,
                       const opdock_value *args, uint32_t count, const opdock_options *options);

/* ---- fallback.c ---- */

/* Whether a call that nothing on the device takes is to go to the host. */
static inline bool call_falls_back(const struct call *call, const opdock_device *device) {
    return device->fallback && !call->route->use && !(call->scope && call->scope->plugin);
}

/* The call as the host gets it. */
struct detour {
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
    opdock_options options;
};

/* Makes `call` the host's, as for planning, and chooses there. If that gives NULL too, `call` is of
 * no further use, and the message says what each candidate on both devices lacked. */
const struct candidate *fallback_choose(struct call *call, const opdock_device *device,
                                        struct detour *detour, size_t *scratch);
opdock_status fallback_run(struct call *call, opdock_device *device, void *stream);

/* ---- spell.c, record.c ---- */

/* Writes a call as a case, with its op's name. */
void call_spell(opdock_text *text, const struct call *call);
/* The same for calls that are spelled alike, but for numbers that are data. */
uint64_t call_signature(const struct call *call);
void record_call(struct call *call, const opdock_device *device);

/* ---- explain.c ---- */

/* Says what each candidate lacked. */
opdock_status call_fail_unrouted(struct call *call, const opdock_device *device);

/* ---- case.c ---- */

/* Parses the arguments of a case; on success `call` holds them, validated. */
opdock_status case_parse(const opdock_op *op, const char *text, struct call *call,
                         opdock_case **parsed);
/* The typical case of a class, without its op's name. */
struct typical {
    char text[256];
};
struct typical case_typical(const opdock_op *op, uint32_t class_index, opdock_type type);

#endif
