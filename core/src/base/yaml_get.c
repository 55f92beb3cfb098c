/* Gets values from a YAML tree, and checks that they are of the expected kind. */
#include "base/yaml_tree.h"

#include <string.h>

opdock_status node_expect(const struct node *node, enum node_kind kind, const char *what) {
    static const char *const names[] = {"nothing", "a single value", "a list", "a map of keys"};
    if (!node || node->kind == NODE_NULL || node->kind == kind)
        return OPDOCK_OK;
    return FAIL_AT(node, "%s must be %s, not %s", what, names[kind], names[node->kind]);
}

opdock_status node_known_key(const struct node *key, const char *const *known) {
    if (string_index(known, key->text) >= 0)
        return OPDOCK_OK;
    return FAIL_AT(key, "unknown key \"%s\"%s", key->text, suggest_among(key->text, known).text);
}

opdock_status node_known_keys(const struct node *map, const char *const *known) {
    for (size_t i = 0; map && i < map->count; i += 2)
        TRY(node_known_key(map->items[i], known));
    return OPDOCK_OK;
}

static const struct node *const *slot_of(const struct node *map, const char *key) {
    for (size_t i = 0; map && i < map->count; i += 2)
        if (strcmp(map->items[i]->text, key) == 0 && map->items[i + 1]->kind != NODE_NULL)
            return &map->items[i + 1];
    return NULL;
}

opdock_status node_get(const struct node *map, const char *key, enum node_kind kind,
                       const struct node **value) {
    const struct node *const *slot = slot_of(map, key);
    *value = slot ? *slot : NULL;
    return node_expect(*value, kind, key);
}

opdock_status node_get_list(const struct node *map, const char *key, enum node_kind member_kind,
                            struct nodes *list) {
    const struct node *const *slot = slot_of(map, key);
    struct nodes found = {slot, slot != NULL};
    if (slot && (*slot)->kind == NODE_LIST)
        found = (struct nodes){(*slot)->count ? (*slot)->items : slot, (*slot)->count};
    for (size_t i = 0; i < found.count; i++) {
        if (found.items[i]->kind == NODE_NULL)
            return FAIL_AT(found.items[i], "%s has an empty entry", key);
        TRY(node_expect(found.items[i], member_kind, key));
    }
    *list = found;
    return OPDOCK_OK;
}

opdock_status node_get_bool(const struct node *map, const char *key, bool *value) {
    const struct node *node = NULL;
    TRY(node_get(map, key, NODE_TEXT, &node));
    if (node && !parse_bool(node->text, value))
        return FAIL_AT(node, "%s must be true or false, not \"%s\"", key, node->text);
    return OPDOCK_OK;
}

opdock_status node_get_texts(const struct node *map, const char *key, const struct node **texts) {
    TRY(node_get(map, key, NODE_MAP, texts));
    for (size_t i = 0; *texts && i < (*texts)->count; i += 2) {
        const struct node *const *pair = &(*texts)->items[i];
        if (pair[1]->kind != NODE_TEXT)
            return FAIL_AT(pair[0], "\"%s\" needs a single value", pair[0]->text);
    }
    return OPDOCK_OK;
}

const char *node_text_of(const struct node *texts, const char *key) {
    const struct node *const *slot = slot_of(texts, key);
    return slot ? (*slot)->text : NULL;
}

bool nodes_contain(struct nodes texts, const char *text) {
    for (size_t i = 0; i < texts.count; i++)
        if (strcmp(texts.items[i]->text, text) == 0)
            return true;
    return false;
}
