/* The engine's records, in the order in which they come to be: settings, plugins, devices, routes.
 *
 * All live in the context's arena. They change only under the context's lock, and what a call
 * reads never changes once its device is open. A call writes only tallies and the recorder, and a
 * plan only placeholders. */
#ifndef OPDOCK_ENGINE_H
#define OPDOCK_ENGINE_H

#include "document.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/types.h>

/* ---- Settings ---- */

/* A flag's value as text, for it may be read before its plugin is loaded. */
struct setting {
    struct setting *next;
    const char *name; /* "plugin.flag" */
    const char *text;
    const char *source; /* "manifest", "profile", "config", "environment" or "scope" */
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

/* What `opdock tune` found for the class of one case. */
struct finding {
    struct profile *profile;
    const struct node *spelled;
    struct nodes order;
    const struct node *seconds, *wrong; /* maps from implementations' names, or NULL */
    struct rule flags;
};

/* An implementation that a finding bars from its class, as its plugin has not changed since. */
struct bar {
    const struct bar *next;
    const struct finding *finding;
    const char *impl, *problem;
};

/* What the profiles say of one class. */
struct tuned {
    const struct finding *finding; /* the last that fits the device, or NULL */
    const struct bar *bars;
};

/* The part of a profile's file that was made on one device. */
struct profile {
    struct profile *next;
    const struct node *kind, *model;
    const struct node *versions; /* a map from plugins' names */
    const char *path;
    struct finding *findings;
    size_t count;
    bool applied, warned;
};

struct config {
    const char *folder;
    struct nodes paths, require, deny, devices;
    const struct node *fallback, *trace; /* NULL for none */
    bool environment;                    /* it may add plugin folders and flags */
    double probe_seconds;                /* 0 if plugins are not probed */
    struct rule *rules;
    struct profile *profiles;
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
    struct plugin *next_in_bucket;
    enum plugin_state state;
    const char *reason;
    bool denied;
    bool holds_name; /* it is the one that its name means */
    bool has_tables; /* true from the time it loads, even if it then finds no device */

    const char *path; /* of the manifest; what follows is from there */
    uint64_t stamp;   /* of that file, when it was read */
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
    uint32_t measured;   /* its place in the profile's order, or UINT32_MAX */
    int32_t priority;
    uint32_t tally;     /* which of its route's counts it; 0 is for calls that fall back */
    const char *reason; /* for its standing */
    const char *label;  /* of its range, if calls are traced */
};

struct route {
    struct candidate *candidates;
    uint32_t routed, nameable, count;
    const int64_t *driver_flags;
    const struct node *use, *prefer; /* where the config gave these, for messages */
    const struct finding *finding;   /* or NULL */
    const struct bar *bars;
};

/* Its arrays are indexed by type * class_count + class. */
struct op_routes {
    const struct route **routes; /* classes that are routed alike share one */
    struct tuned *tuned;         /* NULL if no profile speaks of the op */
    size_t first_tally;          /* each class has one for each candidate, and one for none */
};

/* Threads count in different copies of the tallies, so that they seldom share a cache line. */
enum { TALLY_BITS = 4, TALLY_COPIES = 1 << TALLY_BITS };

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
    bool watched;                  /* its calls are recorded or traced */
    struct op_routes *ops;         /* by an op's index */
    const opdock_op **collectives; /* those among its ops, ending in NULL */
    size_t tally_count;            /* in each copy */
    _Atomic uint64_t *tallies;
    void *_Atomic placeholders[OPDOCK_MAX_PARAMS];
};

struct warning {
    struct warning *next;
    const char *text;
};

enum log_level { LOG_NONE, LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG };

enum { NAME_BUCKETS = 1024 };

