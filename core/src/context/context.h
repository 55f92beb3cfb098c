/* A context owns one of each lower layer's state, and the lock that guards them.
 *
 * Plugins, devices and routes live in its arena. They change only under the lock, and what a call
 * reads never changes once its device is open. A call writes only the counters and the recorder,
 * and a plan only the placeholders. */
#ifndef OPDOCK_CONTEXT_H
#define OPDOCK_CONTEXT_H

#include "call/call.h"

#include <sys/types.h>

struct opdock_context {
    pthread_mutex_t lock;
    _Atomic pid_t locker; /* the process that last took the lock */
    struct arena arena;
    struct log log;
    struct config config;
    struct registry registry;
    struct recorder *recorder;
    struct opdock_device *devices;
};

/* Returns the tables of the built-in ops. It is all that the engine takes from ops/. */
const opdock_plugin *opdock_builtin_entry(void);

/* ---- context.c ---- */

/* Creates a context that has the built-in ops and has read no file. Close it even on failure. */
opdock_status context_create(opdock_context **context);
/* Reads the config file, unless `path` is NULL or empty, and then $OPDOCK_FLAGS. */
opdock_status context_read_config(opdock_context *context, const char *path);
/* Fails in a forked child if another thread held the lock during the fork. */
opdock_status context_lock(opdock_context *context);

/* ---- device_open.c ---- */

opdock_status device_open(opdock_context *context, const char *name, opdock_device **device);
void device_close(opdock_device *device);

/* ---- definitions.c ---- */

/* Finds the ops that the plugin carries, and warns once about each that it disagrees with. */
opdock_status definitions_check(struct registry *registry, struct plugin *plugin);
/* Does that, and loads the ops that the plugin implements or calls on the device. */
opdock_status definitions_load(opdock_device *device, struct plugin *plugin);

/* ---- lookup.c ---- */

/* Loads the ops that the implementation calls. One that is missing only makes those calls fail. */
opdock_status load_callees(struct registry *registry, const struct impl *impl);
/* Gives the ops that loaded after a device had opened their steps and their references there. */
opdock_status route_late_ops(opdock_context *context);

/* ---- unmatched.c ---- */

/* Warns once about each setting that looks mistyped, given what has been loaded so far. */
opdock_status unmatched_warn(opdock_context *context);
/* Writes the settings that name nothing on this machine. Everything must be loaded first. */
void unmatched_list(opdock_text *json, opdock_context *context);

#endif
