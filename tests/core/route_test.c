/* Which implementation gets a call. */
#include "fakes/toy.h"
#include "support/support.h"

#include <pthread.h>

enum { FIRST = 1, SECOND };

static const struct {
    const char *config, *device, *arguments;
    int impl;
} choices[] = {
    {"", "toy", "f32[4]", FIRST},
    {"", "cpu", "f32[4]", FIRST},
    {"", "toy", "f32[100]", SECOND},
    {"", "toy", "f64[4]", SECOND},
    {"", "toy", "f32[4] extra=1", SECOND},
    {"", "toy", "f32[4] extra=0", FIRST},
    {"", "toy", "f32[4] style=fancy", SECOND},
    {"plugins: {deny: toy/first}", "toy", "f32[4]", SECOND},
    {"rules: [{prefer: toy/second}]", "toy", "f32[4]", SECOND},
    {"rules: [{prefer: toy/second}]", "toy", "bool[4]", FIRST},
    {"rules: [{prefer: [toy/never, toy/first, toy/second]}]", "toy", "f32[100]", FIRST},
    {"rules: [{prefer: toy}]", "toy", "f32[100]", SECOND},
    {"rules: [{prefer: toy/second}, {prefer: toy/first}]", "toy", "f32[100]", FIRST},
    {"rules: [{prefer: toy/second}, {prefer: ghost/fast}]", "toy", "f32[4]", SECOND},
    {"rules: [{use: toy/second}, {prefer: toy/first}]", "toy", "f32[4]", SECOND},
    {"rules: [{use: toy/second}, {use: toy/first}]", "toy", "f32[100]", FIRST},
    {"rules: [{match: {dtype: [f16, f32]}, use: toy/second}]", "toy", "f32[4]", SECOND},
    {"rules: [{match: {dtype: f16}, use: toy/second}]", "toy", "f32[4]", FIRST},
    {"rules: [{match: {op: lt}, use: toy/second}]", "toy", "f32[4]", FIRST},
    {"rules: [{match: {op: []}, use: toy/second}]", "toy", "f32[4]", FIRST},
    {"rules: [{match: {device: toy}, use: toy/second}]", "toy:1", "f32[4]", SECOND},
    {"rules: [{match: {device: 'toy:0'}, use: toy/second}]", "toy:1", "f32[4]", FIRST},
    {"rules: [{match: {device: toy}, use: toy/second}]", "cpu", "f32[4]", FIRST},
    {"rules: [{match: {model: '*Z2*'}, use: toy/second}]", "toy:1", "f32[4]", SECOND},
    {"rules: [{match: {model: '*Z2*'}, use: toy/second}]", "toy:0", "f32[4]", FIRST},
};

START_TEST(the_route_is_what_runs_and_what_explain_says) {
    add_toy("");
    open_device(choices[_i].config, choices[_i].device);
    const char *spelled = format("toy.probe %s", choices[_i].arguments);
    opdock_case *made = make_case(spelled);
    assert_ok(call_case(made, NULL));
    ck_assert_int_eq(((int64_t *)download(made, TOY_SEEN))[SEEN_IMPL], choices[_i].impl);
    ck_assert_str_eq(explained(spelled, NULL, "chosen"),
                     choices[_i].impl == FIRST ? "toy/first" : "toy/second");
}

START_TEST(an_unrouted_call_says_what_each_candidate_lacked) {
    add_toy("");
    open_device("", "toy");
    opdock_case *made = make_case("toy.probe bool[4] extra=1");
    assert_fails(call_case(made, NULL), OPDOCK_ERROR_UNSUPPORTED, "toy/first: it predates");
    assert_contains(opdock_last_error(), "toy/second: it has no bools");
    assert_contains(opdock_last_error(), "toy/never: it needs a unicorn");
    assert_fails(call_case(make_case("lt f32[4] 1"), NULL), OPDOCK_ERROR_UNSUPPORTED,
                 "no implementation on toy:0");
}

