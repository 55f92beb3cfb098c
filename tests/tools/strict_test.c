/* opdock list --strict */
#include "support/support.h"

static const struct {
    const char *plugin, *config, *problem;
} sites[] = {
    {"sound", "{plugins: {allow: [cpu, sound@1.*]}, flags: {sound.level: 2}}", NULL},
    {"entry_declines", "", NULL},
    {"entry_fails", "", "plugin entry_fails failed: opdock_plugin_entry: the licence has expired"},
    {"sound", "profile: gone.yaml", "warning: site.yaml:1:10: the profile"},
    {"sound", "plugins: {allow: [cpu, acme]}", "site.yaml:1:24: allow acme is inactive"},
    {"sound", "plugins: {allow: sound}",
     "site.yaml:1:11: allow leaves no plugin that drives a device"},
    {"sound", "rules: {prefer: sound@2.*}",
     "prefer sound@2.* is inactive: the version here is 1.0.0"},
};

START_TEST(it_fails_for_what_a_plain_list_only_shows) {
    add_fake(sites[_i].plugin, "provides: cpu");
    write_file("site.yaml", sites[_i].config);
    const struct outcome plain = command("list --json --config site.yaml");
    const struct outcome strict = command("list --json --strict --config site.yaml");
    ck_assert_int_eq(plain.status, 0);
    ck_assert_msg(strict.status == (sites[_i].problem != NULL), "%s", strict.err);
    ck_assert(strcmp(plain.out, strict.out) == 0);
    assert_contains(strict.err, sites[_i].problem ? sites[_i].problem : "");
}

START_TEST(only_list_takes_it) {
    assert_contains(command("check --strict").err, "check takes no --strict");
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, it_fails_for_what_a_plain_list_only_shows, sites);
    tcase_add_test(tests, only_list_takes_it);
}
