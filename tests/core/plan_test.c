/* A plan for tensors that have no data names the implementation that the call would run. */
#include "support/support.h"

static const char *const devices[] = {"cpu", "fussy"};

static const struct {
    const char *spelled, *impl;
} calls[] = {
    {"copy f32[64]", "fussy/aligned"},         {"copy f32[64]+16 out=f32[64]+32", "fussy/aligned"},
    {"copy f32[64]+1", "fussy/apart"},         {"copy f32[64] out=f32[64]+3", "fussy/apart"},
    {"copy f32[64] out=src", "fussy/inplace"}, {"copy f32[64]+1 out=src", "fussy/inplace"}};

static void open_fussy(const char *name) {
    add_fake("fussy", "devices: fussy\nprovides: [cpu, fussy]");
    open_device("", name);
}

static const char *planned(const opdock_op *op, const opdock_value *args, uint32_t count) {
    opdock_plan plan = {.size = sizeof plan};
    assert_ok(opdock_query(device, op, args, count, NULL, &plan));
    return plan.impl;
}

START_TEST(the_library_plans_what_it_runs) {
    const char *spelled = calls[_i / 2].spelled;
    const char *impl = calls[_i / 2].impl;
    opdock_case *parsed = NULL;
    open_fussy(devices[_i % 2]);
    assert_ok(call_case(make_case(spelled), NULL));
    ck_assert_str_eq(counted("routes|0|impl"), impl);
    ck_assert_str_eq(explained(spelled, NULL, "chosen"), impl);
    assert_ok(opdock_case_parse(context, spelled, &parsed));
    ck_assert_str_eq(planned(parsed->op, parsed->args, parsed->count), impl);
    opdock_case_free(parsed);
}

START_TEST(bench_and_tune_race_what_would_run) {
    const char *impl = calls[_i / 2].impl;
    const char *words = format("--quick --json --device %s --impl fussy '%s'", devices[_i % 2],
                               calls[_i / 2].spelled);
    open_fussy(devices[_i % 2]);
    const char *json = command(format("bench %s", words)).out;
    ck_assert_str_eq(json_path(json, "results|0|impl"), impl);
    ck_assert_str_eq(json_path(json, "results|0|routed"), "true");
    json = command(format("tune -o tuned.yaml %s", words)).out;
    ck_assert(strtod(json_path(json, format("results|0|seconds|%s", impl)), NULL) > 0);
}

START_TEST(one_tensor_given_twice_is_one_buffer_where_a_call_allows_it) {
    const opdock_op *op = NULL;
    const opdock_tensor row = {
        .ndim = 1, .dtype = opdock_dtype_of(OPDOCK_F32), .shape = (int64_t[]){64}};
    const opdock_tensor twin = row;
    const opdock_value one = opdock_tensor_value(&row);
    open_fussy(devices[_i]);
    assert_ok(opdock_op_find(context, "copy", &op));
    ck_assert_str_eq(planned(op, &one, 1), "fussy/aligned");
    ck_assert_str_eq(planned(op, (opdock_value[]){one, opdock_tensor_value(&twin)}, 2),
                     "fussy/aligned");
    ck_assert_str_eq(planned(op, (opdock_value[]){one, one}, 2), "fussy/inplace");
    open_device("", "cpu");
    assert_ok(opdock_op_find(context, "sort", &op));
    opdock_value args[OPDOCK_MAX_PARAMS] = {one};
    args[OPDOCK_SORT_OUT] = one;
    assert_contains(planned(op, args, OPDOCK_SORT_OUT + 1), "cpu/");
}

START_TEST(vast_tensors_do_not_overlap) {
    open_fussy(devices[_i]);
    ck_assert_str_eq(explained("copy f64[2^55]", NULL, "chosen"), "fussy/aligned");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, the_library_plans_what_it_runs, 0, 2 * COUNT(calls));
    tcase_add_loop_test(tests, bench_and_tune_race_what_would_run, 0, 2 * COUNT(calls));
    ADD_TABLE(tests, one_tensor_given_twice_is_one_buffer_where_a_call_allows_it, devices);
    ADD_TABLE(tests, vast_tensors_do_not_overlap, devices);
}
