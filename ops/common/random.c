#include "random.h"

#include <opdock/sdk/number.h>
#include <opdock/sdk/testing.h>

#include <string.h>

double random_bell(uint64_t random) {
    double sum = 0;
    for (int part = 0; part < 3; part++, random >>= 21)
        sum += (double)(random % (1U << 21)) * 0x1p-20 - 1;
    return sum;
}

void fill_bell(uint64_t seed, double center, double spread, opdock_type type, void *elements,
               int64_t count) {
    const size_t size = (size_t)opdock_type_size(type);
    const bool real = opdock_is_float(type) || opdock_is_fp8(type);
    seed = opdock_random(&seed);
    for (size_t i = 0; i < (size_t)count; i++) {
        const double value = center + spread * random_bell(opdock_random(&seed));
        const uint64_t bits = real ? opdock_round_number(opdock_float_value(value), type) : 0;
        memcpy((char *)elements + i * size, &bits, size);
    }
}
