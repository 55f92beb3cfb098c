/* Builds a YAML tree from libyaml's events. The limits are far above any real use. */
#include "base/yaml_tree.h"

#include <stdlib.h>
#include <string.h>
#include <yaml.h>

enum {
    MAX_FILE_BYTES = 32 << 20,
    MAX_DEPTH = 32,
    MAX_KEYS = 1024,
    MAX_ANCHORS = 1024,
    MAX_WEIGHT = 1 << 21
};

struct anchor {
    struct anchor *next;
    const char *name;
    const struct node *node;
};

struct reader {
    struct arena *arena;
    const char *path, *text;
    yaml_parser_t parser;
    yaml_event_t event;
    struct anchor *anchors;
    size_t anchor_count;
};

/* Names a likely cause of a syntax error that editors do not show and libyaml does not report. */
static const char *invisible_cause(const char *text) {
    return strstr(text, "\xc2\xa0") ? "; the file holds a no-break space"
           : strchr(text, '\t')     ? "; the file holds a tab, and YAML indents with spaces"
                                    : "";
}

static opdock_status advance(struct reader *reader) {
    const yaml_parser_t *parser = &reader->parser;
    yaml_event_delete(&reader->event);
    if (yaml_parser_parse(&reader->parser, &reader->event))
        return OPDOCK_OK;
    if (parser->error == YAML_MEMORY_ERROR)
        return OUT_OF_MEMORY();
    if (parser->error == YAML_READER_ERROR)
        return FAIL(OPDOCK_ERROR_CONFIG, "%s: byte %zu: %s; save the file as UTF-8", reader->path,
                    parser->problem_offset, parser->problem);
    return FAIL(OPDOCK_ERROR_CONFIG, "%s:%zu:%zu: %s %s%s", reader->path,
                parser->problem_mark.line + 1, parser->problem_mark.column + 1, parser->problem,
                parser->context ? parser->context : "here", invisible_cause(reader->text));
}

/* The array doubles whenever the count reaches a power of two. */
static opdock_status append(struct reader *reader, struct node *parent, const struct node *item) {
    if (!(parent->count & (parent->count - 1))) {
        const struct node **items =
            arena_array(reader->arena, parent->count ? 2 * parent->count : 1, sizeof(void *));
        if (!items)
            return OPDOCK_ERROR_MEMORY;
        for (size_t i = 0; i < parent->count; i++)
            items[i] = parent->items[i];
        parent->items = items;
    }
    parent->items[parent->count++] = item;
    parent->weight += item->weight;
    if (parent->weight > MAX_WEIGHT)
        return FAIL_AT(parent, "more than %d values, with aliases written out", MAX_WEIGHT);
    return OPDOCK_OK;
}

static bool has_key(const struct node *map, const char *key) {
    for (size_t i = 0; i < map->count; i += 2)
        if (strcmp(map->items[i]->text, key) == 0)
            return true;
    return false;
}

static opdock_status put(struct reader *reader, struct node *map, const struct node *key,
                         const struct node *value) {
    if (has_key(map, key->text))
        return FAIL_AT(key, "duplicate key \"%s\"", key->text);
    if (map->count / 2 == MAX_KEYS)
        return FAIL_AT(map, "more than %d keys", MAX_KEYS);
    TRY(append(reader, map, key));
    return append(reader, map, value);
}

/* "<<: *other" adds the keys that the map lacks. */
static opdock_status merge(struct reader *reader, struct node *map, const struct node *value) {
    bool several = value->kind == NODE_LIST;
    for (size_t m = 0; m < (several ? value->count : 1); m++) {
        const struct node *other = several ? value->items[m] : value;
        TRY(node_expect(other, NODE_MAP, "<<"));
        for (size_t i = 0; i < other->count; i += 2)
            if (!has_key(map, other->items[i]->text))
                TRY(put(reader, map, other->items[i], other->items[i + 1]));
    }
    return OPDOCK_OK;
}

static opdock_status read_node(struct reader *reader, int depth, const struct node **out);

static opdock_status read_members(struct reader *reader, int depth, struct node *node) {
    const struct node *merged = NULL;
    if (depth == MAX_DEPTH)
        return FAIL_AT(node, "nested more than %d deep", MAX_DEPTH);
    for (;;) {
        const struct node *item = NULL;
        const struct node *value = NULL;
        TRY(advance(reader));
        if (reader->event.type == YAML_SEQUENCE_END_EVENT ||
            reader->event.type == YAML_MAPPING_END_EVENT)
            return merged ? merge(reader, node, merged) : OPDOCK_OK;
        TRY(read_node(reader, depth + 1, &item));
        if (node->kind == NODE_LIST) {
            TRY(append(reader, node, item));
            continue;
        }
        if (item->kind != NODE_TEXT)
            return FAIL_AT(item, "%s", "a key must be a name");
        TRY(advance(reader));
        TRY(read_node(reader, depth + 1, &value));
        if (strcmp(item->text, "<<") == 0 && !merged)
            merged = value;
        else
            TRY(put(reader, node, item, value));
    }
}

