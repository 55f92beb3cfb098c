/* The cuda plugin's decisions on GPUs that are faked: see fakes/gpu.c. It needs no driver. */
#include "support/support.h"

#include <cuda_runtime_api.h>

#define ATTENTION "attention bf16[4,16,512,64] bf16[4,16,512,64] bf16[4,16,512,64]"

static void open_gpu(int capability, int shared_kib, int architecture, bool is_sm_90a,
                     cudaError_t error) {
    setenv("GPU", format("%d %d %d %d %d", capability, shared_kib, architecture, is_sm_90a, error),
           1);
    add_fake("cuda", "devices: cuda");
    open_device("", "cuda");
}

/* With tensors that have addresses and no memory. */
static opdock_status launch(const char *spelled, const opdock_scope *scope) {
    opdock_case *parsed = NULL;
    assert_ok(opdock_case_parse(context, spelled, &parsed));
    for (uint32_t i = 0; i < parsed->count; i++) {
        parsed->tensors[i].device = opdock_device_describe(device)->place;
        parsed->tensors[i].data = (void *)((uintptr_t)(i + 1) << 40);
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
    static const char *const calls[] = {ATTENTION, "lt f32[9] 1", "copy f32[64,64]@1,0",
                                        "topk f32[9] k=2", "moe_route f32[2,8] k=2"};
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

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, hopper_is_unavailable_where_ptx_was_loaded, 0, 2);
    tcase_add_test(tests, hopper_takes_its_own_machine_code);
    ADD_TABLE(tests, code_that_does_not_load_is_never_launched, failures);
    ADD_TABLE(tests, attention_fits_with_any_features_and_mask, gpus);
    ADD_TABLE(tests, tiles_and_boxes_fit_with_every_input_transposed, gpus);
    ADD_TABLE(tests, selection_fits_with_rows_of_any_length, gpus);
    tcase_add_test(tests, tensor_cores_sum_a_bounded_number_of_keys);
}
