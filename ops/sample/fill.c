/* Inputs for sample. For a check, each row of logits is of one kind, and options in tensors also
 * fall out of their ranges. */
#include "common/random.h"
#include "sample.h"

#include <opdock/sdk/number.h>
#include <opdock/sdk/testing.h>

#include <math.h>
#include <string.h>

#define PICK(random, ...)                                                                          \
    (const double[]){                                                                              \
        __VA_ARGS__}[(random) % (sizeof((const double[]){__VA_ARGS__}) / sizeof(double))]

static void store(opdock_type type, void *elements, int64_t index, double value) {
    const size_t size = (size_t)opdock_type_size(type);
    const uint64_t bits = opdock_is_float(type)
                              ? opdock_round_number(opdock_float_value(value), type)
                          : isfinite(value) ? (uint64_t)(int64_t)value
                                            : 0;
    memcpy((char *)elements + (size_t)index * size, &bits, size);
}

static double option_value(uint32_t param, bool check, uint64_t random) {
    const double fraction = (double)(random >> 40) * 0x1p-24;
    switch (param) {
    case OPDOCK_SAMPLE_UNIFORM:
        return check && random % 4 == 0 ? PICK(random / 4, 0, OPDOCK_LARGEST_UNIFORM, 1, -1, NAN)
                                        : fraction;
    case OPDOCK_SAMPLE_TEMPERATURE:
        return check ? PICK(random, 1, 1, 0.7, 0.7, 0.1, 2, 50, 0, 1e-42, -1, NAN, INFINITY) : 0.7;
    case OPDOCK_SAMPLE_TOP_K:
        return check ? PICK(random, 0, 0, 0, 1, 2, 5, 50, 50, 300, 3000, -1, 0x1p30, 0x1p32 + 1)
                     : 50;
    case OPDOCK_SAMPLE_TOP_P:
        return check ? PICK(random, 1, 1, 0.9, 0.9, 0.99, fraction, fraction, 1e-4, 0, 2, NAN)
                     : 0.9;
    case OPDOCK_SAMPLE_MIN_P:
        return check ? PICK(random, 0, 0, 0, 0, 0, 0, 1e-3, 0.05, fraction, 1, 2, -1, NAN) : 0;
    default: return 3 * random_bell(random);
    }
}

void sample_fill(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                 void *elements, int64_t count) {
    seed += param;
    for (int64_t i = 0; i < count; i++)
        store(type, elements, i,
              option_value(param, purpose == OPDOCK_FOR_CHECK, opdock_random(&seed)));
}

enum kind {
    PEAKED,
    BELL,
    FLAT,
    STEEP,
    FAR,
    TIED,
    EQUAL,
    RISING,
    MASKED,
    SPARSE,
    INFINITE,
    HIDDEN,
    KINDS
};

/* A model's logits have a long upper tail, as PEAKED ones do. */
static double logit_of(enum kind kind, uint64_t random, double place) {
    const double bell = random_bell(random);
    const uint64_t dice = opdock_random(&random);
    switch (kind) {
    case PEAKED: return bell - 1.5 * log((double)(dice >> 11 | 1) * 0x1p-53);
    case BELL: return 3 * bell;
    case FLAT: return bell / 64;
    case STEEP: return 100 * bell;
    case FAR: return 2 * bell - 1000;
    case TIED: return rint(bell); /* both zeros among them */
    case EQUAL: return 5;
    case RISING: return 8 * place;
    case MASKED: return dice % 2 ? 2 * bell : PICK(dice / 2, -INFINITY, NAN, -NAN, -60000, -3e38);
    case SPARSE: return dice % 300 ? -INFINITY : bell;
    case INFINITE: return dice % 300 ? bell : INFINITY;
    default: return dice % 2 ? -INFINITY : NAN;
    }
}

void sample_fill_logits(const opdock_job *job, uint32_t param, opdock_purpose purpose,
                        uint64_t seed, void *elements, int64_t count) {
    const int64_t length = job->args[param].shape[1];
    enum kind kind = PEAKED;
    for (int64_t i = 0; i < count; i++) {
        if (purpose == OPDOCK_FOR_CHECK && i % length == 0)
            kind = opdock_random(&seed) % (KINDS + 3) % KINDS;
        store(job->args[param].type, elements, i,
              logit_of(kind, opdock_random(&seed), (double)(i % length) / (double)length));
    }
}
