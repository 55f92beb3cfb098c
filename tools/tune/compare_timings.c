/* Decides whether one candidate is faster than another.
 *
 * The two take turns, so that a busy moment of the machine affects both. The challenger must
 * lead by a margin in all but two of 18 rounds. Without the margin, an equally fast one would do
 * so once in 1,500 comparisons. A lead or a lag too large for noise ends the comparison early. */
#include "tune/tune.h"

enum { ROUNDS = 18, MAX_LOSSES = 2, CLEAR_WIN_ROUNDS = 5, MIN_SAMPLES = 3 };
static const double margin = 1.03, clear_ratio = 1.5;
static const double long_seconds = 0.05; /* noise is small beside a call this long */

static opdock_status take_sample(struct timings *timings, size_t index, double *seconds) {
    const opdock_status status = timer_sample(&timings->timers[index], seconds);
    if (status == OPDOCK_OK && index == 0 && timings->sample_count < KEPT_SAMPLES)
        timings->samples[timings->sample_count++] = *seconds;
    return status;
}

/* Gives each side's mean time for a call, weighted by calls, over the cases that both accept.
 * The times are 0 if there is no such case. */
static opdock_status run_round(const struct class_cases *cases, struct timings *const pair[2],
                               int first, double times[2]) {
    double calls = 0;
    for (size_t i = 0; i < cases->count; i++) {
        if (!pair[0]->timers[i].buffers || !pair[1]->timers[i].buffers)
            continue;
        calls += cases->calls[i];
        for (int turn = 0; turn < 2; turn++) {
            double seconds = 0;
            const opdock_status status = take_sample(pair[first ^ turn], i, &seconds);
            if (status != OPDOCK_OK)
                return status;
            times[first ^ turn] += cases->calls[i] * seconds;
        }
    }
    for (int i = 0; i < 2 && calls > 0; i++)
        times[i] /= calls;
    return OPDOCK_OK;
}

opdock_status compare_timings(const struct class_cases *cases, struct timings *challenger,
                              struct timings *incumbent, bool *wins) {
    struct timings *const pair[] = {challenger, incumbent};
    int losses = 0;
    int clear_wins = 0;
    for (int round = 0; round < ROUNDS && losses <= MAX_LOSSES && clear_wins < CLEAR_WIN_ROUNDS;
         round++) {
        double times[2] = {0, 0};
        const opdock_status status = run_round(cases, pair, round % 2, times);
        if (status != OPDOCK_OK)
            return status;
        clear_wins += clear_wins == round && times[0] * clear_ratio < times[1];
        if (times[0] > times[1] * clear_ratio && round == losses)
            losses += times[0] > long_seconds ? 3 : 2;
        else
            losses += !(times[0] * margin < times[1]);
    }
    *wins = losses <= MAX_LOSSES;
    return OPDOCK_OK;
}

opdock_status median_seconds(struct timings *timings, double *seconds) {
    opdock_status status = OPDOCK_OK;
    *seconds = 0;
    if (!timings->timers->buffers)
        return status;
    while (status == OPDOCK_OK && timings->sample_count < MIN_SAMPLES &&
           !(timings->sample_count && timings->samples[0] > long_seconds))
        status = take_sample(timings, 0, seconds);
    if (status == OPDOCK_OK)
        *seconds = median(timings->samples, timings->sample_count);
    return status;
}
