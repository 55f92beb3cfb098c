/* Shows the layout planners' plans as text and as SVG, for an implementation's `describe` and
 * `draw`.
 *
 * Each function writes as snprintf does, and returns the length of the whole text, or 0 if memory
 * ran out. A title may be any text. */
#ifndef OPDOCK_SDK_PICTURE_H
#define OPDOCK_SDK_PICTURE_H

#include <opdock/sdk/box.h>
#include <opdock/sdk/layout.h>

#ifdef __cplusplus
extern "C" {
#endif

size_t opdock_describe_conversion(const opdock_conversion *plan, char *text, size_t capacity);
/* Draws the tile in row-major order, with `columns` elements to a row. */
size_t opdock_draw_conversion(const opdock_conversion *plan, int32_t columns, const char *title,
                              char *svg, size_t capacity);

/* Describes how the source is loaded and the output is stored. */
size_t opdock_describe_box(const opdock_box *box, const opdock_box_request *request, char *text,
                           size_t capacity);
/* Draws the first box, in the output's order. */
size_t opdock_draw_box(const opdock_box *box, const opdock_box_request *request, const char *title,
                       char *svg, size_t capacity);

#ifdef __cplusplus
}
#endif
#endif
