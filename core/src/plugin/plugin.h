/* The registry of plugins and their ops: finding manifests, and loading libraries on demand.
 * A plugin's structs are copied, so that fields newer than the plugin read as zero. */
#ifndef OPDOCK_ENGINE_PLUGIN_H
#define OPDOCK_ENGINE_PLUGIN_H

#include "config/config.h"

enum plugin_state { PLUGIN_PENDING, PLUGIN_LOADED, PLUGIN_SKIPPED, PLUGIN_FAILED };

struct impl {
    struct impl *next;
    const struct plugin *plugin;
    const char *name; /* "plugin/name"; interned, so equal names are equal pointers */
    opdock_impl def;
    opdock_transport transport;
    opdock_format format;
    const char *format_name; /* "plugin/name", interned; NULL if it reads no packed weights */
    const opdock_op *own_op; /* its plugin's definition of the op, if another is in use */
};

struct driver {
    struct driver *next;
    struct plugin *plugin;
    opdock_driver def;
    int32_t count; /* number of devices; 0 until they are counted */
};

struct plugin {
    struct plugin *next;
    struct plugin *next_in_bucket;
    enum plugin_state state;
    const char *reason;
    bool denied;     /* the config rules it out */
    bool reserved;   /* it is the reference or composite, and has no files */
    bool owns_name;  /* a lookup of its name finds this plugin */
    bool has_tables; /* true once it has loaded, even if it then finds no device */

    /* From the manifest. */
    const char *path;
    uint64_t stamp; /* the manifest's file_stamp when it was read */
    const char *name, *version, *vendor, *library;
    struct nodes devices, provides, archs, cpu_features, libraries;
    struct rule *rules;

    /* The library's file, as it was checked. No other is probed or loaded. */
    uint64_t library_stamp;
    bool pinned;          /* the config gives its sha256 */
    bool checked_by_host; /* this is the probe program, which was given the two fields above */

    /* From the library. */
    opdock_plugin def;
    opdock_op *ops; /* its own, and those of other vendors that it carries */
    uint32_t op_count, checked_ops;
    struct driver *drivers;
    struct impl *impls;
    opdock_flag *flags;
    const char **flag_names; /* "plugin.flag", ending in NULL */
    uint32_t flag_count;
};

struct opdock_op {
    struct opdock_op *_Atomic next; /* a case may look an op up while another thread adds one */
    const struct registry *registry;
    const struct plugin *plugin; /* whose definition this is */
    uint32_t index;
    uint32_t output_count;
    uint8_t outputs[OPDOCK_MAX_OUTPUTS]; /* their positions among the parameters */
    uint32_t original_tensors;           /* bit i: parameter i takes a tensor, since revision 0 */
    uint32_t special_outputs;            /* bit i: output parameter i has traits, or is packed */
    uint32_t type_end;                   /* above each type that it takes, and the basic ones */
    bool collective;
    uint8_t comm;        /* the position of a collective's communicator */
    const char *lacking; /* the reason for declining a call whose step of this op cannot run */
    opdock_op_def def;
    opdock_op_info info;
    opdock_param *params;
    struct impl reference, steps;
};

enum { NAME_BUCKETS = 1024 };

struct registry {
    struct arena *arena;
    struct log *log;
    const struct config *config;
    struct plugin builtin;                 /* owns the built-in ops and every op's reference */
    struct plugin composite;               /* owns every op's steps */
    struct plugin *plugins, **plugins_end; /* in search order */
    struct plugin *named[NAME_BUCKETS];    /* hash table of the plugins that own their names */
    const char *own_folder;                /* where opdock's plugins are installed, or NULL */
    const struct plugin *tracer;
    struct opdock_op *_Atomic ops;
    uint32_t op_count;
    uint64_t serial; /* tells contexts apart, even at one address */
};

/* ---- registry.c ---- */

/* Returns the plugin that "acme", "acme.flag" or "acme/impl" belongs to, or NULL. */
struct plugin *plugin_find(const struct registry *registry, const char *name);
/* Makes this the plugin that plugin_find returns for its name. */
void plugin_claim_name(struct registry *registry, struct plugin *plugin);
bool name_is_reserved(const struct registry *registry, const char *name);
/* Returns the interned "plugin/name", or NULL. */
const char *impl_name(const struct plugin *plugin, const char *name);
const opdock_op *op_loaded(const struct registry *registry, const char *name);
void op_register(struct registry *registry, opdock_op *op);
struct suggestion suggest_op(const struct registry *registry, const char *name);

/* ---- selector.c, policy.c ---- */

/* A config's PLUGIN[/IMPLEMENTATION][@VERSION], in which each part is a shell pattern. */
struct selector {
    char plugin[256], impl[256];
    bool has_impl;
    const char *version; /* or NULL */
};

struct selector selector_parse(const char *text);
/* These match the plugin's part; that and the version; the implementation's part; and all three. */
bool selects_name(const struct selector *selector, const struct plugin *plugin);
bool selects_plugin(const struct selector *selector, const struct plugin *plugin);
bool selects_member(const struct selector *selector, const char *name);
bool selects_impl(const char *text, const struct impl *impl);
/* Returns OPDOCK_ERROR_UNSUPPORTED, with the reason, if the config rules out this manifest. */
opdock_status config_admits(const struct config *config, const struct plugin *plugin);
bool config_denies_impl(const struct config *config, const struct impl *impl);
/* Whether the config rules out all that a selector names, or the plugin of a flag or an op. */
bool config_denies(const struct registry *registry, const char *name);

