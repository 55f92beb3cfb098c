/* What a call checks, and what a host may lend to it. */
#include "fakes/toy.h"
#include "support/support.h"

#include <stdalign.h>

static opdock_case *subject;

static void start_lerp(void) {
    open_device("", "cpu");
    subject = make_case("lerp f32[4,6] f32[4,6] 0.5");
}

/* The call fails with the subject's tensor so replaced, and leaves the output as it was. */
static void assert_refused(uint32_t arg, opdock_tensor tensor, opdock_status status,
                           const char *words) {
    opdock_value args[4];
    memcpy(args, subject->args, sizeof args);
    args[arg] = opdock_tensor_value(&tensor);
    assert_fails(opdock_call(device, subject->op, args, 4, NULL), status, words);
    const unsigned char *out = subject->tensors[OPDOCK_LERP_OUT].data;
    for (size_t i = 0; i < subject->bytes[OPDOCK_LERP_OUT]; i++)
        ck_assert_uint_eq(out[i], POISON);
}

#define REFUSES(arg, field, value, status, words)                                                  \
    do {                                                                                           \
        opdock_tensor changed = subject->tensors[OPDOCK_LERP_##arg];                               \
        changed.field = value;                                                                     \
        assert_refused(OPDOCK_LERP_##arg, changed, OPDOCK_ERROR_##status, words);                  \
    } while (0)
#define PAIR(a, b) ((const int64_t[]){a, b})

START_TEST(a_malformed_tensor_is_refused) {
    start_lerp();
    REFUSES(END, data, NULL, VALUE, "lerp: end has NULL data");
    REFUSES(END, shape, NULL, VALUE, "end has a NULL shape");
    REFUSES(END, ndim, 65, VALUE, "end has rank 65");
    REFUSES(END, ndim, -1, VALUE, "end has rank -1");
    REFUSES(END, shape, PAIR(4, -6), VALUE, "length -6 on axis 1");
    REFUSES(END, shape, PAIR(INT64_MAX, 6), VALUE, "too large");
    REFUSES(END, strides, PAIR(INT64_MIN, 1), VALUE, "too large");
    REFUSES(END, byte_offset, 2, VALUE, "not aligned to its f32");
    REFUSES(END, dtype.lanes, 4, TYPE, "unknown dtype");
    REFUSES(END, dtype.bits, 0, TYPE, "unknown dtype");
    REFUSES(END, dtype.code, 200, TYPE, "unknown dtype (code 200");
}

START_TEST(a_wrong_shape_dtype_or_device_is_refused) {
    start_lerp();
    REFUSES(END, shape, PAIR(4, 5), VALUE, "lerp: f32[4,6] and f32[4,5] do not broadcast");
    REFUSES(OUT, shape, PAIR(4, 1), VALUE, "out must be f32[4,6], not f32[4,1]");
    REFUSES(OUT, dtype.bits, 16, TYPE, "out must be f32[4,6], not f16[4,6]");
    REFUSES(START, dtype.code, OPDOCK_DL_INT, TYPE, "start must be f16, bf16, f32 or f64, not i32");
    REFUSES(END, device.type, OPDOCK_DL_CUDA, VALUE, "end is on another device");
    REFUSES(OUT, device.id, 1, VALUE, "out is on another device");
}

START_TEST(an_overlapping_output_is_refused) {
    start_lerp();
    REFUSES(OUT, strides, PAIR(0, 1), VALUE, "out overlaps itself");
    REFUSES(OUT, strides, PAIR(5, 1), VALUE, "out overlaps itself");
    opdock_tensor view = subject->tensors[OPDOCK_LERP_OUT];
    view.strides = PAIR(1, 4);
    assert_refused(OPDOCK_LERP_START, view, OPDOCK_ERROR_VALUE,
                   "overlaps start, and is not exactly");
    view.strides = PAIR(0, 1);
    assert_refused(OPDOCK_LERP_WEIGHT, view, OPDOCK_ERROR_VALUE, "out overlaps weight");
}

START_TEST(wrong_arguments_are_refused) {
    start_lerp();
    const opdock_op *op = subject->op;
    opdock_value args[5] = {[4] = opdock_int_value(1)};
    memcpy(args, subject->args, 4 * sizeof *args);
    assert_fails(opdock_call(device, op, args, 3, NULL), OPDOCK_ERROR_TYPE, "out is missing");
    assert_fails(opdock_call(device, op, args, 5, NULL), OPDOCK_ERROR_TYPE, "takes 4 arguments");
    assert_fails(opdock_call(NULL, op, args, 4, NULL), OPDOCK_ERROR_VALUE, "device is NULL");
    assert_fails(opdock_call(device, NULL, args, 4, NULL), OPDOCK_ERROR_VALUE, "op is NULL");
    assert_fails(opdock_call(device, op, NULL, 4, NULL), OPDOCK_ERROR_VALUE, "args is NULL");
    assert_fails(opdock_call(device, op, args, 4, &(opdock_options){0}), OPDOCK_ERROR_VALUE,
                 "size");
    args[0] = opdock_float_value(1);
    assert_fails(opdock_call(device, op, args, 4, NULL), OPDOCK_ERROR_TYPE,
                 "start must be a tensor, not a float");
    args[0].tag = 99;
    assert_fails(opdock_call(device, op, args, 4, NULL), OPDOCK_ERROR_TYPE, "unknown tag 99");
    args[0] = opdock_tagged(OPDOCK_TAG_TENSOR, 0);
    assert_fails(opdock_call(device, op, args, 4, NULL), OPDOCK_ERROR_VALUE, "start is NULL");
}

START_TEST(the_typed_wrappers_take_row_major_tensors_and_interleaved_views) {
    opdock_ops ops;
    open_device("", "cpu");
    assert_ok(opdock_ops_find(opdock_get_api(OPDOCK_ABI), context, &ops));
    float numbers[] = {1, 0, 2, 0, 3, 0};
    bool less[3];
    opdock_tensor even = {numbers,    {OPDOCK_DL_CPU, 0}, 1, opdock_dtype_of(OPDOCK_F32),
                          PAIR(3, 0), PAIR(2, 0),         0};
    opdock_tensor odd = even;
    odd.byte_offset = sizeof(float);
    opdock_tensor out = {less, even.device, 1, opdock_dtype_of(OPDOCK_BOOL), even.shape, NULL, 0};
    assert_ok(opdock_copy(&ops, device, &even, &odd, NULL));
    assert_ok(opdock_le(&ops, device, opdock_int_value(2), opdock_tensor_value(&odd), &out, NULL));
    ck_assert_mem_eq(numbers, ((float[]){1, 1, 2, 2, 3, 3}), sizeof numbers);
    ck_assert_mem_eq(less, ((bool[]){false, true, true}), sizeof less);
}

static const int64_t *probe(const char *arguments, opdock_options options) {
    opdock_case *made = make_case(format("toy.probe %s", arguments));
    assert_ok(opdock_call(device, made->op, made->args, made->count, &options));
    return download(made, TOY_SEEN);
}

#define OPTIONS(...) ((opdock_options){.size = sizeof(opdock_options), __VA_ARGS__})

static void start_toy(void) {
    add_toy("");
    open_device("", "toy:1");
}

START_TEST(a_call_gets_the_hosts_stream_and_its_devices_state) {
    int stream = 0;
    start_toy();
    const int64_t *seen = probe("f32[4]", OPTIONS(.stream = &stream));
    ck_assert_int_eq(seen[SEEN_STREAM], (intptr_t)&stream);
    ck_assert_int_eq(seen[SEEN_DEVICE], 1);
    ck_assert_int_eq(seen[SEEN_CURRENT], 1);
    release_cases();
    assert_ok(opdock_device_open(context, "cpu", &device));
    ck_assert_int_eq(probe("f32[4]", OPTIONS())[SEEN_CURRENT], -1);
}

static alignas(256) char pool[1024];
static int64_t outstanding, lent;

static void *lend(void *user, size_t bytes, void *stream) {
    ck_assert(user == pool && stream == &lent);
    if (bytes > sizeof pool)
        return NULL;
    outstanding += (int64_t)bytes;
    lent++;
    return pool;
}

static void take_back(void *user, void *memory, size_t bytes, void *stream) {
    ck_assert(user == pool && memory == pool && stream == &lent);
    outstanding -= (int64_t)bytes;
}

START_TEST(scratch_comes_from_the_workspace_then_the_allocator_then_the_device) {
    const opdock_allocator allocator = {sizeof allocator, pool, lend, take_back};
    opdock_options options = OPTIONS(.stream = &lent, .allocator = &allocator);
    start_toy();
    ck_assert_int_eq(probe("f32[4] scratch=0", options)[SEEN_SCRATCH], 0);
    ck_assert_int_ne(probe("f32[4] scratch=100", OPTIONS())[SEEN_SCRATCH], 0);
    ck_assert_int_eq(probe("f32[4] scratch=100", options)[SEEN_SCRATCH], (intptr_t)pool);
    opdock_case *large = make_case("toy.probe f32[4] scratch=2000");
    assert_fails(opdock_call(device, large->op, large->args, large->count, &options),
                 OPDOCK_ERROR_MEMORY, "refused 2000 bytes");
    options.workspace = pool + 256;
    options.workspace_bytes = 100;
    ck_assert_int_eq(probe("f32[4] scratch=100", options)[SEEN_SCRATCH], (intptr_t)(pool + 256));
    assert_fails(opdock_call(device, large->op, large->args, large->count, &options),
                 OPDOCK_ERROR_VALUE, "needs a workspace of 2000 bytes");
    ck_assert(lent == 1 && outstanding == 0);
}

START_TEST(an_older_hosts_options_end_where_their_size_says) {
    start_toy();
    opdock_options options = {.size = offsetof(opdock_options, scope),
                              .scope = scope_of("toy.level=9", NULL)};
    ck_assert_int_eq(probe("f32[4]", options)[SEEN_LEVEL], 1);
}

START_TEST(a_query_needs_neither_outputs_nor_data) {
    const opdock_op *op = NULL;
    start_toy();
    assert_ok(opdock_op_find(context, "toy.probe", &op));
    opdock_tensor x = {.ndim = 2, .dtype = opdock_dtype_of(OPDOCK_F16), .shape = PAIR(20, 30)};
    opdock_value args[] = {opdock_tensor_value(&x), opdock_int_value(4096), {0}};
    opdock_plan plan = {.size = sizeof plan};
    assert_ok(opdock_query(device, op, args, 2, NULL, &plan));
    ck_assert_str_eq(plan.impl, "toy/second");
    ck_assert(plan.scratch_bytes == 4096 && plan.output_count == 2);
    ck_assert(plan.outputs[0].type == OPDOCK_I64 && plan.outputs[0].shape[0] == SEEN_COUNT);
    ck_assert_int_eq(plan.outputs[1].ndim, 0);
    args[2] = opdock_tagged(OPDOCK_TAG_ENUM, 2);
    assert_fails(opdock_query(device, op, args, 3, NULL, &plan), OPDOCK_ERROR_VALUE, "no choice 2");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_malformed_tensor_is_refused);
    tcase_add_test(tests, a_wrong_shape_dtype_or_device_is_refused);
    tcase_add_test(tests, an_overlapping_output_is_refused);
    tcase_add_test(tests, wrong_arguments_are_refused);
    tcase_add_test(tests, the_typed_wrappers_take_row_major_tensors_and_interleaved_views);
    tcase_add_test(tests, a_call_gets_the_hosts_stream_and_its_devices_state);
    tcase_add_test(tests, scratch_comes_from_the_workspace_then_the_allocator_then_the_device);
    tcase_add_test(tests, an_older_hosts_options_end_where_their_size_says);
    tcase_add_test(tests, a_query_needs_neither_outputs_nor_data);
}
