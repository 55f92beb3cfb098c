/* The cuda device beside a host that uses CUDA itself. */
#include "support/support.h"

#include <cuda_runtime_api.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#define assert_cuda(call) ck_assert_int_eq(call, cudaSuccess)

enum { ELEMENTS = 1 << 22, STEPS = 50 };

static void assert_all(const opdock_case *made, uint32_t arg, float right) {
    const float *got = download(made, arg);
    for (int i = 0; i < ELEMENTS; i++)
        if (got[i] != right)
            ck_abort_msg("element %d is %g, not %g", i, (double)got[i], (double)right);
}

/* Each step doubles the buffer, and reads first what the step before wrote last: any overlap of
 * two kernels shows. */
static void queue_doublings(const opdock_case *made, const opdock_options *options) {
    opdock_tensor reversed = made->tensors[OPDOCK_LERP_OUT];
    reversed.strides = (int64_t[]){-1};
    reversed.byte_offset = sizeof(float) * (ELEMENTS - 1);
    const opdock_op *copy = NULL;
    assert_ok(opdock_op_find(context, "copy", &copy));
    const opdock_value back[] = {opdock_tensor_value(&reversed), made->args[OPDOCK_LERP_END]};
    for (int step = 0; step < STEPS; step++) {
        assert_ok(opdock_call(device, made->op, made->args, made->count, options));
        assert_ok(opdock_call(device, copy, back, 2, options));
    }
}

static cudaGraphExec_t end_capture(cudaStream_t stream) {
    cudaGraph_t graph = NULL;
    cudaGraphExec_t runnable = NULL;
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphInstantiate(&runnable, graph, 0));
    assert_cuda(cudaGraphDestroy(graph));
    return runnable;
}

static const char *const overlaps[] = {"cuda.overlap_launch=on",
                                       "cuda.overlap_launch=off,cuda.block_warps=3"};

START_TEST(calls_keep_their_order_on_the_hosts_stream_and_in_its_graph) {
    cudaStream_t stream = NULL;
    open_device("", "cuda");
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    opdock_options options = {
        .size = sizeof options, .stream = stream, .scope = scope_of(overlaps[_i], NULL)};
    opdock_case *made = make_case("lerp f32[] f32[2^22] 2");
    set_all(made, OPDOCK_LERP_START, 0);
    set_all(made, OPDOCK_LERP_END, 0x3f800000);
    queue_doublings(made, &options);
    assert_cuda(cudaStreamSynchronize(stream));
    assert_all(made, OPDOCK_LERP_END, 0x1p50F);

    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    queue_doublings(made, &options);
    cudaGraphExec_t runnable = end_capture(stream);
    assert_all(made, OPDOCK_LERP_END, 0x1p50F);
    set_all(made, OPDOCK_LERP_END, 0x40400000);
    assert_cuda(cudaGraphLaunch(runnable, stream));
    assert_cuda(cudaGraphLaunch(runnable, stream));
    assert_cuda(cudaStreamSynchronize(stream));
    assert_all(made, OPDOCK_LERP_END, 0x3p100F);
    assert_cuda(cudaGraphExecDestroy(runnable));
    assert_cuda(cudaStreamDestroy(stream));
}

START_TEST(scratch_from_the_pool_works_in_a_graph_too) {
    add_fake("detour", "provides: cuda");
    open_device("", "cuda");
    opdock_options options = {.size = sizeof options, .scope = scope_of(NULL, "detour")};
    assert_ok(opdock_stream_create(device, &options.stream));
    opdock_case *made = make_case("copy f32[2^22]");
    set_all(made, OPDOCK_COPY_SRC, 0x3f800000);
    assert_ok(opdock_call(device, made->op, made->args, made->count, &options));
    assert_ok(opdock_synchronize(device, options.stream));
    assert_all(made, OPDOCK_COPY_OUT, 1);

    assert_cuda(cudaStreamBeginCapture(options.stream, cudaStreamCaptureModeGlobal));
    assert_ok(opdock_call(device, made->op, made->args, made->count, &options));
    cudaGraphExec_t runnable = end_capture(options.stream);
    set_all(made, OPDOCK_COPY_SRC, 0x40000000);
    assert_cuda(cudaGraphLaunch(runnable, options.stream));
    assert_ok(opdock_synchronize(device, options.stream));
    assert_all(made, OPDOCK_COPY_OUT, 2);
    assert_cuda(cudaGraphExecDestroy(runnable));
    assert_ok(opdock_stream_destroy(device, options.stream));
}

static void *call_once(void *made) {
    return call_case(made, NULL) == OPDOCK_OK ? made : NULL;
}

START_TEST(a_thread_that_never_used_cuda_may_call) {
    pthread_t thread;
    void *result = NULL;
    open_device("", "cuda");
    opdock_case *made = make_case("copy f32[2^22]");
    set_all(made, OPDOCK_COPY_SRC, 0x3f800000);
    ck_assert(pthread_create(&thread, NULL, call_once, made) == 0 &&
              pthread_join(thread, &result) == 0);
    ck_assert_ptr_nonnull(result);
    assert_all(made, OPDOCK_COPY_OUT, 1);
}

START_TEST(a_forked_child_is_told_that_cuda_cannot_work) {
    open_device("", "cuda");
    opdock_case *made = make_case("copy f32[8]");
    pid_t child = fork();
    if (child == 0)
        _exit(call_case(made, NULL) != OPDOCK_ERROR_DEVICE ||
              !strstr(opdock_last_error(), "forked child"));
    int status = -1;
    ck_assert(waitpid(child, &status, 0) == child && status == 0);
}

