/* The config and the profiles, as read from their files. They name plugins, ops and devices only
 * by text, since those may not be loaded yet. */
#ifndef OPDOCK_CONFIG_H
#define OPDOCK_CONFIG_H

#include "base/yaml_tree.h"

/* A flag's value, as text. */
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

enum { PROFILE_FORMAT = 1 };

/* One of a profile's `routes`: what `opdock tune` measured for the class of one case. */
struct profile_entry {
    struct profile *profile;
    const struct node *case_node;
    struct nodes order;
    const struct node *seconds, *wrong; /* maps keyed by implementation name, or NULL */
    struct rule flags;
};

/* The part of a profile file that was measured on one device. */
struct profile {
    struct profile *next;
    const struct node *kind, *model;
    const struct node *versions; /* a map keyed by plugin name */
    const char *path;
    struct profile_entry *entries;
    size_t count;
    bool applied, warned;
};

enum { DEFAULT_PROBE_SECONDS = 30, SHA256_DIGITS = 64 };

struct config {
    struct arena *arena;
    struct log *log;
    const char *folder;
    struct nodes paths, require, allow, deny, devices;
    const char *allow_where;
    struct nodes pinned;                          /* the keys of `sha256` */
    struct nodes *sums;                           /* the value of each */
    const struct node *fallback, *trace, *record; /* NULL if unset */
    bool environment;     /* environment variables may add plugin folders and flags */
    double probe_seconds; /* 0 if plugins are not probed */
    bool probe_always;    /* every plugin each time, and not just a vendor's once */
    struct rule *rules;
    struct profile *profiles;
};

/* ---- config.c ---- */

opdock_status config_read_file(struct config *config, const char *given);
/* Adds $OPDOCK_FLAGS as the last rule, if the config allows it. */
opdock_status config_read_environment(struct config *config);
/* Resolves a path in the config against the config's folder. */
opdock_status config_path(const struct config *config, const struct node *entry, const char **path);

/* ---- rules.c. `owner` is the name of a manifest's plugin, or NULL for other files. ---- */

/* Reads a file's `flags` and `rules`. */
opdock_status rules_read(struct arena *arena, struct log *log, const struct node *root,
                         const char *owner, struct rule **rules);
/* Reads the `flags` of a map. */
opdock_status settings_read(struct arena *arena, const struct node *parent, const char *source,
                            const char *owner, struct setting **settings);
/* Parses "a.b=1,c.d=2". */
opdock_status settings_parse(struct arena *arena, const char *text, const char *source,
                             const char *where, struct setting **settings);

/* ---- profile.c ---- */

/* Appends one profile per device in the file. OPDOCK_ERROR_UNSUPPORTED means a newer format. */
opdock_status profiles_read(struct arena *arena, const char *path, struct profile **profiles);

#endif
