/* Groups cases into the classes by which calls are routed. */
#include "tune/tune.h"

#include "common/packer.h"

#include <stdlib.h>
#include <string.h>

static const uint64_t max_typical_bytes = 1 << 30;

struct entry {
    const char *case_text;
    char *class_name;
    uint64_t calls, bytes;
};

static int by_class_then_calls(const void *left, const void *right) {
    const struct entry *a = left;
    const struct entry *b = right;
    const int order = strcmp(a->class_name, b->class_name);
    if (order || a->calls == b->calls)
        return order ? order : strverscmp(b->case_text, a->case_text);
    return a->calls < b->calls ? 1 : -1;
}

static int by_bytes(const void *left, const void *right) {
    const struct class_cases *a = left;
    const struct class_cases *b = right;
    if (a->bytes == b->bytes)
        return strverscmp(a->texts[0], b->texts[0]);
    return a->bytes < b->bytes ? -1 : 1;
}

/* Sets the entry's bytes and class. Three kinds of case are skipped, by leaving `class_name` NULL.
 * One packs a weight, whose format follows from the route of the op that reads it.
 * One is a collective that was not asked for, since its ranks would be threads on this machine,
 * which is seldom how it runs. The last is a typical case so large that it would take longer
 * than all the rest, and perhaps more memory than there is. */
static enum exit_status classify(const struct session *session, opdock_device *device,
                                 struct entry *entry) {
    opdock_case *parsed = NULL;
    uint64_t written = 0;
    if (opdock_case_parse(session->context, entry->case_text, &parsed) != OPDOCK_OK)
        return print_error(EXIT_USAGE, "%s: %s", entry->case_text, opdock_last_error());
    const int comm = comm_position(parsed->op);
    opdock_traffic(parsed->op, parsed->args, parsed->count, &entry->bytes, &written);
    entry->bytes += written;
    const bool packs = op_packs(parsed->op);
    opdock_case_free(parsed);
    const bool wanted = !packs && (comm < 0 || session->operands.count || session->ranks_given) &&
                        (entry->bytes <= max_typical_bytes || cases_are_given(session));
    if (wanted && !(entry->class_name = class_name_of(session->context, device, entry->case_text)))
        return print_error(EXIT_FAILED, "%s: %s", entry->case_text, opdock_last_error());
    return EXIT_DONE;
}

enum exit_status class_cases_group(const struct session *session, opdock_device *device,
                                   const struct string_list *cases, const uint64_t *calls,
                                   struct class_cases **classes, size_t *class_count) {
    struct entry *entries = must(calloc(cases->count + 1, sizeof *entries));
    enum exit_status status = EXIT_DONE;
    size_t count = 0;
    for (size_t i = 0; i < cases->count && status == EXIT_DONE; i++) {
        entries[count] =
            (struct entry){.case_text = cases->items[i], .calls = calls ? calls[i] : 1};
        status = classify(session, device, &entries[count]);
        count += entries[count].class_name != NULL;
    }
    qsort(entries, count, sizeof *entries, by_class_then_calls);
    *classes = must(calloc(count + 1, sizeof **classes));
    *class_count = 0;
    for (size_t i = 0; i < count; i++) {
        *class_count += !i || strcmp(entries[i].class_name, entries[i - 1].class_name) != 0;
        struct class_cases *group = &(*classes)[*class_count - 1];
        if (group->count == MAX_CASES)
            continue;
        if (!group->count)
            group->class_name = must(strdup(entries[i].class_name));
        group->typical = !cases_are_given(session);
        group->bytes += entries[i].bytes;
        group->texts[group->count] = entries[i].case_text;
        group->calls[group->count++] = entries[i].calls ? (double)entries[i].calls : 1;
    }
    qsort(*classes, *class_count, sizeof **classes, by_bytes);
    for (size_t i = 0; i < count; i++)
        free(entries[i].class_name);
    free(entries);
    return status;
}

void class_cases_free(struct class_cases *classes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        free(classes[i].class_name);
        barred_free(&classes[i].barred);
    }
    free(classes);
}
