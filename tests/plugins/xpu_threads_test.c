/* Threads that hold opposite scopes at once. The preset "threads" runs it under ThreadSanitizer. */
#include "fakes/spy.h"
#include "support/support.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

enum { THREADS = 8, ROUNDS = 100, LENGTH = 4096, ONE = 0x3c00 };

static __typeof__(spy_last_source) *last_source;
static pthread_barrier_t together;

struct worker {
    pthread_t thread;
    const opdock_case *compare, *select;
    opdock_options options;
    const char *settings; /* as its own kernel's source has them */
    const char *environment;
    uint8_t truth;
    int failed_calls, strange_kernels, wrong_results, changed_environments;
};

static char *whole_environment(void) {
    char *text = NULL;
    size_t length = 0;
    FILE *file = open_memstream(&text, &length);
    for (char **variable = environ; *variable; variable++)
        fprintf(file, "%s\n", *variable);
    fclose(file);
    return text;
}

static bool call(const struct worker *worker, const opdock_case *made) {
    return opdock_call(device, made->op, made->args, made->count, &worker->options) == OPDOCK_OK;
}

static void *work(void *argument) {
    struct worker *worker = argument;
    uint8_t truths[LENGTH];
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&together);
        worker->failed_calls += !call(worker, worker->compare);
        char *source = last_source();
        char *environment = whole_environment();
        worker->strange_kernels += !strstr(source, worker->settings);
        worker->changed_environments += strcmp(environment, worker->environment) != 0;
        free(source);
        free(environment);
        worker->failed_calls += round % 10 == 0 && !call(worker, worker->select);
        worker->failed_calls +=
            opdock_transfer(device, OPDOCK_TO_HOST, worker->compare->tensors[2].data, 0, truths,
                            LENGTH, worker->options.stream) != OPDOCK_OK;
        worker->wrong_results +=
            truths[0] != worker->truth || memcmp(truths, truths + 1, LENGTH - 1) != 0;
    }
    return NULL;
}

/* Two threads share each kernel and want opposite results of it. Half use the default queue. */
START_TEST(each_thread_gets_the_kernel_of_its_own_scope) {
    struct worker workers[THREADS] = {0};
    add_fake("xpu", "devices: xpu\nflags: {cache_bytes: 0}");
    open_device("", device_name);
    void *found = dlsym(dlopen(fake_library("xpu"), RTLD_NOW), "spy_last_source");
    memcpy(&last_source, &found, sizeof found);
    const char *environment = keep(whole_environment());
    pthread_barrier_init(&together, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        struct worker *worker = &workers[i];
        const int fused = i & 1;
        const int fast = i >> 1 & 1;
        worker->truth = i >> 2 & 1;
        worker->compare = make_case(format("lt f16[%d] %d", LENGTH, 2 * worker->truth));
        worker->select = make_case("topk f32[5000] k=3");
        worker->settings = format("#define FUSED %d\n#define FAST %d\n", fused, fast);
        worker->environment = environment;
        worker->options = (opdock_options){
            .size = sizeof worker->options,
            .scope = scope_of(format("xpu.compare_fusion=%d,xpu.fp16_fast=%d", fused, fast), NULL)};
        set_all(worker->compare, 0, ONE);
        if (fused != worker->truth)
            assert_ok(opdock_stream_create(device, &worker->options.stream));
    }
    for (struct worker *worker = workers; worker < workers + THREADS; worker++)
        ck_assert_int_eq(pthread_create(&worker->thread, NULL, work, worker), 0);
    for (struct worker *worker = workers; worker < workers + THREADS; worker++)
        pthread_join(worker->thread, NULL);
    for (struct worker *worker = workers; worker < workers + THREADS; worker++) {
        ck_assert_int_eq(worker->failed_calls, 0);
        ck_assert_int_eq(worker->strange_kernels, 0);
        ck_assert_int_eq(worker->wrong_results, 0);
        ck_assert_int_eq(worker->changed_environments, 0);
        assert_ok(opdock_stream_destroy(device, worker->options.stream));
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, each_thread_gets_the_kernel_of_its_own_scope);
}
