/* linear and its weights on the cpu, by every instruction set. AMX runs on an emulation. */
#include "cpu_support.h"

#include <opdock/sdk/linear.h>

#include <math.h>

enum { ONE = 0x3f800000, MINUS_EIGHT = 0xc100, BF16_ONE = 0x3f80 };

static void open_cpu(void) {
    emulate_amx();
    open_device("{flags: {cpu.thread_bytes: 1}, plugins: {deny: [onednn]}}", "cpu");
}

/* The `index`th of the cpu plugin's implementations that this processor runs, or NULL. */
static const char *impl_at(int index) {
    const char *name = NULL;
    for (int i = 0; index >= 0; i++) {
        name = explained("linear f32[1] f32[1,1]", NULL, format("candidates|%d|name", i));
        if (strcmp(name, "(missing)") == 0)
            return NULL;
        const char *verdict =
            explained("linear f32[1] f32[1,1]", NULL, format("candidates|%d|verdict", i));
        index -= strncmp(name, "cpu/", 4) == 0 && strstr("chosen, accepts", verdict);
    }
    return name;
}

/* Runs a case of pack, into memory that the test's end releases. */
static opdock_status pack(const opdock_case *sources, opdock_packed *packed) {
    opdock_plan plan = {.size = sizeof plan};
    sources->args[OPDOCK_PACK_OUT] = opdock_packed_value(NULL);
    assert_ok(opdock_query(device, sources->op, sources->args, sources->count, NULL, &plan));
    *packed = plan.packed;
    packed->data = make_case(format("copy u8[%d]", (int)packed->bytes))->tensors[1].data;
    sources->args[OPDOCK_PACK_OUT] = opdock_packed_value(packed);
    return call_case(sources, NULL);
}

/* The weight is written as pack's arguments, and each of these is filled with one value. */
static void use_packed(const opdock_case *made, const char *weight, const uint64_t *values) {
    const opdock_case *sources = make_case(format("pack %s", weight));
    for (uint32_t i = 0; values && i <= OPDOCK_PACK_OFFSET; i++)
        if (sources->args[i].tag == OPDOCK_TAG_TENSOR)
            set_all(sources, i, values[i]);
    opdock_packed *packed = keep(malloc(sizeof *packed));
    assert_ok(pack(sources, packed));
    made->args[OPDOCK_LINEAR_WEIGHT] = opdock_packed_value(packed);
}

