/* Communicators through the C API, with ranks as threads. */
#include "support/support.h"

#include <pthread.h>

enum { RANKS = 3 };

static struct rank {
    int32_t index;
    opdock_device *device;
    opdock_comm *comm;
    opdock_status status;
    float got[4][2];
} ranks[RANKS];
static opdock_ops ops;
static pthread_barrier_t barrier;

static opdock_status all_gather(void *user, const void *mine, size_t bytes, void *all) {
    static const void *offers[RANKS];
    offers[((struct rank *)user)->index] = mine;
    pthread_barrier_wait(&barrier);
    for (size_t i = 0; i < RANKS; i++)
        memcpy((char *)all + i * bytes, offers[i], bytes);
    pthread_barrier_wait(&barrier);
    return OPDOCK_OK;
}

/* On stacks of 64 KiB, unless a sanitizer swells the frames or the system allows none so small. */
static void on_each_rank(void *(*work)(void *rank), opdock_status wanted) {
    pthread_t threads[RANKS];
    pthread_attr_t small;
    pthread_attr_init(&small);
#ifndef OPDOCK_SANITIZED
    pthread_attr_setstacksize(&small, 64 << 10);
#endif
    for (int i = 0; i < RANKS; i++)
        ck_assert_int_eq(pthread_create(&threads[i], &small, work, &ranks[i]), 0);
    pthread_attr_destroy(&small);
    for (int i = 0; i < RANKS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < RANKS; i++)
        ck_assert_int_eq(ranks[i].status, wanted);
}

static void *create(void *user) {
    struct rank *rank = user;
    const opdock_comm_options options = {.size = sizeof options,
                                         .rank = rank->index,
                                         .ranks = RANKS,
                                         .all_gather = all_gather,
                                         .user = rank};
    rank->status = opdock_comm_create(rank->device, &options, &rank->comm);
    return NULL;
}

/* The last rank may be of another context. */
static void connect_ranks(opdock_device *last) {
    pthread_barrier_init(&barrier, NULL, RANKS);
    for (int i = 0; i < RANKS; i++)
        ranks[i] = (struct rank){.index = i, .device = i == RANKS - 1 ? last : device};
    assert_ok(opdock_ops_find(opdock_get_api(OPDOCK_ABI), context, &ops));
    on_each_rank(create, OPDOCK_OK);
    pthread_barrier_destroy(&barrier);
}

static void disconnect(void) {
    for (int i = 0; i < RANKS; i++)
        opdock_comm_destroy(ranks[i].comm);
}

static opdock_tensor pair(float *data) {
    static const int64_t two = 2;
    return (opdock_tensor){data, {OPDOCK_DL_CPU, 0}, 1, opdock_dtype_of(OPDOCK_F32), &two, NULL, 0};
}

static void *call_all_three(void *user) {
    struct rank *rank = user;
    const opdock_tensor x = pair((float[]){(float)rank->index, -(float)rank->index});
    const opdock_tensor residual = pair((float[]){1, -1});
    const opdock_tensor weight = pair((float[]){2, 3});
    const opdock_tensor outs[] = {pair(rank->got[0]), pair(rank->got[1]), pair(rank->got[2]),
                                  pair(rank->got[3])};
    rank->status = opdock_qk_norm(&ops, device, rank->comm, &residual, &x, &weight, &weight, 3,
                                  &outs[3], &outs[0], NULL);
    if (rank->status == OPDOCK_OK)
        rank->status = opdock_all_reduce(&ops, device, rank->comm, &x, &outs[0], NULL);
    if (rank->status == OPDOCK_OK)
        rank->status = opdock_all_reduce_rmsnorm(&ops, device, rank->comm, &x, &residual, &weight,
                                                 0, &outs[1], &outs[2], NULL);
    return NULL;
}

static void assert_all_three_are_right(void) {
    static const float right[4][2] = {{3, -3}, {2, -3}, {4, -4}, {1, -1.5F}};
    on_each_rank(call_all_three, OPDOCK_OK);
    for (int i = 0; i < RANKS; i++)
        ck_assert_mem_eq(ranks[i].got, right, sizeof right);
}

static const char *relays_reason(const struct rank *rank) {
    const opdock_tensor x = pair(NULL);
    const opdock_value args[] = {opdock_comm_value(rank->comm), opdock_tensor_value(&x)};
    char *json = NULL;
    assert_ok(opdock_explain(device, ops.all_reduce, args, 2, NULL, &json));
    return json_path(keep(json), "candidates|relay/selfish|reason");
}

START_TEST(the_typed_wrappers_run_each_op) {
    open_device("", "cpu");
    connect_ranks(device);
    assert_all_three_are_right();
    disconnect();
}

START_TEST(a_transport_that_fails_on_one_rank_at_any_step_is_dropped_on_all) {
    add_fake("relay", "provides: cpu");
    open_device(format("config: 1\nflags: {relay.quits: %d}", _i), "cpu");
    connect_ranks(device);
    for (int i = 0; i < RANKS; i++)
        assert_contains(relays_reason(&ranks[i]), "rank 2: relay/cable 1.0.0: the cable is loose");
    assert_all_three_are_right();
    disconnect();
}

START_TEST(a_transport_that_one_rank_lacks_is_dropped_on_all) {
    opdock_context *bare = NULL;
    opdock_device *last = NULL;
    assert_ok(opdock_open(NULL, &bare));
    assert_ok(opdock_device_open(bare, "cpu", &last));
    add_fake("relay", "provides: cpu");
    open_device("", "cpu");
    connect_ranks(last);
    ck_assert_str_eq(relays_reason(ranks), "rank 2 lacks relay/cable 1.0.0");
    disconnect();
    opdock_close(bare);
}

