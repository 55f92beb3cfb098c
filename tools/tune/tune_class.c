/* Finds the order and the flags for one class.
 *
 * The candidates start in the order of their priorities. Those that are right then pass each other
 * by winning duels, and those that take none of the cases keep their places. Last, the leader and
 * any that are close to it try other values for their flags.
 *
 * A reference takes minutes on the largest typical cases. So these are checked in small, and in
 * full only for what is about to change the route. */
#include "check/check_buffers.h"
#include "tune/tune.h"

#include <stdlib.h>
#include <string.h>

static const double close_behind = 1.25;

struct entrant {
    const char *name;
    long priority;
    struct words flags; /* "plugin.flag=value" */
    opdock_scope *scope;
    struct runner runner;
    bool racing;  /* it takes a case, and has not been found wrong */
    bool vouched; /* it is right at full size */
    char *wrong;
    const char *barred; /* what an earlier run found, or NULL */
};

/* A case with the reference's outputs, which are made when first needed. */
struct exam {
    const char *spelled;
    opdock_case *parsed;
    struct specimen *all;
};

struct contest {
    const struct session *session;
    opdock_device *device;
    struct team *team;
    const struct heat *heat;
    struct field *fields[MOST_CASES];
    struct exam exams[MOST_CASES], small;
    struct entrant *entrants;
    size_t count;
    bool changed;
    bool wrong;
    bool failed; /* and so nothing that it has found counts */
};

static bool went_well(struct contest *contest, bool well, const char *problem) {
    if (!well && !contest->failed)
        complain(EXIT_FAILED, "%s: %s", contest->heat->spelled[0], problem);
    contest->failed |= !well;
    return !contest->failed;
}

static bool succeeded(struct contest *contest, opdock_status status) {
    return went_well(contest, status == OPDOCK_OK, team_problem(contest->team));
}

/* ---- Entrants ---- */

static void enter(struct contest *contest, struct entrant *entrant) {
    const struct session *session = contest->session;
    opdock_text text = {0};
    for (size_t i = 0; i < entrant->flags.count; i++)
        opdock_text_add(&text, "%s,", entrant->flags.items[i]);
    opdock_text_add(&text, "%s", session->flags);
    char *flags = must(opdock_text_take(&text));
    succeeded(contest,
              opdock_scope_create(session->context, flags, entrant->name, &entrant->scope));
    free(flags);
    for (size_t i = 0; i < contest->heat->count && !contest->failed; i++) {
        const opdock_status status = fields_admit(contest->fields[i], entrant->scope);
        if (status == OPDOCK_ERROR_UNSUPPORTED || !succeeded(contest, status))
            continue;
        entrant->runner.timers[i] = (struct timer){contest->fields[i], .scope = entrant->scope};
        entrant->racing = true;
    }
}

static void dismiss(struct entrant *entrant) {
    words_free(&entrant->flags);
    opdock_scope_destroy(entrant->scope);
    free(entrant->wrong);
}

static int by_priority(const void *left, const void *right) {
    const struct entrant *a = left;
    const struct entrant *b = right;
    return a->priority != b->priority ? (a->priority < b->priority ? 1 : -1)
                                      : strcmp(a->name, b->name);
}

static bool is_within(const char *name, const char *impl) {
    const size_t length = impl ? strlen(impl) : 0;
    return !impl || (strncmp(name, impl, length) == 0 && (!name[length] || name[length] == '/'));
}

static void enlist(struct contest *contest, struct json candidates) {
    contest->entrants = must(calloc(json_count(candidates) + 1, sizeof *contest->entrants));
    for (size_t i = 0; i < json_count(candidates); i++) {
        const struct json candidate = json_at(candidates, i);
        const char *name = json_field(candidate, "name");
        const char *verdict = json_field(candidate, "verdict");
        if (is_within(name, "reference") || strcmp(verdict, "unavailable") == 0)
            continue;
        struct entrant *entrant = &contest->entrants[contest->count++];
        entrant->name = name;
        entrant->priority = strtol(json_field(candidate, "priority"), NULL, 10);
        entrant->barred = *json_field(candidate, "wrong")
                              ? json_field(candidate, "wrong")
                              : bars_problem(&contest->heat->bars, name);
        if (strcmp(verdict, "denied") != 0 && is_within(name, contest->session->impl))
            enter(contest, entrant);
    }
    qsort(contest->entrants, contest->count, sizeof *contest->entrants, by_priority);
}

