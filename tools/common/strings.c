/* Builds strings and lists of strings on the heap. */
#include "common/common.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *format_string(const char *format, ...) {
    char *text = NULL;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&text, format, args);
    va_end(args);
    return must(length < 0 ? NULL : text);
}

/* The array grows whenever the count is 0 or a power of two. */
void string_list_take(struct string_list *list, char *text) {
    if (!(list->count & (list->count - 1)))
        list->items = must(realloc(list->items, (2 * list->count + 1) * sizeof(char *)));
    list->items[list->count++] = must(text);
}

void string_list_add(struct string_list *list, const char *text) {
    string_list_take(list, strdup(text));
}

bool string_list_contains(const struct string_list *list, const char *text) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return true;
    return false;
}

char *string_list_join(const struct string_list *list) {
    opdock_text text = {0};
    for (size_t i = 0; i < list->count; i++)
        opdock_text_add(&text, "%s%s", i ? " " : "", list->items[i]);
    return must(opdock_text_take(&text));
}

void string_list_free(struct string_list *list) {
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct string_list){0};
}
