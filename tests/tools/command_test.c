/* list, explain, check and bench, as a user runs them. */
#include "support/support.h"

static const struct {
    const char *arguments;
    int status;
    const char *message; /* in the output if it succeeds, else in the errors */
} lines[] = {
    {"--help", 0, "Commands:"},
    {"bench --help", 0, "Usage: opdock bench"},
    {"--version", 0, "(ABI 1."},
    {"list", 0, "lerp(start, end, weight, out)"},
    {"explain lt 'f16[64,64]@1,0' -3", 0, "runs on cpu/"},
    {"explain 'lt f16[64] -inf' --impl=cpu/portable", 0, "cpu/portable: the caller named it"},
    {"check --device cpu copy --impl cpu/portable", 0, " 0 failed"},
    {"", 2, "Usage"},
    {"lits", 2, "unknown command \"lits\""},
    {"list --jsno", 2, "unknown option \"--jsno\""},
    {"list --config", 2, "--config needs a value"},
    {"list --config gone.yaml", 2, "gone.yaml: No such file"},
    {"list --flag cpu.thread=1", 2, "did you mean \"cpu.threads\"?"},
    {"list extra", 2, "no operand"},
    {"list >/dev/full", 1, "cannot write"},
    {"explain", 2, "empty"},
    {"explain lt 'f32[2]' 'f32[3]'", 2, "do not broadcast"},
    {"explain lt 'f32[2]' 1 --device ghost", 1, "no plugin drives a device \"ghost\""},
    {"explain lt 'f32[2]' 1 --impl cpu/avx9", 2, "unknown implementation"},
    {"explain copy 'f32[512,512]@1,0'", 0, "tiles of "},
    {"explain copy 'f32[4,4]' 'out=f32[4,4]:2,1'", 2, "overlap"},
    {"check --svg plan.svg", 2, "check takes no --svg"},
    {"check --device cpu --impl cpu/portable 'copy u8[3]' 'lt u8[3] 1'", 0, "2 passed"},
    {"check lerpp", 2, "did you mean \"lerp\"?"},
    {"bench lt 'f32[2^50]' 1", 1, "cannot allocate"},
};

START_TEST(the_exit_status_tells_what_happened) {
    struct outcome outcome = command(lines[_i].arguments);
    assert_contains(lines[_i].status ? outcome.err : outcome.out, lines[_i].message);
    ck_assert_int_eq(outcome.status, lines[_i].status);
    if (!lines[_i].status)
        ck_assert_str_eq(outcome.err, "");
}

START_TEST(list_and_explain_print_their_fields) {
    write_file("site.yaml", "plugins: {deny: cuda}\nflags: {cpu.threads: 3}");
    const char *json = command("list --json --config site.yaml").out;
    ck_assert_str_eq(json_path(json, "plugins|cpu|state"), "loaded");
    ck_assert_str_eq(json_path(json, "devices|0|name"), "cpu:0");
    json =
        command("explain --json --config site.yaml --flag cpu.stream_bytes=1 copy 'u8[2,3]'").out;
    ck_assert_str_eq(json_path(json, "candidates|0|verdict"), "chosen");
    ck_assert_str_eq(json_path(json, "candidates|0|name"), json_path(json, "chosen"));
    ck_assert_str_eq(json_path(json, "flags|cpu.threads|source"), "config");
    ck_assert_str_eq(json_path(json, "flags|cpu.stream_bytes|source"), "scope");
}

START_TEST(explain_draws_the_plan_or_leaves_the_file_as_it_was) {
    size_t length = 0;
    add_toy("");
    ck_assert_int_eq(command("explain toy.probe 'f32[4]' --svg plan.svg").status, 0);
    ck_assert_str_eq(read_file("plan.svg", &length), "<svg>4</svg>");
    struct outcome outcome = command("explain toy.probe 'f64[5]' --svg plan.svg");
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(outcome.err, "toy/second draws no picture");
    assert_contains(command("explain copy 'u8[4]' --svg plan.svg").err, "draws no picture");
    ck_assert_str_eq(read_file("plan.svg", &length), "<svg>4</svg>");
    assert_contains(command("explain toy.probe 'f32[4]' --svg gone/plan.svg").err, "No such file");
}

START_TEST(the_log_is_silent_unless_asked_for) {
    write_file("plugins/bad.yaml", "[");
    ck_assert_str_eq(command("explain copy 'u8[1]'").err, "");
    setenv("OPDOCK_LOG", "info", 1);
    const char *log = command("explain copy 'u8[1]'").err;
    assert_contains(log, "opdock: error: plugin bad");
    assert_contains(log, "opdock: info: opened cpu:0");
}

