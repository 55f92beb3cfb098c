/* A YAML file as a tree whose nodes know their position in the file. */
#ifndef OPDOCK_YAML_TREE_H
#define OPDOCK_YAML_TREE_H

#include "base/base.h"

enum node_kind { NODE_NULL, NODE_TEXT, NODE_LIST, NODE_MAP };

struct node {
    enum node_kind kind;
    const char *where; /* "file:line:column" */
    const char *text;
    const struct node **items; /* in a map: key, value, key, value; keys are distinct texts */
    size_t count;
    size_t weight; /* its number of nodes, with aliases expanded */
};

/* The members of a list; a single value counts as a list of one. `items` is NULL if absent. */
struct nodes {
    const struct node *const *items;
    size_t count;
};

#define FAIL_AT(node, format, ...)                                                                 \
    FAIL(OPDOCK_ERROR_CONFIG, "%s: " format, (node)->where, __VA_ARGS__)

/* ---- yaml_read.c ---- */

/* An empty file gives a null node. */
opdock_status document_read(struct arena *arena, const char *path, const struct node **root);

/* ---- yaml_get.c. A NULL or null `map` reads as an empty one. ---- */

/* Fails unless `node` is absent, null or of that kind; `what` names it in the message. */
opdock_status node_expect(const struct node *node, enum node_kind kind, const char *what);
/* Fails on a key that is not among `known`, which ends in NULL. */
opdock_status node_known_key(const struct node *key, const char *const *known);
opdock_status node_known_keys(const struct node *map, const char *const *known);
/* `*value` is NULL if the key is absent or null. */
opdock_status node_get(const struct node *map, const char *key, enum node_kind kind,
                       const struct node **value);
opdock_status node_get_list(const struct node *map, const char *key, enum node_kind member_kind,
                            struct nodes *list);
/* Leaves `*value` as it is if the key is absent. */
opdock_status node_get_bool(const struct node *map, const char *key, bool *value);
/* Gets a map whose values are all scalars. */
opdock_status node_get_texts(const struct node *map, const char *key, const struct node **texts);
/* Returns the key's value in such a map, or NULL. */
const char *node_text_of(const struct node *texts, const char *key);
bool nodes_contain(struct nodes texts, const char *text);

#endif
