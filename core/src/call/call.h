/* Running a call: choosing a candidate from its route, giving it scratch, and falling back. */
#ifndef OPDOCK_CALL_H
#define OPDOCK_CALL_H

#include "comm/comm.h"

struct override {
    struct override *next;
    const struct plugin *plugin;
    uint32_t flag;
    int64_t value;
};

struct opdock_scope {
    struct arena arena;
    const struct registry *registry;
    struct override *overrides;
    const struct plugin *plugin; /* the only plugin allowed, or NULL for any */
    const char *impl;            /* an impl's `name`, compared as a pointer; NULL for any */
    const opdock_scope *any_impl, *any_plugin; /* the same flags, with fewer limits */
};

/* ---- call.c ---- */

/* Never returns NULL. An older host's shorter struct is copied to `storage`. */
const opdock_options *options_read(const opdock_options *given, opdock_options *storage);
/* Returns `flags`, or a copy in `storage` if the scope overrides any of them. */
const int64_t *scope_apply(const opdock_scope *scope, const struct plugin *plugin,
                           const int64_t *flags, int64_t *storage);
/* Validates the call and finds its route. The caller sets the call's `depth`. */
opdock_status call_prepare(struct call *call, const opdock_device *device, const opdock_op *op,
                           const opdock_value *args, uint32_t count, const opdock_options *options,
                           enum intent intent);
/* The same, for a host's plan. */
opdock_status call_prepare_plan(struct call *call, const opdock_device *device, const opdock_op *op,
                                const opdock_value *args, uint32_t count,
                                const opdock_options *options);
/* Whether the scope, or without one the config, lets the candidate run. */
bool call_allows(const struct call *call, const struct candidate *candidate);
/* Sets the job up for the candidate. Returns NULL if the candidate accepts, else its reason. */
const char *call_try_candidate(struct call *call, const struct candidate *candidate,
                               size_t *scratch);
/* Returns the first candidate that is allowed and accepts, or NULL. */
const struct candidate *call_choose(struct call *call, size_t *scratch);
/* The same for a plan, which may fall back to the host. It then needs no scratch. */
const struct candidate *call_choose_anywhere(struct call *call, size_t *scratch);
/* Does what opdock_call does, in a `struct call` that the caller provides, with its `depth`. */
opdock_status call_run(struct call *call, opdock_device *device, const opdock_op *op,
                       const opdock_value *args, uint32_t count, const opdock_options *options);

/* ---- formats.c ---- */

/* Gives a format to a packed output that has none. */
opdock_status format_choose(struct call *call);
/* Returns NULL if the implementation can read or write the call's packed arguments. */
const char *format_refusal(const struct call *call, const struct impl *impl);

/* ---- steps.c ---- */

/* Does what `accepts` does, for a candidate that has `calls`. Unless `listing` is NULL, it gets the
 * op and implementation of each of those calls. */
const char *steps_plan(struct call *call, const struct candidate *candidate, size_t *scratch,
                       opdock_text *listing);

/* ---- verdict.c ---- */

struct verdict {
    const char *name, *reason;
};

struct verdict candidate_verdict(struct call *call, const struct candidate *candidate,
                                 const struct candidate *chosen);
/* Fails with a message that gives each candidate's reason for not running the call. */
opdock_status call_fail_unrouted(struct call *call, const opdock_device *device);

/* ---- fallback.c ---- */

/* Whether the call goes to the host if nothing on the device accepts it. */
static inline bool call_falls_back(const struct call *call, const opdock_device *device) {
    return device->fallback && !call->packed && !call->route->use &&
           !(call->scope && call->scope->plugin);
}

/* The arguments of a call that falls back, as the host device gets them. */
struct host_args {
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
    opdock_options options;
};

/* Turns `call` into a plan on the host device, and chooses a candidate there. If there is none,
 * `call` is no longer usable, and the message has the reasons of both devices' candidates. */
const struct candidate *fallback_choose(struct call *call, const opdock_device *device,
                                        struct host_args *host_args, size_t *scratch);
opdock_status fallback_run(struct call *call, opdock_device *device, void *stream);

/* ---- record.c ---- */

/* Opens the file that the config's `record` names. */
opdock_status recorder_open(const struct config *config, struct recorder **opened);
void recorder_close(struct recorder *recorder);
void record_call(struct call *call, const opdock_device *device);

#endif
