/* Parses numbers, booleans and names as people type them. */
#include "base/base.h"

#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool parse_real(const char *text, double *value) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0); /* ignore the host's locale */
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

bool parse_bool(const char *text, bool *value) {
    static const char *const strings[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT(strings); i++) {
        if (strcasecmp(text, strings[i]) == 0) {
            *value = i % 2;
            return true;
        }
    }
    return false;
}

int string_index(const char *const *strings, const char *string) {
    for (int i = 0; strings && strings[i]; i++)
        if (strcmp(strings[i], string) == 0)
            return i;
    return -1;
}

bool is_name(const char *text) {
    return text && *text && !text[strspn(text, NAME_CHARACTERS)];
}

bool has_name_prefix(const char *text, const char *name, char separator) {
    size_t length = strlen(name);
    return strncmp(text, name, length) == 0 && (!text[length] || text[length] == separator);
}

bool belongs_to(const char *name, const char *plugin) {
    return has_name_prefix(name, plugin, '.') || has_name_prefix(name, plugin, '/');
}
