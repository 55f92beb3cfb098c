/* attention's windows, capped scores, sinks, fp8, pages and ragged batches, on inputs whose results
 * are known. Each runs in every form, on every implementation. Whatever a call must not use is NaN.
 */
#include "support/support.h"

#include <opdock/sdk/number.h>

#include <math.h>

enum { Q = OPDOCK_ATTENTION_Q, K, V, MASK, KV_LEN = OPDOCK_ATTENTION_KV_LEN, OUT };
enum { SINKS = OPDOCK_ATTENTION_SINKS, TABLE, OFFSETS, LSE = OPDOCK_ATTENTION_LSE };

/* Between them, these reach each device's kernels for decoding and for prefill. */
static const struct form {
    const char *type, *cache;
    int heads, queries, depth;
    int page; /* 0 for a contiguous cache */
    bool ragged;
    const char *layout, *options;
} forms[] = {{"f32", "f32", 1, 1, 1, 0, false, "", ""},
             {"f64", "f64", 2, 3, 5, 3, true, "", ""},
             {"bf16", "bf16", 4, 1, 128, 0, false, "", ""},
             {"bf16", "bf16", 4, 1, 128, 16, false, "", ""},
             {"bf16", "f8e4m3", 4, 1, 128, 16, true, "@0,2,1,3", ""},
             {"f16", "f8e5m2", 8, 2, 64, 0, false, "", ""},
             {"f32", "f32", 4, 3, 64, 16, false, "", ""},
             {"f32", "f16", 4, 1, 64, 0, false, "@0,1,3,2", "precision=half"},
             {"bf16", "bf16", 1, 140, 128, 0, false, "", ""},
             {"f16", "f16", 1, 140, 64, 0, false, "@0,1,3,2", ""},
             {"bf16", "bf16", 2, 70, 128, 16, true, "", ""},
             {"bf16", "bf16", 1, 70, 256, 64, false, "", ""},
             {"bf16", "f8e4m3", 2, 70, 64, 5, false, "", ""},
             {"f32", "f16", 1, 70, 64, 0, true, "", ""}};

/* Only the middle one of three entries has keys. In a ragged call the first has one query, the last
 * has none, and padding follows. */
enum { ENTRIES = 3, ENTRY = 1, PADDING = 2, SPARE_KEYS = 40 };

struct problem {
    const struct form *form;
    opdock_case *made;
    int queries, keys, columns;
    char *bytes[OPDOCK_MAX_PARAMS]; /* of the inputs that have been set */
};

static uint64_t bits_of(const opdock_tensor *tensor, double value) {
    return opdock_is_signed(opdock_type_of(tensor->dtype))
               ? (uint64_t)(int64_t)value
               : opdock_round_number(opdock_float_value(value), opdock_type_of(tensor->dtype));
}

static char *element(const opdock_tensor *tensor, char *bytes, const int64_t *index) {
    int64_t at = 0;
    for (int32_t axis = 0; axis < tensor->ndim; axis++)
        at += index[axis] * tensor->strides[axis];
    return bytes + at * (tensor->dtype.bits / 8);
}

static void fill(struct problem *problem, uint32_t arg, double value) {
    set_all(problem->made, arg, bits_of(&problem->made->tensors[arg], value));
    problem->bytes[arg] = download(problem->made, arg);
}

static void set(const struct problem *problem, uint32_t arg, const int64_t *index, double value) {
    const opdock_tensor *tensor = &problem->made->tensors[arg];
    const uint64_t bits = bits_of(tensor, value);
    memcpy(element(tensor, problem->bytes[arg], index), &bits, tensor->dtype.bits / 8);
}

#define AT(...) ((const int64_t[4]){__VA_ARGS__})

/* The pages run backwards, with an unused one between any two. */
static int page_of(const struct problem *problem, int column) {
    return 2 * (problem->columns - column) - 1;
}

/* k is 0 but for its first feature, and v has one value in all of them. */
static void set_key(const struct problem *problem, int key, double k, double v) {
    const int size = problem->form->page;
    const int outer = size ? page_of(problem, key / size) : ENTRY;
    for (int d = 0; d < problem->form->depth; d++) {
        set(problem, K, AT(outer, 0, size ? key % size : key, d), d ? 0 : k);
        set(problem, V, AT(outer, 0, size ? key % size : key, d), v);
    }
}

