/* Composite ops and calls from a plugin, by the fake's stepwise.median. It runs on each device. */
#include "support/support.h"

#include <opdock/plugin.h>

enum { X, DETOURS, OUT };

/* With no `provides`, the plugin loads only when its op is named, after the device has opened. */
static void open_steps_alone(const char *config) {
    add_fake("stepwise", "");
    open_device(config, device_name);
}

static opdock_case *counting_down(int length, int detours) {
    opdock_case *made = make_case(format("stepwise.median i32[%d] %d", length, detours));
    int32_t *row = keep(malloc(made->bytes[X]));
    for (int32_t i = 0; i < length; i++)
        row[i] = 3 * (length - 1 - i);
    upload(made, X, row);
    return made;
}

static int32_t result_of(const opdock_case *made) {
    return *(int32_t *)download(made, OUT);
}

START_TEST(an_op_that_has_only_steps_runs_on_any_device) {
    open_steps_alone("");
    opdock_case *made = counting_down(5001, 2);
    assert_ok(call_case(made, NULL));
    ck_assert_int_eq(result_of(made), 7500);
    ck_assert_str_eq(explained("stepwise.median i32[9]", NULL, "chosen"), "composite/steps");
    const struct outcome checked =
        command(format("check --device %s stepwise.median", device_name));
    ck_assert_int_eq(checked.status, 0);
    assert_contains(checked.out, "composite/steps  3 passed");
}

START_TEST(explain_names_each_step) {
    open_steps_alone("");
    const char *copy = explained("copy i32[9]", NULL, "chosen");
    const char *sort = explained("sort i32[9]", NULL, "chosen");
    ck_assert_str_eq(
        explained("stepwise.median i32[9] 1", NULL, "steps"),
        format("copy by %s, stepwise.median by composite/steps (sort by %s, copy by %s)", copy,
               sort, explained("copy i32[]", NULL, "chosen")));
}

static int allocations;

static void *allocate(void *user, size_t bytes, void *stream) {
    (void)bytes, (void)stream;
    allocations++;
    return user;
}

static void release(void *user, void *memory, size_t bytes, void *stream) {
    (void)user, (void)memory, (void)bytes, (void)stream;
}

START_TEST(all_steps_share_the_one_scratch_that_the_plan_gives) {
    enum { LENGTH = 100001, GUARD = 256 };
    open_steps_alone("");
    opdock_case *made = counting_down(LENGTH, 2);
    opdock_plan plan = {.size = sizeof plan};
    assert_ok(opdock_query(device, made->op, made->args, made->count, NULL, &plan));
    const size_t sorting =
        strtoul(explained(format("sort i32[%d]", LENGTH), NULL, "scratch_bytes"), NULL, 10);
    ck_assert_uint_ge(plan.scratch_bytes, sorting + 3 * sizeof(int32_t[LENGTH]));
    ck_assert_uint_le(plan.scratch_bytes, sorting + 3 * sizeof(int32_t[LENGTH]) + 1024);
    const opdock_case *room = make_case(format("copy u8[%zu]", plan.scratch_bytes + GUARD));
    const opdock_allocator allocator = {sizeof allocator, room->tensors[1].data, allocate, release};
    const opdock_options options = {.size = sizeof options, .allocator = &allocator};
    allocations = 0;
    assert_ok(opdock_call(device, made->op, made->args, made->count, &options));
    ck_assert_int_eq(result_of(made), (int64_t)3 * (LENGTH / 2));
    ck_assert_int_eq(allocations, 1);
    const uint8_t *guard = (uint8_t *)download(room, 1) + plan.scratch_bytes;
    for (int i = 0; i < GUARD; i++)
        ck_assert_uint_eq(guard[i], POISON);
}

START_TEST(calls_nest_only_so_deep) {
    open_steps_alone("");
    opdock_case *deepest = counting_down(9, OPDOCK_MAX_DEPTH - 1);
    assert_ok(call_case(deepest, NULL));
    ck_assert_int_eq(result_of(deepest), 12);
    opdock_case *endless = counting_down(9, -1);
    assert_fails(call_case(endless, NULL), OPDOCK_ERROR_UNSUPPORTED,
                 "composite/steps: its calls nest too deeply");
    ck_assert_uint_eq(*(uint8_t *)download(endless, OUT), POISON);
}