static void *wait_or_abort(void *user) {
    struct rank *rank = user;
    if (rank->index == 0)
        opdock_comm_abort(ranks[1].comm);
    return call_all_three(rank);
}

START_TEST(an_abort_from_another_thread_sticks_on_every_rank) {
    open_device("", "cpu");
    connect_ranks(device);
    on_each_rank(wait_or_abort, OPDOCK_ERROR_COMM);
    for (int i = 0; i < RANKS; i++)
        assert_fails(opdock_comm_check(ranks[i].comm), OPDOCK_ERROR_COMM, "rank 1 aborted");
    disconnect();
}

START_TEST(a_refused_call_fails_every_rank) {
    static const char *const reasons[] = {"out is NULL", "cpu/mpi", "op is NULL"};
    const opdock_tensor x = pair((float[]){1, 2});
    open_device("", "cpu");
    connect_ranks(device);
    const opdock_options options = {.size = sizeof options, .scope = scope_of(NULL, "cpu/mpi")};
    const opdock_value args[] = {opdock_comm_value(ranks[2].comm),
                                 opdock_tensor_value(&x),
                                 {.tag = OPDOCK_TAG_TENSOR, .as.tensor = _i ? &x : NULL}};
    assert_fails(opdock_call(device, _i == 2 ? NULL : ops.all_reduce, args, 3, &options),
                 _i == 1 ? OPDOCK_ERROR_UNSUPPORTED : OPDOCK_ERROR_VALUE, reasons[_i]);
    on_each_rank(call_all_three, OPDOCK_ERROR_COMM);
    for (int i = 0; i < RANKS; i++)
        assert_fails(opdock_comm_check(ranks[i].comm), OPDOCK_ERROR_COMM, "rank 2 aborted");
    assert_fails(opdock_comm_check(ranks[2].comm), OPDOCK_ERROR_COMM, reasons[_i]);
    disconnect();
}

static void *call_through_the_host(void *user) {
    struct rank *rank = user;
    void *memory = NULL;
    float rows[4][2] = {{(float)rank->index, 1}, {1, 1}, {2, 3}};
    opdock_tensor tensors[3];
    opdock_allocate(device, sizeof rows, &memory);
    opdock_transfer(device, OPDOCK_TO_DEVICE, memory, 0, rows, sizeof rows, NULL);
    for (size_t i = 0; i < 3; i++) {
        tensors[i] = pair(memory);
        tensors[i].device = opdock_device_describe(device)->place;
        tensors[i].byte_offset = i * sizeof *rows;
    }
    rank->status = opdock_all_reduce_rmsnorm(&ops, device, rank->comm, &tensors[0], &tensors[1],
                                             &tensors[2], 0, &tensors[0], &tensors[1], NULL);
    opdock_transfer(device, OPDOCK_TO_HOST, memory, 0, rank->got, sizeof rows, NULL);
    opdock_release(device, memory);
    return NULL;
}

START_TEST(a_collective_falls_back_to_the_host) {
    static const float right[2][2] = {{2, 3}, {4, 4}};
    add_toy("");
    open_device("config: 1\nfallback: host", "toy");
    connect_ranks(device);
    on_each_rank(call_through_the_host, OPDOCK_OK);
    for (int i = 0; i < RANKS; i++)
        ck_assert_mem_eq(ranks[i].got, right, sizeof right);
    disconnect();
}

START_TEST(a_number_of_ranks_serves_a_plan_and_no_call) {
    open_device("", "cpu");
    assert_contains(explained("all_reduce f32[8] comm=8", NULL, "chosen"), "cpu/");
    assert_contains(explained("all_reduce f32[8] comm=9", NULL, "candidates|cpu/portable|reason"),
                    "up to 8");
    assert_fails(call_case(make_case("all_reduce f32[8] comm=1"), NULL), OPDOCK_ERROR_TYPE,
                 "comm cannot be an integer");
    const opdock_case *made = make_case("all_reduce f32[8]");
    assert_fails(call_case(made, NULL), OPDOCK_ERROR_TYPE, "comm is missing");
    made->args[OPDOCK_ALL_REDUCE_COMM] = opdock_comm_value(NULL);
    assert_fails(call_case(made, NULL), OPDOCK_ERROR_VALUE, "comm is NULL");
}

START_TEST(bad_options_are_refused) {
    opdock_comm *comm = NULL;
    opdock_comm_options options = {.ranks = 1, .rank = 1, .all_gather = all_gather};
    open_device("", "cpu");
    assert_fails(opdock_comm_create(device, &options, &comm), OPDOCK_ERROR_VALUE, "their size");
    options.size = sizeof options;
    assert_fails(opdock_comm_create(device, &options, &comm), OPDOCK_ERROR_VALUE, "no rank 1 of 1");
    ck_assert_ptr_null(comm);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_typed_wrappers_run_each_op);
    tcase_add_loop_test(tests, a_transport_that_fails_on_one_rank_at_any_step_is_dropped_on_all, 0,
                        4);
    tcase_add_test(tests, a_transport_that_one_rank_lacks_is_dropped_on_all);
    tcase_add_test(tests, an_abort_from_another_thread_sticks_on_every_rank);
    tcase_add_loop_test(tests, a_refused_call_fails_every_rank, 0, 3);
    tcase_add_test(tests, a_collective_falls_back_to_the_host);
    tcase_add_test(tests, a_number_of_ranks_serves_a_plan_and_no_call);
    tcase_add_test(tests, bad_options_are_refused);
}
