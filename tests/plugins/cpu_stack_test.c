/* How much of its caller's stack a call on the cpu takes. */
#include "support/support.h"

#include <pthread.h>

/* What is left of 64 KiB is for the thread's own storage, the host's frames and a signal's. */
enum { BUDGET = 44 << 10, STACK_BYTES = 1 << 20, UNTOUCHED = 0x5c };

/* One for each way through the kernels that has large buffers, or recurses. */
static const char *const calls[] = {
    "lt f32[64] 0.5",
    "lt f16[70,300]:600,2 f64[300]",
    "lerp bf16[90,200]@1,0 f32[90,200] f16[200]",
    "copy u8[700,900]@1,0",
    "copy f32[300,7,90]@2,0,1 dtype=bf16",
    "copy i16[40000]:3 dtype=f64",
    "topk f32[200000] k=50",
    "topk f64[9,5000] k=2000",
    "partition f32[300000] kth=1000",
    "argpartition f64[300000] kth=150000",
    "sort f64[400000]",
    "argsort i64[400000]",
    "argsort f32[500,9]",
    "moe_route f32[300,256] k=8 scoring=sigmoid bias=f32[256] groups=8 top_groups=4",
    "moe_route bf16[300,8] k=2",
    "attention bf16[1,2,100,128] bf16[1,2,300,128] bf16[1,2,300,128] causal=true",
    "attention f64[1,2,100,64] f64[1,2,300,64] f64[1,2,300,64] mask=f32[100,300]",
    "attention f32[1,8,1,128] f32[1,2,3000,128] f32[1,2,3000,128]",
    "linear bf16[2,600] bf16[90,600] f32[90] activation=gelu gated=true norm_weight=f32[600]",
    "linear bf16[40,600] f16[90,600]@1,0 residual=bf16[40,90]@1,0 precision=half",
    "linear f64[5,600] f64[90,600]",
    "linear bf16[40,600] f16[3,90,600] residual=bf16[40,2,90] ids=i32[40,2]",
    "moe bf16[40,600] f32[40,2] i32[40,2] bf16[3,90,600] bf16[3,600,45]",
    "add_rmsnorm f16[9,600]@1,0 f16[9,600] f64[600]",
    "layernorm f16[9,600]@1,0 f64[600]",
    "softmax bf16[9,2000]:4000,2",
    "softmax f32[90,600] 0",
    "rope f64[9,2,600] i32[9] f32[300]",
    ("rope_put f16[9,2,64] f16[9,1,64] f16[9,1,64] i32[9] f32[32] f8e4m3[9,1,64] f64[9,1,64] "
     "i32[9] k_weight=f64[64] v_scale=2"),
    "sample f32[9,100000] f32[9] top_p=0.99",
    "quantize bf16[9,1024]@1,0 4"};

struct probe {
    const opdock_case *made;
    const opdock_scope *scope;
    opdock_status status;
    const char *top;
};

static void *call_on_thread(void *argument) {
    struct probe *probe = argument;
    probe->top = __builtin_frame_address(0);
    probe->status = call_case(probe->made, probe->scope);
    return NULL;
}

static ptrdiff_t stack_taken(struct probe probe) {
    char *stack = memset(aligned_alloc(4096, STACK_BYTES), UNTOUCHED, STACK_BYTES);
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, STACK_BYTES);
    ck_assert_int_eq(pthread_create(&thread, &attributes, call_on_thread, &probe), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);
    assert_ok(probe.status);
    const char *lowest = stack;
    while (*lowest == UNTOUCHED)
        lowest++;
    const ptrdiff_t taken = probe.top - lowest;
    free(stack);
    return taken;
}

START_TEST(a_call_fits_a_small_stack) {
    open_device("", "cpu");
    const opdock_case *made = make_case(calls[_i]);
    for (int threads = 1; threads <= 4; threads += 3) {
        const char *flags = format("cpu.threads=%d,cpu.thread_bytes=4096", threads);
        const opdock_scope *scope = NULL;
        for (int impl = 0; (scope = impl_scope(made, flags, impl)); impl++) {
            const ptrdiff_t taken = stack_taken((struct probe){.made = made, .scope = scope});
            ck_assert_msg(taken <= BUDGET, "%s takes %td bytes by candidate %d", calls[_i], taken,
                          impl);
        }
    }
}

void add_tests(TCase *tests) {
#ifdef OPDOCK_SANITIZED
    puts("skipped: sanitizers enlarge every frame");
    exit(SKIPPED);
#endif
    ADD_TABLE(tests, a_call_fits_a_small_stack, calls);
}
