/* opdock bench
 *
 * The device's bare loops over as many bytes race first. The winner, as the ceiling, then races the
 * implementations afresh, since the best of several noisy times flatters. In a race the contenders
 * take turns, one sample each, so that a busy moment of the machine falls on all alike. */
#include "bench.h"
#include "field.h"

#include <opdock/sdk/clock.h>

#include <stdlib.h>

enum {
    SAMPLES = 7,
    MAX_QUEUED = 512, /* calls in a sample, where they wait in a queue or a graph */
    MAX_DIRECT = 1 << 20,
    HOST_CALLS = 100, /* few enough that the queue never fills and blocks the host */
};
static const double sample_seconds = 0.01;

struct contender {
    struct field *field; /* rank 0's, which the others' follow */
    const char *name;
    opdock_scope *scope; /* NULL for a bare loop */
    const opdock_scope *flags;
    uint32_t ceiling;
    bool empty; /* a bare loop over no bytes */
    size_t calls;
    double samples[SAMPLES], host_samples[SAMPLES];
};

static opdock_status work(void *user, void *stream) {
    const struct contender *contender = user;
    struct field *field = contender->field;
    opdock_case *parsed = field->parsed;
    opdock_options options = {.size = sizeof options,
                              .stream = stream,
                              .workspace = field->workspace,
                              .workspace_bytes = field->workspace_bytes,
                              .scope = contender->scope ? contender->scope : contender->flags};
    uint64_t read = contender->empty ? 0 : field->read;
    uint64_t written = contender->empty ? 0 : field->written;
    opdock_status status = OPDOCK_OK;
    for (size_t call = 0, set = 0; call < contender->calls && status == OPDOCK_OK; call++) {
        if (field->sets > 1)
            field_turn(field, set);
        status = contender->scope
                     ? opdock_call(field->device, parsed->op, parsed->args, parsed->count, &options)
                     : opdock_ceiling(field->device, contender->ceiling, field->bare[set], read,
                                      written, &options);
        set = set + 1 == field->sets ? 0 : set + 1;
    }
    return status;
}

struct lap {
    const struct contender *contender;
    double seconds[MOST_RANKS];
};

static opdock_status measure_rank(void *user, int32_t rank) {
    struct lap *lap = user;
    struct contender own = *lap->contender;
    own.field += rank;
    return opdock_measure(own.field->device, work, &own, &lap->seconds[rank]);
}

/* The slowest rank's time. Their warm runs bring them into step. */
static opdock_status measure(struct contender *contender, double *seconds) {
    struct team *team = contender->field->team;
    struct lap lap = {.contender = contender};
    const opdock_status status =
        contender->scope ? team_run(team, measure_rank, &lap) : measure_rank(&lap, 0);
    *seconds = 0;
    for (int32_t rank = 0; rank < team->ranks; rank++)
        *seconds = lap.seconds[rank] > *seconds ? lap.seconds[rank] : *seconds;
    return status;
}

static opdock_status choose_calls(struct contender *contender) {
    const struct field *field = contender->field;
    double most = field->info->traits & OPDOCK_HOST_MEMORY ? MAX_DIRECT : MAX_QUEUED;
    double seconds = 0;
    contender->calls = field->sets;
    opdock_status status = measure(contender, &seconds);
    double rounds = sample_seconds / (seconds + 1e-9);
    rounds = rounds < most / (double)field->sets ? rounds : most / (double)field->sets;
    rounds /= field->quick ? QUICK : 1;
    contender->calls *= rounds > 1 ? (size_t)rounds : 1;
    return status;
}

/* The time to queue a call, on the host's clock. */
static opdock_status sample_host(struct contender contender, double *seconds) {
    contender.calls = HOST_CALLS;
    const double start = opdock_now();
    opdock_status status = work(&contender, NULL);
    *seconds = (opdock_now() - start) / HOST_CALLS;
    return status == OPDOCK_OK ? opdock_synchronize(contender.field->device, NULL) : status;
}

static opdock_status take_sample(struct contender *contender, int round) {
    const struct field *field = contender->field;
    opdock_status status = OPDOCK_OK;
    if (!contender->empty) {
        status = round ? OPDOCK_OK : choose_calls(contender);
        if (status == OPDOCK_OK)
            status = measure(contender, &contender->samples[round]);
        contender->samples[round] /= (double)contender->calls;
    }
    bool queued = !(field->info->traits & OPDOCK_HOST_MEMORY) && field->team->ranks == 1;
    if (status == OPDOCK_OK && queued && !field->quick && (contender->scope || contender->empty))
        status = sample_host(*contender, &contender->host_samples[round]);
    return status;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *samples) {
    qsort(samples, SAMPLES, sizeof *samples, by_value);
    return samples[SAMPLES / 2];
}

