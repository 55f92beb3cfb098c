/* attention from C: the contract's table, its limits, and whether `opdock check` can fail it. */
#include "support/support.h"

#include <opdock/sdk/number.h>

#include <float.h>
#include <math.h>

enum { Q = OPDOCK_ATTENTION_Q, K, V, MASK, KV_LEN = OPDOCK_ATTENTION_KV_LEN, OUT };

static const char *const types[] = {"f16", "bf16", "f32", "f64"};

static opdock_type type_at(const opdock_case *made, uint32_t arg) {
    return opdock_type_of(made->tensors[arg].dtype);
}

static uint64_t bits_of(const opdock_case *made, uint32_t arg, double value) {
    return opdock_round_number(opdock_float_value(value), type_at(made, arg));
}

/* Sets what lies at `first` and after along an axis of a tensor whose strides are positive. */
static void set_from(const opdock_case *made, uint32_t arg, int axis, int64_t first, double value) {
    const opdock_tensor *tensor = &made->tensors[arg];
    const size_t size = tensor->dtype.bits / 8;
    const uint64_t bits = bits_of(made, arg, value);
    char *bytes = download(made, arg);
    for (int64_t i = 0; (size_t)i < made->bytes[arg] / size; i++)
        if (i / tensor->strides[axis] % tensor->shape[axis] >= first)
            memcpy(bytes + (size_t)i * size, &bits, size);
    upload(made, arg, bytes);
}

/* With v of 3, 6 and then 9 along the keys, and q of 0. */
static opdock_case *make_ramp(const char *type, int heads, int keys, const char *layout,
                              const char *options) {
    opdock_case *made = make_case(format("attention %s[1,%d,2,64] %s[1,1,%d,64] %s[1,1,%d,64]%s %s",
                                         type, heads, type, keys, type, keys, layout, options));
    set_all(made, Q, 0);
    for (int key = 0; key < 3; key++)
        set_from(made, V, 2, key, 3 * (key + 1));
    return made;
}

/* On every implementation, each head's two queries must give exactly these. */
static void assert_gives(const opdock_case *made, double first, double second) {
    const size_t size = made->tensors[OUT].dtype.bits / 8;
    const uint64_t right[] = {bits_of(made, OUT, first), bits_of(made, OUT, second)};
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
        set_all(made, OUT, UINT64_MAX);
        assert_ok(call_case(made, scope));
        const char *got = download(made, OUT);
        for (size_t i = 0; i < made->bytes[OUT] / size; i++)
            if (memcmp(got + i * size, &right[i / 64 % 2], size) != 0)
                ck_abort_msg("element %zu by implementation %d is wrong", i, impl);
    }
}

/* Each dtype, with few rows and with many, in both layouts of v. */
enum { PATHS = 4 * COUNT(types) };

static opdock_case *make_path(int path, int keys, const char *options) {
    return make_ramp(types[path / 4], path & 1 ? 70 : 1, keys, path & 2 ? "@0,1,3,2" : "", options);
}

START_TEST(causal_aligns_to_either_corner) {
    open_device("", device_name);
    assert_gives(make_path(_i, 3, "causal=true"), 3, 4.5);
    assert_gives(make_path(_i, 3, "causal=top_left"), 3, 4.5);
    assert_gives(make_path(_i, 3, "causal=bottom_right"), 4.5, 6);
    assert_gives(make_path(_i, 1, "causal=bottom_right"), 0, 3);
}

START_TEST(only_false_and_minus_infinity_mask) {
    open_device("", device_name);
    const opdock_case *made = make_path(_i, 3, "mask=bool[2,3]");
    upload(made, MASK, (uint8_t[]){0, 0, 0, 0, 2, 1});
    assert_gives(made, 0, 7.5);
    for (int type = 0; type < COUNT(types); type++) {
        made = make_path(_i, 3, format("mask=%s[3]", types[type]));
        set_all(made, MASK, bits_of(made, MASK, -INFINITY) - 1); /* the lowest finite one */
        assert_gives(made, 6, 6);
        set_from(made, MASK, 0, 2, -INFINITY);
        set_from(made, K, 2, 2, NAN);
        assert_gives(made, 4.5, 4.5);
        set_from(made, MASK, 0, 0, -INFINITY);
        assert_gives(made, 0, 0);
    }
}

