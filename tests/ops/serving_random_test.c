/* attention on seeded calls that combine all its parameters, and on page ids, lengths and offsets
 * that are as wrong as they can be. $SEEDS replaces the number of rounds. */
#include "support/support.h"

#include <opdock/sdk/testing.h>
#include <opdock/sdk/text.h>

enum { KV_LEN = OPDOCK_ATTENTION_KV_LEN, OUT, TABLE = OPDOCK_ATTENTION_PAGE_TABLE, OFFSETS };

static uint64_t state;

static int below(int count) {
    return (int)(opdock_random(&state) % (uint64_t)count);
}

#define NUMBER(...) ((const int[]){__VA_ARGS__})[below(COUNT(((const int[]){__VA_ARGS__})))]
#define WORD(...) ((const char *[]){__VA_ARGS__})[below(COUNT(((const char *[]){__VA_ARGS__})))]

struct sizes {
    int entries, key_heads, heads, queries, keys, depth, value_depth;
    int page; /* 0 for a contiguous cache */
    bool ragged;
};

/* The reference is slow, so many queries come with few keys. */
static struct sizes random_sizes(void) {
    struct sizes sizes = {.entries = 1 + below(4), .key_heads = 1 + below(2)};
    sizes.heads = sizes.key_heads * NUMBER(1, 1, 2, 4, 7);
    sizes.queries = NUMBER(1, 1, 2, 5, 17, 70, 150);
    sizes.depth = NUMBER(8, 20, 64, 64, 128, 128, 192, 256);
    sizes.value_depth = below(4) ? sizes.depth : NUMBER(3, 64, 128);
    sizes.page = NUMBER(0, 0, 0, 1, 7, 16, 16, 16, 32, 128);
    sizes.ragged = !below(3);
    const int rows = (sizes.ragged ? 1 : sizes.entries) * sizes.heads * sizes.queries;
    const int affordable = 40 + (1 << 22) / rows / sizes.depth;
    sizes.keys = 1 + below(affordable < 1500 ? affordable : 1500);
    if (sizes.page)
        sizes.keys += sizes.page - 1 - (sizes.keys - 1) % sizes.page;
    return sizes;
}

static void add_operands(opdock_text *text, const struct sizes *sizes) {
    const char *type = WORD("bf16", "bf16", "bf16", "f16", "f32", "f32", "f64");
    const char *cache = WORD(type, type, type, type, "f8e4m3", "f8e5m2", "f16");
    const char *layout = WORD("", "", "@0,2,1,3");
    const int outer = sizes->page ? sizes->keys / sizes->page + 3 : sizes->entries;
    const int rows = sizes->page ? sizes->page : sizes->keys;
    opdock_text_add(text, "attention %s[%d,%d,%d,%d]%s", type, sizes->ragged ? 1 : sizes->entries,
                    sizes->heads, sizes->queries, sizes->depth, WORD("", "@0,2,1,3"));
    opdock_text_add(text, " %s[%d,%d,%d,%d]%s", cache, outer, sizes->key_heads, rows, sizes->depth,
                    layout);
    if (!below(12))
        cache = WORD("f8e4m3", "bf16", "f32");
    opdock_text_add(text, " %s[%d,%d,%d,%d]%s", cache, outer, sizes->key_heads, rows,
                    sizes->value_depth, WORD(layout, layout, layout, layout, "@0,1,3,2", "+1"));
}

static void add_indices(opdock_text *text, const struct sizes *sizes) {
    if (sizes->page || below(2))
        opdock_text_add(text, " kv_len=%s[%d]", WORD("i32", "i64"), sizes->entries);
    if (sizes->page)
        opdock_text_add(text, " page_table=%s[%d,%d]", WORD("i32", "i64"), sizes->entries,
                        sizes->keys / sizes->page);
    if (sizes->ragged)
        opdock_text_add(text, " q_offsets=%s[%d]", WORD("i32", "i64"), sizes->entries + 1);
}

static void add_options(opdock_text *text, const struct sizes *sizes) {
    if (below(4)) {
        const bool any_corner = !sizes->page && !sizes->ragged;
        opdock_text_add(text, " causal=%s", any_corner && below(2) ? "top_left" : "bottom_right");
        if (below(2))
            opdock_text_add(text, " window=%d", 1 + below(sizes->keys));
    }
    if (!sizes->ragged && !below(3))
        opdock_text_add(text, " mask=%s[%d,%d]", WORD("bool", "bool", "f16", "f32"), sizes->queries,
                        sizes->keys);
    if (!below(3))
        opdock_text_add(text, " sinks=%s[%d]", WORD("f32", "bf16"), sizes->heads);
    opdock_text_add(text, "%s", WORD("", "", "", " softcap=2", " softcap=50"));
    opdock_text_add(text, "%s", WORD("", "", " k_scale=0.37 v_scale=0.61", " v_scale=-3"));
    opdock_text_add(text, "%s", WORD("", "", "", " scale=0.05"));
    opdock_text_add(text, "%s", WORD("", "", "", " precision=half"));
    opdock_text_add(text, "%s", WORD("", " return_lse=true"));
}

static char *random_case(const struct sizes *sizes) {
    opdock_text text = {0};
    add_operands(&text, sizes);
    add_indices(&text, sizes);
    add_options(&text, sizes);
    return keep(opdock_text_take(&text));
}

