/* How the cpu splits attention, and what it leaves unread. cpu/amx runs on its emulation. */
#include "cpu_support.h"

#include <opdock/sdk/testing.h>

#include <sys/mman.h>
#include <unistd.h>

enum { K = OPDOCK_ATTENTION_K, V, MASK, OUT = OPDOCK_ATTENTION_OUT, LSE = OPDOCK_ATTENTION_LSE };

static uint64_t seed;

#define ANY(type, ...)                                                                             \
    ((type[]){__VA_ARGS__})[opdock_random(&seed) % (sizeof(type[]){__VA_ARGS__} / sizeof(type))]
#define NUMBER(...) ANY(int, __VA_ARGS__)
#define WORD(...) ANY(const char *, __VA_ARGS__)

static const char *seeded_cache(const char *type, const char *axes, int features) {
    return format("%s[%s,%d]%s",
                  WORD(type, type, type, type, "f16", "bf16", "f8e4m3", "f8e5m2", "f32"), axes,
                  features, WORD("", "", "@0,2,1,3", "@0,1,3,2", "+1", "@3,2,0,1"));
}

/* Sizes lie around those of vectors, panels, blocks, tiles and chunks. */
static const char *seeded_case(void) {
    const char *type = WORD("f32", "f32", "bf16", "bf16", "f16", "f64");
    const int entries = NUMBER(1, 1, 3);
    const int key_heads = NUMBER(1, 1, 2, 5);
    const int heads = key_heads * NUMBER(1, 1, 3);
    const int queries = NUMBER(1, 2, 3, 7, 11, 24, 25, 43, 65, 130);
    const bool large = entries * heads * queries > 100;
    const int keys = large ? NUMBER(3, 65, 600) : NUMBER(1, 33, 130, 300, 1100, 2100);
    const int depth = keys > 300 ? NUMBER(3, 8, 17) : NUMBER(1, 17, 32, 40, 64, 80);
    const int page = NUMBER(0, 0, 0, 1, 7, 16, 16, 40, 200);
    const int columns = page ? (keys + page - 1) / page : 0;
    const bool ragged = !NUMBER(0, 1, 1);
    const char *causal =
        WORD("false", "bottom_right", page || ragged ? "bottom_right" : "top_left");
    const char *axes =
        format("%d,%d,%d", page ? columns + 1 : entries, key_heads, page ? page : keys);
    const char *k = seeded_cache(type, axes, depth);
    const char *v = seeded_cache(type, axes, NUMBER(depth, depth, 5));
    const char *text = format("attention %s[%d,%d,%d,%d] %s %s causal=%s", type,
                              ragged ? 1 : entries, heads, queries, depth, k, v, causal);
    if (page || NUMBER(0, 1))
        text = format("%s kv_len=i32[%d]", text, entries);
    if (page)
        text = format("%s page_table=i32[%d,%d]", text, entries, columns);
    if (ragged)
        text = format("%s q_offsets=i32[%d]", text, entries + 1);
    if (!ragged && NUMBER(0, 1)) {
        const char *rows =
            WORD("", format("%d,", queries), format("%d,1,", heads), format("%d,1,1,", entries));
        text = format("%s mask=%s[%s%d]", text, WORD("bool", "bool", "f16", "f32"), rows,
                      page ? page * columns : keys);
    }
    if (strcmp(causal, "false") != 0 && NUMBER(0, 1))
        text = format("%s window=%d", text, NUMBER(1, 30, 200, 1050));
    if (!NUMBER(0, 1, 1))
        text = format("%s sinks=f32[%d]", text, heads);
    text = format("%s%s", text, WORD("", "", " softcap=3", " precision=half"));
    return format("%s%s return_lse=true", text, WORD("", "", " k_scale=0.7 v_scale=-3"));
}

static void run(const opdock_case *made, const opdock_scope *scope) {
    set_all(made, OUT, 0x5555555555555555);
    set_all(made, LSE, 0x5555555555555555);
    assert_ok(call_case(made, scope));
}

static void assert_right(const opdock_case *made, const char *spelled, int impl) {
    ck_assert_msg(opdock_verify(made->op, made->args, made->args, made->count) == OPDOCK_OK,
                  "%s by candidate %d: %s", spelled, impl, opdock_last_error());
}

enum { CASES_PER_TEST = 10 };

START_TEST(seeded_calls_are_right_and_have_the_same_bits_at_any_thread_count) {
    emulate_amx();
    open_device("flags: {cpu.thread_bytes: 1}", "cpu");
    seed = (uint64_t)_i;
    for (int i = 0; i < CASES_PER_TEST; i++, release_cases()) {
        const char *spelled = seeded_case();
        const opdock_case *made = make_case(spelled);
        const opdock_scope *scope = NULL;
        for (int impl = 0; (scope = impl_scope(made, "cpu.threads=1", impl)); impl++) {
            run(made, scope);
            assert_right(made, spelled, impl);
            const void *out = download(made, OUT);
            const void *lse = download(made, LSE);
            for (int threads = 2; threads < 6; threads += 3) {
                run(made, impl_scope(made, format("cpu.threads=%d", threads), impl));
                ck_assert_msg(!memcmp(download(made, OUT), out, made->bytes[OUT]) &&
                                  !memcmp(download(made, LSE), lse, made->bytes[LSE]),
                              "%s by candidate %d on %d threads", spelled, impl, threads);
            }
        }
    }
}

