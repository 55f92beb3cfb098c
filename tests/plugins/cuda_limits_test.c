/* The cuda plugin's decisions on GPUs that are faked: see fakes/gpu.c. It needs no driver. */
#include "support/support.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#define ATTENTION "attention bf16[4,16,512,64] bf16[4,16,512,64] bf16[4,16,512,64]"

static void fake_gpu(int capability, int shared_kib, int architecture, bool is_sm_90a,
                     cudaError_t error) {
    setenv("GPU", format("%d %d %d %d %d", capability, shared_kib, architecture, is_sm_90a, error),
           1);
    add_fake("cuda", "devices: cuda");
}

/* cuBLASLt and cuDNN would look for a real GPU. */
static void open_gpu(int capability, int shared_kib, int architecture, bool is_sm_90a,
                     cudaError_t error) {
    fake_gpu(capability, shared_kib, architecture, is_sm_90a, error);
    open_device("plugins: {deny: [cublas, cudnn]}", "cuda");
}

/* `origin` is "pack(...)". */
static void plan_pack(const char *origin, opdock_plan *plan) {
    opdock_case *pack = NULL;
    const char *inside = strchr(origin, '(') + 1;
    assert_ok(
        opdock_case_parse(context, format("pack %.*s", (int)strlen(inside) - 1, inside), &pack));
    *plan = (opdock_plan){.size = sizeof *plan};
    assert_ok(opdock_query(device, pack->op, pack->args, pack->count, NULL, plan));
    opdock_case_free(pack);
}

/* With tensors that have addresses and no memory. */
static opdock_status launch(const char *spelled, const opdock_scope *scope) {
    opdock_case *parsed = NULL;
    assert_ok(opdock_case_parse(context, spelled, &parsed));
    opdock_plan plans[OPDOCK_MAX_PARAMS];
    for (uint32_t i = 0; i < parsed->count; i++) {
        parsed->tensors[i].device = opdock_device_describe(device)->place;
        parsed->tensors[i].data = (void *)((uintptr_t)(i + 1) << 40);
        if (parsed->args[i].tag == OPDOCK_TAG_PACKED) {
            plan_pack(parsed->args[i].as.packed->origin, &plans[i]);
            plans[i].packed.data = parsed->tensors[i].data;
            parsed->args[i] = opdock_packed_value(&plans[i].packed);
        }
    }
    const opdock_status status = call_case(parsed, scope);
    opdock_case_free(parsed);
    return status;
}

static const char *hoppers_reason(void) {
    return explained(ATTENTION, NULL, "candidates|cuda/hopper|reason");
}

START_TEST(hopper_is_unavailable_where_ptx_was_loaded) {
    open_gpu(90, 228, _i ? 90 : 80, false, cudaSuccess);
    assert_contains(hoppers_reason(), "it needs machine code for sm_90a");
    ck_assert_str_eq(explained(ATTENTION, NULL, "chosen"), "cuda/mma");
    assert_ok(launch(ATTENTION, NULL));
}

/* It may still lack the driver's tensor maps. */
START_TEST(hopper_takes_its_own_machine_code) {
    open_gpu(90, 228, 90, true, cudaSuccess);
    ck_assert(strcmp(explained(ATTENTION, NULL, "chosen"), "cuda/hopper") == 0 ||
              strstr(hoppers_reason(), "no tensor maps"));
}

static const struct {
    int capability;
    cudaError_t error;
    const char *reason;
} failures[] = {{75, cudaErrorNoKernelImageForDevice, "it needs compute capability 8.0"},
                {86, cudaErrorNoKernelImageForDevice, "this build has no code"},
                {90, cudaErrorInvalidDeviceFunction, "this build has no code"},
                {120, cudaErrorUnsupportedPtxVersion, "PTX is newer than the driver"},
                {120, cudaErrorJitCompilationDisabled, "JIT"}};

