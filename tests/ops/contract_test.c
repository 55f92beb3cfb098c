/* The contract's table of values, on every implementation of the device and on the reference. */
#include "support/support.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#define P53 ((uint64_t)1 << 53)

/* Each '#' is a shape. Every element of a tensor has the given bits. */
static const struct row {
    const char *spelled;
    uint64_t inputs[3], right;
} rows[] = {
    {"eq i64# i64#", {16777217, 16777216}, false},
    {"eq i64# u64#", {P53 + 1, P53}, false},
    {"lt i8# u64#", {0xff, 0}, true},
    {"eq i64# u64#", {UINT64_MAX, UINT64_MAX}, false},
    {"eq i64# f32#", {P53 + 1, 0x5a000000}, true}, /* as f64, like NumPy */
    {"lt u8# 300", {100}, true},
    {"gt u8# -3", {100}, true},
    {"lt i32# 2.5", {2}, true},
    {"gt i8# -2.5", {0xfe}, true},
    {"lt 2.5 i32#", {0, 2}, false},
    {"lt u64# 18446744073709551616", {UINT64_MAX}, true},
    {"eq bf16# 0.3", {0x3e9a}, true},
    {"lt f16# 0.1", {0x2e66}, false},
    {"lt f16# f32#", {0x2e66, 0x3dcccccd}, true},
    {"gt f16# bf16#", {0x3c01, 0x3f80}, true},
    {"eq bool# bool#", {2, 1}, true},
    {"ne f32# f32#", {0x7fc00000, 0x7fc00000}, true},
    {"eq f16# f16#", {0x7e00, 0x7e00}, false},
    {"lt bf16# bf16#", {0xffc0, 0}, false},
    {"le f16# f16#", {0, 0x7c01}, false},
    {"gt f64# 0", {0x7ff8000000000000}, false},
    {"ge i32# nan", {0}, false},
    {"ne i32# nan", {0}, true},
    {"eq f16# f16#", {0x8000, 0}, true},
    {"lt f16# f16#", {0xc000, 0xbc00}, true},
    {"lerp f32# f32# 1.0", {0x4cbebc20, 0x3f800000}, 0x3f800000},
    {"lerp f16# f16# 0.5", {0xfb53, 0x7b53}, 0},
    {"lerp f32# f32# 0.75", {0xff800000, 0x40000000}, 0xff800000},
    {"lerp f16# f16# f32[]", {0x4000, 0x4000, 0x3e99999a}, 0x4000},
    {"lerp f16# bf16# 0.5", {0x4000, 0x4080}, 0x40400000},
    {"lerp bf16# bf16# 0.5", {0x3f81, 0x3f82}, 0x3f82},   /* a tie goes to even */
    {"lerp f16# f16# 0.50001", {0x3c00, 0x3c01}, 0x3c00}, /* f32 rounds this to the tie */
    {"lerp f16# f16# 0.5001", {0x3c00, 0x3c01}, 0x3c01},  /* the weight is not rounded to f16 */
    {"copy f32#", {0x7f800001}, 0x7f800001},
    {"copy f64# f16", {0x3ff0020000400000}, 0x3c01},  /* 1 + 2^-11 + 2^-30 */
    {"copy f64# bf16", {0x3ff0100000400000}, 0x3f81}, /* 1 + 2^-8 + 2^-30 */
    {"copy f64# f16", {0x3ff0020000000000}, 0x3c00},
    {"copy i32# bf16", {0x40400001}, 0x4e81}, /* f32 rounds these to a tie too */
    {"copy u64# bf16", {0x8080000000000001}, 0x5f01},
    {"copy i64# f32", {0x4000004000000001}, 0x5e800001}, /* and f64 this one */
    {"copy f32# f16", {0x477ff000}, 0x7c00},
    {"copy f32# i8", {0xc0200000}, 0xfe},
    {"copy f32# i8", {0x43960000}, 127},
    {"copy f16# u32", {0xbc00}, 0},
    {"copy f32# i32", {0x4f000000}, INT32_MAX},
    {"copy f64# i64", {0xfff0000000000000}, (uint64_t)INT64_MIN},
    {"copy f64# u64", {0x43f0000000000000}, UINT64_MAX},
    {"copy f64# i64", {0x7ff8000000000000}, 0},
    {"copy bf16# u8", {0x7fc0}, 0},
    {"copy i32# u8", {300}, 44},
    {"copy i8# u64", {0xff}, UINT64_MAX},
    {"copy i16# bool", {0x100}, true},
    {"copy f16# bool", {0x8000}, false},
    {"copy f32# bool", {0x7fc00000}, true},
    {"copy bool# f32", {2}, 0x3f800000},
    /* Subnormals. */
    {"gt f32# f32#", {1, 0}, true},
    {"gt bf16# f32#", {1, 0}, true},
    {"eq f32# 1e-45", {1}, true},
    {"lt i8# 5e-324", {0}, true},
    {"lerp f32# f32# 0.25", {0, 8}, 2},
    {"lerp f16# f16# 0.25", {0, 8}, 2},
    {"lerp bf16# bf16# 0.25", {0, 8}, 2},
    {"lerp f64# f64# 0.25", {0, 8}, 2},
    {"copy f32# bool", {1}, true},
    {"copy f32# bf16", {0x18000}, 2},
    {"copy f64# f32", {0x36a0000000000000}, 1},
    {"copy f16# f64", {1}, 0x3e70000000000000},
};

