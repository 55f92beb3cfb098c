/* With `sha256`, no code runs but that of a file with the given sum. */
#include "fakes/witness.h"

#include <dirent.h>
#include <dlfcn.h>
#include <sys/syscall.h>

#define STAND_IN __attribute__((visibility("default")))

/* The engine calls pipe2 just before it starts the probe program, and mkdtemp between its last look
 * at the file and dlopen. An upgrade is made to land in one of them. */
static const char *swap_in = "";

static void swap_if_in(const char *function) {
    if (strcmp(swap_in, function) == 0)
        rename("plugins/next.so", "plugins/witness.so");
}

STAND_IN int pipe2(int pipedes[2], int flags) {
    swap_if_in("pipe2");
    return (int)syscall(SYS_pipe2, pipedes, flags);
}

STAND_IN char *mkdtemp(char *template) {
    char *(*real)(char *) = NULL;
    void *symbol = dlsym(RTLD_NEXT, "mkdtemp");
    memcpy(&real, &symbol, sizeof symbol);
    swap_if_in("mkdtemp");
    return real(template);
}

static char *sum_of(const char *fake) {
    ck_assert_int_eq(system(format("sha256sum <'%s' >sum", fake_library(fake))), 0);
    return format("%.64s", read_file("sum", NULL));
}

static char *pinned(const char *more) {
    return format("plugins: {sha256: {witness: %s}, %s}", sum_of("witness"), more);
}

static int open_files(void) {
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    while (folder && readdir(folder))
        count++;
    ck_assert(folder && closedir(folder) == 0);
    return count;
}

START_TEST(the_right_file_loads_and_finds_what_lies_around_it) {
    install_witness();
    open_device(pinned(""), "cpu");
    ck_assert_str_eq(ran(), PROBED);
    const int before = open_files();
    open_device(pinned(""), "cpu");
    ck_assert_str_eq(ran(), "");
    ck_assert_int_eq(open_files(), before);
    opdock_case *made = make_case("copy u8[1]");
    assert_ok(call_case(made, scope_of(NULL, "witness")));
    ck_assert_int_eq(*(char *)download(made, OPDOCK_COPY_OUT), 1);
    ck_assert_msg(rmdir("tmp") == 0, "temporary files are left");
}

START_TEST(a_wrong_file_is_named_with_both_sums_and_never_runs) {
    install_witness();
    put_copy(fake_library("impostor"), "plugins/witness.so");
    put_witness_manifest("1.4.0", "requires: {libraries: plugins/witness.so}");
    open_device(pinned(_i ? "probe: true" : ""), "cpu");
    ck_assert_str_eq(listed("plugins|witness|state"), "failed");
    const char *reason = format("plugins/witness.so: its sha256 is %s, and site.yaml:1:29 wants %s",
                                sum_of("impostor"), sum_of("witness"));
    assert_contains(listed("plugins|witness|reason"), reason);
    assert_fails(open_config(pinned("require: witness")), OPDOCK_ERROR_PLUGIN, reason);
    ck_assert_str_eq(ran(), "");
}

static const struct {
    const char *function, *config;
} moments[] = {{"pipe2", ""}, {"mkdtemp", ""}, {"mkdtemp", "probe: false"}};

START_TEST(a_file_that_is_swapped_in_after_the_check_never_runs) {
    install_witness();
    put_copy(fake_library("impostor"), "plugins/next.so");
    swap_in = moments[_i].function;
    open_device(pinned(moments[_i].config), "cpu");
    assert_contains(listed("plugins|witness|reason"),
                    format("its sha256 is %s", sum_of("impostor")));
    ck_assert_ptr_null(strstr(ran(), "impostor"));
}

START_TEST(a_later_probe_runs_only_the_file_that_the_host_loaded) {
    install_witness();
    assert_ok(open_config(pinned("require: witness")));
    ran();
    put_copy(fake_library("impostor"), "plugins/witness.so");
    assert_ok(opdock_device_open(context, "cpu", &device));
    ck_assert_str_eq(ran(), "");
    ck_assert_str_eq(explained("copy u8[1]", NULL, "chosen"), "witness/copy");
}

START_TEST(sums_may_be_listed_by_version_and_in_any_case) {
    install_witness();
    char *right = sum_of("witness");
    const char *wrong = sum_of("impostor");
    for (char *digit = right; *digit; digit++)
        *digit = (char)(*digit >= 'a' ? *digit - 'a' + 'A' : *digit);
    const char *config = format("plugins: {sha256: {witness@1.4.*: [%s, %s], witness@1.5.0: %s}}",
                                wrong, right, wrong);
    ck_assert_str_eq(witness_after(config, "state"), "loaded");
    ran();
    put_witness_manifest("1.5.0", "");
    ck_assert_str_eq(witness_after(config, "state"), "failed");
    put_witness_manifest("1.6.0", "");
    assert_contains(witness_after(config, "reason"),
                    "its version is 1.6.0, and sha256 at site.yaml:1:20 wants 1.4.* or 1.5.0");
    ck_assert_str_eq(ran(), "");
}

START_TEST(libcrypto_is_needed_only_for_a_sum_and_its_lack_is_no_pass) {
    install_witness();
    const char *config = pinned("");
    write_file("lib/libcrypto.so.3", "");
    setenv("LD_LIBRARY_PATH", keep(realpath("lib", NULL)), 1);
    assert_contains(witness_after(config, "reason"), "needs OpenSSL 3's libcrypto");
    ck_assert_str_eq(ran(), "");
    ck_assert_str_eq(witness_after("", "state"), "loaded");
}

START_TEST(an_empty_file_and_a_missing_temporary_folder_are_named) {
    install_witness();
    ck_assert_int_eq(rmdir("tmp"), 0);
    assert_contains(witness_after(pinned(""), "reason"), "No such file or directory; set TMPDIR");
    write_file("plugins/witness.so", "");
    assert_contains(witness_after(pinned(""), "reason"), "its sha256 is e3b0c44298fc1c14");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_right_file_loads_and_finds_what_lies_around_it);
    tcase_add_loop_test(tests, a_wrong_file_is_named_with_both_sums_and_never_runs, 0, 2);
    ADD_TABLE(tests, a_file_that_is_swapped_in_after_the_check_never_runs, moments);
    tcase_add_test(tests, a_later_probe_runs_only_the_file_that_the_host_loaded);
    tcase_add_test(tests, sums_may_be_listed_by_version_and_in_any_case);
    tcase_add_test(tests, libcrypto_is_needed_only_for_a_sum_and_its_lack_is_no_pass);
    tcase_add_test(tests, an_empty_file_and_a_missing_temporary_folder_are_named);
}
