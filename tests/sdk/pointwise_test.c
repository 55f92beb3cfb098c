/* Which calls are routed as ragged. */
#include "support/support.h"

static const struct {
    const char *spelled;
    bool ragged;
} calls[] = {
    {"copy f32[4096,4096]@1,0", false},
    {"copy f32[4100,4096]@1,0", true},
    {"copy f32[64,3,224,224]@0,2,3,1", true},
    {"copy f32[1024,512,20]@1,0,2", true},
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

void add_tests(TCase *tests) {
    ADD_TABLE(tests, a_row_is_ragged_unless_it_fills_cache_lines, calls);
}
