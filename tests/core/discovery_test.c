/* Manifests: where they are found, which one wins, and what a wrong one does. */
#include "support/support.h"

#include <sys/stat.h>
#include <unistd.h>

static void write_version(const char *folder, const char *version) {
    mkdir(folder, 0755);
    write_file(format("%s/sound.yaml", folder),
               format("{manifest: 1, name: sound, version: %s, abi: 1.0, provides: cpu, "
                      "library: '%s'}",
                      version, fake_library("sound")));
}

START_TEST(the_configs_paths_come_before_the_environments) {
    write_version("new", "1.4.0");
    write_version("plugins", "1.3.2");
    assert_ok(open_config("plugins: {paths: ./new}"));
    ck_assert_str_eq(listed("plugins|0|version"), "1.4.0");
    ck_assert_str_eq(listed("plugins|0|state"), "loaded");
    ck_assert_str_eq(listed("plugins|1|state"), "skipped");
    assert_contains(listed("plugins|1|reason"), "shadowed by");
}

START_TEST(denying_a_version_rolls_back_to_the_next) {
    write_version("new", "1.4.0");
    write_version("plugins", "1.3.2");
    open_device("plugins: {paths: new, deny: sound@1.4.0}\nflags: {sound.level: 3}", "cpu");
    assert_contains(listed("plugins|0|reason"), "denied at site.yaml:1:29");
    ck_assert_str_eq(listed("plugins|1|state"), "loaded");
    ck_assert_str_eq(explained("copy u8[4]", NULL, "flags|sound.level|value"), "3");
}

START_TEST(paths_are_relative_to_the_config_not_the_working_directory) {
    mkdir("etc", 0755);
    write_version("etc/vendor", "2");
    write_version("vendor", "3");
    write_file("etc/site.yaml", "plugins: {paths: [vendor, gone]}");
    assert_ok(opdock_open("etc/site.yaml", &context));
    ck_assert_str_eq(listed("plugins|sound|version"), "2");
    assert_contains(listed("warnings|0"), "etc/gone: No such file");
}

START_TEST(the_working_directory_is_never_searched) {
    write_version(".", "1");
    setenv("OPDOCK_PLUGIN_PATH", "::", 1);
    assert_ok(open_config(""));
    ck_assert_str_eq(listed("plugins|sound"), "(missing)");
    ck_assert_str_eq(listed("plugins|cpu|state"), "loaded");
}

START_TEST(equal_priorities_go_by_name_whatever_the_search_order) {
    add_fake("sound", "provides: cpu");
    add_fake("newer_minor", "provides: cpu");
    ck_assert_int_eq(rename("plugins/newer_minor.yaml", "plugins/z.yaml"), 0);
    open_device("", "cpu");
    ck_assert_str_eq(explained("copy u8[4]", NULL, "chosen"), "newer_minor/copy");
}

static const struct {
    const char *more, *state, *reason;
} endings[] = {
    {"requires: {arch: vax}", "skipped", "requires arch vax"},
    {"requires: {cpu: [warp_drive]}", "skipped", "warp_drive"},
    {"requires: {libraries: libnowhere.so.9}", "skipped", "libnowhere.so.9"},
    {"requires: {firmware: 3}", "skipped", "sound.yaml:7:12: unknown key \"firmware\""},
    {"rules: [{match: {phase: moon}}]", "skipped", "unknown key \"phase\""},
    {"requires: {arch: [vax, x86_64, aarch64], libraries: libc.so.6}", "loaded", ""},
    {"flags: {levle: 1}", "failed", "did you mean \"sound.level\"?"},
    {"flags: {level: 10}", "failed", "from 0 to 9"},
    {"flags: {cpu.threads: 1}", "failed", "unknown flag \"cpu.threads\""},
    {"devices: gpu", "failed", "no driver for \"gpu\""},
    {"name: again", "failed", "sound.yaml:7:1: duplicate key \"name\""},
    {"vendor: [a, b]", "failed", "vendor must be a single value"},
    {"vendor: 'unclosed", "failed", "sound.yaml:8:1"},
};

START_TEST(a_manifest_decides_the_plugins_state) {
    add_fake("sound", format("provides: cpu\n%s", endings[_i].more));
    open_device("", "cpu");
    ck_assert_str_eq(listed("plugins|sound|state"), endings[_i].state);
    assert_contains(listed("plugins|sound|reason"), endings[_i].reason);
}

