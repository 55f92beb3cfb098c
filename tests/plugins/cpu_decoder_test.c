/* The rest of a decoder on the cpu: threads and streaming stores change no bit. */
#include "cpu_support.h"

static const char *const calls[] = {
    "add_rmsnorm bf16[5,31,128]:8192,128,1 bf16[5,31,128] f32[128]",
    "rmsnorm f32[37,1024] f32[1024]",
    "layernorm f16[155,96] f16[96] f16[96]",
    "softmax f32[37,5008]",
    "softmax bf16[3,70,700] 1",
    "rope bf16[37,4,128] i32[37] f32[64]",
    "rope f32[37,4,64] i32[37] f32[32] interleaved=true",
    "sample bf16[37,3000] f32[37] temperature=f32[37] top_k=i32[37] top_p=f32[37]",
    "topk bf16[1,300000] k=2048 sorted=false",
    "linear bf16[40,256] bf16[6,300,256] activation=silu gated=true ids=i32[40,3]",
    "moe bf16[1,512] f32[1,4] i32[1,4] bf16[6,600,512] bf16[6,512,300]",
    "moe f32[700,64] f32[700,2] i32[700,2] f32[2,260,64] f32[2,64,130]"};

static uint32_t last_output(const opdock_case *made) {
    uint32_t last = made->count - 1;
    while (opdock_op_describe(made->op)->params[last]->role != OPDOCK_OUTPUT)
        last--;
    return last - (strcmp(opdock_op_describe(made->op)->name, "add_rmsnorm") == 0);
}

START_TEST(the_bits_are_the_same_at_any_thread_count) {
    static const char *const others[] = {"cpu.threads=2,cpu.thread_bytes=1,cpu.stream_bytes=0",
                                         "cpu.threads=11,cpu.thread_bytes=1"};
    open_device("", "cpu");
    const opdock_case *made = make_case(calls[_i]);
    const uint32_t out = last_output(made);
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(made, "cpu.threads=1", impl)); impl++) {
        if (strncmp(explained(calls[_i], scope, "chosen"), "cpu/", 4) != 0)
            continue;
        assert_ok(call_case(made, scope));
        const void *alone = download(made, out);
        for (int i = 0; i < COUNT(others); i++) {
            set_all(made, out, 0);
            assert_ok(call_case(made, impl_scope(made, others[i], impl)));
            ck_assert_msg(memcmp(download(made, out), alone, made->bytes[out]) == 0,
                          "%s differs with %s", explained(calls[_i], scope, "chosen"), others[i]);
        }
    }
}

START_TEST(the_listed_cases_pass_on_several_threads_with_streaming_stores) {
    assert_checked("--impl cpu --flag cpu.threads=3 --flag cpu.thread_bytes=1 "
                   "--flag cpu.stream_bytes=0 add_rmsnorm layernorm softmax rope rope_put moe");
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, the_bits_are_the_same_at_any_thread_count, calls);
    tcase_add_test(tests, the_listed_cases_pass_on_several_threads_with_streaming_stores);
}
