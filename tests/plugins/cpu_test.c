/* The cpu device's kernels, at any count of threads. */
#include "support/support.h"

#include <math.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE "lerp bf16[517,301] bf16[517,301]+1 f32[301]"

static void *result_of(const opdock_case *made, const opdock_options *options) {
    set_all(made, OPDOCK_LERP_OUT, 0);
    assert_ok(opdock_call(device, made->op, made->args, made->count, options));
    return download(made, OPDOCK_LERP_OUT);
}

static void *result_with(const opdock_case *made, const char *flags) {
    return result_of(
        made, &(opdock_options){.size = sizeof(opdock_options), .scope = scope_of(flags, NULL)});
}

START_TEST(the_bits_are_the_same_at_any_thread_count) {
    open_device("flags: {cpu.thread_bytes: 1000}", "cpu");
    opdock_case *made = make_case(LARGE);
    const void *alone = result_with(made, "cpu.threads=1");
    for (int threads = 2; threads < 9; threads++)
        ck_assert(memcmp(result_with(made, format("cpu.threads=%d", threads)), alone,
                         made->bytes[OPDOCK_LERP_OUT]) == 0);
}

static void run_backwards(void *user, int64_t count, opdock_task *task, void *argument) {
    *(int64_t *)user += count;
    while (count--)
        task(argument, count);
}

START_TEST(the_hosts_pool_runs_large_calls_within_the_flag) {
    int64_t tasks = 0;
    opdock_parallel pool = {sizeof pool, 5, &tasks, run_backwards};
    opdock_options options = {.size = sizeof options, .parallel = &pool};
    open_device("flags: {cpu.thread_bytes: 1000}", "cpu");
    opdock_case *made = make_case(LARGE);
    ck_assert(memcmp(result_of(made, &options), result_with(made, "cpu.threads=1"),
                     made->bytes[OPDOCK_LERP_OUT]) == 0);
    ck_assert_int_eq(tasks, 5);
    options.scope = scope_of("cpu.threads=2", NULL);
    result_of(made, &options);
    ck_assert_int_eq(tasks, 5 + 2);
    result_of(make_case("lerp f32[8] f32[8] 0.5"), &options);
    ck_assert_int_eq(tasks, 5 + 2);
}

START_TEST(a_forked_child_gets_the_same_result) {
    open_device("flags: {cpu.threads: 2}", "cpu");
    opdock_case *made = make_case(LARGE);
    const void *parents = result_of(made, NULL);
    set_all(made, OPDOCK_LERP_OUT, 0);
    pid_t child = fork();
    if (child == 0) {
        signal(SIGALRM, SIG_DFL);
        alarm(60);
        _exit(call_case(made, NULL) != OPDOCK_OK ||
              memcmp(made->tensors[OPDOCK_LERP_OUT].data, parents, made->bytes[OPDOCK_LERP_OUT]) !=
                  0);
    }
    int status = -1;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

START_TEST(the_widest_instruction_set_is_routed) {
    const char *widest = "cpu/portable";
#ifdef __x86_64__
    widest = __builtin_cpu_supports("avx512bw") ? "cpu/avx512"
             : __builtin_cpu_supports("avx2")   ? "cpu/avx2"
                                                : widest;
#endif
    open_device("", "cpu");
    ck_assert_str_eq(explained("lt f16[2^20] 1", NULL, "chosen"), widest);
    if (strcmp(widest, "cpu/portable") != 0) /* and so a profile from a narrower one is set aside */
        assert_contains(opdock_device_describe(device)->model, format(" (%s", widest + 4));
}

START_TEST(every_listed_case_passes_with_threads_and_streaming_stores) {
    ck_assert_int_eq(command("check --device cpu --flag cpu.threads=2 --flag cpu.thread_bytes=1 "
                             "--flag cpu.stream_bytes=0 le lerp copy")
                         .status,
                     0);
}

/* Rows that the tasks share, and rows that they divide. */
static const char *const shared_calls[] = {
    "partition f32[2,300007] kth=1000",
    "argpartition f64[300007] kth=150000",
    "argpartition bf16[9,5000] kth=-9",
    "sort f32[70001] descending=true",
    "argsort i64[70001]",
    "argsort f32[3]",
    "topk f32[70001] k=300",
    "topk i8[7000] k=3000",
    "moe_route f32[37,64] k=5",
    "attention bf16[1,3,300,8] bf16[1,3,90,8] bf16[1,3,90,8] causal=true",
    "attention f32[2,4,1,8] f32[2,2,3000,8] f32[2,2,3000,8]"};

START_TEST(a_shared_call_is_right_and_gives_the_same_bits_at_any_thread_count) {
    open_device("flags: {cpu.thread_bytes: 1}", "cpu");
    const opdock_case *made = make_case(shared_calls[_i]);
    const uint32_t out = made->count - 1;
    assert_ok(call_case(made, scope_of("cpu.threads=1", NULL)));
    const void *alone = download(made, out);
    for (int threads = 2; threads < 8; threads++) {
        set_all(made, out, 0);
        assert_ok(call_case(made, scope_of(format("cpu.threads=%d", threads), NULL)));
        ck_assert(memcmp(download(made, out), alone, made->bytes[out]) == 0);
    }
    for (int seed = 0; seed < 4; seed++)
        ck_assert_int_eq(command(format("check --device cpu --seed %d --flag cpu.threads=3 --flag "
                                        "cpu.thread_bytes=1 '%s'",
                                        seed, shared_calls[_i]))
                             .status,
                         0);
}

static const struct {
    int experts;
    const char *how;
} routers[] = {{8, "k=2"},
               {61, "k=7 renormalize=false"},
               {256, "k=8 scoring=sigmoid bias=f32[256] groups=8 top_groups=4 scale=2.5"},
               {30, "k=4 groups=10 top_groups=3"}};

START_TEST(a_token_is_routed_to_the_same_bits_alone_and_among_many) {
    enum { TOKENS = 37 };
    open_device("", "cpu");
    const opdock_case *all =
        make_case(format("moe_route f32[%d,%d] %s", TOKENS, routers[_i].experts, routers[_i].how));
    const opdock_case *one =
        make_case(format("moe_route f32[1,%d] %s", routers[_i].experts, routers[_i].how));
    char *logits = download(all, OPDOCK_MOE_ROUTE_LOGITS);
    if (all->bytes[OPDOCK_MOE_ROUTE_BIAS])
        upload(one, OPDOCK_MOE_ROUTE_BIAS, download(all, OPDOCK_MOE_ROUTE_BIAS));
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(all, NULL, impl)); impl++) {
        assert_ok(call_case(all, scope));
        const int32_t *ids = download(all, OPDOCK_MOE_ROUTE_IDS);
        const float *weights = download(all, OPDOCK_MOE_ROUTE_WEIGHTS);
        const size_t k = one->bytes[OPDOCK_MOE_ROUTE_IDS] / sizeof *ids;
        for (size_t token = 0; token < TOKENS; token++, ids += k, weights += k) {
            upload(one, OPDOCK_MOE_ROUTE_LOGITS,
                   logits + token * one->bytes[OPDOCK_MOE_ROUTE_LOGITS]);
            assert_ok(call_case(one, scope));
            ck_assert_mem_eq(download(one, OPDOCK_MOE_ROUTE_IDS), ids, k * sizeof *ids);
            const float *alone = download(one, OPDOCK_MOE_ROUTE_WEIGHTS);
            for (size_t i = 0; i < k; i++)
                ck_assert(alone[i] == weights[i] || (isnan(alone[i]) && isnan(weights[i])));
        }
    }
}

