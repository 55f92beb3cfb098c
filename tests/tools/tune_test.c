/* opdock tune, on the made-up clock of fakes/track.c. */
#include "support/support.h"

#include <fcntl.h>
#include <unistd.h>

#define SMALL "track.echo u8[9]"

static struct outcome tune(const char *arguments) {
    if (access("plugins/track.yaml", F_OK) != 0)
        add_fake("track", "devices: track");
    const struct outcome outcome =
        command(format("tune --device track -o tuned.yaml %s", arguments));
    ck_assert_msg(outcome.status == (strstr(outcome.err, "is wrong in") != NULL), "%s",
                  outcome.err);
    open_device("profile: tuned.yaml", "track");
    return outcome;
}

static const char *order(const char *case_text) {
    const char *names = "";
    for (int i = 0; i < 4; i++)
        names =
            format("%s%s ", names,
                   explained(case_text, NULL, format("candidates|%d|name", i)) + strlen("track/"));
    return names;
}

static const char *stored(const char *path) {
    char *json = NULL;
    assert_ok(opdock_profile_read("tuned.yaml", &json));
    const char *text = json_path(json, path);
    opdock_text_free(json);
    return text;
}

START_TEST(the_fastest_that_is_right_wins_with_its_best_flags) {
    const struct outcome outcome = tune("--classes u8 track.echo");
    assert_contains(outcome.out, "2 tuned, 2 changed, 0 failed");
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(outcome.err, "track/cheat is wrong, and is left out");
    assert_contains(outcome.err, "track.reckless=true is not used");
    ck_assert_str_eq(order(SMALL), "quick picky steady cheat ");
    ck_assert_str_eq(order("track.echo u8[5000]"), "quick picky steady cheat ");
    ck_assert_str_eq(explained(SMALL, NULL, "candidates|track/cheat|verdict"), "excluded");
    ck_assert_str_eq(explained(SMALL, NULL, "flags|track.gear|value"), "8");
    ck_assert_str_eq(explained(SMALL, NULL, "flags|track.reckless|value"), "false");
    const char *shown = command("explain --config site.yaml --device track '" SMALL "'").out;
    assert_contains(shown, "25.000 us  chosen");
    assert_contains(shown, "100.000 us  accepts");
    ck_assert_ptr_null(strstr(shown, "Warnings"));
}

START_TEST(explain_says_why_a_profile_has_no_effect) {
    write_file("other.yaml", "{profile: 1, devices: {kind: cpu, model: Abacus, routes: []}}");
    write_file("moved.yaml", "profile: other.yaml");
    assert_contains(command("explain --config moved.yaml --device cpu copy 'u8[4]'").out,
                    "set aside for cpu:0: it was made on \"Abacus\"");
}

START_TEST(what_is_right_only_in_small_does_not_win_a_large_class) {
    tune("--classes u8 --flag track.wrong_from=500000 track.echo");
    ck_assert_str_eq(explained(SMALL, NULL, "chosen"), "track/cheat");
    ck_assert_str_eq(explained("track.echo u8[5000]", NULL, "chosen"), "track/quick");
}

static const struct {
    int cost, noise;
    const char *winner;
} races[] = {{100, 0, "steady"}, {99, 0, "steady"}, {100, 40, "steady"}, {95, 40, "steady"},
             {95, 0, "quick"},   {80, 10, "quick"}, {30, 40, "quick"}};

START_TEST(a_lead_must_stand_out_of_the_noise) {
    tune(format("--flag track.gear=4 --flag track.cost=%d --flag track.noise=%d '" SMALL "'",
                races[_i].cost, races[_i].noise));
    ck_assert_str_eq(explained(SMALL, NULL, "chosen"), format("track/%s", races[_i].winner));
    ck_assert_str_eq(stored("devices|0|routes|0|flags|track.gear"), "(missing)");
}

START_TEST(one_that_is_close_may_win_by_its_flags) {
    tune("--flag track.cost=110 '" SMALL "'");
    ck_assert_str_eq(order(SMALL), "quick picky steady cheat ");
    ck_assert_str_eq(stored("devices|0|routes|0|flags|track.gear"), "8");
}

