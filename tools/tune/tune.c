/* opdock tune: tunes one class after another, and saves the profile as it goes. */
#include "tune/tune.h"

#include <opdock/sdk/clock.h>

#include <signal.h>
#include <stdlib.h>

static const double seconds_between_saves = 30;
static volatile sig_atomic_t interrupted;

struct tuning {
    struct session *session;
    opdock_device *device;
    struct ranks ranks;
    struct class_cases *classes;
    size_t count;
    struct string_list unsaved; /* routes, as JSON */
    struct tune_report report;
};

static void print_cases(const struct tuning *tuning) {
    struct string_list cases = {0};
    for (size_t c = 0; c < tuning->count; c++)
        for (size_t i = 0; i < tuning->classes[c].count; i++)
            string_list_add(&cases, tuning->classes[c].texts[i]);
    cases_print(&cases, tuning->session->json);
    string_list_free(&cases);
}

/* Skips a class that has no implementation on the device, where a collective's ranks could not
 * start. */
static enum exit_status process_class(struct tuning *tuning, const struct class_cases *group) {
    const struct session *session = tuning->session;
    opdock_case *parsed = NULL;
    struct string_list impls = {0};
    struct class_result result = {0};
    int routed = -1;
    enum exit_status status =
        report_status(opdock_case_parse(session->context, *group->texts, &parsed));
    if (status == EXIT_DONE)
        status = session_candidates(session, tuning->device, parsed, &impls, &routed);
    if (status == EXIT_DONE && impls.count)
        status = ranks_start(&tuning->ranks, session, tuning->device, parsed);
    if (status == EXIT_DONE && impls.count)
        status = tune_class(session, tuning->device, &tuning->ranks, group, &result);
    if (result.route) {
        tune_report_add(&tuning->report, &result, group->typical);
        string_list_take(&tuning->unsaved, result.route);
    }
    string_list_free(&impls);
    opdock_case_free(parsed);
    return status;
}

static enum exit_status save(struct tuning *tuning, const struct destination *to) {
    const enum exit_status status =
        tuning->unsaved.count ? profile_save(tuning->session, tuning->device, to, &tuning->unsaved)
                              : EXIT_DONE;
    string_list_free(&tuning->unsaved);
    return status;
}

static void on_interrupt(int number) {
    interrupted = number;
}

/* Lets the run save what it has measured, even if the terminal closes or the output's reader
 * exits. */
static void catch_interrupts(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    const struct sigaction once = {.sa_handler = on_interrupt,
                                   .sa_flags = (int)(SA_RESETHAND | SA_RESTART)};
    struct sigaction old;
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
            sigaction(numbers[i], &once, NULL);
    signal(SIGPIPE, SIG_IGN);
}

static enum exit_status tune_all(struct tuning *tuning, const struct destination *to) {
    catch_interrupts();
    enum exit_status status = EXIT_DONE;
    double saved = opdock_now();
    size_t done = 0;
    for (; done < tuning->count && status == EXIT_DONE && !interrupted; done++) {
        show_progress("%zu of %zu: %s", done + 1, tuning->count, tuning->classes[done].texts[0]);
        tuning->report.failed += process_class(tuning, &tuning->classes[done]) != EXIT_DONE;
        if (to->file && opdock_now() > saved + seconds_between_saves) {
            status = save(tuning, to);
            saved = opdock_now();
        }
    }
    if (status == EXIT_DONE)
        status = save(tuning, to);
    if (status != EXIT_DONE)
        return status;
    tune_report_summary(&tuning->report, opdock_device_describe(tuning->device), to->path);
    if (done < tuning->count)
        return print_error(EXIT_FAILED, "stopped after %zu of %zu classes", done, tuning->count);
    if (!tuning->report.tuned && !tuning->report.failed)
        return print_error(EXIT_FAILED, "nothing was tuned: %s",
                           tuning->count ? "no implementation takes it; see opdock explain"
                                         : "there is no case for this device");
    if (tuning->report.wrong)
        return print_error(EXIT_FAILED, "an implementation is wrong in %zu of %zu classes",
                           tuning->report.wrong, tuning->count);
    return tuning->report.failed ? EXIT_FAILED : EXIT_DONE;
}

enum exit_status tune_main(struct session *session) {
    if (session->outputs.count != 1 && !session->list_only)
        return print_error(EXIT_USAGE, "tune needs one -o FILE, for the profile");
    struct tuning tuning = {.session = session, .report.json = session->json};
    struct string_list cases = {0};
    struct json old = {0};
    uint64_t *calls = NULL;
    if (!session->classes && !cases_are_given(session))
        session->classes = "f32";
    enum exit_status status =
        session->list_only ? EXIT_DONE : profile_read(session->destinations, &old);
    if (status == EXIT_DONE)
        status = report_status(
            opdock_device_open(session->context, session->device_name, &tuning.device));
    if (status == EXIT_DONE)
        status = session_load_listing(session);
    if (status == EXIT_DONE && session->cases)
        status =
            case_file_read(session, opdock_device_describe(tuning.device)->kind, &cases, &calls);
    else if (status == EXIT_DONE)
        status = cases_choose(session, tuning.device, OPDOCK_FOR_BENCH, &cases);
    if (status == EXIT_DONE)
        status = class_cases_group(session, tuning.device, &cases, calls, &tuning.classes,
                                   &tuning.count);
    if (status == EXIT_DONE)
        profile_find_barred(session, tuning.device, old, tuning.classes, tuning.count);
    json_free(old);
    if (status == EXIT_DONE && session->list_only)
        print_cases(&tuning);
    else if (status == EXIT_DONE)
        status = tune_all(&tuning, session->destinations);
    ranks_stop(&tuning.ranks);
    free(opdock_text_take(&tuning.report.results));
    class_cases_free(tuning.classes, tuning.count);
    free(calls);
    string_list_free(&cases);
    return status;
}