/* Every query is 0, and every key NaN. Options that start with "mask" get one over the keys. */
static struct problem make(const struct form *form, int queries, int keys, const char *options) {
    struct problem problem = {form, .queries = queries, .keys = keys};
    const int page = form->page ? form->page : keys + SPARE_KEYS;
    problem.columns = (keys + SPARE_KEYS + page - 1) / page;
    const char *cache = format("%s[%d,1,%d,%d]", form->cache,
                               form->page ? 2 * problem.columns + 1 : ENTRIES, page, form->depth);
    problem.made = make_case(format(
        "attention %s[%d,%d,%d,%d] %s%s %s%s kv_len=i32[3] %s %s %s %s %s", form->type,
        form->ragged ? 1 : ENTRIES, form->heads, form->ragged ? 1 + queries + PADDING : queries,
        form->depth, cache, strcmp(form->layout, "@0,1,3,2") ? form->layout : "", cache,
        form->layout, form->page ? format("page_table=i32[3,%d]", problem.columns) : "",
        form->ragged ? "q_offsets=i32[4]" : "", form->options,
        strstr(options, "mask") ? format("mask=bool[%d]", problem.columns * page) : "",
        strstr(options, "mask") ? options + strlen("mask") : options));
    fill(&problem, Q, 0);
    fill(&problem, K, NAN);
    fill(&problem, V, NAN);
    fill(&problem, KV_LEN, 0);
    set(&problem, KV_LEN, AT(ENTRY), keys);
    if (form->page)
        fill(&problem, TABLE, 0);
    for (int column = 0; form->page && column * page < keys; column++)
        set(&problem, TABLE, AT(ENTRY, column), page_of(&problem, column));
    if (form->ragged) {
        fill(&problem, OFFSETS, 1 + queries);
        set(&problem, OFFSETS, AT(0), 0);
        set(&problem, OFFSETS, AT(1), 1);
    }
    return problem;
}

/* `right` is not negative, or is -inf. */
static void assert_near(const struct problem *problem, uint32_t arg, char *bytes,
                        const int64_t *index, double right, const char *who) {
    const opdock_tensor *tensor = &problem->made->tensors[arg];
    const bool half = problem->made->tensors[Q].dtype.bits == 16 || *problem->form->options;
    const double slack = half ? 0x1p-7 : 2e-6;
    uint64_t got = 0;
    memcpy(&got, element(tensor, bytes, index), tensor->dtype.bits / 8);
    if (got == bits_of(tensor, -0.0))
        got = 0;
    if (got < bits_of(tensor, right * (1 - slack)) || got > bits_of(tensor, right * (1 + slack)))
        ck_abort_msg("%s: %s[%d,%d,%d,%d] has the bits %llx, and should be %g", who,
                     arg == OUT ? "out" : "lse", (int)index[0], (int)index[1], (int)index[2],
                     (int)index[3], (unsigned long long)got, right);
}

struct result {
    double out, lse;
    double empty_lse; /* of a row in another entry */
};

typedef struct result expectation(const struct problem *problem, int query);

static void assert_results(const struct problem *problem, expectation *expect, const char *who) {
    const opdock_case *made = problem->made;
    const int64_t *shape = made->tensors[OUT].shape;
    const bool ragged = problem->form->ragged;
    char *out = download(made, OUT);
    char *lse = made->args[LSE].tag ? download(made, LSE) : NULL;
    for (int64_t row = 0; row < shape[0] * shape[1] * shape[2]; row++) {
        int64_t index[4] = {row / shape[2] / shape[1], row / shape[2] % shape[1], row % shape[2]};
        const int query = (int)index[2] - ragged;
        const bool padding = query >= problem->queries;
        struct result right = expect(problem, query < 0 || padding ? 0 : query);
        if (ragged ? query < 0 || padding : index[0] != ENTRY)
            right = (struct result){.lse = padding ? -INFINITY : right.empty_lse};
        if (lse)
            assert_near(problem, LSE, lse, index, right.lse, who);
        for (; index[3] < shape[3]; index[3]++)
            assert_near(problem, OUT, out, index, right.out, who);
    }
}

static void assert_gives(const struct problem *problem, expectation *expect) {
    const opdock_case *made = problem->made;
    const opdock_scope *scope = NULL;
    for (uint32_t arg = 0; arg < made->count; arg++)
        if (problem->bytes[arg])
            upload(made, arg, problem->bytes[arg]);
    for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++) {
        const opdock_options options = {.size = sizeof options, .scope = scope};
        opdock_plan plan = {.size = sizeof plan};
        assert_ok(opdock_query(device, made->op, made->args, made->count, &options, &plan));
        set_all(made, OUT, UINT64_MAX);
        if (made->args[LSE].tag)
            set_all(made, LSE, UINT64_MAX);
        assert_ok(call_case(made, scope));
        assert_results(problem, expect, plan.impl);
    }
}

/* Enough to be cut into parts where there are few queries, and into tiles where there are many. */
static int many_keys(const struct form *form) {
    return form->queries > 3 ? 300 : 2400;
}

/* f8e5m2 lacks 9, so there the values are 4, 6 and 8. */
static double ramp(const struct problem *problem, int key) {
    return 6 + (key % 3 - 1) * (strcmp(problem->form->cache, "f8e5m2") ? 3 : 2);
}

