/* opdock check --plugin */
#include "support/support.h"

static struct outcome check_plugin(const char *plugin) {
    add_fake(plugin, format("devices: %s", plugin));
    return command(format("check --plugin %s --json", plugin));
}

START_TEST(a_plugin_that_keeps_the_rules_passes) {
    const struct outcome outcome = check_plugin("lawful");
    ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
    static const char *const subjects[] = {"(library)", "(ops)", "(device)", "lawful.echo"};
    for (int i = 0; i < COUNT(subjects); i++)
        ck_assert_str_eq(json_path(outcome.out, format("results|%d|op", i)), subjects[i]);
    ck_assert_str_eq(json_path(outcome.out, "results|3|passed"), "2");
}

static const struct {
    const char *plugin, *problem;
} broken_rules[] = {
    {"exports_more", "rule 1: the library also exports \"own_name\""},
    {"links_opdock", "rule 1: the library links libopdock.so"},
    {"fails_silently", "rule 4: allocate failed without"},
    {"keeps_a_global", "rule 5: after a second context closed: out: element 0"},
    {"shares_a_buffer", "rule 6: beside another thread: out: element 0"},
    {"misaligns", "rule 7: allocate gave 0x"},
    {"overlaps_buffers", "rule 7: a buffer changed when another was written"},
    {"ignores_offset", "rule 8: a transfer of 51 bytes at the offset 85"},
    {"loses_events", "rule 9: event_follow failed: loses_events:0: no such event"},
    {"open_fails", "rule 10: opening open_fails:0: the card is on fire"},
    {"has_no_model", "rule 10: open gave no model"},
    {"misplaces_class", "rule 11: the typical case misplaces_class.echo u8[11] is routed like"},
    {"lists_no_cases", "rule 12: lists_no_cases.echo lists no cases"},
    {"is_wrong", "rule 13: out: element 0"},
    {"overruns_scratch", "rule 14: it wrote past the 64 bytes of scratch"},
    {"trusts_scratch", "rule 15: run again, it failed: out: element 0"},
    {"is_unsteady", "rule 15: the same call gave other bits"},
    {"flag_spoils", "rule 16: with flag_spoils.tile=16: out: element 0"},
};

START_TEST(each_breach_is_named_by_its_rule_and_can_be_rerun) {
    struct outcome outcome = check_plugin(broken_rules[_i].plugin);
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(json_path(outcome.out, "failures|0|problem"), broken_rules[_i].problem);
    outcome = command(json_path(outcome.out, "failures|0|rerun") + strlen("opdock "));
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(outcome.out, broken_rules[_i].problem);
}

static const struct {
    const char *plugin, *message;
} endings[] = {
    {"crashes", "rule 4: the process crashed while crashes/plain had crashes.echo u8[100]"},
    {"exits", "rule 4: the process was made to exit while exits/plain had"},
    {"exits_loading", "rule 2: probed, it exited with status 0 while loading"},
    {"no_allocate", "rule 3: driver \"no_allocate\" lacks allocate"},
};

START_TEST(a_plugin_that_does_not_get_through_fails) {
    const struct outcome outcome = check_plugin(endings[_i].plugin);
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(outcome.err, endings[_i].message);
}

START_TEST(an_exit_is_reported_with_no_probe_too) {
    add_fake("exits_loading", "provides: cpu");
    write_file("site.yaml", "plugins: {probe: false}");
    const struct outcome outcome = command("check --plugin exits_loading --config site.yaml");
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(outcome.err, "was made to exit while plugins loaded");
}

START_TEST(a_collective_may_not_decline_by_strides) {
    add_fake("picky", "provides: cpu");
    const struct outcome outcome = command("check --plugin picky --json all_reduce f32[9]:-1");
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(json_path(outcome.out, "failures|0|problem"),
                    "rule 19: it declines the call, but takes the same shapes");
}

static const struct {
    const char *plugin, *problem;
} modes[] = {{"keeps_subnormals", "(missing)"},
             {"follows_the_host", "rule 20: where the host has flush-to-zero on: out: element"},
             {"loads_fast_math", "rule 20: where the host has flush-to-zero on: out: element"},
             {"resets_the_mode", "it left the caller's flush-to-zero off"}};

START_TEST(subnormals_must_outlast_the_hosts_flush_to_zero) {
    static const char *const options[] = {"--plugin", "--impl"};
    add_fake(modes[_i].plugin, "provides: cpu");
    for (int i = 0; i < COUNT(options); i++) {
        const struct outcome outcome =
            command(format("check --json --device cpu %s %s eq", options[i], modes[_i].plugin));
        ck_assert_int_eq(outcome.status, _i > 0);
        assert_contains(json_path(outcome.out, "failures|0|problem"), modes[_i].problem);
    }
}

START_TEST(the_cpu_plugin_keeps_the_rules) {
    const struct outcome outcome = command("check --plugin cpu --device cpu 'sort f32[3,500]' "
                                           "'all_reduce f32[9,80]:96,1 out=x' "
                                           "'lerp f16[300,300] f16[300] 0.5 out=start'");
    ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
    assert_contains(command("check --plugin cpo").err, "did you mean \"cpu\"?");
    ck_assert_int_eq(command("check --plugin cpu --impl acme/fast").status, 2);
    ck_assert_int_eq(command("bench --plugin cpu").status, 2);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_plugin_that_keeps_the_rules_passes);
    ADD_TABLE(tests, each_breach_is_named_by_its_rule_and_can_be_rerun, broken_rules);
    ADD_TABLE(tests, a_plugin_that_does_not_get_through_fails, endings);
    tcase_add_test(tests, an_exit_is_reported_with_no_probe_too);
    tcase_add_test(tests, a_collective_may_not_decline_by_strides);
    ADD_TABLE(tests, subnormals_must_outlast_the_hosts_flush_to_zero, modes);
    tcase_add_test(tests, the_cpu_plugin_keeps_the_rules);
}