/* Batch entry i hides key i from one row, and that key alone has a value. */
START_TEST(a_lone_false_is_seen_wherever_it_lies) {
    enum { ROWS = 19, FEATURES = 8 };
    const size_t keys = _i ? 271 : 272; /* rows of the mask start anywhere, or on 16 bytes */
    open_device("", device_name);
    const char *of_keys = format("bf16[%zu,1,%zu,%d]", keys, keys, FEATURES);
    const opdock_case *made =
        make_case(format("attention bf16[%zu,1,%d,%d] %s %s mask=bool[%zu,1,%d,%zu]", keys, ROWS,
                         FEATURES, of_keys, of_keys, keys, ROWS, keys));
    set_all(made, Q, 0);
    set_all(made, V, 0);
    set_all(made, MASK, 1);
    uint16_t *values = download(made, V);
    uint8_t *mask = download(made, MASK);
    for (size_t i = 0; i < keys; i++) {
        values[(i * keys + i) * FEATURES] = (uint16_t)bits_of(made, V, 1);
        mask[(i * ROWS + i % ROWS) * keys + i] = 0;
    }
    upload(made, V, values);
    upload(made, MASK, mask);
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
        set_all(made, OUT, UINT64_MAX);
        assert_ok(call_case(made, scope));
        const uint16_t *got = download(made, OUT);
        for (size_t row = 0; row < keys * ROWS; row++)
            if ((got[row * FEATURES] == 0) != (row % ROWS == row / ROWS % ROWS))
                ck_abort_msg("row %zu by implementation %d is wrong", row, impl);
    }
}

START_TEST(what_lies_past_kv_len_is_never_used) {
    open_device("", device_name);
    const opdock_case *made = make_path(_i, 1100, "kv_len=i32[1] causal=bottom_right");
    set_from(made, K, 2, 3, NAN);
    set_from(made, V, 2, 3, NAN);
    set_all(made, KV_LEN, 3);
    assert_gives(made, 4.5, 6);
    set_all(made, KV_LEN, (uint32_t)INT32_MIN);
    assert_gives(made, 0, 0);
    made = make_path(_i, 3, "kv_len=i32[1] causal=bottom_right");
    set_all(made, KV_LEN, INT32_MAX);
    assert_gives(made, 4.5, 6);
    made = make_path(_i, 3, "kv_len=i64[1] causal=bottom_right");
    set_all(made, KV_LEN, 1ULL << 32);
    assert_gives(made, 4.5, 6);
    set_all(made, KV_LEN, 1ULL << 63 | 3);
    assert_gives(made, 0, 0);
}

static opdock_status verdict_on(const opdock_case *made) {
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
    opdock_value args[OPDOCK_MAX_PARAMS];
    download_args(made, args, tensors);
    return opdock_verify(made->op, args, args, made->count);
}

static void assert_all_agree(const opdock_case *made) {
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
        set_all(made, OUT, 0x5555555555555555);
        assert_ok(call_case(made, scope));
        assert_ok(verdict_on(made));
    }
}

START_TEST(a_nan_that_a_row_attends_to_reaches_it) {
    open_device("", device_name);
    const opdock_case *made = make_path(_i, 1100, "");
    set_from(made, K, 2, 1099, NAN);
    assert_all_agree(made);
}

START_TEST(subnormals_count) {
    open_device("", device_name);
    const opdock_case *made = make_path(_i, 3, "");
    const double least = (double[]){0x1p-24, 0x1p-133, 0x1p-149, 0x1p-1074}[_i / 4];
    set_all(made, V, 3);
    assert_gives(made, 3 * least, 3 * least);

    made = make_path(_i, 3, "scale=1");
    set_all(made, Q, bits_of(made, Q, _i < 4 ? 0x1p-20 : 0x1p-130));
    set_all(made, K, 0);
    set_from(made, K, 2, 2, _i < 4 ? 0x1p15 : 0x1p125);
    assert_all_agree(made);
}

