#include "support/support.h"

#include <unistd.h>

START_TEST(a_profiler_sees_a_range_for_each_call_but_only_on_request) {
    setenv("NVTX_INJECTION64_PATH", fake_library("profiler"), 1);
    open_device("", "cpu");
    assert_ok(call_case(make_case("copy u8[4]"), NULL));
    ck_assert_int_ne(access("ranges", F_OK), 0);
    open_device("{trace: nvtx, rules: {use: cpu/portable}}", "cpu");
    assert_ok(call_case(make_case("copy u8[4]"), NULL));
    assert_ok(call_case(make_case("sort u8[4]"), NULL));
    ck_assert_str_eq(read_file("ranges", NULL), "copy cpu/portable\nend\nsort cpu/portable\nend\n");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_profiler_sees_a_range_for_each_call_but_only_on_request);
}