static struct result last_two(const struct problem *problem, int query) {
    const int last = query + problem->keys - problem->queries;
    const double mean = (ramp(problem, last) + ramp(problem, last ? last - 1 : 0)) / 2;
    return (struct result){mean, log(last ? 2 : 1), -INFINITY};
}

/* With three keys, v is [3,6,9] and the last query gives 7.5. */
START_TEST(a_window_counts_the_querys_own_key) {
    const struct form *form = &forms[_i];
    open_device("", device_name);
    for (int keys = 3; keys <= many_keys(form); keys += many_keys(form) - 3) {
        const int queries = form->queries < keys ? form->queries : keys;
        const struct problem problem =
            make(form, queries, keys, "causal=bottom_right window=2 return_lse=true");
        for (int key = keys > queries ? keys - queries - 1 : 0; key < keys; key++)
            set_key(&problem, key, 1, ramp(&problem, key));
        assert_gives(&problem, last_two);
    }
}

static struct result five_at_the_end(const struct problem *problem, int query) {
    return query == problem->queries - 1 ? (struct result){5, 0, -INFINITY}
                                         : (struct result){0, -INFINITY, -INFINITY};
}

START_TEST(queries_before_the_first_key_give_zero) {
    open_device("", device_name);
    const struct problem problem =
        make(&forms[_i], forms[_i].queries + 2, 1, "causal=bottom_right return_lse=true");
    set_key(&problem, 0, 1, 5);
    assert_gives(&problem, five_at_the_end);
}

static struct result one(const struct problem *problem, int query) {
    (void)query;
    return (struct result){1, 50 + log(problem->keys / 2.0), -INFINITY};
}

/* The scores are 6000 and -6000 in turn. */
START_TEST(a_capped_score_does_not_overflow) {
    const struct form *form = &forms[_i];
    open_device("", device_name);
    for (int keys = 2; keys <= many_keys(form); keys += many_keys(form) - 2) {
        struct problem problem =
            make(form, form->queries, keys, "scale=1 softcap=50 return_lse=true");
        fill(&problem, Q, 62.5);
        for (int key = 0; key < keys; key++)
            set_key(&problem, key, key % 2 ? -96 : 96, 1 + key % 2);
        assert_gives(&problem, one);
    }
}

static struct result three(const struct problem *problem, int query) {
    (void)query;
    const double sink = log(problem->keys / 2.0);
    return (struct result){3, log(3) + sink, sink};
}

/* A ragged call takes no mask, so there the length hides the keys. */
START_TEST(the_cap_comes_before_the_mask) {
    const struct form *form = &forms[_i];
    open_device("", device_name);
    for (int keys = 2; keys <= many_keys(form); keys += many_keys(form) - 2) {
        struct problem problem =
            make(form, form->queries, keys, form->ragged ? "softcap=1" : "mask softcap=1");
        if (form->ragged)
            set(&problem, KV_LEN, AT(ENTRY), 1);
        else
            problem.bytes[MASK] = download(problem.made, MASK);
        for (int key = 0; key < keys; key++) {
            set_key(&problem, key, 1, key % 2 ? 9 : 3);
            if (!form->ragged)
                problem.bytes[MASK][key] = (char)(key % 2 == 0);
        }
        assert_gives(&problem, three);
    }
}

/* v is 3 and 6 in turn, and the sink weighs half as much as all keys. For two keys it is 0. */
START_TEST(a_sink_counts_once_however_the_keys_are_split) {
    const struct form *form = &forms[_i];
    open_device("", device_name);
    for (int keys = 2; keys <= many_keys(form); keys += many_keys(form) - 2) {
        struct problem problem =
            make(form, form->queries, keys, format("sinks=f32[%d] return_lse=true", form->heads));
        fill(&problem, SINKS, log(keys / 2.0));
        for (int key = 0; key < keys; key++)
            set_key(&problem, key, 1, key % 2 ? 6 : 3);
        assert_gives(&problem, three);
    }
}

static struct result four(const struct problem *problem, int query) {
    (void)query;
    return (struct result){4, 2 + log(problem->keys), -INFINITY};
}

START_TEST(the_scales_multiply_what_is_stored) {
    const struct form *form = &forms[_i];
    open_device("", device_name);
    for (int keys = 1; keys <= many_keys(form); keys += many_keys(form) - 1) {
        struct problem problem =
            make(form, form->queries, keys, "scale=1 k_scale=0.25 v_scale=0.5 return_lse=true");
        fill(&problem, Q, 1);
        for (int key = 0; key < keys; key++)
            set_key(&problem, key, 8, 8);
        assert_gives(&problem, four);
    }
}

static struct result six(const struct problem *problem, int query) {
    (void)problem, (void)query;
    return (struct result){.out = 6};
}

