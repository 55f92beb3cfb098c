/* cpu/amx: its staging of K and V, and what it asks of Linux. */
#include "support/support.h"

#include <signal.h>

#define MANY_ROWS "attention bf16[1,2,70,64] bf16[1,2,150,64] bf16[1,2,150,64]"

/* The traditional SIGSTKSZ, which AMX's registers alone would fill. */
static bool set_small_signal_stack(void) {
    static char room[8192];
    return sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL) == 0;
}

static bool gives_the_bits_of_f32_products(const opdock_case *made) {
    assert_ok(call_case(made, scope_of(NULL, "cpu/avx512")));
    const void *wide = download(made, OPDOCK_ATTENTION_OUT);
    set_all(made, OPDOCK_ATTENTION_OUT, 0);
    assert_ok(call_case(made, NULL));
    return !memcmp(download(made, OPDOCK_ATTENTION_OUT), wide, made->bytes[OPDOCK_ATTENTION_OUT]);
}

START_TEST(it_is_routed_and_multiplies_in_bf16) {
    open_device("", "cpu");
    ck_assert_str_eq(explained(MANY_ROWS, NULL, "chosen"), "cpu/amx");
    ck_assert(!gives_the_bits_of_f32_products(make_case(MANY_ROWS)));
}

START_TEST(a_host_may_set_a_small_signal_stack_until_it_is_used_and_then_gets_f32_products) {
    open_device("", "cpu");
    assert_ok(call_case(make_case("attention bf16[1,1,1,8] bf16[1,1,9,8] bf16[1,1,9,8]"), NULL));
    ck_assert(set_small_signal_stack());
    ck_assert(gives_the_bits_of_f32_products(make_case(MANY_ROWS)));
}

#ifdef __x86_64__
START_TEST(a_threads_own_configuration_of_the_registers_is_kept) {
    static const char *const calls[] = {MANY_ROWS, "linear bf16[40,64] bf16[64,64]"};
    static const struct configuration {
        uint8_t bytes[64];
    } none, own = {{[0] = 1, [16] = 32, [48] = 8}};
    const struct configuration *before = _i % 2 ? &own : &none;
    struct configuration after;
    open_device("flags: {cpu.threads: 1}", "cpu");
    const opdock_case *made = make_case(calls[_i / 2]);
    assert_ok(call_case(made, NULL)); /* it gets the permission */
    __asm__ volatile("ldtilecfg %0" : : "m"(*before));
    assert_ok(call_case(made, NULL));
    __asm__ volatile("sttilecfg %0\n tilerelease" : "=m"(after));
    ck_assert_mem_eq(&after, before, sizeof after);
}
#endif

/* Lengths beside whole squares and tiles, in each way of staging and in none. */
START_TEST(seeded_shapes_and_layouts_pass_the_check) {
    static const int lengths[] = {9, 16, 17, 31, 32, 33, 48, 63, 64, 96, 127, 128, 129, 160, 257};
    static const char *const layouts[] = {"", "@0,1,3,2", "+1", "@0,1,3,2+1", "@0,2,3,1"};
    unsigned seed = (unsigned)_i;
#define ANY(of) ((of)[(size_t)rand_r(&seed) % COUNT(of)])
    const int queries = ANY(lengths);
    const int keys = ANY(lengths);
    const int depth = ANY(lengths);
    const int value_depth = ANY(lengths);
    const char *k = format("bf16[1,2,%d,%d]%s", keys, depth, ANY(layouts));
    const char *v = format("bf16[1,2,%d,%d]%s", keys, value_depth, ANY(layouts));
    const struct outcome checked =
        command(format("check --impl cpu/amx 'attention bf16[1,2,%d,%d] %s %s causal=%s'", queries,
                       depth, k, v, _i % 2 ? "bottom_right" : "false"));
    ck_assert_msg(checked.status == 0, "%s%s", checked.out, checked.err);
    assert_contains(checked.out, "1 passed");
}

void add_tests(TCase *tests) {
    if (system("grep -qw amx_bf16 /proc/cpuinfo") != 0) {
        puts("skipped: the system lacks AMX for bf16");
        exit(SKIPPED);
    }
    tcase_add_test(tests, it_is_routed_and_multiplies_in_bf16);
    tcase_add_test(tests,
                   a_host_may_set_a_small_signal_stack_until_it_is_used_and_then_gets_f32_products);
#ifdef __x86_64__
    tcase_add_loop_test(tests, a_threads_own_configuration_of_the_registers_is_kept, 0, 4);
#endif
    tcase_add_loop_test(tests, seeded_shapes_and_layouts_pass_the_check, 0, 80);
}
