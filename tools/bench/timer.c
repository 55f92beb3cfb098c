#include "bench/timer.h"

#include <opdock/sdk/clock.h>

#include <pthread.h>
#include <stdlib.h>

enum {
    MAX_QUEUED = 512, /* calls in a sample, where they wait in a queue or a graph */
    MAX_DIRECT = 1 << 20,
    HOST_CALLS = 100, /* few enough that the queue never fills and blocks the host */
};
static const double sample_seconds = 0.01;

static opdock_status work(void *user, void *stream) {
    const struct timer *timer = user;
    struct field *field = timer->field;
    opdock_case *parsed = field->parsed;
    opdock_options options = {.size = sizeof options,
                              .stream = stream,
                              .workspace = field->workspace,
                              .workspace_bytes = field->workspace_bytes,
                              .scope = timer->scope};
    uint64_t read = timer->empty ? 0 : field->read;
    uint64_t written = timer->empty ? 0 : field->written;
    opdock_status status = OPDOCK_OK;
    for (size_t call = 0, set = 0; call < timer->calls && status == OPDOCK_OK; call++) {
        if (field->sets > 1)
            field_turn(field, set);
        status = !timer->bare
                     ? opdock_call(field->device, parsed->op, parsed->args, parsed->count, &options)
                     : opdock_ceiling(field->device, timer->ceiling, field->bare[set], read,
                                      written, &options);
        set = set + 1 == field->sets ? 0 : set + 1;
    }
    return status;
}

struct lap {
    const struct timer *timer;
    pthread_barrier_t begun;
    double seconds[MOST_RANKS];
};

struct rank_lap {
    struct timer timer;
    pthread_barrier_t *begun; /* NULL once this rank has passed it */
};

static void await_other_ranks(struct rank_lap *own) {
    if (own->begun)
        pthread_barrier_wait(own->begun);
    own->begun = NULL;
}

/* No rank's work starts before all are being measured, so a driver can prepare them together. */
static opdock_status work_in_step(void *user, void *stream) {
    struct rank_lap *own = user;
    await_other_ranks(own);
    return work(&own->timer, stream);
}

static opdock_status measure_rank(void *user, int32_t rank) {
    struct lap *lap = user;
    struct rank_lap own = {*lap->timer, &lap->begun};
    own.timer.field += rank;
    const opdock_status status =
        opdock_measure(own.timer.field->device, work_in_step, &own, &lap->seconds[rank]);
    await_other_ranks(&own); /* if it failed before the work */
    return status;
}

/* The slowest rank's time. Their warm runs bring them into step. */
static opdock_status measure(struct timer *timer, double *seconds) {
    struct team *team = timer->field->team;
    struct lap lap = {.timer = timer};
    pthread_barrier_init(&lap.begun, NULL, timer->bare ? 1 : (unsigned)team->ranks);
    const opdock_status status =
        !timer->bare ? team_run(team, measure_rank, &lap) : measure_rank(&lap, 0);
    pthread_barrier_destroy(&lap.begun);
    *seconds = 0;
    for (int32_t rank = 0; rank < team->ranks; rank++)
        *seconds = lap.seconds[rank] > *seconds ? lap.seconds[rank] : *seconds;
    return status;
}

/* A first run that is long enough to be a sample is one. */
opdock_status timer_sample(struct timer *timer, double *seconds) {
    const struct field *field = timer->field;
    const bool first = !timer->calls;
    timer->calls = first ? field->sets : timer->calls;
    const opdock_status status = measure(timer, seconds);
    const double most = field->info->traits & OPDOCK_HOST_MEMORY ? MAX_DIRECT : MAX_QUEUED;
    double rounds = sample_seconds / (*seconds + 1e-9);
    rounds = rounds < most / (double)field->sets ? rounds : most / (double)field->sets;
    rounds /= (double)field->pace;
    *seconds /= (double)timer->calls;
    if (status != OPDOCK_OK || !first || rounds < 2)
        return status;
    timer->calls *= (size_t)rounds;
    return timer_sample(timer, seconds);
}

opdock_status timer_sample_host(struct timer timer, double *seconds) {
    timer.calls = HOST_CALLS;
    const double start = opdock_now();
    opdock_status status = work(&timer, NULL);
    *seconds = (opdock_now() - start) / HOST_CALLS;
    return status == OPDOCK_OK ? opdock_synchronize(timer.field->device, NULL) : status;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *samples, size_t count) {
    qsort(samples, count, sizeof *samples, by_value);
    return samples[count / 2];
}
