/* Reads the library's JSON with libyaml. */
#include "common/json.h"

#include "common/common.h"

#include <stdlib.h>
#include <string.h>

/* The library writes valid JSON, so parsing fails only for lack of memory. */
struct json json_parse(const char *text) {
    yaml_parser_t parser;
    yaml_document_t *document = must(malloc(sizeof *document));
    must(yaml_parser_initialize(&parser) ? document : NULL);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, strlen(text));
    must(yaml_parser_load(&parser, document) ? document : NULL);
    yaml_parser_delete(&parser);
    return (struct json){document, yaml_document_get_root_node(document)};
}

void json_free(struct json root) {
    if (root.document)
        yaml_document_delete(root.document);
    free(root.document);
}

static struct json child(struct json parent, int id) {
    return (struct json){parent.document, yaml_document_get_node(parent.document, id)};
}

size_t json_count(struct json container) {
    const yaml_node_t *node = container.node;
    if (node && node->type == YAML_SEQUENCE_NODE)
        return (size_t)(node->data.sequence.items.top - node->data.sequence.items.start);
    if (node && node->type == YAML_MAPPING_NODE)
        return (size_t)(node->data.mapping.pairs.top - node->data.mapping.pairs.start);
    return 0;
}

struct json json_at(struct json container, size_t index) {
    const yaml_node_t *node = container.node;
    return child(container, node->type == YAML_SEQUENCE_NODE
                                ? node->data.sequence.items.start[index]
                                : node->data.mapping.pairs.start[index].value);
}

const char *json_key_at(struct json object, size_t index) {
    return json_text(child(object, object.node->data.mapping.pairs.start[index].key));
}

struct json json_get(struct json object, const char *key) {
    for (size_t i = 0; i < json_count(object); i++)
        if (strcmp(json_key_at(object, i), key) == 0)
            return json_at(object, i);
    return (struct json){object.document, NULL};
}

const char *json_text(struct json value) {
    if (!value.node || value.node->type != YAML_SCALAR_NODE)
        return "";
    const char *text = (const char *)value.node->data.scalar.value;
    bool quoted = value.node->data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    return quoted || strcmp(text, "null") != 0 ? text : "";
}

struct json json_find_named(struct json array, const char *name) {
    for (size_t i = 0; i < json_count(array); i++)
        if (strcmp(json_field(json_at(array, i), "name"), name) == 0)
            return json_at(array, i);
    return (struct json){array.document, NULL};
}

bool json_contains(struct json array, const char *text) {
    for (size_t i = 0; i < json_count(array); i++)
        if (strcmp(json_text(json_at(array, i)), text) == 0)
            return true;
    return false;
}