/* steady does not list the flag, which stands in for a comparison lost to noise. */
START_TEST(a_flag_that_helps_the_leader_as_much_passes_nobody) {
    tune("--flag track.cost=110 --flag track.all_geared=1 '" SMALL "'");
    ck_assert_str_eq(order(SMALL), "steady picky quick cheat ");
    ck_assert_str_eq(stored("devices|0|routes|0|flags|track.gear"), "8");
}

static void record(int slow_calls, int fast_calls) {
    unlink("cases.txt");
    add_fake("track", "devices: track");
    open_device("record: cases.txt", "track");
    const opdock_case *slow = make_case("track.echo u8[2000]");
    const opdock_case *fast = make_case("track.echo u8[3000]");
    for (int i = 0; i < slow_calls + fast_calls; i++)
        assert_ok(call_case(i < slow_calls ? slow : fast, NULL));
}

START_TEST(recorded_cases_weigh_by_their_calls) {
    record(2, 64);
    tune("--cases cases.txt --flag track.gear=4");
    ck_assert_str_eq(explained("track.echo u8[2000]", NULL, "chosen"), "track/quick");
    ck_assert_str_eq(explained(SMALL, NULL, "measured_on"), "");
    record(16, 64);
    const char *before = read_file("cases.txt", NULL);
    tune("--cases cases.txt --flag track.gear=4 --config site.yaml");
    ck_assert_str_eq(explained("track.echo u8[2000]", NULL, "chosen"), "track/steady");
    ck_assert_str_eq(read_file("cases.txt", NULL), before);
}

START_TEST(a_file_of_cases_reads_as_people_type_it) {
    write_file("cases.txt",
               "\xef\xbb\xbf# mine\r\n\r\n  copy u8[4]\xc2\xa0 # small\r\ncuda 9: lt u8[1] 1\r"
               "cpu 3: sort\tu8[7]\ncopy u8[4]");
    ck_assert_str_eq(command("bench --list --cases cases.txt").out, "copy u8[4]\nsort\tu8[7]\n");
    write_file("cases.txt", "copy u8[4]\r\ncpu 2: copi u8[4]\n");
    assert_contains(command("tune -o x --cases cases.txt").err, "cases.txt:2: unknown op \"copi\"");
    write_bytes("cases.txt", "\xff\xfex\0", 4);
    assert_contains(command("check --cases cases.txt").err, "save it as UTF-8");
    ck_assert_int_eq(command("tune -o x --cases gone.txt").status, 2);
    ck_assert_int_ne(access("x", F_OK), 0);
}

START_TEST(a_run_replaces_its_own_classes_and_keeps_all_else) {
    tune("'track.echo u8[5000]'");
    tune("--flag track.cost=500 '" SMALL "'");
    tune("--device track:1 '" SMALL "'");
    ck_assert_str_eq(explained(SMALL, NULL, "chosen"), "track/steady");
    tune("'track.echo u8[10]'");
    ck_assert_str_eq(explained(SMALL, NULL, "chosen"), "track/quick");
    ck_assert_str_eq(stored("devices|0|routes|0|case"), "track.echo u8[10]");
    ck_assert_str_eq(stored("devices|0|routes|1|case"), "track.echo u8[5000]");
    ck_assert_str_eq(stored("devices|0|routes|2"), "(missing)");
    ck_assert_str_eq(stored("devices|1|model"), "Track \"B\": #2");
    ck_assert_str_eq(stored("devices|1|routes|0|flags|track.gear"), "8");
}

START_TEST(the_exit_status_says_whether_any_was_wrong) {
    ck_assert_int_eq(tune("--flag track.wrong_from=99 --flag track.reckless=0 '" SMALL "'").status,
                     0);
    ck_assert_int_eq(tune("--impl track/quick '" SMALL "'").status, 1); /* under a flag */
}

static const struct {
    const char *arguments;
    int status;
} retunings[] = {
    {"--impl track/steady '" SMALL "'", 0},
    {"--flag track.reckless=0 --flag track.wrong_from=50 '" SMALL "'", 1},
    {"--flag track.reckless=0 --flag track.wrong_from=50 --config moved.yaml '" SMALL "'", 1},
};

