/* Selection from C: the wrappers, the limits, and whether the judges of `opdock check` can fail. */
#include "support/support.h"

#include <math.h>

static opdock_ops open_ops(void) {
    opdock_ops ops;
    open_device("", device_name);
    assert_ok(opdock_ops_find(opdock_get_api(OPDOCK_ABI), context, &ops));
    return ops;
}

#define assert_holds(made, arg, type, ...)                                                         \
    ck_assert_mem_eq(download(made, arg), ((type[]){__VA_ARGS__}), sizeof((type[]){__VA_ARGS__}))

START_TEST(the_wrappers_pass_their_options) {
    const opdock_ops ops = open_ops();
    const opdock_case *made = make_case("topk f32[4,1] k=4 axis=0 index_dtype=i32");
    const opdock_tensor *x = &made->tensors[OPDOCK_TOPK_X];
    const opdock_tensor *values = &made->tensors[OPDOCK_TOPK_VALUES];
    const opdock_tensor *indices = &made->tensors[OPDOCK_TOPK_INDICES];
    opdock_select_options how = OPDOCK_SELECT_DEFAULTS;
    upload(made, OPDOCK_TOPK_X, (float[]){5, 7, 4, 7});
    assert_fails(opdock_topk(&ops, device, x, 4, NULL, values, indices, NULL), OPDOCK_ERROR_VALUE,
                 "k is 4");
    how.axis = 0;
    assert_ok(opdock_topk(&ops, device, x, 4, &how, values, indices, NULL));
    assert_holds(made, OPDOCK_TOPK_VALUES, float, 7, 7, 5, 4);
    assert_holds(made, OPDOCK_TOPK_INDICES, int32_t, 1, 3, 0, 2);
    assert_ok(opdock_sort(&ops, device, x, &how, values, NULL));
    assert_holds(made, OPDOCK_TOPK_VALUES, float, 4, 5, 7, 7);
    assert_ok(opdock_argpartition(&ops, device, x, 1, &how, indices, NULL));
    assert_holds(made, OPDOCK_TOPK_INDICES, int32_t, 2, 0);
    how.descending = true;
    assert_ok(opdock_argsort(&ops, device, x, &how, indices, NULL));
    assert_holds(made, OPDOCK_TOPK_INDICES, int32_t, 1, 3, 0, 2);
    set_all(made, OPDOCK_TOPK_VALUES, 0);
    assert_ok(opdock_partition(&ops, device, x, -3, &how, values, NULL));
    assert_holds(made, OPDOCK_TOPK_VALUES, float, 4, 5, 7, 7);
}

START_TEST(the_moe_wrapper_passes_its_options) {
    const opdock_ops ops = open_ops();
    const opdock_case *made = make_case("moe_route f32[1,4] k=2 bias=f32[4]");
    const opdock_tensor *all = made->tensors;
    upload(made, OPDOCK_MOE_ROUTE_LOGITS, (float[]){0, -INFINITY, 0, 0});
    upload(made, OPDOCK_MOE_ROUTE_BIAS, (float[]){0.3F, 0, 0, 0.1F});
    assert_ok(opdock_moe_route(&ops, device, all, 2, NULL, all + OPDOCK_MOE_ROUTE_WEIGHTS,
                               all + OPDOCK_MOE_ROUTE_IDS, NULL));
    assert_holds(made, OPDOCK_MOE_ROUTE_IDS, int32_t, 0, 2);
    const opdock_moe_route_options how = {
        OPDOCK_SIGMOID, all + OPDOCK_MOE_ROUTE_BIAS, 2, 1, false, 3};
    assert_ok(opdock_moe_route(&ops, device, all, 2, &how, all + OPDOCK_MOE_ROUTE_WEIGHTS,
                               all + OPDOCK_MOE_ROUTE_IDS, NULL));
    assert_holds(made, OPDOCK_MOE_ROUTE_IDS, int32_t, 3, 2);
    ck_assert_float_eq_tol(*(float *)download(made, OPDOCK_MOE_ROUTE_WEIGHTS), 1.5F, 1e-6F);
}

