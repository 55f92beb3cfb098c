/* What `opdock check` does not reach of linear on cuda: every way to cut a call of cuda/skinny or
 * cuda/wide, and launches that overlap. */
#include "support/support.h"

/* Each is deep enough to go round the ring, and ends within a stage and within a tile. */
static const char *const deep_cases[] = {
    "bf16[1,9000] bf16[70,9000] bf16[70] activation=silu gated=true norm_weight=bf16[9000]",
    "f16[13,5000] f16[41,5000] residual=f16[13,41] out=residual constant=true",
    "bf16[70,2000] pack(bf16[50,2000]) up=bf16[50,2000] activation=gelu",
    "bf16[1,16512] pack(u8[41,16512] bf16[41,129] bf16[41,129] bits=4) norm_weight=f32[16512]",
    "f16[16,4224] pack(i8[64,4224] f16[64,132] bits=5) activation=silu gated=true",
    "bf16[30,4224] pack(u8[41,4224] f32[41,264] f32[41,264] bits=8)",
    "bf16[1,9000] pack(i8[41,9000] f32[41,1] bits=6)",
    "bf16[130,1152] pack(f8e4m3[41,1152] bf16[41,9])",
    "bf16[2,2112] bf16[40,50,2112] bf16[40,50] ids=i32[2,3] activation=silu gated=true",
    "bf16[45,3,1152] pack(u8[5,41,1152] bf16[5,41,9] bf16[5,41,9] bits=4) ids=i64[45,3]",
    ("f32[9,4352] pack(u8[41,4352] u8[41,136] u8[41,136] bits=4 super_scale=f16[41,17] "
     "super_offset=f16[41,17]) norm_weight=f32[4352] precision=half")};

static const char *const cuts[] = {
    "cuda.depth_parts=0", "cuda.depth_parts=1,cuda.row_warps=1,cuda.skinny_blocks=1",
    "cuda.depth_parts=1,cuda.row_warps=8,cuda.ring_bytes=50000",
    "cuda.depth_parts=2,cuda.row_warps=2,cuda.skinny_blocks=3,cuda.ring_bytes=1048576",
    "cuda.depth_parts=8,cuda.row_warps=4,cuda.prefetch_bytes=0"};

static void assert_all_pass(const char *op, const char *impl, const char *flags,
                            const char *const *cases, int count) {
    char *arguments = format("check --device %s --impl %s --flag %s", device_name, impl, flags);
    for (int i = 0; i < count; i++)
        arguments = format("%s '%s %s'", arguments, op, cases[i]);
    const struct outcome outcome = command(arguments);
    ck_assert_msg(outcome.status == 0, "%s%s", outcome.out, outcome.err);
    assert_contains(outcome.out, format("%d passed, 0 declined", count));
}

START_TEST(every_cut_of_skinny_is_right) {
    const char *qkv = "bf16[3,4200] bf16[80,4200] bf16[16,4200] bf16[21,4200] f32[117]";
    const char *moe = "bf16[2,2112] f32[2,3] i64[2,3] bf16[30,144,2112] bf16[30,2112,72]";
    assert_all_pass("linear", "cuda/skinny", cuts[_i], deep_cases, COUNT(deep_cases));
    assert_all_pass("linear_qkv", "cuda/skinny", cuts[_i], &qkv, 1);
    assert_all_pass("moe", "cuda/skinny", cuts[_i], &moe, 1);
}

/* The last two have enough blocks for two tiles to a warp. */
static const char *const wide_cases[] = {
    "bf16[130,2000] bf16[300,2000] bf16[300] activation=silu gated=true",
    "f16[70,1216] pack(i8[200,1216] f16[200,38] bits=5) residual=f16[70,200] out=residual",
    "f32[33,1001]:2048,2 pack(i8[41,1001] f32[41,1] bits=6) precision=half",
    "bf16[40,1280] pack(u8[41,1280] f32[41,80] f32[41,80] bits=8)",
    "bf16[200,1152] pack(u8[3,64,1152] bf16[3,64,9] bf16[3,64,9] bits=4) ids=i32[200,2] gated=true",
    "bf16[17000,128] pack(u8[24,128] bf16[24,1] bf16[24,1] bits=4) bf16[24]",
    ("bf16[1,256] pack(u8[17008,256] u8[17008,8] u8[17008,8] bits=4 super_scale=f16[17008,1] "
     "super_offset=f16[17008,1])")};

/* Where wide does not run, the steps take its cases. */
START_TEST(every_cut_of_wide_is_right) {
    open_device("", device_name);
    const char *chosen = explained(format("linear %s", wide_cases[4]), NULL, "chosen");
    assert_all_pass("linear", strstr(chosen, "wide") ? "cuda/wide" : "composite/steps",
                    format("cuda.depth_parts=%d", 1 << _i), wide_cases, COUNT(wide_cases));
}

enum { LAYERS = 40 };

/* Each layer reads what the last one wrote, and overwrites what that one read. If the weight is not
 * constant, a copy restores it before each layer and another spoils it after. */
static void *run_chain(bool constant, const char *flags) {
    const opdock_case *layer =
        make_case(format("linear bf16[2,512] bf16[512,512] norm_weight=bf16[512] constant=%s",
                         constant ? "true" : "false"));
    const opdock_case *restore = make_case("copy bf16[512,512]");
    const opdock_case *spoil = make_case("copy bf16[] out=bf16[512,512]");
    const opdock_scope *scope = scope_of(flags, NULL);
    opdock_tensor *tensors = layer->tensors;
    void *const own[] = {restore->tensors[OPDOCK_COPY_OUT].data,
                         spoil->tensors[OPDOCK_COPY_OUT].data};
    upload(restore, OPDOCK_COPY_SRC, download(layer, OPDOCK_LINEAR_WEIGHT));
    set_all(spoil, OPDOCK_COPY_SRC, 0);
    restore->tensors[OPDOCK_COPY_OUT].data = tensors[OPDOCK_LINEAR_WEIGHT].data;
    spoil->tensors[OPDOCK_COPY_OUT].data = tensors[OPDOCK_LINEAR_WEIGHT].data;
    for (int i = 0; i < LAYERS; i++) {
        if (!constant)
            assert_ok(call_case(restore, scope));
        assert_ok(call_case(layer, scope));
        if (!constant)
            assert_ok(call_case(spoil, scope));
        void *x = tensors[OPDOCK_LINEAR_X].data;
        tensors[OPDOCK_LINEAR_X].data = tensors[OPDOCK_LINEAR_OUT].data;
        tensors[OPDOCK_LINEAR_OUT].data = x;
    }
    restore->tensors[OPDOCK_COPY_OUT].data = own[0];
    spoil->tensors[OPDOCK_COPY_OUT].data = own[1];
    return download(layer, OPDOCK_LINEAR_X);
}

START_TEST(overlapped_layers_give_the_bits_of_separate_ones) {
    open_device("", device_name);
    const uint16_t *separate = run_chain(true, "cuda.overlap_launch=false");
    ck_assert((separate[0] & 0x7fff) != 0 && (separate[0] & 0x7fff) < 0x7f80);
    const void *overlapped = run_chain(_i, "cuda.overlap_launch=true");
    ck_assert(memcmp(overlapped, separate, sizeof(uint16_t[2][512])) == 0);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, every_cut_of_skinny_is_right, cuts);
    tcase_add_loop_test(tests, every_cut_of_wide_is_right, 0, 4);
    tcase_add_loop_test(tests, overlapped_layers_give_the_bits_of_separate_ones, 0, 2);
}
