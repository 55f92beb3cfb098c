/* A profile orders a class's candidates and sets its flags, on the device that it was made on. */
#include "fakes/toy.h"
#include "support/support.h"

#define SMALL "toy.probe f32[4]"
#define HEAD "profile: 1\ndevices:\n- {kind: toy, model: Toy A100, plugins: {toy: 1.0.0}, routes: "
#define SECOND_FIRST "{case: 'toy.probe f32[7]', order: [toy/second, toy/first]"

static void open_with(const char *profile, const char *config) {
    add_toy("");
    write_file("tuned.yaml", profile);
    open_device(format("profile: tuned.yaml\n%s", config), "toy");
}

static int64_t seen(const char *spelled, int what) {
    opdock_case *made = make_case(spelled);
    assert_ok(call_case(made, NULL));
    return ((int64_t *)download(made, TOY_SEEN))[what];
}

START_TEST(it_applies_to_its_class_and_dtype_alone) {
    open_with(HEAD SECOND_FIRST ", seconds: {toy/second: 2e-6}, flags: {toy.level: 9}}}", "");
    ck_assert_int_eq(seen(SMALL, SEEN_IMPL), 2);
    ck_assert_int_eq(seen(SMALL, SEEN_LEVEL), 9);
    ck_assert_int_eq(seen("toy.probe f16[4]", SEEN_IMPL), 1);
    ck_assert_int_eq(seen("toy.probe f32[400]", SEEN_LEVEL), 1);
    assert_contains(explained(SMALL, NULL, "reason"), "first in the profile");
    ck_assert_str_eq(explained(SMALL, NULL, "measured_on"), "toy.probe f32[7]");
    ck_assert_str_eq(explained(SMALL, NULL, "candidates|toy/second|seconds"), "2e-06");
    ck_assert_str_eq(explained(SMALL, NULL, "candidates|toy/first|seconds"), "");
    ck_assert_str_eq(listed("profiles|0|state"), "applied");
}

START_TEST(it_hides_the_manifest_and_the_config_hides_it) {
    const char *profile = HEAD SECOND_FIRST ", flags: {toy.level: 9}}}";
    open_with(profile, "");
    add_toy("flags: {level: 5}");
    open_device("profile: tuned.yaml", "toy");
    ck_assert_str_eq(explained(SMALL, NULL, "flags|toy.level|source"), "profile");
    ck_assert_int_eq(seen(SMALL, SEEN_LEVEL), 9);
    open_with(profile, "flags: {toy.level: 3}\nrules: {prefer: toy/first}");
    ck_assert_int_eq(seen(SMALL, SEEN_LEVEL), 3);
    ck_assert_int_eq(seen(SMALL, SEEN_IMPL), 1);
}

START_TEST(what_it_found_wrong_runs_only_when_the_caller_names_it) {
    open_with(HEAD "{case: '" SMALL "', wrong: {toy/first: off by one}}}",
              "rules: {prefer: toy/first}");
    ck_assert_int_eq(seen(SMALL, SEEN_IMPL), 2);
    assert_contains(explained(SMALL, NULL, "candidates|toy/first|reason"), "off by one");
    ck_assert_str_eq(explained(SMALL, scope_of(NULL, "toy/first"), "chosen"), "toy/first");
    open_device("{profile: tuned.yaml, rules: {match: {device: toy}, use: toy/first}}", "toy");
    assert_fails(call_case(make_case(SMALL), NULL), OPDOCK_ERROR_UNSUPPORTED, "found it wrong");
}

#define BARRED(model, versions)                                                                    \
    "profile: 1\ndevices: {kind: toy, model: " model ", plugins: {" versions "}, routes: "         \
    "{case: '" SMALL "', flags: {toy.level: 9}, wrong: {toy/first: off by one}}}"

static const struct {
    const char *profile;
    int impl;
} barrings[] = {{BARRED("Toy A100", "toy: 1.0.0, older_minor: 0.9"), 2},
                {BARRED("Toy A100", "older_minor: 0.9"), 2},
                {BARRED("Toy A100", "toy: 0.9, older_minor: 1.0.0"), 1},
                {BARRED("Toy Z200", "toy: 1.0.0"), 1}};

START_TEST(a_bar_depends_on_the_model_and_its_own_plugin_alone) {
    add_fake("older_minor", "provides: [toy, cpu]");
    open_with(barrings[_i].profile, "rules: {prefer: toy}");
    ck_assert_int_eq(seen(SMALL, SEEN_IMPL), barrings[_i].impl);
    ck_assert_int_eq(seen(SMALL, SEEN_LEVEL), 1);
    ck_assert_int_eq(seen("toy.probe f16[4]", SEEN_IMPL), 1);
    assert_contains(listed("warnings|0"), "set aside for toy:0: it was made");
}

START_TEST(a_later_file_does_not_lift_a_bar) {
    write_file("later.yaml", HEAD "{case: '" SMALL "', order: toy/first}}");
    open_with(BARRED("Toy A100", "toy: 1.0.0"), "");
    open_device("profile: [tuned.yaml, later.yaml]", "toy");
    ck_assert_int_eq(seen(SMALL, SEEN_IMPL), 2);
    ck_assert_str_eq(explained(SMALL, NULL, "candidates|toy/first|wrong"), "off by one");
}

#define PART(fields) "profile: 1\ndevices: {" fields ", routes: " SECOND_FIRST "}}"

