/* Draws the panels of a picture as SVG. */
#include "panels.h"

#include <opdock/sdk/text.h>

#include <stdio.h>
#include <stdlib.h>

enum { CELL = 14, MARGIN = 14, LINE = 28, MIN_WIDTH = 30 * CELL };

struct patch {
    int32_t row, column, rows, columns, number;
};

static int32_t number_at(const struct picture *picture, const struct panel *panel, int32_t row,
                         int32_t column) {
    if (row < 0 || row >= picture->rows || column < 0 || column >= picture->columns)
        return -1;
    return panel->number(picture->subject, row * picture->columns + column);
}

/* Whether the row has the patch's number in exactly the patch's columns, and not beside them. */
static bool continues(const struct picture *picture, const struct panel *panel,
                      const struct patch *patch, int32_t row) {
    for (int32_t at = -1; at <= patch->columns; at++)
        if ((number_at(picture, panel, row, patch->column + at) == patch->number) !=
            (at >= 0 && at < patch->columns))
            return false;
    return true;
}

/* Returns one hex digit of an RGB colour. `sixths` is the hue, in 16 steps to a sixth of the
 * circle. */
static int channel(int32_t sixths, int32_t lightness) {
    const int32_t distance = abs(sixths % 96 - 48);
    const int32_t strength = distance < 16 ? 0 : distance < 32 ? distance - 16 : 16;
    return lightness + (15 - lightness) * strength / 16;
}

static void draw_patch(opdock_text *svg, const struct panel *panel, const struct patch *patch) {
    const int32_t hue = patch->number / panel->shades % panel->hues * 96 / panel->hues;
    const int32_t lightness = 9 + patch->number % panel->shades * 5 / panel->shades;
    opdock_text_add(svg,
                    "<path d=\"M%d %dh%dv%dh-%dz\" fill=\"#%x%x%x\"/>"
                    "<text x=\"%d\" y=\"%d\">%d</text>",
                    patch->column * CELL, patch->row * CELL, patch->columns * CELL - 1,
                    patch->rows * CELL - 1, patch->columns * CELL - 1, channel(hue, lightness),
                    channel(hue + 64, lightness), channel(hue + 32, lightness),
                    patch->column * CELL + patch->columns * CELL / 2,
                    patch->row * CELL + patch->rows * CELL / 2 + 2, patch->number);
}

/* Neighbouring cells with the same number are drawn as one patch. */
static void draw_cells(opdock_text *svg, const struct picture *picture, const struct panel *panel) {
    for (int32_t row = 0; row < picture->rows; row++) {
        for (int32_t column = 0; column < picture->columns;) {
            struct patch patch = {row, column, 1, 0, number_at(picture, panel, row, column)};
            for (; number_at(picture, panel, row, column) == patch.number; column++)
                patch.columns++;
            if (continues(picture, panel, &patch, row - 1))
                continue;
            while (continues(picture, panel, &patch, row + patch.rows))
                patch.rows++;
            draw_patch(svg, panel, &patch);
        }
        opdock_text_add(svg, "\n");
    }
}

static void draw_text(opdock_text *svg, int32_t x, int32_t y, int size, const char *words) {
    opdock_text_add(svg, "<text x=\"%d\" y=\"%d\" font-size=\"%d\">", x, y, size);
    opdock_xml_text(svg, words);
    opdock_text_add(svg, "</text>\n");
}

/* Wide panels go one below another, and the others side by side. */
size_t opdock_draw_panels(const struct picture *picture, char *svg, size_t capacity) {
    const int32_t cells_width = picture->columns * CELL;
    const int32_t width = (cells_width > MIN_WIDTH ? cells_width : MIN_WIDTH) + MARGIN;
    const int32_t height = LINE + picture->rows * CELL + MARGIN;
    const bool stacked = picture->columns > 2 * picture->rows && cells_width > 2 * MIN_WIDTH;
    opdock_text text = {0};
    opdock_text_add(&text,
                    "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 %d %d\" "
                    "font-family=\"sans-serif\">\n"
                    "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
                    MARGIN + width * (stacked ? 1 : PANEL_COUNT),
                    LINE + height * (stacked ? PANEL_COUNT : 1));
    draw_text(&text, MARGIN, LINE - 6, 17, picture->title);
    for (int32_t i = 0; i < PANEL_COUNT; i++) {
        const int32_t x = MARGIN + (stacked ? 0 : i * width);
        const int32_t y = 2 * LINE + (stacked ? i * height : 0);
        draw_text(&text, x, y - 8, 15, picture->panels[i].caption);
        opdock_text_add(
            &text, "<g transform=\"translate(%d %d)\" font-size=\"7\" text-anchor=\"middle\">\n", x,
            y);
        draw_cells(&text, picture, &picture->panels[i]);
        opdock_text_add(&text, "</g>\n");
    }
    opdock_text_add(&text, "</svg>\n");
    char *whole = opdock_text_take(&text);
    const int length = whole ? snprintf(svg, capacity, "%s", whole) : 0;
    free(whole);
    return length > 0 ? (size_t)length : 0;
}
