/* Inputs for attention. q, k and v are finite, as one NaN would leave a whole head unchecked. */
#include "fill.h"

#include "common/random.h"
#include "reference.h"

#include <opdock/positions.h>
#include <opdock/sdk/number.h>
#include <opdock/sdk/testing.h>

#include <math.h>
#include <string.h>

struct source {
    uint64_t seed;
    opdock_type type;
    bool check;
    double spread;
    double top;                /* if not 0, numbers lie between half of this and this */
    uint64_t longest_run, run; /* of a mask's equal outcomes, and what is left of this one */
    bool attends;
};

static uint64_t float_bits(const struct source *source, double value) {
    return opdock_is_float(source->type) || opdock_is_fp8(source->type)
               ? opdock_round_number(opdock_float_value(value), source->type)
               : 0;
}

static uint64_t next_number(struct source *source) {
    if (source->top != 0)
        return float_bits(source, source->top *
                                      fmin(1, 0.9 + random_bell(opdock_random(&source->seed)) / 8));
    return float_bits(source, source->spread * random_bell(opdock_random(&source->seed)));
}

/* Long runs hide whole tiles and rows. The bits before those of -inf are the lowest finite float.
 */
static uint64_t next_mask(struct source *source) {
    const uint64_t random = opdock_random(&source->seed);
    if (!source->run--) {
        source->run = (random >> 8) % source->longest_run;
        source->attends = random % 8 >= (source->check ? 4U : 1U);
    }
    if (source->type == OPDOCK_BOOL)
        return source->attends;
    if (source->attends && (!source->check || (random >> 32) % 256))
        return next_number(source);
    return float_bits(source, -INFINITY) - source->attends;
}

/* For opdock_fill, which does not see the call. Any magnitude, so that some fall within the keys,
 * however many those are. */
static uint64_t next_length(struct source *source) {
    const uint64_t random = opdock_random(&source->seed);
    if (!source->check || random % 16 == 0)
        return source->type == OPDOCK_I64 ? 1ULL << 32 : INT32_MAX;
    if (random % 16 == 1)
        return random >> 8 | 1ULL << (8 * opdock_type_size(source->type) - 1);
    return (random >> 32) % (4U << (random >> 4) % 11);
}

void attention_fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                    void *elements, int64_t count) {
    const size_t size = (size_t)opdock_type_size(type);
    struct source source = {seed + param, type, purpose == OPDOCK_FOR_CHECK, 1, 0, 1, 0, false};
    if (source.check && opdock_random(&source.seed) % 2) {
        source.spread = 2; /* so that a few keys have most of the weight */
        source.longest_run = 400;
    }
    if (source.check && param == OPDOCK_ATTENTION_V && opdock_random(&source.seed) % 16 == 0)
        source.top = attention_largest(type); /* so that undivided sums overflow */
    uint64_t (*const next)(struct source *) = param == OPDOCK_ATTENTION_MASK     ? next_mask
                                              : param == OPDOCK_ATTENTION_KV_LEN ? next_length
                                                                                 : next_number;
    for (size_t i = 0; i < (size_t)count; i++) {
        const uint64_t bits = next(&source);
        memcpy((char *)elements + i * size, &bits, size);
    }
}
