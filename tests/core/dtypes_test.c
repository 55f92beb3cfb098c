/* Types that came after ABI 1.0 reach only the code that declares them. */
#include "support/support.h"

#include <opdock/sdk/number.h>

#include <math.h>

START_TEST(the_library_describes_each_type) {
    const opdock_api *api = opdock_get_api(OPDOCK_ABI);
    int known = 0;
    for (opdock_type type = OPDOCK_BOOL; type < 64; type++) {
        const opdock_type_info *info = api->type_describe(type);
        known += info != NULL;
        ck_assert(!info || opdock_type_of(info->dtype) == type);
        ck_assert(!info || info->bytes * 8 == info->dtype.bits);
    }
    ck_assert_int_eq(known, 15);
    ck_assert_ptr_null(api->type_describe(13));
    ck_assert_str_eq(api->type_describe(14)->name, "f8e4m3");
    ck_assert_int_eq(api->type_describe(14)->dtype.code, 10);
    ck_assert_int_eq(api->type_describe(15)->dtype.code, 12);
}

/* The toy's `infer` takes anything, so only the engine can have refused. */
START_TEST(an_op_that_declares_no_types_never_sees_a_new_one) {
    opdock_case *parsed = NULL;
    add_toy("");
    open_device("", "cpu");
    assert_fails(opdock_case_parse(context, "toy.probe f8e4m3[4]", &parsed), OPDOCK_ERROR_TYPE,
                 "toy.probe: x cannot be f8e4m3");
    assert_fails(opdock_case_parse(context, "lt f32[4] f8e5m2[4]", &parsed), OPDOCK_ERROR_TYPE,
                 "lt: b cannot be f8e5m2");
    assert_fails(opdock_case_parse(context, "lerp f32[4] f32[4] 1 out=f8e5m2[4]", &parsed),
                 OPDOCK_ERROR_TYPE, "lerp: out cannot be f8e5m2");
    char elements[4];
    assert_fails(opdock_fill(make_case("lt f32[4] 1")->op, 0, OPDOCK_FOR_CHECK, 1, OPDOCK_F8E4M3,
                             elements, 4),
                 OPDOCK_ERROR_VALUE, "type");
    const struct outcome listing = command("tune --list --classes all toy.probe");
    assert_contains(listing.out, "f64[10]");
    ck_assert_ptr_null(strstr(listing.out, "f8e"));
}

START_TEST(an_implementation_is_skipped_for_a_type_that_it_does_not_declare) {
    add_fake("stepwise", "provides: cpu");
    open_device("", "cpu");
    ck_assert_str_eq(explained("stepwise.put u8[9] i32[2] u8[2]", NULL, "chosen"),
                     "stepwise/basic");
    const char *fp8 = "stepwise.put f8e5m2[9] i32[2] f8e5m2[2]";
    ck_assert_str_eq(explained(fp8, NULL, "chosen"), "stepwise/any");
    assert_contains(explained(fp8, NULL, "candidates|stepwise/basic|reason"), "dtypes");
}

START_TEST(a_rule_matches_a_new_type) {
    add_fake("stepwise", "provides: cpu");
    open_device("rules: [{match: {dtype: f8e4m3}, use: reference}]", "cpu");
    ck_assert_str_eq(explained("copy f8e4m3[9] dtype=f32", NULL, "chosen"), "reference/plain");
    ck_assert_str_ne(explained("copy f32[9]", NULL, "chosen"), "reference/plain");
}

START_TEST(the_gap_among_the_dtypes_is_no_choice) {
    open_device("", "cpu");
    opdock_case *made = make_case("copy f32[4]");
    made->args[OPDOCK_COPY_DTYPE] = opdock_enum_value(OPDOCK_TYPE_COUNT);
    assert_fails(call_case(made, NULL), OPDOCK_ERROR_VALUE, "dtype has no choice 13");
    ck_assert_str_eq(explained("copy f32[4] dtype=f8e5m2", NULL, "outputs|0"), "f8e5m2[4]");
}

static const struct {
    double value;
    uint8_t e4m3, e5m2;
} casts[] = {{1, 0x38, 0x3c},
             {-0.0, 0x80, 0x80},
             {448, 0x7e, 0x5f},
             {465, 0x7e, 0x5f},
             {61440, 0x7e, 0x7b},
             {-1e30, 0xfe, 0xfb},
             {INFINITY, 0x7e, 0x7c},
             {1.0625, 0x38, 0x3c},
             {1.1875, 0x3a, 0x3d},
             {1.125, 0x39, 0x3c},
             {1.125 + 0x1p-40, 0x39, 0x3d},
             {0x1p-10, 0, 0x14},
             {0x1.01p-10, 0x01, 0x14},
             {0x1p-16, 0, 0x01}};

START_TEST(a_cast_to_fp8_rounds_once_and_saturates) {
    open_device("", "cpu");
    const opdock_type types[] = {OPDOCK_F8E4M3, OPDOCK_F8E5M2};
    const uint8_t right[] = {casts[_i].e4m3, casts[_i].e5m2};
    for (int i = 0; i < COUNT(types); i++) {
        const opdock_value number = opdock_float_value(casts[_i].value);
        ck_assert_uint_eq(opdock_round_number(number, types[i]), right[i]);
        opdock_case *made = make_case(format("copy f64[70] dtype=%s", opdock_type_name(types[i])));
        set_all(made, OPDOCK_COPY_SRC, number.as.u);
        const opdock_scope *scope = NULL;
        for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
            assert_ok(call_case(made, scope));
            ck_assert_uint_eq(((uint8_t *)download(made, OPDOCK_COPY_OUT))[69], right[i]);
        }
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_library_describes_each_type);
    tcase_add_test(tests, an_op_that_declares_no_types_never_sees_a_new_one);
    tcase_add_test(tests, an_implementation_is_skipped_for_a_type_that_it_does_not_declare);
    tcase_add_test(tests, a_rule_matches_a_new_type);
    tcase_add_test(tests, the_gap_among_the_dtypes_is_no_choice);
    ADD_TABLE(tests, a_cast_to_fp8_rounds_once_and_saturates, casts);
}
