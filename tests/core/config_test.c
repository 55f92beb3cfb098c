/* The config file, and the layers of flags. */
#include "fakes/toy.h"
#include "support/support.h"

#define PROBE "toy.probe f32[4]"

static const struct {
    const char *text, *words;
} mistakes[] = {
    {"plugin: {}", "site.yaml:1:1: unknown key \"plugin\"; did you mean \"plugins\"?"},
    {"plugins:\n  path: x", "site.yaml:2:3: unknown key \"path\"; did you mean \"paths\"?"},
    {"rules:\n  - {prefers: x}", "site.yaml:2:6: unknown key \"prefers\""},
    {"rules: [{match: {ops: lt}}]", "did you mean \"op\"?"},
    {"device: cpu\ndevice: toy", "site.yaml:2:1: duplicate key \"device\""},
    {"config: 2", "format \"2\" is unknown"},
    {"fallback: sideways", "fallback \"sideways\""},
    {"- a\n- b", "must be a map"},
    {"flags: [a]", "flags must be a map"},
    {"flags: {threads: 1}", "write PLUGIN.NAME"},
    {"flags: {cpu: {threads: 1}}", "needs a single value"},
    {"rules: [{match: {dtype: float32}}]", "unknown dtype \"float32\"; write one of bool, i8,"},
    {"rules: [{match: {dtype: bf61}}]", "did you mean \"bf16\"?"},
    {"plugins:\n  allow:\n  # - cpu", "site.yaml:2:3: allow has no value"},
    {"plugins: {sha256: {cpu: 9f86d08}}", "a sha256 is 64 hexadecimal digits, not \"9f86d08\""},
    {"plugins: {sha256: {cpu: }}", "\"cpu\" has no sha256"},
    {"plugins: {sha256: {cpu/avx2: x}}", "sha256 takes PLUGIN or PLUGIN@VERSION"},
    {"plugins: {sha256: [x]}", "sha256 must be a map"},
    {"rules: [{match: {op: lerpp}}]",
     "site.yaml:1:22: unknown op \"lerpp\"; did you mean \"lerp\"?"},
    {"flags:\n\tcpu.threads: 1", "holds a tab"},
    {"config:\xc2\xa0 1\ndevice: cpu", "no-break space"},
    {"device: *nobody", "no anchor \"nobody\""},
    {"device: &me [*me]", "no anchor \"me\""},
    {"device: \"a\\0b\"", "NUL"},
    {"device: cpu\n---\ndevice: toy", "second document"},
};

START_TEST(a_mistake_is_named_with_its_place) {
    assert_fails(open_config(mistakes[_i].text), OPDOCK_ERROR_CONFIG, mistakes[_i].words);
    ck_assert_ptr_null(context);
}

static const struct {
    const char *text, *words;
} late_mistakes[] = {
    {"flags: {toy.levle: 1}",
     "site.yaml:1:9: unknown flag \"toy.levle\"; did you mean \"toy.level\"?"},
    {"flags: {toy.level: 1001}", "from 0 to 1000, not \"1001\""},
    {"flags: {toy.level: 1.5}", "must be an integer"},
    {"flags: {toy.fast: maybe}", "true or false"},
    {"flags: {toy.style: fanci}", "did you mean \"fancy\"?"},
    {"rules: [{match: {op: toy.prob}}]", "did you mean \"toy.probe\"?"},
};

START_TEST(a_wrong_flag_or_op_fails_once_its_plugin_loads) {
    add_fake("toy", "devices: toy");
    open_device(late_mistakes[_i].text, "cpu");
    for (int attempt = 0; attempt < 2; attempt++)
        assert_fails(opdock_device_open(context, "toy", &device), OPDOCK_ERROR_CONFIG,
                     late_mistakes[_i].words);
}

static const char *const spellings[] = {
    "flags: {toy.level: 1000, toy.fast: true}",
    "\xef\xbb\xbf"
    "config: \"1\"\r\n# note\r\nflags:\r\n  toy.level: '1000'\r\n  toy.fast: yes\r\n",
    "---\nflags: {toy.level: 1e3, toy.fast: True}\n...\n---\n",
    "plugins:\nfallback: none\nrules:\n  match: {op: toy.probe}\n  flags: {toy.level: 1000.0, "
    "toy.fast: on}",
    "rules:\n- {match: {op: lt}, flags: &f {toy.level: 1000, toy.fast: ON}}\n- {flags: *f}",
    "flags: &f {toy.level: 2, toy.fast: 1}\nrules: [{flags: {<<: *f, toy.level: 1000}}]",
};

