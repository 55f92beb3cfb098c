/* Applies profiles to a device's routes, and warns of those that do not fit it. */
#include "route/route.h"

#include <stdio.h>
#include <string.h>

static bool is_of_kind(const struct profile *profile, const opdock_device *device) {
    return strcmp(profile->kind->text, device->info.kind) == 0;
}

/* Returns the plugin that `name` belongs to, if the profile was made with another version of it. A
 * plugin that is not loaded, as after a rollback, does not invalidate the others' measurements. */
static const struct plugin *changed_plugin(const struct registry *registry,
                                           const struct profile *profile, const char *name) {
    const struct plugin *plugin = plugin_find(registry, name);
    if (!plugin || plugin->state != PLUGIN_LOADED)
        return NULL;
    const char *version = node_text_of(profile->versions, plugin->name);
    return version && strcmp(plugin->version, version) != 0 ? plugin : NULL;
}

static bool is_of_model(const struct profile *profile, const opdock_device *device) {
    return strcmp(profile->model->text, device->info.model) == 0;
}

/* Whether the profile fits the device. If not, the thread's message says why. */
static bool fits(const struct profile *profile, const opdock_device *device) {
    if (!is_of_model(profile, device))
        return FAIL(false, "it was made on \"%s\", and this is \"%s\"", profile->model->text,
                    device->info.model);
    for (size_t i = 0; profile->versions && i < profile->versions->count; i += 2) {
        const struct plugin *plugin =
            changed_plugin(device->registry, profile, profile->versions->items[i]->text);
        if (plugin)
            return FAIL(false, "it was made with %s %s, and this is %s", plugin->name,
                        profile->versions->items[i + 1]->text, plugin->version);
    }
    return true;
}

static opdock_status add_exclusions(struct registry *registry, const struct profile_entry *entry,
                                    bool fitting, struct class_tuning *tuned) {
    for (size_t i = 0; entry->wrong && i < entry->wrong->count; i += 2) {
        const struct node *const *pair = &entry->wrong->items[i];
        /* An op's steps change with any plugin that they may call. */
        if (belongs_to(pair[0]->text, registry->composite.name)
                ? !fitting
                : changed_plugin(registry, entry->profile, pair[0]->text) != NULL)
            continue;
        struct exclusion *exclusion = arena_array(registry->arena, 1, sizeof *exclusion);
        if (!exclusion)
            return OPDOCK_ERROR_MEMORY;
        *exclusion = (struct exclusion){tuned->exclusions, entry, pair[0]->text, pair[1]->text};
        tuned->exclusions = exclusion;
    }
    return OPDOCK_OK;
}

static opdock_status check_flags(struct registry *registry, const struct profile_entry *entry) {
    EACH (const struct setting, setting, entry->flags.settings) {
        const struct plugin *plugin = plugin_find(registry, setting->name);
        uint32_t flag = 0;
        int64_t value = 0;
        if (plugin && plugin->has_tables &&
            setting_value(plugin, setting, &flag, &value) != OPDOCK_OK)
            TRY(warn(registry->log));
    }
    return OPDOCK_OK;
}

/* A later entry replaces the order and flags of an earlier one of its class, but keeps its
 * exclusions. An entry that does not fit the device adds only its exclusions. */
static opdock_status assign_entry(opdock_device *device, const struct profile_entry *entry,
                                  bool fitting) {
    struct registry *registry = device->registry;
    const char *text = entry->case_node->text + strspn(entry->case_node->text, " \t");
    const int length = (int)strcspn(text, " \t");
    char name[256];
    snprintf(name, sizeof name, "%.*s", length, text);
    const opdock_op *op = op_loaded(registry, name);
    if (!op && strchr(name, '.')) /* the op's plugin is absent */
        return OPDOCK_OK;
    struct call call;
    opdock_case *parsed = NULL;
    opdock_status status =
        op ? case_parse(op, text + length, &call, &parsed)
           : FAIL((opdock_status)OPDOCK_ERROR_NOT_FOUND, "unknown op \"%s\"", name);
    if (status == OPDOCK_OK)
        status = call_classify(&call);
    opdock_case_free(parsed);
    if (status == OPDOCK_ERROR_MEMORY)
        return status;
    if (status != OPDOCK_OK) {
        set_message("%s: this route is set aside: %s", entry->case_node->where,
                    opdock_last_error());
        return warn(registry->log);
    }
    struct op_routes *table = &device->ops[op->index];
    if (!table->tuned)
        table->tuned = arena_array(registry->arena, route_count(op), sizeof *table->tuned);
    if (!table->tuned)
        return OPDOCK_ERROR_MEMORY;
    struct class_tuning *tuned = &table->tuned[route_index(&call)];
    TRY(add_exclusions(registry, entry, fitting, tuned));
    if (!fitting)
        return OPDOCK_OK;
    tuned->profile_entry = entry;
    return check_flags(registry, entry);
}

