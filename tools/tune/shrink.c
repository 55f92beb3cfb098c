/* Makes a case small enough for the reference, knowing nothing about its op.
 *
 * A length is halved in every shape that has it, which keeps the tensors compatible. Outer
 * lengths go first, so rows keep their length for as long as possible. */
#include "tune/tune.h"

#include <ctype.h>
#include <stdlib.h>

enum { MAX_ELEMENTS = 1 << 18 };

/* With `options`, integers such as k=8 are halved too. */
static char *halve_length(const char *case_text, long long length, bool options) {
    opdock_text text = {0};
    bool in_shape = false;
    for (const char *at = case_text; *at;) {
        char *end = NULL;
        const bool starts = isdigit((unsigned char)*at) && at > case_text &&
                            (in_shape ? at[-1] == '[' || at[-1] == ',' : at[-1] == '=');
        const long long value = starts ? strtoll(at, &end, 10) : 0;
        const bool whole = starts && (!*end || *end == ',' || *end == ']' || *end == ' ');
        if (whole && (in_shape ? value == length : options)) {
            opdock_text_add(&text, "%lld", (value + 1) / 2);
            at = end;
            continue;
        }
        in_shape = *at == '[' || (in_shape && *at != ']');
        opdock_text_add(&text, "%c", *at++);
    }
    return must(opdock_text_take(&text));
}

/* The shape of a tensor or of a packed weight. Any other argument has no axes. */
static opdock_tensor shape_of(const opdock_case *parsed, uint32_t index) {
    const opdock_packed *packed = parsed->args[index].as.packed;
    return parsed->makers[index] ? (opdock_tensor){.ndim = packed->ndim, .shape = packed->shape}
                                 : parsed->tensors[index];
}

static int64_t elements_of(const opdock_case *parsed, uint32_t index) {
    const opdock_tensor tensor = shape_of(parsed, index);
    int64_t count = 1;
    for (int32_t axis = 0; axis < tensor.ndim; axis++)
        count *= tensor.shape[axis];
    return count;
}

/* Returns the first valid case in which argument `index` is smaller, or NULL. */
static char *shrink_tensor(const struct session *session, const char *case_text,
                           const opdock_case *parsed, uint32_t index) {
    const opdock_tensor tensor = shape_of(parsed, index);
    for (int32_t attempt = 0; attempt < 2 * tensor.ndim; attempt++) {
        char *text = halve_length(case_text, tensor.shape[attempt / 2], attempt % 2);
        opdock_case *other = NULL;
        const bool better = opdock_case_parse(session->context, text, &other) == OPDOCK_OK &&
                            elements_of(other, index) < elements_of(parsed, index);
        opdock_case_free(other);
        if (better)
            return text;
        free(text);
    }
    return NULL;
}

char *shrink_case(const struct session *session, const char *case_text) {
    opdock_case *parsed = NULL;
    char *next = NULL;
    if (opdock_case_parse(session->context, case_text, &parsed) == OPDOCK_OK)
        for (uint32_t i = 0; i < parsed->count && !next; i++)
            if (elements_of(parsed, i) > MAX_ELEMENTS)
                next = shrink_tensor(session, case_text, parsed, i);
    opdock_case_free(parsed);
    char *smallest = next ? shrink_case(session, next) : format_string("%s", case_text);
    free(next);
    return smallest;
}