static const struct {
    const char *text, *state, *reason;
} manifests[] = {
    {"", "failed", "lacks \"name\""},
    {"[1, 2]", "failed", "must be a map"},
    {"\xff\xff\xff", "failed", "UTF-8"},
    {"{name: x, manifest: 2, shape: new}", "skipped", "format 2 is newer"},
    {"{name: x, manifest: 1, version: 1, abi: 1.0}", "failed", "lacks \"library\""},
    {"{name: x, manifest: 1, version: 1, abi: 2.0}", "failed", "plugin \"x\" needs ABI 2.0"},
    {"{name: x, manifest: 1, version: 1, abi: one}", "failed", "MAJOR.MINOR"},
    {"{name: a/b}", "failed", "may hold only"},
    {"{name: reference}", "failed", "reserved"},
    {"{name: composite}", "failed", "reserved"},
};

START_TEST(a_broken_manifest_is_set_aside) {
    write_file("plugins/x.yaml", manifests[_i].text);
    open_device("", "cpu");
    ck_assert_str_eq(listed("plugins|x|state"), manifests[_i].state);
    assert_contains(listed("plugins|x|reason"), manifests[_i].reason);
}

START_TEST(an_unknown_key_in_a_manifest_is_a_warning) {
    add_fake("sound", "provides: cpu\nhomepage: elsewhere");
    assert_ok(open_config(""));
    ck_assert_str_eq(listed("plugins|sound|state"), "loaded");
    assert_contains(listed("warnings|0"), "unknown key \"homepage\"");
}

START_TEST(what_is_no_safe_file_is_refused) {
    add_fake("sound", "provides: cpu");
    ck_assert(chmod("plugins/sound.yaml", 0646) == 0 && mkfifo("plugins/pipe.yaml", 0644) == 0 &&
              symlink("nowhere", "plugins/link.yaml") == 0);
    assert_ok(open_config(""));
    assert_contains(listed("plugins|sound|reason"), "world-writable");
    assert_contains(listed("plugins|pipe|reason"), "not a regular file");
    assert_contains(listed("plugins|link|reason"), "No such file");
}

START_TEST(a_vendors_text_stays_text_in_json) {
    add_fake("sound", "provides: cpu\nvendor: \"A\\\", \\\"state\\\": \\\\ \\n caf\\u00e9\"");
    assert_ok(open_config(""));
    ck_assert_str_eq(listed("plugins|sound|vendor"), "A\", \"state\": \\ \n caf\xc3\xa9");
}

START_TEST(a_wrong_device_name_says_what_there_is) {
    add_toy("");
    assert_ok(open_config(""));
    assert_fails(opdock_device_open(context, "tyo", &device), OPDOCK_ERROR_NOT_FOUND, "\"toy\"?");
    assert_fails(opdock_device_open(context, "toy:2", &device), OPDOCK_ERROR_NOT_FOUND, "toy:1");
    assert_fails(opdock_device_open(context, "toy:x", &device), OPDOCK_ERROR_VALUE, "KIND:INDEX");
    ck_assert_ptr_null(device);
    opdock_device *again = NULL;
    assert_ok(opdock_device_open(context, "toy", &device));
    assert_ok(opdock_device_open(context, "toy:0", &again));
    ck_assert_ptr_eq(device, again);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_manifest_decides_the_plugins_state, endings);
    ADD_TABLE(tests, a_broken_manifest_is_set_aside, manifests);
    tcase_add_test(tests, the_configs_paths_come_before_the_environments);
    tcase_add_test(tests, denying_a_version_rolls_back_to_the_next);
    tcase_add_test(tests, paths_are_relative_to_the_config_not_the_working_directory);
    tcase_add_test(tests, the_working_directory_is_never_searched);
    tcase_add_test(tests, equal_priorities_go_by_name_whatever_the_search_order);
    tcase_add_test(tests, an_unknown_key_in_a_manifest_is_a_warning);
    tcase_add_test(tests, what_is_no_safe_file_is_refused);
    tcase_add_test(tests, a_vendors_text_stays_text_in_json);
    tcase_add_test(tests, a_wrong_device_name_says_what_there_is);
}
