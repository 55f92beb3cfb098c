/* Packed weights: how a format is chosen, who reads it, and what is refused. The fake has the
 * formats `rows`, for few tokens, and `columns`. */
#include "support/support.h"

static opdock_ops ops;

static void open_with(const char *config, const char *name) {
    add_toy("");
    add_fake("formats", "provides: [cpu, toy]");
    open_device(config, name);
    assert_ok(opdock_ops_find(opdock_get_api(OPDOCK_ABI), context, &ops));
}

/* Packs [[1,2,3],[4,5,6]] as a host would, into memory of the host's. */
static opdock_packed pack_for(int64_t tokens, const opdock_scope *scope) {
    const opdock_options options = {.size = sizeof options, .scope = scope};
    const opdock_case *source = make_case("copy f32[2,3]");
    upload(source, 0, (float[]){1, 2, 3, 4, 5, 6});
    opdock_pack_options how = OPDOCK_PACK_DEFAULTS;
    how.tokens = tokens;
    opdock_plan plan = {.size = sizeof plan};
    assert_ok(opdock_pack_query(&ops, device, source->tensors, &how, &options, &plan));
    ck_assert_int_eq(plan.outputs[0].shape[0], plan.packed.bytes);
    plan.packed.data = make_case(format("copy u8[%d]", (int)plan.packed.bytes + 64))->tensors->data;
    plan.packed.byte_offset = 64;
    assert_ok(opdock_pack(&ops, device, source->tensors, &how, &plan.packed, &options));
    set_all(source, 0, 0); /* it needs its source no longer */
    return plan.packed;
}

/* Multiplies [1,10,100] by it. */
static opdock_status multiply(const opdock_packed *packed, const opdock_scope *scope) {
    const opdock_options options = {.size = sizeof options, .scope = scope};
    const opdock_case *made = make_case("linear f32[3] f32[2,3]");
    upload(made, OPDOCK_LINEAR_X, (float[]){1, 10, 100});
    const opdock_status status =
        opdock_linear(&ops, device, &made->tensors[OPDOCK_LINEAR_X], opdock_packed_value(packed),
                      NULL, &made->tensors[OPDOCK_LINEAR_OUT], &options);
    const float *out = download(made, OPDOCK_LINEAR_OUT);
    ck_assert(status != OPDOCK_OK || (out[0] == 321 && out[1] == 654));
    return status;
}

static const struct {
    const char *config, *impl;
    int64_t tokens;
    const char *format;
} choices[] = {
    {"", NULL, 1, "formats/rows"},
    {"", NULL, 512, "formats/columns"},
    {"", NULL, INT64_MAX, "formats/columns"},
    {"", "formats/columns", 1, "formats/columns"},
    {"", "formats/from_columns", 1, "formats/columns"},
    {"", "formats", 512, "formats/columns"},
    {"rules: [{match: {op: linear}, prefer: formats/columns}]", NULL, 1, "formats/columns"},
    {"plugins: {deny: [formats/to_rows]}", NULL, 1, "formats/columns"},
    {"profile: tuned.yaml", NULL, 1, "formats/columns"}};

START_TEST(the_route_of_linear_chooses_the_format) {
    write_file("tuned.yaml", "profile: 1\ndevices:\n- {kind: toy, model: Toy A100, routes: [{case: "
                             "'linear f32[1,8] pack(f32[8,8])', order: [formats/columns]}], "
                             "plugins: {formats: 1.0.0}}");
    open_with(choices[_i].config, "toy");
    const opdock_packed packed = pack_for(choices[_i].tokens, scope_of(NULL, choices[_i].impl));
    ck_assert_str_eq(packed.format, choices[_i].format);
    ck_assert_int_eq(packed.bytes, 24);
    assert_ok(multiply(&packed, NULL));
}

START_TEST(a_call_goes_only_to_those_that_read_the_format) {
    open_with("", "cpu");
    const opdock_packed packed = pack_for(512, NULL);
    assert_fails(multiply(&packed, scope_of(NULL, "formats/rows")), OPDOCK_ERROR_UNSUPPORTED,
                 "formats/rows: the weight is packed in another format");
    assert_fails(multiply(&packed, scope_of(NULL, "formats/bare")), OPDOCK_ERROR_UNSUPPORTED,
                 "formats/bare: it reads no packed weights");
    assert_fails(multiply(&packed, scope_of(NULL, "reference")), OPDOCK_ERROR_UNSUPPORTED,
                 "reference/plain: the weight is packed in another format");
    assert_ok(multiply(&packed, scope_of(NULL, "composite"))); /* which unpacks it */
    const opdock_packed plain = pack_for(1, scope_of(NULL, "reference"));
    assert_ok(multiply(&plain, scope_of(NULL, "reference")));
}

