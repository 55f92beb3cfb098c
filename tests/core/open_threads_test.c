/* Threads open, call and close at once. This is for ThreadSanitizer above all. */
#include "support/support.h"

#include <pthread.h>

enum { THREADS = 16, ROUNDS = 8, CALLS = 20, LENGTH = 8 };

/* Loads plugins, opens devices, finds an op, and calls it under a scope. */
static opdock_status use(opdock_context *own, int turn) {
    const float a[LENGTH] = {0, 1, 2, 3, 4, 5, 6, 7};
    bool less[LENGTH];
    const int64_t shape[] = {1 + turn % LENGTH};
    const opdock_tensor in = {
        (void *)a, {OPDOCK_DL_CPU, 0}, 1, opdock_dtype_of(OPDOCK_F32), shape, NULL, 0};
    const opdock_tensor out = {less, in.device, 1, opdock_dtype_of(OPDOCK_BOOL), shape, NULL, 0};
    const opdock_value args[] = {opdock_tensor_value(&in), opdock_float_value(0.5),
                                 opdock_tensor_value(&out)};
    opdock_device *cpu = NULL;
    opdock_device *toy = NULL;
    const opdock_op *op = NULL;
    opdock_scope *scope = NULL;
    char *json = NULL;
    opdock_status status = opdock_device_open(own, "cpu", &cpu);
    if (status == OPDOCK_OK)
        status = opdock_op_find(own, "lt", &op);
    if (status == OPDOCK_OK)
        status = opdock_scope_create(own, "cpu.threads=1", NULL, &scope);
    for (int call = 0; call < CALLS && status == OPDOCK_OK; call++) {
        status = opdock_call(cpu, op, args, 3,
                             &(opdock_options){sizeof(opdock_options), .scope = scope});
        if (status == OPDOCK_OK && (!less[0] || (*shape > 1 && less[1])))
            status = OPDOCK_ERROR_MISMATCH;
    }
    if (status == OPDOCK_OK)
        status = opdock_device_open(own, turn % 2 ? "toy:1" : "toy:0", &toy);
    if (status == OPDOCK_OK && turn % 8 == 0)
        status = opdock_counts(own, &json);
    opdock_text_free(json);
    opdock_scope_destroy(scope);
    return status;
}

struct worker {
    pthread_t thread;
    int index;
    char problem[256];
};

static void *work(void *argument) {
    struct worker *worker = argument;
    opdock_status status = OPDOCK_OK;
    for (int round = 0; round < ROUNDS && status == OPDOCK_OK; round++) {
        opdock_context *own = NULL;
        status = use(context, worker->index + round);
        if (status == OPDOCK_OK)
            status = opdock_open("site.yaml", &own);
        if (status == OPDOCK_OK)
            status = use(own, worker->index + round);
        opdock_close(own);
    }
    if (status != OPDOCK_OK)
        snprintf(worker->problem, sizeof worker->problem, "%d: %s", status, opdock_last_error());
    return NULL;
}

START_TEST(threads_share_a_context_and_open_their_own) {
    struct worker workers[THREADS] = {0};
    add_fake("toy", "devices: toy");
    assert_ok(open_config("record: cases.txt"));
    for (int i = 0; i < THREADS; i++) {
        workers[i].index = i;
        ck_assert_int_eq(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < THREADS; i++)
        ck_assert_str_eq(workers[i].problem, "");
    ck_assert_str_eq(counted("routes|0|calls"), format("%d", THREADS * ROUNDS * CALLS));
    for (char *rest = read_file("cases.txt", NULL); *rest;) {
        int end = 0;
        const char *line = strsep(&rest, "\n");
        ck_assert(sscanf(line, "cpu %*d: lt f32[%*d]%*[^=]=bool[%*d]%n", &end) == 0 && end > 0);
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, threads_share_a_context_and_open_their_own);
}
