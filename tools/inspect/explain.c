/* opdock explain: prints which implementation runs a case and why, and may draw its plan. */
#include "common/files.h"
#include "common/ranks.h"
#include "inspect/inspect.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_explanation(const char *case_text, struct json root) {
    struct json outputs = json_get(root, "outputs");
    struct json candidates = json_get(root, "candidates");
    struct json flags = json_get(root, "flags");
    printf("%s ->", case_text);
    for (size_t i = 0; i < json_count(outputs); i++)
        printf(" %s", json_text(json_at(outputs, i)));
    printf(" on %s\n", json_field(root, "device"));
    if (*json_field(root, "chosen"))
        printf("  runs on %s: ", json_field(root, "chosen"));
    else
        printf("  cannot run: ");
    puts(json_field(root, "reason"));
    if (*json_field(root, "plan"))
        printf("  plan: %s\n", json_field(root, "plan"));
    if (*json_field(root, "format"))
        printf("  format: %s\n", json_field(root, "format"));
    if (*json_field(root, "steps"))
        printf("  steps: %s\n", json_field(root, "steps"));
    if (strcmp(json_field(root, "scratch_bytes"), "0") != 0)
        printf("  scratch: %s bytes\n", json_field(root, "scratch_bytes"));

    printf("Candidates, ranked for calls like %s %s\n", json_field(root, "op"),
           json_field(root, "routed_like"));
    const bool measured = *json_field(root, "measured_on");
    if (measured)
        printf("  with the profile's times for %s\n", json_field(root, "measured_on"));
    for (size_t i = 0; i < json_count(candidates); i++) {
        struct json candidate = json_at(candidates, i);
        const char *reason = json_field(candidate, "reason");
        const char *seconds = json_field(candidate, "seconds");
        printf("  %-18s priority %-4s ", json_field(candidate, "name"),
               json_field(candidate, "priority"));
        if (*seconds)
            printf("%11.3f us  ", strtod(seconds, NULL) * 1e6);
        else if (measured)
            printf("%14s  ", "not timed");
        printf("%s%s%s\n", json_field(candidate, "verdict"), *reason ? ": " : "", reason);
    }
    if (json_count(flags))
        puts("Flags");
    for (size_t i = 0; i < json_count(flags); i++) {
        struct json flag = json_at(flags, i);
        const char *where = json_field(flag, "where");
        printf("  %-18s %-13s %s%s%s\n", json_key_at(flags, i), json_field(flag, "value"),
               json_field(flag, "source"), *where ? ", " : "", where);
    }
    const struct json warnings = json_get(root, "warnings");
    for (size_t i = 0; i < json_count(warnings); i++)
        printf("%s  %s\n", i ? "" : "Warnings\n", json_text(json_at(warnings, i)));
}

static enum exit_status draw(const struct destination *to, opdock_device *device,
                             const opdock_case *parsed, const opdock_options *options) {
    char *svg = NULL;
    enum exit_status status =
        report_status(opdock_draw(device, parsed->op, parsed->args, parsed->count, options, &svg));
    if (status == EXIT_DONE)
        status = file_write_text(to, svg);
    opdock_text_free(svg);
    return status;
}

enum exit_status explain_main(struct session *session) {
    if (session->outputs.count > 1)
        return print_error(EXIT_USAGE, "explain takes one --svg FILE");
    opdock_options options = {.size = sizeof options, .scope = session->scope};
    opdock_device *device = NULL;
    opdock_case *parsed = NULL;
    char *text = NULL;
    char *case_text = string_list_join(&session->operands);
    enum exit_status status = report_usage(opdock_case_parse(session->context, case_text, &parsed));
    if (status == EXIT_DONE)
        status = report_status(opdock_device_open(session->context, session->device_name, &device));
    struct ranks ranks = {0};
    if (status == EXIT_DONE && session->ranks_given)
        status = ranks_start(&ranks, session, device, parsed);
    if (status == EXIT_DONE && session->ranks_given)
        ranks_set_comm(&ranks, 0, parsed->op, parsed->args);
    if (status == EXIT_DONE)
        status = report_status(
            opdock_explain(device, parsed->op, parsed->args, parsed->count, &options, &text));
    if (status == EXIT_DONE) {
        struct json root = json_parse(text);
        if (session->json)
            puts(text);
        else
            print_explanation(case_text, root);
        status = *json_field(root, "chosen") ? EXIT_DONE : EXIT_FAILED;
        json_free(root);
    }
    if (status == EXIT_DONE && session->outputs.count)
        status = draw(session->destinations, device, parsed, &options);
    ranks_stop(&ranks);
    opdock_text_free(text);
    opdock_case_free(parsed);
    free(case_text);
    return status;
}
