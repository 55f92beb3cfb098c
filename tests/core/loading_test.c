/* A plugin that misbehaves is set aside with its reason, and takes no other down. */
#include "fakes/toy.h"
#include "support/support.h"

#include <sys/stat.h>

static void assert_cpu_still_copies(const char *impl_prefix) {
    assert_ok(opdock_device_open(context, "cpu", &device));
    opdock_case *made = make_case("copy u8[100]");
    assert_contains(explained("copy u8[100]", NULL, "chosen"), impl_prefix);
    assert_ok(call_case(made, NULL));
    ck_assert_mem_eq(download(made, OPDOCK_COPY_OUT), download(made, OPDOCK_COPY_SRC), 100);
}

static const struct {
    const char *name, *state, *reason;
} faults[] = {
    {"no_entry", "failed", "does not export opdock_plugin_entry"},
    {"unresolved_symbol", "failed", "function_that_nobody_has"},
    {"entry_fails", "failed", "the licence has expired"},
    {"entry_declines", "skipped", "not for this machine"},
    {"entry_gives_null", "failed", "gave no plugin"},
    {"other_major", "failed", "plugin \"other_major\" was built for ABI 2.0"},
    {"zero_size", "failed", "has the size 0"},
    {"wrong_name", "failed", "the library \"impostor\""},
    {"no_run", "failed", "implementation \"copy\" lacks run"},
    {"twin_impls", "failed", "has \"copy\" twice"},
    {"bad_flag_default", "failed", "outside its range"},
    {"bad_flag_try", "failed", "rule 3: among the values to try: bad_flag_try.level must be"},
    {"foreign_op", "failed", "must be named \"foreign_op.NAME\""},
    {"no_infer", "failed", "lacks infer"},
    {"no_allocate", "failed", "lacks allocate"},
};

START_TEST(a_faulty_plugin_is_set_aside) {
    add_fake(faults[_i].name, "provides: cpu");
    assert_ok(open_config(""));
    assert_cpu_still_copies("cpu/");
    ck_assert_str_eq(listed(format("plugins|%s|state", faults[_i].name)), faults[_i].state);
    assert_contains(listed(format("plugins|%s|reason", faults[_i].name)), faults[_i].reason);
    ck_assert_str_eq(listed(format("ops|%s.op", faults[_i].name)), "(missing)");
    assert_fails(open_config(format("plugins: {require: %s}", faults[_i].name)),
                 OPDOCK_ERROR_PLUGIN, faults[_i].reason);
}

static const char *const compatible[] = {"sound", "newer_minor", "older_minor"};

START_TEST(any_minor_version_loads_and_overrides) {
    add_fake(compatible[_i], "provides: cpu");
    assert_ok(open_config(""));
    assert_cpu_still_copies(compatible[_i]);
}

static int64_t who_runs(const char *spelled) {
    opdock_case *made = make_case(spelled);
    assert_ok(call_case(made, NULL));
    return ((int64_t *)download(made, TOY_SEEN))[SEEN_IMPL];
}

START_TEST(an_older_plugin_is_skipped_for_what_it_predates_and_a_newer_is_not) {
    add_toy("");
    add_fake("older_minor", "provides: toy");
    open_device("", "toy");
    ck_assert_int_eq(who_runs("toy.probe f32[4] extra=0"), -1);
    ck_assert_int_eq(who_runs("toy.probe f32[4] extra=1"), 2);
    assert_contains(
        explained("toy.probe f32[4] extra=1", NULL, "candidates|older_minor/probe|reason"),
        "it predates a parameter");
    add_fake("newer_minor", "provides: toy");
    open_device("", "toy");
    ck_assert_int_eq(who_runs("toy.probe f32[4] extra=1"), -1);
}

START_TEST(two_plugins_with_the_same_symbols_each_use_their_own) {
    add_fake("exports_more", "devices: exports_more");
    add_fake("exports_the_same", "devices: exports_the_same");
    assert_ok(open_config(""));
    ck_assert_str_eq(listed("devices|exports_more:0|model"), "exports_more");
    ck_assert_str_eq(listed("devices|exports_the_same:0|model"), "exports_the_same");
}

START_TEST(a_plugin_may_decline_a_device) {
    add_fake("attach_declines", "provides: cpu");
    assert_ok(open_config(""));
    assert_cpu_still_copies("cpu/");
    assert_contains(explained("copy u8[1]", NULL, "candidates|attach_declines/copy|reason"),
                    "this cpu is too old");
}

START_TEST(an_implementation_of_an_unknown_op_is_a_warning) {
    add_fake("unknown_op", "provides: cpu");
    assert_ok(open_config(""));
    ck_assert_str_eq(listed("plugins|unknown_op|state"), "loaded");
    assert_contains(listed("warnings|0"), "unknown op \"teleport\"");
}

