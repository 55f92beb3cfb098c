/* Views at the contract's limits, and seeded random ones. */
#include "support/support.h"

#include <opdock/sdk/testing.h>

static opdock_tensor bytes_view(void *data, opdock_type type, const int64_t *shape,
                                const int64_t *strides) {
    return (opdock_tensor){
        data, opdock_device_describe(device)->place, 2, opdock_dtype_of(type), shape, strides, 0};
}

static const int64_t row_lengths[] = {65536, 65539};

/* Needs 4 GiB on the device. */
START_TEST(more_than_2_to_the_32_elements) {
    const int64_t shape[] = {65537, row_lengths[_i]};
    const size_t width = (size_t)shape[1];
    opdock_ops ops;
    void *memory = NULL;
    open_device("", device_name);
    assert_ok(opdock_ops_find(opdock_get_api(OPDOCK_ABI), context, &ops));
    opdock_case *sides = make_case("copy u8[65537]");
    opdock_case *across = make_case(format("copy u8[%zu]+1", width));
    assert_ok(opdock_allocate(device, (size_t)shape[0] * width, &memory));
    opdock_tensor column = bytes_view(sides->tensors[0].data, OPDOCK_U8, shape, (int64_t[]){1, 0});
    opdock_tensor row = bytes_view(across->tensors[0].data, OPDOCK_U8, shape, (int64_t[]){0, 1});
    opdock_tensor out = bytes_view(memory, OPDOCK_BOOL, shape, NULL);
    assert_ok(opdock_lt(&ops, device, opdock_tensor_value(&column), opdock_tensor_value(&row), &out,
                        NULL));
    /* Then all of it as one row, in place. */
    assert_ok(opdock_eq(&ops, device, opdock_tensor_value(&out), opdock_int_value(0), &out, NULL));

    const uint8_t *a = download(sides, 0);
    const uint8_t *b = download(across, 0);
    uint8_t *got = keep(malloc(width));
    for (size_t i = 0; i < (size_t)shape[0]; i += i < 65500 ? 250 : 1) {
        assert_ok(opdock_transfer(device, OPDOCK_TO_HOST, memory, i * width, got, width, NULL));
        for (size_t j = 0; j < width; j++)
            if (got[j] != (a[i] >= b[j]))
                ck_abort_msg("element [%zu,%zu] is wrong", i, j);
    }

    /* And two rows of it that lie more than 2^32 bytes apart, the far one first. */
    opdock_case *corner = make_case("copy bool[2,64]");
    opdock_tensor far =
        bytes_view(memory, OPDOCK_BOOL, (int64_t[]){2, 64}, (int64_t[]){-65536 * shape[1], 1});
    far.byte_offset = 65536 * width;
    assert_ok(opdock_copy(&ops, device, &far, &corner->tensors[1], NULL));
    got = download(corner, 1);
    for (size_t j = 0; j < 128; j++)
        ck_assert_uint_eq(got[j], a[j < 64 ? 65536 : 0] >= b[j % 64]);

    /* And its first columns, transposed, from the last row up. */
    opdock_case *turned = make_case("copy bool[16,65536]");
    far = bytes_view(memory, OPDOCK_BOOL, (int64_t[]){16, 65536}, (int64_t[]){1, -shape[1]});
    far.byte_offset = 65536 * width;
    assert_ok(opdock_copy(&ops, device, &far, &turned->tensors[1], NULL));
    got = download(turned, 1);
    for (size_t at = 0; at < (size_t)16 * 65536; at++)
        if (got[at] != (a[65536 - at % 65536] >= b[at / 65536]))
            ck_abort_msg("transposed element %zu is wrong", at);
    assert_ok(opdock_release(device, memory));
}

static void assert_checks(const char *spelled, const char *flags) {
    struct outcome outcome =
        command(format("check --device %s %s '%s'", device_name, flags, spelled));
    ck_assert_msg(outcome.status == 0, "%s: %s%s", spelled, outcome.out, outcome.err);
}

START_TEST(rank_64) {
    const char *shape = "2";
    const char *order = "0";
    for (int axis = 1; axis < OPDOCK_MAX_RANK; axis++) {
        shape = format("%s,%d", shape, axis % 7 ? 1 : 2);
        order = format("%d,%s", axis, order);
    }
    assert_checks(format("lerp f32[%s]@%s f16[%s] 0.3", shape, order, shape), "");
}

enum { MAX_RANK = 4 };