/* Expert 0 has the logit `first`, and the others `rest`. A bias chooses experts 1 and 2. */
static const struct {
    const char *options;
    int tokens, experts;
    float first, rest;
    double weight;
} small_scores[] = {
    {"scoring=sigmoid", 1, 8, -90, -90, 8.194012624e-20},
    {"scoring=sigmoid", 40, 8, -100, -100, 3.720075976e-24},
    {"scoring=sigmoid", 2, 600, -130, -130, 3.481106840e-37},
    {"scoring=sigmoid renormalize=false scale=1e30", 40, 8, -120, -120, 7.667648074e-23},
    {"scoring=sigmoid scale=1e38", 1, 8, -200, -200, 1.383896527e-29},
    {"scoring=softmax", 40, 8, 60, -60, 7.667648074e-33},
    {"scoring=softmax", 2, 600, 0, -100, 3.720075976e-24},
    {"scoring=softmax renormalize=false scale=1e30", 1, 8, 120, 0, 7.667648074e-23},
    /* 1 / (e + 999999), whose many equal terms make a running sum drift. */
    {"scoring=softmax renormalize=false", 1, 1000000, 1, 0, 9.999982817e-7}};

START_TEST(a_weight_is_accurate_however_small_its_score) {
    const int experts = small_scores[_i].experts;
    const int tokens = small_scores[_i].tokens;
    open_device("", device_name);
    const opdock_case *made = make_case(format("moe_route f32[%d,%d] k=2 bias=f32[%d] %s", tokens,
                                               experts, experts, small_scores[_i].options));
    float *logits = download(made, OPDOCK_MOE_ROUTE_LOGITS);
    float *bias = download(made, OPDOCK_MOE_ROUTE_BIAS);
    for (int i = 0; i < tokens * experts; i++) {
        logits[i] = i % experts ? small_scores[_i].rest : small_scores[_i].first;
        bias[i % experts] = i % experts == 1 || i % experts == 2 ? 2 : 0;
    }
    upload(made, OPDOCK_MOE_ROUTE_LOGITS, logits);
    upload(made, OPDOCK_MOE_ROUTE_BIAS, bias);
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
        set_all(made, OPDOCK_MOE_ROUTE_WEIGHTS, 0);
        assert_ok(call_case(made, scope));
        const float *weights = download(made, OPDOCK_MOE_ROUTE_WEIGHTS);
        for (int i = 0; i < 2 * tokens; i++)
            if (!(fabs(weights[i] / small_scores[_i].weight - 1) <= 2e-5))
                ck_abort_msg("weight %d by implementation %d is %.9g", i, impl, weights[i]);
    }
}

START_TEST(a_weight_that_underflowed_is_caught) {
    open_device("", "cpu");
    const opdock_case *made = make_case("moe_route f32[1,2] k=2 scoring=sigmoid");
    upload(made, OPDOCK_MOE_ROUTE_LOGITS, (float[]){-90, -90});
    assert_ok(opdock_reference(made->op, made->args, made->count));
    assert_ok(opdock_verify(made->op, made->args, made->args, made->count));
    set_all(made, OPDOCK_MOE_ROUTE_WEIGHTS, 0);
    assert_fails(opdock_verify(made->op, made->args, made->args, made->count),
                 OPDOCK_ERROR_MISMATCH, "is 0 and should be 8.194");
}

static const struct {
    const char *spelled, *words;
} refusals[] = {{"topk f32[3,5] k=6", "k is 6"},
                {"topk f32[3,5] k=-1", "k is -1"},
                {"topk f32[3,5] k=1 axis=2", "axis is 2"},
                {"sort f32[3,5] axis=-3", "axis is -3"},
                {"sort f32[] axis=1", "axis is 1"},
                {"partition f32[3,5] kth=5", "kth is 5"},
                {"argpartition f32[3,5] kth=-6", "kth is -6"},
                {"argsort u8[2147483649] index_dtype=i32", "2147483649"},
                {"moe_route f32[2,10] k=2 groups=3", "groups is 3"},
                {"moe_route f32[2,10] k=2 groups=0", "groups is 0"},
                {"moe_route f32[2,0] k=0 groups=4294967296", "groups is 4294967296"},
                {"moe_route f32[2,10] k=2 groups=2 top_groups=3", "top_groups is 3"},
                {"moe_route f32[2,10] k=6 groups=2", "k is 6"},
                {"moe_route f32[2,10] k=1 groups=10 bias=f32[10]", "groups is 10"},
                {"moe_route f32[2,10] k=1 bias=f32[9]", "f32[9]"},
                {"moe_route f32[10] k=1", "f32[10]"}};