/* `opdock check` also guards each buffer and the scratch. */
START_TEST(every_implementation_agrees_with_the_reference) {
    enum { CASES = 30 };
    opdock_text cases = {0};
    open_device("", device_name);
    state = (uint64_t)_i;
    for (int i = 0; i < CASES; i++) {
        const struct sizes sizes = random_sizes();
        const char *spelled = random_case(&sizes);
        ck_assert_msg(strchr(explained(spelled, NULL, "chosen"), '/'), "nothing takes %s", spelled);
        opdock_text_add(&cases, "%s\n", spelled);
    }
    write_file("cases", keep(opdock_text_take(&cases)));
    const struct outcome checked =
        command(format("check --device %s --cases cases --seed %d", device_name, _i));
    ck_assert_msg(checked.status == 0, "%.1500s%.400s", checked.out, checked.err);
}

/* Near either end of the range from 0 to `last`, within it, or far outside. */
static int64_t hostile(int64_t last) {
    const int64_t values[] = {0,         last,      last + 1,  last - 1,         -1,
                              INT32_MAX, INT32_MIN, INT64_MAX, INT64_C(1) << 32, INT64_MIN};
    return below(3) ? values[below(COUNT(values))] : below((int)last + 1);
}

static void set_hostile(const opdock_case *made, uint32_t arg, int64_t last, bool seesaw) {
    const size_t size = made->tensors[arg].dtype.bits / 8;
    char *bytes = download(made, arg);
    for (size_t i = 0; i < made->bytes[arg] / size; i++)
        memcpy(bytes + i * size, &(int64_t){seesaw ? (int64_t)(i % 2) * last : hostile(last)},
               size);
    upload(made, arg, bytes);
}

enum { GUARD_BYTES = 1 << 16 };

static void *allocate_guarded(size_t bytes) {
    void *memory = NULL;
    void *poison = memset(keep(malloc(bytes + GUARD_BYTES)), POISON, bytes + GUARD_BYTES);
    assert_ok(opdock_allocate(device, bytes + GUARD_BYTES, &memory));
    assert_ok(
        opdock_transfer(device, OPDOCK_TO_DEVICE, memory, 0, poison, bytes + GUARD_BYTES, NULL));
    return memory;
}

static void assert_guard_intact(void *memory, size_t at, const char *who) {
    uint8_t *guard = keep(malloc(GUARD_BYTES));
    assert_ok(opdock_transfer(device, OPDOCK_TO_HOST, memory, at, guard, GUARD_BYTES, NULL));
    ck_assert_msg(guard[0] == POISON && memcmp(guard, guard + 1, GUARD_BYTES - 1) == 0,
                  "%s wrote out of bounds", who);
}

static void assert_in_bounds(opdock_case *made, const opdock_scope *scope, const char *spelled) {
    opdock_tensor tensors[OPDOCK_MAX_PARAMS];
    opdock_value args[OPDOCK_MAX_PARAMS];
    opdock_options options = {.size = sizeof options, .scope = scope};
    opdock_plan plan = {.size = sizeof plan};
    opdock_tensor *out = &made->tensors[OUT];
    assert_ok(opdock_query(device, made->op, made->args, made->count, &options, &plan));
    assert_ok(opdock_release(device, out->data));
    out->data = allocate_guarded(made->bytes[OUT]);
    options.workspace_bytes = plan.scratch_bytes;
    options.workspace = allocate_guarded(plan.scratch_bytes);
    assert_ok(opdock_call(device, made->op, made->args, made->count, &options));
    const char *who = format("%s, on %s,", plan.impl, spelled);
    assert_guard_intact(out->data, 0, who);
    assert_guard_intact(out->data, made->bytes[OUT], who);
    assert_guard_intact(options.workspace, plan.scratch_bytes, who);
    assert_ok(opdock_release(device, options.workspace));
    download_args(made, args, tensors);
    ck_assert_msg(opdock_verify(made->op, args, args, made->count) == OPDOCK_OK, "%s %s", who,
                  opdock_last_error());
}

/* Leaves room for a guard before the output. */
static char *with_offset_out(const char *spelled) {
    const opdock_tensor *out = &make_case(spelled)->tensors[OUT];
    const opdock_type type = opdock_type_of(out->dtype);
    return format("%s out=%s+%d", spelled, opdock_spell(type, out->ndim, out->shape).text,
                  GUARD_BYTES * 8 / out->dtype.bits);
}

/* Offsets that go up and down give every other entry all the queries. Reads out of bounds show
 * under a sanitizer, or as a crash. */
START_TEST(no_index_leads_out_of_bounds) {
    enum { CASES = 8 };
    open_device("", device_name);
    state = ~(uint64_t)_i;
    for (int i = 0; i < CASES; i++) {
        struct sizes sizes = random_sizes();
        sizes.ragged |= i % 2;
        sizes.entries = sizes.ragged && sizes.page && i % 4 == 1 ? 20 : sizes.entries;
        const char *spelled = with_offset_out(random_case(&sizes));
        opdock_case *made = make_case(spelled);
        const opdock_scope *scope = NULL;
        if (made->args[KV_LEN].tag)
            set_hostile(made, KV_LEN, sizes.keys, false);
        if (sizes.page)
            set_hostile(made, TABLE, made->tensors[OPDOCK_ATTENTION_K].shape[0] - 1, false);
        if (sizes.ragged)
            set_hostile(made, OFFSETS, sizes.queries, i == 1);
        for (int impl = 0; (scope = impl_scope(made, NULL, impl)); impl++)
            assert_in_bounds(made, scope, spelled);
    }
}

void add_tests(TCase *tests) {
    const char *seeds = getenv("SEEDS");
    const int rounds = seeds ? (int)strtol(seeds, NULL, 10) : 4;
    tcase_add_loop_test(tests, every_implementation_agrees_with_the_reference, 0, rounds);
    tcase_add_loop_test(tests, no_index_leads_out_of_bounds, 0, rounds);
}