START_TEST(an_error_leaves_the_device_usable) {
    void *memory = NULL;
    open_device("", "cuda");
    opdock_case *made = make_case("copy f32[8]");
    assert_fails(opdock_allocate(device, (size_t)1 << 50, &memory), OPDOCK_ERROR_MEMORY,
                 "cannot allocate");
    made->tensors[0].device.type = OPDOCK_DL_CPU;
    assert_fails(call_case(made, NULL), OPDOCK_ERROR_VALUE, "src is on another device");
    made->tensors[0].device.type = OPDOCK_DL_CUDA;
    assert_ok(call_case(made, NULL));
    ck_assert_mem_eq(download(made, 0), download(made, 1), made->bytes[0]);
}

static const struct {
    const char *flag, *spelled;
} tunings[] = {{"team_warps=1", "topk f32[5,20000] k=300"},
               {"team_warps=3", "topk bf16[5,20000] k=300"},
               {"team_warps=7", "argpartition f32[5,9001] kth=300"},
               {"team_warps=32", "sort f64[5,700]"},
               {"group_vectors=32", "topk f32[5,20000] k=900"},
               {"descent_bytes=0", "topk f64[1000003]+1 k=20"},
               {"sort_waves=128", "argsort f32[1000003]"},
               {"lane_elements=0", "topk f32[70,100] k=9"},
               {"lane_elements=0", "moe_route f32[70,96] k=9 groups=4 top_groups=2 bias=f32[96]"},
               {"tile_read=exchanged", "copy u8[3,272,528]@0,2,1"},
               {"tile_read=exchanged", "copy f16[3,272,528]@0,2,1"},
               {"tile_read=exchanged", "copy f64[16,2064]@1,0"},
               {"tile_read=straight", "copy u8[2064,16]@1,0"},
               {"tile_read=straight", "copy f32[3,272,528]@0,2,1"},
               {"box_bytes=1024", "copy f16[7,259,531]@0,2,1+1"},
               {"box_bytes=49152", "lerp f32[2591,2531]@1,0 f32[2591,2531] f32[2531]"}};

START_TEST(results_are_right_whatever_the_flags) {
    for (int seed = 0; seed < 3; seed++) {
        const struct outcome outcome =
            command(format("check --device cuda --seed %d --flag cuda.%s '%s'", seed,
                           tunings[_i].flag, tunings[_i].spelled));
        ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
    }
}

static const char *const crowded[] = {
    "'attention f16[1,2,150,256] f16[1,2,333,256] f16[1,2,333,256] mask=bool[150,333]'",
    "'attention bf16[2,9,70,200] bf16[2,3,90,200] bf16[2,3,90,136]@0,1,3,2 mask=f64[70,90]'",
    "'lerp f16[4096,2048]@1,0 f16[4096,2048]@1,0 f16[4096,2048]@1,0'",
    "'topk f32[3,90000] k=3000' 'argsort f32[3,5000]' 'moe_route f32[9,3100] k=4'"};

/* As compute capabilities 8.6, 8.9 and 12.0 have: see fakes/gpu.c. */
START_TEST(results_are_right_in_100_kib_of_shared_memory) {
    add_fake("cuda", "devices: cuda");
    setenv("GPU", "0 100", 1);
    const struct outcome outcome = command(format("check --device cuda %s", crowded[_i]));
    ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
}

static const char *const drawn[] = {"--impl cuda/tiled 'copy f16[512,512]@1,0'",
                                    "--impl cuda/boxed 'copy f16[513,511]@1,0'"};

START_TEST(explain_states_a_layout_plan_and_draws_it) {
    const struct outcome outcome =
        command(format("explain --device cuda --svg plan.svg %s", drawn[_i]));
    ck_assert_msg(outcome.status == 0, "%s", outcome.err);
    assert_contains(outcome.out, "conflict degrees");
    size_t length = 0;
    assert_contains(read_file("plan.svg", &length), "</svg>");
}

cudaError_t run_tally(uint64_t *words);

START_TEST(the_ptx_headers_reductions_and_arrival_counter_count) {
    uint64_t words[4];
    assert_cuda(run_tally(words));
    ck_assert_mem_eq(words, ((uint64_t[]){1000, 2000, 3000, 500500}), sizeof words);
}

START_TEST(rope_is_right_with_several_rounds_of_heads) {
    const struct outcome outcome =
        command(format("check --device %s --flag cuda.rope_heads=6 rope rope_put", device_name));
    ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, rope_is_right_with_several_rounds_of_heads);
    tcase_add_test(tests, the_ptx_headers_reductions_and_arrival_counter_count);
    ADD_TABLE(tests, results_are_right_whatever_the_flags, tunings);
    ADD_TABLE(tests, results_are_right_in_100_kib_of_shared_memory, crowded);
    ADD_TABLE(tests, explain_states_a_layout_plan_and_draws_it, drawn);
    ADD_TABLE(tests, calls_keep_their_order_on_the_hosts_stream_and_in_its_graph, overlaps);
    tcase_add_test(tests, scratch_from_the_pool_works_in_a_graph_too);
    tcase_add_test(tests, a_thread_that_never_used_cuda_may_call);
    tcase_add_test(tests, a_forked_child_is_told_that_cuda_cannot_work);
    tcase_add_test(tests, an_error_leaves_the_device_usable);
}
