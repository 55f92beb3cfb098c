/* What `opdock check` does not reach of linear and its weights on xpu: the kernels for large
 * weights, special values, and the format's size and errors. */
#include "support/support.h"

#include <math.h>

static opdock_packed described(const opdock_case *pack) {
    opdock_plan plan = {.size = sizeof plan};
    assert_ok(opdock_query(device, pack->op, pack->args, pack->count, NULL, &plan));
    return plan.packed;
}

/* Runs a case of pack, into the first tensor of the case that it leaves in `room`. */
static opdock_status pack_into(const opdock_case *pack, opdock_packed *packed,
                               const opdock_case **room) {
    opdock_value args[OPDOCK_MAX_PARAMS];
    *packed = described(pack);
    *room = make_case(format("copy u8[%lld]", (long long)packed->bytes));
    set_all(*room, 0, POISON);
    packed->data = (*room)->tensors[0].data;
    memcpy(args, pack->args, pack->count * sizeof *args);
    args[OPDOCK_PACK_OUT] = opdock_packed_value(packed);
    return opdock_call(device, pack->op, args, pack->count, NULL);
}

/* Each case is a kernel of its own to compile. */
static const struct {
    const char *impl, *flags, *spelled;
} typed[] = {
    {"streamed", "linear_group=32",
     "bf16[1,1032] bf16[22,1032] f32[22] activation=silu gated=true norm_weight=bf16[1032]"},
    {"streamed", "linear_items=65536", "f32[1,4104] f32[9,4104] residual=f32[1,9] out=residual"},
    {"streamed", "linear_ahead=32,xpu.linear_group=32",
     "bf16[1,2176] pack(u8[37,2176] bf16[37,17] bf16[37,17] bits=4)"},
    {"streamed", "linear_tokens=3",
     "f16[7,1280] pack(i8[13,1280] i8[13,80] bits=6 super_scale=f16[13,5])"},
    {"streamed", "linear_tokens=8",
     "f16[2,640] pack(f8e4m3[12,640] f32[12,5]) up=pack(f8e4m3[12,640] f32[12,5])"},
    {"streamed", "linear_group=32",
     "bf16[2,264] bf16[9,22,264] f32[9,22] activation=silu gated=true norm_weight=bf16[264] "
     "ids=i32[2,4]"},
    {"tiled", "linear_tile=8",
     "bf16[131,200] bf16[138,200] bf16[138] activation=gelu gated=true norm_weight=f32[200]"},
    {"tiled", "linear_tile=4",
     "f32[70,256] pack(u8[70,256] u8[70,8] u8[70,8] bits=5 super_scale=f16[70,1] "
     "super_offset=f16[70,1])"}};

START_TEST(kernels_compiled_for_their_dtypes_are_right) {
    const char *arguments =
        format("--device %s --impl xpu/%s --flag xpu.linear_typed=0,xpu.%s 'linear %s'",
               device_name, typed[_i].impl, typed[_i].flags, typed[_i].spelled);
    assert_contains(command(format("explain %s", arguments)).out, "compiled for these dtypes");
    const struct outcome outcome = command(format("check %s", arguments));
    ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
    assert_contains(outcome.out, "1 passed, 0 declined");
}

static const char *const impls[] = {"xpu/streamed", "xpu/tiled"};

/* Row i of the weight holds the byte i, and zeros. */
START_TEST(every_fp8_weight_has_its_value) {
    enum { BYTES = 256, DEPTH = 16 };
    const char *type = _i / 2 ? "f8e5m2" : "f8e4m3";
    uint8_t weight[BYTES][DEPTH] = {{0}};
    uint8_t bytes[BYTES];
    float right[BYTES];
    for (int i = 0; i < BYTES; i++)
        weight[i][i % DEPTH] = bytes[i] = (uint8_t)i;
    open_device("", device_name);
    opdock_case *cast = make_case(format("copy %s[256] dtype=f32", type));
    opdock_tensor from = cast->tensors[OPDOCK_COPY_SRC];
    opdock_tensor to = cast->tensors[OPDOCK_COPY_OUT];
    from.data = bytes;
    to.data = right;
    assert_ok(opdock_reference(
        cast->op, (opdock_value[]){opdock_tensor_value(&from), opdock_tensor_value(&to)}, 2));

    const opdock_case *made = make_case(format("linear f32[16] %s[256,16]", type));
    set_all(made, OPDOCK_LINEAR_X, 0x3f800000);
    upload(made, OPDOCK_LINEAR_WEIGHT, weight);
    assert_ok(call_case(made, scope_of(NULL, impls[_i % 2])));
    const float *got = download(made, OPDOCK_LINEAR_OUT);
    for (int i = 0; i < BYTES; i++)
        ck_assert_msg(isnan(right[i]) ? isnan(got[i]) : got[i] == right[i], "byte 0x%x", i);
}

