/* The sizes and places within a packed weight. */
#include "format.h"

static struct header header_for(const struct layout *layout, int64_t columns) {
    const int64_t groups =
        layout->whole_rows ? 1 : divide_up(round_up(columns, UNIT), layout->weight.encoding.group);
    struct header header = {0};
    for (enum factor factor = SCALE; factor < FACTORS; factor++) {
        header.at[factor] = header.bytes;
        header.bytes += (int32_t)(factor < SUPER_SCALE ? groups : 1) * PANEL *
                        opdock_type_size(layout->types[factor]);
    }
    header.bytes = (int32_t)round_up(header.bytes, LINE_BYTES);
    return header;
}

struct layout layout_of(opdock_weight weight) {
    const opdock_encoding *encoding = &weight.encoding;
    struct layout layout = {
        .weight = weight,
        .types = {encoding->scale, encoding->offset, encoding->super_scale, encoding->super_offset},
        .integers = encoding->value == OPDOCK_I8 || encoding->value == OPDOCK_U8,
        .whole_rows = !encoding->group || encoding->group == weight.depth,
        .bias = encoding->value == OPDOCK_I8 ? 1 << (encoding->bits - 1) : 0,
        .blocks = divide_up(weight.depth, BLOCK),
        .panels = divide_up(weight.rows, PANEL)};
    if (!layout.blocks)
        return layout;
    const int64_t last_columns = weight.depth - (layout.blocks - 1) * BLOCK;
    layout.header = header_for(&layout, BLOCK);
    layout.last_header = header_for(&layout, last_columns);
    layout.block_bytes =
        values_bytes(&layout, BLOCK) + (layout.whole_rows ? 0 : layout.header.bytes);
    layout.panel_bytes = (layout.blocks - 1) * layout.block_bytes + layout.last_header.bytes +
                         values_bytes(&layout, round_up(last_columns, UNIT));
    return layout;
}

static const char *measure(const opdock_packed *packed, int64_t *bytes) {
    const struct layout layout = layout_of(opdock_packed_weight(packed));
    *bytes = layout.weight.matrices * layout.panels * layout.panel_bytes;
    return NULL;
}

const opdock_format panels_format = {
    .size = sizeof panels_format, .name = "panels", .measure = measure};
