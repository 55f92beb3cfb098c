/* Reads the pictures back, cell by cell. */
#include "support/support.h"

#include <opdock/sdk/picture.h>

enum { CELL = 14, PANELS = 3, MOST_CELLS = 1024 };

static const opdock_simt simt = {32, 16, 32, 4, true};

static int next_number(const char **at) {
    const char *digits = *at + strcspn(*at, "0123456789");
    *at = digits + strspn(digits, "0123456789");
    return (int)strtol(digits, NULL, 10);
}

/* Fails unless each panel's patches cover its cells once. */
static void read_panels(const char *at, int columns, int cells, int numbers[][MOST_CELLS]) {
    memset(numbers, -1, sizeof(int[PANELS][MOST_CELLS]));
    for (int panel = 0; panel < PANELS; panel++) {
        int covered = 0;
        at = strstr(at, "<g ");
        for (const char *end = strstr(at, "</g>");
             strstr(at, "<path") && strstr(at, "<path") < end;) {
            at = strstr(at, "<path");
            const int left = next_number(&at) / CELL;
            const int top = next_number(&at) / CELL;
            const int width = (next_number(&at) + 1) / CELL;
            const int height = (next_number(&at) + 1) / CELL;
            at = strchr(strstr(at, "<text"), '>');
            const int number = next_number(&at);
            for (int i = 0; i < width * height; i++, covered++) {
                const int cell = (top + i / width) * columns + left + i % width;
                ck_assert(cell < cells && numbers[panel][cell] < 0);
                numbers[panel][cell] = number;
            }
        }
        ck_assert_int_eq(covered, cells);
    }
}

/* Each thread has 4 elements of a row, and then 4 of a column. */
static opdock_conversion transpose(void) {
    const opdock_conversion_request request = {
        .device = simt,
        .element_bytes = 4,
        .ndim = 2,
        .shape = {16, 16},
        .source = {{2, 1, 1, 8, 1, 1, 4}, {1, 1, 1, 4, 4, 1, 1}},
        .destination = {{1, 1, 1, 4, 4, 1, 1}, {2, 1, 1, 8, 1, 1, 4}}};
    opdock_conversion plan;
    ck_assert_ptr_null(opdock_plan_conversion(&plan, &request));
    return plan;
}

START_TEST(a_conversion_shows_each_elements_threads_and_bank) {
    const opdock_conversion plan = transpose();
    const size_t length = opdock_draw_conversion(&plan, 16, "", NULL, 0);
    char *svg = keep(malloc(length + 1));
    int numbers[PANELS][MOST_CELLS];
    ck_assert_uint_eq(opdock_draw_conversion(&plan, 16, "", svg, length + 1), length);
    assert_contains(svg, "</svg>");
    read_panels(svg, 16, 256, numbers);
    for (int cell = 0; cell < 256; cell++) {
        ck_assert_int_eq(numbers[0][cell], cell / 4);
        ck_assert_int_eq(numbers[1][cell], opdock_shared_offset(&plan, cell) / 4 % 32);
        ck_assert_int_eq(numbers[2][cell], cell % 16 * 4 + cell / 64);
    }
}

START_TEST(a_title_stays_text) {
    const opdock_conversion plan = transpose();
    char start[400];
    opdock_draw_conversion(&plan, 16, "<a>&\x01\xff\xc3\xa9", start, sizeof start);
    assert_contains(start, ">&#60;a&#62;&#38;&#65533;&#65533;&#233;</text>");
}

START_TEST(a_description_has_the_widths_and_degrees) {
    const opdock_conversion plan = transpose();
    char text[400];
    opdock_describe_conversion(&plan, text, sizeof text);
    assert_contains(text, "64 threads with 4 elements each, through 1024 bytes");
    assert_contains(text, "writes of 16 bytes, reads of 16 and 2 exchanges");
}

/* Both tensors start 4 bytes into a vector. */
START_TEST(a_box_shows_each_elements_banks_and_thread) {
    const opdock_loop loop = {.ndim = 2, .count = 323, .axes = {{19, {4, 68}}, {17, {76, 4}}}};
    const opdock_box_request request = {.device = simt,
                                        .sides = 2,
                                        .element_bytes = {4, 4},
                                        .address = {4, 4},
                                        .stage_bytes = 4096,
                                        .sector_bytes = 32,
                                        .threads = 512,
                                        .element_batch = 1,
                                        .vector_batch = 1};
    opdock_box box;
    int numbers[PANELS][MOST_CELLS];
    opdock_plan_box(&box, &loop, &request);
    const size_t length = opdock_draw_box(&box, &request, "", NULL, 0);
    char *svg = keep(malloc(length + 1));
    opdock_draw_box(&box, &request, "", svg, length + 1);
    read_panels(svg, 19, 323, numbers);
    for (int cell = 0; cell < 323; cell++) {
        const int in_source = cell % 19 * 17 + cell / 19;
        ck_assert_int_eq(numbers[0][cell], (1 + in_source) % 32);
        ck_assert_int_eq(numbers[1][cell], cell);
        ck_assert_int_eq(numbers[2][cell], (1 + cell) % 32);
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_conversion_shows_each_elements_threads_and_bank);
    tcase_add_test(tests, a_title_stays_text);
    tcase_add_test(tests, a_description_has_the_widths_and_degrees);
    tcase_add_test(tests, a_box_shows_each_elements_banks_and_thread);
}
