/* The timing loop. A sample is a run of calls that rotate through the sets of buffers.
 * opdock_measure warms the run up and times it, on cuda as a captured graph. */
#include "bench/timer.h"

#include <opdock/sdk/clock.h>

#include <pthread.h>

enum {
    MAX_QUEUED_CALLS = 512, /* in a sample, if calls wait in a queue or a graph */
    MAX_DIRECT_CALLS = 1 << 20,
    HOST_CALLS = 100, /* few enough that the queue never fills and blocks the host */
};
static const double sample_seconds = 0.01;

static opdock_status run_calls(void *user, void *stream) {
    const struct timer *timer = user;
    struct bench_buffers *buffers = timer->buffers;
    opdock_case *parsed = buffers->parsed;
    opdock_options options = {.size = sizeof options,
                              .stream = stream,
                              .workspace = buffers->workspace,
                              .workspace_bytes = buffers->workspace_bytes,
                              .scope = timer->scope};
    uint64_t read = timer->is_empty ? 0 : buffers->read;
    uint64_t written = timer->is_empty ? 0 : buffers->written;
    opdock_value args[OPDOCK_MAX_PARAMS];
    bench_buffers_get_args(buffers, args);
    opdock_status status = OPDOCK_OK;
    for (size_t call = 0, set = 0; call < timer->calls && status == OPDOCK_OK; call++) {
        if (buffers->sets > 1)
            bench_buffers_select_set(buffers, set);
        if (!timer->is_ceiling)
            status = opdock_call(buffers->device, parsed->op, args, parsed->count, &options);
        else if (timer->is_arithmetic)
            status = opdock_arithmetic_ceiling(buffers->device, buffers->multiplied,
                                               buffers->operations, &options);
        else
            status = opdock_ceiling(buffers->device, timer->ceiling, buffers->ceiling_memory[set],
                                    read, written, &options);
        set = set + 1 == buffers->sets ? 0 : set + 1;
    }
    return status;
}

struct measurement {
    const struct timer *timer;
    pthread_barrier_t start;
    double seconds[MAX_RANKS];
};

struct rank_measurement {
    struct timer timer;
    pthread_barrier_t *start; /* NULL once this rank has passed the barrier */
};

static void await_other_ranks(struct rank_measurement *own) {
    if (own->start)
        pthread_barrier_wait(own->start);
    own->start = NULL;
}

/* No rank's calls start until all ranks are in opdock_measure, so a driver can prepare them
 * together. */
static opdock_status run_calls_together(void *user, void *stream) {
    struct rank_measurement *own = user;
    await_other_ranks(own);
    return run_calls(&own->timer, stream);
}

static opdock_status measure_rank(void *user, int32_t rank) {
    struct measurement *measurement = user;
    struct rank_measurement own = {*measurement->timer, &measurement->start};
    own.timer.buffers += rank;
    const opdock_status status = opdock_measure(own.timer.buffers->device, run_calls_together, &own,
                                                &measurement->seconds[rank]);
    await_other_ranks(&own); /* in case it failed before reaching the barrier */
    return status;
}

/* Measures the slowest rank's time. The warm-up runs synchronize the ranks. */
static opdock_status measure(struct timer *timer, double *seconds) {
    struct ranks *ranks = timer->buffers->ranks;
    struct measurement measurement = {.timer = timer};
    pthread_barrier_init(&measurement.start, NULL, timer->is_ceiling ? 1 : (unsigned)ranks->count);
    const opdock_status status = !timer->is_ceiling ? ranks_run(ranks, measure_rank, &measurement)
                                                    : measure_rank(&measurement, 0);
    pthread_barrier_destroy(&measurement.start);
    *seconds = 0;
    for (int32_t rank = 0; rank < ranks->count; rank++)
        *seconds = measurement.seconds[rank] > *seconds ? measurement.seconds[rank] : *seconds;
    return status;
}

/* The first sample makes one call on each set. If that is too short, it is taken again with more
 * rounds of calls, and later samples keep that number. */
opdock_status timer_sample(struct timer *timer, double *seconds) {
    const struct bench_buffers *buffers = timer->buffers;
    const bool first = !timer->calls;
    timer->calls = first ? buffers->sets : timer->calls;
    *seconds = 0;
    opdock_status status =
        timer->is_ceiling ? OPDOCK_OK : bench_buffers_pack(timer->buffers, timer->scope);
    if (status == OPDOCK_OK)
        status = measure(timer, seconds);
    const double max_calls =
        buffers->info->traits & OPDOCK_HOST_MEMORY ? MAX_DIRECT_CALLS : MAX_QUEUED_CALLS;
    double rounds = sample_seconds / (*seconds + 1e-9);
    rounds =
        rounds < max_calls / (double)buffers->sets ? rounds : max_calls / (double)buffers->sets;
    rounds /= (double)buffers->divisor;
    *seconds /= (double)timer->calls;
    if (status != OPDOCK_OK || !first || rounds < 2)
        return status;
    timer->calls *= (size_t)rounds;
    return timer_sample(timer, seconds);
}

opdock_status timer_sample_host(struct timer timer, double *seconds) {
    timer.calls = HOST_CALLS;
    const double start = opdock_now();
    opdock_status status = run_calls(&timer, NULL);
    *seconds = (opdock_now() - start) / HOST_CALLS;
    return status == OPDOCK_OK ? opdock_synchronize(timer.buffers->device, NULL) : status;
}