static const char *const workers[] = {"check --device cpu 'copy u8[4]' 'lt u8[4] 1'",
                                      "bench --quick copy 'u8[4]'",
                                      "tune --quick -o tuned.yaml copy 'u8[4]'"};

START_TEST(a_mistyped_config_is_warned_of_once) {
    write_file("site.yaml", "plugins: {deny: cpu/portabel}");
    const struct outcome outcome = command(format("%s --config site.yaml", workers[_i]));
    ck_assert_int_eq(outcome.status, 0);
    ck_assert_str_eq(outcome.err,
                     "opdock: warning: site.yaml:1:17: deny \"cpu/portabel\" has no effect: its "
                     "plugin has no such implementation; did you mean \"cpu/portable\"?\n");
}

static const struct {
    const char *fault, *case_text, *problem;
} faults[] = {
    {"wrong_value", "copy u8[100]", "out: element 99 is"},
    {"writes_past_end", "copy u8[100]", "stray write changed byte 100 of the buffer of out"},
    {"writes_between", "copy u8[100] out=u8[100]:2", "stray write changed byte 1 of"},
    {"changes_input", "copy u8[100]", "byte 0 of the buffer of src"},
    {"run_fails_silently", "copy u8[100]", "gave no reason"},
};

START_TEST(check_catches_a_fault_and_prints_how_to_rerun_it) {
    add_fake(faults[_i].fault, "provides: cpu");
    struct outcome outcome =
        command(format("check --device cpu --json '%s'", faults[_i].case_text));
    ck_assert_int_eq(outcome.status, 1);
    ck_assert_str_eq(json_path(outcome.out, "failed"), "1");
    const char *problem = json_path(outcome.out, "failures|0|problem");
    assert_contains(problem, faults[_i].problem);
    outcome = command(json_path(outcome.out, "failures|0|rerun") + strlen("opdock "));
    assert_contains(outcome.out, problem);
    assert_contains(outcome.out, "0 passed, 0 declined, 1 failed");
}

START_TEST(check_counts_what_is_declined_and_fails_if_nothing_ran) {
    add_fake("sound", "provides: cpu");
    struct outcome outcome = command("check --device cpu --impl sound copy 'f32[4]'");
    assert_contains(outcome.out, "0 passed, 1 declined, 0 failed");
    assert_contains(outcome.err, "no case ran");
    ck_assert_int_eq(outcome.status, 1);
    ck_assert_int_eq(command("check --device cpu --impl sound").status, 0);
}

START_TEST(bench_times_each_candidate_beside_the_ceiling) {
    add_fake("sound", "provides: cpu");
    struct outcome outcome = command("bench --json copy 'u8[2^14]'");
    ck_assert_int_eq(outcome.status, 0);
    ck_assert_str_eq(json_path(outcome.out, "results|0|case"), "copy u8[2^14]");
    ck_assert_str_eq(json_path(outcome.out, "results|0|impl"), "sound/copy");
    ck_assert_str_eq(json_path(outcome.out, "results|0|bytes"), "32768");
    ck_assert_str_eq(json_path(outcome.out, "results|1|routed"), "false");
    ck_assert(strtod(json_path(outcome.out, "results|1|seconds"), NULL) > 0);
    ck_assert(strtod(json_path(outcome.out, "results|1|share"), NULL) > 0);
}

START_TEST(bench_lists_the_cases_for_the_device) {
    struct outcome ran = command("bench --list --device cpu copy");
    ck_assert_int_eq(ran.status, 0);
    assert_contains(ran.out, "copy f32[2^25]\ncopy f32[4096,4096]@1,0\n");
    ck_assert_ptr_null(strstr(ran.out, "f32[2^27]"));
    ck_assert_int_eq(command("explain --list").status, 2);
}

START_TEST(check_lists_the_cases_that_it_runs) {
    ck_assert_int_eq(command("check --list qk_norm >cases.txt").status, 0);
    ck_assert_str_eq(command("check --device cpu --cases cases.txt").out,
                     command("check --device cpu qk_norm").out);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, bench_lists_the_cases_for_the_device);
    tcase_add_test(tests, check_lists_the_cases_that_it_runs);
    ADD_TABLE(tests, the_exit_status_tells_what_happened, lines);
    ADD_TABLE(tests, check_catches_a_fault_and_prints_how_to_rerun_it, faults);
    tcase_add_test(tests, list_and_explain_print_their_fields);
    tcase_add_test(tests, explain_draws_the_plan_or_leaves_the_file_as_it_was);
    ADD_TABLE(tests, a_mistyped_config_is_warned_of_once, workers);
    tcase_add_test(tests, the_log_is_silent_unless_asked_for);
    tcase_add_test(tests, check_counts_what_is_declined_and_fails_if_nothing_ran);
    tcase_add_test(tests, bench_times_each_candidate_beside_the_ceiling);
}
