/* Numbers, truth values and names as people type them. */
#include "base.h"

#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

bool parse_real(const char *text, double *value) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* not the host's decimal mark */
    if (!plain)
        return false;
    char *end = NULL;
    *value = strtod_l(text, &end, plain);
    freelocale(plain);
    return end != text && !*end;
}

bool parse_integer(const char *text, int64_t *value) {
    char *end = NULL;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (end != text && !*end)
        return errno == 0;
    double real = 0;
    if (!parse_real(text, &real) || !(real >= -0x1p53 && real <= 0x1p53))
        return false;
    *value = (int64_t)real;
    return (double)*value == real;
}

bool parse_truth(const char *text, bool *value) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *value = i % 2;
            return true;
        }
    }
    return false;
}

int word_index(const char *const *words, const char *word) {
    for (int i = 0; words && words[i]; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    return -1;
}

bool is_name(const char *text) {
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyz_-0123456789"
                                  "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
    return text && *text && !text[strspn(text, allowed)];
}

bool has_stem(const char *text, const char *name, char separator) {
    size_t length = strlen(name);
    return strncmp(text, name, length) == 0 && (!text[length] || text[length] == separator);
}

bool belongs_to(const char *name, const char *plugin) {
    return has_stem(name, plugin, '.') || has_stem(name, plugin, '/');
}

opdock_type type_named(const char *name) {
    opdock_type type = OPDOCK_BOOL;
    while (type < OPDOCK_TYPE_COUNT && strcmp(opdock_type_name(type), name) != 0)
        type++;
    return type;
}

/* Levenshtein's distance, over the first letters of each and in any case. A swap of two neighbours
 * counts as one edit. */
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

void hint_offer(struct hint *hint, const char *name) {
    size_t distance = edit_distance(hint->wrong, name);
    if (hint->text[0] && distance >= hint->distance)
        return;
    hint->distance = distance;
    snprintf(hint->text, sizeof hint->text, "; did you mean \"%s\"?", name);
}

/* Names of three letters, such as cpu, xpu and npu, differ by one and are all meant. */
bool hint_is_close(const struct hint *hint) {
    const size_t length = strlen(hint->wrong);
    return hint->text[0] && hint->distance <= (length < 4 ? 0U : length < 8 ? 1U : 2U);
}

struct hint hint_among(const char *wrong, const char *const *words) {
    struct hint hint = {.wrong = wrong};
    for (; words && *words; words++)
        hint_offer(&hint, *words);
    return hint;
}