START_TEST(a_value_out_of_range_is_named) {
    opdock_case *parsed = NULL;
    open_device("", device_name);
    assert_fails(opdock_case_parse(context, refusals[_i].spelled, &parsed), OPDOCK_ERROR_VALUE,
                 refusals[_i].words);
}

/* Each swaps two elements of the right output, and then, if that is still right, repeats one. */
static const struct {
    const char *spelled;
    uint32_t output;
    size_t first, second;
    bool still_right;
} tamperings[] = {{"topk f32[1,9] k=4", OPDOCK_TOPK_INDICES, 0, 3, false},
                  {"topk f32[1,9] k=4 sorted=false", OPDOCK_TOPK_INDICES, 0, 3, true},
                  {"topk f32[1,9] k=4 sorted=false", OPDOCK_TOPK_VALUES, 0, 3, true},
                  {"partition f32[1,9] kth=4", OPDOCK_PARTITION_OUT, 0, 3, true},
                  {"partition f32[1,9] kth=4", OPDOCK_PARTITION_OUT, 3, 4, false},
                  {"argpartition f32[1,9] kth=4", OPDOCK_ARGPARTITION_OUT, 5, 8, true},
                  {"argpartition f32[1,9] kth=4", OPDOCK_ARGPARTITION_OUT, 0, 8, false},
                  {"moe_route f32[1,9] k=4", OPDOCK_MOE_ROUTE_IDS, 1, 2, false},
                  {"moe_route f32[1,9] k=4", OPDOCK_MOE_ROUTE_WEIGHTS, 1, 2, false}};

static const opdock_case *solved(const char *spelled) {
    const opdock_case *made = make_case(spelled);
    upload(made, 0, (float[]){3, 9, 1, 7, 5, 2, 8, 4, 6});
    assert_ok(opdock_reference(made->op, made->args, made->count));
    return made;
}

START_TEST(a_result_is_judged_by_what_the_op_promises) {
    open_device("", "cpu");
    const opdock_case *right = solved(tamperings[_i].spelled);
    const opdock_case *got = solved(tamperings[_i].spelled);
    const opdock_tensor *output = &got->tensors[tamperings[_i].output];
    const size_t size = output->dtype.bits / 8;
    char *first = (char *)output->data + tamperings[_i].first * size;
    char *second = (char *)output->data + tamperings[_i].second * size;
    char held[8];
    memcpy(held, first, size);
    memcpy(first, second, size);
    memcpy(second, held, size);
    if (tamperings[_i].still_right) {
        assert_ok(opdock_verify(got->op, right->args, got->args, got->count));
        memcpy(second, first, size);
    }
    assert_fails(opdock_verify(got->op, right->args, got->args, got->count), OPDOCK_ERROR_MISMATCH,
                 "");
}

static void put_byte(void *memory, size_t offset, uint8_t byte) {
    assert_ok(opdock_transfer(device, OPDOCK_TO_DEVICE, memory, offset, &byte, 1, NULL));
}