static double element_of(const void *bytes, opdock_type type, size_t index) {
    const size_t size = (size_t)opdock_type_size(type);
    union {
        double f64;
        float f32;
        uint16_t half;
    } element = {0};
    memcpy(&element, (const char *)bytes + index * size, size);
    if (!opdock_is_half(type))
        return type == OPDOCK_F64 ? element.f64 : element.f32;
    const int bits = element.half; /* of a normal number */
    const int fraction = type == OPDOCK_F16 ? 10 : 7;
    const int exponent = (bits & 0x7fff) >> fraction;
    return ldexp((bits >> 15 ? -1 : 1) * ((1 << fraction) + bits % (1 << fraction)),
                 exponent - (1 << (14 - fraction)) + 1 - fraction);
}

/* On every implementation. It leaves plain attention's error out of the
 * bound, but for `slack`. */
static void assert_all_near(const opdock_case *made, double right, double slack) {
    static const double epsilons[OPDOCK_TYPE_COUNT] = {
        [OPDOCK_F16] = 0x1p-10, [OPDOCK_BF16] = 0x1p-7, [OPDOCK_F32] = 0x1p-23};
    const opdock_type type = type_at(made, OUT);
    ck_assert_uint_lt(type, OPDOCK_TYPE_COUNT);
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
        set_all(made, OUT, 0);
        assert_ok(call_case(made, scope));
        const void *got = download(made, OUT);
        for (size_t i = 0; i < made->bytes[OUT] / (made->tensors[OUT].dtype.bits / 8); i++)
            if (!(fabs(element_of(got, type, i) / right - 1) <= epsilons[type] + 1e-6 + slack))
                ck_abort_msg("element %zu by implementation %d is %.9g, not %.9g", i, impl,
                             element_of(got, type, i), right);
    }
}

static const double largest[] = {0x1.ffcp15, 0x1.fep127, FLT_MAX, DBL_MAX};

/* With 1,100 keys, they are cut into parts. */
START_TEST(the_largest_values_give_a_finite_result) {
    const double top = largest[_i / 4];
    open_device("", device_name);
    for (int keys = 40; keys <= 1100; keys += 1060) {
        const char *type = types[_i / 4];
        const opdock_case *made =
            make_case(format("attention %s[1,%d,2,8] %s[1,1,%d,8] %s[1,1,%d,8]%s", type,
                             _i & 1 ? 9 : 1, type, keys, type, keys, _i & 2 ? "@0,1,3,2" : ""));
        set_all(made, V, bits_of(made, V, -top));
        assert_all_near(made, -top, 0);
        set_all(made, Q, 0);
        set_from(made, V, 2, keys / 4, top);
        assert_all_near(made, top / 2, 0);
    }
}

START_TEST(a_feature_that_overflows_leaves_the_least_beside_it_whole) {
    open_device("", device_name);
    const opdock_case *made = make_path(_i, 4, "");
    const size_t size = made->tensors[OUT].dtype.bits / 8;
    /* Beside larger values, the cpu's paired products may flush a subnormal bf16. */
    const uint64_t least = type_at(made, V) == OPDOCK_BF16 ? bits_of(made, V, FLT_MIN) : 3;
    const uint64_t right[] = {least, bits_of(made, V, largest[_i / 4])};
    const opdock_scope *scope = NULL;
    set_all(made, V, right[0]);
    set_from(made, V, 3, 41, largest[_i / 4]);
    for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
        set_all(made, OUT, 0);
        assert_ok(call_case(made, scope));
        const char *got = download(made, OUT);
        for (size_t i = 0; i < made->bytes[OUT] / size; i++)
            if (memcmp(got + i * size, &right[i % 64 >= 41], size) != 0)
                ck_abort_msg("element %zu by implementation %d is wrong", i, impl);
    }
}

START_TEST(a_value_reaches_only_the_rows_that_see_its_key) {
    open_device("", device_name);
    const opdock_case *made = make_path(_i, 3, "mask=bool[2,3]");
    upload(made, MASK, (uint8_t[]){0, 0, 0, 1, 1, 0});
    set_from(made, V, 2, 2, NAN);
    assert_gives(made, 0, 4.5);
    made = make_path(_i, 3, "causal=true");
    set_from(made, V, 2, 1, -INFINITY);
    assert_gives(made, 3, -INFINITY);
}

static const struct {
    const char *type;
    int queries, keys;
    double slack;
} long_rows[] = {{"f32", 1, 1 << 22, 2e-6},
                 {"f32", 9, 1 << 22, 2e-6},
                 {"bf16", 9, 1 << 21, 0},
                 {"f16", 9, 1 << 18, 0}};