/* The last token and the last row also fill the spare places of a block. */
START_TEST(a_nan_reaches_only_its_token_or_its_column) {
    enum { TOKENS = 6, ROWS = 11, DEPTH = 72 };
    open_device("", device_name);
    const opdock_case *made = make_case("linear f32[6,72] f32[11,72] norm_weight=f32[72]");
    float *x = download(made, OPDOCK_LINEAR_X);
    float *weight = download(made, OPDOCK_LINEAR_WEIGHT);
    x[0] = x[TOKENS * DEPTH - 1] = weight[ROWS * DEPTH - 1] = NAN;
    upload(made, OPDOCK_LINEAR_X, x);
    upload(made, OPDOCK_LINEAR_WEIGHT, weight);
    assert_ok(call_case(made, scope_of(NULL, impls[_i])));
    const float *got = download(made, OPDOCK_LINEAR_OUT);
    for (int i = 0; i < TOKENS * ROWS; i++)
        ck_assert_int_eq(isnan(got[i]) != 0, i / ROWS % (TOKENS - 1) == 0 || i % ROWS == ROWS - 1);
}

static const struct {
    const char *spelled;
    uint8_t value;
    float offset, right; /* for each value of a row */
} constants[] = {{"u8[5,64] f32[5,2] f32[5,2] bits=4", 3, 0, 3},
                 {"u8[5,64] f32[5,2] f32[5,2] bits=4", 0, -8, -8},
                 {"i8[5,64] f32[5,2] f32[5,2] bits=5", 0xf0, 0, -16},
                 {"u8[5,64] f32[5,2] f32[5,2] bits=6", 63, 0.5F, 63.5F},
                 {"i8[5,64] f32[5,2] f32[5,2]", 0x80, 0, -128}};

/* The sums are past the range of f16. */
START_TEST(integer_weights_are_exact) {
    opdock_packed packed;
    const opdock_case *room = NULL;
    open_device("", device_name);
    const opdock_case *pack = make_case(format("pack %s", constants[_i].spelled));
    uint32_t offset = 0;
    memcpy(&offset, &constants[_i].offset, sizeof offset);
    set_all(pack, OPDOCK_PACK_WEIGHT, constants[_i].value);
    set_all(pack, OPDOCK_PACK_SCALE, 0x3f800000);
    set_all(pack, OPDOCK_PACK_OFFSET, offset);
    assert_ok(pack_into(pack, &packed, &room));
    opdock_case *made = make_case("linear f32[64] f32[5,64] precision=int8");
    made->args[OPDOCK_LINEAR_WEIGHT] = opdock_packed_value(&packed);
    set_all(made, OPDOCK_LINEAR_X, 0x45800000);
    for (int impl = 0; impl < COUNT(impls); impl++) {
        set_all(made, OPDOCK_LINEAR_OUT, 0);
        assert_ok(call_case(made, scope_of(NULL, impls[impl])));
        const float *got = download(made, OPDOCK_LINEAR_OUT);
        for (int i = 0; i < 5; i++)
            ck_assert_float_eq(got[i], constants[_i].right * 64 * 4096);
    }
    made->args[OPDOCK_LINEAR_WEIGHT] = opdock_tensor_value(&made->tensors[OPDOCK_LINEAR_WEIGHT]);
}

/* The byte goes to two places in the weight's buffer. The last weight has two spans of values. */
static const struct {
    const char *spelled;
    uint8_t byte;
    size_t places[2];
    const char *message;
} misfits[] = {
    {"u8[5,77] bits=4", 16, {384, 100}, "16 in row 1, column 23, which does not fit 4 unsigned"},
    {"i8[5,77] bits=5", 0xef, {384, 384}, "-17 in row 4, column 76, which does not fit 5 signed"},
    {"i8[5,77]@1,0 bits=6", 32, {4, 380}, "32 in row 0, column 76, which does not fit 6 signed"},
    {"u8[2,3,64] bits=6", 255, {200, 383}, "255 in row 3, column 8, which does not fit 6"},
    {"u8[2049,4096] bits=4", 200, {(1 << 23) + 9, (1 << 23) + 70}, "200 in row 2048, column 9,"}};

