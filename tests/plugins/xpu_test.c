/* The xpu plugin's flags, and calls that take it several launches. */
#include "support/support.h"

static const char *const relations[] = {"lt", "le", "gt", "ge", "eq", "ne"};
static const char *const halves[] = {"f16", "bf16"};
/* As f16 or as bf16: zeros, subnormals, the least normal, ordinary values, the greatest, infinities
 * and NaNs, with both signs. */
static const uint16_t spread[] = {0,      1,      0x007f, 0x0080, 0x03ff, 0x0400, 0x3c00, 0x3f81,
                                  0x7bff, 0x7c00, 0x7c01, 0x7f7f, 0x7f80, 0x7f81, 0x7fff, 0x5555};

static const char *flags_for(int combination) {
    return format("xpu.compare_fusion=%d,xpu.fp16_fast=%d", combination & 1, combination >> 1);
}

START_TEST(every_half_compares_alike_under_each_flag) {
    enum { ALL = 1 << 16, OTHERS = 2 * COUNT(spread) };
    const char *type = halves[_i % 2];
    open_device("", device_name);
    opdock_case *made =
        make_case(format("%s %s[%d] %s[%d,1]", relations[_i / 2], type, ALL, type, OTHERS));
    uint16_t *all = keep(malloc(made->bytes[0]));
    uint16_t others[OTHERS];
    for (int bits = 0; bits < ALL; bits++)
        all[bits] = (uint16_t)bits;
    for (int i = 0; i < OTHERS; i++)
        others[i] = (uint16_t)(spread[i / 2] | i % 2 << 15);
    upload(made, 0, all);
    upload(made, 1, others);

    opdock_tensor on_host[] = {made->tensors[0], made->tensors[1], made->tensors[2]};
    on_host[0].data = all;
    on_host[1].data = others;
    on_host[2].data = keep(malloc(made->bytes[2]));
    const opdock_value args[] = {opdock_tensor_value(&on_host[0]), opdock_tensor_value(&on_host[1]),
                                 opdock_tensor_value(&on_host[2])};
    assert_ok(opdock_reference(made->op, args, 3));
    for (int combination = 0; combination < 4; combination++) {
        const opdock_scope *scope = NULL;
        for (int impl = 0; (scope = impl_scope(made, flags_for(combination), impl)); impl++) {
            set_all(made, 2, POISON);
            assert_ok(call_case(made, scope));
            ck_assert_msg(memcmp(download(made, 2), on_host[2].data, made->bytes[2]) == 0,
                          "%s, implementation %d", flags_for(combination), impl);
        }
    }
}

static const struct {
    const char *flags, *cases;
} tunings[] = {{"compare_fusion=off",
                "'le f32[1203] f32[1203]' 'lt i64[1203] u64[1203]' 'ne u8[48,80]@1,0 3'"},
               {"row_packs=3,xpu.row_group=100",
                "'lerp f16[9,1003]:1008,1 f16[9,1] 0.3 out=f16[9,1003]:1008,1'"},
               {"tile_group=1024,xpu.box_group=32", "'copy f16[272,528]@1,0'"},
               {"norm_runs=3,xpu.row_group=32",
                "'add_rmsnorm f16[33,2008] f16[33,2008] f32[2008] out=x r=residual'"},
               {"attention_typed=0",
                "'attention bf16[1,4,150,72] f8e4m3[60,1,16,72] f8e4m3[60,1,16,72] kv_len=i32[3] "
                "page_table=i32[3,20] q_offsets=i32[4] causal=bottom_right window=90 softcap=5 "
                "sinks=f32[4] v_scale=0.3 return_lse=true'"},
               {"sort_group=32",
                "'topk f32[3,3000] k=300' 'moe_route f32[9,5000] k=40 groups=50 top_groups=7'"}};

START_TEST(results_are_right_whatever_the_flags) {
    const struct outcome outcome = command(format("check --device %s --flag xpu.%s %s", device_name,
                                                  tunings[_i].flags, tunings[_i].cases));
    ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
}

/* The listed cases of these ops are all too odd for tiles. */
static const char *const in_tiles[] = {"add bf16[72,136]@1,0 bf16[72,136]",
                                       "activate f32[72,136] silu times=f32[72,136]@1,0"};

START_TEST(arithmetic_is_right_in_tiles) {
    const struct outcome outcome =
        command(format("check --device %s --impl xpu/tiled '%s'", device_name, in_tiles[_i]));
    assert_contains(outcome.out, "1 passed, 0 declined, 0 failed");
}

/* A short list and long ones, a select with a sort and one without, and ties that overflow the
 * list. */
