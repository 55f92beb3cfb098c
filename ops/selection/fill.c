/* Inputs for selection, whose paths depend on the values: the seed picks one of several kinds. */
#include "reference.h"

#include <opdock/sdk/testing.h>

#include <string.h>

enum kind { HARD, ORDINARY, SPOTTED, ANY_BITS, CROWDED, OUTLIERS, RISING, FALLING, EQUAL, KINDS };

void selection_fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                    void *elements, int64_t count) {
    const size_t size = (size_t)opdock_type_size(type);
    const enum kind kind = purpose == OPDOCK_FOR_CHECK ? opdock_random(&seed) % KINDS : ORDINARY;
    opdock_fill_numbers(param, kind == HARD ? OPDOCK_FOR_CHECK : OPDOCK_FOR_BENCH, seed, type,
                        elements, count);
    if (kind == HARD || kind == ORDINARY || type == OPDOCK_BOOL)
        return;
    uint64_t base = 0;
    opdock_fill_numbers(param, OPDOCK_FOR_CHECK, seed, type, &base, 1);
    const uint64_t spread = opdock_random(&seed) % 1000 + 2;
    for (size_t i = 0; i < (size_t)count; i++) {
        char *at = (char *)elements + i * size;
        const uint64_t random = opdock_random(&seed);
        uint64_t bits = base;
        if (kind == SPOTTED || (kind == OUTLIERS && random % 61 == 0)) {
            if (random % 61 == 0)
                opdock_fill_numbers(param, OPDOCK_FOR_CHECK, random, type, at, 1);
            continue;
        }
        if (kind == ANY_BITS)
            bits = random;
        else if (kind == CROWDED || kind == OUTLIERS)
            bits += (random >> 32) % spread;
        else if (kind != EQUAL)
            bits += kind == RISING ? i : 0 - i;
        memcpy(at, &bits, size);
    }
}
