/* The engine's records, in the order in which they come to be: settings, plugins, devices, routes.
 *
 * All live in the context's arena. They change only under the context's lock, and what a call
 * reads never changes once its device is open. */
#ifndef OPDOCK_ENGINE_H
#define OPDOCK_ENGINE_H

#include "document.h"

#include <pthread.h>

/* ---- Settings ---- */

/* A flag's value as text, for it may be read before its plugin is loaded. */
struct setting {
    struct setting *next;
    const char *name; /* "plugin.flag" */
    const char *text;
    const char *source; /* "manifest", "config", "environment" or "scope" */
    const char *where;
};

/* A file's top-level `flags`, and OPDOCK_FLAGS, are rules that match every call. */
struct rule {
    struct rule *next;
    struct nodes ops, devices, dtypes, models;
    const struct node *use;
    struct nodes prefer;
    struct setting *settings;
};

struct config {
    const char *folder;
    struct nodes paths, require, deny, devices;
    const struct node *fallback; /* NULL for none */
    struct rule *rules;
};

/* ---- Plugins. Their structs are copied, so that fields which they predate read as zero. ---- */

enum plugin_state { PLUGIN_PENDING, PLUGIN_LOADED, PLUGIN_SKIPPED, PLUGIN_FAILED };

struct impl {
    struct impl *next;
    const struct plugin *plugin;
    const char *name; /* "plugin/name"; one pointer for all of a plugin's that share it */
    opdock_impl def;
    opdock_transport transport;
};

struct driver {
    struct driver *next;
    struct plugin *plugin;
    opdock_driver def;
    int32_t count; /* of devices; 0 until asked */
};

struct plugin {
    struct plugin *next;
    enum plugin_state state;
    const char *reason;
    bool denied;
    bool holds_name; /* it is the one that its name means */
    bool has_tables; /* true from the time it loads, even if it then finds no device */

    const char *path; /* of the manifest; what follows is from there */
    const char *name, *version, *vendor, *library;
    struct nodes devices, provides, archs, cpu_features, libraries;
    struct rule *rules;

    opdock_plugin def;
    struct driver *drivers;
    struct impl *impls;
    opdock_flag *flags;
    const char **flag_names; /* "plugin.flag", ending in NULL */
    uint32_t flag_count;
};

struct opdock_op {
    struct opdock_op *next;
    const opdock_context *context;
    uint32_t index;
    uint32_t output_count;
    uint8_t outputs[OPDOCK_MAX_OUTPUTS]; /* their positions among the parameters */
    uint32_t first_tensors;              /* bit i: parameter i has always taken a tensor */
    bool collective;
    uint8_t comm; /* of a collective: its communicator's position */
    opdock_op_def def;
    opdock_op_info info;
    opdock_param *params;
    struct impl reference;
};

/* ---- Devices and routes ---- */

struct attachment {
    struct attachment *next;
    const struct plugin *plugin;
    void *state;
    const char *refusal; /* why the plugin declined this device, or NULL */
};

/* A route's candidates are sorted by this first. A scope may name any before DENIED. */
enum standing { ROUTED, EXCLUDED, ON_REQUEST, DENIED, UNAVAILABLE };

struct candidate {
    const struct impl *impl;
    void *state;
    const int64_t *flags;
    enum standing standing;
    uint32_t preference; /* its place in `prefer`, or UINT32_MAX */
    int32_t priority;
    const char *reason; /* for its standing */
};

struct route {
    struct candidate *candidates;
    uint32_t routed, nameable, count;
    const int64_t *driver_flags;
    const struct node *use, *prefer; /* where the config gave these, for messages */
};

struct opdock_device {
    struct opdock_device *next;
    opdock_context *context;
    const struct driver *driver;
    opdock_opened opened;
    opdock_device_info info;
    struct attachment *attachments;
    opdock_device *fallback;     /* the host, if the config sends there what nothing here takes */
    const int64_t *driver_flags; /* for work that is no op */
    uint32_t op_count;
    struct route **routes;         /* [op][type * class_count + class] */
    const opdock_op **collectives; /* those among its ops, ending in NULL */
};

struct warning {
    struct warning *next;
    const char *text;
};

enum log_level { LOG_NONE, LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG };

struct opdock_context {
    pthread_mutex_t lock;
    struct arena arena;
    enum log_level log_level;
    struct warning *warnings;
    struct config config;
    struct plugin builtin;  /* owns the built-in ops and every op's reference */
    struct plugin *plugins; /* in search order */
    struct opdock_op *ops;
    uint32_t op_count;
    struct opdock_device *devices;
};

struct override {
    struct override *next;
    const struct plugin *plugin;
    uint32_t flag;
    int64_t value;
};

struct opdock_scope {
    struct arena arena;
    const opdock_context *context;
    struct override *overrides;
    const struct plugin *plugin; /* the only one allowed, or NULL */
    const char *impl;            /* an impl's `name`, compared as a pointer; NULL for any */
};

