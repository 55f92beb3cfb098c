/* The plugin's own thread pool, which all contexts and calling threads share.
 *
 * A caller offers one task to each idle worker, runs task 0, and then takes back the offers that no
 * worker has accepted. So it waits only for tasks that have begun, and never for a worker that has
 * no core or could not be started. On an idle machine a worker gets the same index in every loop,
 * and finds that part of the data in its cache.
 *
 * An idle worker spins for a while, since waking it takes as long as a small call. It yields as it
 * spins, and sleeps as soon as another thread has needed its core. */
#include "relax.h"
#include "threads.h"

#include <opdock/sdk/clock.h>

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const double SPIN_SECONDS = 4e-3;         /* the longest spin */
static const double YIELD_AFTER_SECONDS = 20e-6; /* spin this long before yielding */
/* A slower yield means that another thread ran. */
static const double SLOW_YIELD_SECONDS = 200e-6;

/* A loop in progress. It lives on the stack of the caller, which waits until `unfinished` is 0. */
struct batch {
    _Alignas(LINE_BYTES) struct parallel_loop loop;
    _Atomic int64_t last_offered; /* any thread may claim the tasks above it, highest first */
    _Atomic int64_t last_unclaimed;
    _Atomic uint32_t unfinished; /* the number of unfinished offers, and the bit CALLER_SLEEPS */
};
enum { CALLER_SLEEPS = 1 << 30 };

/* A worker's mailbox holds one of these states, or an offer: a batch's address in the high bits and
 * a task's index in the low bits. */
enum { IDLE, WORKING };
enum { INDEX_BITS = 12, ADDRESS_SHIFT = INDEX_BITS - 6 };
_Static_assert(MAX_THREADS <= 1 << INDEX_BITS && LINE_BYTES == 1 << 6, "an offer holds both");

struct worker {
    _Alignas(2 * LINE_BYTES) _Atomic uintptr_t mailbox;
    atomic_bool asleep;
    _Atomic pid_t thread;
};

static struct worker workers[MAX_THREADS];
static _Atomic int32_t worker_count;
static atomic_bool starting;
/* The futex that workers sleep on; bit_of gives each one's bit. */
static _Atomic uint32_t wake_count;

static struct batch *batch_of(uintptr_t offer) {
    return (struct batch *)(offer >> INDEX_BITS << (INDEX_BITS - ADDRESS_SHIFT));
}

static int64_t index_of(uintptr_t offer) {
    return (int64_t)(offer & ((1 << INDEX_BITS) - 1));
}

static uint32_t bit_of(const struct worker *worker) {
    return 1U << (worker - workers) % 32;
}

static void futex_wait(_Atomic uint32_t *word, uint32_t value, uint32_t bits) {
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, value, NULL, NULL, bits);
}

static void futex_wake(_Atomic uint32_t *word, uint32_t bits) {
    syscall(SYS_futex, word, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, NULL, NULL, bits);
}

static void run_unclaimed(struct batch *batch) {
    int64_t index = batch->last_unclaimed;
    while (index > batch->last_offered) {
        if (atomic_compare_exchange_weak(&batch->last_unclaimed, &index, index - 1)) {
            batch->loop.task(batch->loop.argument, index);
            index = batch->last_unclaimed;
        }
    }
}

/* Takes back this batch's offer to the worker, if it is still open, and runs its task. */
static bool steal_offer(struct batch *batch, struct worker *worker) {
    uintptr_t offer = worker->mailbox;
    if (batch_of(offer) != batch || !atomic_compare_exchange_strong(&worker->mailbox, &offer, IDLE))
        return false;
    batch->loop.task(batch->loop.argument, index_of(offer));
    return true;
}

/* ---- A worker ---- */

enum { POLLS = 32 }; /* between two reads of the clock */

static bool spin_for_offer(const struct worker *worker) {
    const double start = opdock_now();
    for (double now = start; now - start < SPIN_SECONDS;) {
        for (int poll = 0; poll < POLLS; poll++, cpu_relax())
            if (worker->mailbox != IDLE)
                return true;
        if (now - start > YIELD_AFTER_SECONDS)
            sched_yield();
        const double before = now;
        now = opdock_now();
        if (now - before > SLOW_YIELD_SECONDS)
            break;
    }
    return false;
}

static void sleep_until_woken(struct worker *worker) {
    const uint32_t seen = wake_count;
    worker->asleep = true;
    if (worker->mailbox == IDLE)
        futex_wait(&wake_count, seen, bit_of(worker));
    worker->asleep = false;
}