/* It is wrong on 60 elements, and right on SMALL, which is of the same class. */
START_TEST(what_was_wrong_stays_so_when_it_is_tuned_again) {
    tune("--flag track.wrong_from=50 'track.echo u8[60]'");
    write_file("moved.yaml", "profile: first.yaml");
    if (strstr(retunings[_i].arguments, "moved"))
        ck_assert_int_eq(rename("tuned.yaml", "first.yaml"), 0);
    ck_assert_int_eq(tune(retunings[_i].arguments).status, retunings[_i].status);
    assert_contains(explained(SMALL, NULL, "candidates|track/cheat|reason"),
                    "on track.echo u8[60]");
    ck_assert_str_eq(stored("devices|0|routes|0|seconds|track/cheat"), "(missing)");
}

static void upgrade(const char *plugin) {
    char *manifest = read_file(format("plugins/%s.yaml", plugin), NULL);
    strstr(manifest, "version: ")[strlen("version: ")]++;
    write_file(format("plugins/%s.yaml", plugin), manifest);
}

static const char *verdict_on_the_wrong_copy(void) {
    open_device("{profile: tuned.yaml, rules: {prefer: wrong_value}}", "cpu");
    return explained("copy u8[64]", NULL, "candidates|wrong_value/copy|verdict");
}

START_TEST(a_bar_lasts_until_its_own_plugin_changes) {
    add_fake("wrong_value", "provides: cpu");
    add_fake("sound", "provides: cpu");
    ck_assert_int_eq(command("tune --quick -o tuned.yaml copy 'u8[64]'").status, 1);
    upgrade("sound");
    ck_assert_str_eq(verdict_on_the_wrong_copy(), "excluded");
    ck_assert_str_eq(listed("profiles|0|state"), "set aside");
    /* It declines two axes, so nothing but the earlier part speaks against it. */
    ck_assert_int_eq(command("tune --quick -o tuned.yaml copy 'u8[8,8]'").status, 0);
    assert_contains(stored("devices|1|routes|0|wrong|wrong_value/copy"), "on copy u8[64]");
    ck_assert_str_eq(verdict_on_the_wrong_copy(), "excluded");
    upgrade("wrong_value");
    ck_assert_str_eq(verdict_on_the_wrong_copy(), "chosen");
    add_fake("wrong_value", "provides: cpu"); /* a rollback */
    ck_assert_str_eq(verdict_on_the_wrong_copy(), "excluded");
}

START_TEST(the_bars_of_all_the_routes_that_one_replaces_are_kept) {
    write_file("tuned.yaml", "{profile: 1, devices: {kind: track, model: Track A, routes: [\n"
                             "{case: 'track.echo u8[1]', wrong: {gone/a: one}},\n"
                             "{case: 'track.echo u8[2]', wrong: {gone/b: two}}]}}");
    tune("'" SMALL "'");
    ck_assert_str_eq(stored("devices|0|routes|0|wrong|gone/a"), "one");
    ck_assert_str_eq(stored("devices|0|routes|0|wrong|gone/b"), "two");
}

START_TEST(a_rollback_finds_the_profile_of_its_version) {
    tune("'" SMALL "'");
    const char *old = read_file("plugins/track.yaml", NULL);
    upgrade("track");
    open_device("profile: tuned.yaml", "track");
    ck_assert_str_eq(explained(SMALL, NULL, "chosen"), "track/steady");
    tune("--flag track.wrong_from=99 '" SMALL "'");
    ck_assert_str_eq(explained(SMALL, NULL, "chosen"), "track/cheat");
    write_file("plugins/track.yaml", old);
    open_device("profile: tuned.yaml", "track");
    ck_assert_str_eq(explained(SMALL, NULL, "chosen"), "track/quick");
}

static const char *const foreign[] = {"config: 1\n", "profile: 2\n", "profile: 1\ndevices: [\n"};

START_TEST(a_file_that_it_cannot_merge_into_is_left_alone) {
    write_file("tuned.yaml", foreign[_i]);
    const struct outcome outcome = command("tune -o tuned.yaml copy 'u8[4]'");
    ck_assert_int_eq(outcome.status, 2);
    assert_contains(outcome.err, "the file is left as it is");
    ck_assert_str_eq(read_file("tuned.yaml", NULL), foreign[_i]);
}

START_TEST(the_file_is_replaced_whole) {
    tune("'" SMALL "'");
    const char *held = format("/proc/self/fd/%d", open("tuned.yaml", O_RDONLY));
    const char *text = read_file(held, NULL);
    tune("'track.echo u8[5000]'");
    ck_assert_str_ne(read_file("tuned.yaml", NULL), text);
    ck_assert_str_eq(read_file(held, NULL), text);
}