/* Adds `item` at the end of a list that is linked through `next`. */
#define APPEND(head, item)                                                                         \
    do {                                                                                           \
        __typeof__(head) *tail = &(head);                                                          \
        while (*tail)                                                                              \
            tail = &(*tail)->next;                                                                 \
        *tail = (item);                                                                            \
    } while (0)

/* ---- context.c ---- */

void log_line(const opdock_context *context, enum log_level level, const char *format, ...)
    PRINTF(3);
/* Turns the thread's message into a warning. */
opdock_status warn(opdock_context *context);

/* ---- rules.c ---- */

/* Reads a file's `flags` and `rules`. `owner` is a manifest's plugin, or NULL for the config. */
opdock_status rules_read(opdock_context *context, const struct node *root,
                         const struct plugin *owner, struct rule **rules);
/* Reads "a.b=1,c.d=2". */
opdock_status settings_parse(struct arena *arena, const char *text, const char *source,
                             const char *where, struct setting **settings);
/* With a NULL `op`, only rules that ask for no op or dtype match. */
bool rule_matches(const struct rule *rule, const opdock_device *device, const opdock_op *op,
                  opdock_type type);
bool rule_matches_device(const struct rule *rule, const opdock_device *device);

/* ---- config.c ---- */

opdock_status config_read(opdock_context *context, const char *path);
/* Fails if the config names a flag or op that a loaded plugin lacks. */
opdock_status config_check(const opdock_context *context);
/* Whether a plugin, flag or implementation is out of reach because of `deny`. */
bool config_denies(const opdock_context *context, const char *name);

/* ---- manifest.c, discovery.c, library.c, tables.c, plugin.c ---- */

opdock_status manifest_read(opdock_context *context, struct plugin *plugin);
opdock_status plugins_discover(opdock_context *context);
/* Refuses what is no regular file, or could be written by anyone. */
opdock_status file_check(const char *path);
opdock_status library_open(const struct plugin *plugin, const opdock_plugin **def);
opdock_status tables_adopt(opdock_context *context, struct plugin *plugin,
                           const opdock_plugin *def);
/* The plugin that "acme", "acme.flag" or "acme/impl" belongs to, or NULL. */
struct plugin *plugin_find(const opdock_context *context, const char *name);
/* Takes the thread's message as the reason: skipped if `status` is UNSUPPORTED, else failed. */
opdock_status plugin_set_aside(opdock_context *context, struct plugin *plugin,
                               opdock_status status);
/* A plugin that does not load is set aside, which is no failure; a config that it belies is. */
opdock_status plugin_load(opdock_context *context, struct plugin *plugin);
opdock_status plugin_require(opdock_context *context, const struct node *name);
/* OPDOCK_ERROR_NOT_FOUND, with the reason, unless the kind has a device here. */
opdock_status driver_find(opdock_context *context, const char *kind, struct driver **driver);
/* The interned "plugin/name", or NULL. */
const char *impl_name(const struct plugin *plugin, const char *name);
/* Defined by the built-in ops. */
const opdock_plugin *opdock_builtin_entry(void);

/* ---- op.c ---- */

const opdock_op *op_loaded(const opdock_context *context, const char *name);
struct hint op_hint(const opdock_context *context, const char *name);
/* Loads the op's plugin if need be. */
opdock_status op_resolve(opdock_context *context, const char *name, const opdock_op **op);

/* ---- flags.c ---- */

opdock_status setting_value(const struct plugin *plugin, const struct setting *setting,
                            uint32_t *flag, int64_t *value);
/* Layers the plugin's flags for such a call. `sources` may be NULL; a default has a NULL source. */
void flags_resolve(const struct plugin *plugin, const opdock_device *device, const opdock_op *op,
                   opdock_type type, int64_t *values, const struct setting **sources);

/* ---- device.c, route.c ---- */

opdock_status device_open(opdock_context *context, const char *name, opdock_device **device);
void device_close(opdock_device *device);
opdock_status routes_build(opdock_device *device);

static inline bool is_opaque(const opdock_device *device) {
    return device && (device->info.traits & OPDOCK_OPAQUE_BUFFERS);
}

static inline opdock_status device_enter(const opdock_device *device, intptr_t *previous) {
    const opdock_driver *driver = &device->driver->def;
    opdock_status status =
        driver->enter ? driver->enter(device->opened.state, previous) : OPDOCK_OK;
    return status == OPDOCK_OK ? status : BLAME(status, "%s", device->info.name);
}

static inline void device_leave(const opdock_device *device, intptr_t previous) {
    if (device->driver->def.leave)
        device->driver->def.leave(device->opened.state, previous);
}

/* A job with no arguments. */
static inline opdock_job device_job(const opdock_device *device) {
    return (opdock_job){.size = sizeof(opdock_job),
                        .host = &host_services,
                        .native = device->opened.native,
                        .driver_flags = device->driver_flags};
}

#endif
