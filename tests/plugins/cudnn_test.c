/* cudnn/fused on a GPU. The op's own cases have too few queries to reach it. */
#include "support/support.h"

#include <dlfcn.h>

static const char *const cases[] = {
    "bf16[1,2,520,64] bf16[1,1,600,64] bf16[1,1,600,64] causal=bottom_right",
    "bf16[1,2,531,64] bf16[1,1,531,64] bf16[1,1,531,64] causal=true",
    "bf16[1,1,600,128] bf16[1,1,131,128] bf16[1,1,131,128] causal=true",
    "f16[2,2,513,40]@0,2,1,3 f16[2,2,77,40]@0,2,1,3 f16[2,2,77,24] out=f16[2,2,513,24]@0,2,1,3"};

START_TEST(its_results_are_right) {
    const struct outcome outcome =
        command(format("check --device %s --impl cudnn 'attention %s'", device_name, cases[_i]));
    ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
    assert_contains(outcome.out, "1 passed, 0 declined");
}

/* cuDNN alone gives infinity for the first, and NaN in earlier rows for the second. */
START_TEST(large_and_hidden_values_do_not_spoil_a_row) {
    enum { LENGTH = 512, FEATURES = 64, LARGE = 0x7f00, BF16_NAN = 0x7fc0 };
    open_device("", device_name);
    const opdock_case *made =
        make_case("attention bf16[1,1,512,64] bf16[1,1,512,64] bf16[1,1,512,64] causal=true");
    set_all(made, OPDOCK_ATTENTION_Q, 0);
    set_all(made, OPDOCK_ATTENTION_V, LARGE);
    uint16_t *values = download(made, OPDOCK_ATTENTION_V);
    values[LENGTH * FEATURES - 1] = BF16_NAN;
    upload(made, OPDOCK_ATTENTION_V, values);
    assert_ok(call_case(made, scope_of(NULL, "cudnn/fused")));
    const uint16_t *got = download(made, OPDOCK_ATTENTION_OUT);
    for (int i = 0; i < LENGTH * FEATURES - 1; i++)
        if (got[i] != LARGE)
            ck_abort_msg("element %d is %#x", i, got[i]);
    ck_assert_int_gt(got[LENGTH * FEATURES - 1] & 0x7fff, 0x7f80);
}

void add_tests(TCase *tests) {
    if (!dlopen("libcudnn.so.9", RTLD_LAZY))
        exit(SKIPPED);
    ADD_TABLE(tests, its_results_are_right, cases);
    tcase_add_test(tests, large_and_hidden_values_do_not_spoil_a_row);
}