/* Makes the keys from `first` to `end` of k and v unreadable, or readable again. */
static void protect(const opdock_case *made, int64_t first, int64_t end, int protection) {
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (int arg = K; arg <= V; arg++) {
        const opdock_tensor *cache = &made->tensors[arg];
        const int64_t row = cache->shape[3] * cache->dtype.bits / 8;
        const uintptr_t from =
            ((uintptr_t)cache->data + (uintptr_t)(first * row) + page - 1) / page;
        const uintptr_t to = ((uintptr_t)cache->data + (uintptr_t)(end * row)) / page;
        ck_assert_uint_gt(to, from);
        ck_assert_int_eq(mprotect((void *)(from * page), (to - from) * page, protection), 0);
    }
}

static const struct {
    const char *type;
    int queries;
    const char *mask; /* or NULL for a window */
} hiding[] = {{"f32", 1, "bool[3000]"},
              {"bf16", 3, "bool[2,3,3000]"},
              {"f16", 1, "f16[3000]"},
              {"f32", 70, "bool[70,3000]"},
              {"bf16", 70, "f32[70,3000]"},
              {"f16", 70, "bool[3000]"},
              {"f32", 1, NULL},
              {"bf16", 70, NULL}};

/* The mask shows keys 300 to 500 and 1,900 to 2,100. Any other read ends the test by a fault. */
START_TEST(keys_that_no_row_sees_are_not_read) {
    enum { KEYS = 3000, SLACK = 128 };
    const char *type = hiding[_i].type;
    const char *mask = hiding[_i].mask;
    emulate_amx();
    open_device("", "cpu");
    const char *spelled =
        format("attention %s[1,2,%d,32] %s[1,1,%d,32] %s[1,1,%d,32] return_lse=true %s", type,
               hiding[_i].queries, type, KEYS, type, KEYS,
               mask ? format("mask=%s", mask) : "causal=bottom_right window=200");
    const opdock_case *made = make_case(spelled);
    if (mask) {
        const size_t size = made->tensors[MASK].dtype.bits / 8;
        const uint32_t hidden = size == 1 ? 0 : size == 2 ? 0xfc00 : 0xff800000;
        for (size_t i = 0; i < made->bytes[MASK] / size; i++)
            memcpy((char *)made->tensors[MASK].data + i * size,
                   i % KEYS % 1600 - 300 < 200 ? &(uint32_t){size == 1} : &hidden, size);
    }
    const int64_t by_mask[][2] = {
        {0, 300 - SLACK}, {500 + SLACK, 1900 - SLACK}, {2100 + SLACK, KEYS}};
    const int64_t by_window[][2] = {{0, KEYS - 200 - hiding[_i].queries}};
    const int64_t(*gaps)[2] = mask ? by_mask : by_window;
    const int gap_count = mask ? COUNT(by_mask) : COUNT(by_window);
    /* The last candidate is the reference, which reads every key. */
    for (int impl = 0; impl_scope(made, NULL, impl + 1); impl++) {
        for (int i = 0; i < gap_count; i++)
            protect(made, gaps[i][0], gaps[i][1], PROT_NONE);
        run(made, impl_scope(made, NULL, impl));
        for (int i = 0; i < gap_count; i++)
            protect(made, gaps[i][0], gaps[i][1], PROT_READ | PROT_WRITE);
        assert_right(made, spelled, impl);
    }
}

static void count_tasks(void *user, int64_t count, opdock_task *task, void *argument) {
    *(int64_t *)user = count;
    while (count--)
        task(argument, count);
}

static const char *const one_head[] = {
    "f32[1,1,1,64] f32[1,1,8192,64] f32[1,1,8192,64]",
    "f32[1,1,16,64] f32[1,1,1024,64] f32[1,1,1024,64]",
    "f32[1,1,32,64] f32[1,1,2048,64] f32[1,1,2048,64]",
    "bf16[1,1,32,64] bf16[1,1,2048,64] bf16[1,1,2048,64]",
    "f32[1,1,128,64] f32[1,1,200,64] f32[1,1,200,64]",
    "f32[1,1,32,64] f32[1,1,2048,64] f32[1,1,2048,64] q_offsets=i32[2]"};

START_TEST(one_head_with_few_queries_is_shared_by_the_threads) {
    int64_t tasks = 0;
    const opdock_parallel pool = {sizeof pool, 4, &tasks, count_tasks};
    open_device("", "cpu");
    const opdock_case *made = make_case(format("attention %s", one_head[_i]));
    if (made->bytes[OPDOCK_ATTENTION_Q_OFFSETS])
        upload(made, OPDOCK_ATTENTION_Q_OFFSETS, (int32_t[]){0, 32});
    assert_ok(opdock_call(device, made->op, made->args, made->count,
                          &(opdock_options){.size = sizeof(opdock_options), .parallel = &pool}));
    ck_assert_int_eq(tasks, 4);
    assert_right(made, one_head[_i], 0);
}

START_TEST(a_paged_cache_beyond_l3_is_right) {
    open_device("", "cpu");
    const char *spelled = "attention f32[3,8,2,72] f32[50,4,24,72] f32[50,4,24,72] "
                          "page_table=i32[3,150] kv_len=i32[3] causal=bottom_right";
    const opdock_case *made = make_case(spelled);
    const opdock_scope *scope = NULL;
    for (int impl = 0; (scope = impl_scope(made, "cpu.threads=2", impl)); impl++) {
        run(made, scope);
        assert_right(made, spelled, impl);
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_paged_cache_beyond_l3_is_right);
    tcase_add_loop_test(tests, seeded_calls_are_right_and_have_the_same_bits_at_any_thread_count, 0,
                        getenv("WHOLE_TESTS") ? 300 : 20);
    ADD_TABLE(tests, keys_that_no_row_sees_are_not_read, hiding);
    ADD_TABLE(tests, one_head_with_few_queries_is_shared_by_the_threads, one_head);
}