static float result_at(const opdock_case *made, int64_t index) {
    const opdock_tensor *out = &made->tensors[OPDOCK_LINEAR_OUT];
    uint32_t bits = out->dtype.bits == 16 ? (uint32_t)((const uint16_t *)out->data)[index] << 16
                                          : ((const uint32_t *)out->data)[index];
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Each of these reaches another method, or other tiles. */
static const int token_counts[] = {1, 2, 7, 40};
enum { ROWS = 70 }; /* of each weight below */

static const struct {
    const char *x, *weight, *precision;
    int depth;
    bool packed;
    uint64_t of_x, of_weight[3];
    float right;
} rows[] = {
    {"f32", "u8[70,1] f32[70,1] bf16[70,1] bits=4", "full", 1, true, ONE, {3, ONE, 0}, 3},
    {"f32",
     "u8[70,1] f32[70,1] bf16[70,1] bits=4",
     "int8",
     1,
     true,
     ONE,
     {0, ONE, MINUS_EIGHT},
     -8},
    {"bf16",
     "u8[70,512] f32[70,4] bf16[70,4] bits=4",
     "full",
     512,
     true,
     BF16_ONE,
     {3, ONE, MINUS_EIGHT},
     -2560},
    /* The sum of x, which is 4096s, overflows f16. Each weight is 2^-10. */
    {"f32", "i8[70,32] f16[70,1]", "int8", 32, true, 0x45800000, {1, 0x1400}, 128},
    {"f32",
     "u8[70,32] f16[70,1] f16[70,1] bits=4",
     "int8",
     32,
     true,
     0x45800000,
     {0, 0, 0x1400},
     128},
    /* Neighbouring products of the largest bytes overflow 16 bits. */
    {"f32", "u8[70,256]", "int8", 256, true, ONE, {255}, 255 * 256},
    {"f32", "i8[70,256]", "int8", 256, true, 0xbf800000, {0x80}, 128 * 256},
    /* An x that is too small or too large for 127 / x to be normal. */
    {"f32", "i8[70,128]", "int8", 128, true, 0x00400000, {1}, 0x1p-120F},
    {"f32", "i8[70,128] f32[70,1]", "int8", 128, true, 0x7f000000, {1, 0x35800000}, 0x1p114F},
    /* A long row of 0.1s would drift in a single chain of sums. */
    {"f32", "bf16[70,16384]", "full", 16384, false, 0x3dcccccd, {BF16_ONE}, 1638.4F},
    {"f32", "f32[70,16384]", "full", 16384, true, 0x3dcccccd, {ONE}, 1638.4F},
    /* Products of bf16 pairs would flush a subnormal x, weight or product. */
    {"bf16", "bf16[70,64]", "full", 64, false, 0x0001, {0x7e80}, 0.5F},
    {"bf16", "bf16[70,64]", "full", 64, true, 0x7e80, {0x0001}, 0.5F},
    {"bf16", "bf16[70,64]", "full", 64, false, 0x1f80, {0x1c80}, 0x1p-128F}};

START_TEST(each_row_holds) {
    open_cpu();
    for (int t = 0; t < COUNT(token_counts); t++) {
        const int tokens = token_counts[t];
        const opdock_case *made =
            make_case(format("linear %s[%d,%d] bf16[%d,%d] precision=%s", rows[_i].x, tokens,
                             rows[_i].depth, ROWS, rows[_i].depth, rows[_i].precision));
        set_all(made, OPDOCK_LINEAR_X, rows[_i].of_x);
        set_all(made, OPDOCK_LINEAR_WEIGHT, rows[_i].of_weight[0]);
        if (rows[_i].packed)
            use_packed(made, rows[_i].weight, rows[_i].of_weight);
        const char *impl = NULL;
        for (int index = 0; (impl = impl_at(index)); index++) {
            set_all(made, OPDOCK_LINEAR_OUT, 0);
            assert_ok(call_case(made, scope_of(NULL, impl)));
            for (int i = 0; i < tokens * ROWS; i++)
                if (!(fabs(result_at(made, i) / (double)rows[_i].right - 1) < 1e-5))
                    ck_abort_msg("%s gives %a for %d tokens", impl, result_at(made, i), tokens);
        }
    }
}

static const struct {
    const char *packed, *options;
} kinds[] = {{NULL, ""},
             {NULL, "activation=silu gated=true norm_weight=f32[512]"},
             {"bf16[300,512]", "activation=relu"},
             {"u8[300,512] f16[300,4] f16[300,4] bits=4", ""},
             {"u8[300,512] f16[300,4] f16[300,4] bits=4", "precision=int8 gated=true"},
             {"i8[300,512] i8[300,32] bits=6 super_scale=f16[300,2]", "precision=int8"}};

static const opdock_case *make_kind(int kind, int tokens) {
    const opdock_case *made =
        make_case(format("linear bf16[%d,512] bf16[300,512] %s", tokens, kinds[kind].options));
    if (kinds[kind].packed)
        use_packed(made, kinds[kind].packed, NULL);
    return made;
}

START_TEST(a_nan_reaches_its_own_row_and_no_other) {
    open_cpu();
    for (int t = 0; t < COUNT(token_counts); t++) {
        const opdock_case *made = make_kind(_i, token_counts[t]);
        const int64_t width = made->tensors[OPDOCK_LINEAR_OUT].shape[1];
        ((uint16_t *)made->tensors[OPDOCK_LINEAR_X].data)[301] = 0x7fc0;
        const char *impl = NULL;
        for (int index = 0; (impl = impl_at(index)); index++) {
            assert_ok(call_case(made, scope_of(NULL, impl)));
            for (int64_t i = 0; i < token_counts[t] * width; i++)
                if (!isnan(result_at(made, i)) == (i < width))
                    ck_abort_msg("%s: element %d is %g", impl, (int)i, result_at(made, i));
        }
    }
}

START_TEST(the_bits_are_the_same_at_any_thread_count) {
    open_cpu();
    for (int t = 0; t < COUNT(token_counts); t++) {
        const opdock_case *made = make_kind(_i, token_counts[t]);
        const char *impl = NULL;
        for (int index = 0; (impl = impl_at(index)); index++) {
            assert_ok(call_case(made, scope_of("cpu.threads=1", impl)));
            const void *alone = download(made, OPDOCK_LINEAR_OUT);
            for (int threads = 2; threads < 12; threads += 9) {
                set_all(made, OPDOCK_LINEAR_OUT, 0);
                assert_ok(call_case(made, scope_of(format("cpu.threads=%d", threads), impl)));
                ck_assert(memcmp(download(made, OPDOCK_LINEAR_OUT), alone,
                                 made->bytes[OPDOCK_LINEAR_OUT]) == 0);
            }
        }
    }
}

#define ANY(of) ((of)[(size_t)rand_r(seed) % COUNT(of)])

static const char *random_weight(unsigned *seed, int count, int depth) {
    static const char *const floats[] = {"bf16", "bf16", "f16", "f32", "f8e4m3"};
    static const char *const layouts[] = {"", "", "+1", "@1,0"};
    static const int bits[] = {4, 5, 6, 8};
    static const int groups[] = {16, 32, 64, 128, 128, 1 << 20};
    const int group = ANY(groups);
    const char *factors = format("f16[%d,%d]", count, depth % group ? 1 : depth / group);
    switch (rand_r(seed) % 5) {
    case 0: return format("pack(%s[%d,%d])", ANY(floats), count, depth);
    case 1: return format("pack(i8[%d,%d] %s bits=%d)", count, depth, factors, ANY(bits));
    case 2: return format("%s[%d,%d]%s", floats[depth % 5], count, depth, ANY(layouts));
    default:
        return format("pack(u8[%d,%d] %s %s bits=%d)", count, depth, factors, factors, ANY(bits));
    }
}

static const char *random_case(unsigned *seed) {
    static const int tokens[] = {1, 1, 1, 2, 3, 4, 5, 7, 9, 10, 12, 16, 17, 31, 33, 67};
    static const int widths[] = {1, 15, 16, 17, 63, 64, 65, 100, 129, 272};
    static const int depths[] = {1, 31, 32, 96, 128, 160, 255, 256, 257, 384, 640};
    static const char *const types[] = {"bf16", "bf16", "f32", "f16"};
    static const char *const precisions[] = {"full", "half", "int8", "int8"};
    const int fusion = rand_r(seed) % 4;
    const int count = ANY(widths) * (fusion == 1 ? 2 : 1);
    const int depth = ANY(depths);
    const char *type = ANY(types);
    const char *x = format("%s[%d,%d]", type, ANY(tokens), depth);
    const char *weight = random_weight(seed, count, depth);
    const char *more = fusion == 1   ? "activation=silu gated=true"
                       : fusion == 2 ? format("up=%s", random_weight(seed, count, depth))
                                     : "";
    return format("linear %s %s f32[%d] %s precision=%s", x, weight, count, more, ANY(precisions));
}

START_TEST(seeded_shapes_pass_the_check_on_several_threads) {
    unsigned seed = (unsigned)_i;
    FILE *cases = fopen("cases.txt", "w");
    for (int i = 0; i < 100; i++)
        fprintf(cases, "%s\n", random_case(&seed));
    ck_assert_int_eq(fclose(cases), 0);
    emulate_amx();
    assert_checked("--impl cpu --flag cpu.threads=3 --flag cpu.thread_bytes=1 --cases cases.txt");
}

START_TEST(tokens_past_a_pass_and_rows_past_a_tile_pass_the_check) {
    emulate_amx();
    assert_checked("--impl cpu 'linear bf16[2100,8] bf16[6,8] gated=true residual=bf16[2100,3]' "
                   "'linear f64[70,8] f64[6,8]' 'linear f32[2,8] f32[9002,8] f32[9002] gated=true' "
                   "'linear f32[8] pack(i8[9002,8]) f32[9002] gated=true precision=int8'");
}

static const char *const encodings[] = {
    "bf16[256,2880]",
    "f8e4m3[256,2880] f32[256,1]",
    "u8[256,2880] f16[256,90] bits=4",
    "u8[1000,896] f16[1000,7] u8[1000,7] bits=4",
    "i8[256,512] i8[256,4] bits=4",
    "u8[3,32,512] u8[3,32,16] u8[3,32,16] bits=5 super_scale=f16[3,32,2] super_offset=f16[3,32,2]",
    "i8[256,512] i8[256,32] bits=6 super_scale=f16[256,2]"};

START_TEST(a_packed_weight_is_within_3_percent_of_its_bits_and_scales) {
    open_cpu();
    opdock_packed packed;
    assert_ok(pack(make_case(format("pack %s", encodings[_i])), &packed));
    const opdock_weight weight = opdock_packed_weight(&packed);
    ck_assert_str_eq(packed.format, "cpu/panels");
    ck_assert_int_le(100 * packed.bytes, 103 * opdock_weight_bytes(&weight));
}

static const struct {
    const char *weight;
    uint8_t last_good, first_bad;
    const char *words;
} ranges[] = {{"u8[70,300] bits=4", 15, 16, "16"},
              {"i8[70,300] bits=5", 15, 16, "16"},
              {"i8[70,300] bits=6", 0xe0, 0xdf, "-33"}};

START_TEST(pack_names_the_first_value_past_its_bits) {
    open_cpu();
    opdock_packed packed;
    const opdock_case *sources = make_case(format("pack %s", ranges[_i].weight));
    set_all(sources, OPDOCK_PACK_WEIGHT, ranges[_i].last_good);
    assert_ok(pack(sources, &packed));
    uint8_t(*values)[300] = sources->tensors[OPDOCK_PACK_WEIGHT].data;
    values[69][0] = values[21][3] = values[20][299] = ranges[_i].first_bad;
    assert_fails(pack(sources, &packed), OPDOCK_ERROR_VALUE,
                 format("weight has %s in row 20, column 299", ranges[_i].words));
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, each_row_holds, rows);
    ADD_TABLE(tests, a_nan_reaches_its_own_row_and_no_other, kinds);
    ADD_TABLE(tests, the_bits_are_the_same_at_any_thread_count, kinds);
    tcase_add_loop_test(tests, seeded_shapes_pass_the_check_on_several_threads, 0, 3);
    tcase_add_test(tests, tokens_past_a_pass_and_rows_past_a_tile_pass_the_check);
    ADD_TABLE(tests, a_packed_weight_is_within_3_percent_of_its_bits_and_scales, encodings);
    ADD_TABLE(tests, pack_names_the_first_value_past_its_bits, ranges);
}
