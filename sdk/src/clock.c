/* The monotonic clock. */
#include <opdock/sdk/clock.h>

#include <time.h>

double opdock_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
