/* The classes of pointwise calls. */
#include "support/support.h"

#include <opdock/sdk/pointwise.h>

static const struct {
    const char *spelled;
    bool ragged;
} calls[] = {
    {"copy f32[4096,4096]@1,0", false},
    {"copy f32[4100,4096]@1,0", true},
    {"copy f32[64,3,224,224]@0,2,3,1", true},
    {"copy f32[512,512,40]@1,0,2", true},
    /* Rows of 20 go on for 16 more, and for 15, and along an axis that the source needs. */
    {"copy f32[64,512,16,20]@3,2,1,0", false},
    {"copy f32[64,512,15,20]@3,2,1,0", true},
    {"copy f32[1024,20,16,32]@0,3,2,1", false},
    {"copy f32[2048,20,16,20]@0,3,2,1", true}};

START_TEST(a_row_is_ragged_unless_it_fills_cache_lines) {
    open_device("", "cpu");
    const char *typical = explained(calls[_i].spelled, NULL, "routed_like");
    ck_assert_int_eq(strstr(typical, "4104") != NULL, calls[_i].ragged);
}

static const struct {
    const char *spelled, *typical;
} classed[] = {{"copy f32[100,100]@1,0", "f32[32,32]@1,0"},
               {"copy f32[8,20000]@1,0", "f32[256,256]@1,0"},
               {"copy f32[700,700]@1,0 out=f32[700,700]@1,0", "f32[384,1024]"},
               {"copy f32[700,700]@1,0", "f32[384,1024]@1,0"},
               {"copy f32[1000,500]@1,0", "f32[1536,256]@1,0"},
               {"copy f32[8,60000]@1,0", "f32[1536,256]@1,0"},
               {"copy f32[40000,16]@1,0", "f32[98304,8]@1,0"},
               {"copy f32[9000,8,8]@1,2,0", "f32[3072,256]@1,0"},
               {"lt f32[40000,32] f32[32]", "f32[98304,16]:32,1 f32[98304,16]"},
               {"lt f32[40000,33] f32[40000,1]", "f32[1536,1024]:2048,1 f32[1536,1024]"}};

START_TEST(a_call_is_classed_by_its_size_and_how_it_is_walked) {
    open_device("", "cpu");
    ck_assert_str_eq(explained(classed[_i].spelled, NULL, "routed_like"), classed[_i].typical);
}

START_TEST(each_typical_case_is_of_its_own_class) {
    open_device("", "cpu");
    char *lines = format("%s", command("bench --list --classes f16,f64 copy lerp").out);
    int count = 0;
    for (char *line = NULL; (line = strsep(&lines, "\n")) && *line; count++)
        ck_assert_str_eq(explained(line, NULL, "routed_like"), strchr(line, ' ') + 1);
    ck_assert_int_eq(count, (intmax_t)2 * 2 * OPDOCK_POINTWISE_CLASSES);
}

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_call_is_classed_by_its_size_and_how_it_is_walked, classed);
    tcase_add_test(tests, each_typical_case_is_of_its_own_class);
    ADD_TABLE(tests, a_row_is_ragged_unless_it_fills_cache_lines, calls);
}