/* Every key has the same weight and value, and so each addition rounds the same way. */
START_TEST(the_error_does_not_grow_with_the_keys) {
    const char *type = long_rows[_i].type;
    /* PoCL would take a minute. With this many, a running sum is still far off. */
    const int keys = strncmp(device_name, "xpu", 3) == 0 ? 1 << 17 : long_rows[_i].keys;
    const int depth = _i < 2 ? 1 : 8;
    open_device("", device_name);
    const char *of_keys = format("%s[1,1,%d,%d]", type, keys, depth);
    const opdock_case *made = make_case(format("attention %s[1,1,%d,%d] %s %s", type,
                                               long_rows[_i].queries, depth, of_keys, of_keys));
    const uint64_t value = bits_of(made, V, 0.7);
    set_all(made, Q, 0);
    set_all(made, V, value);
    assert_all_near(made, element_of(&value, type_at(made, V), 0), long_rows[_i].slack);
}

START_TEST(a_sum_that_drifted_is_caught) {
    open_device("", "cpu");
    const opdock_case *made =
        make_case("attention f32[1,1,1,1] f32[1,1,2^18,1]:0,0,0,1 f32[1,1,2^18,1]:0,0,0,1");
    set_all(made, V, bits_of(made, V, 0.7));
    set_all(made, OUT, bits_of(made, OUT, 0.7));
    assert_ok(verdict_on(made));
    set_all(made, OUT, bits_of(made, OUT, 0.70003));
    assert_fails(verdict_on(made), OPDOCK_ERROR_MISMATCH, "should be within");
}

START_TEST(a_wrong_result_is_caught) {
    open_device("", device_name);
    const opdock_case *made = make_path(_i, 3, "");
    set_all(made, OUT, bits_of(made, OUT, 6));
    assert_ok(verdict_on(made));
    set_from(made, OUT, 3, 63, _i < 8 ? 6.125 : 6.0001);
    assert_fails(verdict_on(made), OPDOCK_ERROR_MISMATCH, "element [0,0,0,63] is 6.");
    set_from(made, OUT, 3, 62, NAN);
    assert_fails(verdict_on(made), OPDOCK_ERROR_MISMATCH, "element [0,0,0,62] is nan");
}

START_TEST(the_wrapper_passes_its_options) {
    opdock_ops ops;
    open_device("", device_name);
    assert_ok(opdock_ops_find(opdock_get_api(OPDOCK_ABI), context, &ops));
    const opdock_case *made = make_ramp("f32", 1, 5, "", "mask=bool[5] kv_len=i32[1]");
    const opdock_tensor *all = made->tensors;
    assert_ok(opdock_attention(&ops, device, all + Q, all + K, all + V, NULL, all + OUT, NULL));
    ck_assert_float_eq_tol(*(float *)download(made, OUT), 7.2F, 1e-5F);
    set_all(made, Q, bits_of(made, Q, 1));
    upload(made, MASK, (uint8_t[]){0, 1, 1, 1, 1});
    set_all(made, KV_LEN, 4);
    const opdock_attention_options how = {.mask = all + MASK,
                                          .kv_len = all + KV_LEN,
                                          .causal = true,
                                          .corner = OPDOCK_BOTTOM_RIGHT,
                                          .scale = opdock_float_value(0)};
    assert_ok(opdock_attention(&ops, device, all + Q, all + K, all + V, &how, all + OUT, NULL));
    ck_assert_float_eq(*(float *)download(made, OUT), 7.5F);
}

/* Needs 4 GiB on the device, of which it touches two rows. */
START_TEST(a_mask_may_span_more_than_2_to_the_32_elements) {
    const int64_t far = (INT64_C(1) << 32) + 64;
    open_device("", device_name);
    opdock_case *made = make_ramp("bf16", _i ? 70 : 1, 3, "", "mask=bool[2,3]");
    opdock_tensor *mask = &made->tensors[MASK];
    assert_ok(opdock_release(device, mask->data));
    assert_ok(opdock_allocate(device, (size_t)far + 3, &mask->data));
    mask->strides = (int64_t[]){far, 1};
    for (int row = 0; row < 2; row++)
        assert_ok(opdock_transfer(device, OPDOCK_TO_DEVICE, mask->data, (size_t)(row * far),
                                  (uint8_t[]){!row, 1, (uint8_t)row}, 3, NULL));
    assert_gives(made, 4.5, 7.5);
}

