/* Ready-made `fill` and `verify` functions for an op's definition. */
#ifndef OPDOCK_SDK_TESTING_H
#define OPDOCK_SDK_TESTING_H

#include <opdock/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For a check: ties, the limits of every type, NaN, infinities, subnormals and random bits among
 * ordinary values. For a benchmark: floats from 0 to 1, and integers of random bits. */
void opdock_fill_numbers(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                         void *elements, int64_t count);

/* Demands the reference's bits. */
opdock_status opdock_verify_exact(const opdock_job *expected, uint32_t param,
                                  const opdock_arg *got);

/* Fails for the output's `index`th element in row-major order, showing the bits of it, of what was
 * expected, and of the elements of the `inputs` first arguments that broadcast to it. */
opdock_status opdock_fail_element(const opdock_job *expected, uint32_t param, const opdock_arg *got,
                                  int64_t index, uint32_t inputs);

/* The next of a sequence of random numbers, from any `*state`. */
uint64_t opdock_random(uint64_t *state);

#ifdef __cplusplus
}
#endif
#endif