/* ---- manifest.c, discovery.c ---- */

opdock_status manifest_read(struct registry *registry, struct plugin *plugin);
opdock_status plugins_discover(struct registry *registry);
/* Adds the plugin of one manifest. `path` is absolute, and lasts as long as the registry. */
opdock_status plugin_add(struct registry *registry, const char *path);
/* Reads the manifest again if it was replaced since the context opened, so that the version that
 * loads is the one that is listed and checked against `deny`. */
opdock_status plugin_refresh(struct registry *registry, struct plugin *plugin);
/* Whether the plugin was built and installed with this library. */
bool plugin_is_shipped(const struct registry *registry, const struct plugin *plugin);
/* Returns the path of a file in the folder "opdock" beside this library. */
const char *installed_path(struct arena *arena, const char *name);

/* ---- library.c, checksum.c, dlopen.c, tables.c: the steps of loading ---- */

/* Checks the machine and the library's file, and runs none of its code. */
opdock_status library_check(const struct config *config, struct plugin *plugin);
/* Fails if the file is no longer the one that was checked. */
opdock_status library_open(const struct plugin *plugin, void **handle);
opdock_status library_enter(const struct plugin *plugin, void *handle, const opdock_plugin **def);
bool checksum_is_given(const struct config *config, const struct plugin *plugin);
opdock_status checksum_verify(const struct config *config, const struct plugin *plugin,
                              int descriptor, size_t size);
/* The first loads what is at the path by then. The second loads the open file, as if from there. */
opdock_status dlopen_path(const char *path, uint64_t stamp, void **handle);
opdock_status dlopen_descriptor(const char *path, int descriptor, uint64_t stamp, void **handle);
opdock_status tables_import(struct registry *registry, struct plugin *plugin,
                            const opdock_plugin *def);

/* ---- probe.c, verdict_cache.c ---- */

/* The probe program writes these bytes to that descriptor. */
enum { PROBE_STARTED = 's', PROBE_SURVIVED = 'y', PROBE_DESCRIPTOR = 3 };
/* If the plugin is to be probed, has the probe program load it and, unless `device` is NULL, open
 * that device with `driver`. Returns OPDOCK_ERROR_PLUGIN if the program does not survive. */
opdock_status probe(struct registry *registry, const struct plugin *plugin,
                    const struct plugin *driver, const char *device, const char *model);

struct verdict_key {
    char text[17];
};

/* Hashes the facts of a probe, any of which may be NULL, with its program, limit and machine. */
struct verdict_key verdict_key(const char *program, const char *const *facts, size_t count,
                               double seconds);
/* Returns whether there is a verdict that still holds, and if so gives it as `probe` would. */
bool verdict_recall(const char *key, opdock_status *status);
/* For the probe program, once it has survived. `whole` is false if the plugin stopped early, as it
 * does without its driver, so that the rest of its code may yet crash. */
void verdict_store_pass(const char *key, bool whole);
void verdict_store_failure(const char *key, const char *message);

/* ---- carried.c. `used` is the registry's definition of an op, and `own` a plugin's copy. ---- */

/* Returns the plugin's definition of the op, or NULL. */
opdock_op *op_carried(const struct plugin *plugin, const char *name);
/* Whether calls of up to that revision have the same parameters. If not, the message says why. */
bool op_tables_agree(const opdock_op *used, const opdock_op *own, uint32_t revision);
/* Whether both take the call, and infer the same outputs. Their tables must agree. */
bool op_inferences_agree(const opdock_op *used, const opdock_op *own, const opdock_job *job);

/* ---- load.c ---- */

/* Marks the plugin skipped if `status` is UNSUPPORTED, else failed, for the thread's message. */
opdock_status plugin_set_aside(struct registry *registry, struct plugin *plugin,
                               opdock_status status);
/* A plugin that does not load is set aside, and this still succeeds. It fails if the config does
 * not agree with the loaded plugin. */
opdock_status plugin_load(struct registry *registry, struct plugin *plugin);
opdock_status plugin_require(struct registry *registry, const struct node *name);
/* Returns OPDOCK_ERROR_NOT_FOUND, with the reason, if this machine has no device of the kind. */
opdock_status driver_find(struct registry *registry, const char *kind, struct driver **driver);
/* Finds an op as the plugin that it is named after defines it, and loads that if necessary. */
opdock_status op_resolve_original(struct registry *registry, const char *name,
                                  const opdock_op **op);
/* The same, but failing that loads the vendors' plugins, to find one that carries the op. */
opdock_status op_resolve(struct registry *registry, const char *name, const opdock_op **op);

/* ---- flags.c, config_check.c ---- */

/* Converts a setting to the index of one of the plugin's flags, and a value of its type. */
opdock_status setting_value(const struct plugin *plugin, const struct setting *setting,
                            uint32_t *flag, int64_t *value);
/* Fails if the config names a flag or op that a loaded plugin lacks. */
opdock_status config_check(const struct registry *registry);

#endif
