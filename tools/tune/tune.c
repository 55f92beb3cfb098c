/* opdock tune: sorts cases into classes, holds a contest for each, and saves as it goes. */
#include "tune/tune.h"

#include <opdock/sdk/clock.h>

#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const double seconds_between_saves = 30;
static const uint64_t most_typical_bytes = 1 << 30;

static volatile sig_atomic_t interrupted;

struct entry {
    const char *spelled;
    char *class_name;
    uint64_t calls, bytes;
};

struct tuning {
    struct session *session;
    opdock_device *device;
    struct team team;
    struct heat *heats;
    size_t count;
    struct words unsaved;
    size_t tuned, changed, failed, wrong;
    opdock_text results; /* JSON */
};

/* ---- Classes ---- */

static int by_class_then_calls(const void *left, const void *right) {
    const struct entry *a = left;
    const struct entry *b = right;
    const int order = strcmp(a->class_name, b->class_name);
    if (order || a->calls == b->calls)
        return order ? order : strverscmp(b->spelled, a->spelled);
    return a->calls < b->calls ? 1 : -1;
}

static int by_bytes(const void *left, const void *right) {
    const struct heat *a = left;
    const struct heat *b = right;
    if (a->bytes == b->bytes)
        return strverscmp(a->spelled[0], b->spelled[0]);
    return a->bytes < b->bytes ? -1 : 1;
}

/* Leaves `class_name` NULL for a collective that was not asked for: its ranks would be threads on
 * this machine, which is seldom how it runs. So too for a typical case so large that it would take
 * longer than all the rest, and perhaps more memory than there is. */
static enum exit_status describe(const struct tuning *tuning, struct entry *entry) {
    const struct session *session = tuning->session;
    opdock_case *parsed = NULL;
    uint64_t written = 0;
    if (opdock_case_parse(session->context, entry->spelled, &parsed) != OPDOCK_OK)
        return complain(EXIT_USAGE, "%s: %s", entry->spelled, opdock_last_error());
    const int comm = comm_position(parsed->op);
    opdock_traffic(parsed->op, parsed->args, parsed->count, &entry->bytes, &written);
    entry->bytes += written;
    opdock_case_free(parsed);
    const bool wanted = (comm < 0 || session->operands.count || session->ranks_given) &&
                        (entry->bytes <= most_typical_bytes || cases_are_given(session));
    if (wanted && !(entry->class_name = class_of_case(session, tuning->device, entry->spelled)))
        return complain(EXIT_FAILED, "%s: %s", entry->spelled, opdock_last_error());
    return EXIT_DONE;
}

/* The smallest first, so that a run which is cut short has done the most. */
static enum exit_status form_heats(struct tuning *tuning, const struct words *cases,
                                   const uint64_t *calls) {
    struct entry *entries = must(calloc(cases->count + 1, sizeof *entries));
    enum exit_status status = EXIT_DONE;
    size_t count = 0;
    for (size_t i = 0; i < cases->count && status == EXIT_DONE; i++) {
        entries[count] = (struct entry){.spelled = cases->items[i], .calls = calls ? calls[i] : 1};
        status = describe(tuning, &entries[count]);
        count += entries[count].class_name != NULL;
    }
    qsort(entries, count, sizeof *entries, by_class_then_calls);
    tuning->heats = must(calloc(count + 1, sizeof *tuning->heats));
    for (size_t i = 0; i < count; i++) {
        tuning->count += !i || strcmp(entries[i].class_name, entries[i - 1].class_name) != 0;
        struct heat *heat = &tuning->heats[tuning->count - 1];
        if (heat->count == MOST_CASES)
            continue;
        if (!heat->count)
            heat->class_name = must(strdup(entries[i].class_name));
        heat->typical = !cases_are_given(tuning->session);
        heat->bytes += entries[i].bytes;
        heat->spelled[heat->count] = entries[i].spelled;
        heat->calls[heat->count++] = entries[i].calls ? (double)entries[i].calls : 1;
    }
    qsort(tuning->heats, tuning->count, sizeof *tuning->heats, by_bytes);
    for (size_t i = 0; i < count; i++)
        free(entries[i].class_name);
    free(entries);
    return status;
}

static void list_heats(const struct tuning *tuning) {
    struct words cases = {0};
    for (size_t h = 0; h < tuning->count; h++)
        for (size_t i = 0; i < tuning->heats[h].count; i++)
            words_add(&cases, tuning->heats[h].spelled[i]);
    cases_print(&cases, tuning->session->json);
    words_free(&cases);
}

/* ---- Reporting ---- */

static void print_finding(struct json finding) {
    const struct json seconds = json_get(finding, "seconds");
    const struct json flags = json_get(finding, "flags");
    progress(NULL);
    printf("%s\n", json_field(finding, "case"));
    for (size_t i = 0; i < json_count(seconds); i++) {
        printf("  %-18s %11.3f us", json_key_at(seconds, i),
               strtod(json_text(json_at(seconds, i)), NULL) * 1e6);
        for (size_t f = 0; i == 0 && f < json_count(flags); f++)
            printf("  %s=%s", json_key_at(flags, f), json_text(json_at(flags, f)));
        printf("\n");
    }
}

static void announce(struct tuning *tuning, const struct verdict *verdict) {
    const struct json finding = json_parse(verdict->finding);
    const struct json wrong = json_get(finding, "wrong");
    if (tuning->session->json)
        opdock_text_add(&tuning->results, "%s%s", tuning->tuned ? ", " : "", verdict->finding);
    else if (verdict->changed || !tuning->heats->typical)
        print_finding(finding);
    for (size_t i = 0; i < json_count(wrong); i++)
        complain(EXIT_DONE, "%s is wrong, and is left out: %s", json_key_at(wrong, i),
                 json_text(json_at(wrong, i)));
    tuning->tuned++;
    tuning->changed += verdict->changed;
    tuning->wrong += verdict->wrong;
    json_free(finding);
}