START_TEST(use_allows_no_other_but_a_scope_may_name_one) {
    add_toy("");
    open_device("rules: [{use: toy/first}]", "toy");
    opdock_case *made = make_case("toy.probe f64[4]");
    assert_fails(call_case(made, NULL), OPDOCK_ERROR_UNSUPPORTED, "site.yaml:1:15 uses only");
    ck_assert_str_eq(explained("toy.probe f64[4]", NULL, "candidates|toy/second|verdict"),
                     "excluded");
    assert_ok(call_case(made, scope_of(NULL, "toy/second")));
}

START_TEST(a_scope_cannot_name_what_is_denied) {
    add_toy("");
    open_device("plugins: {deny: toy/second}", "toy");
    assert_fails(call_case(make_case("toy.probe f32[4]"), scope_of(NULL, "toy/second")),
                 OPDOCK_ERROR_UNSUPPORTED, "toy/second: the config denies it");
}

START_TEST(use_of_what_is_not_loaded_fails_where_it_matches) {
    add_toy("");
    open_device("rules: [{match: {device: toy}, use: toy/frist}]", "cpu");
    assert_fails(opdock_device_open(context, "toy", &device), OPDOCK_ERROR_CONFIG,
                 "not loaded for toy:0; did you mean \"toy/first\"?");
}

START_TEST(the_reference_runs_only_when_named) {
    open_device("plugins: {deny: [cpu/avx512, cpu/avx2, cpu/portable]}", "cpu");
    opdock_case *made = make_case("lt f32[4] 1");
    assert_fails(call_case(made, NULL), OPDOCK_ERROR_UNSUPPORTED, "runs only when named");
    assert_ok(call_case(made, scope_of(NULL, "reference")));
    open_device("rules: [{match: {op: lt}, prefer: reference}]", "cpu");
    ck_assert_str_eq(explained("lt f32[4] 1", NULL, "chosen"), "reference/plain");
}

struct caller {
    opdock_case *made;
    opdock_scope *scope;
    int64_t level, wrong;
};

static void *call_often(void *argument) {
    struct caller *caller = argument;
    const int64_t *seen = caller->made->tensors[TOY_SEEN].data;
    for (int i = 0; i < 100000; i++)
        caller->wrong += call_case(caller->made, caller->scope) != OPDOCK_OK ||
                         seen[SEEN_LEVEL] != caller->level;
    return NULL;
}

START_TEST(threads_never_see_each_others_scopes) {
    add_toy("");
    open_device("", "toy");
    struct caller callers[] = {{make_case("toy.probe f32[4]"), scope_of("toy.level=7", NULL), 7, 0},
                               {make_case("toy.probe f32[4]"), scope_of("toy.level=8", NULL), 8, 0},
                               {make_case("toy.probe f32[4]"), NULL, 1, 0}};
    pthread_t threads[COUNT(callers)];
    for (int i = 0; i < COUNT(callers); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, call_often, &callers[i]), 0);
    for (int i = 0; i < COUNT(callers); i++) {
        pthread_join(threads[i], NULL);
        ck_assert_int_eq(callers[i].wrong, 0);
    }
}

START_TEST(contexts_are_independent) {
    opdock_context *other = NULL;
    opdock_device *others_device = NULL;
    add_toy("");
    open_device("rules: [{use: toy/second}]", "toy");
    assert_ok(opdock_open(NULL, &other));
    assert_ok(opdock_device_open(other, "toy", &others_device));
    opdock_case *made = make_case("toy.probe f32[4]");
    assert_fails(opdock_call(others_device, made->op, made->args, made->count, NULL),
                 OPDOCK_ERROR_VALUE, "of one context");
    opdock_close(other);
    assert_ok(call_case(made, NULL));
    ck_assert_int_eq(((int64_t *)download(made, TOY_SEEN))[SEEN_IMPL], SECOND);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, the_route_is_what_runs_and_what_explain_says, choices);
    tcase_add_test(tests, an_unrouted_call_says_what_each_candidate_lacked);
    tcase_add_test(tests, use_allows_no_other_but_a_scope_may_name_one);
    tcase_add_test(tests, a_scope_cannot_name_what_is_denied);
    tcase_add_test(tests, use_of_what_is_not_loaded_fails_where_it_matches);
    tcase_add_test(tests, the_reference_runs_only_when_named);
    tcase_add_test(tests, threads_never_see_each_others_scopes);
    tcase_add_test(tests, contexts_are_independent);
}
