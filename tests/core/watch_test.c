/* What can be learned of a host's calls: counts, a recording, and ranges. */
#include "support/support.h"

static void call_times(const char *spelled, const opdock_scope *scope, int times) {
    opdock_case *made = make_case(spelled);
    for (int i = 0; i < times; i++)
        assert_ok(call_case(made, scope));
}

static const char *route(int index) {
    const char *fields = "";
    static const char *const keys[] = {"device", "op", "routed_like", "impl", "calls"};
    for (int i = 0; i < COUNT(keys); i++)
        fields = format("%s%s;", fields, counted(format("routes|%d|%s", index, keys[i])));
    return fields;
}

START_TEST(calls_are_counted_by_route_and_implementation) {
    add_toy("");
    open_device("", "toy:1");
    ck_assert_str_eq(counted("routes|0"), "(missing)");
    call_times("toy.probe f32[4]", NULL, 3);
    call_times("toy.probe f32[5]", NULL, 2);
    call_times("toy.probe f32[5] extra=1", NULL, 7);
    call_times("toy.probe f32[500]", NULL, 1);
    explained("toy.probe f32[4]", NULL, "chosen");
    assert_fails(call_case(make_case("copy u8[4]"), NULL), OPDOCK_ERROR_UNSUPPORTED, "");
    ck_assert_str_eq(route(0), "toy:1;toy.probe;f32[10];toy/first;5;");
    ck_assert_str_eq(route(1), "toy:1;toy.probe;f32[10];toy/second;7;");
    ck_assert_str_eq(route(2), "toy:1;toy.probe;f32[1000];toy/second;1;");
    ck_assert_str_eq(counted("routes|3"), "(missing)");
}

START_TEST(a_call_that_falls_back_counts_on_both_devices) {
    add_toy("");
    open_device("{fallback: host, rules: {prefer: cpu/portable}}", "toy");
    call_times("copy u8[4]", NULL, 2);
    ck_assert_str_eq(route(0), "cpu:0;copy;u8[32,32];cpu/portable;2;");
    ck_assert_str_eq(route(1), "toy:0;copy;u8[32,32];;2;");
}

static const struct {
    const char *called, *recorded;
} spellings[] = {
    {"lt f16[3,4]@1,0 0.5", "lt f16[3,4]:1,3 0.5 out=bool[3,4]"},
    {"lt f32[8]+5 2.0", "lt f32[8]+1 2.0 out=bool[8]"},
    {"eq u64[] 18446744073709551615", "eq u64[] 18446744073709551615 out=bool[]"},
    {"gt f64[2] -inf", "gt f64[2] -inf out=bool[2]"},
    {"copy f32[4,4]:-4,1 out=f16[4,4]", "copy f32[4,4]:-4,1 out=f16[4,4]"},
    {"lerp f32[8] f32[8] 1 out=end", "lerp f32[8] f32[8] 1 out=end"},
    {"topk f32[9] 2 largest=no index_dtype=i32",
     "topk f32[9] k=2 largest=false index_dtype=i32 values=f32[2] indices=i32[2]"},
};

START_TEST(a_recorded_case_is_recorded_as_itself_when_called) {
    open_device("record: cases.txt", "cpu");
    call_times(spellings[_i].called, NULL, 1);
    const char *line = format("cpu 1: %s\n", spellings[_i].recorded);
    ck_assert_str_eq(read_file("cases.txt", NULL), line);
    open_device("record: cases.txt", "cpu");
    call_times(spellings[_i].recorded, NULL, 1);
    ck_assert_str_eq(read_file("cases.txt", NULL), format("%s%s", line, line));
}

START_TEST(a_recording_grows_with_the_logarithm_of_the_calls) {
    open_device("record: cases.txt", "cpu");
    call_times("lt u8[4] 1", NULL, 4);
    call_times("lt u8[4] 2", NULL, 7);
    call_times("lt u8[5] 1", scope_of(NULL, "cpu"), 1);
    call_times("lt u8[0] 1", NULL, 1);
    ck_assert_str_eq(read_file("cases.txt", NULL), "cpu 1: lt u8[4] 1 out=bool[4]\n"
                                                   "cpu 1: lt u8[4] 1 out=bool[4]\n"
                                                   "cpu 2: lt u8[4] 1 out=bool[4]\n"
                                                   "cpu 4: lt u8[4] 2 out=bool[4]\n");
    assert_fails(open_config("record: gone/cases.txt"), OPDOCK_ERROR_CONFIG, "cannot record to");
}

START_TEST(a_recording_that_cannot_be_written_stops_no_call) {
    open_device("record: /dev/full", "cpu");
    call_times("lt u8[4] 1", NULL, 2);
}

START_TEST(the_plugin_that_the_config_names_traces_calls_on_any_device) {
    add_fake("track", "");
    add_toy("");
    open_device("trace: track", "toy");
    call_times("toy.probe f64[4]", NULL, 1);
    ck_assert_str_eq(read_file("ranges", NULL), "toy.probe toy/second\nend\n");
    assert_fails(open_config("trace: toy"), OPDOCK_ERROR_CONFIG, "cannot trace calls");
    assert_ok(open_config("trace: absent"));
    assert_contains(listed("warnings|0"), "calls are not traced");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, calls_are_counted_by_route_and_implementation);
    tcase_add_test(tests, a_call_that_falls_back_counts_on_both_devices);
    ADD_TABLE(tests, a_recorded_case_is_recorded_as_itself_when_called, spellings);
    tcase_add_test(tests, a_recording_grows_with_the_logarithm_of_the_calls);
    tcase_add_test(tests, a_recording_that_cannot_be_written_stops_no_call);
    tcase_add_test(tests, the_plugin_that_the_config_names_traces_calls_on_any_device);
}