/* ---- Checking ---- */

/* A collective that fails leaves its communicators useless. */
static void regroup(struct contest *contest, const opdock_case *parsed) {
    struct team *team = contest->team;
    contest->failed |= team_form(team, contest->session, contest->device, parsed) != EXIT_DONE;
    for (size_t i = 0; i < contest->heat->count; i++)
        for (int32_t rank = 0; rank < team->ranks; rank++)
            team_enter(team, rank, parsed->op, contest->fields[i][rank].parsed->args);
}

/* False if it declines the case. */
static bool sit(struct contest *contest, struct exam *exam, struct entrant *entrant) {
    const struct session *session = contest->session;
    if (!exam->all) {
        if (!succeeded(contest, opdock_case_parse(session->context, exam->spelled, &exam->parsed)))
            return true;
        exam->all = specimens_create(contest->team, exam->parsed, exam->spelled, session->seed);
        went_well(contest, !*exam->all->problem, exam->all->problem);
    }
    if (contest->failed)
        return true;
    opdock_plan plan;
    specimens_enter(exam->all, contest->team);
    if (specimens_query(exam->all, entrant->scope, &plan) == OPDOCK_ERROR_UNSUPPORTED)
        return false;
    const char *problem =
        specimens_try(exam->all, contest->team, (struct manner){.scope = entrant->scope});
    if (problem && went_well(contest, !exam->all->out_of_memory, problem)) {
        entrant->wrong = formatted("on %s, %s", exam->spelled, problem);
        entrant->racing = false;
        contest->wrong = true;
        regroup(contest, contest->exams->parsed ? contest->exams->parsed : exam->parsed);
    }
    return true;
}

static bool vouch(struct contest *contest, struct entrant *entrant) {
    for (size_t i = 0; i < contest->heat->count && entrant->racing && !entrant->vouched; i++)
        if (entrant->runner.timers[i].field)
            sit(contest, &contest->exams[i], entrant);
    return entrant->vouched = entrant->racing && !contest->failed;
}

/* Where one is wrong, another takes its calls, so all are checked in full. One that was wrong on
 * any case of the class is not cleared by being right on these. */
static void examine(struct contest *contest) {
    bool in_full = strcmp(contest->small.spelled, contest->exams->spelled) == 0;
    for (struct entrant *at = contest->entrants; at < contest->entrants + contest->count; at++) {
        if (at->barred) {
            at->wrong = must(strdup(at->barred));
            contest->wrong |= at->racing;
            at->racing = false;
        }
        if (at->racing && (in_full || !sit(contest, &contest->small, at)))
            vouch(contest, at);
        contest->changed |= at->wrong != NULL;
    }
    for (size_t i = 0; i < contest->count && contest->changed; i++)
        vouch(contest, &contest->entrants[i]);
}

/* ---- Timing ---- */

static bool beats(struct contest *contest, struct entrant *challenger, struct entrant *holder) {
    bool wins = false;
    return !contest->failed &&
           succeeded(contest, duel(contest->heat, &challenger->runner, &holder->runner, &wins)) &&
           wins;
}

/* The nearest one before it that races, or NULL. */
static struct entrant *ahead_of(const struct contest *contest, struct entrant *entrant) {
    while (entrant > contest->entrants)
        if ((--entrant)->racing)
            return entrant;
    return NULL;
}

/* Returns where it then is. */
static struct entrant *pass(struct contest *contest, struct entrant *behind,
                            struct entrant *ahead) {
    const struct entrant passed = *ahead;
    *ahead = *behind;
    *behind = passed;
    contest->changed = true;
    return ahead;
}

static void climb(struct contest *contest, struct entrant *entrant) {
    for (struct entrant *ahead = NULL; (ahead = ahead_of(contest, entrant));) {
        if (!beats(contest, entrant, ahead) || !vouch(contest, entrant))
            return;
        entrant = pass(contest, entrant, ahead);
    }
}

