/* Finds the valid name nearest to a wrong one, for "did you mean" messages. */
#include "base/base.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

/* Returns the Levenshtein distance of the first 64 letters, ignoring case. A swap of two adjacent
 * letters counts as one edit. */
static size_t edit_distance(const char *a, const char *b) {
    enum { LETTERS = 64 };
    size_t rows[3][LETTERS + 1];
    const size_t height = strnlen(a, LETTERS);
    const size_t width = strnlen(b, LETTERS);
    for (size_t i = 0; i <= height; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3];
        for (size_t j = 0; j <= width; j++) {
            row[j] = i + j;
            if (!i || !j)
                continue;
            row[j] = MIN(MIN(above[j], row[j - 1]) + 1,
                         above[j - 1] + (strncasecmp(a + i - 1, b + j - 1, 1) != 0));
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = MIN(row[j], rows[(i + 1) % 3][j - 2] + 1);
        }
    }
    return rows[height % 3][width];
}

/* One edit in three letters is near. A plugin's name that both start with does not count, or any
 * two of its flags would be near each other. */
static size_t tolerance(const char *wrong, const char *name) {
    const size_t plugin = strcspn(wrong, "./") + 1;
    const size_t length = strlen(wrong);
    return (plugin <= length && strncmp(wrong, name, plugin) == 0 ? length - plugin : length) / 3;
}

void suggestion_consider(struct suggestion *suggestion, const char *name) {
    size_t distance = edit_distance(suggestion->wrong, name);
    if (distance > tolerance(suggestion->wrong, name) ||
        (suggestion->text[0] && distance >= suggestion->distance))
        return;
    suggestion->distance = distance;
    snprintf(suggestion->text, sizeof suggestion->text, "; did you mean \"%s\"?", name);
}

/* Short names get no tolerance: cpu, xpu and npu differ by one letter and are all valid. */
bool suggestion_is_close(const struct suggestion *suggestion) {
    const size_t length = strlen(suggestion->wrong);
    return suggestion->text[0] && suggestion->distance <= (length < 4 ? 0U : length < 8 ? 1U : 2U);
}

struct suggestion suggest_among(const char *wrong, const char *const *names) {
    struct suggestion suggestion = {.wrong = wrong};
    char all[sizeof suggestion.text] = "";
    size_t length = 0;
    for (; names && *names; names++) {
        suggestion_consider(&suggestion, *names);
        if (**names && length < sizeof all)
            length += (size_t)snprintf(all + length, sizeof all - length, "%s%s",
                                       length ? ", " : "; write one of ", *names);
    }
    if (!suggestion.text[0] && length < sizeof all)
        memcpy(suggestion.text, all, sizeof all);
    return suggestion;
}