struct opdock_context {
    pthread_mutex_t lock;
    _Atomic pid_t locker; /* the process that took it last */
    struct arena arena;
    enum log_level log_level;
    struct warning *warnings, **warnings_end;
    struct config config;
    struct plugin builtin;                 /* owns the built-in ops and every op's reference */
    struct plugin *plugins, **plugins_end; /* in search order */
    struct plugin *named[NAME_BUCKETS];    /* those that hold their names, by a hash of it */
    const struct plugin *tracer;
    struct recorder *recorder;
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

/* One that has the built-in ops, and has read no file. Close it even if this fails. */
opdock_status context_create(opdock_context **context);
/* Fails in a child of a fork that another thread held the lock through. */
opdock_status context_lock(opdock_context *context);
void log_line(const opdock_context *context, enum log_level level, const char *format, ...)
    PRINTF(3);
/* Turns the thread's message into a warning. */
opdock_status warn(opdock_context *context);

/* ---- rules.c ---- */

/* Reads a file's `flags` and `rules`. `owner` is a manifest's plugin, or NULL for the config. */
opdock_status rules_read(opdock_context *context, const struct node *root,
                         const struct plugin *owner, struct rule **rules);
/* Reads the `flags` of a map. */
opdock_status settings_read(struct arena *arena, const struct node *parent, const char *source,
                            const struct plugin *owner, struct setting **settings);
/* Reads "a.b=1,c.d=2". */
opdock_status settings_parse(struct arena *arena, const char *text, const char *source,
                             const char *where, struct setting **settings);
/* With a NULL `op`, only rules that ask for no op or dtype match. */
bool rule_matches(const struct rule *rule, const opdock_device *device, const opdock_op *op,
                  opdock_type type);
bool rule_matches_device(const struct rule *rule, const opdock_device *device);

/* ---- config.c ---- */

opdock_status config_read(opdock_context *context, const char *path);
/* A path in the config, which is relative to its folder. */
opdock_status config_path(opdock_context *context, const struct node *entry, const char **path);
/* Fails if the config names a flag or op that a loaded plugin lacks. */
opdock_status config_check(const opdock_context *context);
/* Whether a plugin, flag or implementation is out of reach because of `deny`. */
bool config_denies(const opdock_context *context, const char *name);

/* ---- unmatched.c ---- */

/* Warns, once each, of the settings that look mistyped by what has been loaded so far. */
opdock_status unmatched_warn(opdock_context *context);

/* ---- profile.c, tuning.c ---- */

/* Appends the file's parts. OPDOCK_ERROR_UNSUPPORTED if it is of a newer format. */
opdock_status profiles_read(struct arena *arena, const char *path, struct profile **profiles);
/* Sorts the findings of the profiles that were made on such a device into its classes. */
opdock_status findings_place(opdock_device *device);
/* Gives the candidates their places in the route's finding, and excludes the barred ones. */
opdock_status finding_apply(opdock_context *context, struct route *route);
/* The route's bar on the implementation, or NULL. */
const struct bar *bar_on(const struct route *route, const struct impl *impl);
/* Warns of those that no open device has met. */
opdock_status profiles_warn_unmet(opdock_context *context);

/* ---- manifest.c, discovery.c, library.c, probe.c, tables.c, plugin.c ---- */

opdock_status manifest_read(opdock_context *context, struct plugin *plugin);
opdock_status plugins_discover(opdock_context *context);
/* `path` is absolute, and lasts as long as the context. */
opdock_status plugin_add(opdock_context *context, const char *path);
/* Reads the manifest again if it was replaced since the context opened, so that what is listed and
 * denied is what loads. */
opdock_status plugin_refresh(opdock_context *context, struct plugin *plugin);
/* The path of something in the folder "opdock" beside this library. */
const char *installed_path(struct arena *arena, const char *name);
/* The helper program writes a byte there when it has come through. */
enum { PROBE_DESCRIPTOR = 3 };
/* If the config asks for it, has the helper program load the plugin, and unless `device` is NULL
 * open that with `driver`. OPDOCK_ERROR_PLUGIN if the helper does not come through. */
opdock_status probe(opdock_context *context, const struct plugin *plugin,
                    const struct plugin *driver, const char *device);
/* Refuses what is no regular file, or could be written by anyone. */
opdock_status file_check(const char *path, struct stat *file);
/* A hash that changes when the file is replaced or written. */
uint64_t file_stamp(const struct stat *file);
/* Whether the path has ceased to name the file of that stamp, as it was. */
bool file_has_changed(const char *path, uint64_t stamp);
opdock_status library_open(const struct plugin *plugin, const opdock_plugin **def);
opdock_status tables_adopt(opdock_context *context, struct plugin *plugin,
                           const opdock_plugin *def);
/* The plugin that "acme", "acme.flag" or "acme/impl" belongs to, or NULL. */
struct plugin *plugin_find(const opdock_context *context, const char *name);
/* Makes it the one that its name means. */
void plugin_hold_name(opdock_context *context, struct plugin *plugin);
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
/* The calls that flags are layered for. With no `op`, it is the device's other work. */
struct calls {
    const opdock_device *device;
    const opdock_op *op;
    opdock_type type;
    const struct finding *finding;
};

/* `sources` may be NULL; a default has a NULL source. */
void flags_resolve(const struct plugin *plugin, struct calls calls, int64_t *values,
                   const struct setting **sources);

/* ---- record.c ---- */

opdock_status recorder_open(opdock_context *context, const struct node *entry);
void recorder_close(struct recorder *recorder);

/* ---- device.c, route.c, tally.c ---- */

opdock_status device_open(opdock_context *context, const char *name, opdock_device **device);
void device_close(opdock_device *device);
/* A small buffer whose handle stands for a fresh one in plans on an opaque device. It is allocated
 * when first asked for, and differs for each index. */
opdock_status device_placeholder(const opdock_device *device, uint32_t index, void **handle);
opdock_status routes_build(opdock_device *device);
opdock_status tallies_create(opdock_device *device);
void tallies_destroy(opdock_device *device);

static inline size_t route_count(const opdock_op *op) {
    return (size_t)OPDOCK_TYPE_COUNT * op->def.class_count;
}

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
