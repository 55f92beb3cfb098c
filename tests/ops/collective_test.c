/* The collectives on ranks that the command starts. contract_test.c checks every case on two. */
#include "support/support.h"

static const char *const cases[] = {
    "'all_reduce bf16[4099]' 'all_reduce i16[19,23]@1,0' 'all_reduce f32[70001] out=x'",
    "'all_reduce_rmsnorm f16[9,1024] f16[9,1024] f32[1024] 1e-6'",
    "'qk_norm f64[70,33] f64[70,8] f64[33] f64[8] 0'"};

/* With small pieces, rounds and grids, so that each loops. */
START_TEST(every_implementation_is_right_on_any_number_of_ranks) {
    const char *flags = strcmp(device_name, "cpu") == 0
                            ? "cpu.piece_bytes=9000"
                            : "cuda.collective_blocks=2,cuda.round_bytes=2048";
    for (int i = 0; i < COUNT(cases); i++) {
        const struct outcome outcome = command(
            format("check --device %s --ranks %d --flag %s %s", device_name, _i, flags, cases[i]));
        ck_assert_msg(outcome.status == 0, "%.1500s%.500s", outcome.out, outcome.err);
    }
}

START_TEST(check_catches_a_sum_that_forgets_a_rank) {
    add_fake("relay", "provides: cpu");
    const struct outcome outcome =
        command("check --device cpu --ranks 3 --json all_reduce 'bf16[64]'");
    ck_assert_str_eq(json_path(outcome.out, "failed"), "1");
    assert_contains(json_path(outcome.out, "failures|0|problem"), "out of rank 0: element");
    assert_contains(json_path(outcome.out, "failures|0|rerun"), "--ranks 3");
}

static const char *const norms[] = {"all_reduce_rmsnorm f32[2,64] f32[2,64] f32[64] 1e-6",
                                    "qk_norm f32[2,64] f32[2,8] f32[64] f32[8] 1e-6"};

START_TEST(a_norm_that_is_off_by_a_thousandth_is_caught) {
    open_device("", "cpu");
    const opdock_case *right = make_case(norms[_i]);
    const opdock_case *tested = make_case(norms[_i]);
    assert_ok(opdock_reference(right->op, right->args, right->count));
    assert_ok(opdock_reference(right->op, tested->args, right->count));
    for (uint32_t output = right->count - 2; output < right->count; output++) {
        float *elements = tested->tensors[output].data;
        float *first = elements + (elements[0] == 0);
        const float kept = *first;
        assert_ok(opdock_verify(right->op, right->args, tested->args, right->count));
        *first *= 1.001F;
        assert_fails(opdock_verify(right->op, right->args, tested->args, right->count),
                     OPDOCK_ERROR_MISMATCH, "of rank 0");
        *first = kept;
    }
}

START_TEST(bench_and_explain_start_the_ranks) {
    struct outcome outcome = command(
        format("bench --device %s --ranks 3 --quick --json all_reduce 'f32[100]'", device_name));
    ck_assert_str_eq(json_path(outcome.out, "results|0|ranks"), "3");
    ck_assert_str_eq(json_path(outcome.out, "results|0|bytes"), "6000");
    ck_assert(strtod(json_path(outcome.out, "results|0|seconds"), NULL) > 0);
    outcome = command(format("explain --device %s --ranks 9 all_reduce 'f32[100]'", device_name));
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(outcome.err, "up to 8 ranks");
    assert_contains(command("run all_reduce x.npy -o y.npy").err, "needs ranks");
    ck_assert_int_eq(command("check --ranks 0").status, 2);
    ck_assert_int_eq(command("check --timeout soon").status, 2);
    ck_assert_int_eq(command("list --ranks 2").status, 2);
}

/* A rank that prepares its graph late may wait for the GPU, where the others would wait for it. */
START_TEST(bench_times_many_ranks_on_one_device) {
    const struct outcome outcome =
        command(format("bench --device %s:0 --ranks 8 --quick --timeout 5 'all_reduce bf16[128]' "
                       "'all_reduce bf16[2^15]' 'qk_norm f32[2,64] f32[2,8] f32[64] f32[8] 0'",
                       device_name));
    ck_assert_msg(outcome.status == 0, "%s", outcome.err);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_implementation_is_right_on_any_number_of_ranks, 1, 9);
    tcase_add_test(tests, check_catches_a_sum_that_forgets_a_rank);
    ADD_TABLE(tests, a_norm_that_is_off_by_a_thousandth_is_caught, norms);
    tcase_add_test(tests, bench_and_explain_start_the_ranks);
    tcase_add_test(tests, bench_times_many_ranks_on_one_device);
}
