/* Reads the library's JSON. A missing or null value reads as empty. */
#ifndef OPDOCK_TOOLS_JSON_H
#define OPDOCK_TOOLS_JSON_H

#include <stdbool.h>
#include <stddef.h>
#include <yaml.h>

struct json {
    yaml_document_t *document;
    yaml_node_t *node;
};

struct json json_parse(const char *text);
void json_free(struct json root);

struct json json_get(struct json object, const char *key);
/* Counts an array's elements or an object's members. */
size_t json_count(struct json container);
struct json json_at(struct json container, size_t index);
const char *json_key_at(struct json object, size_t index);
const char *json_text(struct json value);

/* Returns the element of an array whose member "name" equals `name`. */
struct json json_find_named(struct json array, const char *name);
bool json_contains(struct json array, const char *text);

static inline const char *json_field(struct json object, const char *key) {
    return json_text(json_get(object, key));
}

#endif
