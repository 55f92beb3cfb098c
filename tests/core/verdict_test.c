/* By default a vendor's plugin is probed once, and the verdict is cached. */
#include "fakes/witness.h"

#include <poll.h>
#include <time.h>

static time_t seconds_ahead;

/* The engine's clock. */
__attribute__((visibility("default"))) time_t time(time_t *timer) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    if (timer)
        *timer = now.tv_sec + seconds_ahead;
    return now.tv_sec + seconds_ahead;
}

static bool suspend;

/* The engine's wait for the probe program. */
__attribute__((visibility("default"))) int poll(struct pollfd *fds, nfds_t nfds, int timeout) {
    if (suspend)
        sleep(2);
    suspend = false;
    return ppoll(fds, nfds, &(struct timespec){timeout / 1000, timeout % 1000 * 1000000L}, NULL);
}

static void shell(const char *line) {
    ck_assert_int_eq(system(line), 0);
}

static void assert_loads(const char *config, const char *where) {
    ck_assert_str_eq(witness_after(config, "state"), "loaded");
    ck_assert_str_eq(ran(), where);
}

START_TEST(it_is_probed_once_unless_the_config_says_otherwise) {
    install_witness();
    assert_loads("plugins: {probe: false}", ONLY_IN_HOST);
    assert_loads("", PROBED);
    assert_loads("", ONLY_IN_HOST);
    assert_loads("plugins: {probe: true}", PROBED);
}

static const char *const changes[] = {
    "touch plugins/witness.so",
    "touch plugins/witness.yaml",
    "cp lib/libruntime.so new && mv new lib/libruntime.so",
    "for entry in cache/opdock/probes/*; do truncate -s -3 $entry; done",
    "for entry in cache/opdock/probes/*; do echo + >$entry; done",
    "chmod o+w cache/opdock/probes",
    "rm -r cache && touch cache",
};

START_TEST(a_verdict_holds_only_for_the_same_files_and_a_sound_cache) {
    install_witness();
    assert_loads("", PROBED);
    shell(changes[_i]);
    assert_loads("", PROBED);
}

START_TEST(another_library_path_may_give_other_libraries) {
    install_witness();
    assert_loads("", PROBED);
    setenv("LD_LIBRARY_PATH", keep(realpath("tmp", NULL)), 1);
    assert_loads("", PROBED);
}

START_TEST(a_failure_is_remembered_for_a_while) {
    install_witness();
    write_file("crash", "");
    open_device("", "cpu");
    ck_assert_str_eq(ran(), "witness in probe\n");
    shell("rm crash");
    open_device("", "cpu");
    ck_assert_str_eq(ran(), "");
    assert_contains(listed("plugins|witness|reason"), "(Aborted) while loading; it is tried again");
    seconds_ahead = _i == 0 ? 300 : _i == 1 ? -1000 : 0;
    open_device(_i == 2 ? "plugins: {probe: true}" : "", "cpu");
    ck_assert_str_eq(ran(), PROBED);
    assert_loads("", ONLY_IN_HOST);
}

START_TEST(a_missing_driver_is_no_ban_and_a_pass_only_for_a_while) {
    install_witness();
    write_file("no_driver", "");
    open_device("", "cpu");
    ck_assert_str_eq(ran(), "witness in probe\nwitness in host\n");
    open_device("", "cpu");
    ck_assert_str_eq(ran(), "");
    assert_contains(listed("plugins|witness|reason"), "there is no driver");
    shell(_i ? "mv no_driver crash" : "rm no_driver");
    seconds_ahead = _i ? 300 : 0;
    open_device("", "cpu");
    ck_assert_str_eq(listed("plugins|witness|state"), _i ? "failed" : "loaded");
}

START_TEST(a_pass_does_not_age) {
    install_witness();
    assert_loads("", PROBED);
    seconds_ahead = 1000000;
    open_device("", "cpu");
    ck_assert_str_eq(ran(), ONLY_IN_HOST);
}

START_TEST(a_host_that_was_suspended_does_not_blame_the_plugin) {
    install_witness();
    suspend = true;
    assert_ok(open_config("plugins: {require: witness, probe_seconds: 1.9}"));
    ck_assert(!suspend);
}

/* The command runs from a copy of the installed tree, in which the witness is installed too. */
static const char *log_of_a_copy(const char *change) {
    shell(format("mkdir -p copy/bin copy/lib/opdock/plugins && cp '%s' copy/bin && "
                 "cp '%s' copy/lib && cp '%s' copy/lib/opdock && cp -r lib copy/lib/opdock && "
                 "cp '%s'*cpu.* plugins/* copy/lib/opdock/plugins && rm plugins/* && "
                 "cd copy/lib/opdock && %s",
                 built("bin/opdock"), built("lib/libopdock.so.0"), built("lib/opdock/opdock-probe"),
                 built("lib/opdock/plugins/"), change));
    shell("OPDOCK_LOG=info copy/bin/opdock explain copy 'u8[1]' >out 2>log");
    assert_contains(read_file("out", NULL), "runs on witness/copy");
    return read_file("log", NULL);
}

START_TEST(only_what_was_built_with_the_library_counts_as_shipped) {
    install_witness();
    put_witness_manifest(opdock_version(), "vendor: opdock");
    const char *log = log_of_a_copy(_i ? "mv plugins/*cpu.* ../../../plugins" : "true");
    ck_assert_str_eq(ran(), PROBED);
    ck_assert_int_eq(strstr(log, "plugin cpu: probing") != NULL, _i);
}

static const char *const broken_programs[] = {"rm opdock-probe", "chmod a-x opdock-probe",
                                              "cp /bin/false opdock-probe"};

START_TEST(without_a_probe_program_it_loads_unless_the_config_insists) {
    install_witness();
    assert_contains(log_of_a_copy(broken_programs[_i]), "plugin witness: not probed");
    ck_assert_str_eq(ran(), ONLY_IN_HOST);
    write_file("site.yaml", "plugins: {probe: true, require: witness}");
    shell("! copy/bin/opdock list --config site.yaml 2>log");
    assert_contains(read_file("log", NULL), "\"witness\" did not load: cannot be probed");
    ck_assert_str_eq(ran(), "");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, it_is_probed_once_unless_the_config_says_otherwise);
    ADD_TABLE(tests, a_verdict_holds_only_for_the_same_files_and_a_sound_cache, changes);
    tcase_add_test(tests, another_library_path_may_give_other_libraries);
    tcase_add_loop_test(tests, a_failure_is_remembered_for_a_while, 0, 3);
    tcase_add_loop_test(tests, a_missing_driver_is_no_ban_and_a_pass_only_for_a_while, 0, 2);
    tcase_add_test(tests, a_pass_does_not_age);
    tcase_add_test(tests, a_host_that_was_suspended_does_not_blame_the_plugin);
    tcase_add_loop_test(tests, only_what_was_built_with_the_library_counts_as_shipped, 0, 2);
    ADD_TABLE(tests, without_a_probe_program_it_loads_unless_the_config_insists, broken_programs);
}