static const char *const long_rows[] = {"f32[9,3000] k=50",
                                        "f32[2,70001] k=2048",
                                        "f32[1,1100001] k=20",
                                        "f32[1,1100001] k=1000",
                                        "f32[1,1100001] k=3000 sorted=false",
                                        "bool[1,1100001] k=20",
                                        "bool[1,1100001] k=1000",
                                        "bf16[3,9000] k=300 sorted=false",
                                        "f32[9,3000] k=2048 largest=false",
                                        "i32[9,3000] k=2500 sorted=false",
                                        "bool[3,9001] k=5",
                                        "bool[3,9001] k=300",
                                        "bool[3,9001] k=5 sorted=false"};

START_TEST(topk_of_long_rows_is_a_radix_select) {
    const char *arguments = format("--device %s 'topk %s'", device_name, long_rows[_i]);
    assert_contains(command(format("explain %s", arguments)).out, "runs on xpu/radix");
    assert_contains(command(format("check --impl xpu/radix %s", arguments)).out,
                    "1 passed, 0 declined, 0 failed");
}

/* More axes than a launch takes, and more entries than scratch is to hold at once. */
static const char *const in_pieces[] = {
    "copy u8[2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,3,2,3]@17,16,15,14,13,12,11,10,9,8,7,6,5,4,3,2,1,0",
    "topk u8[3,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,2,3]@17,16,15,14,13,12,11,10,9,8,7,6,5,4,3,2,1,0 k=2",
    "argsort u8[4100,4100]:1,1 index_dtype=i32",
    "topk f64[2,700001]+1 k=2000",
    "moe_route f32[2,300000] k=2",
    "rmsnorm f32[2,3,2,3,2,3,9]@5,4,3,2,1,0,6",
    "quantize f32[2,3,2,3,2,32]@4,3,2,1,0,5 4 group=16",
    "linear f32[2,3,2,3,2,3,8]@5,4,3,2,1,0,6 f32[9,8] residual=f32[2,3,2,3,2,3,9] out=residual"};

START_TEST(a_call_may_take_several_launches) {
    const struct outcome outcome =
        command(format("check --device %s '%s'", device_name, in_pieces[_i]));
    ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
}

static void assert_flag(const char *spelled, const opdock_scope *scope, const char *value,
                        const char *source) {
    ck_assert_str_eq(explained(spelled, scope, "flags|xpu.fp16_fast|value"), value);
    ck_assert_str_eq(explained(spelled, scope, "flags|xpu.fp16_fast|source"), source);
    ck_assert_int_eq(strstr(explained(spelled, scope, "plan"), "without widening") != NULL,
                     strcmp(value, "true") == 0);
}

START_TEST(each_layer_hides_those_before_it) {
    static const char config[] = "rules: {match: {op: [lt, le], device: xpu}, "
                                 "flags: {xpu.fp16_fast: false}}";
    open_device("", device_name);
    for (int i = 0; i < COUNT(relations); i++) {
        const char *spelled = format("%s f16[64] 1", relations[i]);
        assert_flag(spelled, NULL, "true", "manifest");
        ck_assert_str_eq(explained(spelled, NULL, "flags|xpu.compare_fusion|source"), "manifest");
    }
    assert_flag("lerp f16[64] f16[64] 0.5", NULL, "false", "default");
    ck_assert_str_eq(explained("copy f16[64]", NULL, "flags|xpu.compare_fusion|value"), "false");
    open_device(config, device_name);
    assert_flag("lt f16[64] 1", NULL, "false", "config");
    assert_flag("gt f16[64] 1", NULL, "true", "manifest");
    setenv("OPDOCK_FLAGS", "xpu.fp16_fast=on", 1);
    open_device(config, device_name);
    unsetenv("OPDOCK_FLAGS");
    assert_flag("lt f16[64] 1", NULL, "true", "environment");
    assert_flag("lt f16[64] 1", scope_of("xpu.fp16_fast=no", NULL), "false", "scope");
}

static const char *const drawn[] = {"'copy f16[512,512]@1,0'", "'copy f16[2049,1023]@1,0'"};

START_TEST(explain_gives_the_chosen_layout_plan) {
    const struct outcome outcome =
        command(format("explain --device %s --svg plan.svg %s", device_name, drawn[_i]));
    assert_contains(outcome.out, _i ? "runs on xpu/boxed" : "runs on xpu/tiled");
    assert_contains(outcome.out, "conflict degrees");
    assert_contains(read_file("plan.svg", NULL), "</svg>");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, every_half_compares_alike_under_each_flag, 0, 2 * COUNT(relations));
    ADD_TABLE(tests, results_are_right_whatever_the_flags, tunings);
    ADD_TABLE(tests, arithmetic_is_right_in_tiles, in_tiles);
    ADD_TABLE(tests, topk_of_long_rows_is_a_radix_select, long_rows);
    ADD_TABLE(tests, a_call_may_take_several_launches, in_pieces);
    tcase_add_test(tests, each_layer_hides_those_before_it);
    ADD_TABLE(tests, explain_gives_the_chosen_layout_plan, drawn);
}