START_TEST(the_first_value_past_its_bits_is_named_and_nothing_is_written) {
    opdock_packed packed;
    const opdock_case *room = NULL;
    open_device("", device_name);
    const opdock_case *pack = make_case(format("pack %s", misfits[_i].spelled));
    uint8_t *values = keep(calloc(pack->bytes[OPDOCK_PACK_WEIGHT], 1));
    values[misfits[_i].places[0]] = values[misfits[_i].places[1]] = misfits[_i].byte;
    upload(pack, OPDOCK_PACK_WEIGHT, values);
    assert_fails(pack_into(pack, &packed, &room), OPDOCK_ERROR_VALUE, misfits[_i].message);
    const uint8_t *after = download(room, 0);
    ck_assert(after[0] == POISON && memcmp(after, after + 1, room->bytes[0] - 1) == 0);

    set_all(pack, OPDOCK_PACK_WEIGHT, 1);
    assert_ok(pack_into(pack, &packed, &room));
}

static const struct {
    const char *spelled;
    int rows, row_bytes;
} sizes[] = {
    {"bf16[1,4099]", 1, 4099 * 2},
    {"f8e4m3[1,512] f32[1,1]", 1, 512 + 4},
    {"u8[9,4096] bf16[9,32] bf16[9,32] bits=4", 9, 2048 + 32 * 4},
    {"i8[40,1,4096] f16[40,1,128] bits=5", 40, 2560 + 128 * 2},
    {"u8[128,512] f32[128,4] u8[128,4] bits=4", 128, 256 + 4 * 5},
    {"u8[8,256] u8[8,8] u8[8,8] bits=4 super_scale=f16[8,1] super_offset=f16[8,1]", 8, 148},
    {"i8[3,8,512] i8[3,8,32] bits=6 super_scale=f16[3,8,2]", 24, 420}};

START_TEST(a_packed_weight_is_within_3_percent_of_its_bits_and_scales) {
    open_device("", device_name);
    const opdock_packed packed = described(make_case(format("pack %s", sizes[_i].spelled)));
    const int64_t least = (int64_t)sizes[_i].rows * sizes[_i].row_bytes;
    ck_assert_str_eq(packed.format, "xpu/planes");
    ck_assert_int_ge(packed.bytes, least);
    ck_assert_int_le(packed.bytes * 100, least * 103);
}

START_TEST(a_weight_of_another_device_is_refused) {
    opdock_packed packed;
    const opdock_case *room = NULL;
    open_device("", device_name);
    assert_ok(pack_into(make_case("pack f32[4,8]"), &packed, &room));
    const opdock_case *made = make_case("linear f32[8] f32[4,8]");
    opdock_ops ops;
    opdock_device *cpu = NULL;
    assert_ok(opdock_ops_find(opdock_get_api(OPDOCK_ABI), context, &ops));
    assert_ok(opdock_device_open(context, "cpu", &cpu));
    opdock_tensor x = made->tensors[OPDOCK_LINEAR_X];
    opdock_tensor out = made->tensors[OPDOCK_LINEAR_OUT];
    x.data = download(made, OPDOCK_LINEAR_X);
    out.data = download(made, OPDOCK_LINEAR_OUT);
    x.device = out.device = opdock_device_describe(cpu)->place;
    assert_fails(opdock_linear(&ops, cpu, &x, opdock_packed_value(&packed), NULL, &out, NULL),
                 OPDOCK_ERROR_VALUE, "weight was packed for another device");
}

static const struct {
    const char *spelled, *chosen;
} routes[] = {{"bf16[1,4096] bf16[28672,4096]", "xpu/streamed"},
              {"bf16[16,4096] pack(u8[28672,4096] bf16[28672,32] bits=4)", "xpu/streamed"},
              {"bf16[512,4096] pack(u8[28672,4096] bf16[28672,32] bits=4)", "xpu/tiled"},
              {"bf16[1,4099] bf16[28672,4099]", "xpu/tiled"}};

START_TEST(few_tokens_on_aligned_rows_are_streamed) {
    const struct outcome outcome =
        command(format("explain --device %s 'linear %s'", device_name, routes[_i].spelled));
    assert_contains(outcome.out, format("runs on %s", routes[_i].chosen));
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, kernels_compiled_for_their_dtypes_are_right, typed);
    tcase_add_loop_test(tests, every_fp8_weight_has_its_value, 0, 2 * COUNT(impls));
    ADD_TABLE(tests, a_nan_reaches_only_its_token_or_its_column, impls);
    ADD_TABLE(tests, integer_weights_are_exact, constants);
    ADD_TABLE(tests, the_first_value_past_its_bits_is_named_and_nothing_is_written, misfits);
    ADD_TABLE(tests, a_packed_weight_is_within_3_percent_of_its_bits_and_scales, sizes);
    tcase_add_test(tests, a_weight_of_another_device_is_refused);
    ADD_TABLE(tests, few_tokens_on_aligned_rows_are_streamed, routes);
}
