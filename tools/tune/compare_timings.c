/* Decides whether one runner is faster than another.
 *
 * They take turns, so that a busy moment of the machine falls on both. The challenger must lead by
 * a margin in all but two of 18 rounds; without the margin, an equal would do so once in 1,500
 * duels. A lead or a lag too large for noise ends it early. */
#include "tune/tune.h"

enum { ROUNDS = 18, MOST_LOSSES = 2, ROUT_ROUNDS = 5, SHOWN_SAMPLES = 3 };
static const double margin = 1.03, rout = 1.5;
static const double long_seconds = 0.05; /* beside which a hiccup of the machine is small */

static opdock_status sample(struct runner *runner, size_t index, double *seconds) {
    const opdock_status status = timer_sample(&runner->timers[index], seconds);
    if (status == OPDOCK_OK && index == 0 && runner->sample_count < KEPT_SAMPLES)
        runner->samples[runner->sample_count++] = *seconds;
    return status;
}

/* The mean time of a call for each, over the cases that both take; 0 if there are none. */
static opdock_status run_round(const struct heat *heat, struct runner *const pair[2], int first,
                               double times[2]) {
    double calls = 0;
    for (size_t i = 0; i < heat->count; i++) {
        if (!pair[0]->timers[i].field || !pair[1]->timers[i].field)
            continue;
        calls += heat->calls[i];
        for (int turn = 0; turn < 2; turn++) {
            double seconds = 0;
            const opdock_status status = sample(pair[first ^ turn], i, &seconds);
            if (status != OPDOCK_OK)
                return status;
            times[first ^ turn] += heat->calls[i] * seconds;
        }
    }
    for (int i = 0; i < 2 && calls > 0; i++)
        times[i] /= calls;
    return OPDOCK_OK;
}

opdock_status duel(const struct heat *heat, struct runner *challenger, struct runner *holder,
                   bool *wins) {
    struct runner *const pair[] = {challenger, holder};
    int losses = 0;
    int routs = 0;
    for (int round = 0; round < ROUNDS && losses <= MOST_LOSSES && routs < ROUT_ROUNDS; round++) {
        double times[2] = {0, 0};
        const opdock_status status = run_round(heat, pair, round % 2, times);
        if (status != OPDOCK_OK)
            return status;
        routs += routs == round && times[0] * rout < times[1];
        if (times[0] > times[1] * rout && round == losses)
            losses += times[0] > long_seconds ? 3 : 2;
        else
            losses += !(times[0] * margin < times[1]);
    }
    *wins = losses <= MOST_LOSSES;
    return OPDOCK_OK;
}

opdock_status runner_seconds(struct runner *runner, double *seconds) {
    opdock_status status = OPDOCK_OK;
    *seconds = 0;
    if (!runner->timers->field)
        return status;
    while (status == OPDOCK_OK && runner->sample_count < SHOWN_SAMPLES &&
           !(runner->sample_count && runner->samples[0] > long_seconds))
        status = sample(runner, 0, seconds);
    if (status == OPDOCK_OK)
        *seconds = median(runner->samples, runner->sample_count);
    return status;
}