static const struct {
    const char *arguments;
    int status;
    const char *message;
} lines[] = {
    {"tune copy 'u8[4]'", 2, "needs one -o FILE"},
    {"tune -o gone/x copy 'u8[4]'", 1, "gone/x: No such file"},
    {"tune -o plugins copy 'u8[4]'", 2, "Is a directory"},
    {"tune -o x --classes f33", 2, "not \"f33\""},
    {"tune -o x sortt", 2, "did you mean \"sort\"?"},
    {"tune -o x --device toy copy 'u8[4]'", 1, "no implementation takes it"},
    {"tune -o x --device toy toy.probe 'u8[4]'", 1, "toy.probe has no fill"},
    {"tune -o x lt 'f32[2^50]' 1", 1, "out of memory"},
};

START_TEST(a_failure_writes_nothing) {
    add_toy("");
    const struct outcome outcome = command(lines[_i].arguments);
    assert_contains(outcome.err, lines[_i].message);
    ck_assert_int_eq(outcome.status, lines[_i].status);
    ck_assert_int_ne(access("x", F_OK), 0);
}

START_TEST(real_ops_and_collectives_are_tuned_on_the_cpu) {
    add_fake("wrong_value", "provides: cpu");
    const struct outcome outcome = command(
        "tune --quick --json -o tuned.yaml 'copy u8[64]' 'topk f32[4,64] 2' 'all_reduce f32[64]'");
    ck_assert_int_eq(outcome.status, 1);
    ck_assert_str_eq(json_path(outcome.out, "wrong"), "1");
    ck_assert_str_eq(json_path(outcome.out, "tuned"), "3");
    open_device("profile: tuned.yaml", "cpu");
    assert_contains(explained("copy u8[64]", NULL, "chosen"), "cpu/");
    ck_assert(strtod(explained("all_reduce f32[64]", NULL, "candidates|0|seconds"), NULL) > 0);
    ck_assert_ptr_null(strstr(command("tune --list").out, "all_reduce"));
}

START_TEST(a_vast_class_is_tuned_only_by_a_case_that_is_given) {
    const char *typical = command("tune --list sort").out;
    assert_contains(typical, "sort f32[64,1048576]\n");
    ck_assert_ptr_null(strstr(typical, "sort f32[512,1048576]"));
    ck_assert_str_eq(command("tune --list sort 'f32[512,1048576]'").out, "sort f32[512,1048576]\n");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_fastest_that_is_right_wins_with_its_best_flags);
    tcase_add_test(tests, explain_says_why_a_profile_has_no_effect);
    tcase_add_test(tests, what_is_right_only_in_small_does_not_win_a_large_class);
    ADD_TABLE(tests, a_lead_must_stand_out_of_the_noise, races);
    tcase_add_test(tests, one_that_is_close_may_win_by_its_flags);
    tcase_add_test(tests, a_flag_that_helps_the_leader_as_much_passes_nobody);
    tcase_add_test(tests, recorded_cases_weigh_by_their_calls);
    tcase_add_test(tests, a_file_of_cases_reads_as_people_type_it);
    tcase_add_test(tests, a_run_replaces_its_own_classes_and_keeps_all_else);
    tcase_add_test(tests, the_exit_status_says_whether_any_was_wrong);
    ADD_TABLE(tests, what_was_wrong_stays_so_when_it_is_tuned_again, retunings);
    tcase_add_test(tests, a_bar_lasts_until_its_own_plugin_changes);
    tcase_add_test(tests, the_bars_of_all_the_routes_that_one_replaces_are_kept);
    tcase_add_test(tests, a_rollback_finds_the_profile_of_its_version);
    ADD_TABLE(tests, a_file_that_it_cannot_merge_into_is_left_alone, foreign);
    tcase_add_test(tests, the_file_is_replaced_whole);
    ADD_TABLE(tests, a_failure_writes_nothing, lines);
    tcase_add_test(tests, real_ops_and_collectives_are_tuned_on_the_cpu);
    tcase_add_test(tests, a_vast_class_is_tuned_only_by_a_case_that_is_given);
}
