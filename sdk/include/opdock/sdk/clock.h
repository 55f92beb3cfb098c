/* The host's clock. */
#ifndef OPDOCK_SDK_CLOCK_H
#define OPDOCK_SDK_CLOCK_H

#ifdef __cplusplus
extern "C" {
#endif

/* Returns monotonic time in seconds. */
double opdock_now(void);

#ifdef __cplusplus
}
#endif
#endif
