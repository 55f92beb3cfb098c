/* Takes samples of the time of one call of an implementation, or of one run of a ceiling loop: a
 * plain loop of the device's that only moves as many bytes, or only computes as much. */
#ifndef OPDOCK_TOOLS_TIMER_H
#define OPDOCK_TOOLS_TIMER_H

#include "bench/bench_buffers.h"
#include "bench/median.h"

struct timer {
    struct bench_buffers *buffers; /* the array with an element for each rank */
    const opdock_scope *scope; /* names the implementation; a ceiling loop uses only its flags */
    bool is_ceiling;
    uint32_t ceiling;   /* the loop's index among the device's ceilings */
    bool is_arithmetic; /* the loop computes as much as the call, and moves no bytes */
    bool is_empty;      /* the loop moves no bytes, which makes it an empty launch */
    size_t calls;       /* in each sample; if it is 0, the next sample chooses it */
};

/* Takes one sample of the device's time for a call. */
opdock_status timer_sample(struct timer *timer, double *seconds);
/* Takes one sample of the host's time to queue a call. */
opdock_status timer_sample_host(struct timer timer, double *seconds);

#endif
