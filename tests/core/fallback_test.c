/* `fallback: host`. On cpu it runs on the toy device, which has none of the built-in ops; on any
 * other device, the config denies that plugin's implementations. */
#include "support/support.h"

static void open_lacking(const char *more) {
    static const char *const ways[] = {"packed", "tiled", "boxed", "strided", "local", "merge",
                                       "warp",   "block", "split", "network", "radix", "sort"};
    const char *denied = "";
    add_toy("");
    for (int i = 0; i < COUNT(ways); i++)
        denied = format("%s%s/%s, ", denied, device_name, ways[i]);
    open_device(format("plugins: {deny: [%s]}\n%s", denied, more),
                strcmp(device_name, "cpu") == 0 ? "toy:1" : device_name);
}

static const char *const calls[] = {
    "lt f16[7,33] 0.5",
    "copy f32[9,11]:-24,2+1 out=f16[9,11]:-13,1+3",
    "copy u8[40]:-1 out=u8[40]:-3",
    "lerp f32[5,6]@1,0 f32[6] 1 out=start",
    "topk i16[4,50]@1,0 k=3 values=i16[4,3]:8,2 indices=i64[4,3]@1,0",
    "copy i32[]",
    "copy i32[0,3]"};

/* Whole buffers are compared, so a write into an output's gaps would show. */
START_TEST(the_host_computes_what_the_device_lacks) {
    open_lacking("fallback: host");
    opdock_case *made = make_case(calls[_i]);
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
    download_args(made, args, tensors);
    assert_ok(opdock_call(device, made->op, made->args, made->count, NULL));
    opdock_device *host = NULL;
    assert_ok(opdock_device_open(context, "cpu", &host));
    for (uint32_t i = 0; i < made->count; i++) {
        tensors[i].device = opdock_device_describe(host)->place;
        if (args[i].tag == OPDOCK_TAG_TENSOR)
            tensors[i].data = tensors[made->owner[i]].data;
    }
    assert_ok(opdock_call(host, made->op, args, made->count, NULL));
    for (uint32_t i = 0; i < made->count; i++)
        if (args[i].tag == OPDOCK_TAG_TENSOR)
            ck_assert(memcmp(download(made, i), tensors[i].data, made->bytes[i]) == 0);
}

START_TEST(explain_and_query_say_so) {
    open_lacking("fallback: host\nrules: [{match: {device: cpu}, prefer: cpu/portable}]");
    const char *spelled = "sort f32[3,5000]";
    ck_assert_str_eq(explained(spelled, NULL, "chosen"), "cpu/portable");
    ck_assert_str_eq(explained(spelled, NULL, "on_host"), "true");
    assert_contains(explained(spelled, NULL, "reason"), "to the host and back (site.yaml:2:11)");
    ck_assert_str_eq(explained(spelled, scope_of("cpu.threads=3", NULL), "flags|cpu.threads|value"),
                     "3");
    const opdock_case *made = make_case(spelled);
    opdock_plan plan = {.size = sizeof plan};
    assert_ok(opdock_query(device, made->op, made->args, 1, NULL, &plan));
    ck_assert_str_eq(plan.impl, "cpu/portable");
    ck_assert(plan.scratch_bytes == 0 && plan.outputs[0].shape[1] == 5000);
}

START_TEST(nothing_falls_back_unasked_or_when_pinned) {
    open_lacking("");
    assert_fails(call_case(make_case(calls[0]), NULL), OPDOCK_ERROR_UNSUPPORTED,
                 "no implementation");
    open_lacking("fallback: host");
    assert_fails(call_case(make_case(calls[0]), scope_of(NULL, "toy")), OPDOCK_ERROR_UNSUPPORTED,
                 "no implementation");
    open_device("fallback: host\nrules: [{match: {device: toy}, use: toy/first}]", "toy");
    assert_fails(call_case(make_case("toy.probe f64[3]"), NULL), OPDOCK_ERROR_UNSUPPORTED,
                 "doubles");
}

START_TEST(a_call_that_the_device_takes_stays_there) {
    add_toy("");
    open_device("fallback: host", "toy");
    ck_assert_str_eq(explained("toy.probe f32[3]", NULL, "on_host"), "false");
}

START_TEST(if_the_host_lacks_it_too_both_say_why) {
    add_toy("");
    open_device("fallback: host\nplugins: {deny: toy/first}", "toy");
    assert_fails(call_case(make_case("toy.probe bool[3]"), NULL), OPDOCK_ERROR_UNSUPPORTED,
                 "falling back, toy.probe: no implementation on cpu:0");
    assert_contains(opdock_last_error(), "no implementation on toy:0");
    assert_ok(open_config("fallback: host\nplugins: {deny: cpu}"));
    assert_fails(opdock_device_open(context, "toy", &device), OPDOCK_ERROR_CONFIG,
                 "site.yaml:1:11: cannot fall back to the host");
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, the_host_computes_what_the_device_lacks, calls);
    tcase_add_test(tests, explain_and_query_say_so);
    tcase_add_test(tests, nothing_falls_back_unasked_or_when_pinned);
    tcase_add_test(tests, a_call_that_the_device_takes_stays_there);
    tcase_add_test(tests, if_the_host_lacks_it_too_both_say_why);
}