START_TEST(yaml_reads_as_people_type_it) {
    add_toy("");
    open_device(spellings[_i], "toy");
    ck_assert_str_eq(explained(PROBE, NULL, "flags|toy.level|value"), "1000");
    ck_assert_str_eq(explained(PROBE, NULL, "flags|toy.fast|value"), "true");
}

START_TEST(a_file_past_the_limits_is_refused) {
    char *deep = memset(keep(calloc(100001, 1)), '[', 100000);
    assert_fails(open_config(deep), OPDOCK_ERROR_CONFIG, "nested more than 32");
    const char *bomb = "a0: &a0 [x, x]";
    for (int i = 1; i < 30; i++)
        bomb = format("%s\na%d: &a%d [*a%d, *a%d]", bomb, i, i, i - 1, i - 1);
    assert_fails(open_config(bomb), OPDOCK_ERROR_CONFIG, "with aliases written out");
    assert_fails(open_config(format("#%34000000s", "")), OPDOCK_ERROR_CONFIG, "larger than 32 MiB");
    assert_fails(opdock_open("/dev/zero", &context), OPDOCK_ERROR_CONFIG, "larger than 32 MiB");
    const char *anchors = "";
    const char *keys = "";
    for (int i = 0; i <= 1024; i++) {
        anchors = format("%s- &a%d x\n", anchors, i);
        keys = format("%sk%d: x\n", keys, i);
    }
    assert_fails(open_config(anchors), OPDOCK_ERROR_CONFIG, "more than 1024 anchors");
    assert_fails(open_config(keys), OPDOCK_ERROR_CONFIG, "more than 1024 keys");
}

START_TEST(the_host_names_the_config_before_the_environment_does) {
    setenv("OPDOCK_CONFIG", "gone.yaml", 1);
    assert_fails(opdock_open(NULL, &context), OPDOCK_ERROR_CONFIG, "gone.yaml: No such file");
    assert_fails(opdock_open("plugins", &context), OPDOCK_ERROR_CONFIG, "Is a directory");
    assert_ok(open_config("# nothing"));
}

static void assert_level(const opdock_scope *scope, int level, const char *source) {
    opdock_case *made = make_case(PROBE);
    assert_ok(call_case(made, scope));
    ck_assert_int_eq(((int64_t *)download(made, TOY_SEEN))[SEEN_LEVEL], level);
    ck_assert_str_eq(explained(PROBE, scope, "flags|toy.level|value"), format("%d", level));
    ck_assert_str_eq(explained(PROBE, scope, "flags|toy.level|source"), source);
}

START_TEST(each_layer_of_flags_hides_those_below) {
    add_toy("");
    open_device("", "toy");
    assert_level(NULL, 1, "default");
    add_toy("flags: {level: 2}\nrules: [{match: {op: toy.probe}, flags: {level: 3}},"
            " {match: {op: lt}, flags: {level: 99}}]");
    open_device("", "toy");
    assert_level(NULL, 3, "manifest");
    open_device("flags: {toy.level: 4}", "toy");
    assert_level(NULL, 4, "config");
    setenv("OPDOCK_FLAGS", "toy.fast=on, toy.level = 5,", 1);
    open_device("rules: [{flags: {toy.level: 4}}]", "toy");
    setenv("OPDOCK_FLAGS", "toy.level=99", 1); /* read once, at open */
    assert_level(NULL, 5, "environment");
    assert_level(scope_of("toy.level=6", NULL), 6, "scope");
    assert_level(scope_of("toy.style=fancy", NULL), 5, "environment");
}

START_TEST(a_wrong_environment_or_scope_is_refused) {
    opdock_scope *scope = NULL;
    add_toy("");
    assert_ok(open_config(""));
    assert_fails(opdock_scope_create(context, "toy.levle=1", NULL, &scope), OPDOCK_ERROR_CONFIG,
                 "\"toy.level\"?");
    assert_fails(opdock_scope_create(context, "tyo.level=1", NULL, &scope), OPDOCK_ERROR_CONFIG,
                 "no known plugin");
    assert_fails(opdock_scope_create(context, NULL, "toy/frist", &scope), OPDOCK_ERROR_CONFIG,
                 "\"toy/first\"?");
    ck_assert_ptr_null(scope);
    setenv("OPDOCK_FLAGS", "toy.level", 1);
    assert_fails(open_config(""), OPDOCK_ERROR_CONFIG, "OPDOCK_FLAGS: \"toy.level\" has no value");
}