static char *with_shape(const char *pattern, const char *shape) {
    const char *mark = strchr(pattern, '#');
    return mark ? format("%.*s%s%s", (int)(mark - pattern), pattern, shape,
                         with_shape(mark + 1, shape))
                : format("%s", pattern);
}

static void assert_row(const struct row *row, const char *shape) {
    const char *spelled = with_shape(row->spelled, shape);
    opdock_case *made = make_case(spelled);
    uint32_t out = strstr(spelled, "copy") ? OPDOCK_COPY_OUT : made->count - 1;
    size_t size = made->tensors[out].dtype.bits / 8;
    for (uint32_t i = 0; i < out; i++)
        if (made->args[i].tag == OPDOCK_TAG_TENSOR)
            set_all(made, i, row->inputs[i]);
    const opdock_scope *scope = NULL;
    for (int impl = 0;
         (scope = impl_scope(made, "cpu.thread_bytes=4096,cpu.stream_bytes=20000", impl)); impl++) {
        set_all(made, out, ~row->right);
        assert_ok(call_case(made, scope));
        const char *got = download(made, out);
        for (size_t at = 0; at < made->bytes[out]; at += size)
            if (memcmp(got + at, &row->right, size) != 0)
                ck_abort_msg("%s by %s: element %zu is wrong", spelled,
                             explained(spelled, scope, "chosen"), at / size);
    }
}

static void assert_row_on_each_path(const struct row *row) {
    static const char *const shapes[] = {"[1]",         "[20011]",     "[40,48]:64,1",
                                         "[300,3]@1,0", "[48,32]@1,0", "[700]:-3"};
    for (int i = 0; i < COUNT(shapes); i++)
        assert_row(row, shapes[i]);
    release_cases();
}

START_TEST(each_row_holds) {
    open_device("", device_name);
    assert_row_on_each_path(&rows[_i]);
}

#ifdef __x86_64__
START_TEST(each_row_holds_under_flush_to_zero) {
    enum { FLUSH_TO_ZERO = 0x8040, MODE_BITS = 0xffc0 };
    unsigned mode = _mm_getcsr();
    open_device("", device_name);
    _mm_setcsr(mode | FLUSH_TO_ZERO); /* threads started from here on inherit it */
    for (int i = 0; i < COUNT(rows); i++)
        assert_row_on_each_path(&rows[i]);
    ck_assert_uint_eq(_mm_getcsr() & MODE_BITS, (mode | FLUSH_TO_ZERO) & MODE_BITS);
    _mm_setcsr(mode);
}
#endif

static const char *const nan_shapes[] = {"[1]", "[20011]", "[48,32]@1,0", "[300,3]@1,0"};

START_TEST(a_nan_in_the_bits_that_a_cast_drops_stays_a_nan) {
    open_device("", device_name);
    opdock_case *made = make_case(format("copy f32%s bf16", nan_shapes[_i]));
    set_all(made, OPDOCK_COPY_SRC, 0x7f800001);
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
        set_all(made, OPDOCK_COPY_OUT, 0);
        assert_ok(call_case(made, scope));
        const uint16_t *got = download(made, OPDOCK_COPY_OUT);
        for (size_t at = 0; at < made->bytes[OPDOCK_COPY_OUT] / 2; at++)
            if ((got[at] & 0x7fff) <= 0x7f80)
                ck_abort_msg("element %zu is 0x%x", at, got[at]);
    }
}

static const char *const float_types[] = {"f16", "bf16", "f32"};