static const char *const denials[] = {"composite", "composite/steps"};

START_TEST(a_config_can_deny_the_steps) {
    open_steps_alone(format("plugins: {deny: [%s]}", denials[_i]));
    assert_fails(call_case(counting_down(9, 0), NULL), OPDOCK_ERROR_UNSUPPORTED,
                 "composite/steps: the config denies it");
    ck_assert_str_eq(listed("inactive|0"), "(missing)");
}

START_TEST(steps_are_counted_and_recorded_as_calls) {
    open_steps_alone("record: calls.txt");
    assert_ok(call_case(counting_down(9, 0), NULL));
    const char *calls = read_file("calls.txt", NULL);
    assert_contains(calls, "1: stepwise.median i32[9]");
    assert_contains(calls, "1: sort i32[9]");
    for (int i = 0; i < 3; i++)
        ck_assert_str_eq(counted(format("routes|%d|calls", i)), "1");
    ck_assert_str_eq(counted("routes|2|impl"), "composite/steps");
}

/* ---- On fakes and on the cpu, whatever the program's device ---- */

START_TEST(a_step_that_the_device_lacks_is_named_or_falls_back) {
    add_toy("");
    add_fake("stepwise", "");
    open_device("", "toy");
    assert_fails(call_case(counting_down(9, 1), NULL), OPDOCK_ERROR_UNSUPPORTED,
                 "composite/steps: nothing here takes its call of copy");
    release_cases();
    open_device("fallback: host", "toy");
    opdock_case *made = counting_down(9, 1);
    assert_ok(call_case(made, NULL));
    ck_assert_int_eq(result_of(made), 12);
    assert_contains(explained("stepwise.median i32[9]", NULL, "steps"), " on the host, copy by ");
}

START_TEST(steps_get_a_scopes_flags_but_not_its_implementation) {
    add_fake("stepwise", "provides: cpu");
    open_device("rules: [{prefer: stepwise/caller}]", "cpu");
    const char *spelled = "stepwise.median i32[9] 1";
    const opdock_scope *scope = scope_of("stepwise.spare=65536", "composite/steps");
    assert_contains(explained(spelled, scope, "steps"), "stepwise.median by stepwise/caller (sort");
    ck_assert_str_eq(explained(spelled, scope, "scratch_bytes"), "66048"); /* and two temporaries */
}

START_TEST(an_implementation_can_make_calls) {
    add_fake("stepwise", "provides: cpu");
    open_device("", "cpu");
    const struct outcome checked =
        command("check --plugin stepwise --impl stepwise/caller --device cpu");
    ck_assert_msg(checked.status == 0, "%s%s", checked.out, checked.err);
    assert_contains(checked.out, "stepwise/caller  3 passed");
    opdock_case *made = counting_down(9, 0);
    assert_fails(call_case(made, scope_of(NULL, "stepwise/unplanned")), OPDOCK_ERROR_PLUGIN,
                 "more temporaries than `accepts`");
    assert_fails(call_case(made, scope_of(NULL, "stepwise/unlisted")), OPDOCK_ERROR_PLUGIN,
                 "lists its `calls`");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, an_op_that_has_only_steps_runs_on_any_device);
    tcase_add_test(tests, explain_names_each_step);
    tcase_add_test(tests, all_steps_share_the_one_scratch_that_the_plan_gives);
    tcase_add_test(tests, calls_nest_only_so_deep);
    ADD_TABLE(tests, a_config_can_deny_the_steps, denials);
    tcase_add_test(tests, steps_are_counted_and_recorded_as_calls);
    tcase_add_test(tests, a_step_that_the_device_lacks_is_named_or_falls_back);
    tcase_add_test(tests, steps_get_a_scopes_flags_but_not_its_implementation);
    tcase_add_test(tests, an_implementation_can_make_calls);
}