START_TEST(a_driver_with_no_device_is_skipped) {
    add_fake("no_devices", "devices: no_devices");
    assert_ok(open_config("device: [no_devices, cpu]"));
    assert_fails(opdock_device_open(context, "no_devices", &device), OPDOCK_ERROR_NOT_FOUND,
                 "no card is plugged in");
    ck_assert_str_eq(listed("plugins|no_devices|state"), "skipped");
    assert_ok(opdock_device_open(context, NULL, &device));
    ck_assert_str_eq(opdock_device_describe(device)->name, "cpu:0");
    assert_fails(open_config("plugins: {require: no_devices}"), OPDOCK_ERROR_PLUGIN, "no card");
}

START_TEST(a_device_that_does_not_open_says_why) {
    add_fake("open_fails", "devices: open_fails\nprovides: cpu");
    assert_ok(open_config(""));
    assert_fails(opdock_device_open(context, "open_fails", &device), OPDOCK_ERROR_DEVICE,
                 "the card is on fire");
    assert_contains(listed("warnings|0"), "the card is on fire");
}

START_TEST(a_silent_failure_is_still_named) {
    add_fake("run_fails_silently", "provides: cpu");
    open_device("", "cpu");
    assert_fails(call_case(make_case("copy u8[4]"), NULL), OPDOCK_ERROR_DEVICE,
                 "copy by run_fails_silently/copy: failed and gave no reason");
}

START_TEST(a_class_out_of_range_is_refused) {
    add_fake("bad_class", "provides: cpu");
    open_device("", "cpu");
    assert_fails(call_case(make_case("bad_class.op u8[4]"), NULL), OPDOCK_ERROR_PLUGIN, "class 7");
}

static void assert_library_refused(const char *reason) {
    write_file("plugins/sound.yaml",
               "{manifest: 1, name: sound, version: 1, abi: 1.0, library: x.so, provides: cpu}");
    assert_ok(open_config(""));
    ck_assert_str_eq(listed("plugins|sound|state"), "failed");
    assert_contains(listed("plugins|sound|reason"), reason);
    assert_cpu_still_copies("cpu/");
}

START_TEST(a_broken_library_file_is_refused) {
    size_t length = 0;
    const char *whole = read_file(fake_library("sound"), &length);
    assert_library_refused("x.so: No such file");
    write_file("plugins/x.so", "");
    assert_library_refused("x.so");
    write_file("plugins/x.so", format("%0200d", 0));
    assert_library_refused("invalid ELF header");
    write_bytes("plugins/x.so", whole, 5000);
    assert_library_refused("truncated");
    write_bytes("plugins/x.so", whole, length);
    ck_assert_int_eq(chmod("plugins/x.so", 0666), 0);
    assert_library_refused("world-writable");
}

static bool is_mapped(const char *name) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[4096];
    bool found = false;
    ck_assert_ptr_nonnull(maps);
    while (fgets(line, sizeof line, maps))
        found |= strstr(line, name) != NULL;
    fclose(maps);
    return found;
}

START_TEST(a_plugin_loads_only_when_its_kind_opens_and_then_stays_mapped) {
    add_fake("toy", "devices: toy");
    open_device("", "cpu");
    ck_assert(!is_mapped("toy.so") && !is_mapped("libopdock_cuda"));
    assert_ok(opdock_device_open(context, "toy", &device));
    assert_ok(open_config(""));
    ck_assert(is_mapped("toy.so"));
}

START_TEST(the_table_is_for_hosts_of_the_same_major) {
    ck_assert(opdock_get_api(OPDOCK_ABI + 3)->call == opdock_get_api(OPDOCK_ABI)->call);
    ck_assert_ptr_null(opdock_get_api(OPDOCK_ABI_VERSION(OPDOCK_ABI_MAJOR + 1, 0)));
    const opdock_api *api = opdock_get_api(OPDOCK_ABI);
    for (size_t at = offsetof(opdock_api, last_error); at < api->size; at += sizeof(void *))
        ck_assert_mem_ne((const char *)api + at, &(void *){NULL}, sizeof(void *));
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_faulty_plugin_is_set_aside, faults);
    ADD_TABLE(tests, any_minor_version_loads_and_overrides, compatible);
    tcase_add_test(tests, an_older_plugin_is_skipped_for_what_it_predates_and_a_newer_is_not);
    tcase_add_test(tests, two_plugins_with_the_same_symbols_each_use_their_own);
    tcase_add_test(tests, a_plugin_may_decline_a_device);
    tcase_add_test(tests, an_implementation_of_an_unknown_op_is_a_warning);
    tcase_add_test(tests, a_driver_with_no_device_is_skipped);
    tcase_add_test(tests, a_device_that_does_not_open_says_why);
    tcase_add_test(tests, a_silent_failure_is_still_named);
    tcase_add_test(tests, a_class_out_of_range_is_refused);
    tcase_add_test(tests, a_broken_library_file_is_refused);
    tcase_add_test(tests, a_plugin_loads_only_when_its_kind_opens_and_then_stays_mapped);
    tcase_add_test(tests, the_table_is_for_hosts_of_the_same_major);
}
