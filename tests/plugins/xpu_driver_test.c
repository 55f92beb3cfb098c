/* The xpu plugin on drivers that differ from this one (see fakes/spy.h), and its disk cache. Each
 * command is a new process. */
#include "support/support.h"

#include <glob.h>
#include <unistd.h>

#define SMALL "'lt i32[100] 7' --impl xpu/packed"
#define LINEAR                                                                                     \
    "'linear f32[9,1024] f32[21,1024] norm_weight=f32[1024] residual=f32[9,21] out=residual'"

static struct outcome with_driver(const char *words, const char *arguments) {
    add_fake("xpu", "devices: xpu\nrules: {match: {op: lt}, flags: {compare_fusion: on}}");
    setenv("SPY", words, 1);
    return command(format("%s --device %s", arguments, device_name));
}

static void assert_passes(const char *words, const char *arguments) {
    const struct outcome outcome = with_driver(words, format("check %s", arguments));
    ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
}

static void assert_compiles(const char *words, const char *arguments) {
    const struct outcome outcome =
        with_driver(format("broken %s", words), format("check %s", arguments));
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(outcome.out, "did not build");
}

/* The driver keeps the cache that it had, so that only ours is cold. */
static const char *use_empty_cache(void) {
    const char *before = getenv("XDG_CACHE_HOME");
    if (before)
        setenv("POCL_CACHE_DIR", format("%s/pocl/kcache", before), 0);
    before = format("%s", before ? before : "");
    setenv("XDG_CACHE_HOME", keep(getcwd(NULL, 0)), 1);
    return before;
}

