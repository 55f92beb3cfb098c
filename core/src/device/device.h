/* An open device: calls into its driver, and the rules and flags that apply to it.
 * context/device_open.c creates it. */
#ifndef OPDOCK_DEVICE_H
#define OPDOCK_DEVICE_H

#include "plugin/plugin.h"

#include <stdatomic.h>

enum { PLACEHOLDERS = OPDOCK_MAX_PARAMS * (OPDOCK_MAX_DEPTH + 1) };

/* A plugin's state on one device. */
struct attachment {
    struct attachment *next;
    const struct plugin *plugin;
    void *state;
    const char *refusal; /* why the plugin declined this device, or NULL */
};

struct opdock_device {
    struct opdock_device *next;
    opdock_context *context;
    struct registry *registry;
    const struct driver *driver;
    opdock_opened opened;
    opdock_device_info info;
    struct attachment *attachments;
    opdock_device *fallback;     /* the host device, under `fallback: host` */
    const int64_t *driver_flags; /* for work that is not an op */
    uint32_t op_count;
    bool instrumented;                  /* its calls are recorded or traced */
    struct op_routes *ops;              /* indexed by an op's `index` */
    struct op_routes *_Atomic late_ops; /* those that loaded after the device had opened */
    const opdock_op **collectives;      /* the collectives among its ops, ending in NULL */
    void *counters;
    size_t counter_bytes;
    struct recorder *recorder; /* NULL unless calls are recorded */
    void *_Atomic placeholders[PLACEHOLDERS];
};

/* ---- rule_match.c ---- */

/* With a NULL `op`, only rules that ask for no op or dtype match. */
bool rule_matches(const struct rule *rule, const opdock_device *device, const opdock_op *op,
                  opdock_type type);
bool rule_matches_device(const struct rule *rule, const opdock_device *device);

/* The calls to resolve flags for. A NULL `op` means the device's work that is not an op. */
struct flag_target {
    const opdock_device *device;
    const opdock_op *op;
    opdock_type type;
    const struct profile_entry *profile_entry;
};

/* Layers the defaults, the manifest, the profile and the config. Unless it is NULL, `sources` gets
 * the setting behind each value, or NULL for a default. */
void flags_resolve(const struct plugin *plugin, struct flag_target target, int64_t *values,
                   const struct setting **sources);

/* ---- driver.c ---- */

/* Gives a small buffer whose handle stands for a fresh buffer in plans on an opaque device. Each
 * index has its own, which is allocated on first use. */
opdock_status device_placeholder(const opdock_device *device, uint32_t index, void **handle);
bool is_placeholder(const opdock_device *device, const void *handle);

static inline bool is_opaque(const opdock_device *device) {
    return device && (device->info.traits & OPDOCK_OPAQUE_BUFFERS);
}

static inline opdock_status device_enter(const opdock_device *device, intptr_t *previous) {
    const opdock_driver *driver = &device->driver->def;
    opdock_status status =
        driver->enter ? driver->enter(device->opened.state, previous) : OPDOCK_OK;
    return status == OPDOCK_OK ? status : WRAP_FAILURE(status, "%s", device->info.name);
}

static inline void device_leave(const opdock_device *device, intptr_t previous) {
    if (device->driver->def.leave)
        device->driver->def.leave(device->opened.state, previous);
}

/* Returns a job with no arguments. */
static inline opdock_job device_job(const opdock_device *device) {
    return (opdock_job){.size = sizeof(opdock_job),
                        .host = &host_services,
                        .native = device->opened.native,
                        .driver_flags = device->driver_flags};
}

#endif
