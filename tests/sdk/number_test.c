/* Rounding in integer arithmetic, against the hardware's and against known values. */
#include "support/support.h"

#include <opdock/sdk/number.h>
#include <opdock/sdk/testing.h>

#include <math.h>

START_TEST(rounding_agrees_with_the_hardware) {
    uint64_t random = 1;
    for (int round = 0; round < 300000; round++) {
        uint64_t bits = opdock_random(&random);
        int64_t integer = (int64_t)bits / ((int64_t)1 << round % 63);
        /* Few digits make ties; the exponents pass both ends of f32. */
        double real = ldexp((double)integer, (int)(opdock_random(&random) % 340) - 220);
        const union {
            float f;
            uint32_t u;
        } of_real = {(float)real}, of_integer = {(float)integer};
        if (opdock_round_number(opdock_float_value(real), OPDOCK_F32) != of_real.u ||
            opdock_round_number(opdock_int_value(integer), OPDOCK_F32) != of_integer.u ||
            opdock_round_number(opdock_float_value(real), OPDOCK_F64) !=
                opdock_float_value(real).as.u ||
            opdock_round_number(opdock_tagged(OPDOCK_TAG_UINT, (int64_t)bits), OPDOCK_F64) !=
                opdock_float_value((double)bits).as.u)
            ck_abort_msg("round %d: %a", round, real);
    }
}

static const struct {
    double value;
    opdock_type type;
    uint64_t bits;
} halves[] = {
    {1 + 0x1p-11 + 0x1p-30, OPDOCK_F16, 0x3c01},
    {1 + 0x1p-11, OPDOCK_F16, 0x3c00},
    {1 + 0x1p-8 + 0x1p-30, OPDOCK_BF16, 0x3f81},
    {65519.9, OPDOCK_F16, 0x7bff},
    {65520, OPDOCK_F16, 0x7c00},
    {0x1p-25, OPDOCK_F16, 0},
    {-0x1.1p-25, OPDOCK_F16, 0x8001},
    {NAN, OPDOCK_BF16, 0x7fc0},
};

START_TEST(a_half_is_rounded_once) {
    ck_assert_uint_eq(opdock_round_number(opdock_float_value(halves[_i].value), halves[_i].type),
                      halves[_i].bits);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_half_is_rounded_once, halves);
    tcase_add_test(tests, rounding_agrees_with_the_hardware);
}
