/* opdock bench
 *
 * The device's bare loops over as many bytes race first. The winner, as the ceiling, then races the
 * implementations afresh, since the best of several noisy times flatters. In a race the contenders
 * take turns, one sample each, so that a busy moment of the machine falls on all alike. */
#include "bench/bench.h"
#include "bench/timer.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLES = 7 };
static const double hopeless_seconds = 1e-3, hopeless_ratio = 10;

struct contender {
    struct timer timer;
    const char *name;
    opdock_scope *scope; /* NULL for a bare loop */
    bool retired;        /* its first sample stands for all */
    double samples[SAMPLES], host_samples[SAMPLES];
};

static opdock_status take_sample(struct contender *contender, int round) {
    struct timer *timer = &contender->timer;
    const struct field *field = timer->field;
    const opdock_status status =
        timer->empty ? OPDOCK_OK : timer_sample(timer, &contender->samples[round]);
    const bool queued = !(field->info->traits & OPDOCK_HOST_MEMORY) && field->team->ranks == 1;
    if (status == OPDOCK_OK && queued && field->pace != QUICK && (!timer->bare || timer->empty))
        return timer_sample_host(*timer, &contender->host_samples[round]);
    return status;
}

static opdock_status race(struct contender *all, size_t count, const char *spelled) {
    opdock_status status = OPDOCK_OK;
    for (int round = 0; round < SAMPLES && status == OPDOCK_OK; round++) {
        progress("%d of %d: %s", round + 1, SAMPLES, spelled);
        for (size_t i = 0; i < count && status == OPDOCK_OK; i++)
            status = all[i].retired ? OPDOCK_OK : take_sample(&all[i], round);
    }
    return status;
}

/* A quick race times one call of each first, since a fallback can take seconds on a case that
 * suits it badly. */
static opdock_status retire_hopeless(struct contender *all, size_t count) {
    double best = HUGE_VAL;
    for (size_t i = 0; i < count; i++) {
        struct timer once = all[i].timer;
        once.calls = 1;
        const opdock_status status = timer_sample(&once, all[i].samples);
        if (status != OPDOCK_OK)
            return status;
        best = *all[i].samples < best ? *all[i].samples : best;
    }
    for (struct contender *at = all; at < all + count; at++) {
        at->retired = *at->samples > hopeless_seconds && *at->samples > hopeless_ratio * best;
        for (int round = 1; round < SAMPLES; round++)
            at->samples[round] = *at->samples;
    }
    return OPDOCK_OK;
}

/* Adds the fastest bare loop and an empty launch, if the device has ceilings. */
static opdock_status enlist_ceiling(struct field *field, const opdock_scope *flags,
                                    const char *spelled, struct contender *all, size_t *count) {
    size_t loops = 0;
    while (field->info->ceilings[loops])
        loops++;
    if (!loops || !field->timed_bare)
        return OPDOCK_OK;
    struct contender *heat = must(calloc(loops, sizeof *heat));
    for (uint32_t i = 0; i < loops; i++)
        heat[i] = (struct contender){.timer = {field, flags, .bare = true, .ceiling = i},
                                     .name = field->info->ceilings[i]};
    opdock_status status = race(heat, loops, spelled);
    size_t best = 0;
    for (size_t i = 1; i < loops; i++)
        best = median(heat[i].samples, SAMPLES) < median(heat[best].samples, SAMPLES) ? i : best;
    all[(*count)++] = heat[best];
    all[(*count)++] = (struct contender){.timer = {field, flags, .bare = true, .empty = true}};
    free(heat);
    return status;
}

/* Adds the implementations that take the case. */
static opdock_status enlist_impls(const struct session *session, struct field *field,
                                  const struct words *impls, struct contender *all, size_t *count) {
    for (size_t i = 0; i < impls->count; i++) {
        opdock_scope *scope = NULL;
        opdock_status status =
            opdock_scope_create(session->context, session->flags, impls->items[i], &scope);
        if (status == OPDOCK_OK)
            status = fields_admit(field, scope);
        if (status == OPDOCK_OK)
            all[(*count)++] = (struct contender){
                .timer = {.field = field, .scope = scope}, .name = impls->items[i], .scope = scope};
        else
            opdock_scope_destroy(scope);
        if (status != OPDOCK_OK && status != OPDOCK_ERROR_UNSUPPORTED)
            return status;
    }
    return OPDOCK_OK;
}