static opdock_status race(struct contender *all, size_t count, const char *spelled) {
    opdock_status status = OPDOCK_OK;
    for (int round = 0; round < SAMPLES && status == OPDOCK_OK; round++) {
        progress("%d of %d: %s", round + 1, SAMPLES, spelled);
        for (size_t i = 0; i < count && status == OPDOCK_OK; i++)
            status = take_sample(&all[i], round);
    }
    return status;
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
        heat[i] = (struct contender){
            .field = field, .name = field->info->ceilings[i], .flags = flags, .ceiling = i};
    opdock_status status = race(heat, loops, spelled);
    size_t best = 0;
    for (size_t i = 1; i < loops; i++)
        best = median(heat[i].samples) < median(heat[best].samples) ? i : best;
    all[(*count)++] = heat[best];
    all[(*count)++] = (struct contender){.field = field, .flags = flags, .empty = true};
    free(heat);
    return status;
}

/* Adds the implementations that take the case. */
static opdock_status enlist_impls(const struct session *session, struct field *field,
                                  const struct words *impls, struct contender *all, size_t *count) {
    const opdock_case *parsed = field->parsed;
    for (size_t i = 0; i < impls->count; i++) {
        struct contender contender = {.field = field, .name = impls->items[i]};
        opdock_status status =
            opdock_scope_create(session->context, session->flags, contender.name, &contender.scope);
        if (status != OPDOCK_OK)
            return status;
        opdock_options options = {.size = sizeof options, .scope = contender.scope};
        opdock_plan plan = {.size = sizeof plan};
        if (opdock_query(field->device, parsed->op, parsed->args, parsed->count, &options, &plan) ==
            OPDOCK_OK)
            all[(*count)++] = contender;
        else
            opdock_scope_destroy(contender.scope);
        if (!(field->info->traits & OPDOCK_HOST_MEMORY) &&
            plan.scratch_bytes > field->workspace_bytes)
            field->workspace_bytes = plan.scratch_bytes;
    }
    return OPDOCK_OK;
}

static void add_results(struct bench_report *output, struct result result, const char *routed,
                        struct contender *all, size_t entrants, size_t count) {
    if (count > entrants) {
        result.ceiling = all[entrants].name;
        result.ceiling_seconds = median(all[entrants].samples);
        result.launch_seconds = median(all[entrants + 1].host_samples);
    }
    for (size_t i = 0; i < entrants; i++) {
        result.impl = all[i].name;
        result.routed = all[i].name == routed;
        result.seconds = median(all[i].samples);
        result.host_seconds = median(all[i].host_samples);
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
    for (int32_t rank = 0; rank < field->team->ranks && status == EXIT_DONE && entrants; rank++) {
        field[rank].workspace_bytes = field->workspace_bytes;
        status = report(field_create(&field[rank], session->seed + (uint64_t)rank));
    }
    if (status == EXIT_DONE && entrants)
        status = report(enlist_ceiling(field, session->scope, spelled, all, &count));
    if (status == EXIT_DONE && race(all, count, spelled) != OPDOCK_OK)
        status = complain(EXIT_FAILED, "%s",
                          *field->team->problem ? field->team->problem : opdock_last_error());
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

/* A field for each rank of a team that fits the case. */
static enum exit_status lay_fields(const struct session *session, struct team *team,
                                   const char *spelled, struct field *fields) {
    enum exit_status status = EXIT_DONE;
    for (int32_t rank = 0; rank < team->ranks && status == EXIT_DONE; rank++) {
        struct field *field = &fields[rank];
        field->team = team;
        field->device = team->members[rank].device;
        field->info = opdock_device_describe(field->device);
        field->quick = session->quick;
        field->timed_bare = rank == 0 && field->info->ceilings[0] && !session->quick;
        status = report(opdock_case_parse(session->context, spelled, &field->parsed));
        if (status == EXIT_DONE)
            team_enter(team, rank, field->parsed->op, field->parsed->args);
    }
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
        struct field *fields = must(calloc((size_t)team->ranks, sizeof *fields));
        status = lay_fields(session, team, spelled, fields);
        if (status == EXIT_DONE)
            status = time_case(session, fields, spelled, output, added);
        for (int32_t rank = 0; rank < team->ranks && fields[rank].device; rank++)
            field_destroy(&fields[rank]);
        free(fields);
    }
    words_free(&impls);
    opdock_case_free(parsed);
    return status;
}

enum exit_status bench_main(struct session *session) {
    opdock_device *device = NULL;
    struct words cases = {0};
    enum exit_status status =
        report(opdock_device_open(session->context, session->device_name, &device));
    if (status != EXIT_DONE)
        return status;
    struct bench_report output = {.json = session->json};
    size_t added = 0;
    status = session_cases(session, device, OPDOCK_FOR_BENCH, &cases);
    if (session->list_only) {
        if (status == EXIT_DONE)
            bench_report_cases(&cases, session->json);
        words_free(&cases);
        return status;
    }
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
