/* Reduces samples of a time to one figure. */
#ifndef OPDOCK_TOOLS_MEDIAN_H
#define OPDOCK_TOOLS_MEDIAN_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sorts the samples, and returns the middle one. */
double median(double *samples, size_t count);

#ifdef __cplusplus
}
#endif

#endif
