#include "support/support.h"

#include <opdock/sdk/text.h>

#include <math.h>

START_TEST(json_is_valid_whatever_the_text) {
    opdock_text text = {0};
    opdock_json_open(&text, NULL, '{');
    opdock_json_string(&text, "a\"", "{\\\n\x7f\xc3\xa9\xff\xed\xa0\x80\xf0\x9f\x99\x82\xc3");
    opdock_json_open(&text, "b", '[');
    opdock_json_number(&text, NULL, 0.25);
    opdock_json_number(&text, NULL, INFINITY);
    opdock_json_string(&text, NULL, NULL);
    opdock_json_close(&text, ']');
    opdock_json_close(&text, '}');
    ck_assert_str_eq(keep(opdock_text_take(&text)),
                     "{\"a\\\"\": \"{\\\\\\u000a\\u007f\\u00e9\\ufffd\\ufffd\\ufffd\\ufffd"
                     "\xf0\x9f\x99\x82\\ufffd\", \"b\": [0.25, null, null]}");
}

START_TEST(a_long_shape_is_cut_short) {
    int64_t shape[OPDOCK_MAX_RANK];
    for (int i = 0; i < OPDOCK_MAX_RANK; i++)
        shape[i] = INT64_MIN;
    assert_contains(opdock_spell(OPDOCK_BF16, OPDOCK_MAX_RANK, shape).text, "808,...]");
    assert_contains(opdock_spell(OPDOCK_BF16, 0, shape).text, "bf16[]");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, json_is_valid_whatever_the_text);
    tcase_add_test(tests, a_long_shape_is_cut_short);
}
