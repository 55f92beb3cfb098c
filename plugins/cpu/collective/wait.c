/* A step on the board. A rank spins while a post may be about to come, then gives way to others,
 * then sleeps. To post takes no fence, so a wake-up can be lost, and each sleep is short. */
#include "board.h"
#include "collective.h"
#include "relax.h"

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

void board_fail(const struct board *board, uint64_t fault) {
    uint64_t none = 0;
    atomic_compare_exchange_strong(&board->notices->fault, &none, fault);
}

static bool has_come(const struct slot *slot, uint32_t step) {
    return atomic_load_explicit(&slot->step, memory_order_acquire) == step;
}

static bool is_gone(const struct board *board, int32_t rank) {
    struct flock alive = {.l_type = F_WRLCK, .l_start = rank, .l_len = 1};
    return fcntl(board->file, F_OFD_GETLK, &alive) == 0 && alive.l_type == F_UNLCK;
}

static void sleep_on(const struct board *board, struct slot *slot, long nanoseconds) {
    const struct timespec most = {0, nanoseconds};
    board->notices->sleepers++;
    const uint32_t seen = slot->step;
    if (seen != board->step)
        syscall(SYS_futex, &slot->step, FUTEX_WAIT, seen, &most, NULL, 0);
    board->notices->sleepers--;
}

/* `*start` is when the step's first such wait began, or 0. */
__attribute__((noinline)) static bool wait_long(const struct board *board, const opdock_job *job,
                                                int32_t rank, double *start) {
    struct slot *slot = slot_of(board, rank, board->step);
    const int32_t own = board->group->rank;
    long nap = FIRST_SLEEP_NS;
    double yielded = 0;
    *start = *start > 0 ? *start : opdock_now();
    while (!has_come(slot, board->step)) {
        const double waited = opdock_now() - *start;
        if (waited < yield_seconds) {
            sched_yield();
            continue;
        }
        yield_to_host(job, waited, &yielded);
        if (is_gone(board, rank) && !has_come(slot, board->step))
            board_fail(board, OPDOCK_FAULT(OPDOCK_GONE, rank, own));
        else if (waited > board->group->timeout && !has_come(slot, board->step))
            board_fail(board, OPDOCK_FAULT(OPDOCK_LATE, rank, own));
        if (board->notices->fault)
            return has_come(slot, board->step);
        sleep_on(board, slot, nap);
        nap = least_of(2 * nap, LONGEST_SLEEP_NS);
    }
    return true;
}

opdock_status board_step(struct board *board, const opdock_job *job, uint64_t signature) {
    const uint32_t step = ++board->step;
    struct slot *own = slot_of(board, board->group->rank, step);
    own->signature = signature;
    atomic_store_explicit(&own->step, step, memory_order_release);
    if (atomic_load_explicit(&board->notices->sleepers, memory_order_relaxed))
        syscall(SYS_futex, &own->step, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    int spins = board->crowded ? 0 : SPINS;
    double start = 0;
    for (int32_t rank = 0; rank < board->group->ranks; rank++) {
        const struct slot *slot = slot_of(board, rank, step);
        for (; spins && !has_come(slot, step); spins--) {
            __builtin_prefetch(slot->more); /* so that it comes with the post, and not after */
            relax();
        }
        if (!has_come(slot, step) && !wait_long(board, job, rank, &start))
            return board_status(board);
        if (slot->signature != signature) {
            board_fail(board, OPDOCK_FAULT(OPDOCK_DIFFERENT, rank, board->group->rank));
            return board_status(board);
        }
    }
    return OPDOCK_OK;
}
