/* Writes the pieces of a profile as YAML. */
#include "tune/profile_yaml.h"

#include <stdlib.h>
#include <string.h>

void yaml_add_quoted(opdock_text *yaml, const char *text) {
    opdock_text quoted = {0};
    opdock_json_string(&quoted, NULL, text);
    char *bytes = must(opdock_text_take(&quoted));
    opdock_text_add(yaml, "%s", bytes);
    free(bytes);
}

static void add_scalar(opdock_text *yaml, const char *text) {
    static const char plain[] = "abcdefghijklmnopqrstuvwxyz0123456789_./-";
    if (*text && *text != '-' && !text[strspn(text, plain)] && strcmp(text, "null") != 0)
        opdock_text_add(yaml, "%s", text);
    else
        yaml_add_quoted(yaml, text);
}

/* Always writes a decimal point, without which other YAML readers would take the number for
 * text. */
static void add_seconds(opdock_text *yaml, const char *text) {
    opdock_text_add(yaml, "%.3e", strtod(text, NULL));
}

void yaml_add_pair(opdock_text *yaml, const char *opening, bool *begun, const char *key,
                   const char *value, value_writer *add_value) {
    opdock_text_add(yaml, "%s", *begun ? ", " : opening);
    *begun = true;
    add_scalar(yaml, key);
    opdock_text_add(yaml, ": ");
    add_value(yaml, value);
}

static void add_map(opdock_text *yaml, const char *opening, struct json map,
                    value_writer *add_value) {
    bool begun = false;
    for (size_t i = 0; i < json_count(map); i++)
        yaml_add_pair(yaml, opening, &begun, json_key_at(map, i), json_text(json_at(map, i)),
                      add_value);
    opdock_text_add(yaml, "%s", begun ? "}\n" : "");
}

void yaml_add_route(opdock_text *yaml, struct route *route) {
    const struct json order = json_get(route->json, "order");
    opdock_text_add(yaml, "      - case: ");
    yaml_add_quoted(yaml, json_field(route->json, "case"));
    opdock_text_add(yaml, "\n        order: [");
    for (size_t i = 0; i < json_count(order); i++) {
        opdock_text_add(yaml, "%s", i ? ", " : "");
        add_scalar(yaml, json_text(json_at(order, i)));
    }
    opdock_text_add(yaml, "]\n");
    add_map(yaml, "        seconds: {", json_get(route->json, "seconds"), add_seconds);
    add_map(yaml, "        flags: {", json_get(route->json, "flags"), add_scalar);
    bool begun = false;
    for (size_t i = 0; i < route->barred.impls.count; i++)
        yaml_add_pair(yaml, "        wrong: {", &begun, route->barred.impls.items[i],
                      route->barred.reasons.items[i], yaml_add_quoted);
    opdock_text_add(yaml, "%s", begun ? "}\n" : "");
    barred_free(&route->barred);
    free(route->class_name);
}

void yaml_add_heading(opdock_text *yaml, const char *kind, const char *model) {
    opdock_text_add(yaml, "  - kind: ");
    add_scalar(yaml, kind);
    opdock_text_add(yaml, "\n    model: ");
    yaml_add_quoted(yaml, model);
    opdock_text_add(yaml, "\n");
}

void yaml_add_part(opdock_text *yaml, struct json part) {
    const struct json routes = json_get(part, "routes");
    yaml_add_heading(yaml, json_field(part, "kind"), json_field(part, "model"));
    add_map(yaml, "    plugins: {", json_get(part, "plugins"), yaml_add_quoted);
    opdock_text_add(yaml, "    routes:%s\n", json_count(routes) ? "" : " []");
    for (size_t i = 0; i < json_count(routes); i++) {
        struct route route = {.json = json_at(routes, i)};
        barred_add_all(&route.barred, route.json);
        yaml_add_route(yaml, &route);
    }
}