/* The keys of such pages are NaN, and so is every page near either end of the pool. */
START_TEST(a_page_out_of_range_hides_its_keys) {
    const struct form *form = &forms[_i];
    struct form paged = *form;
    paged.page = form->page ? form->page : 16;
    open_device("", device_name);
    const struct problem problem = make(&paged, form->queries, many_keys(form), "");
    const double wrong[] = {-1, 2 * problem.columns + 1, INT32_MIN, INT32_MAX};
    for (int key = 0; key < problem.keys; key++) {
        const int column = key / paged.page;
        if (column % 3 == 1)
            set_key(&problem, key, 1, 6);
        else
            set(&problem, TABLE, AT(ENTRY, column), wrong[column % COUNT(wrong)]);
    }
    assert_gives(&problem, six);
}

/* Needs a little over 2 GiB on the device, of which it touches one page. That page has an id past
 * 65,535, and is both k and v. */
START_TEST(a_page_may_lie_far_into_the_pool) {
    struct form paged = forms[_i];
    paged.page = 16;
    paged.layout = "";
    open_device("", device_name);
    struct problem problem = make(&paged, paged.queries, paged.page, "");
    opdock_case *made = problem.made;
    const size_t size = made->tensors[V].dtype.bits / 8;
    const size_t page_bytes = (size_t)(paged.page * paged.depth) * size;
    const int64_t far = (int64_t)((UINT64_C(1) << 31) / page_bytes) + 3;
    for (int key = 0; key < paged.page; key++)
        set_key(&problem, key, 1, 6);
    char *page = problem.bytes[V] + (size_t)page_of(&problem, 0) * page_bytes;
    opdock_tensor *pool = &made->tensors[V];
    assert_ok(opdock_release(device, pool->data));
    assert_ok(opdock_allocate(device, (size_t)(far + 1) * page_bytes, &pool->data));
    assert_ok(opdock_transfer(device, OPDOCK_TO_DEVICE, pool->data, (size_t)far * page_bytes, page,
                              page_bytes, NULL));
    pool->shape = AT(far + 1, 1, paged.page, paged.depth);
    made->args[K] = made->args[V];
    problem.bytes[V] = NULL;
    set(&problem, TABLE, AT(ENTRY, 0), (double)far);
    ck_assert_int_gt(far, 65535);
    assert_gives(&problem, six);
}

START_TEST(a_wrong_lse_is_caught) {
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
    opdock_value args[OPDOCK_MAX_PARAMS];
    open_device("", "cpu");
    const opdock_case *made =
        make_case("attention f32[1,1,2,4] f32[1,1,9,4] f32[1,1,9,4] return_lse=true");
    download_args(made, args, tensors);
    assert_ok(opdock_reference(made->op, args, made->count));
    assert_ok(opdock_verify(made->op, args, args, made->count));
    ((float *)tensors[LSE].data)[1] += 1e-3F;
    assert_fails(opdock_verify(made->op, args, args, made->count), OPDOCK_ERROR_MISMATCH,
                 "lse: element [0,0,1] is");
}

START_TEST(the_wrapper_passes_the_later_options) {
    opdock_ops ops;
    open_device("", device_name);
    assert_ok(opdock_ops_find(opdock_get_api(OPDOCK_ABI), context, &ops));
    const opdock_case *made =
        make_case("attention f32[1,1,1,1] f32[1,1,5,1] f32[1,1,5,1] return_lse=true");
    const opdock_tensor *all = made->tensors;
    const opdock_attention_options how = {.causal = true,
                                          .corner = OPDOCK_BOTTOM_RIGHT,
                                          .window = opdock_int_value(2),
                                          .v_scale = opdock_float_value(2),
                                          .lse = all + LSE};
    set_all(made, Q, 0);
    upload(made, V, (float[]){1, 2, 3, 4, 5});
    assert_ok(opdock_attention(&ops, device, all + Q, all + K, all + V, &how, all + OUT, NULL));
    ck_assert_float_eq(*(float *)download(made, OUT), 9);
    ck_assert_float_eq_tol(*(float *)download(made, LSE), logf(2), 1e-6F);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_window_counts_the_querys_own_key, forms);
    ADD_TABLE(tests, queries_before_the_first_key_give_zero, forms);
    ADD_TABLE(tests, a_capped_score_does_not_overflow, forms);
    ADD_TABLE(tests, the_cap_comes_before_the_mask, forms);
    ADD_TABLE(tests, a_sink_counts_once_however_the_keys_are_split, forms);
    ADD_TABLE(tests, the_scales_multiply_what_is_stored, forms);
    ADD_TABLE(tests, a_page_out_of_range_hides_its_keys, forms);
    ADD_TABLE(tests, a_page_may_lie_far_into_the_pool, forms);
    tcase_add_test(tests, a_wrong_lse_is_caught);
    tcase_add_test(tests, the_wrapper_passes_the_later_options);
}
