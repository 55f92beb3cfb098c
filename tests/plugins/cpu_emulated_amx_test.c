/* The AMX kernels, on an emulation of the instructions. */
#include "cpu_support.h"

static const char *const amx_calls[] = {
    "linear bf16[40,256] bf16[64,256]",
    "linear f32[40,256] pack(u8[64,256] f16[64,2] f16[64,2] bits=4) precision=int8",
    "linear f32[40,256] pack(i8[64,256] f16[64,8]) precision=int8"};
#define EXPERTS "moe bf16[90,64] f32[90,2] i32[90,2] bf16[3,64,64] bf16[3,64,32]"

START_TEST(the_listed_cases_pass_by_emulated_amx) {
    emulate_amx();
    open_device("", "cpu");
    for (int i = 0; i < COUNT(amx_calls); i++)
        assert_contains(explained(amx_calls[i], NULL, "plan"), "by AMX");
    assert_checked("--impl cpu/amx linear moe");
}

/* The emulation aborts if it is used all the same. */
START_TEST(vectors_take_over_where_linux_refuses_amx) {
    emulate_amx();
    setenv("REFUSE_AMX", "1", 1);
    for (int i = 0; i < COUNT(amx_calls); i++)
        assert_checked(format("--impl cpu/amx '%s'", amx_calls[i]));
    assert_checked("--impl cpu/amx '" EXPERTS "'");
    unsetenv("REFUSE_AMX");
}

#define MANY_ROWS "attention bf16[1,2,70,64] bf16[1,2,150,64] bf16[1,2,150,64]"

START_TEST(attention_passes_by_emulated_amx_and_where_linux_refuses_it) {
    emulate_amx();
    assert_checked("--impl cpu/amx attention");
    setenv("REFUSE_AMX", "1", 1);
    assert_checked("--impl cpu/amx '" MANY_ROWS "'");
    assert_checked("--impl cpu/amx 'attention bf16[1,1,9,64] bf16[1,1,99,64] bf16[1,1,99,64]'");
    unsetenv("REFUSE_AMX");
}

void add_tests(TCase *tests) {
    if (system("grep -qw avx512_bf16 /proc/cpuinfo") != 0) {
        puts("skipped: the processor lacks AVX-512 BF16, which the kernels around AMX need");
        exit(SKIPPED);
    }
    tcase_add_test(tests, the_listed_cases_pass_by_emulated_amx);
    tcase_add_test(tests, vectors_take_over_where_linux_refuses_amx);
    tcase_add_test(tests, attention_passes_by_emulated_amx_and_where_linux_refuses_it);
}
