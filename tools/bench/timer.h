/* Takes samples of the time that one call of an implementation, or one bare loop, needs. */
#ifndef OPDOCK_TOOLS_TIMER_H
#define OPDOCK_TOOLS_TIMER_H

#include "bench/bench_buffers.h"

struct timer {
    struct field *field;       /* rank 0's, which the others' follow */
    const opdock_scope *scope; /* names the implementation; of a bare loop, only flags count */
    bool bare;
    uint32_t ceiling;
    bool empty;   /* a bare loop over no bytes */
    size_t calls; /* in a sample; the first sample sets it */
};

opdock_status timer_sample(struct timer *timer, double *seconds);
/* The time to queue a call, on the host's clock. */
opdock_status timer_sample_host(struct timer timer, double *seconds);
/* Sorts them. */
double median(double *samples, size_t count);

#endif
