/* Versions and patterns choose among implementations, and a carried definition is held to each
 * call. */
#include "support/support.h"

#define PROBE "toy.probe f32[4]"

static const struct {
    const char *config, *chosen;
} choices[] = {
    {"plugins: {deny: toy/first@1.0.0}", "toy/second"},
    {"plugins: {deny: toy/first@2.*}", "toy/first"},
    {"plugins: {deny: '*/f*'}", "toy/second"},
    {"plugins: {allow: toy/second}", "toy/second"},
    {"rules: {prefer: toy/second@1.*}", "toy/second"},
    {"rules: {prefer: toy/second@2.*}", "toy/first"},
    {"rules: {use: 'toy/s*@1.0.0'}", "toy/second"},
    {"{plugins: {deny: toy/second@1.*}, rules: {use: toy/second}}", "toy/first"},
};

START_TEST(a_version_or_a_pattern_names_implementations) {
    add_toy("");
    open_device(choices[_i].config, "toy");
    ck_assert_str_eq(explained(PROBE, NULL, "chosen"), choices[_i].chosen);
    ck_assert_str_eq(listed("warnings|0"), "(missing)");
}

START_TEST(use_of_another_version_fails_the_device) {
    add_toy("");
    assert_ok(open_config("rules: {use: toy@2.*}"));
    assert_fails(opdock_device_open(context, "toy", &device), OPDOCK_ERROR_CONFIG,
                 "cannot use \"toy@2.*\", as the version in /");
    assert_contains(opdock_last_error(), "toy.yaml is 1.0.0");
}

START_TEST(no_pattern_names_the_reference) {
    open_device("rules: {prefer: ['*/plain', 'ref*']}", "cpu");
    assert_contains(explained("lt f32[4] 1", NULL, "chosen"), "cpu/");
}

START_TEST(a_kernel_gets_no_call_that_its_own_definition_infers_otherwise) {
    add_fake("infers_rarely", "provides: cpu");
    add_fake("maker", "provides: cpu");
    open_device("", "cpu");
    ck_assert_str_eq(explained("maker.echo u8[8]", NULL, "chosen"), "infers_rarely/plain");
    ck_assert_str_eq(explained("maker.echo u8[7]", NULL, "chosen"), "maker/plain");
    assert_fails(call_case(make_case("maker.echo u8[7]"), scope_of(NULL, "infers_rarely")),
                 OPDOCK_ERROR_UNSUPPORTED, "disagrees on this call");
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_version_or_a_pattern_names_implementations, choices);
    tcase_add_test(tests, use_of_another_version_fails_the_device);
    tcase_add_test(tests, no_pattern_names_the_reference);
    tcase_add_test(tests, a_kernel_gets_no_call_that_its_own_definition_infers_otherwise);
}