static const char *const in_parts[] = {"ge f16[300001] -1",
                                       "lt bf16[300001] nan",
                                       "eq f16[300001] 0",
                                       "lt f16[70,1088] f16[70,1088]:-1088,-1",
                                       "lt bf16[9,4100] bf16[9,1]",
                                       "lerp bf16[70,1088] bf16[70,1] bf16[70,1]",
                                       "lerp f16[520,1100] f16[520,1100] f32[520,1]",
                                       "le i32[520,1] i32[520,1100]",
                                       "copy u16[70,1] out=u16[70,1088]",
                                       "lt f16[70,1088] f16[1088]",
                                       "ge bf16[70,1088] bf16[1088]",
                                       "le bf16[520,1100] bf16[1100]",
                                       "ne f16[1100] f16[520,1100]",
                                       "gt f16[70,1088] f16[1088]",
                                       "lt f16[300001]+1 0.5 out=bool[300001]+3",
                                       "lt f32[515,1027] f32[1027]",
                                       "lt f16[37,1088] f32[1088]",
                                       "lerp f32[5,40001] f32[40001] f32[5,1] out=start",
                                       "lerp bf16[3,70,128] bf16[70,128] 0.7",
                                       "copy f64[600,133]:-140,1 out=f64[600,133]+1"};

START_TEST(a_range_may_be_read_in_any_number_of_parts) {
    for (int streams = 2; streams <= 16; streams += 3)
        ck_assert_int_eq(command(format("check --device cpu --flag cpu.stream_bytes=0 --flag "
                                        "cpu.read_streams=%d '%s'",
                                        streams, in_parts[_i]))
                             .status,
                         0);
}

START_TEST(too_much_memory_is_an_error) {
    void *memory = NULL;
    open_device("", "cpu");
    assert_fails(opdock_allocate(device, (size_t)1 << 60, &memory), OPDOCK_ERROR_MEMORY,
                 "cannot allocate");
    ck_assert_ptr_null(memory);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_token_is_routed_to_the_same_bits_alone_and_among_many, routers);
    ADD_TABLE(tests, a_range_may_be_read_in_any_number_of_parts, in_parts);
    ADD_TABLE(tests, a_shared_call_is_right_and_gives_the_same_bits_at_any_thread_count,
              shared_calls);
    tcase_add_test(tests, the_bits_are_the_same_at_any_thread_count);
    tcase_add_test(tests, the_hosts_pool_runs_large_calls_within_the_flag);
    tcase_add_test(tests, a_forked_child_gets_the_same_result);
    tcase_add_test(tests, the_widest_instruction_set_is_routed);
    tcase_add_test(tests, every_listed_case_passes_with_threads_and_streaming_stores);
    tcase_add_test(tests, too_much_memory_is_an_error);
}
