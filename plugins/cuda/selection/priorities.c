/* Looks the typical case of a class up among those that were measured. */
#include "launch.h"

#include <stdlib.h>

enum { KEYS = 4 };

struct measured {
    int64_t keys[KEYS];        /* the op, the rows' number and length, and how many are kept */
    const char *narrow, *wide; /* for elements of up to 2 bytes, and of more */
};

static const struct measured all[] = {
#include "measured.inc"
};

static int by_keys(const void *left, const void *right) {
    const int64_t *a = ((const struct measured *)left)->keys;
    const int64_t *b = ((const struct measured *)right)->keys;
    for (int i = 0; i < KEYS; i++)
        if (a[i] != b[i])
            return a[i] < b[i] ? -1 : 1;
    return 0;
}

const char *fastest_ways(opdock_selection_op op, const struct rows *rows) {
    const struct measured wanted = {.keys = {op, rows->count, rows->length, rows->kept}};
    const struct measured *found =
        bsearch(&wanted, all, sizeof all / sizeof *all, sizeof *all, by_keys);
    return !found ? "" : rows->width <= 2 ? found->narrow : found->wide;
}
