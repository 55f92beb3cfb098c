/* Finite inputs, for ops in which one NaN would leave many results unchecked. */
#ifndef OPDOCK_OPS_RANDOM_H
#define OPDOCK_OPS_RANDOM_H

#include <opdock/types.h>

/* Turns random bits into a number with a mean of 0, a variance of 1, and a size below 3. */
double random_bell(uint64_t random);
/* Writes `center + spread * random_bell` in a floating type or in fp8, and zeros in any other. */
void fill_bell(uint64_t seed, double center, double spread, opdock_type type, void *elements,
               int64_t count);

#endif
