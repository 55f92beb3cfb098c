/* Synchronises the ranks for one step in shared memory. A waiting rank first spins, then yields,
 * then sleeps. Publishing uses no fence, so a wake-up can be lost, and each sleep is therefore
 * short. */
#include "collective.h"
#include "relax.h"
#include "shm_slots.h"

#include <opdock/sdk/clock.h>

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { SPINS = 512, FIRST_SLEEP_NS = 500000, LONGEST_SLEEP_NS = 16000000 };
static const double yield_seconds = 200e-6, host_seconds = 0.02;

static void do_nothing(void *argument, int64_t index) {
    (void)argument, (void)index;
}

void yield_to_host(const opdock_job *job, double waited, double *last) {
    if (waited < *last + host_seconds || !job->parallel || job->parallel->threads != 1)
        return;
    *last = waited;
    job->parallel->run(job->parallel->user, 1, do_nothing, NULL);
}

void shm_slots_fail(const struct shm_slots *shm, uint64_t fault) {
    uint64_t none = 0;
    atomic_compare_exchange_strong(&shm->header->fault, &none, fault);
}

static bool is_published(const struct slot *slot, uint32_t step) {
    return atomic_load_explicit(&slot->step, memory_order_acquire) == step;
}

static bool is_gone(const struct shm_slots *shm, int32_t rank) {
    struct flock alive = {.l_type = F_WRLCK, .l_start = rank, .l_len = 1};
    return fcntl(shm->file, F_OFD_GETLK, &alive) == 0 && alive.l_type == F_UNLCK;
}

static void sleep_on(const struct shm_slots *shm, struct slot *slot, long nanoseconds) {
    const struct timespec timeout = {0, nanoseconds};
    shm->header->sleepers++;
    const uint32_t seen = slot->step;
    if (seen != shm->step)
        syscall(SYS_futex, &slot->step, FUTEX_WAIT, seen, &timeout, NULL, 0);
    shm->header->sleepers--;
}

/* `*start` is when this step's first long wait began, or 0. */
__attribute__((noinline)) static bool wait_long(const struct shm_slots *shm, const opdock_job *job,
                                                int32_t rank, double *start) {
    struct slot *slot = slot_of(shm, rank, shm->step);
    const int32_t own = shm->group->rank;
    long sleep_ns = FIRST_SLEEP_NS;
    double yielded = 0;
    *start = *start > 0 ? *start : opdock_now();
    while (!is_published(slot, shm->step)) {
        const double waited = opdock_now() - *start;
        if (waited < yield_seconds) {
            sched_yield();
            continue;
        }
        yield_to_host(job, waited, &yielded);
        if (is_gone(shm, rank) && !is_published(slot, shm->step))
            shm_slots_fail(shm, OPDOCK_FAULT(OPDOCK_GONE, rank, own));
        else if (waited > shm->group->timeout && !is_published(slot, shm->step))
            shm_slots_fail(shm, OPDOCK_FAULT(OPDOCK_LATE, rank, own));
        if (shm->header->fault)
            return is_published(slot, shm->step);
        sleep_on(shm, slot, sleep_ns);
        sleep_ns = least_of(2 * sleep_ns, LONGEST_SLEEP_NS);
    }
    return true;
}

opdock_status shm_slots_step(struct shm_slots *shm, const opdock_job *job, uint64_t signature) {
    const uint32_t step = ++shm->step;
    struct slot *own = slot_of(shm, shm->group->rank, step);
    own->signature = signature;
    atomic_store_explicit(&own->step, step, memory_order_release);
    if (atomic_load_explicit(&shm->header->sleepers, memory_order_relaxed))
        syscall(SYS_futex, &own->step, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    int spins = shm->oversubscribed ? 0 : SPINS;
    double start = 0;
    for (int32_t rank = 0; rank < shm->group->ranks; rank++) {
        const struct slot *slot = slot_of(shm, rank, step);
        for (; spins && !is_published(slot, step); spins--) {
            __builtin_prefetch(slot->payload); /* so that it arrives together with `step` */
            cpu_relax();
        }
        if (!is_published(slot, step) && !wait_long(shm, job, rank, &start))
            return shm_slots_status(shm);
        if (slot->signature != signature) {
            shm_slots_fail(shm, OPDOCK_FAULT(OPDOCK_DIFFERENT, rank, shm->group->rank));
            return shm_slots_status(shm);
        }
    }
    return OPDOCK_OK;
}
