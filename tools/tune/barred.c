/* Keeps the list of implementations that are barred from a class because they were wrong. */
#include "tune/tune.h"

#include <string.h>

const char *barred_reason(const struct barred_impls *barred, const char *impl) {
    for (size_t i = 0; i < barred->impls.count; i++)
        if (strcmp(barred->impls.items[i], impl) == 0)
            return barred->reasons.items[i];
    return NULL;
}

void barred_add(struct barred_impls *barred, struct json wrong, size_t index) {
    if (barred_reason(barred, json_key_at(wrong, index)))
        return;
    string_list_add(&barred->impls, json_key_at(wrong, index));
    string_list_add(&barred->reasons, json_text(json_at(wrong, index)));
}

void barred_add_all(struct barred_impls *barred, struct json route) {
    const struct json wrong = json_get(route, "wrong");
    for (size_t i = 0; i < json_count(wrong); i++)
        barred_add(barred, wrong, i);
}

void barred_free(struct barred_impls *barred) {
    string_list_free(&barred->impls);
    string_list_free(&barred->reasons);
}