START_TEST(scratch_stays_small_for_long_sequences) {
    opdock_case *parsed = NULL;
    opdock_plan plan = {.size = sizeof plan};
    open_device("", device_name);
    const char *all = format("%s[1,1,65536,128]", types[_i]);
    assert_ok(opdock_case_parse(context, format("attention %s %s %s", all, all, all), &parsed));
    assert_ok(opdock_query(device, parsed->op, parsed->args, parsed->count, NULL, &plan));
    opdock_case_free(parsed);
    ck_assert_uint_lt(plan.scratch_bytes, 64000000);
}

#define QKV "f32[2,4,5,8] f32[2,2,7,8] f32[2,2,7,8]"
#define PAGED "f32[2,4,5,8] f32[9,2,7,8] f32[9,2,7,8] kv_len=i32[2]"
#define RAGGED "f32[1,4,5,8] f32[2,2,7,8] f32[2,2,7,8]"

static const struct {
    const char *spelled;
    opdock_status status;
    const char *words;
} refusals[] = {
    {"f32[2,4,5,8] f32[2,3,7,8] f32[2,3,7,8]", OPDOCK_ERROR_VALUE,
     "must divide those of q; q is f32[2,4,5,8], k is f32[2,3,7,8] and v is f32[2,3,7,8]"},
    {"f32[2,4,5,8] f32[2,0,7,8] f32[2,0,7,8]", OPDOCK_ERROR_VALUE, "must divide"},
    {"f32[2,4,5,8] f32[2,2,7,8] f32[2,2,6,8]", OPDOCK_ERROR_VALUE, "same heads and length"},
    {"f32[2,4,5,8] f32[2,2,7,8] f32[2,4,7,8]", OPDOCK_ERROR_VALUE, "same heads and length"},
    {"f32[2,4,5,8] f32[1,2,7,8] f32[1,2,7,8]", OPDOCK_ERROR_VALUE, "same batch"},
    {"f32[2,4,5,8] f32[2,2,7,9] f32[2,2,7,8]", OPDOCK_ERROR_VALUE, "same features"},
    {"f32[4,5,8] f32[4,5,8] f32[4,5,8]", OPDOCK_ERROR_VALUE, "[batch, heads, length, features]"},
    {"f32[1,1,1,1] f32[1,1,1,1] f32[1,1,1,2^25]", OPDOCK_ERROR_VALUE, "at most 2^24"},
    {"f32[2,4,5,8] i8[2,2,7,8] f32[2,2,7,8]", OPDOCK_ERROR_TYPE, "k and v must be floats or fp8"},
    {"i32[1,1,1,1] i32[1,1,1,1] i32[1,1,1,1]", OPDOCK_ERROR_TYPE,
     "q must be f16, bf16, f32 or f64"},
    {QKV " mask=bool[2,5,7]", OPDOCK_ERROR_VALUE,
     "mask is bool[2,5,7], which does not broadcast to bool[2,4,5,7]"},
    {QKV " mask=bool[1,1,1,1,1]", OPDOCK_ERROR_VALUE, "does not broadcast"},
    {QKV " mask=u8[7]", OPDOCK_ERROR_TYPE, "bool or floats, not u8[7]"},
    {QKV " kv_len=u32[2]", OPDOCK_ERROR_TYPE, "must be i32 or i64, not u32[2]"},
    {QKV " kv_len=i32[3]", OPDOCK_ERROR_VALUE, "must be i32[2], not i32[3]"},
    {QKV " window=3", OPDOCK_ERROR_VALUE, "window needs causal"},
    {QKV " causal=true window=0", OPDOCK_ERROR_VALUE, "window must be at least 1"},
    {QKV " softcap=0", OPDOCK_ERROR_VALUE, "softcap must be positive"},
    {QKV " softcap=nan", OPDOCK_ERROR_VALUE, "softcap must be positive"},
    {QKV " v_scale=inf", OPDOCK_ERROR_VALUE, "v_scale must be finite"},
    {QKV " precision=int8", OPDOCK_ERROR_VALUE, "precision must be full or half"},
    {QKV " sinks=f32[2]", OPDOCK_ERROR_VALUE, "sinks must be f32[4], not f32[2]"},
    {QKV " sinks=f8e4m3[4]", OPDOCK_ERROR_TYPE, "sinks must be f16"},
    {QKV " mask=f8e5m2[7]", OPDOCK_ERROR_TYPE, "bool or floats"},
    {QKV " lse=f64[2,4,5]", OPDOCK_ERROR_TYPE, "lse must be f32[2,4,5]"},
    {QKV " page_table=i32[2,3]", OPDOCK_ERROR_VALUE, "page_table needs kv_len"},
    {PAGED " page_table=i32[3,3]", OPDOCK_ERROR_VALUE, "page_table must be [2, most pages]"},
    {PAGED " page_table=i16[2,3]", OPDOCK_ERROR_TYPE, "page_table must be i32 or i64"},
    {PAGED " page_table=i32[2,2^47]:0,0", OPDOCK_ERROR_VALUE, "at most 2^48 keys"},
    {PAGED " page_table=i32[2,3] causal=true", OPDOCK_ERROR_VALUE, "false or bottom_right"},
    {PAGED " page_table=i32[2,3] mask=bool[7]", OPDOCK_ERROR_VALUE, "to bool[2,4,5,21]"},
    {QKV " q_offsets=i32[3]", OPDOCK_ERROR_VALUE, "q must be [1, heads, all queries, features]"},
    {RAGGED " q_offsets=i32[2]", OPDOCK_ERROR_VALUE, "one element more than k's batch of 2"},
    {RAGGED " q_offsets=i32[0]", OPDOCK_ERROR_VALUE, "must be [batch + 1], not i32[0]"},
    {RAGGED " q_offsets=f32[3]", OPDOCK_ERROR_TYPE, "q_offsets must be i32 or i64"},
    {RAGGED " q_offsets=i32[3] kv_len=i32[1]", OPDOCK_ERROR_VALUE, "kv_len must be i32[2]"},
    {RAGGED " q_offsets=i32[3] mask=bool[7]", OPDOCK_ERROR_VALUE, "takes no mask"},
    {RAGGED " q_offsets=i32[3] causal=top_left", OPDOCK_ERROR_VALUE, "false or bottom_right"},
    {QKV " causal=bottom_left", OPDOCK_ERROR_TYPE, "bottom_left"}};

