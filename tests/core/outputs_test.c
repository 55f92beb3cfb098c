/* Updated and conditional outputs, and fitted inputs, by the fake's stepwise.put. */
#include "support/support.h"

enum { TABLE, IDS, VALUES, RETURN_SKIPPED, COUNTED };

static void open_with(const char *config, const char *name) {
    add_toy("");
    add_fake("stepwise", "provides: cpu");
    open_device(config, name);
}

static opdock_plan plan_of(const opdock_case *made) {
    opdock_plan plan = {.size = sizeof plan};
    assert_ok(opdock_query(device, made->op, made->args, made->count, NULL, &plan));
    return plan;
}

static const char *const devices[] = {"cpu", "toy"};

/* The toy device falls back to the host, which must get the table's old elements too. */
START_TEST(an_update_keeps_the_other_elements) {
    open_with("fallback: host", devices[_i]);
    opdock_case *made = make_case("stepwise.put u8[6] i32[3] u8[3] return_skipped=true");
    set_all(made, TABLE, 7);
    set_all(made, VALUES, 9);
    assert_ok(call_case(made, NULL));
    ck_assert_mem_eq(download(made, TABLE), ((uint8_t[]){7, 7, 7, 7, 9, 9}), 6);
    ck_assert_int_eq(*(int64_t *)download(made, COUNTED), 1);
}

START_TEST(an_updated_tensor_must_be_passed_and_must_not_overlap) {
    open_with("", "cpu");
    opdock_case *made = make_case("stepwise.put u8[6] i32[3] u8[3]");
    opdock_tensor within = made->tensors[VALUES];
    within.data = made->tensors[TABLE].data;
    made->args[VALUES] = opdock_tensor_value(&within);
    assert_fails(call_case(made, NULL), OPDOCK_ERROR_VALUE, "table overlaps values");
    made->args[TABLE] = opdock_tensor_value(NULL);
    opdock_plan plan = {.size = sizeof plan};
    assert_fails(opdock_query(device, made->op, made->args, made->count, NULL, &plan),
                 OPDOCK_ERROR_TYPE, "table is missing");
}

START_TEST(a_conditional_output_is_made_only_when_asked_for) {
    open_with("", "cpu");
    opdock_case *made = make_case("stepwise.put u8[6] i32[3] u8[3]");
    ck_assert_uint_eq(made->args[COUNTED].tag, OPDOCK_TAG_ABSENT);
    ck_assert_uint_eq(plan_of(made).output_count, 1);
    ck_assert_int_eq(plan_of(made).outputs[0].shape[0], 6);
    ck_assert_str_eq(explained("stepwise.put u8[6] i32[3] u8[3]", NULL, "outputs|1"), "(missing)");
    assert_ok(call_case(made, NULL));
    made->args[RETURN_SKIPPED] = opdock_bool_value(true);
    ck_assert_uint_eq(plan_of(made).output_count, 2);
    ck_assert_int_eq(plan_of(made).outputs[1].type, OPDOCK_I64);
    assert_fails(call_case(made, NULL), OPDOCK_ERROR_TYPE, "skipped is missing");
}

START_TEST(a_recording_of_an_update_parses) {
    open_with("record: calls.txt", "cpu");
    assert_ok(call_case(make_case("stepwise.put u8[6] i32[3] u8[3]"), NULL));
    ck_assert_str_eq(read_file("calls.txt", NULL), "cpu 1: stepwise.put u8[6] i32[3] u8[3]\n");
}

START_TEST(check_catches_an_implementation_that_updates_nothing) {
    open_with("", "cpu");
    const struct outcome sound = command("check --device cpu --impl stepwise/any stepwise.put");
    ck_assert_int_eq(sound.status, 0);
    assert_contains(sound.out, "2 passed, 0 declined");
    const struct outcome idle = command("check --device cpu --impl stepwise/idle stepwise.put");
    ck_assert_int_eq(idle.status, 1);
    assert_contains(idle.out, "rule 13: table");
    ck_assert_int_eq(command("bench --quick stepwise.put 'u8[6]' 'i32[3]' 'u8[3]'").status, 0);
}

static void write_npy(const char *path, const char *descr, const void *data, int count, int size) {
    char bytes[256] = "\x93NUMPY\1\0\x76\0";
    sprintf(bytes + 10, "%-117s\n",
            format("{'descr': '%s', 'fortran_order': False, 'shape': (%d,), }", descr, count));
    memcpy(bytes + 128, data, (size_t)count * (size_t)size);
    write_bytes(path, bytes, 128 + (size_t)count * (size_t)size);
}

START_TEST(run_writes_the_outputs_that_are_made) {
    open_with("", "cpu");
    write_npy("table.npy", "<V1", "abcd", 4, 1);
    write_npy("ids.npy", "<i4", (int32_t[]){2, -1}, 2, 4);
    write_npy("values.npy", "<V1", "XY", 2, 1);
    const char *call = "run stepwise.put table.npy ids.npy values.npy -o new.npy";
    ck_assert_int_eq(command(call).status, 0);
    ck_assert_mem_eq(read_file("new.npy", NULL) + 128, "abXd", 4);
    assert_contains(command(format("%s return_skipped=true", call)).err, "needs 2 -o FILE");
    ck_assert_int_eq(command(format("%s -o n.npy return_skipped=true", call)).status, 0);
    ck_assert_int_eq(read_file("n.npy", NULL)[128], 1);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, an_update_keeps_the_other_elements, devices);
    tcase_add_test(tests, an_updated_tensor_must_be_passed_and_must_not_overlap);
    tcase_add_test(tests, a_conditional_output_is_made_only_when_asked_for);
    tcase_add_test(tests, a_recording_of_an_update_parses);
    tcase_add_test(tests, check_catches_an_implementation_that_updates_nothing);
    tcase_add_test(tests, run_writes_the_outputs_that_are_made);
}
