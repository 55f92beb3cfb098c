/* Makes a case small enough for a reference, knowing nothing of its op.
 *
 * A length is halved wherever it stands in a shape, which keeps tensors in agreement. Outer lengths
 * go first, so rows stay as they were for as long as they can. */
#include "tune/tune.h"

#include <ctype.h>
#include <stdlib.h>

enum { MOST_ELEMENTS = 1 << 18 };

/* With `options`, integers such as k=8 are halved too. */
static char *halved(const char *spelled, long long length, bool options) {
    opdock_text text = {0};
    bool in_shape = false;
    for (const char *at = spelled; *at;) {
        char *end = NULL;
        const bool starts = isdigit((unsigned char)*at) && at > spelled &&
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

static int64_t elements_of(const opdock_tensor *tensor) {
    int64_t count = 1;
    for (int32_t axis = 0; axis < tensor->ndim; axis++)
        count *= tensor->shape[axis];
    return count;
}

/* The first valid case with a smaller tensor `index`, or NULL. */
static char *smaller(const struct session *session, const char *spelled, const opdock_case *parsed,
                     uint32_t index) {
    const opdock_tensor *tensor = &parsed->tensors[index];
    for (int32_t attempt = 0; attempt < 2 * tensor->ndim; attempt++) {
        char *text = halved(spelled, tensor->shape[attempt / 2], attempt % 2);
        opdock_case *other = NULL;
        const bool better = opdock_case_parse(session->context, text, &other) == OPDOCK_OK &&
                            elements_of(&other->tensors[index]) < elements_of(tensor);
        opdock_case_free(other);
        if (better)
            return text;
        free(text);
    }
    return NULL;
}

char *case_shrunk(const struct session *session, const char *spelled) {
    opdock_case *parsed = NULL;
    char *next = NULL;
    if (opdock_case_parse(session->context, spelled, &parsed) == OPDOCK_OK)
        for (uint32_t i = 0; i < parsed->count && !next; i++)
            if (parsed->args[i].tag == OPDOCK_TAG_TENSOR &&
                elements_of(&parsed->tensors[i]) > MOST_ELEMENTS)
                next = smaller(session, spelled, parsed, i);
    opdock_case_free(parsed);
    char *least = next ? case_shrunk(session, next) : formatted("%s", spelled);
    free(next);
    return least;
}