static const struct {
    const char *profile, *warning;
} misfits[] = {
    {PART("kind: toy, model: Toy X1"), "it was made on \"Toy X1\", and this is \"Toy A100\""},
    {PART("kind: toy, model: Toy A100, plugins: {toy: 0.9}"), "with toy 0.9, and this is 1.0.0"},
    {PART("kind: tpu, model: Toy A100"), "it was made on tpu, and there is none here"},
    {"profile: 2\nwhatever: []", "profile format 2 is newer"},
    {HEAD "{case: 'teleport f32[4]'}}", "tuned.yaml:3:70: this route is set aside: unknown op"},
    {HEAD "{case: 'toy.probe 4'}}", "this route is set aside: toy.probe: x"},
    {HEAD "{case: '" SMALL "', flags: {toy.level: -1}}}", "toy.level must be an integer"},
};

START_TEST(what_does_not_fit_is_set_aside_with_a_warning) {
    open_with(misfits[_i].profile, "");
    ck_assert_int_eq(seen(SMALL, SEEN_IMPL), 1);
    ck_assert_int_eq(seen(SMALL, SEEN_LEVEL), 1);
    assert_contains(listed("warnings|0"), misfits[_i].warning);
}

START_TEST(each_of_several_applies_to_its_own_device_and_the_last_wins) {
    write_file("z.yaml", PART("kind: toy, model: Toy Z200"));
    write_file("later.yaml", HEAD "{case: '" SMALL "', order: toy/first}}");
    open_with(HEAD SECOND_FIRST "}}", "");
    open_device("profile: [tuned.yaml, z.yaml, later.yaml, gone.yaml]", "toy:0");
    ck_assert_int_eq(seen(SMALL, SEEN_IMPL), 1);
    open_device("profile: [tuned.yaml, z.yaml, later.yaml, gone.yaml]", "toy:1");
    ck_assert_int_eq(seen(SMALL, SEEN_IMPL), 2);
    assert_contains(listed("warnings|0"), "gone.yaml does not exist");
}

START_TEST(it_outlives_a_plugin_that_is_gone_and_warns_of_one_that_is_new) {
    add_fake("older_minor", "provides: toy");
    open_with("profile: 1\ndevices: {kind: toy, model: Toy A100, plugins: {toy: 1.0.0, acme: 2},\n"
              "  routes: [{case: 'acme.gelu f32[4]'}, {case: '" SMALL "', flags: {acme.tile: 4},\n"
              "            order: [acme/fast, toy/second]}]}",
              "");
    ck_assert_int_eq(seen(SMALL, SEEN_IMPL), 2);
    const char *warnings = format("%s %s", listed("warnings|0"), listed("warnings|1"));
    assert_contains(warnings, "made without older_minor");
    ck_assert_ptr_null(strstr(warnings, "acme"));
}

static const struct {
    const char *profile, *message;
} mistakes[] = {
    {"config: 1", "tuned.yaml:1:1: this is no profile"},
    {"[1, 2]", "a profile must be a map"},
    {"profile: 1\ndevice: []", "tuned.yaml:2:1: unknown key \"device\"; did you mean \"devices\"?"},
    {"profile: 1\ndevices: {kind: toy}", "\"model\" is missing"},
    {HEAD "{order: a}}", "\"case\" is missing"},
    {HEAD "{case: a, seconds: {a: soon}}}", "\"soon\" is no time"},
    {HEAD "{case: a, seconds: {a: [1]}}}", "\"a\" needs a single value"},
    {HEAD "{case: a, flags: {level: 1}}}", "write PLUGIN.NAME"},
    {HEAD "{case: a", "tuned.yaml:4:1"},
};

START_TEST(a_mistake_is_an_error_with_its_place) {
    char *json = NULL;
    write_file("tuned.yaml", mistakes[_i].profile);
    assert_fails(open_config("profile: tuned.yaml"), OPDOCK_ERROR_CONFIG, mistakes[_i].message);
    assert_fails(opdock_profile_read("tuned.yaml", &json), OPDOCK_ERROR_CONFIG,
                 mistakes[_i].message);
}

START_TEST(it_reads_as_people_type_it) {
    open_with(
        "\xef\xbb\xbf# mine\r\nprofile: '1'\r\ndevices:\r\n  kind: toy\r\n  model: Toy A100\r\n"
        "  routes:\r\n  - &one\r\n    case: toy.probe f16[4]\r\n    order: toy/second\r\n"
        "    flags: {toy.level: 1e2, toy.fast: On}\r\n  - {<<: *one, case: '" SMALL "'}\r\n",
        "");
    ck_assert_int_eq(seen(SMALL, SEEN_IMPL), 2);
    ck_assert_int_eq(seen(SMALL, SEEN_LEVEL), 100);
    open_with("", "");
    ck_assert_int_eq(seen(SMALL, SEEN_IMPL), 1);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, it_applies_to_its_class_and_dtype_alone);
    tcase_add_test(tests, it_hides_the_manifest_and_the_config_hides_it);
    tcase_add_test(tests, what_it_found_wrong_runs_only_when_the_caller_names_it);
    ADD_TABLE(tests, a_bar_depends_on_the_model_and_its_own_plugin_alone, barrings);
    tcase_add_test(tests, a_later_file_does_not_lift_a_bar);
    ADD_TABLE(tests, what_does_not_fit_is_set_aside_with_a_warning, misfits);
    tcase_add_test(tests, each_of_several_applies_to_its_own_device_and_the_last_wins);
    tcase_add_test(tests, it_outlives_a_plugin_that_is_gone_and_warns_of_one_that_is_new);
    ADD_TABLE(tests, a_mistake_is_an_error_with_its_place, mistakes);
    tcase_add_test(tests, it_reads_as_people_type_it);
}
