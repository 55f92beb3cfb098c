/* Orders versions as people do: 1.9 < 1.10.dev1 < 1.10-rc2 < 1.10 < 1.10+cuda < 1.10.1. */
#include "base/base.h"

#include <string.h>
#include <strings.h>
#include <sys/param.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* A run of digits or of letters, or a '+'. Other characters only separate the parts. */
struct part {
    enum { DEVELOPMENT, PRE_RELEASE, END, POST_RELEASE, NUMBER } kind;
    const char *text;
    size_t length;
};

static struct part next_part(const char **rest) {
    const char *text = *rest + strcspn(*rest, DIGITS LETTERS "+");
    const size_t digits = strspn(text, DIGITS);
    const size_t length = digits ? digits : *text == '+' ? 1 : strspn(text, LETTERS);
    const size_t zeros = strspn(text, "0");
    *rest = text + length;
    if (digits)
        return (struct part){NUMBER, text + zeros, digits - zeros};
    if (*text == '+' || strncasecmp(text, "post", 4) == 0)
        return (struct part){POST_RELEASE, text, length};
    if (strncasecmp(text, "dev", 3) == 0)
        return (struct part){DEVELOPMENT, text, length};
    return (struct part){length ? PRE_RELEASE : END, text, length};
}

static bool is_zero(struct part part) {
    return part.kind == NUMBER && !part.length;
}

int version_compare(const char *a, const char *b) {
    a += *a == 'v';
    b += *b == 'v';
    struct part x = next_part(&a);
    struct part y = next_part(&b);
    while (x.kind != END || y.kind != END) {
        if (is_zero(x) && y.kind != NUMBER) { /* 1.4.0 is 1.4 */
            x = next_part(&a);
            continue;
        }
        if (is_zero(y) && x.kind != NUMBER) {
            y = next_part(&b);
            continue;
        }
        if (x.kind != y.kind)
            return x.kind < y.kind ? -1 : 1;
        if (x.kind == NUMBER && x.length != y.length)
            return x.length < y.length ? -1 : 1;
        const int order = strncasecmp(x.text, y.text, MIN(x.length, y.length));
        if (order)
            return order;
        x = next_part(&a);
        y = next_part(&b);
    }
    return 0;
}