START_TEST(code_that_does_not_load_is_never_launched) {
    static const char *const calls[] = {ATTENTION,
                                        "lt f32[9] 1",
                                        "copy f32[64,64]@1,0",
                                        "topk f32[9] k=2",
                                        "moe_route f32[2,8] k=2",
                                        "linear bf16[1,64] bf16[8,64]",
                                        "rmsnorm f32[2,8]"};
    open_gpu(failures[_i].capability, 100, 0, false, failures[_i].error);
    for (int i = 0; i < COUNT(calls); i++)
        assert_fails(launch(calls[i], NULL), OPDOCK_ERROR_UNSUPPORTED, failures[_i].reason);
}

/* Shared memory is from the CUDA programming guide's table. The last has only 8.0's PTX. */
static const struct {
    int capability, shared_kib, architecture;
} gpus[] = {{80, 164, 80},   {86, 100, 80},   {89, 100, 80},
            {100, 228, 100}, {120, 100, 120}, {120, 100, 80}};
static const char *const floats[] = {"f16", "bf16", "f32", "f64"};

static void open_listed_gpu(int index) {
    open_gpu(gpus[index].capability, gpus[index].shared_kib, gpus[index].architecture, false,
             cudaSuccess);
}

static void assert_launches(const char *spelled, const char *flags) {
    opdock_case *parsed = NULL;
    const opdock_scope *scope = NULL;
    assert_ok(opdock_case_parse(context, spelled, &parsed));
    for (int impl = 0; (scope = impl_scope(parsed, flags, impl)); impl++)
        ck_assert_msg(launch(spelled, scope) == OPDOCK_OK, "%s: %s", spelled, opdock_last_error());
    opdock_case_free(parsed);
}

START_TEST(attention_fits_with_any_features_and_mask) {
    static const char *const masks[] = {"", "mask=bool[900]", "mask=bf16[900]", "mask=f64[900]"};
    open_listed_gpu(_i);
    for (int type = 0; type < COUNT(floats); type++) {
        for (int features = 64; features <= 256; features *= 2) {
            for (int form = 0; form < 2 * COUNT(masks); form++) {
                const char *keys = format("%s[1,8,900,%d]", floats[type], features);
                const char *spelled =
                    format("attention %s[1,8,%d,%d] %s %s %s", floats[type], form % 2 ? 1 : 900,
                           features, keys, keys, masks[form / 2]);
                assert_launches(spelled, "cuda.decode_bytes=1048576");
                if (type < 2)
                    assert_ok(launch(spelled, scope_of(NULL, "cuda/mma")));
            }
        }
    }
}

/* An fp8 cache, pages and a ragged batch each have kernels or passes of their own. */
START_TEST(serving_attention_fits_with_any_features) {
    static const char *const caches[] = {"bf16", "f8e4m3"};
    static const char *const forms[][2] = {
        {"1,32,1", "kv_len=i32[1] page_table=i32[1,64]"},
        {"64,32,1", "kv_len=i32[64] page_table=i32[64,512] mask=f32[8192]"},
        {"1,32,900", "kv_len=i32[9] page_table=i32[9,512] q_offsets=i32[10]"}};
    open_listed_gpu(_i);
    for (int features = 64; features <= 256; features *= 2) {
        for (int i = 0; i < COUNT(caches) * COUNT(forms); i++) {
            const char *pool = format("%s[99,8,16,%d]", caches[i % 2], features);
            const char *spelled = format("attention bf16[%s,%d] %s %s %s", forms[i / 2][0],
                                         features, pool, pool, forms[i / 2][1]);
            assert_ok(launch(spelled, scope_of("cuda.decode_bytes=1048576", "cuda/decode")));
            assert_ok(launch(spelled, scope_of(NULL, "cuda/mma")));
        }
    }
}