/* Needs 4 GiB on the device. All is 1 but a few bytes, most of which lie past 2^32. */
START_TEST(offsets_and_positions_pass_2_to_the_32) {
    const int64_t far = INT64_C(1) << 32;
    const int64_t length = far + 256;
    const opdock_ops ops = open_ops();
    const opdock_case *ones = make_case("copy u8[1]");
    opdock_tensor x = ones->tensors[0];
    set_all(ones, 0, 1);
    x.shape = &length;
    x.strides = NULL;
    assert_ok(opdock_allocate(device, (size_t)length, &x.data));
    assert_ok(opdock_copy(&ops, device, &ones->tensors[0], &x, NULL));
    put_byte(x.data, 7, 8);
    put_byte(x.data, (size_t)far + 200, 9);
    put_byte(x.data, (size_t)far + 5, 8);

    const opdock_case *best = make_case("topk u8[4] k=4");
    assert_ok(opdock_topk(&ops, device, &x, 4, NULL, &best->tensors[OPDOCK_TOPK_VALUES],
                          &best->tensors[OPDOCK_TOPK_INDICES], NULL));
    assert_holds(best, OPDOCK_TOPK_INDICES, int64_t, far + 200, 7, far + 5, 0);

    /* Two rows that far apart, and then two columns whose elements are. */
    for (int64_t axis = 1; axis >= 0; axis--) {
        opdock_case *made = make_case(axis ? "topk u8[2,256] k=2" : "topk u8[2,8] k=1 axis=0");
        void *own = made->tensors[0].data;
        made->tensors[0].data = x.data;
        made->tensors[0].strides = (int64_t[]){far, 1};
        const opdock_scope *scope = NULL;
        for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
            set_all(made, OPDOCK_TOPK_INDICES, 77);
            assert_ok(call_case(made, scope));
            if (axis)
                assert_holds(made, OPDOCK_TOPK_INDICES, int64_t, 7, 0, 200, 5);
            else
                assert_holds(made, OPDOCK_TOPK_INDICES, int64_t, 0, 0, 0, 0, 0, 1, 0, 0);
        }
        made->tensors[0].data = own;
    }
    assert_ok(opdock_release(device, x.data));
}

static const char *const types[] = {"u8", "bf16", "f32", "f64"};

START_TEST(topk_needs_at_most_a_quarter_of_its_input_and_16_mb) {
    open_device("flags: {cpu.threads: 256}", device_name);
    for (int64_t rows = 1; rows <= 1 << 14; rows = 2 * rows + 1) {
        for (int64_t length = 8; length * rows <= INT64_C(1) << 33; length *= 2) {
            for (int64_t k = 8; k <= length && k <= 2048; k *= 4) {
                char spelled[80];
                opdock_case *parsed = NULL;
                opdock_plan plan = {.size = sizeof plan};
                snprintf(spelled, sizeof spelled, "topk %s[%lld,%lld] k=%lld", types[_i],
                         (long long)rows, (long long)length, (long long)k);
                assert_ok(opdock_case_parse(context, spelled, &parsed));
                assert_ok(
                    opdock_query(device, parsed->op, parsed->args, parsed->count, NULL, &plan));
                ck_assert_msg(plan.scratch_bytes <= parsed->bytes[0] / 4 + 16000000,
                              "%s on %s needs %zu bytes", spelled, plan.impl, plan.scratch_bytes);
                opdock_case_free(parsed);
            }
        }
    }
}

START_TEST(each_class_has_a_case_to_time) {
    const struct outcome outcome =
        command(format("bench --list --classes bf16 --device %s sort topk", device_name));
    ck_assert_int_eq(outcome.status, 0);
    assert_contains(outcome.out, "sort bf16[4,12]\n");
    assert_contains(outcome.out, "topk bf16[4096,64] k=56\n");
    ck_assert_ptr_null(strstr(outcome.out, "topk bf16[4,32] k=64"));
    assert_contains(command("bench --classes f33 sort").err, "f33");
    const char *quick =
        command(format("bench --quick --json --device %s sort 'f32[2,16]'", device_name)).out;
    ck_assert_double_gt(strtod(json_path(quick, "results|0|seconds"), NULL), 0);
    ck_assert_str_eq(json_path(quick, "results|0|ceiling"), "(missing)");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_wrappers_pass_their_options);
    tcase_add_test(tests, the_moe_wrapper_passes_its_options);
    ADD_TABLE(tests, a_weight_is_accurate_however_small_its_score, small_scores);
    tcase_add_test(tests, a_weight_that_underflowed_is_caught);
    ADD_TABLE(tests, a_value_out_of_range_is_named, refusals);
    ADD_TABLE(tests, a_result_is_judged_by_what_the_op_promises, tamperings);
    tcase_add_test(tests, offsets_and_positions_pass_2_to_the_32);
    ADD_TABLE(tests, topk_needs_at_most_a_quarter_of_its_input_and_16_mb, types);
    tcase_add_test(tests, each_class_has_a_case_to_time);
}
