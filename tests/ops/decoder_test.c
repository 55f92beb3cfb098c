/* What the checks of a decoder's ops accept, and what they catch. */
#include "support/support.h"

#include <math.h>

/* Verifies a copy of one output. The reference has run on the buffers of the case. */
static opdock_status verified(const opdock_case *made, uint32_t output, void *copy) {
    opdock_value got[OPDOCK_MAX_PARAMS];
    opdock_tensor tensor = made->tensors[output];
    tensor.data = copy;
    memcpy(got, made->args, made->count * sizeof *got);
    got[output] = opdock_tensor_value(&tensor);
    return opdock_verify(made->op, made->args, got, made->count);
}

/* Bit i of `allowed` is for id i. */
static const struct {
    const char *options;
    float uniform;
    unsigned allowed;
} draws[] = {{"", 0.499F, 1},
             {"", 0.5F, 1 | 2},
             {"", 0.501F, 2},
             {"", 0.99999994F, 8},
             {"top_p=0.749", 0.9F, 2},
             {"top_p=0.75", 0.9F, 2 | 4},
             {"top_p=0.751", 0.9F, 4},
             {"top_k=3", 0.99999994F, 4},
             {"min_p=0.5", 0.9F, 1 | 2},
             {"min_p=0.26", 0.99999994F, 2},
             {"temperature=0", 0.9F, 1}};

START_TEST(a_draw_passes_only_if_rounding_could_give_it) {
    float logits[] = {logf(0.5F), logf(0.25F), logf(0.125F), logf(0.125F), -INFINITY, -1e30F};
    open_device("", "cpu");
    const opdock_case *made = make_case(format("sample f32[1,6] f32[1] %s", draws[_i].options));
    upload(made, OPDOCK_SAMPLE_LOGITS, logits);
    upload(made, OPDOCK_SAMPLE_UNIFORM, &(float){draws[_i].uniform});
    assert_ok(opdock_reference(made->op, made->args, made->count));
    for (int64_t id = -1; id <= COUNT(logits); id++)
        ck_assert_int_eq(verified(made, OPDOCK_SAMPLE_OUT, &id) == OPDOCK_OK,
                         id >= 0 && draws[_i].allowed >> id & 1);
}

#define ROPE_PUT                                                                                   \
    "rope_put f32[1,2,64] f32[1,1,64] f32[1,1,64] i32[1] f32[32] f32[9,1,64] f32[9,1,64] i32[1] "  \
    "k_weight=f32[64]"

static const struct {
    const char *spelled;
    uint32_t output;
} calls[] = {{"add_rmsnorm f32[3,200] f32[3,200] f32[200]", OPDOCK_ADD_RMSNORM_OUT},
             {"add_rmsnorm f32[3,200] f32[3,200] f32[200]", OPDOCK_ADD_RMSNORM_R},
             {"layernorm f32[3,200] f32[200] f32[200]", OPDOCK_LAYERNORM_OUT},
             {"softmax f32[30,20] 0", OPDOCK_SOFTMAX_OUT},
             {"rope f32[3,2,64] i32[3] f32[32]", OPDOCK_ROPE_OUT},
             {ROPE_PUT, OPDOCK_ROPE_PUT_OUT},
             {ROPE_PUT, OPDOCK_ROPE_PUT_K_TABLE},
             {ROPE_PUT, OPDOCK_ROPE_PUT_V_TABLE},
             {"linear f32[9,64] f32[4,20,64] ids=i32[9,2]", OPDOCK_LINEAR_OUT},
             {"moe f32[9,64] f32[9,2] i32[9,2] f32[4,64,64] f32[4,64,32]", OPDOCK_MOE_OUT}};

START_TEST(an_element_that_is_off_by_a_thousandth_is_caught) {
    open_device("", "cpu");
    const opdock_case *made = make_case(calls[_i].spelled);
    const uint32_t output = calls[_i].output;
    assert_ok(opdock_reference(made->op, made->args, made->count));
    float *copy = download(made, output);
    assert_ok(verified(made, output, copy));
    for (size_t i = 0; i < made->bytes[output] / sizeof *copy; i += 37) {
        const float right = copy[i];
        copy[i] = isfinite(right) ? right + 1e-3F * fmaxf(1, fabsf(right)) : 0;
        assert_fails(verified(made, output, copy), OPDOCK_ERROR_MISMATCH, "should be");
        copy[i] = right;
    }
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_draw_passes_only_if_rounding_could_give_it, draws);
    ADD_TABLE(tests, an_element_that_is_off_by_a_thousandth_is_caught, calls);
}
