/* opdock list: prints the plugins, devices, ops, flags, profiles, inactive settings and
 * warnings. */
#include "inspect/inspect.h"

#include <stdio.h>
#include <string.h>

static void print_plugin(struct json plugin) {
    const char *reason = json_field(plugin, "reason");
    printf("  %-12s %-8s %-8s %s\n", json_field(plugin, "name"), json_field(plugin, "version"),
           json_field(plugin, "state"), json_field(plugin, "manifest"));
    if (*reason)
        printf("  %-12s %s\n", "", reason);
}

static void print_device(struct json device) {
    printf("  %-12s %s\n", json_field(device, "name"), json_field(device, "model"));
}

static void print_op(struct json op) {
    struct json params = json_get(op, "params");
    struct json devices = json_get(op, "impls");
    printf("  %s(", json_field(op, "name"));
    for (size_t i = 0; i < json_count(params); i++)
        printf("%s%s", i ? ", " : "", json_field(json_at(params, i), "name"));
    printf("): %s\n", json_field(op, "help"));
    for (size_t d = 0; d < json_count(devices); d++) {
        struct json impls = json_at(devices, d);
        printf("    %-10s%s", json_key_at(devices, d), json_count(impls) ? "" : " (none)");
        for (size_t i = 0; i < json_count(impls); i++)
            printf(" %s", json_text(json_at(impls, i)));
        printf("\n");
    }
}

static void print_flag(struct json flag) {
    struct json choices = json_get(flag, "choices");
    printf("  %s: default %s", json_field(flag, "name"), json_field(flag, "default"));
    if (*json_field(flag, "min"))
        printf(", from %s to %s", json_field(flag, "min"), json_field(flag, "max"));
    for (size_t i = 0; i < json_count(choices); i++)
        printf("%s%s", i ? " " : ", one of ", json_text(json_at(choices, i)));
    printf("\n    %s\n", json_field(flag, "help"));
}

static void print_profile(struct json profile) {
    printf("  %s: %s routes for %s (%s): %s\n", json_field(profile, "path"),
           json_field(profile, "routes"), json_field(profile, "kind"), json_field(profile, "model"),
           json_field(profile, "state"));
}

static void print_inactive(struct json setting) {
    printf("  %s: %s %s: %s\n", json_field(setting, "where"), json_field(setting, "setting"),
           json_field(setting, "name"), json_field(setting, "reason"));
}

static void print_warning(struct json warning) {
    printf("  %s\n", json_text(warning));
}

static void print_sections(struct json root) {
    static const struct {
        const char *key, *title;
        void (*print)(struct json item);
    } sections[] = {{"plugins", "Plugins", print_plugin},
                    {"devices", "\nDevices", print_device},
                    {"ops", "\nOps", print_op},
                    {"flags", "\nFlags", print_flag},
                    {"profiles", "\nProfiles", print_profile},
                    {"inactive", "\nInactive settings", print_inactive},
                    {"warnings", "\nWarnings", print_warning}};
    for (size_t s = 0; s < sizeof sections / sizeof *sections; s++) {
        struct json items = json_get(root, sections[s].key);
        if (json_count(items))
            puts(sections[s].title);
        for (size_t i = 0; i < json_count(items); i++)
            sections[s].print(json_at(items, i));
    }
}

/* Repeats on standard error what --strict fails for. */
static enum exit_status report_problems(struct json root) {
    const struct json plugins = json_get(root, "plugins");
    const struct json inactive = json_get(root, "inactive");
    const struct json warnings = json_get(root, "warnings");
    enum exit_status status = EXIT_DONE;
    for (size_t i = 0; i < json_count(plugins); i++) {
        const struct json plugin = json_at(plugins, i);
        if (strcmp(json_field(plugin, "state"), "failed") == 0)
            status = print_error(EXIT_FAILED, "plugin %s failed: %s", json_field(plugin, "name"),
                                 json_field(plugin, "reason"));
    }
    for (size_t i = 0; i < json_count(inactive); i++) {
        const struct json setting = json_at(inactive, i);
        status = print_error(EXIT_FAILED, "%s: %s %s is inactive: %s", json_field(setting, "where"),
                             json_field(setting, "setting"), json_field(setting, "name"),
                             json_field(setting, "reason"));
    }
    for (size_t i = 0; i < json_count(warnings); i++)
        status = print_error(EXIT_FAILED, "warning: %s", json_text(json_at(warnings, i)));
    return status;
}

enum exit_status list_main(struct session *session) {
    if (session->operands.count)
        return print_error(EXIT_USAGE, "list takes no operand, and got \"%s\"",
                           session->operands.items[0]);
    opdock_device *device = NULL;
    char *text = NULL;
    enum exit_status status = EXIT_DONE;
    if (session->device_name)
        status = report_status(opdock_device_open(session->context, session->device_name, &device));
    if (status == EXIT_DONE)
        status = report_status(opdock_list(session->context, &text));
    if (status != EXIT_DONE)
        return status;
    struct json root = json_parse(text);
    if (session->json)
        puts(text);
    else
        print_sections(root);
    if (session->strict)
        status = report_problems(root);
    json_free(root);
    opdock_text_free(text);
    return status;
}
