/* Which plugins may load: `allow`, versions and patterns, and who may write their files. */
#include "fakes/witness.h"

#include <sys/mman.h>

static const struct {
    const char *plugins, *reason;
} policies[] = {
    {"allow: [cpu, witness]", ""},
    {"allow: [cpu, 'wit*@1.[34].*']", ""},
    {"allow: [cpu, witness@1.3.*, witness@1.4.0]", ""},
    {"allow: [cpu, witness/copy@1.*]", ""},
    {"require: witness@1.4.*", ""},
    {"require: 'w*'", ""},
    {"deny: [witness@1.4, witness@1.5.*, witnes]", ""},
    {"allow: cpu", "not named by allow at site.yaml:1:11"},
    {"allow: [cpu, witness@1.3.*, witness@2]",
     "witness.yaml: its version is 1.4.0, and allow at site.yaml:1:24 wants 1.3.* or 2"},
    {"allow: [cpu, witness], deny: witness@1.*", "denied at site.yaml:1:40"},
    {"deny: 'w*'", "denied at"},
};

START_TEST(what_the_config_rules_out_runs_no_code) {
    install_witness();
    open_device(format("plugins: {%s}", policies[_i].plugins), "cpu");
    const char *reason = policies[_i].reason;
    ck_assert_str_eq(listed("plugins|witness|state"), *reason ? "skipped" : "loaded");
    assert_contains(listed("plugins|witness|reason"), reason);
    ck_assert_str_eq(ran(), *reason ? "" : PROBED);
}

START_TEST(a_wrong_version_of_a_required_plugin_fails_the_open) {
    install_witness();
    assert_fails(open_config("plugins: {require: [witness@1.*, witness@1.3.2]}"),
                 OPDOCK_ERROR_PLUGIN,
                 "witness.yaml: its version is 1.4.0, and require at site.yaml:1:34 wants 1.3.2");
    assert_fails(open_config("plugins: {require: witness, allow: []}"), OPDOCK_ERROR_PLUGIN,
                 "allow");
    assert_fails(open_config("plugins: {require: 'z*'}"), OPDOCK_ERROR_NOT_FOUND, "no manifest");
    assert_fails(open_config("plugins: {require: cpu/avx2}"), OPDOCK_ERROR_CONFIG,
                 "PLUGIN@VERSION");
    assert_fails(open_config("{environment: false, plugins: {require: witness}}"),
                 OPDOCK_ERROR_NOT_FOUND, "no manifest where \"environment: false\"");
    ck_assert_str_eq(ran(), "");
}

START_TEST(allow_leaves_the_steps_and_the_reference_and_silences_other_settings) {
    add_fake("carrier", "provides: elsewhere");
    add_toy("");
    open_device("plugins: {allow: [cpu, carrier]}\nflags: {toy.nonsense: 1}\n"
                "rules: [{match: {op: lt}, use: reference}, {use: toy}, {use: ghost}]",
                "cpu");
    ck_assert_str_eq(explained("maker.echo u8[4]", NULL, "chosen"), "composite/steps");
    ck_assert_str_eq(explained("lt u8[4] 1", NULL, "chosen"), "reference/plain");
    ck_assert_str_eq(listed("inactive|toy.nonsense|reason"), "denied");
    open_device("plugins: {deny: [composite]}", "cpu");
    assert_fails(call_case(make_case("maker.echo u8[4]"), NULL), OPDOCK_ERROR_UNSUPPORTED,
                 "composite/steps: the config denies it");
}

START_TEST(a_tracer_of_another_version_is_not_loaded) {
    add_fake("track", "devices: track");
    assert_ok(open_config("trace: track@1.*"));
    ck_assert_str_eq(listed("warnings|0"), "(missing)");
    install_witness();
    assert_ok(open_config("trace: witness@2.*"));
    ck_assert_str_eq(ran(), "");
    assert_contains(listed("warnings|0"), "witness.yaml is 1.4.0, not 2.*");
}

static void add_version(const char *file, const char *version) {
    write_file(format("plugins/%s.yaml", file),
               format("{manifest: 1, name: sound, version: '%s', abi: 1.0, library: '%s'}", version,
                      fake_library("sound")));
}

static const char *const ascending[] = {
    "0.99",    "1.9",       "1.10.dev3", "1.10-beta.2", "1.10.0rc2", "1.10.0-RC10",
    "v1.10.0", "1.10+cuda", "1.10.01",   "1.10.2",      "2",         "20270101000000000000001"};

