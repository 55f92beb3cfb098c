/* The engine's functions work on a thread with a stack of 64 KiB. */
#include "support/support.h"

#include <limits.h>
#include <pthread.h>
#include <sys/param.h>

#ifdef OPDOCK_SANITIZED /* which pads every frame */
enum { STACK_BYTES = 512 << 10 };
#else
enum { STACK_BYTES = 64 << 10 };
#endif

#define PROBE "toy.probe f32[4]"

static void open_nested_files(void) {
    const char *nested = "x";
    for (int depth = 0; depth < 31; depth++)
        nested = format(depth % 2 ? "[%s]" : "{k: %s}", nested);
    add_toy(format("future: %s", nested));
    assert_fails(open_config(format("[[%s]]", nested)), OPDOCK_ERROR_CONFIG, "more than 32 deep");
    write_file("tuned.yaml", format("{profile: 1, devices: {routes: %s}}", nested));
    assert_fails(open_config("profile: tuned.yaml"), OPDOCK_ERROR_CONFIG, "more than 32 deep");
    assert_ok(open_config("plugins: {paths: plugins, require: toy}"));
    assert_contains(listed("warnings|0"), "unknown key \"future\"");
}

static void open_with_everything(void) {
    add_toy("requires: {libraries: libm.so.6}");
    write_file("tuned.yaml", "{profile: 1, devices: {kind: toy, model: Toy A100, routes: [\n"
                             "{case: '" PROBE "', wrong: {toy/never: no}, flags: {toy.levle: 1}},\n"
                             "{case: 'toy.probe 0.5'}]}}");
    setenv("OPDOCK_LOG", "debug", 1);
    ck_assert_ptr_nonnull(freopen("log", "w", stderr));
    setvbuf(stderr, NULL, _IONBF, 0); /* so that printing takes its buffer from the stack */
    open_device("{plugins: {probe: true, deny: toy/frist}, fallback: host, profile: tuned.yaml,\n"
                " record: calls.txt, rules: {prefer: toy/first, flags: {toy.level: 1e2}}}",
                "toy");
}

static void describe(void) {
    char *json = NULL;
    open_with_everything();
    ck_assert_str_eq(listed("plugins|toy|state"), "loaded");
    ck_assert_str_eq(counted("routes|0"), "(missing)");
    assert_ok(opdock_profile_read("tuned.yaml", &json));
    opdock_text_free(json);
}

static void plan(void) {
    opdock_plan planned = {.size = sizeof planned};
    char *svg = NULL;
    open_with_everything();
    ck_assert_str_eq(explained(PROBE, scope_of("toy.level=3", "toy"), "chosen"), "toy/first");
    ck_assert_str_eq(explained("copy f32[512,512]@1,0", NULL, "on_host"), "true");
    assert_contains(explained("copy u8[4]", scope_of(NULL, "toy"), "reason"), "no implementation");
    const opdock_case *made = make_case(PROBE);
    assert_ok(opdock_draw(device, made->op, made->args, made->count, NULL, &svg));
    opdock_text_free(svg);
    assert_ok(call_case(made, NULL));
    made = make_case("lerp f32[9,8]:16,2 f32[8] 0.5 out=start");
    assert_ok(opdock_query(device, made->op, made->args, made->count, NULL, &planned));
}

static const char *const cases[] = {"lerp f16[9,8]@1,0 f16[8] 0.5",
                                    "lt i8[70] 0.5",
                                    "copy f64[9,8]@1,0",
                                    "topk f32[3,700] 5",
                                    "sort f32[3,700]",
                                    "argsort f16[700]",
                                    "moe_route f32[5,64] 4",
                                    "attention f32[1,2,9,64] f32[1,2,9,64] f32[1,2,9,64]"};

static void judge(void) {
    open_device("", "cpu");
    for (int i = 0; i < COUNT(cases); i++) {
        uint64_t read = 0;
        uint64_t written = 0;
        const opdock_case *made = make_case(cases[i]);
        assert_ok(opdock_traffic(made->op, made->args, made->count, &read, &written));
        assert_ok(opdock_reference(made->op, made->args, made->count));
        assert_ok(opdock_verify(made->op, made->args, made->args, made->count));
        ck_assert_str_ne(explained(cases[i], NULL, "chosen"), "");
        release_cases();
    }
}

static void (*const errands[])(void) = {open_nested_files, describe, plan, judge};

static void *run_errand(void *index) {
    errands[*(int *)index]();
    return NULL;
}

START_TEST(each_function_fits_a_small_stack) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    ck_assert_int_eq(
        pthread_attr_setstacksize(&attributes, (size_t)MAX(STACK_BYTES, PTHREAD_STACK_MIN)), 0);
    pthread_attr_setguardsize(&attributes, 1 << 20); /* a large frame could step over one page */
    ck_assert_int_eq(pthread_create(&thread, &attributes, run_errand, &_i), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, each_function_fits_a_small_stack, errands);
}
