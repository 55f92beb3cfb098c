/* The registry of plugins and their ops: finding manifests, and loading libraries on demand.
 * A plugin's structs are copied, so that fields newer than the plugin read as zero. */
#ifndef OPDOCK_ENGINE_PLUGIN_H
#define OPDOCK_ENGINE_PLUGIN_H

#include "config/config.h"

#include <sys/stat.h>

enum plugin_state { PLUGIN_PENDING, PLUGIN_LOADED, PLUGIN_SKIPPED, PLUGIN_FAILED };

struct impl {
    struct impl *next;
    const struct plugin *plugin;
    const char *name; /* "plugin/name"; interned, so equal names are equal pointers */
    opdock_impl def;
    opdock_transport transport;
    opdock_format format;
    const char *format_name; /* "plugin/name", interned; NULL if it reads no packed weights */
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
    bool denied;
    bool owns_name;  /* a lookup of its name finds this plugin */
    bool has_tables; /* true once it has loaded, even if it then finds no device */

    /* From the manifest. */
    const char *path;
    uint64_t stamp; /* the manifest's file_stamp when it was read */
    const char *name, *version, *vendor, *library;
    struct nodes devices, provides, archs, cpu_features, libraries;
    struct rule *rules;

    /* From the library. */
    opdock_plugin def;
    struct driver *drivers;
    struct impl *impls;
    opdock_flag *flags;
    const char **flag_names; /* "plugin.flag", ending in NULL */
    uint32_t flag_count;
};

struct opdock_op {
    struct opdock_op *_Atomic next; /* a case may look an op up while another thread adds one */
    const struct registry *registry;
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
/* Returns the interned "plugin/name", or NULL. */
const char *impl_name(const struct plugin *plugin, const char *name);
const opdock_op *op_loaded(const struct registry *registry, const char *name);
struct suggestion suggest_op(const struct registry *registry, const char *name);

/* ---- file.c ---- */

/* Both refuse a file that is not regular, or is world-writable. file_check fills in `file`. */
opdock_status file_check(const char *path, struct stat *file);
opdock_status file_check_mode(const char *path, const struct stat *file);
/* Returns a hash that changes when the file is replaced or written. */
uint64_t file_stamp(const struct stat *file);
bool file_has_changed(const char *path, uint64_t stamp);

/* ---- manifest.c, discovery.c ---- */

opdock_status manifest_read(struct registry *registry, struct plugin *plugin);
opdock_status plugins_discover(struct registry *registry);
/* Adds the plugin of one manifest. `path` is absolute, and lasts as long as the registry. */
opdock_status plugin_add(struct registry *registry, const char *path);
/* Reads the manifest again if it was replaced since the context opened, so that the version that
 * loads is the one that is listed and checked against `deny`. */
opdock_status plugin_refresh(struct registry *registry, struct plugin *plugin);
/* Returns the path of a file in the folder "opdock" beside this library. */
const char *installed_path(struct arena *arena, const char *name);

/* ---- probe.c, library.c, tables.c: the steps of loading ---- */

/* The probe program writes a byte to this descriptor if it survives. */
enum { PROBE_DESCRIPTOR = 3 };
/* If the config asks for it, has the probe program load the plugin and, unless `device` is NULL,
 * open that device with `driver`. Returns OPDOCK_ERROR_PLUGIN if the program does not survive. */
opdock_status probe(struct registry *registry, const struct plugin *plugin,
                    const struct plugin *driver, const char *device);
opdock_status library_open(const struct plugin *plugin, const opdock_plugin **def);
opdock_status tables_import(struct registry *registry, struct plugin *plugin,
                            const opdock_plugin *def);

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
/* Finds an op, and loads its plugin if necessary. */
opdock_status op_resolve(struct registry *registry, const char *name, const opdock_op **op);

/* ---- flags.c, config_check.c ---- */

/* Converts a setting to the index of one of the plugin's flags, and a value of its type. */
opdock_status setting_value(const struct plugin *plugin, const struct setting *setting,
                            uint32_t *flag, int64_t *value);
/* Fails if the config names a flag or op that a loaded plugin lacks. */
opdock_status config_check(const struct registry *registry);
/* Whether the config's `deny` rules out a plugin, flag or implementation. */
bool config_denies(const struct registry *registry, const char *name);

#endif