START_TEST(a_number_weighs_as_a_tensor_of_it_does) {
    open_device("", device_name);
    const char *type = float_types[_i];
    opdock_case *by_number = make_case(format("lerp %s[999] %s[999] -3.0", type, type));
    opdock_case *by_tensor = make_case(format("lerp %s[999] %s[999] f32[999]", type, type));
    set_all(by_tensor, OPDOCK_LERP_WEIGHT, 0xc0400000);
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(by_number, NULL, impl)); impl++) {
        assert_ok(call_case(by_number, scope));
        assert_ok(call_case(by_tensor, scope));
        ck_assert(memcmp(download(by_number, OPDOCK_LERP_OUT), download(by_tensor, OPDOCK_LERP_OUT),
                         by_number->bytes[OPDOCK_LERP_OUT]) == 0);
    }
}

/* Every half, against a spread of others. */
static const char *const sweeps[] = {"lt # #", "le # #",       "eq # #",
                                     "ge # #", "lerp # # 0.3", "lerp # # -1.7"};

START_TEST(every_half_agrees_with_the_reference) {
    open_device("", device_name);
    const char *type = float_types[_i % 2];
    const char *pattern = sweeps[_i / 2];
    const char *mark = strchr(pattern, '#');
    opdock_case *made = make_case(
        format("%.*s%s[65536] %s[12,1]%s", (int)(mark - pattern), pattern, type, type, mark + 3));
    uint16_t *all = keep(malloc(made->bytes[0]));
    for (uint32_t bits = 0; bits < 65536; bits++)
        all[bits] = (uint16_t)bits;
    upload(made, 0, all);
    upload(made, 1,
           (uint16_t[]){0, 0x8000, 1, 0x83ff, 0x3c00, 0xc123, 0x7bff, 0x7c00, 0xfc01, 0x7f80,
                        0xff80, 0x7fff});

    uint32_t out = made->count - 1;
    opdock_tensor tensors[4];
    opdock_value expected[4];
    opdock_value got[4];
    for (uint32_t i = 0; i < made->count; i++) {
        tensors[i] = made->tensors[i];
        expected[i] = made->args[i];
        if (expected[i].tag == OPDOCK_TAG_TENSOR) {
            tensors[i].data = download(made, i);
            expected[i].as.tensor = &tensors[i];
        }
        got[i] = expected[i];
    }
    assert_ok(opdock_reference(made->op, expected, made->count));
    opdock_tensor result = tensors[out];
    got[out].as.tensor = &result;
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
        set_all(made, out, 0x5a5a);
        assert_ok(call_case(made, scope));
        result.data = download(made, out);
        assert_ok(opdock_verify(made->op, expected, got, made->count));
    }
    ((char *)result.data)[0x4000] ^= 2;
    assert_fails(opdock_verify(made->op, expected, got, made->count), OPDOCK_ERROR_MISMATCH,
                 "element");
}

static bool is_pointwise(const char *spelled) {
    return strstr(" lt le gt ge eq ne lerp copy add mul activate ",
                  format(" %.*s ", (int)strcspn(spelled, " "), spelled));
}

START_TEST(the_listed_cases_pass) {
    char *lines = format("%s", command(format("check --list --device %s", device_name)).out);
    FILE *cases = fopen("cases.txt", "w");
    for (const char *line = NULL; (line = strsep(&lines, "\n"));)
        if (!is_pointwise(line) || is_sampled(line))
            fprintf(cases, "%s\n", line);
    ck_assert_int_eq(fclose(cases), 0);
    struct outcome outcome =
        command(format("check --json --device %s --cases cases.txt", device_name));
    ck_assert_msg(outcome.status == 0, "%s%s", json_path(outcome.out, "failures|0|rerun"),
                  outcome.err);
    ck_assert_int_gt(strtol(json_path(outcome.out, "passed"), NULL, 10), 3000);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, each_row_holds, rows);
    ADD_TABLE(tests, a_nan_in_the_bits_that_a_cast_drops_stays_a_nan, nan_shapes);
    ADD_TABLE(tests, a_number_weighs_as_a_tensor_of_it_does, float_types);
    tcase_add_loop_test(tests, every_half_agrees_with_the_reference, 0, 2 * COUNT(sweeps));
#ifdef __x86_64__
    tcase_add_test(tests, each_row_holds_under_flush_to_zero);
#endif
    tcase_add_test(tests, the_listed_cases_pass);
}