START_TEST(settings_for_what_is_absent_or_denied_are_inactive) {
    add_toy("");
    open_device("plugins: {deny: toy}\nflags: {toy.nonsense: 1, ghost.x: 2}\n"
                "rules: [{use: toy/first}, {match: {op: ghost.op}, prefer: ghost}]",
                "cpu");
    assert_contains(explained("lt f32[4] 1", scope_of("toy.level=2", NULL), "chosen"), "cpu/");
    ck_assert_str_eq(listed("inactive|toy.nonsense|reason"), "denied");
    ck_assert_str_eq(listed("inactive|toy/first|setting"), "use");
    ck_assert_str_eq(listed("inactive|ghost.x|where"), "site.yaml:2:26");
    ck_assert_str_eq(listed("inactive|ghost|setting"), "prefer");
}

static const struct {
    const char *text, *warning;
} typos[] = {
    {"plugins: {deny: tooy}", "site.yaml:1:17: deny \"tooy\" has no effect"},
    {"plugins: {deny: suond}", "did you mean \"sound\"?"},
    {"plugins: {deny: TOY}", "did you mean \"toy\"?"},
    {"plugins: {deny: suond@1.0.0}", "did you mean \"sound\"?"},
    {"plugins: {deny: suond/copy}", "did you mean \"sound\"?"},
    {"plugins: {deny: toy@1.0}", "the version here is 1.0.0"},
    {"plugins: {deny: toy@v1.0.0}", "the version here is 1.0.0"},
    {"plugins: {deny: toy@>=1}", "a whole version or a pattern"},
    {"plugins: {deny: toy@1.0.0/first}", "PLUGIN/NAME@VERSION"},
    {"plugins: {allow: [toy, suond]}", "allow \"suond\" has no effect"},
    {"plugins: {sha256: {suond: 0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef}}",
     "sha256 \"suond\" has no effect"},
    {"plugins: {deny: toy/frist}", "no such implementation; did you mean \"toy/first\"?"},
    {"plugins: {deny: toy/third@1.0.0}", "no such implementation"},
    {"plugins: {deny: toy.first}", "write PLUGIN or PLUGIN/NAME"},
    {"plugins: {deny: 'toy, sound'}", "holds only letters"},
    {"plugins: {deny: reference}", "the reference is no plugin"},
    {"device: [cpuu, cpu]", "did you mean \"cpu\"?"},
    {"flags: {suond.level: 1}", "did you mean \"sound\"?"},
    {"rules: {prefer: toy/frist}", "prefer \"toy/frist\" has no effect"},
    {"rules: {prefer: toy.first}", "write PLUGIN or PLUGIN/NAME"},
    {"rules: {prefer: refrence}", "did you mean \"reference\"?"},
    {"rules: {match: {device: ghost}, use: suond}", "did you mean \"sound\"?"},
    {"rules: {match: {op: tooy.probe}}", "match.op \"tooy.probe\" has no effect"},
    {"rules: {match: {device: Toy}}", "did you mean \"toy\"?"},
    {"rules: {match: {device: toy0}}", "did you mean \"toy\"?"},
    {"rules: {match: {device: 'toy:*'}}", "write KIND or KIND:INDEX"},
    {"rules: {match: {model: a100}}", "is \"Toy A100\"; did you mean \"*a100*\"?"},
    {"rules: {match: {op: }}", "match.op is empty, and so matches everything"},
    {"rules: {match: {dtype: []}}", "match.dtype is empty, and so matches nothing"},
};

START_TEST(a_mistyped_name_is_one_warning_and_the_config_still_opens) {
    add_toy("");
    add_fake("sound", "provides: cpu");
    open_device(typos[_i].text, "toy");
    assert_contains(explained(PROBE, NULL, "warnings|0"), typos[_i].warning);
    ck_assert_str_eq(listed("warnings|1"), "(missing)");
}

