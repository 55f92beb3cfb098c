/* A program that the build runs: turns routes.tsv into the C entries that priorities.c includes.
 *
 * It asks libopdock for the ops' classes, and fails unless the table has exactly one well-formed
 * line for each. */
#include "impl_list.h"

#include <opdock/opdock.h>

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OP, ROWS, LENGTH, KEPT, KEYS }; /* the first columns, which name a class */
enum { ORDERS = 2, COLUMNS = KEYS + ORDERS, TEXT_BYTES = 256, MAX_CLASSES = 1 << 14 };

static const char refit[] = "run `python -m peers.routes fit`";

struct impl {
    const char *op_name;
    opdock_selection_op op;
    const char *name;
};

#define IMPL(op_name, op, name)                                                                    \
    { op_name, op, #name }
static const struct impl impls[] = {SELECTION_IMPLS(IMPL)};
enum { IMPL_COUNT = sizeof impls / sizeof *impls };

struct op_class {
    int64_t keys[KEYS];
    const char *op_name;
    char label[TEXT_BYTES]; /* the first columns, as the table must spell them */
    int line;               /* 0 until the table gives it one */
    const char *orders[ORDERS][LAUNCHER_COUNT];
};

struct table {
    const char *path;
    int line; /* that errors are reported at; 0 means the whole file */
    struct op_class *classes;
    size_t class_count;
};

/* Prints the error, and returns false. */
__attribute__((format(printf, 2, 3))) static bool fail(const struct table *table,
                                                       const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (table->line)
        fprintf(stderr, "%s:%d: error: ", table->path, table->line);
    else
        fprintf(stderr, "%s: error: ", table->path);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    return false;
}

/* ---- The classes ---- */

static struct op_class *find_class(const struct table *table, const char *label) {
    for (size_t i = 0; i < table->class_count; i++)
        if (strcmp(table->classes[i].label, label) == 0)
            return &table->classes[i];
    return NULL;
}

static struct op_class class_of(const struct impl *impl, const opdock_case *typical) {
    const int64_t *shape = typical->tensors[0].shape;
    const uint8_t k_at = opdock_selection_args_of(impl->op).k;
    const int64_t kept = k_at ? typical->args[k_at].as.i : shape[1];
    struct op_class made = {.keys = {impl->op, shape[0], shape[1], kept}, .op_name = impl->op_name};
    char k[32] = "-";
    if (k_at)
        snprintf(k, sizeof k, "%" PRId64, kept);
    snprintf(made.label, sizeof made.label, "%s %" PRId64 " %" PRId64 " %s", impl->op_name,
             shape[0], shape[1], k);
    return made;
}

/* Adds the classes of the implementation's op in one dtype, unless the table has them. */
static bool add_classes(struct table *table, opdock_context *context, const struct impl *impl,
                        const char *dtype) {
    const opdock_op *op = NULL;
    if (opdock_op_find(context, impl->op_name, &op) != OPDOCK_OK)
        return fail(table, "%s", opdock_last_error());
    const opdock_op_info *info = opdock_op_describe(op);
    for (uint32_t i = 0; i < info->class_count; i++) {
        char text[TEXT_BYTES];
        opdock_case *typical = NULL;
        const int at = snprintf(text, sizeof text, "%s ", impl->op_name);
        info->typical(i, dtype, text + at, sizeof text - (size_t)at);
        const opdock_status status = opdock_case_parse(context, text, &typical);
        if (status == OPDOCK_ERROR_MEMORY)
            return fail(table, "%s", opdock_last_error());
        if (status != OPDOCK_OK) /* no call has this class */
            continue;
        const bool fits = typical->tensors[0].ndim == 2 && table->class_count < MAX_CLASSES;
        if (fits) {
            const struct op_class made = class_of(impl, typical);
            if (!find_class(table, made.label))
                table->classes[table->class_count++] = made;
        }
        opdock_case_free(typical);
        if (!fits)
            return fail(table, "`%s` is not 2-D, or there are over %d classes", text, MAX_CLASSES);
    }
    return true;
}

static int by_keys(const void *left, const void *right) {
    const int64_t *a = ((const struct op_class *)left)->keys;
    const int64_t *b = ((const struct op_class *)right)->keys;
    for (int i = 0; i < KEYS; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

static bool list_classes(struct table *table) {
    opdock_context *context = NULL;
    clearenv(); /* so that the builder's OPDOCK_* variables have no effect */
    bool ok = opdock_open(NULL, &context) == OPDOCK_OK || fail(table, "%s", opdock_last_error());
    for (int i = 0; i < IMPL_COUNT && ok; i++)
        if (i == 0 || impls[i].op != impls[i - 1].op)
            ok = add_classes(table, context, &impls[i], "bf16") &&
                 add_classes(table, context, &impls[i], "f32");
    opdock_close(context);
    qsort(table->classes, table->class_count, sizeof *table->classes, by_keys);
    return ok;
}

/* ---- Reading the table ---- */

static const char *find_impl(const struct op_class *entry, const char *name) {
    for (int i = 0; i < IMPL_COUNT; i++)
        if (impls[i].op == entry->keys[OP] && strcmp(impls[i].name, name) == 0)
            return impls[i].name;
    return NULL;
}

static bool read_order(const struct table *table, struct op_class *entry, int which, char *text) {
    const char **order = entry->orders[which];
    for (int count = 0; text; count++) {
        const char *name = strsep(&text, ",");
        const char *known = find_impl(entry, name);
        if (!known)
            return fail(table, "%s has no implementation `%s`", entry->op_name, name);
        for (int i = 0; i < count; i++)
            if (strcmp(order[i], name) == 0)
                return fail(table, "`%s` comes twice in one order", name);
        order[count] = known;
    }
    return true;
}

static bool read_line(const struct table *table, char *text) {
    char *columns[COLUMNS];
    char label[TEXT_BYTES];
    for (int i = 0; i < COLUMNS; i++)
        columns[i] = strsep(&text, "\t");
    if (text || !columns[COLUMNS - 1])
        return fail(table, "expected %d columns with tabs between them", COLUMNS);
    snprintf(label, sizeof label, "%s %s %s %s", columns[OP], columns[ROWS], columns[LENGTH],
             columns[KEPT]);
    struct op_class *entry = find_class(table, label);
    if (!entry)
        return fail(table, "`%s` is not a class; if the classes have changed, %s", label, refit);
    if (entry->line)
        return fail(table, "the class `%s` is on line %d too", label, entry->line);
    entry->line = table->line;
    return read_order(table, entry, 0, columns[KEYS]) &&
           read_order(table, entry, 1, columns[KEYS + 1]);
}

static bool read_table(struct table *table) {
    FILE *file = fopen(table->path, "r");
    if (!file) {
        perror(table->path);
        return false;
    }
    char *text = NULL;
    size_t capacity = 0;
    bool ok = true;
    for (table->line = 1; ok && getline(&text, &capacity, file) >= 0; table->line++) {
        text[strcspn(text, "\r\n")] = '\0';
        ok = !*text || *text == '#' || read_line(table, text);
    }
    table->line = 0;
    free(text);
    fclose(file);
    return ok;
}

static bool has_every_class(const struct table *table) {
    bool ok = true;
    for (size_t i = 0; i < table->class_count; i++)
        if (!table->classes[i].line)
            ok = fail(table, "no line for the class `%s`; %s", table->classes[i].label, refit);
    return ok;
}

/* ---- Writing C ---- */

static void write_order(FILE *file, const char *const *order) {
    fputc('{', file);
    for (int i = 0; i < LAUNCHER_COUNT && order[i]; i++) {
        fputs(i ? ", LAUNCHER_" : "LAUNCHER_", file);
        for (const char *letter = order[i]; *letter; letter++)
            fputc(toupper((unsigned char)*letter), file);
    }
    fputc('}', file);
}

static void write_entries(FILE *file, const struct table *table) {
    fputs("/* Generated from routes.tsv by emit_routes.c. */\n", file);
    for (size_t i = 0; i < table->class_count; i++) {
        const struct op_class *entry = &table->classes[i];
        fprintf(file, "{{%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "}, {", entry->keys[OP],
                entry->keys[ROWS], entry->keys[LENGTH], entry->keys[KEPT]);
        write_order(file, entry->orders[0]);
        fputs(", ", file);
        write_order(file, entry->orders[1]);
        fputs("}},\n", file);
    }
}

static bool write_file(const char *path, const struct table *table) {
    FILE *file = fopen(path, "w");
    if (file)
        write_entries(file, table);
    const bool written = file && !ferror(file);
    if (file && fclose(file) == 0 && written)
        return true;
    perror(path);
    return false;
}

int main(int argc, char **argv) {
    static struct op_class classes[MAX_CLASSES];
    if (argc != 3) {
        fprintf(stderr, "usage: %s TABLE OUTPUT\n", argv[0]);
        return EXIT_FAILURE;
    }
    struct table table = {.path = argv[1], .classes = classes};
    const bool ok = list_classes(&table) && read_table(&table) && has_every_class(&table) &&
                    write_file(argv[2], &table);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