static void add_results(struct bench_report *output, struct result result, const char *routed,
                        struct contender *all, size_t entrants, size_t count) {
    if (count > entrants) {
        result.ceiling = all[entrants].name;
        result.ceiling_seconds = median(all[entrants].samples, SAMPLES);
        result.launch_seconds = median(all[entrants + 1].host_samples, SAMPLES);
    }
    for (size_t i = 0; i < entrants; i++) {
        result.impl = all[i].name;
        result.routed = all[i].name == routed;
        result.seconds = median(all[i].samples, SAMPLES);
        result.host_seconds = median(all[i].host_samples, SAMPLES);
        bench_report_add(output, &result);
    }
}

static enum exit_status time_case(const struct session *session, struct field *field,
                                  const char *spelled, struct bench_report *output, size_t *added) {
    struct words impls = {0};
    int routed = -1;
    size_t count = 0;
    enum exit_status status =
        session_candidates(session, field->device, field->parsed, &impls, &routed);
    struct contender *all = must(calloc(impls.count + 2, sizeof *all));
    if (status == EXIT_DONE)
        status = report(enlist_impls(session, field, &impls, all, &count));
    const size_t entrants = count;
    field->timed_bare = field->info->ceilings[0] && !session->quick;
    if (status == EXIT_DONE && entrants)
        status = report(fields_fill(field, session->seed));
    if (status == EXIT_DONE && entrants)
        status = report(enlist_ceiling(field, session->scope, spelled, all, &count));
    if (status == EXIT_DONE && ((session->quick && retire_hopeless(all, count) != OPDOCK_OK) ||
                                race(all, count, spelled) != OPDOCK_OK))
        status = complain(EXIT_FAILED, "%s", team_problem(field->team));
    struct result result = {.spelled = spelled,
                            .ranks = field->team->members->comm ? field->team->ranks : 0,
                            .bytes = field->read + field->written};
    if (status == EXIT_DONE)
        add_results(output, result, routed < 0 ? NULL : impls.items[routed], all, entrants, count);
    *added += entrants;
    for (size_t i = 0; i < entrants; i++)
        opdock_scope_destroy(all[i].scope);
    free(all);
    words_free(&impls);
    return status;
}

/* Passes over a collective that the device has nothing for, as no ranks could meet there. */
static enum exit_status bench_case(const struct session *session, opdock_device *device,
                                   struct team *team, const char *spelled,
                                   struct bench_report *output, size_t *added) {
    opdock_case *parsed = NULL;
    struct words impls = {0};
    int routed = -1;
    enum exit_status status = report_usage(opdock_case_parse(session->context, spelled, &parsed));
    if (status == EXIT_DONE && !output->begun)
        bench_report_begin(output, opdock_device_describe(device));
    if (status == EXIT_DONE)
        status = session_candidates(session, device, parsed, &impls, &routed);
    if (status == EXIT_DONE && impls.count)
        status = team_form(team, session, device, parsed);
    if (status == EXIT_DONE && impls.count) {
        struct field *fields = NULL;
        status = report(
            fields_lay(session->context, team, spelled, session->quick ? QUICK : FULL, &fields));
        if (status == EXIT_DONE)
            status = time_case(session, fields, spelled, output, added);
        fields_destroy(fields);
    }
    words_free(&impls);
    opdock_case_free(parsed);
    return status;
}

enum exit_status bench_main(struct session *session) {
    if (session->list_only)
        return cases_list(session, OPDOCK_FOR_BENCH);
    opdock_device *device = NULL;
    struct words cases = {0};
    enum exit_status status =
        report(opdock_device_open(session->context, session->device_name, &device));
    if (status != EXIT_DONE)
        return status;
    struct bench_report output = {.json = session->json};
    size_t added = 0;
    status = cases_choose(session, device, OPDOCK_FOR_BENCH, &cases);
    struct team team = {0};
    for (size_t i = 0; i < cases.count && status == EXIT_DONE; i++)
        status = bench_case(session, device, &team, cases.items[i], &output, &added);
    team_disband(&team);
    if (output.begun)
        bench_report_end(&output);
    if (status == EXIT_DONE && !added)
        status = complain(EXIT_FAILED, "nothing ran: %s",
                          output.begun ? "no implementation takes it; see opdock explain"
                                       : "the op lists no cases to time; give one");
    words_free(&cases);
    return status;
}
