/* Checks candidates against the reference.
 *
 * The reference takes minutes on the largest typical cases. So these are checked on a shrunk
 * case, and at full size only for a candidate that is about to change the route. */
#include "tune/candidates.h"

#include <string.h>

/* Restarts the ranks, since a collective that fails leaves its communicators unusable. */
static void restart_ranks(struct class_tuning *tuning, const opdock_case *parsed) {
    struct ranks *ranks = tuning->ranks;
    tuning->failed |= ranks_start(ranks, tuning->session, tuning->device, parsed) != EXIT_DONE;
    for (size_t i = 0; i < tuning->cases->count; i++) {
        for (int32_t rank = 0; rank < ranks->count; rank++) {
            const opdock_case *timed = tuning->buffers[i][rank].parsed;
            ranks_set_comm(ranks, rank, timed->op, timed->args);
        }
    }
}

/* Checks the candidate on one case, and deactivates it if it is wrong. Returns false only if the
 * candidate declines the case. */
static bool check_on_case(struct class_tuning *tuning, struct check_case *check,
                          struct candidate *candidate) {
    const struct session *session = tuning->session;
    if (!check->buffers) {
        if (!tuning_expect_ok(
                tuning, opdock_case_parse(session->context, check->case_text, &check->parsed)))
            return true;
        check->buffers =
            check_buffers_create(tuning->ranks, check->parsed, check->case_text, session->seed);
        tuning_expect(tuning, !*check->buffers->problem, check->buffers->problem);
    }
    if (tuning->failed)
        return true;
    opdock_plan plan;
    check_buffers_set_comms(check->buffers, tuning->ranks);
    if (check_buffers_query(check->buffers, candidate->scope, &plan) == OPDOCK_ERROR_UNSUPPORTED)
        return false;
    const char *problem = run_and_verify(check->buffers, tuning->ranks,
                                         (struct run_settings){.scope = candidate->scope});
    if (problem && tuning_expect(tuning, !check->buffers->out_of_memory, problem)) {
        candidate->wrong = format_string("on %s, %s", check->case_text, problem);
        candidate->active = false;
        tuning->wrong = true;
        restart_ranks(tuning,
                      tuning->full_checks->parsed ? tuning->full_checks->parsed : check->parsed);
    }
    return true;
}

bool check_full_size(struct class_tuning *tuning, struct candidate *candidate) {
    for (size_t i = 0;
         i < tuning->cases->count && candidate->active && !candidate->checked_full_size; i++)
        if (candidate->timings.timers[i].buffers)
            check_on_case(tuning, &tuning->full_checks[i], candidate);
    return candidate->checked_full_size = candidate->active && !tuning->failed;
}

void check_candidates(struct class_tuning *tuning) {
    bool is_small = strcmp(tuning->small_check.case_text, tuning->full_checks->case_text) == 0;
    for (struct candidate *at = tuning->candidates; at < tuning->candidates + tuning->count; at++) {
        if (at->barred) {
            at->wrong = must(strdup(at->barred));
            tuning->wrong |= at->active;
            at->active = false;
        }
        if (at->active && (is_small || !check_on_case(tuning, &tuning->small_check, at)))
            check_full_size(tuning, at);
        tuning->changed |= at->wrong != NULL;
    }
    for (size_t i = 0; i < tuning->count && tuning->changed; i++)
        check_full_size(tuning, &tuning->candidates[i]);
}