static void damage_the_cache(void) {
    glob_t found = {0};
    ck_assert_int_eq(glob("opdock/xpu/*.kernel", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        size_t size = 0;
        char *bytes = read_file(found.gl_pathv[i], &size);
        bytes[size - 100] ^= 1;
        write_bytes(found.gl_pathv[i], bytes, size);
    }
    globfree(&found);
}

START_TEST(with_a_warm_cache_a_new_process_compiles_nothing) {
    const char *before = use_empty_cache();
    assert_passes("", SMALL " --flag xpu.cache_bytes=0");
    ck_assert_int_ne(access("opdock/xpu", F_OK), 0);
    assert_compiles("", SMALL);
    assert_passes("", SMALL);
    assert_passes("broken", SMALL);

    assert_compiles("", SMALL " --flag xpu.compare_fusion=off");
    assert_compiles("", SMALL " --flag xpu.cache_bytes=0");
    assert_compiles("updated", SMALL);
    assert_passes("updated", SMALL);
    assert_passes("forgetful", SMALL);
    damage_the_cache();
    assert_compiles("", SMALL);
    assert_passes("", SMALL);
    assert_passes("broken", "'lt i32[4099] -5' --impl xpu/packed");
    setenv("XDG_CACHE_HOME", before, 1);
}

START_TEST(a_failed_build_returns_the_compilers_log) {
    const struct outcome outcome =
        with_driver("broken", "check " SMALL " --flag xpu.cache_bytes=0");
    assert_contains(outcome.out, "lt by xpu/packed: the kernel \"rows\" did not build");
    assert_contains(outcome.out, "the spy broke this");
}

static const struct {
    const char *spelled, *reason;
} refusals[] = {
    {"lt f64[9] 1", "xpu/packed: the device has no f64"},
    {"copy i8[9] dtype=f64", "xpu/strided: the device has no f64"},
    {"topk f64[9] k=1", "xpu/merge: the device has no f64"},
    {"moe_route f32[2,9] k=1 bias=f64[9]", "xpu/local: the device has no f64"},
    {"attention f16[1,1,1,1] f16[1,1,1,1] f16[1,1,1,1] mask=f64[]", "the device has no f64"},
    {"attention f32[1,1,1,1] f32[1,1,1,1] f32[1,1,1,1]", "flushes subnormal f32"},
    {"linear f16[8] pack(f64[4,8])", "xpu/tiled: the device has no f64"},
    {"rmsnorm bf16[9]", "xpu/teams: the device flushes subnormal f32"},
    {"lt i32[9] f32[9]", "these dtypes compare in f64, and the device has no f64"},
    {"lerp f32[9] f32[9] 0.5", "the device flushes subnormal f32 to zero"}};

START_TEST(what_a_device_cannot_compute_is_a_clear_error) {
    const struct outcome outcome =
        with_driver("plain", format("explain '%s'", refusals[_i].spelled));
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(outcome.out, refusals[_i].reason);
}

static const struct {
    const char *driver, *arguments;
} shapes[] = {
    {"plain", "'lt f32[1203] f32[1203]' 'eq f32[1203] bf16[1203]' 'le f32[1203] 0'"},
    {"plain", "'copy f32[72,136]@1,0' 'copy i64[1203] dtype=f16'"},
    {"plain", "'topk u64[3,700] k=70' 'moe_route f32[5,1500] k=3'"},
    {"plain", "'attention f16[1,2,21,24] f16[1,1,300,24] f16[1,1,300,40] causal=bottom_right'"},
    {"plain", "'attention f16[1,2,21,24] f8e5m2[60,1,5,24] f16[60,1,5,40] kv_len=i32[3] "
              "page_table=i32[3,20] q_offsets=i32[4] causal=bottom_right window=40'"},
    {"plain", "--impl xpu 'linear f16[37,128] pack(u8[40,128] f16[40,2] bits=4) "
              "norm_weight=f16[128]' 'quantize f16[5,2048] 4 group=2048'"},
    {"card", "'attention f64[1,1,70,8] f64[1,1,90,8] f64[1,1,90,130] mask=bool[70,90]'"},
    {"halves",
     "--impl xpu/packed --flag xpu.compare_fusion=on,xpu.fp16_fast=on "
     "'lt f16[99999] f16[99999]' 'le f16[99999] f16[99999]' 'eq f16[99999] 0' 'ne f16[99999] 0'"},
    {"card", "'copy u8[272,528]@1,0' 'copy f16[259,531]@1,0+3' 'copy f32[3,7,8,80]@0,3,1,2'"},
    {"card", "'lt f16[40,264]@1,0 f32[40,264]' 'lerp f32[72,136]@1,0 f32[72,136]@1,0 0.3'"}};

START_TEST(results_are_right_on_devices_of_other_shapes) {
    assert_passes(shapes[_i].driver, shapes[_i].arguments);
}

static const struct {
    const char *driver, *arguments;
} limits[] = {
    {"card narrow", "'copy f32[72,136]@1,0' 'moe_route f32[70,200] k=3'"},
    {"card narrow",
     "'topk f32[3,1500] k=70' 'attention f32[1,1,2,8] f32[1,1,900,8] f32[1,1,900,8]'"},
    {"card cramped", "'copy f32[72,136]@1,0' 'lerp f32[999] f32[999] 0.3 out=start'"},
    {"card greedy", "'copy f32[272,136]@1,0' 'sort f32[3,1500]' 'moe_route f32[9,3000] k=3'"},
    {"card cramped", "--impl xpu " LINEAR " 'rmsnorm f32[3,999] out=x'"},
    {"card greedy", "--impl xpu --flag xpu.linear_tokens=8 " LINEAR},
    {"card narrow", "'topk f32[3,3000] k=2000' 'sample f32[24,3000] f32[24] top_k=i32[24]'"},
    {"card greedy", "'attention f32[1,1,70,8] f32[1,1,90,8] f32[1,1,90,8]'"}};

START_TEST(a_kernel_runs_within_its_own_limits) {
    assert_passes(limits[_i].driver, limits[_i].arguments);
}

START_TEST(a_kernel_that_can_never_fit_says_why) {
    const struct outcome outcome = with_driver("plain greedy", "check " SMALL);
    ck_assert_int_eq(outcome.status, 1);
    assert_contains(outcome.out, "bytes of local memory, and the device has 4096");
}

START_TEST(a_device_that_cannot_run_the_kernels_says_why) {
    assert_contains(with_driver("ancient", "explain " SMALL).err, "is older than OpenCL 1.2");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, with_a_warm_cache_a_new_process_compiles_nothing);
    tcase_add_test(tests, a_failed_build_returns_the_compilers_log);
    ADD_TABLE(tests, what_a_device_cannot_compute_is_a_clear_error, refusals);
    ADD_TABLE(tests, results_are_right_on_devices_of_other_shapes, shapes);
    ADD_TABLE(tests, a_kernel_runs_within_its_own_limits, limits);
    tcase_add_test(tests, a_kernel_that_can_never_fit_says_why);
    tcase_add_test(tests, a_device_that_cannot_run_the_kernels_says_why);
}
