/* Ready-made `fill` and `verify` functions for an op's definition. */
#ifndef OPDOCK_SDK_TESTING_H
#define OPDOCK_SDK_TESTING_H

#include <opdock/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For a check, it mixes ties, the limits of every type, NaN, infinities, subnormals and random bits
 * with ordinary values. For a benchmark, it writes floats from 0 to 1, and random integers. */
void opdock_fill_numbers(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                         void *elements, int64_t count);

/* Requires the output to equal the reference's bit for bit. */
opdock_status opdock_verify_exact(const opdock_job *expected, uint32_t param,
                                  const opdock_arg *got);

/* Reports a mismatch at the output's `index`th element in row-major order. The message shows its
 * bits, the expected bits, and the elements of the first `inputs` arguments that broadcast to
 * it. */
opdock_status opdock_fail_element(const opdock_job *expected, uint32_t param, const opdock_arg *got,
                                  int64_t index, uint32_t inputs);

/* Returns the next pseudo-random number. `*state` may start at any value. */
uint64_t opdock_random(uint64_t *state);

#ifdef __cplusplus
}
#endif
#endif