static void print_summary(struct tuning *tuning, const char *path) {
    const opdock_device_info *info = opdock_device_describe(tuning->device);
    char *results = must(opdock_text_take(&tuning->results));
    opdock_text json = {0};
    progress(NULL);
    if (tuning->session->json) {
        opdock_json_open(&json, NULL, '{');
        opdock_json_string(&json, "device", info->name);
        opdock_json_string(&json, "model", info->model);
        opdock_json_int(&json, "tuned", (int64_t)tuning->tuned);
        opdock_json_int(&json, "changed", (int64_t)tuning->changed);
        opdock_json_int(&json, "failed", (int64_t)tuning->failed);
        opdock_json_int(&json, "wrong", (int64_t)tuning->wrong);
        opdock_text_add(&json, ", \"results\": [%s]", results);
        print_json_object(&json);
    } else if (tuning->tuned) {
        printf("%s (%s): %zu tuned, %zu changed, %zu failed; written to %s\n", info->name,
               info->model, tuning->tuned, tuning->changed, tuning->failed, path);
    }
    free(results);
}

/* ---- The run ---- */

/* Passes over a collective that the device has nothing for, as no ranks could meet there. */
static enum exit_status tune_class(struct tuning *tuning, const struct heat *heat) {
    const struct session *session = tuning->session;
    opdock_case *parsed = NULL;
    struct words impls = {0};
    struct verdict verdict = {0};
    int routed = -1;
    enum exit_status status = report(opdock_case_parse(session->context, *heat->spelled, &parsed));
    if (status == EXIT_DONE)
        status = session_candidates(session, tuning->device, parsed, &impls, &routed);
    if (status == EXIT_DONE && impls.count)
        status = team_form(&tuning->team, session, tuning->device, parsed);
    if (status == EXIT_DONE && impls.count)
        status = contest_hold(session, tuning->device, &tuning->team, heat, &verdict);
    if (verdict.finding) {
        announce(tuning, &verdict);
        words_take(&tuning->unsaved, verdict.finding);
    }
    words_free(&impls);
    opdock_case_free(parsed);
    return status;
}

static enum exit_status save(struct tuning *tuning, const struct destination *to) {
    const enum exit_status status =
        tuning->unsaved.count ? profile_merge(tuning->session, tuning->device, to, &tuning->unsaved)
                              : EXIT_DONE;
    words_free(&tuning->unsaved);
    return status;
}

static void on_interrupt(int number) {
    interrupted = number;
}

/* What was measured is saved even if the terminal closes, or the report's reader leaves. */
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
        progress("%zu of %zu: %s", done + 1, tuning->count, tuning->heats[done].spelled[0]);
        tuning->failed += tune_class(tuning, &tuning->heats[done]) != EXIT_DONE;
        if (to->file && opdock_now() > saved + seconds_between_saves) {
            status = save(tuning, to);
            saved = opdock_now();
        }
    }
    if (status == EXIT_DONE)
        status = save(tuning, to);
    if (status != EXIT_DONE)
        return status;
    print_summary(tuning, to->path);
    if (done < tuning->count)
        return complain(EXIT_FAILED, "stopped after %zu of %zu classes", done, tuning->count);
    if (!tuning->tuned && !tuning->failed)
        return complain(EXIT_FAILED, "nothing was tuned: %s",
                        tuning->count ? "no implementation takes it; see opdock explain"
                                      : "there is no case for this device");
    if (tuning->wrong)
        return complain(EXIT_FAILED, "an implementation is wrong in %zu of %zu classes",
                        tuning->wrong, tuning->count);
    return tuning->failed ? EXIT_FAILED : EXIT_DONE;
}

enum exit_status tune_main(struct session *session) {
    if (session->outputs.count != 1 && !session->list_only)
        return complain(EXIT_USAGE, "tune needs one -o FILE, for the profile");
    struct tuning tuning = {.session = session};
    struct words cases = {0};
    struct json old = {0};
    uint64_t *calls = NULL;
    if (!session->classes && !cases_are_given(session))
        session->classes = "f32";
    enum exit_status status =
        session->list_only ? EXIT_DONE : profile_read(session->destinations, &old);
    if (status == EXIT_DONE)
        status = report(opdock_device_open(session->context, session->device_name, &tuning.device));
    if (status == EXIT_DONE)
        status = session_list(session);
    if (status == EXIT_DONE && session->cases)
        status =
            recording_read(session, opdock_device_describe(tuning.device)->kind, &cases, &calls);
    else if (status == EXIT_DONE)
        status = cases_choose(session, tuning.device, OPDOCK_FOR_BENCH, &cases);
    if (status == EXIT_DONE)
        status = form_heats(&tuning, &cases, calls);
    if (status == EXIT_DONE)
        profile_find_bars(session, tuning.device, old, tuning.heats, tuning.count);
    json_free(old);
    if (status == EXIT_DONE && session->list_only)
        list_heats(&tuning);
    else if (status == EXIT_DONE)
        status = tune_all(&tuning, session->destinations);
    team_disband(&tuning.team);
    free(opdock_text_take(&tuning.results));
    for (size_t i = 0; i < tuning.count; i++) {
        free(tuning.heats[i].class_name);
        bars_free(&tuning.heats[i].bars);
    }
    free(tuning.heats);
    free(calls);
    words_free(&cases);
    return status;
}