START_TEST(tiles_and_boxes_fit_with_every_input_transposed) {
    static const char *const types[] = {"f16", "f32", "f64", "u8"};
    const char *const flags = "cuda.box_bytes=49152";
    open_listed_gpu(_i);
    for (int i = 0; i < 2 * COUNT(types); i++) {
        const char *shape = i % 2 ? "[8192,8191]@1,0" : "[8192,8192]@1,0";
        const char *first = format("%s%s", types[i / 2], shape);
        for (int j = 0; j < COUNT(types); j++) {
            const char *second = format("%s%s", types[j], shape);
            assert_launches(format("copy %s dtype=%s", first, types[j]), flags);
            assert_launches(format("lt %s %s", first, second), flags);
            if (*first == 'f' && *second == 'f')
                assert_launches(format("lerp %s %s %s", first, first, second), flags);
        }
    }
    assert_launches("lt f32[2^27] 0.5", "cuda.bytes_in_flight=4096,cuda.block_warps=16");
}

START_TEST(selection_fits_with_rows_of_any_length) {
    open_listed_gpu(_i);
    for (int length = 500; length < 300000; length += length / 2) {
        for (int type = 1; type < COUNT(floats); type++) {
            const char *x = format("%s[200,%d]", floats[type], length);
            assert_launches(format("topk %s k=%d", x, length / 20), NULL);
            assert_launches(format("argpartition %s kth=99", x), "cuda.team_warps=1");
            assert_launches(format("argsort %s", x), NULL);
        }
        assert_launches(format("moe_route f32[200,%d] k=8", length), NULL);
    }
}

/* Even where the rows fill the device. */
START_TEST(tensor_cores_sum_a_bounded_number_of_keys) {
    open_listed_gpu(0);
    assert_contains(
        explained("attention bf16[1,1,2^17,8] bf16[1,1,2^22,8] bf16[1,1,2^22,8]", NULL, "plan"),
        "parts of the keys: 4");
}

#define Q4 "pack(u8[4096,4096] bf16[4096,32] bf16[4096,32] bits=4)"

static const char *const weights[] = {
    "bf16[4096,4096]", Q4, "pack(i8[4096,4096] f64[4096,256] f64[4096,256])",
    ("pack(u8[4096,4096] u8[4096,128] u8[4096,128] bits=5 super_scale=f16[4096,16] "
     "super_offset=f16[4096,16])")};

START_TEST(skinny_fits_with_any_tokens_and_flags) {
    static const int tokens[] = {1, 4, 16, 32, 64, 1000};
    open_listed_gpu(_i);
    const opdock_scope *const scopes[] = {
        scope_of(NULL, "cuda/skinny"),
        scope_of("cuda.ring_bytes=1048576,cuda.row_warps=8,cuda.depth_parts=8", "cuda/skinny")};
    for (int i = 0; i < COUNT(weights) * COUNT(tokens); i++) {
        const int count = tokens[i % COUNT(tokens)];
        const char *spelled = format("linear %s[%d,4096] %s gated=true precision=half %s",
                                     count == 4 ? "f32" : "bf16", count, weights[i / COUNT(tokens)],
                                     count <= 4 ? "norm_weight=f32[4096]" : "");
        for (int scope = 0; scope < COUNT(scopes); scope++)
            ck_assert_msg(launch(spelled, scopes[scope]) == OPDOCK_OK, "%s: %s", spelled,
                          opdock_last_error());
    }
}

START_TEST(sample_and_experts_fit_at_any_size) {
    open_listed_gpu(_i);
    for (int size = 1; size < 3000000; size *= 5) {
        assert_launches(format("sample f32[1,%d] f32[1]", size), NULL);
        assert_launches(format("sample bf16[70,%d] f32[70]", size / 5 + 1), NULL);
    }
    for (int tokens = 1; tokens < 2000; tokens *= 3)
        assert_launches(format("moe bf16[%d,256] f32[%d,4] i32[%d,4] bf16[32,256,256] "
                               "bf16[32,256,128]",
                               tokens, tokens, tokens),
                        NULL);
}

