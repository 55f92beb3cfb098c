/* The configs in configs/ do what they say. */
#include "support/support.h"

#include <sys/stat.h>

static char *example(const char *name) {
    return read_file(format(CONFIGS "/%s.yaml", name), NULL);
}

START_TEST(a_cpu_server_loads_no_other_plugin) {
    open_device(example("cpu-server"), NULL);
    ck_assert_str_eq(listed("devices|0|name"), "cpu:0");
    ck_assert_str_eq(listed("devices|1"), "(missing)");
    ck_assert_str_eq(explained("lt f32[4] 1", NULL, "flags|cpu.threads|value"), "4");
    ck_assert_str_eq(explained("sort f32[4]", NULL, "flags|cpu.threads|value"), "8");
    ck_assert_int_eq(command("list --config site.yaml").status, 0);
}

/* Only where it has no GPU does the open fail, and then for that alone. */
START_TEST(a_gpu_server_needs_its_gpu) {
    assert_ok(open_config(""));
    const bool has_gpu = opdock_device_open(context, "cuda", &device) == OPDOCK_OK;
    const opdock_status status = open_config(example("gpu-server"));
    ck_assert_int_eq(status == OPDOCK_OK, has_gpu);
    if (has_gpu)
        ck_assert_str_eq(listed("plugins|nvtx|state"), "loaded");
    else
        assert_contains(opdock_last_error(), "required plugin \"cuda\"");
}

static void install_acme(const char *folder, const char *version, const char *library) {
    ck_assert_int_eq(mkdir(folder, 0755), 0);
    write_file(
        format("%s/acme.yaml", folder),
        format("{manifest: 1, name: acme, version: %s, abi: 1.0, provides: cpu, library: '%s'}",
               version, fake_library(library)));
}

START_TEST(a_mixed_fleet_rolls_a_bad_release_back) {
    ck_assert_int_eq(mkdir("vendor", 0755), 0);
    install_acme("vendor/current", "1.4.0", "crashes_loading");
    install_acme("vendor/previous", "1.3.2", "acme");
    char *config = example("mixed-fleet");
    open_device(config, NULL);
    assert_ok(opdock_device_open(context, "cpu", &device));
    assert_contains(listed("plugins|0|reason"), "denied at");
    ck_assert_str_eq(explained("copy u8[4]", NULL, "chosen"), "acme/copy");
    strstr(config, "deny:")[0] = '#';
    open_device(config, "cpu");
    assert_contains(listed("plugins|0|reason"), "it crashed");
    assert_contains(explained("copy u8[4]", NULL, "chosen"), "cpu/");
}

START_TEST(a_locked_down_host_ignores_its_environment) {
    add_fake("crashes_loading", "provides: cpu");
    setenv("OPDOCK_FLAGS", "cpu.threads=7", 1);
    open_device(example("locked-down"), NULL);
    ck_assert_str_eq(listed("plugins|crashes_loading"), "(missing)");
    ck_assert_str_eq(explained("sort f32[4]", NULL, "flags|cpu.threads|source"), "default");
    add_fake("sound", "provides: cpu");
    char *config = example("locked-down");
    strstr(config, "environment: false")[0] = '#';
    open_device(config, NULL);
    assert_contains(listed("plugins|sound|reason"), "not named by allow");
}

START_TEST(list_validates_a_config) {
    write_file("site.yaml", format("%s  - {flags: {cpu.thread: 1}}\n", example("cpu-server")));
    const struct outcome outcome = command("list --config site.yaml");
    ck_assert_int_eq(outcome.status, 2);
    assert_contains(outcome.err, "unknown flag \"cpu.thread\"; did you mean \"cpu.threads\"?");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_cpu_server_loads_no_other_plugin);
    tcase_add_test(tests, a_gpu_server_needs_its_gpu);
    tcase_add_test(tests, a_mixed_fleet_rolls_a_bad_release_back);
    tcase_add_test(tests, a_locked_down_host_ignores_its_environment);
    tcase_add_test(tests, list_validates_a_config);
}
