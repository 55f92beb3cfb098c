/* opdock bench: times each implementation of a case beside the device's ceiling.
 *
 * The device's ceiling loops are timed first. The fastest is then timed again with the
 * implementations, since the minimum of several noisy times is too low. Candidates take turns,
 * one sample each, so that a busy moment of the machine affects all alike. */
#include "bench/bench.h"
#include "bench/timer.h"

#include <math.h>
#include <stdlib.h>

enum { SAMPLES = 7 };
static const double slow_seconds = 1e-3, slow_ratio = 10;

/* An implementation, a ceiling loop or an empty launch, with its samples. */
struct candidate {
    struct timer timer;
    const char *name;
    opdock_scope *scope; /* NULL for a ceiling loop */
    bool sampled_once;   /* it is too slow to repeat, so its first sample stands for all */
    double samples[SAMPLES], host_samples[SAMPLES];
};

static opdock_status take_sample(struct candidate *candidate, int round) {
    struct timer *timer = &candidate->timer;
    const struct bench_buffers *buffers = timer->buffers;
    const opdock_status status =
        timer->is_empty ? OPDOCK_OK : timer_sample(timer, &candidate->samples[round]);
    const bool queued = !(buffers->info->traits & OPDOCK_HOST_MEMORY) && buffers->ranks->count == 1;
    if (status == OPDOCK_OK && queued && buffers->divisor != QUICK_SAMPLES &&
        (!timer->is_ceiling || timer->is_empty))
        return timer_sample_host(*timer, &candidate->host_samples[round]);
    return status;
}

static opdock_status sample_in_turns(struct candidate *candidates, size_t count,
                                     const char *case_text) {
    opdock_status status = OPDOCK_OK;
    for (int round = 0; round < SAMPLES && status == OPDOCK_OK; round++) {
        show_progress("%d of %d: %s", round + 1, SAMPLES, case_text);
        for (size_t i = 0; i < count && status == OPDOCK_OK; i++)
            status = candidates[i].sampled_once ? OPDOCK_OK : take_sample(&candidates[i], round);
    }
    return status;
}

/* With --quick, one call of each candidate is timed first, since a fallback can take seconds on
 * a case that suits it badly. */
static opdock_status mark_slow_candidates(struct candidate *candidates, size_t count) {
    double best = HUGE_VAL;
    for (size_t i = 0; i < count; i++) {
        struct timer once = candidates[i].timer;
        once.calls = 1;
        const opdock_status status = timer_sample(&once, candidates[i].samples);
        if (status != OPDOCK_OK)
            return status;
        best = *candidates[i].samples < best ? *candidates[i].samples : best;
    }
    for (struct candidate *at = candidates; at < candidates + count; at++) {
        at->sampled_once = *at->samples > slow_seconds && *at->samples > slow_ratio * best;
        for (int round = 1; round < SAMPLES; round++)
            at->samples[round] = *at->samples;
    }
    return OPDOCK_OK;
}

static bool has_arithmetic_ceiling(const struct bench_buffers *buffers) {
    return buffers->operations &&
           opdock_arithmetic_ceiling(buffers->device, buffers->multiplied, 0, NULL) == OPDOCK_OK;
}

/* Adds the loop that bounds the call, and an empty launch, if the device has ceilings. That loop is
 * the fastest that moves the call's bytes, or the one that does its arithmetic if that is slower.
 */
static opdock_status add_ceiling(struct bench_buffers *buffers, const opdock_scope *flags,
                                 const char *case_text, struct candidate *candidates,
                                 size_t *count) {
    size_t loops = 0;
    while (buffers->info->ceilings[loops])
        loops++;
    if (!loops || !buffers->with_ceiling)
        return OPDOCK_OK;
    struct candidate *ceilings = must(calloc(loops + 1, sizeof *ceilings));
    for (uint32_t i = 0; i < loops; i++)
        ceilings[i] =
            (struct candidate){.timer = {buffers, flags, .is_ceiling = true, .ceiling = i},
                               .name = buffers->info->ceilings[i]};
    ceilings[loops] = (struct candidate){
        .timer = {buffers, flags, .is_ceiling = true, .is_arithmetic = true}, .name = "arithmetic"};
    opdock_status status =
        sample_in_turns(ceilings, loops + has_arithmetic_ceiling(buffers), case_text);
    size_t best = 0;
    for (size_t i = 1; i < loops; i++)
        best = median(ceilings[i].samples, SAMPLES) < median(ceilings[best].samples, SAMPLES)
                   ? i
                   : best;
    if (median(ceilings[loops].samples, SAMPLES) > median(ceilings[best].samples, SAMPLES))
        best = loops;
    candidates[(*count)++] = ceilings[best];
    candidates[(*count)++] =
        (struct candidate){.timer = {buffers, flags, .is_ceiling = true, .is_empty = true}};
    free(ceilings);
    return status;
}

/* Adds the implementations that accept the case. */
static opdock_status add_impls(const struct session *session, struct bench_buffers *buffers,
                               const struct string_list *impls, struct candidate *candidates,
                               size_t *count) {
    for (size_t i = 0; i < impls->count; i++) {
        opdock_scope *scope = NULL;
        opdock_status status =
            opdock_scope_create(session->context, session->flags, impls->items[i], &scope);
        if (status == OPDOCK_OK)
            status = bench_buffers_reserve_scratch(buffers, scope);
        if (status == OPDOCK_OK)
            candidates[(*count)++] =
                (struct candidate){.timer = {.buffers = buffers, .scope = scope},
                                   .name = impls->items[i],
                                   .scope = scope};
        else
            opdock_scope_destroy(scope);
        if (status != OPDOCK_OK && status != OPDOCK_ERROR_UNSUPPORTED)
            return status;
    }
    return OPDOCK_OK;
}