static double seconds_of(struct contest *contest, struct entrant *entrant) {
    double seconds = 0;
    if (entrant->racing && !contest->failed)
        succeeded(contest, runner_seconds(&entrant->runner, &seconds));
    return seconds;
}

/* Whether it takes the same cases under other flags. */
static bool enters_like(struct contest *contest, struct entrant *varied,
                        const struct entrant *entrant) {
    bool alike = true;
    enter(contest, varied);
    for (size_t i = 0; i < contest->heat->count; i++)
        alike &= !varied->runner.timers[i].field == !entrant->runner.timers[i].field;
    return alike;
}

/* The same with one flag set anew, if it is then faster and right. */
static bool improve(struct contest *contest, struct entrant *entrant, const char *setting) {
    struct entrant varied = {.name = entrant->name, .priority = entrant->priority};
    for (size_t i = 0; i < entrant->flags.count; i++)
        if (strncmp(entrant->flags.items[i], setting, strcspn(setting, "=") + 1) != 0)
            words_add(&varied.flags, entrant->flags.items[i]);
    words_add(&varied.flags, setting);
    const bool better = enters_like(contest, &varied, entrant) &&
                        beats(contest, &varied, entrant) && vouch(contest, &varied);
    if (varied.wrong)
        complain(EXIT_DONE, "%s is not used for %s: %s", setting, varied.name, varied.wrong);
    dismiss(better ? entrant : &varied);
    if (better)
        *entrant = varied;
    return better;
}

/* Leaves alone what the config, the environment or --flag sets, since those hide a profile. What an
 * earlier profile set stays until it is beaten. */
static bool tune_flags(struct contest *contest, struct entrant *entrant) {
    const opdock_case *parsed = contest->fields[0]->parsed;
    struct words tries = {0};
    struct json root = {0};
    bool improved = false;
    for (size_t i = 1; i < contest->heat->count && !entrant->runner.timers[0].field; i++)
        parsed = entrant->runner.timers[i].field ? contest->fields[i]->parsed : parsed;
    contest->failed |= session_explain(contest->device, parsed, entrant->scope, &root) != EXIT_DONE;
    const struct json flags = json_get(root, "flags");
    for (size_t i = 0; i < json_count(flags); i++)
        if (strcmp(json_field(json_at(flags, i), "source"), "profile") == 0)
            words_take(&entrant->flags, formatted("%s=%s", json_key_at(flags, i),
                                                  json_field(json_at(flags, i), "value")));
    session_tries(contest->session, json_field(root, "op"), entrant->name, &tries);
    for (size_t i = 0; i < tries.count && !contest->failed; i++) {
        const char *value = strchr(tries.items[i], '=') + 1;
        char *name = formatted("%.*s", (int)(value - 1 - tries.items[i]), tries.items[i]);
        const struct json flag = json_get(flags, name);
        if (strstr("default manifest profile", json_field(flag, "source")) &&
            strcmp(json_field(flag, "value"), value) != 0)
            improved |= improve(contest, entrant, tries.items[i]);
        free(name);
    }
    words_free(&tries);
    json_free(root);
    return improved;
}

/* Flags that let a rival pass may do as much for the leader, which then takes them and stays. */
static bool passes_by_flags(struct contest *contest, struct entrant *rival,
                            struct entrant *leader) {
    if (!tune_flags(contest, rival) || !beats(contest, rival, leader))
        return false;
    struct entrant alike = {.name = leader->name, .priority = leader->priority};
    for (size_t i = 0; i < rival->flags.count; i++)
        words_add(&alike.flags, rival->flags.items[i]);
    const bool stays = enters_like(contest, &alike, leader) && !beats(contest, rival, &alike) &&
                       vouch(contest, &alike);
    dismiss(stays ? leader : &alike);
    if (stays)
        *leader = alike;
    return !stays;
}