START_TEST(a_packed_weight_is_within_3_percent_of_its_bits_and_scales) {
    static const struct {
        const char *origin;
        int64_t bytes;
    } sizes[] = {
        {"pack(bf16[1001,577])", INT64_C(1001) * 577 * 2},
        {"pack(u8[1001,576] f16[1001,9] f16[1001,9] bits=4)", INT64_C(1001) * (288 + 36)},
        {"pack(i8[1001,512] i8[1001,32] bits=6 super_scale=f16[1001,2])", INT64_C(1001) * 2 * 210},
        {"pack(f8e4m3[8,768,2048] f32[8,768,1])", INT64_C(8) * 768 * 2052}};
    open_listed_gpu(0);
    for (int i = 0; i < COUNT(sizes); i++) {
        opdock_plan plan;
        plan_pack(sizes[i].origin, &plan);
        ck_assert_str_eq(plan.packed.format, "cuda/fragments");
        ck_assert_int_ge(plan.packed.bytes, sizes[i].bytes);
        ck_assert_int_le(plan.packed.bytes, sizes[i].bytes + sizes[i].bytes * 3 / 100);
    }
}

static const struct {
    const char *spelled, *with_cublas, *without;
} routes[] = {
    {"bf16[16,4096] bf16[4096,4096]", "cuda/skinny", "cuda/skinny"},
    {"bf16[32,4096] " Q4, "cuda/skinny", "cuda/skinny"},
    {"bf16[512,4096] " Q4, "cuda/wide", "cuda/wide"},
    {"bf16[16,4096] " Q4 " norm_weight=bf16[4096]", "rmsnorm by cuda/teams, linear by cuda/skinny",
     "rmsnorm by cuda/teams, linear by cuda/skinny"},
    {"bf16[512,4096] bf16[4096,4096] bf16[4096]", "cublas/matmul", "add by cuda/packed"},
    {"bf16[512,4096] pack(bf16[4096,4096])", "linear by cublas/matmul", "linear by cuda/wide"},
    {"bf16[2048,4096] " Q4, "unpack by cuda/fragments, linear by cublas/matmul",
     "unpack by cuda/fragments, linear by cuda/wide"},
    {"bf16[64,2048] bf16[128,1536,2048] ids=i32[64,8]", "cuda/skinny", "cuda/skinny"},
    {"bf16[4096,2048] bf16[128,1536,2048] ids=i32[4096,8]", "cuda/wide", "cuda/wide"},
    {"f32[512,4096] bf16[4096,4096] precision=half", "cublas/matmul", "cuda/general"},
    {"f32[1,4096] f32[4096,4096]", "cublas/matmul", "cuda/general"},
    {"f32[512,4096]:8192,2 f32[4096,4096]", "cuda/general", "cuda/general"}};

static void assert_route(int index, const char *wanted) {
    const char *spelled = format("linear %s", routes[index].spelled);
    assert_contains(
        format("%s %s", explained(spelled, NULL, "chosen"), explained(spelled, NULL, "steps")),
        wanted);
}

START_TEST(linear_runs_without_cublas) {
    open_gpu(90, 228, 90, true, cudaSuccess);
    assert_route(_i, routes[_i].without);
    assert_ok(launch(format("linear %s", routes[_i].spelled), NULL));
}

START_TEST(few_tokens_take_fused_launches_of_skinny) {
    static const char *const cases[] = {
        "linear_qkv bf16[1,64] bf16[64,64] bf16[16,64] bf16[16,64] norm_weight=bf16[64]",
        "linear_qkv bf16[32,64] bf16[64,64] bf16[16,64] bf16[16,64] bf16[96]",
        "moe bf16[1,64] f32[1,8] i32[1,8] bf16[128,64,64] bf16[128,64,32]"};
    open_gpu(90, 228, 90, true, cudaSuccess);
    for (int i = 0; i < COUNT(cases); i++) {
        assert_contains(explained(cases[i], NULL, "chosen"), "cuda/skinny");
        assert_ok(launch(cases[i], NULL));
    }
}

