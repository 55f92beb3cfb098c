/* A plugin may carry the definition of another vendor's op. See fakes/carrier.c. */
#include "support/support.h"

#define ECHO "maker.echo u8[100]"

static void assert_echoes(const char *impl) {
    opdock_case *made = make_case(ECHO);
    assert_ok(call_case(made, scope_of(NULL, impl)));
    ck_assert_mem_eq(download(made, 1), download(made, 0), 100);
}

/* Each plugin gives its own name as the op's help. */
static const char *definer(void) {
    const opdock_op *op = NULL;
    assert_ok(opdock_op_find(context, "maker.echo", &op));
    return opdock_op_describe(op)->help;
}

static const struct {
    const char *manifest, *config, *definer;
} makers[] = {
    {"provides: cpu", "", "maker"},
    {NULL, "", "carrier"},
    {"provides: cpu", "plugins: {deny: maker}", "carrier"},
    {"provides: cpu", "plugins: {allow: [cpu, carrier]}", "carrier"},
    {"provides: cpu\nrequires: {arch: vax}", "", "carrier"},
    {"provides: cpu\nflags: {unknown: 1}", "", "carrier"},
};

START_TEST(the_op_outlives_its_vendors_plugin_in_any_order) {
    add_fake("carrier", "provides: cpu");
    if (makers[_i].manifest)
        add_fake("maker", makers[_i].manifest);
    for (int order = 0; order < 3; order++) {
        assert_ok(open_config(makers[_i].config));
        if (order == 1)
            definer();
        if (order == 2)
            scope_of(NULL, "carrier");
        assert_ok(opdock_device_open(context, "cpu", &device));
        ck_assert_str_eq(definer(), makers[_i].definer);
        ck_assert_str_eq(explained(ECHO, NULL, "chosen"), format("%s/plain", makers[_i].definer));
        assert_echoes("carrier");
        assert_echoes("composite");
        assert_echoes("reference");
        ck_assert_str_eq(listed("warnings|0"), "(missing)");
    }
}

START_TEST(a_carrier_for_another_kind_still_gives_the_steps) {
    add_fake("carrier", "provides: elsewhere");
    open_device("", "cpu");
    ck_assert_str_eq(explained(ECHO, NULL, "chosen"), "composite/steps");
    assert_echoes(NULL);
}

START_TEST(a_carried_op_may_pack) {
    static const char reads[] = "maker.open maker.seal(u8[100])";
    opdock_case *parsed = NULL;
    add_fake("carrier", "provides: cpu");
    if (_i)
        add_fake("maker", "provides: cpu");
    assert_ok(open_config("rules: {prefer: carrier}"));
    assert_ok(opdock_case_parse(context, reads, &parsed));
    opdock_case_free(parsed);
    assert_ok(opdock_device_open(context, "cpu", &device));
    const opdock_case *made = make_case("maker.seal u8[100]");
    opdock_plan plan = {.size = sizeof plan};
    assert_ok(opdock_query(device, made->op, made->args, 1, NULL, &plan));
    ck_assert_str_eq(plan.packed.format, "carrier/row");
    plan.packed.data = keep(aligned_alloc(OPDOCK_PACKED_ALIGNMENT, 128));
    const opdock_case *opens = make_case(reads);
    const opdock_value args[] = {made->args[0], opdock_packed_value(&plan.packed), opens->args[1]};
    assert_ok(opdock_call(device, made->op, args, 2, NULL));
    assert_ok(opdock_call(device, opens->op, args + 1, 2, NULL));
    ck_assert_mem_eq(download(opens, 1), download(made, 0), 100);
}

static const struct {
    const char *plugin, *difference;
} dissenters[] = {
    {"renames", "its parameter \"result\" differs in the name"},
    {"overwrites", "its parameter \"out\" differs in the arguments that it may overwrite"},
    {"is_later", "it has the additional parameter \"gain\""},
    {"infers_more", "it infers something else for u8[100]"},
};

