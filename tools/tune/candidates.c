/* Creates the candidates of a class, each with its scope and timers. */
#include "tune/candidates.h"

#include <stdlib.h>
#include <string.h>

bool tuning_expect(struct class_tuning *tuning, bool ok, const char *problem) {
    if (!ok && !tuning->failed)
        print_error(EXIT_FAILED, "%s: %s", tuning->cases->texts[0], problem);
    tuning->failed |= !ok;
    return !tuning->failed;
}

bool tuning_expect_ok(struct class_tuning *tuning, opdock_status status) {
    return tuning_expect(tuning, status == OPDOCK_OK, ranks_error(tuning->ranks));
}

void candidate_prepare(struct class_tuning *tuning, struct candidate *candidate) {
    const struct session *session = tuning->session;
    opdock_text text = {0};
    for (size_t i = 0; i < candidate->flags.count; i++)
        opdock_text_add(&text, "%s,", candidate->flags.items[i]);
    opdock_text_add(&text, "%s", session->flags);
    char *flags = must(opdock_text_take(&text));
    tuning_expect_ok(
        tuning, opdock_scope_create(session->context, flags, candidate->name, &candidate->scope));
    free(flags);
    for (size_t i = 0; i < tuning->cases->count && !tuning->failed; i++) {
        const opdock_status status =
            bench_buffers_reserve_scratch(tuning->buffers[i], candidate->scope);
        if (status == OPDOCK_ERROR_UNSUPPORTED || !tuning_expect_ok(tuning, status))
            continue;
        candidate->timings.timers[i] =
            (struct timer){tuning->buffers[i], .scope = candidate->scope};
        candidate->active = true;
    }
}

void candidate_free(struct candidate *candidate) {
    string_list_free(&candidate->flags);
    opdock_scope_destroy(candidate->scope);
    free(candidate->wrong);
}

static int by_priority(const void *left, const void *right) {
    const struct candidate *a = left;
    const struct candidate *b = right;
    return a->priority != b->priority ? (a->priority < b->priority ? 1 : -1)
                                      : strcmp(a->name, b->name);
}

static bool name_matches(const char *name, const char *impl) {
    const size_t length = impl ? strlen(impl) : 0;
    return !impl || (strncmp(name, impl, length) == 0 && (!name[length] || name[length] == '/'));
}

void candidates_create(struct class_tuning *tuning, struct json listed) {
    tuning->candidates = must(calloc(json_count(listed) + 1, sizeof *tuning->candidates));
    for (size_t i = 0; i < json_count(listed); i++) {
        const struct json entry = json_at(listed, i);
        const char *name = json_field(entry, "name");
        const char *verdict = json_field(entry, "verdict");
        if (name_matches(name, "reference") || strcmp(verdict, "unavailable") == 0)
            continue;
        struct candidate *candidate = &tuning->candidates[tuning->count++];
        candidate->name = name;
        candidate->priority = strtol(json_field(entry, "priority"), NULL, 10);
        candidate->barred = *json_field(entry, "wrong")
                                ? json_field(entry, "wrong")
                                : barred_reason(&tuning->cases->barred, name);
        if (strcmp(verdict, "denied") != 0 && name_matches(name, tuning->session->impl))
            candidate_prepare(tuning, candidate);
    }
    qsort(tuning->candidates, tuning->count, sizeof *tuning->candidates, by_priority);
}