static void take_offer(struct worker *worker) {
    uintptr_t offer = worker->mailbox;
    if (offer == IDLE || !atomic_compare_exchange_strong(&worker->mailbox, &offer, WORKING))
        return;
    struct batch *batch = batch_of(offer);
    batch->loop.task(batch->loop.argument, index_of(offer));
    run_unclaimed(batch);
    uint32_t finished = 1;
    if (index_of(offer) < batch->last_offered)
        for (struct worker *next = worker + 1; steal_offer(batch, next); next++)
            finished++;
    worker->mailbox = IDLE;
    if (atomic_fetch_sub(&batch->unfinished, finished) == (CALLER_SLEEPS | finished))
        futex_wake(&batch->unfinished, FUTEX_BITSET_MATCH_ANY);
}

static void *worker_main(void *argument) {
    struct worker *worker = argument;
    worker->thread = gettid();
    pthread_setname_np(pthread_self(), "opdock-cpu");
    /* A waking worker should take a free core, and not preempt its caller or another thread. */
    if (sched_getscheduler(0) == SCHED_OTHER)
        sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    for (;;) {
        if (!spin_for_offer(worker))
            sleep_until_woken(worker);
        take_offer(worker);
    }
    return NULL;
}

/* Starts up to `wanted` workers, as the system allows. They block all signals but their own
 * faults. */
static void start_workers(int32_t wanted) {
    if (atomic_exchange(&starting, true))
        return;
    cpu_set_t cores;
    cores_allowed(&cores);
    sigset_t blocked;
    sigset_t saved_mask;
    sigfillset(&blocked);
    for (const int *fault = (const int[]){SIGSEGV, SIGBUS, SIGILL, SIGFPE, 0}; *fault; fault++)
        sigdelset(&blocked, *fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &saved_mask);
    pthread_t thread;
    while (worker_count < wanted &&
           !pthread_create(&thread, NULL, worker_main, &workers[worker_count])) {
        pthread_setaffinity_np(thread, sizeof cores, &cores);
        pthread_detach(thread);
        worker_count++;
    }
    pthread_sigmask(SIG_SETMASK, &saved_mask, NULL);
    starting = false;
}

/* ---- A caller ---- */

/* Offers the tasks from 1 on, and returns how many. Sets `*end` past the last worker with an
 * offer. */
static int32_t make_offers(struct batch *batch, int32_t wanted, struct worker **end) {
    int32_t offered = 0;
    uint32_t sleepers = 0;
    struct worker *worker = workers;
    for (const int32_t count = worker_count; worker < workers + count && offered < wanted;
         worker++) {
        uintptr_t idle = IDLE;
        const uintptr_t offer = (uintptr_t)batch << ADDRESS_SHIFT | (uintptr_t)(offered + 1);
        if (!atomic_compare_exchange_strong(&worker->mailbox, &idle, offer))
            continue;
        offered++;
        sleepers |= worker->asleep ? bit_of(worker) : 0;
    }
    if (sleepers) {
        wake_count++;
        futex_wake(&wake_count, sleepers);
    }
    *end = worker;
    return offered;
}

/* A worker whose task takes far longer than the caller's has lost its core, so the caller then
 * sleeps to free one. */
static void await_workers(struct batch *batch, double started) {
    const double now = opdock_now();
    const double spin_seconds = now - started + YIELD_AFTER_SECONDS;
    const double deadline = now + (spin_seconds < SPIN_SECONDS ? spin_seconds : SPIN_SECONDS);
    do {
        for (int poll = 0; poll < POLLS; poll++, cpu_relax())
            if (!batch->unfinished)
                return;
    } while (opdock_now() < deadline);
    batch->unfinished |= CALLER_SLEEPS;
    for (uint32_t seen; (seen = batch->unfinished) != CALLER_SLEEPS;)
        futex_wait(&batch->unfinished, seen, FUTEX_BITSET_MATCH_ANY);
}

void pool_run(const struct parallel_loop *loop) {
    const int32_t wanted = (int32_t)least_of(loop->count, loop->threads) - 1;
    if (worker_count < loop->threads - 1)
        start_workers(loop->threads - 1);
    const double started = opdock_now();
    struct batch batch = {*loop, wanted, loop->count - 1, (uint32_t)wanted};
    struct worker *end = NULL;
    const int32_t offered = make_offers(&batch, wanted, &end);
    if (offered < wanted)
        batch.last_offered = offered;
    loop->task(loop->argument, 0);
    run_unclaimed(&batch);
    uint32_t finished = (uint32_t)(wanted - offered);
    while (end > workers && batch.unfinished > finished)
        finished += steal_offer(&batch, --end);
    if (finished)
        batch.unfinished -= finished;
    if (batch.unfinished)
        await_workers(&batch, started);
}

bool pool_owns(pid_t thread) {
    for (int32_t i = 0; i < worker_count; i++)
        if (workers[i].thread == thread)
            return true;
    return false;
}

void pool_forget(void) {
    memset(workers, 0, (size_t)(worker_count + 1) * sizeof *workers);
    worker_count = 0;
    starting = false;
}
