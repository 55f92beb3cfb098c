/* A probed plugin that would take the host down is set aside. */
#include "support/support.h"

#include <errno.h>
#include <signal.h>
#include <sys/wait.h>

#define PROBING "plugins: {probe: yes}"

static const struct {
    const char *name, *manifest, *config, *reason;
} faults[] = {
    {"crashes_loading", "provides: cpu", PROBING, "crashed (Killed) while loading"},
    {"exits_loading", "provides: cpu", PROBING, "exited with status 0 while loading"},
    {"hangs_loading", "devices: hangs_loading", "plugins: {probe: on, probe_seconds: 3}",
     "hung for 3 s while loading"},
    {"aborts_counting", "devices: aborts_counting", PROBING, "crashed (Aborted) while loading"},
    {"aborts_opening", "devices: aborts_opening", PROBING, "while opening aborts_opening:0"},
    {"aborts_ranking", "provides: cpu", PROBING, "while opening cpu:0"},
};

START_TEST(the_host_lives_on_without_it) {
    add_fake(faults[_i].name, faults[_i].manifest);
    add_fake("sound", "provides: cpu");
    open_device(faults[_i].config, "cpu");
    ck_assert_str_eq(listed(format("plugins|%s|state", faults[_i].name)), "failed");
    assert_contains(listed(format("plugins|%s|reason", faults[_i].name)), faults[_i].reason);
    ck_assert_str_eq(explained("copy u8[9]", NULL, "chosen"), "sound/copy");
    assert_ok(call_case(make_case("copy u8[9]"), NULL));
    ck_assert_msg(waitpid(-1, NULL, WNOHANG) == -1 && errno == ECHILD, "a helper is left");
}

START_TEST(the_next_default_device_is_taken) {
    add_fake("aborts_opening", "devices: aborts_opening");
    open_device(PROBING "\ndevice: [aborts_opening, cpu]", NULL);
    ck_assert_str_eq(opdock_device_describe(device)->name, "cpu:0");
}

START_TEST(a_required_plugin_that_crashes_fails_the_open) {
    add_fake("crashes_loading", "");
    assert_fails(open_config("plugins: {probe: true, require: crashes_loading}"),
                 OPDOCK_ERROR_PLUGIN, "rule 2: probed, it crashed");
}

START_TEST(an_orderly_failure_keeps_its_own_reason) {
    add_fake("entry_fails", "provides: cpu");
    open_device(PROBING, "cpu");
    assert_contains(listed("plugins|entry_fails|reason"), "the licence has expired");
}

START_TEST(a_host_may_ignore_its_children) {
    signal(SIGCHLD, SIG_IGN);
    add_fake("exits_loading", "provides: cpu");
    open_device(PROBING, "cpu");
    assert_contains(listed("plugins|exits_loading|reason"), "crashed or exited");
    ck_assert_str_eq(listed("plugins|cpu|state"), "loaded");
}

START_TEST(wrong_settings_are_named) {
    assert_fails(open_config("plugins: {probe: maybe}"), OPDOCK_ERROR_CONFIG,
                 "site.yaml:1:18: probe must be true or false");
    assert_fails(open_config("plugins: {probe_seconds: 0}"), OPDOCK_ERROR_CONFIG, "above 0");
    assert_fails(open_config("plugins: {probe_seconds: nan}"), OPDOCK_ERROR_CONFIG, "above 0");
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, the_host_lives_on_without_it, faults);
    tcase_add_test(tests, the_next_default_device_is_taken);
    tcase_add_test(tests, a_required_plugin_that_crashes_fails_the_open);
    tcase_add_test(tests, an_orderly_failure_keeps_its_own_reason);
    tcase_add_test(tests, a_host_may_ignore_its_children);
    tcase_add_test(tests, wrong_settings_are_named);
}
