/* Looks a call up among the cases that were measured. */
#include "ways.h"

#include <limits.h>
#include <stdlib.h>

struct measured {
    opdock_selection_op op;
    int32_t rows, length, kept;
    const char *narrow, *wide; /* for elements of up to 2 bytes, and of more */
};

static const struct measured all[] = {
#include "measured.inc"
};

static int doublings_between(int64_t a, int64_t b) {
    return abs(opdock_ceil_log2(a) - opdock_ceil_log2(b));
}

const char *fastest_ways(opdock_selection_op op, const struct rows *rows) {
    const char *letters = "";
    int least = INT_MAX;
    for (const struct measured *each = all; each < all + sizeof all / sizeof *all && least;
         each++) {
        if (each->op != op)
            continue;
        const int distance = doublings_between(each->rows, rows->count) +
                             doublings_between(each->length, rows->length) +
                             doublings_between(each->kept, rows->kept);
        if (distance < least) {
            least = distance;
            letters = rows->width <= 2 ? each->narrow : each->wide;
        }
    }
    return letters;
}