START_TEST(a_manifests_match_is_reviewed_too) {
    add_toy("rules: [{match: {op: lerpp, dtype: float32}}]");
    open_device("", "toy");
    assert_contains(listed("warnings|0"), "did you mean \"lerp\"?");
    assert_contains(listed("warnings|1"), "match.dtype \"float32\" has no effect");
}

static const struct {
    const char *text, *name, *reason;
} elsewhere[] = {
    {"plugins: {deny: [npu, toy/first, sound]}", "npu", "its plugin is not installed"},
    {"plugins: {deny: [toy@0.9.0, sound@1.0.0]}", "toy@0.9.0", "the version here is 1.0.0"},
    {"device: [tpu, toy]", "tpu", "no plugin drives that kind"},
    {"rules: {match: {device: ['toy:1', 'toy:2']}}", "toy:2", "there is no such device here"},
    {"rules: {match: {model: ['*z200', '*H100*']}}", "*H100*", "no device here is of such a model"},
    {"rules: {match: {op: [lt, acme.gelu]}}", "acme.gelu", "its plugin is not installed"},
    {"rules: {match: {op: lt}, prefer: [toy, reference, cpu]}", "toy",
     "it implements none of the rule's ops"},
};

START_TEST(what_is_meant_for_another_machine_is_listed_with_no_warning) {
    add_toy("");
    add_fake("sound", "provides: cpu");
    open_device(elsewhere[_i].text, "toy");
    ck_assert_str_eq(listed("inactive|0|name"), elsewhere[_i].name);
    ck_assert_str_eq(listed("inactive|0|reason"), elsewhere[_i].reason);
    ck_assert_str_eq(listed("inactive|1"), "(missing)");
    ck_assert_str_eq(listed("warnings|0"), "(missing)");
}

START_TEST(a_name_that_is_near_nothing_gets_no_suggestion) {
    static const char *const configs[] = {"colour: red", "plugins: {require: acme}",
                                          "rules: {match: {op: softplus}}",
                                          "{plugins: {require: toy}, flags: {toy.size: 1}}"};
    add_toy("");
    for (int i = 0; i < COUNT(configs); i++) {
        ck_assert_int_ne(open_config(configs[i]), OPDOCK_OK);
        ck_assert_msg(!strstr(opdock_last_error(), "did you mean"), "%s", opdock_last_error());
    }
}

START_TEST(a_required_plugin_must_be_there) {
    assert_fails(open_config("plugins: {require: [cpu, cpuu]}"), OPDOCK_ERROR_NOT_FOUND,
                 "site.yaml:1:26: required plugin \"cpuu\" has no manifest");
    assert_fails(open_config("plugins: {require: cpu, deny: cpu}"), OPDOCK_ERROR_PLUGIN, "denied");
}

START_TEST(the_default_device_is_the_first_that_exists) {
    add_toy("");
    open_device("device: [ghost, 'toy:7', 'toy:1', cpu]", NULL);
    ck_assert_str_eq(opdock_device_describe(device)->name, "toy:1");
    assert_ok(open_config("device: ghost"));
    assert_fails(opdock_device_open(context, NULL, &device), OPDOCK_ERROR_NOT_FOUND,
                 "none of these");
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_mistake_is_named_with_its_place, mistakes);
    ADD_TABLE(tests, a_wrong_flag_or_op_fails_once_its_plugin_loads, late_mistakes);
    ADD_TABLE(tests, yaml_reads_as_people_type_it, spellings);
    tcase_add_test(tests, a_file_past_the_limits_is_refused);
    tcase_add_test(tests, the_host_names_the_config_before_the_environment_does);
    tcase_add_test(tests, each_layer_of_flags_hides_those_below);
    tcase_add_test(tests, a_wrong_environment_or_scope_is_refused);
    tcase_add_test(tests, settings_for_what_is_absent_or_denied_are_inactive);
    ADD_TABLE(tests, a_mistyped_name_is_one_warning_and_the_config_still_opens, typos);
    tcase_add_test(tests, a_manifests_match_is_reviewed_too);
    ADD_TABLE(tests, what_is_meant_for_another_machine_is_listed_with_no_warning, elsewhere);
    tcase_add_test(tests, a_name_that_is_near_nothing_gets_no_suggestion);
    tcase_add_test(tests, a_required_plugin_must_be_there);
    tcase_add_test(tests, the_default_device_is_the_first_that_exists);
}