START_TEST(a_definition_that_disagrees_is_reported_and_its_kernel_never_runs) {
    const char *plugin = dissenters[_i].plugin;
    add_fake(plugin, "provides: cpu");
    add_fake("maker", "provides: cpu");
    open_device("", "cpu");
    ck_assert_str_eq(explained(ECHO, NULL, "chosen"), "maker/plain");
    assert_fails(call_case(make_case(ECHO), scope_of(NULL, plugin)), OPDOCK_ERROR_UNSUPPORTED,
                 "definition of the op disagrees");
    assert_contains(listed("warnings|0"),
                    format("%s.yaml: %s is not used for maker.echo, as its "
                           "definition disagrees with that of maker 1.0.0: %s",
                           plugin, plugin, dissenters[_i].difference));
    ck_assert_str_eq(listed("warnings|1"), "(missing)");
}

START_TEST(two_carriers_that_disagree_are_reported_whichever_loads_first) {
    add_fake("carrier", "provides: cpu");
    add_fake("infers_more", "provides: cpu");
    open_device(_i ? "plugins: {require: infers_more}" : "", "cpu");
    ck_assert_str_eq(explained(ECHO, NULL, "chosen"), "carrier/plain");
    assert_contains(listed("warnings|0"), "disagrees with that of carrier");
}

START_TEST(the_latest_copy_serves_and_an_earlier_kernel_keeps_the_calls_it_knows) {
    add_fake("carrier", "provides: cpu");
    add_fake("is_later", "provides: cpu");
    open_device("rules: {prefer: carrier}", "cpu");
    ck_assert_str_eq(explained(ECHO, NULL, "chosen"), "carrier/plain");
    ck_assert_str_eq(explained(ECHO " gain=2", NULL, "chosen"), "is_later/plain");
    ck_assert_str_eq(listed("warnings|0"), "(missing)");
}

START_TEST(a_kernel_with_no_copy_runs_only_by_the_vendors_own_definition) {
    add_fake("bare", "provides: cpu");
    add_fake("carrier", "provides: cpu");
    add_fake("maker", "provides: cpu");
    open_device("", "cpu");
    ck_assert_str_eq(explained(ECHO, NULL, "chosen"), "bare/plain");
    open_device("plugins: {deny: maker}", "cpu");
    ck_assert_str_eq(explained(ECHO, NULL, "chosen"), "carrier/plain");
    assert_contains(listed("warnings|0"), "bare/plain is not used on cpu:0: no op \"maker.echo\"");
}

START_TEST(what_nobody_carries_is_missing_for_its_vendors_reason) {
    const opdock_op *op = NULL;
    add_fake("maker", "provides: cpu");
    add_fake("usurps", "provides: cpu");
    assert_ok(open_config("plugins: {deny: maker}"));
    assert_fails(opdock_op_find(context, "maker.echo", &op), OPDOCK_ERROR_NOT_FOUND,
                 "plugin maker: denied at");
    assert_contains(listed("plugins|usurps|reason"), "op \"reference.echo\" must be named");
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, the_op_outlives_its_vendors_plugin_in_any_order, makers);
    tcase_add_test(tests, a_carrier_for_another_kind_still_gives_the_steps);
    tcase_add_loop_test(tests, a_carried_op_may_pack, 0, 2);
    ADD_TABLE(tests, a_definition_that_disagrees_is_reported_and_its_kernel_never_runs, dissenters);
    tcase_add_loop_test(tests, two_carriers_that_disagree_are_reported_whichever_loads_first, 0, 2);
    tcase_add_test(tests, the_latest_copy_serves_and_an_earlier_kernel_keeps_the_calls_it_knows);
    tcase_add_test(tests, a_kernel_with_no_copy_runs_only_by_the_vendors_own_definition);
    tcase_add_test(tests, what_nobody_carries_is_missing_for_its_vendors_reason);
}