/* The implementations come first in `candidates`. The ceiling and the empty launch may follow. */
static void add_results(struct bench_report *output, struct bench_result result, const char *routed,
                        struct candidate *candidates, size_t impl_count, size_t count) {
    if (count > impl_count) {
        result.ceiling = candidates[impl_count].name;
        result.ceiling_seconds = median(candidates[impl_count].samples, SAMPLES);
        result.launch_seconds = median(candidates[impl_count + 1].host_samples, SAMPLES);
    }
    for (size_t i = 0; i < impl_count; i++) {
        result.impl = candidates[i].name;
        result.routed = candidates[i].name == routed;
        result.seconds = median(candidates[i].samples, SAMPLES);
        result.host_seconds = median(candidates[i].host_samples, SAMPLES);
        bench_report_add(output, &result);
    }
}

static enum exit_status time_case(const struct session *session, struct bench_buffers *buffers,
                                  const char *case_text, struct bench_report *output,
                                  size_t *added) {
    struct string_list impls = {0};
    int routed = -1;
    size_t count = 0;
    enum exit_status status =
        session_candidates(session, buffers->device, buffers->parsed, &impls, &routed);
    struct candidate *candidates = must(calloc(impls.count + 2, sizeof *candidates));
    if (status == EXIT_DONE)
        status = report_status(add_impls(session, buffers, &impls, candidates, &count));
    const size_t impl_count = count;
    buffers->with_ceiling = buffers->info->ceilings[0] && !session->quick;
    if (status == EXIT_DONE && impl_count)
        status = report_status(bench_buffers_fill(buffers, session->seed));
    if (status == EXIT_DONE && impl_count)
        status = report_status(add_ceiling(buffers, session->scope, case_text, candidates, &count));
    if (status == EXIT_DONE &&
        ((session->quick && mark_slow_candidates(candidates, count) != OPDOCK_OK) ||
         sample_in_turns(candidates, count, case_text) != OPDOCK_OK))
        status = print_error(EXIT_FAILED, "%s", ranks_error(buffers->ranks));
    struct bench_result result = {.case_text = case_text,
                                  .ranks =
                                      buffers->ranks->members->comm ? buffers->ranks->count : 0,
                                  .bytes = buffers->read + buffers->written,
                                  .operations = buffers->operations};
    if (status == EXIT_DONE)
        add_results(output, result, routed < 0 ? NULL : impls.items[routed], candidates, impl_count,
                    count);
    *added += impl_count;
    for (size_t i = 0; i < impl_count; i++)
        opdock_scope_destroy(candidates[i].scope);
    free(candidates);
    string_list_free(&impls);
    return status;
}

/* Skips a case that has no implementation on the device, where a collective's ranks could not
 * start. */
static enum exit_status bench_case(const struct session *session, opdock_device *device,
                                   struct ranks *ranks, const char *case_text,
                                   struct bench_report *output, size_t *added) {
    opdock_case *parsed = NULL;
    struct string_list impls = {0};
    int routed = -1;
    enum exit_status status = report_usage(opdock_case_parse(session->context, case_text, &parsed));
    if (status == EXIT_DONE && !output->begun)
        bench_report_begin(output, opdock_device_describe(device));
    if (status == EXIT_DONE && !skips_packing(parsed, case_text))
        status = session_candidates(session, device, parsed, &impls, &routed);
    if (status == EXIT_DONE && impls.count)
        status = ranks_start(ranks, session, device, parsed);
    if (status == EXIT_DONE && impls.count) {
        struct bench_buffers *buffers = NULL;
        status = report_status(bench_buffers_create(session->context, ranks, case_text,
                                                    session->quick ? QUICK_SAMPLES : FULL_SAMPLES,
                                                    &buffers));
        if (status == EXIT_DONE)
            status = time_case(session, buffers, case_text, output, added);
        bench_buffers_destroy(buffers);
    }
    string_list_free(&impls);
    opdock_case_free(parsed);
    return status;
}

enum exit_status bench_main(struct session *session) {
    if (session->list_only)
        return cases_list(session, OPDOCK_FOR_BENCH);
    opdock_device *device = NULL;
    struct string_list cases = {0};
    enum exit_status status =
        report_status(opdock_device_open(session->context, session->device_name, &device));
    if (status != EXIT_DONE)
        return status;
    struct bench_report output = {.json = session->json};
    size_t added = 0;
    status = cases_choose(session, device, OPDOCK_FOR_BENCH, &cases);
    struct ranks ranks = {0};
    for (size_t i = 0; i < cases.count && status == EXIT_DONE; i++)
        status = bench_case(session, device, &ranks, cases.items[i], &output, &added);
    ranks_stop(&ranks);
    if (output.begun)
        bench_report_end(&output);
    if (status == EXIT_DONE && !added)
        status = print_error(EXIT_FAILED, "nothing ran: %s",
                             output.begun ? "no implementation takes it; see opdock explain"
                                          : "the op lists no cases to time; give one");
    string_list_free(&cases);
    return status;
}
