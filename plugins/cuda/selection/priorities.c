/* Gives each selection implementation its priority in a class, from the orders in routes.tsv. */
#include "launch.h"

#include <stdlib.h>

enum { KEYS = 4, FIRST_PRIORITY = 60, PRIORITY_STEP = 10 };

struct fitted_class {
    int64_t keys[KEYS]; /* the op, and the typical case's rows, row length and elements kept */
    /* Launcher IDs, fastest first, for elements of up to 2 bytes and for wider ones. */
    uint8_t orders[2][LAUNCHER_COUNT];
};

/* emit_routes.c writes the entries, sorted by their keys. */
static const struct fitted_class classes[] = {
#include "selection_routes.inc"
};

static int by_keys(const void *left, const void *right) {
    const int64_t *a = ((const struct fitted_class *)left)->keys;
    const int64_t *b = ((const struct fitted_class *)right)->keys;
    for (int i = 0; i < KEYS; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

int32_t fitted_priority(opdock_selection_op op, const struct rows *rows, enum launcher_id id) {
    const struct fitted_class wanted = {.keys = {op, rows->count, rows->length, rows->kept}};
    const struct fitted_class *found =
        bsearch(&wanted, classes, sizeof classes / sizeof *classes, sizeof *classes, by_keys);
    for (int32_t place = 0; found && place < LAUNCHER_COUNT; place++)
        if (found->orders[rows->width > 2][place] == id)
            return FIRST_PRIORITY - PRIORITY_STEP * place;
    return 0;
}
