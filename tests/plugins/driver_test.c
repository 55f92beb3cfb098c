/* A driver's memory, streams, events and graphs, on any device. */
#include "support/support.h"

/* A long chain on one stream ends in a number that a short call on another must see. */
START_TEST(a_stream_that_follows_an_event_sees_the_work_before_it) {
    enum { CHAIN = 200, ONE = 0x3f800000 };
    void *streams[2] = {NULL, NULL};
    void *event = NULL;
    open_device("", device_name);
    opdock_case *step = make_case("lerp f32[2^18] f32[2^18] 0.01 out=start");
    opdock_case *look = make_case("copy f32[2^18]");
    opdock_tensor chained = step->tensors[OPDOCK_LERP_START];
    look->args[OPDOCK_COPY_SRC].as.tensor = &chained;
    set_all(step, OPDOCK_LERP_START, 0);
    set_all(step, OPDOCK_LERP_END, ONE);
    assert_ok(call_case(look, NULL)); /* so that nothing waits for a compiler later */
    assert_ok(opdock_synchronize(device, NULL));
    for (int i = 0; i < 2; i++)
        assert_ok(opdock_stream_create(device, &streams[i]));

    opdock_options options = {.size = sizeof options, .stream = streams[0]};
    for (int i = 0; i < CHAIN; i++)
        assert_ok(opdock_call(device, step->op, step->args, step->count, &options));
    assert_ok(opdock_event_record(device, streams[0], &event));
    assert_ok(opdock_event_follow(device, event, streams[1]));
    assert_ok(opdock_event_destroy(device, event));
    options.stream = streams[1];
    assert_ok(opdock_call(device, look->op, look->args, look->count, &options));
    assert_ok(opdock_event_record(device, streams[1], &event));
    assert_ok(opdock_event_wait(device, event));
    assert_ok(opdock_event_destroy(device, event));

    const float *seen = download(look, OPDOCK_COPY_OUT);
    ck_assert_float_eq_tol(seen[0], 0.86602F, 1e-4F); /* 1 - 0.99^200 */
    ck_assert(memcmp(seen, seen + 1, look->bytes[OPDOCK_COPY_OUT] - sizeof *seen) == 0);
    for (int i = 0; i < 2; i++)
        assert_ok(opdock_stream_destroy(device, streams[i]));
}

START_TEST(a_graph_repeats_its_calls_at_each_launch) {
    enum { ONE = 0x3f800000 };
    void *graph = NULL;
    opdock_options options = {.size = sizeof options};
    open_device("", device_name);
    opdock_case *halve = make_case("lerp f32[64] f32[64] 0.5 out=start");
    set_all(halve, OPDOCK_LERP_START, ONE);
    set_all(halve, OPDOCK_LERP_END, 0);
    assert_ok(opdock_stream_create(device, &options.stream));
    if (strcmp(device_name, "cuda") == 0) {
        assert_ok(opdock_capture_begin(device, options.stream));
        assert_ok(opdock_call(device, halve->op, halve->args, halve->count, &options));
        assert_ok(opdock_capture_end(device, options.stream, &graph));
        for (int i = 0; i < 3; i++)
            assert_ok(opdock_graph_launch(device, graph, options.stream));
        assert_ok(opdock_graph_destroy(device, graph));
        assert_ok(opdock_synchronize(device, options.stream));
        ck_assert_float_eq(*(const float *)download(halve, OPDOCK_LERP_START), 0.125F);
    } else {
        assert_fails(opdock_capture_begin(device, options.stream), OPDOCK_ERROR_UNSUPPORTED,
                     "has no graphs");
    }
    assert_ok(opdock_stream_destroy(device, options.stream));
}

START_TEST(the_device_is_listed_and_describes_its_memory) {
    opdock_device *all[64] = {NULL};
    uint32_t count = 0;
    int found = 0;
    open_device("", device_name);
    assert_ok(opdock_devices(context, NULL, 0, &count));
    assert_ok(opdock_devices(context, all, count, &count));
    for (uint32_t i = 0; i < count; i++) {
        ck_assert_str_eq(opdock_device_describe(all[i])->name,
                         listed(format("devices|%u|name", i)));
        found += all[i] == device;
    }
    ck_assert_int_eq(found, 1);

    opdock_memory_info memory = {0};
    assert_ok(opdock_memory_describe(device, &memory));
    ck_assert(memory.free > 1 << 26 && memory.free <= memory.total);
    ck_assert(memory.largest > 1 << 26 && memory.largest <= memory.total);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_graph_repeats_its_calls_at_each_launch);
    tcase_add_test(tests, the_device_is_listed_and_describes_its_memory);
    tcase_add_test(tests, a_stream_that_follows_an_event_sees_the_work_before_it);
}