/* A sliced, reversed and permuted view; an input may also broadcast. */
static const char *random_view(const char *type, const int *shape, int rank, bool input,
                               uint64_t *random) {
    int lengths[MAX_RANK];
    int strides[MAX_RANK];
    bool tidy = opdock_random(random) % 2;
    int turn = tidy ? 0 : (int)(opdock_random(random) % MAX_RANK);
    int stride = 1;
    for (int i = rank - 1; i >= 0; i--) {
        int axis = (i + turn) % rank;
        uint64_t dice = opdock_random(random);
        lengths[axis] = input && dice % 5 == 0 ? 1 : shape[axis];
        stride *= !tidy && dice / 5 % 4 == 0 ? 2 : 1;
        strides[axis] = !tidy && dice / 20 % 4 == 0 ? -stride : stride;
        stride *= lengths[axis];
    }
    const char *sizes = "";
    const char *steps = "";
    for (int axis = 0; axis < rank; axis++) {
        sizes = format("%s,%d", sizes, lengths[axis]);
        steps = format("%s,%d", steps, strides[axis]);
    }
    return format("%s[%s]:%s+%d", type, sizes + 1, steps + 1, tidy ? 0 : turn);
}

static const char *random_case(uint64_t *random) {
    static const int lengths[] = {1, 2, 3, 5, 16, 23, 24, 32, 65, 528};
    static const char *const relations[] = {"lt", "le", "gt", "ge", "eq", "ne"};
    int shape[MAX_RANK];
    int rank = 1 + (int)(opdock_random(random) % MAX_RANK);
    for (int axis = rank - 1, count = 1; axis >= 0; count *= shape[axis--])
        shape[axis] = lengths[opdock_random(random) % (count < 40 ? 10 : 4)];
    uint64_t dice = opdock_random(random);
    const char *any = opdock_type_name((opdock_type)(dice / 3 % OPDOCK_TYPE_COUNT));
    const char *other =
        dice >> 63 ? any : opdock_type_name((opdock_type)(dice / 99 % OPDOCK_TYPE_COUNT));
    const char *real = opdock_type_name((opdock_type)(OPDOCK_F16 + dice / 3 % 4));
    const char *first = random_view(dice % 3 == 2 ? real : any, shape, rank, dice % 3 == 0, random);
    const char *second = random_view(dice % 3 == 2 ? real : other, shape, rank, dice % 3, random);
    if (dice % 3 == 0)
        return format("copy %s out=%s", first, second);
    const char *out = random_view(dice % 3 == 1 ? "bool" : real, shape, rank, false, random);
    if (dice % 3 == 1)
        return format("%s %s %s out=%s", relations[(dice >> 40) % 6], first, second, out);
    const char *weight = random_view(dice >> 63 ? real : "f32", shape, rank, true, random);
    return format("lerp %s %s %s out=%s", first, second, weight, out);
}

/* All of a buffer must match the reference's, so a stray write shows as well. */
static void assert_like_reference(const opdock_case *made, const char *spelled, const char *flags) {
    uint32_t out = made->count - 1;
    out -= made->args[out].tag != OPDOCK_TAG_TENSOR; /* copy's dtype comes after it */
    opdock_tensor tensors[5];
    opdock_value expected[4];
    opdock_value got[4];
    for (uint32_t i = 0; i <= out; i++) {
        tensors[i] = made->tensors[i];
        tensors[i].data = download(made, i);
        got[i] = expected[i] = opdock_tensor_value(&tensors[i]);
    }
    assert_ok(opdock_reference(made->op, expected, out + 1));
    tensors[4] = tensors[out];
    got[out] = opdock_tensor_value(&tensors[4]);
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(made, flags, impl)); impl++) {
        set_all(made, out, 0x0101010101010101U * POISON);
        assert_ok(call_case(made, scope));
        tensors[4].data = download(made, out);
        ck_assert_msg(opdock_verify(made->op, expected, got, out + 1) == OPDOCK_OK, "%s: %s",
                      spelled, opdock_last_error());
        assert_ok(opdock_reference(made->op, got, out + 1));
        ck_assert_msg(memcmp(tensors[4].data, tensors[out].data, made->bytes[out]) == 0,
                      "%s: a stray write", spelled);
    }
}

START_TEST(random_views_agree_with_the_reference) {
    uint64_t random = 2;
    open_device("", device_name);
    for (int round = 0; round < 900; round++) {
        const char *spelled = random_case(&random);
        if (!is_sampled(spelled))
            continue;
        assert_like_reference(make_case(spelled), spelled,
                              round % 2 ? NULL
                                        : "cpu.threads=3,cpu.thread_bytes=1,cpu.stream_bytes=0,"
                                          "cpu.read_streams=3");
        ck_assert_str_eq(explained(spelled, NULL, "scratch_bytes"), "0");
        release_cases();
    }
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, more_than_2_to_the_32_elements, row_lengths);
    tcase_add_test(tests, rank_64);
    tcase_add_test(tests, random_views_agree_with_the_reference);
}
