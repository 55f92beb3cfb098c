/* Calls written as text. */
#include "support/support.h"

static const struct {
    const char *tensor;
    int64_t strides[2];
    uint64_t offset, bytes;
} layouts[] = {
    {"f32[3,5]", {5, 1}, 0, 60},          {"'f32[ 3, 5 ]'", {5, 1}, 0, 60},
    {"f32[3,5]@1,0", {1, 3}, 0, 60},      {"f32[3,2^2]+2", {4, 1}, 8, 56},
    {"f32[3,5]:-8,1+1", {-8, 1}, 68, 88}, {"f32[3,5]:0,2", {0, 2}, 0, 36},
};

START_TEST(a_tensor_gets_its_strides_offset_and_buffer) {
    open_device("", "cpu");
    opdock_case *made = make_case(format("copy %s", layouts[_i].tensor));
    ck_assert_mem_eq(made->tensors[0].strides, layouts[_i].strides, sizeof layouts[_i].strides);
    ck_assert_uint_eq(made->tensors[0].byte_offset, layouts[_i].offset);
    ck_assert_uint_eq(made->bytes[0], layouts[_i].bytes);
    ck_assert_int_eq(made->tensors[1].strides[1], 1);
}

static const struct {
    const char *text;
    opdock_value value;
} numbers[] = {
    {"-3", {OPDOCK_TAG_INT, 0, {.i = -3}}},
    {"-9223372036854775808", {OPDOCK_TAG_INT, 0, {.i = INT64_MIN}}},
    {"18446744073709551615", {OPDOCK_TAG_UINT, 0, {.u = UINT64_MAX}}},
    {"18446744073709551616", {OPDOCK_TAG_HUGE_INT, 0, {.f = 0x1p64}}},
    {"1e3", {OPDOCK_TAG_FLOAT, 0, {.f = 1000}}},
    {"-.5", {OPDOCK_TAG_FLOAT, 0, {.f = -0.5}}},
    {"True", {OPDOCK_TAG_BOOL, 0, {.i = 1}}},
};

START_TEST(a_number_keeps_its_kind) {
    open_device("", "cpu");
    opdock_case *made = make_case(format("lt b=%s u8[1]", numbers[_i].text));
    ck_assert_mem_eq(&made->args[OPDOCK_COMPARE_B], &numbers[_i].value, sizeof(opdock_value));
}

static const struct {
    const char *text, *words;
} mistakes[] = {
    {" ", "empty"},
    {"lerpp f32[1]", "did you mean \"lerp\"?"},
    {"acme.gelu f32[1]", "no manifest of a plugin \"acme\""},
    {"copy float[3]", "no known dtype"},
    {"copy f32[3", "lengths"},
    {"copy f32[3x4]", "lengths"},
    {"copy f32[2^99]", "lengths"},
    {"copy f32[-1]", "length -1"},
    {"copy f32[2^40,2^40]", "too large"},
    {"copy f32[3,4]@0", "needs 2 numbers"},
    {"copy f32[3,4]@1,1", "each axis once"},
    {"copy f32[3]!", "may end in"},
    {"lt f32[3] f32[3] f32[3]", "one argument too many"},
    {"copy f32[3] out=f32[4]", "does not broadcast"},
    {"copy f32[3] f32 out=f16[3]", "must be f32[3]"},
    {"lt f32[3]", "b is missing"},
    {"lt 1 2", "one must be a tensor"},
    {"lt f32[3] half", "b cannot be \"half\""},
    {"lt f32[3] a=1", "a is given twice"},
    {"lerp f32[3] f32[3] wieght=1", "did you mean \"weight\"?"},
    {"lerp f32[3] f32[3] 1 out=weight", "out cannot be weight"},
    {"lerp f32[3] f32[2,3] 1 out=start", "out must be f32[2,3]"},
};

START_TEST(a_mistake_is_named) {
    opdock_case *parsed = NULL;
    assert_ok(open_config(""));
    ck_assert_int_ne(opdock_case_parse(context, mistakes[_i].text, &parsed), OPDOCK_OK);
    assert_contains(opdock_last_error(), mistakes[_i].words);
    ck_assert_ptr_null(parsed);
}

START_TEST(traffic_counts_each_distinct_element_once) {
    uint64_t read = 0;
    uint64_t written = 0;
    open_device("", "cpu");
    opdock_case *made = make_case("lt f16[10,20] f32[10,20]:0,1");
    assert_ok(opdock_traffic(made->op, made->args, made->count, &read, &written));
    ck_assert(read == 400 + 80 && written == 200);
}

/* A buffer's handle may be any number, so two that are close do not overlap. */
START_TEST(a_call_with_no_device_takes_no_handle_for_an_address) {
    uint64_t read = 0;
    uint64_t written = 0;
    float elements[200];
    opdock_case *parsed = NULL;
    open_device("", "cpu");
    assert_ok(opdock_case_parse(context, "lt f32[200] 1", &parsed));
    for (uint32_t i = 0; i < parsed->count; i++) {
        parsed->tensors[i].device.type = OPDOCK_DL_OPENCL;
        parsed->tensors[i].data = &elements[2 * (size_t)i];
    }
    assert_ok(opdock_traffic(parsed->op, parsed->args, parsed->count, &read, &written));
    ck_assert(read == 800 && written == 200);
    assert_ok(opdock_fill_input(parsed->op, parsed->args, parsed->count, 0, OPDOCK_FOR_BENCH, 1,
                                elements, 200));
    opdock_case_free(parsed);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_tensor_gets_its_strides_offset_and_buffer, layouts);
    ADD_TABLE(tests, a_number_keeps_its_kind, numbers);
    ADD_TABLE(tests, a_mistake_is_named, mistakes);
    tcase_add_test(tests, a_call_with_no_device_takes_no_handle_for_an_address);
    tcase_add_test(tests, traffic_counts_each_distinct_element_once);
}
