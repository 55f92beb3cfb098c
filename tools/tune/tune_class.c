/* Tunes one class: creates, checks and orders its candidates, and writes the route as JSON. */
#include "tune/candidates.h"

#include <stdlib.h>
#include <string.h>

static char *route_json(struct class_tuning *tuning, const struct candidate *leader) {
    struct candidate *const end = tuning->candidates + tuning->count;
    opdock_text json = {0};
    opdock_json_open(&json, NULL, '{');
    opdock_json_string(&json, "case", tuning->cases->texts[0]);
    opdock_json_open(&json, "order", '[');
    for (const struct candidate *at = tuning->candidates; at < end; at++)
        if (!at->wrong)
            opdock_json_string(&json, NULL, at->name);
    opdock_json_close(&json, ']');
    opdock_json_open(&json, "seconds", '{');
    for (struct candidate *at = tuning->candidates; at < end; at++)
        if (candidate_seconds(tuning, at) > 0)
            opdock_json_number(&json, at->name, candidate_seconds(tuning, at));
    opdock_json_close(&json, '}');
    opdock_json_open(&json, "flags", '{');
    for (size_t i = 0; leader && i < leader->flags.count; i++) {
        char *value = leader->flags.items[i];
        const char *name = strsep(&value, "=");
        opdock_json_string(&json, name, value);
        tuning->changed = true;
    }
    opdock_json_close(&json, '}');
    opdock_json_open(&json, "wrong", '{');
    for (const struct candidate *at = tuning->candidates; at < end; at++) {
        if (at->wrong)
            opdock_json_string(&json, at->name, at->wrong);
        tuning->changed |= at->wrong != NULL;
    }
    opdock_json_close(&json, '}');
    opdock_json_close(&json, '}');
    return must(opdock_text_take(&json));
}

static char *find_route(struct class_tuning *tuning) {
    bool any = false;
    for (size_t i = 0; i < tuning->count; i++)
        any |= tuning->candidates[i].active;
    if (!any)
        return NULL;
    check_candidates(tuning);
    for (size_t i = 0; i < tuning->cases->count && !tuning->failed; i++)
        tuning_expect_ok(tuning, bench_buffers_fill(tuning->buffers[i], tuning->session->seed));
    return route_json(tuning, order_candidates(tuning));
}

static void check_case_free(struct check_case *check) {
    check_buffers_destroy(check->buffers);
    opdock_case_free(check->parsed);
}

enum exit_status tune_class(const struct session *session, opdock_device *device,
                            struct ranks *ranks, const struct class_cases *cases,
                            struct class_result *result) {
    struct class_tuning tuning = {
        .session = session, .device = device, .ranks = ranks, .cases = cases};
    struct json root = {0};
    char *small_text = cases->typical ? shrink_case(session, cases->texts[0]) : NULL;
    tuning.small_check.case_text = small_text ? small_text : cases->texts[0];
    for (size_t i = 0; i < cases->count; i++) {
        tuning.full_checks[i].case_text = cases->texts[i];
        tuning_expect_ok(&tuning,
                         bench_buffers_create(session->context, ranks, cases->texts[i],
                                              session->quick ? QUICK_SAMPLES : SHORT_SAMPLES,
                                              &tuning.buffers[i]));
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a class has at least one case */
    const opdock_case *first = tuning.failed ? NULL : tuning.buffers[0]->parsed;
    tuning.failed = !first || session_explain(device, first, NULL, &root) != EXIT_DONE;
    candidates_create(&tuning, json_get(root, "candidates"));
    char *route = tuning.failed ? NULL : find_route(&tuning);
    *result = (struct class_result){tuning.failed ? NULL : route, tuning.changed, tuning.wrong};
    if (tuning.failed)
        free(route);
    for (size_t i = 0; i < tuning.count; i++)
        candidate_free(&tuning.candidates[i]);
    for (size_t i = 0; i < cases->count; i++) {
        bench_buffers_destroy(tuning.buffers[i]);
        check_case_free(&tuning.full_checks[i]);
    }
    check_case_free(&tuning.small_check);
    free(tuning.candidates);
    free(small_text);
    json_free(root);
    return tuning.failed ? EXIT_FAILED : EXIT_DONE;
}