START_TEST(bad_arguments_are_shown) {
    opdock_case *parsed = NULL;
    open_device("", device_name);
    assert_fails(opdock_case_parse(context, format("attention %s", refusals[_i].spelled), &parsed),
                 refusals[_i].status, refusals[_i].words);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, causal_aligns_to_either_corner, 0, PATHS);
    tcase_add_loop_test(tests, only_false_and_minus_infinity_mask, 0, PATHS);
    tcase_add_loop_test(tests, a_lone_false_is_seen_wherever_it_lies, 0, 2);
    tcase_add_loop_test(tests, what_lies_past_kv_len_is_never_used, 0, PATHS);
    tcase_add_loop_test(tests, a_nan_that_a_row_attends_to_reaches_it, 0, PATHS);
    tcase_add_loop_test(tests, subnormals_count, 0, PATHS);
    tcase_add_loop_test(tests, the_largest_values_give_a_finite_result, 0, PATHS);
    tcase_add_loop_test(tests, a_feature_that_overflows_leaves_the_least_beside_it_whole, 0, PATHS);
    tcase_add_loop_test(tests, a_value_reaches_only_the_rows_that_see_its_key, 0, PATHS);
    ADD_TABLE(tests, the_error_does_not_grow_with_the_keys, long_rows);
    tcase_add_test(tests, a_sum_that_drifted_is_caught);
    tcase_add_loop_test(tests, a_wrong_result_is_caught, 0, PATHS);
    tcase_add_test(tests, the_wrapper_passes_its_options);
    tcase_add_loop_test(tests, a_mask_may_span_more_than_2_to_the_32_elements, 0, 2);
    ADD_TABLE(tests, scratch_stays_small_for_long_sequences, types);
    ADD_TABLE(tests, bad_arguments_are_shown, refusals);
}