START_TEST(a_weight_of_another_device_or_context_is_refused) {
    open_with("fallback: host", "toy:0");
    opdock_packed packed = pack_for(1, NULL);
    opdock_device *const first = device;
    assert_ok(opdock_device_open(context, "toy:1", &device));
    assert_fails(
        multiply(&packed, NULL), OPDOCK_ERROR_VALUE,
        "linear: weight was packed for another device (DLPack type 12, index 0) than toy:1");
    device = first;
    release_cases();
    open_with("", "toy:0");
    assert_fails(multiply(&packed, NULL), OPDOCK_ERROR_VALUE,
                 "weight was packed in another context");
}

START_TEST(a_spoilt_description_is_refused) {
    open_with("", "toy");
    const opdock_packed sound = pack_for(1, NULL);
    opdock_packed packed = sound;
    packed.byte_offset = 4;
    assert_fails(multiply(&packed, NULL), OPDOCK_ERROR_VALUE, "weight is not aligned to 64 bytes");
    packed = sound;
    packed.data = NULL;
    assert_fails(multiply(&packed, NULL), OPDOCK_ERROR_VALUE, "weight has NULL data");
    packed = sound;
    packed.bytes = 8;
    assert_fails(multiply(&packed, NULL), OPDOCK_ERROR_UNSUPPORTED,
                 "size is not that of its shape");
    packed = sound;
    packed.format = NULL;
    assert_fails(multiply(&packed, NULL), OPDOCK_ERROR_VALUE, "weight has no format on toy:0");
    assert_fails(multiply(&(opdock_packed){0}, NULL), OPDOCK_ERROR_VALUE, "not what opdock_query");
    assert_fails(opdock_pack(&ops, device, make_case("copy f32[3,2]")->tensors, NULL, &sound, NULL),
                 OPDOCK_ERROR_VALUE, "out was described for another call, pack(f32[2,3])");
}

START_TEST(an_output_must_not_overlap_a_packed_weight) {
    open_with("", "toy");
    const opdock_packed packed = pack_for(1, NULL);
    opdock_tensor out = make_case("copy f32[2,3]")->tensors[0];
    out.data = packed.data;
    out.byte_offset = packed.byte_offset + 20;
    assert_fails(opdock_unpack(&ops, device, &packed, &out, NULL), OPDOCK_ERROR_VALUE,
                 "out overlaps packed");
}

START_TEST(a_weight_that_no_format_holds_is_refused_with_the_reason) {
    open_with("", "toy");
    const opdock_case *made = make_case("pack i8[4,32] bits=4");
    opdock_plan plan = {.size = sizeof plan};
    assert_fails(opdock_query(device, made->op, made->args, made->count, NULL, &plan),
                 OPDOCK_ERROR_UNSUPPORTED, "no format for pack(i8[4,32] bits=4): it holds only");
    made = make_case("pack f32[4,32]");
    plan.size = offsetof(opdock_plan, packed);
    assert_fails(opdock_query(device, made->op, made->args, made->count, NULL, &plan),
                 OPDOCK_ERROR_UNSUPPORTED, "predates packed weights");
}

START_TEST(a_recording_of_packed_calls_tunes) {
    open_with("record: calls.txt", "toy");
    const opdock_packed packed = pack_for(2, NULL);
    assert_ok(multiply(&packed, NULL));
    assert_contains(read_file("calls.txt", NULL),
                    "toy 1: linear f32[3] pack(f32[2,3] tokens=2) out=f32[2]\n");
    const struct outcome tuned = command("tune --quick --device toy --cases calls.txt -o p.yaml");
    ck_assert_msg(tuned.status == 0, "%s%s", tuned.out, tuned.err);
    release_cases();
    open_with("profile: p.yaml", "toy");
    const char *spelled = "linear f32[9] pack(f32[5,9])";
    assert_contains(explained(spelled, NULL, "reason"), "first in the profile");
    const char *const timed[] = {"formats/rows", "formats/columns", "composite/steps"};
    for (int i = 0; i < COUNT(timed); i++)
        ck_assert(
            strtod(explained(spelled, NULL, format("candidates|%s|seconds", timed[i])), NULL) > 0);
}