/* Assigns the profiles of one file. Warns about one that does not fit only if none fits. */
static opdock_status assign_file(opdock_device *device, struct profile *first,
                                 const struct profile *end) {
    struct profile *unfit = NULL;
    bool any = false;
    for (struct profile *profile = first; profile != end; profile = profile->next) {
        if (!is_of_kind(profile, device))
            continue;
        const bool fitting = fits(profile, device);
        if (fitting)
            any = profile->applied = true;
        else
            unfit = profile;
        for (size_t i = 0; i < profile->count && is_of_model(profile, device); i++)
            if (fitting || profile->entries[i].wrong)
                TRY(assign_entry(device, &profile->entries[i], fitting));
    }
    if (any || !unfit || fits(unfit, device))
        return OPDOCK_OK;
    unfit->warned = true;
    set_message("%s: this profile is set aside for %s: %s", unfit->kind->where, device->info.name,
                opdock_last_error());
    return warn(device->registry->log);
}

static struct profile *next_file(struct profile *profile) {
    const char *path = profile->path;
    while (profile && profile->path == path)
        profile = profile->next;
    return profile;
}

opdock_status profiles_assign(opdock_device *device) {
    for (struct profile *file = device->registry->config->profiles; file; file = next_file(file))
        TRY(assign_file(device, file, next_file(file)));
    return OPDOCK_OK;
}

opdock_status profiles_warn_unused(struct registry *registry) {
    for (struct profile *file = registry->config->profiles; file; file = next_file(file)) {
        const struct profile *end = next_file(file);
        bool reported = false;
        for (const struct profile *profile = file; profile != end; profile = profile->next)
            reported |= profile->applied || profile->warned;
        if (reported)
            continue;
        file->warned = true;
        set_message("%s: this profile is set aside: it was made on %s, and there is none here",
                    file->kind->where, file->kind->text);
        TRY(warn(registry->log));
    }
    return OPDOCK_OK;
}

const struct exclusion *exclusion_find(const struct route *route, const struct impl *impl) {
    EACH (const struct exclusion, exclusion, route->exclusions)
        if (strcmp(exclusion->impl, impl->name) == 0)
            return exclusion;
    return NULL;
}

static opdock_status set_measured_rank(struct registry *registry, const struct profile_entry *entry,
                                       struct candidate *candidate) {
    struct profile *profile = entry->profile;
    const struct plugin *plugin = candidate->impl->plugin;
    for (size_t i = entry->order.count; i-- > 0;)
        if (strcmp(entry->order.items[i]->text, candidate->impl->name) == 0)
            candidate->measured = (uint32_t)i;
    if (candidate->measured != UINT32_MAX || plugin == &registry->builtin ||
        plugin == &registry->composite || profile->warned ||
        node_text_of(profile->versions, plugin->name))
        return OPDOCK_OK;
    profile->warned = true;
    set_message("%s: this profile was made without %s, which so ranks last; tune again",
                profile->kind->where, plugin->name);
    return warn(registry->log);
}

opdock_status profile_apply(struct registry *registry, struct route *route) {
    for (struct candidate *at = route->candidates; at < route->candidates + route->count; at++) {
        if (at->eligibility != ROUTED)
            continue;
        const struct exclusion *exclusion = exclusion_find(route, at->impl);
        if (exclusion) {
            at->eligibility = EXCLUDED;
            at->reason =
                arena_format(registry->arena, "the profile found it wrong (%s): %s",
                             exclusion->profile_entry->case_node->where, exclusion->problem);
            if (!at->reason)
                return OPDOCK_ERROR_MEMORY;
            route->routed--;
        } else if (route->profile_entry) {
            TRY(set_measured_rank(registry, route->profile_entry, at));
        }
    }
    return OPDOCK_OK;
}
