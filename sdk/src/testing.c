/* Generates test inputs, and reports mismatches. */
#include <opdock/sdk/pointwise.h>
#include <opdock/sdk/testing.h>
#include <opdock/sdk/text.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element is the low bytes of a word");

/* SplitMix64. */
uint64_t opdock_random(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15U;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9U;
    z = (z ^ z >> 27) * 0x94d049bb133111ebU;
    return z ^ z >> 31;
}

static double fraction_of(uint64_t random) {
    return (double)(random >> 11) * 0x1p-53;
}

/* Returns a value within 1 of a power of two at which some type runs out of range or precision. */
static int64_t near_a_limit(uint64_t random) {
    static const int powers[] = {7, 8, 11, 15, 16, 24, 31, 32, 53, 63};
    uint64_t size = ((uint64_t)1 << powers[(random >> 8) % 10]) + (random >> 32) % 3 - 1;
    return (int64_t)(random & 1 ? 0 - size : size);
}

static uint64_t edge_case_element(opdock_type type, uint64_t *state) {
    static const double specials[] = {NAN, -NAN, INFINITY, -INFINITY, -0.0, 0.5, -0.5, 0.3};
    uint64_t kind = opdock_random(state) % 16;
    uint64_t random = opdock_random(state);
    if (kind < 2 || opdock_is_fp8(type))
        return random;
    int64_t integer = kind < 4 ? near_a_limit(random) : (int64_t)(random % 5) - 2;
    if (!opdock_is_float(type))
        return kind < 12 ? (uint64_t)integer : random % 600 - 300;
    if (kind < 9)
        return opdock_round_number(opdock_int_value(integer), type);
    if (kind == 9) /* a subnormal of either sign */
        return (random & 0x3f) | random >> 63 << (8 * opdock_type_size(type) - 1);
    double real = kind < 12 ? specials[random % 8] : 4 * fraction_of(random) - 2;
    return opdock_round_number(opdock_float_value(real), type);
}

void opdock_fill_numbers(uint32_t param, opdock_purpose purpose, uint64_t seed, opdock_type type,
                         void *elements, int64_t count) {
    size_t size = (size_t)opdock_type_size(type);
    uint64_t state = opdock_random(&seed) + param;
    for (size_t i = 0; i < (size_t)count; i++) {
        uint64_t bits =
            purpose == OPDOCK_FOR_CHECK ? edge_case_element(type, &state) : opdock_random(&state);
        if (type == OPDOCK_BOOL)
            bits &= 1;
        else if (purpose == OPDOCK_FOR_BENCH && (opdock_is_float(type) || opdock_is_fp8(type)))
            bits = opdock_round_number(opdock_float_value(fraction_of(bits)), type);
        memcpy((char *)elements + i * size, &bits, size);
    }
}

static uint64_t bits_at(const opdock_arg *tensor, const opdock_arg *frame, int64_t index) {
    uint64_t bits = 0;
    memcpy(&bits, opdock_element(tensor, frame, index), (size_t)opdock_type_size(tensor->type));
    return bits;
}

opdock_status opdock_fail_element(const opdock_job *expected, uint32_t param, const opdock_arg *got,
                                  int64_t index, uint32_t inputs) {
    const opdock_arg *reference = &expected->args[param];
    opdock_text text = {0};
    for (const opdock_arg *arg = expected->args; arg < expected->args + inputs; arg++)
        if (opdock_is_tensor(arg))
            opdock_text_add(&text, "%s %s 0x%" PRIx64, text.length ? "," : ", for",
                            opdock_type_name(arg->type), bits_at(arg, reference, index));
    char *sources = opdock_text_take(&text);
    opdock_status status = expected->host->fail(
        OPDOCK_ERROR_MISMATCH, "element %" PRId64 " is 0x%" PRIx64 " and should be 0x%" PRIx64 "%s",
        index, bits_at(got, reference, index), bits_at(reference, reference, index),
        sources ? sources : "");
    free(sources);
    return status;
}

opdock_status opdock_verify_exact(const opdock_job *expected, uint32_t param,
                                  const opdock_arg *got) {
    const opdock_arg *reference = &expected->args[param];
    if (reference->dense && got->dense &&
        !memcmp(reference->first, got->first,
                (size_t)(reference->count * opdock_type_size(reference->type))))
        return OPDOCK_OK;
    for (int64_t i = 0; i < reference->count; i++)
        if (bits_at(got, reference, i) != bits_at(reference, reference, i))
            return opdock_fail_element(expected, param, got, i, 0);
    return OPDOCK_OK;
}