START_TEST(the_highest_version_in_a_folder_wins) {
    for (int later = 1; later < COUNT(ascending); later++) {
        add_version(_i ? "a" : "b", ascending[later - 1]);
        add_version(_i ? "b" : "a", ascending[later]);
        assert_ok(open_config("plugins: {allow: sound, probe: false}"));
        ck_assert_msg(strcmp(listed(format("plugins|%d|state", _i)), "loaded") == 0, "%s",
                      ascending[later]);
    }
}

START_TEST(a_pin_or_a_denial_picks_among_a_folders_versions) {
    static const char *const configs[] = {"deny: sound@1.10", "require: sound@1.9.*",
                                          "allow: sound@1.?.*"};
    add_version("a", "1.8.0");
    add_version("b", "1.9.0");
    add_version("c", "1.10");
    assert_ok(open_config(""));
    assert_contains(listed("plugins|0|reason"), "/c.yaml");
    for (int i = 0; i < COUNT(configs); i++) {
        assert_ok(open_config(format("plugins: {%s}", configs[i])));
        ck_assert_str_eq(listed("plugins|1|state"), "loaded");
    }
}

static const struct {
    const char *change, *reason;
} modes[] = {
    {"chmod 777 plugins", "its folder is world-writable; chmod o-w /"},
    {"chmod 1777 plugins", ""},
    {"chmod 775 plugins", ""},
    {"mv plugins/witness.so tmp && ln -s ../tmp/witness.so plugins", ""},
    {"mv plugins/witness.so tmp && ln -s ../tmp/witness.so plugins && chmod 777 tmp",
     "tmp/witness.so: refused, as its folder is world-writable"},
    {"chmod 1777 plugins && chown 4242 plugins/witness.so", "another user's"},
    {"chmod 1777 plugins && chown 4242 plugins/witness.yaml", "another user's"},
};

START_TEST(a_plugin_that_anyone_could_replace_is_refused) {
    install_witness();
    ck_assert_int_eq(system(modes[_i].change), 0);
    open_device("", "cpu");
    const char *reason = modes[_i].reason;
    ck_assert_str_eq(listed("plugins|witness|state"), *reason ? "failed" : "loaded");
    assert_contains(listed("plugins|witness|reason"), reason);
    ck_assert_str_eq(ran(), *reason ? "" : PROBED);
}

START_TEST(a_config_that_anyone_could_replace_is_refused) {
    write_file("site.yaml", "");
    ck_assert_int_eq(chmod("site.yaml", 0666), 0);
    assert_fails(open_config(""), OPDOCK_ERROR_CONFIG,
                 "site.yaml: refused, as it is world-writable");
    ck_assert(chmod("site.yaml", 0644) == 0 && chmod(".", 0777) == 0);
    assert_fails(open_config(""), OPDOCK_ERROR_CONFIG, "its folder is world-writable");
    ck_assert_int_eq(chmod(".", 01777), 0);
    assert_ok(open_config(""));
}

START_TEST(a_config_with_no_name_has_no_writers) {
    int ends[2];
    ck_assert(pipe(ends) == 0 && close(ends[1]) == 0);
    const char *paths[] = {"/dev/null", format("/dev/fd/%d", ends[0]),
                           format("/proc/self/fd/%d", memfd_create("config", 0))};
    assert_ok(opdock_open(paths[_i], &context));
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, what_the_config_rules_out_runs_no_code, policies);
    tcase_add_test(tests, a_wrong_version_of_a_required_plugin_fails_the_open);
    tcase_add_test(tests, allow_leaves_the_steps_and_the_reference_and_silences_other_settings);
    tcase_add_test(tests, a_tracer_of_another_version_is_not_loaded);
    tcase_add_loop_test(tests, the_highest_version_in_a_folder_wins, 0, 2);
    tcase_add_test(tests, a_pin_or_a_denial_picks_among_a_folders_versions);
    /* Only root can give a file away, as the last two do. */
    tcase_add_loop_test(tests, a_plugin_that_anyone_could_replace_is_refused, 0,
                        COUNT(modes) - (geteuid() ? 2 : 0));
    tcase_add_test(tests, a_config_that_anyone_could_replace_is_refused);
    tcase_add_loop_test(tests, a_config_with_no_name_has_no_writers, 0, 3);
}
