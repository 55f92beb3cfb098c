/* Prints the results of `opdock tune`, as text or JSON. */
#include "tune/tune.h"

#include <stdlib.h>

static void print_route(struct json route) {
    const struct json seconds = json_get(route, "seconds");
    const struct json flags = json_get(route, "flags");
    show_progress(NULL);
    printf("%s\n", json_field(route, "case"));
    for (size_t i = 0; i < json_count(seconds); i++) {
        printf("  %-18s %11.3f us", json_key_at(seconds, i),
               strtod(json_text(json_at(seconds, i)), NULL) * 1e6);
        for (size_t f = 0; i == 0 && f < json_count(flags); f++)
            printf("  %s=%s", json_key_at(flags, f), json_text(json_at(flags, f)));
        printf("\n");
    }
}

void tune_report_add(struct tune_report *report, const struct class_result *result, bool typical) {
    const struct json route = json_parse(result->route);
    const struct json wrong = json_get(route, "wrong");
    if (report->json)
        opdock_text_add(&report->results, "%s%s", report->tuned ? ", " : "", result->route);
    else if (result->changed || !typical)
        print_route(route);
    for (size_t i = 0; i < json_count(wrong); i++)
        print_error(EXIT_DONE, "%s is wrong, and is left out: %s", json_key_at(wrong, i),
                    json_text(json_at(wrong, i)));
    report->tuned++;
    report->changed += result->changed;
    report->wrong += result->wrong;
    json_free(route);
}

void tune_report_summary(struct tune_report *report, const opdock_device_info *info,
                         const char *path) {
    char *results = must(opdock_text_take(&report->results));
    opdock_text json = {0};
    show_progress(NULL);
    if (report->json) {
        opdock_json_open(&json, NULL, '{');
        opdock_json_string(&json, "device", info->name);
        opdock_json_string(&json, "model", info->model);
        opdock_json_int(&json, "tuned", (int64_t)report->tuned);
        opdock_json_int(&json, "changed", (int64_t)report->changed);
        opdock_json_int(&json, "failed", (int64_t)report->failed);
        opdock_json_int(&json, "wrong", (int64_t)report->wrong);
        opdock_text_add(&json, ", \"results\": [%s]", results);
        print_json_object(&json);
    } else if (report->tuned) {
        printf("%s (%s): %zu tuned, %zu changed, %zu failed; written to %s\n", info->name,
               info->model, report->tuned, report->changed, report->failed, path);
    }
    free(results);
}