static opdock_status read_scalar(struct reader *reader, struct node *node) {
    static const char *const nulls[] = {"", "~", "null", "Null", "NULL", NULL};
    const char *text = (const char *)reader->event.data.scalar.value;
    if (strlen(text) != reader->event.data.scalar.length)
        return FAIL_AT(node, "%s", "text holds a NUL character");
    bool plain = reader->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    node->kind = plain && string_index(nulls, text) >= 0 ? NODE_NULL : NODE_TEXT;
    node->text = arena_format(reader->arena, "%s", text);
    return node->text ? OPDOCK_OK : OPDOCK_ERROR_MEMORY;
}

static struct node *new_node(struct reader *reader) {
    const yaml_mark_t *mark = &reader->event.start_mark;
    struct node *node = arena_array(reader->arena, 1, sizeof *node);
    if (!node)
        return NULL;
    node->weight = 1;
    node->where =
        arena_format(reader->arena, "%s:%zu:%zu", reader->path, mark->line + 1, mark->column + 1);
    return node->where ? node : NULL;
}

/* An anchor is defined only after its node ends, so no node can contain itself. */
static opdock_status read_node(struct reader *reader, int depth, const struct node **out) {
    const yaml_event_t *event = &reader->event;
    struct node *node = new_node(reader);
    if (!node)
        return OPDOCK_ERROR_MEMORY;
    *out = node;
    if (event->type == YAML_ALIAS_EVENT) {
        const char *wanted = (const char *)event->data.alias.anchor;
        EACH (struct anchor, anchor, reader->anchors) {
            if (strcmp(anchor->name, wanted) == 0) {
                *out = anchor->node;
                return OPDOCK_OK;
            }
        }
        return FAIL_AT(node, "no anchor \"%s\" stands before this alias", wanted);
    }
    bool scalar = event->type == YAML_SCALAR_EVENT;
    bool list = event->type == YAML_SEQUENCE_START_EVENT;
    const yaml_char_t *name = scalar ? event->data.scalar.anchor
                              : list ? event->data.sequence_start.anchor
                                     : event->data.mapping_start.anchor;
    struct anchor *anchor = NULL;
    if (name) {
        if (++reader->anchor_count > MAX_ANCHORS)
            return FAIL_AT(node, "more than %d anchors", MAX_ANCHORS);
        anchor = arena_array(reader->arena, 1, sizeof *anchor);
        if (anchor)
            anchor->name = arena_format(reader->arena, "%s", name);
        if (!anchor || !anchor->name)
            return OPDOCK_ERROR_MEMORY;
    }
    node->kind = list ? NODE_LIST : NODE_MAP;
    TRY(scalar ? read_scalar(reader, node) : read_members(reader, depth, node));
    if (anchor) {
        *anchor = (struct anchor){reader->anchors, anchor->name, node};
        reader->anchors = anchor;
    }
    return OPDOCK_OK;
}

/* Skips empty documents, such as a stray "---" makes. */
static opdock_status read_stream(struct reader *reader, const struct node **root) {
    *root = new_node(reader);
    if (!*root)
        return OPDOCK_ERROR_MEMORY;
    while (reader->event.type != YAML_STREAM_END_EVENT) {
        bool starts = reader->event.type == YAML_DOCUMENT_START_EVENT;
        const struct node *node = NULL;
        TRY(advance(reader));
        if (!starts)
            continue;
        TRY(read_node(reader, 0, &node));
        if (node->kind == NODE_NULL)
            continue;
        if ((*root)->kind != NODE_NULL)
            return FAIL_AT(node, "%s", "a second document starts here; the file may hold one");
        *root = node;
    }
    return OPDOCK_OK;
}

/* `*bytes` ends in a NUL. The caller frees it, even on failure. */
static opdock_status read_bytes(FILE *file, const char *path, char **bytes, size_t *length) {
    for (size_t room = 4096;; room *= 8) {
        room = room <= MAX_FILE_BYTES ? room : MAX_FILE_BYTES + 1;
        char *grown = realloc(*bytes, room + 1);
        if (!grown)
            return OUT_OF_MEMORY();
        *bytes = grown;
        *length += fread(grown + *length, 1, room - *length, file);
        grown[*length] = '\0';
        if (ferror(file))
            return fail_errno(OPDOCK_ERROR_CONFIG, path);
        if (*length > MAX_FILE_BYTES)
            return FAIL(OPDOCK_ERROR_CONFIG, "%s: larger than %d MiB", path, MAX_FILE_BYTES >> 20);
        if (*length < room)
            return OPDOCK_OK;
    }
}

opdock_status document_read(struct arena *arena, const char *path, const struct node **root) {
    struct reader reader = {.arena = arena, .path = path};
    char *bytes = NULL;
    size_t length = 0;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return fail_errno(OPDOCK_ERROR_CONFIG, path);
    opdock_status status = read_bytes(file, path, &bytes, &length);
    fclose(file);
    if (status == OPDOCK_OK && !yaml_parser_initialize(&reader.parser))
        status = OUT_OF_MEMORY();
    if (status == OPDOCK_OK) {
        reader.text = bytes;
        yaml_parser_set_input_string(&reader.parser, (const unsigned char *)bytes, length);
        status = read_stream(&reader, root);
        yaml_event_delete(&reader.event);
        yaml_parser_delete(&reader.parser);
    }
    free(bytes);
    return status;
}