/* Returns the leader, or NULL. */
static struct entrant *race(struct contest *contest) {
    struct entrant *const end = contest->entrants + contest->count;
    struct entrant *leader = NULL;
    for (struct entrant *at = contest->entrants; at < end; at++)
        if (at->racing)
            climb(contest, at);
    for (struct entrant *at = contest->entrants; at < end && !contest->failed; at++) {
        if (at->racing && !leader) {
            leader = at;
            tune_flags(contest, leader);
        } else if (at->racing &&
                   seconds_of(contest, at) < close_behind * seconds_of(contest, leader) &&
                   passes_by_flags(contest, at, leader)) {
            for (struct entrant *moving = at; moving != leader;)
                moving = pass(contest, moving, ahead_of(contest, moving));
        }
    }
    return leader;
}

/* ---- The whole ---- */

static char *write_finding(struct contest *contest, const struct entrant *leader) {
    struct entrant *const end = contest->entrants + contest->count;
    opdock_text json = {0};
    opdock_json_open(&json, NULL, '{');
    opdock_json_string(&json, "case", contest->heat->spelled[0]);
    opdock_json_open(&json, "order", '[');
    for (const struct entrant *at = contest->entrants; at < end; at++)
        if (!at->wrong)
            opdock_json_string(&json, NULL, at->name);
    opdock_json_close(&json, ']');
    opdock_json_open(&json, "seconds", '{');
    for (struct entrant *at = contest->entrants; at < end; at++)
        if (seconds_of(contest, at) > 0)
            opdock_json_number(&json, at->name, seconds_of(contest, at));
    opdock_json_close(&json, '}');
    opdock_json_open(&json, "flags", '{');
    for (size_t i = 0; leader && i < leader->flags.count; i++) {
        char *value = leader->flags.items[i];
        const char *name = strsep(&value, "=");
        opdock_json_string(&json, name, value);
        contest->changed = true;
    }
    opdock_json_close(&json, '}');
    opdock_json_open(&json, "wrong", '{');
    for (const struct entrant *at = contest->entrants; at < end; at++) {
        if (at->wrong)
            opdock_json_string(&json, at->name, at->wrong);
        contest->changed |= at->wrong != NULL;
    }
    opdock_json_close(&json, '}');
    opdock_json_close(&json, '}');
    return must(opdock_text_take(&json));
}

static char *hold(struct contest *contest) {
    bool any = false;
    for (size_t i = 0; i < contest->count; i++)
        any |= contest->entrants[i].racing;
    if (!any)
        return NULL;
    examine(contest);
    for (size_t i = 0; i < contest->heat->count && !contest->failed; i++)
        succeeded(contest, fields_fill(contest->fields[i], contest->session->seed));
    return write_finding(contest, race(contest));
}

static void exam_free(struct exam *exam) {
    specimens_destroy(exam->all);
    opdock_case_free(exam->parsed);
}

enum exit_status contest_hold(const struct session *session, opdock_device *device,
                              struct team *team, const struct heat *heat, struct verdict *verdict) {
    struct contest contest = {.session = session, .device = device, .team = team, .heat = heat};
    struct json root = {0};
    char *small = heat->typical ? case_shrunk(session, heat->spelled[0]) : NULL;
    contest.small.spelled = small ? small : heat->spelled[0];
    for (size_t i = 0; i < heat->count; i++) {
        contest.exams[i].spelled = heat->spelled[i];
        succeeded(&contest, fields_lay(session->context, team, heat->spelled[i],
                                       session->quick ? QUICK : BRISK, &contest.fields[i]));
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a heat has at least one case */
    const opdock_case *first = contest.failed ? NULL : contest.fields[0]->parsed;
    contest.failed = !first || session_explain(device, first, NULL, &root) != EXIT_DONE;
    enlist(&contest, json_get(root, "candidates"));
    char *finding = contest.failed ? NULL : hold(&contest);
    *verdict = (struct verdict){contest.failed ? NULL : finding, contest.changed, contest.wrong};
    if (contest.failed)
        free(finding);
    for (size_t i = 0; i < contest.count; i++)
        dismiss(&contest.entrants[i]);
    for (size_t i = 0; i < heat->count; i++) {
        fields_destroy(contest.fields[i]);
        exam_free(&contest.exams[i]);
    }
    exam_free(&contest.small);
    free(contest.entrants);
    free(small);
    json_free(root);
    return contest.failed ? EXIT_FAILED : EXIT_DONE;
}
