/* The overlap test against brute force, over seeded random views of one buffer. */
#include "support/support.h"

#include <opdock/sdk/testing.h>

enum { BYTES = 4096, RANK = 3, ROUNDS = 30000 };

struct view {
    opdock_tensor tensor;
    int64_t strides[RANK];
};

static void make_view(struct view *view, opdock_type type, const int64_t *shape, void *buffer,
                      uint64_t *random) {
    for (int axis = 0; axis < RANK; axis++)
        view->strides[axis] = (int64_t)(opdock_random(random) % 25) - 12;
    uint64_t offset = BYTES / 2 + opdock_random(random) % 40 * (uint64_t)opdock_type_size(type);
    view->tensor = (opdock_tensor){buffer, {OPDOCK_DL_CPU, 0}, RANK,  opdock_dtype_of(type),
                                   shape,  view->strides,      offset};
}

/* Marks the view's bytes, or only looks, and says whether it met a mark. */
static bool visit(const opdock_tensor *view, bool *marks, bool mark) {
    const int64_t *shape = view->shape;
    int64_t size = view->dtype.bits / 8;
    bool met = false;
    for (int64_t i = 0; i < shape[0] * shape[1] * shape[2] * size; i++) {
        int64_t element = i / size;
        int64_t at = (int64_t)view->byte_offset + i % size;
        for (int axis = 0; axis < RANK; element /= shape[axis++])
            at += element % shape[axis] * view->strides[axis] * size;
        met |= marks[at];
        marks[at] |= mark;
    }
    return met;
}

START_TEST(a_call_is_refused_exactly_when_bytes_are_shared) {
    static uint64_t buffer[BYTES / 8];
    const opdock_op *op = NULL;
    uint64_t random = 20;
    int refused = 0;
    open_device("", "cpu");
    assert_ok(opdock_op_find(context, _i ? "lt" : "copy", &op));
    for (int round = 0; round < ROUNDS; round++) {
        int64_t shape[RANK];
        for (int axis = 0; axis < RANK; axis++)
            shape[axis] = 1 + (int64_t)(opdock_random(&random) % 4);
        opdock_type type = OPDOCK_U8 + opdock_random(&random) % 3;
        struct view in;
        struct view out;
        make_view(&in, type, shape, buffer, &random);
        make_view(&out, _i ? OPDOCK_BOOL : type, shape, buffer, &random);
        if (!_i && in.tensor.byte_offset == out.tensor.byte_offset)
            continue; /* it might be the in-place form */
        bool marks[BYTES] = {false};
        bool shared = visit(&out.tensor, marks, true) || visit(&in.tensor, marks, false);
        opdock_value args[3] = {opdock_tensor_value(&in.tensor), opdock_int_value(1)};
        args[1 + _i] = opdock_tensor_value(&out.tensor);
        opdock_status status = opdock_call(device, op, args, 2 + (uint32_t)_i, NULL);
        if (shared != (status != OPDOCK_OK))
            ck_abort_msg("round %d: shared %d, status %d", round, shared, status);
        refused += shared;
    }
    ck_assert(refused > ROUNDS / 5 && refused < ROUNDS * 4 / 5);
}

START_TEST(what_cannot_be_proved_in_bounded_work_is_refused) {
    /* No two subsets of these strides have one sum (Conway and Guy), which is hard to show. */
    static const int64_t terms[] = {0,    1,    2,     4,     7,     13,     24,
                                    44,   84,   161,   309,   594,   1164,   2284,
                                    4484, 8807, 17305, 34301, 68008, 134852, 267420};
    const char *shape = "2";
    const char *strides = "267420";
    for (int i = 1; i < COUNT(terms) - 1; i++) {
        shape = format("%s,2", shape);
        strides = format("%s,%d", strides, (int)(267420 - terms[i]));
    }
    opdock_case *parsed = NULL;
    assert_ok(open_config(""));
    assert_fails(
        opdock_case_parse(context, format("copy u8[] out=u8[%s]:%s", shape, strides), &parsed),
        OPDOCK_ERROR_VALUE, "cannot be shown not to overlap itself");
}

START_TEST(large_interleaved_views_are_proved_disjoint) {
    static float first;
    const opdock_op *op = NULL;
    open_device("", "cpu");
    assert_ok(opdock_op_find(context, "copy", &op));
    const int64_t shape[] = {100000, 50000};
    const int64_t steps[][2] = {{100000, 2}, {100000, 1}}; /* even and odd columns; two halves */
    for (int i = 0; i < COUNT(steps); i++) {
        opdock_tensor a = {&first, {OPDOCK_DL_CPU, 0}, 2, opdock_dtype_of(OPDOCK_F32),
                           shape,  steps[i],           0};
        opdock_tensor b = a;
        b.byte_offset = sizeof first * (i ? 50000 : 1);
        opdock_value args[] = {opdock_tensor_value(&a), opdock_tensor_value(&b)};
        assert_ok(
            opdock_query(device, op, args, 2, NULL, &(opdock_plan){.size = sizeof(opdock_plan)}));
    }
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_call_is_refused_exactly_when_bytes_are_shared, 0, 2);
    tcase_add_test(tests, what_cannot_be_proved_in_bounded_work_is_refused);
    tcase_add_test(tests, large_interleaved_views_are_proved_disjoint);
}
