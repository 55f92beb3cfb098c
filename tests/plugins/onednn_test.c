/* The onednn plugin: it loads its library late, and keeps the contract on threads. */
#include "support/support.h"

#include <opdock/sdk/library.h>

#include <dlfcn.h>
#include <stdarg.h>

static bool is_mapped(const char *name) {
    char line[4096];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "re");
    while (fgets(line, sizeof line, maps))
        found |= strstr(line, name) != NULL;
    fclose(maps);
    return found;
}

START_TEST(the_library_loads_only_for_a_call_that_may_run_on_it) {
    open_device("", "cpu");
    ck_assert_str_eq(listed("plugins|onednn|state"), "loaded");
    assert_ok(call_case(make_case("lt f32[4] 1"), NULL));
    ck_assert(is_mapped("libopdock_onednn"));
    ck_assert(!is_mapped("libdnnl"));
    assert_ok(call_case(make_case("linear f32[4,8] f32[3,8]"), scope_of(NULL, "onednn")));
    ck_assert(is_mapped("libdnnl"));
}

static char message[256];

PRINTF(2) static opdock_status keep_message(opdock_status status, const char *pattern, ...) {
    va_list args;
    va_start(args, pattern);
    vsnprintf(message, sizeof message, pattern, args);
    va_end(args);
    return status;
}

START_TEST(a_missing_library_or_symbol_gives_the_reason) {
    const opdock_host host = {.size = sizeof host, .fail = keep_message};
    ck_assert_int_eq(opdock_library_find(&host, "libnowhere.so.7"), OPDOCK_ERROR_UNSUPPORTED);
    assert_contains(message, "libnowhere.so.7");
    assert_ok(opdock_library_find(&host, "libm.so.6"));
    void *function = NULL;
    const opdock_symbol symbols[] = {{"cos", &function}, {"no_such_function", &function}};
    ck_assert(opdock_library_load("libm.so.6", symbols, 1, message, sizeof message) && function);
    ck_assert(!opdock_library_load("libm.so.6", symbols, 2, message, sizeof message));
    assert_contains(message, "no_such_function");
}

/* The first has whole and partial tiles on both axes. oneDNN would split the second's long sums. */
static const char *const products[] = {"linear f32[600,40] f32[700,40] f32[700]",
                                       "linear f32[2,20000] f32[3,20000]"};

START_TEST(the_bits_are_right_and_the_same_at_any_thread_count) {
    open_device("", "cpu");
    ck_assert_int_eq(command(format("check --device cpu --impl onednn '%s'", products[_i])).status,
                     0);
    const opdock_case *made = make_case(products[_i]);
    assert_ok(call_case(made, scope_of("cpu.threads=1", "onednn")));
    const void *alone = download(made, OPDOCK_LINEAR_OUT);
    void *openmp = dlopen("libgomp.so.1", RTLD_NOW);
    int (*get_threads)(void) = NULL;
    void (*set_threads)(int) = NULL;
    *(void **)&get_threads = dlsym(openmp, "omp_get_max_threads");
    *(void **)&set_threads = dlsym(openmp, "omp_set_num_threads");
    set_threads(7);
    set_all(made, OPDOCK_LINEAR_OUT, 0);
    assert_ok(call_case(made, scope_of("cpu.threads=5", "onednn")));
    ck_assert(memcmp(alone, download(made, OPDOCK_LINEAR_OUT), made->bytes[OPDOCK_LINEAR_OUT]) ==
              0);
    ck_assert_int_eq(get_threads(), 7); /* the host's setting is put back */
}

/* The bits of bf16 that fill x, the weight and the bias, and those of 64 products plus the bias. */
static const uint16_t subnormals[][4] = {{0x0040, 0x7180, 0, 0x3500}, /* 2^-127 * 2^100 */
                                         {0x7180, 0x0040, 0, 0x3500},
                                         {0x0040, 0x7f00, 0x3f80, 0x4282}, /* 2^-127 * 2^127 */
                                         {0x1f00, 0x1f00, 0, 0x0180},      /* 2^-65 * 2^-65 */
                                         {0, 0x3f80, 0x0001, 0x0001}};

/* Where oneDNN has no fast kernel for bf16, the cpu plugin runs the call. */
START_TEST(subnormals_are_kept) {
    open_device("rules: [{match: {op: linear}, prefer: [onednn/matmul]}]", "cpu");
    for (int tokens = 2; tokens <= 40; tokens += 38) {
        const opdock_case *made =
            make_case(format("linear bf16[%d,64] bf16[16,64] bf16[16]", tokens));
        for (uint32_t i = 0; i <= OPDOCK_LINEAR_BIAS; i++)
            set_all(made, i, subnormals[_i][i]);
        assert_ok(call_case(made, NULL));
        const uint16_t *out = download(made, OPDOCK_LINEAR_OUT);
        for (int i = 0; i < tokens * 16; i++)
            ck_assert_uint_eq(out[i], subnormals[_i][3]);
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_library_loads_only_for_a_call_that_may_run_on_it);
    tcase_add_test(tests, a_missing_library_or_symbol_gives_the_reason);
    ADD_TABLE(tests, the_bits_are_right_and_the_same_at_any_thread_count, products);
    ADD_TABLE(tests, subnormals_are_kept, subnormals);
}
