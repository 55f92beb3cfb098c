/* A plugin's files are replaced by renames while the process runs. */
#include "support/support.h"

#include <link.h>
#include <unistd.h>

static void put(const char *path, const char *bytes, size_t length) {
    write_bytes("staged", bytes, length);
    ck_assert_int_eq(rename("staged", path), 0);
}

static void put_library(const char *path, const char *fake) {
    size_t length = 0;
    const char *bytes = read_file(fake_library(fake), &length);
    put(path, bytes, length);
}

static void put_manifest(int release, const char *kinds) {
    const char *text = format("{manifest: 1, name: release, version: %d, abi: 1.0, "
                              "library: release.so, provides: %s}",
                              release, kinds);
    put("plugins/release.yaml", text, strlen(text));
}

static void install(int release) {
    put_library("plugins/libruntime.so", "libruntime");
    put_library("plugins/release.so", format("release_%d", release));
    put_manifest(release, "cpu");
}

/* The byte that a copy of 0 gives. */
static int release_run_by(opdock_context *own) {
    uint8_t bytes[2] = {0};
    opdock_device *cpu = NULL;
    opdock_case *parsed = NULL;
    assert_ok(opdock_device_open(own, "cpu", &cpu));
    assert_ok(opdock_case_parse(own, "copy u8[1]", &parsed));
    for (int i = 0; i < 2; i++) {
        parsed->tensors[i].data = &bytes[i];
        parsed->tensors[i].device = opdock_device_describe(cpu)->place;
    }
    assert_ok(opdock_call(cpu, parsed->op, parsed->args, parsed->count, NULL));
    opdock_case_free(parsed);
    return bytes[1];
}

static int count_release(struct dl_phdr_info *library, size_t size, void *count) {
    (void)size;
    *(int *)count += strstr(library->dlpi_name, "/release.so") != NULL;
    return 0;
}

static int copies_loaded(void) {
    int count = 0;
    dl_iterate_phdr(count_release, &count);
    return count;
}

static const char *const configs[] = {"", "plugins: {probe: true}"};

START_TEST(a_new_context_runs_what_it_lists_and_an_old_one_works_on) {
    opdock_context *old = NULL;
    install(1);
    assert_ok(opdock_open(NULL, &old));
    ck_assert_int_eq(release_run_by(old), 1);
    for (int round = 1; round <= 4; round++) {
        const int release = 1 + round % 2;
        install(release);
        for (int again = 0; again < 2; again++) {
            assert_ok(open_config(configs[_i]));
            ck_assert_int_eq(release_run_by(context), release);
        }
        ck_assert_str_eq(listed("plugins|release|version"), format("%d", release));
        ck_assert_int_eq(release_run_by(old), 1);
        ck_assert_int_eq(copies_loaded(), 1 + round);
    }
    opdock_close(old);
}

START_TEST(a_context_that_had_not_loaded_it_lists_what_it_then_loads) {
    install(1);
    assert_ok(open_config(""));
    install(2);
    ck_assert_int_eq(release_run_by(context), 2);
    ck_assert_str_eq(listed("plugins|release|version"), "2");
}

START_TEST(a_denied_version_does_not_get_in_by_an_upgrade) {
    install(1);
    assert_ok(open_config("plugins: {deny: release@2}"));
    install(2);
    ck_assert_int_eq(release_run_by(context), 0);
    assert_contains(listed("plugins|release|reason"), "denied at");
}

START_TEST(other_kinds_need_a_new_context) {
    install(1);
    assert_ok(open_config(""));
    put_manifest(2, "[cpu, toy]");
    ck_assert_int_eq(release_run_by(context), 0);
    assert_contains(listed("plugins|release|reason"), "open a new one");
}

START_TEST(a_file_that_is_replaced_as_it_loads_is_loaded_again) {
    install(1);
    put_library("plugins/meanwhile.so", "release_2");
    assert_ok(open_config(""));
    ck_assert_int_eq(release_run_by(context), 2);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_new_context_runs_what_it_lists_and_an_old_one_works_on, configs);
    tcase_add_test(tests, a_context_that_had_not_loaded_it_lists_what_it_then_loads);
    tcase_add_test(tests, a_denied_version_does_not_get_in_by_an_upgrade);
    tcase_add_test(tests, other_kinds_need_a_new_context);
    tcase_add_test(tests, a_file_that_is_replaced_as_it_loads_is_loaded_again);
}
