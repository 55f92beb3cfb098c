/* The cuda plugin where the driver may load only PTX, as on a GPU that is newer than the build.
 * Each command is a new process, since the driver reads the variable once. */
#include "support/support.h"

#define ATTENTION "'attention bf16[4,16,512,64] bf16[4,16,512,64] bf16[4,16,512,64]'"

static struct outcome from_ptx(const char *arguments) {
    setenv("CUDA_FORCE_PTX_JIT", "1", 1);
    setenv("CUDA_CACHE_MAXSIZE", "4294967296", 0);
    return command(format("%s --device %s", arguments, device_name));
}

START_TEST(hopper_is_passed_over) {
    const struct outcome outcome = from_ptx("explain --json " ATTENTION);
    ck_assert_str_eq(json_path(outcome.out, "candidates|cuda/hopper|verdict"), "unavailable");
}

#ifdef HAS_PTX
START_TEST(every_listed_case_passes) {
    const struct outcome outcome = from_ptx("check --json");
    ck_assert_msg(outcome.status == 0, "%s%s", json_path(outcome.out, "failures|0|rerun"),
                  outcome.err);
    ck_assert_int_gt(strtol(json_path(outcome.out, "passed"), NULL, 10), 5000);
}
#else
START_TEST(a_build_without_ptx_says_so) {
    const struct outcome outcome = from_ptx("explain " ATTENTION);
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(outcome.out, "this build has no code");
}
#endif

void add_tests(TCase *tests) {
    tcase_add_test(tests, hopper_is_passed_over);
#ifdef HAS_PTX
    tcase_add_test(tests, every_listed_case_passes);
#else
    tcase_add_test(tests, a_build_without_ptx_says_so);
#endif
}