START_TEST(a_bar_on_the_steps_ends_with_an_upgrade_of_any_plugin) {
    const char *spelled = "linear f32[9] pack(f32[5,9])";
    write_file(
        "p.yaml",
        format("profile: 1\ndevices:\n- {kind: toy, model: Toy A100, routes: [{case: '%s', "
               "order: [formats/rows], wrong: {composite/steps: off}}], plugins: {formats: %s}}",
               spelled, _i ? "0.9.0" : "1.0.0"));
    open_with("profile: p.yaml", "toy");
    ck_assert_str_eq(explained(spelled, NULL, "candidates|composite/steps|verdict"),
                     _i ? "accepts" : "excluded");
    ck_assert_int_eq(command(format("tune --quick --device toy '%s' -o p.yaml", spelled)).status,
                     !_i);
}

START_TEST(check_packs_for_each_implementation_and_guards_the_bytes) {
    open_with("", "toy");
    const char *spelled = "'linear f32[2,5] pack(f32[3,5]@1,0)' 'unpack pack(f32[3,5])'";
    const struct outcome sound = command(format("check --device toy --plugin formats %s", spelled));
    ck_assert_msg(sound.status == 0, "%s%s", sound.out, sound.err);
    assert_contains(sound.out, "formats/columns  1 passed");
    assert_contains(sound.out, "formats/from_rows 1 passed");
    add_fake("overpacks", "provides: [cpu, toy]");
    const struct outcome faulty =
        command(format("check --device toy --impl overpacks %s", spelled));
    ck_assert_int_eq(faulty.status, 1);
    assert_contains(faulty.out, "rule 14: packing as overpacks/rows wrote outside its bytes");
}

static const struct {
    const char *spelled, *words;
} malformed[] = {{"linear f32[3] pack(f32[2,3]", "must be one call that packs"},
                 {"linear f32[3] pack(pack(f32[2,3]))", "must be one call that packs"},
                 {"linear f32[3] copy(f32[2,3])", "\"copy\" is no op that packs"},
                 {"linear f32[3] pack()", "pack: weight is missing"},
                 {"copy pack(f32[2,3])", "src must be a tensor, not a packed weight"},
                 {"pack f32[2,3] out=pack(f32[2,3])", "an output cannot be a call"},
                 {"linear f32[3] pack(f32[2,3]) pack(f32[2,3]) 1 2 3", "cannot be"}};

START_TEST(a_malformed_packed_argument_is_refused) {
    opdock_case *parsed = NULL;
    assert_ok(open_config(""));
    ck_assert_int_ne(opdock_case_parse(context, malformed[_i].spelled, &parsed), OPDOCK_OK);
    assert_contains(opdock_last_error(), malformed[_i].words);
}

START_TEST(a_packed_argument_may_be_written_as_in_python) {
    opdock_case *parsed = NULL;
    assert_ok(open_config(""));
    assert_ok(opdock_case_parse(
        context, "linear f32[64], weight=pack( u8[2, 64]@1,0, f16[2, 2], bits=4 )", &parsed));
    ck_assert_str_eq(parsed->args[OPDOCK_LINEAR_WEIGHT].as.packed->origin,
                     "pack(u8[2,64]:1,2 f16[2,2] bits=4)");
    opdock_case_free(parsed);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, the_route_of_linear_chooses_the_format, choices);
    tcase_add_test(tests, a_call_goes_only_to_those_that_read_the_format);
    tcase_add_test(tests, a_weight_of_another_device_or_context_is_refused);
    tcase_add_test(tests, a_spoilt_description_is_refused);
    tcase_add_test(tests, an_output_must_not_overlap_a_packed_weight);
    tcase_add_test(tests, a_weight_that_no_format_holds_is_refused_with_the_reason);
    tcase_add_test(tests, a_recording_of_packed_calls_tunes);
    tcase_add_loop_test(tests, a_bar_on_the_steps_ends_with_an_upgrade_of_any_plugin, 0, 2);
    tcase_add_test(tests, check_packs_for_each_implementation_and_guards_the_bytes);
    ADD_TABLE(tests, a_malformed_packed_argument_is_refused, malformed);
    tcase_add_test(tests, a_packed_argument_may_be_written_as_in_python);
}
