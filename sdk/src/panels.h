/* Draws one matrix in several panels, each with different numbers in its cells. */
#ifndef OPDOCK_SDK_PANELS_H
#define OPDOCK_SDK_PANELS_H

#include <opdock/types.h>

enum { PANEL_COUNT = 3 };

struct panel {
    const char *caption;
    int32_t (*number)(const void *subject, int32_t cell); /* cells count in row-major order */
    int32_t hues, shades; /* `shades` consecutive numbers share one hue */
};

struct picture {
    const char *title;
    const void *subject;
    int32_t rows, columns;
    struct panel panels[PANEL_COUNT];
};

/* Writes and returns as the functions of opdock/sdk/picture.h do. */
size_t opdock_draw_panels(const struct picture *picture, char *svg, size_t capacity);

#endif