#ifdef CUBLAS_SONAME
/* Only a call that may run on the library loads it. */
START_TEST(many_tokens_go_to_cublas) {
    fake_gpu(90, 228, 90, true, cudaSuccess);
    open_device("", "cuda");
    assert_ok(launch("linear bf16[1,64] bf16[8,64]", NULL));
    ck_assert(!dlopen(CUBLAS_SONAME, RTLD_LAZY | RTLD_NOLOAD));
    for (int i = 0; i < COUNT(routes); i++)
        assert_route(i, routes[i].with_cublas);
    ck_assert(dlopen(CUBLAS_SONAME, RTLD_LAZY | RTLD_NOLOAD));
}
#endif

#ifdef CUDNN_SONAME
#define LONG_PREFILL "attention bf16[4,16,2048,64] bf16[4,16,2048,64] bf16[4,16,2048,64]"

static long priority_of(const char *impl) {
    return strtol(explained(LONG_PREFILL, NULL, format("candidates|%s|priority", impl)), NULL, 10);
}

/* Decoding and short prefill never load the library. Long prefill still runs if cuDNN declines, as
 * it does where it finds no GPU. */
START_TEST(cudnn_goes_first_where_our_kernels_were_not_measured) {
    enum { HOPPER_PRIORITY = 60 }; /* which is unavailable without a driver */
    const bool is_measured = _i;
    fake_gpu(is_measured ? 90 : 100, 228, 90, is_measured, cudaSuccess);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    open_device("", "cuda");
    assert_ok(launch("attention bf16[4,16,1,64] bf16[4,16,2048,64] bf16[4,16,2048,64]", NULL));
    assert_ok(launch("attention bf16[4,16,99,64] bf16[4,16,99,64] bf16[4,16,99,64]",
                     is_measured ? scope_of(NULL, "cuda/mma") : NULL));
    ck_assert(!dlopen(CUDNN_SONAME, RTLD_LAZY | RTLD_NOLOAD));
    ck_assert_int_eq(priority_of("cudnn/fused") > HOPPER_PRIORITY, !is_measured);
    ck_assert_int_gt(priority_of("cudnn/fused"), priority_of("cuda/mma"));
    assert_contains(explained(LONG_PREFILL, NULL, "chosen"), "cuda/");
}
#endif

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, hopper_is_unavailable_where_ptx_was_loaded, 0, 2);
    tcase_add_test(tests, hopper_takes_its_own_machine_code);
    ADD_TABLE(tests, code_that_does_not_load_is_never_launched, failures);
    ADD_TABLE(tests, attention_fits_with_any_features_and_mask, gpus);
    ADD_TABLE(tests, serving_attention_fits_with_any_features, gpus);
    ADD_TABLE(tests, tiles_and_boxes_fit_with_every_input_transposed, gpus);
    ADD_TABLE(tests, selection_fits_with_rows_of_any_length, gpus);
    ADD_TABLE(tests, skinny_fits_with_any_tokens_and_flags, gpus);
    ADD_TABLE(tests, sample_and_experts_fit_at_any_size, gpus);
    tcase_add_test(tests, a_packed_weight_is_within_3_percent_of_its_bits_and_scales);
    ADD_TABLE(tests, linear_runs_without_cublas, routes);
    tcase_add_test(tests, few_tokens_take_fused_launches_of_skinny);
#ifdef CUBLAS_SONAME
    tcase_add_test(tests, many_tokens_go_to_cublas);
#endif
#ifdef CUDNN_SONAME
    tcase_add_loop_test(tests, cudnn_goes_first_where_our_kernels_were_not_measured, 0, 2);
#endif
    tcase_add_test(tests, tensor_cores_sum_a_bounded_number_of_keys);
}
