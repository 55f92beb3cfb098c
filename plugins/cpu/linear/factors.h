/* Reads the scales and offsets of the same block of several panels, as f32. */
#ifndef OPDOCK_CPU_LINEAR_FACTORS_H
#define OPDOCK_CPU_LINEAR_FACTORS_H

#include "panel.h"

enum { MAX_VECTORS = MAX_STRIP / LANES };

struct headers {
    const struct layout *layout;
    const struct header *header;
    const char *starts[MAX_STRIP / PANEL];
    int64_t vectors; /* of rows, in all the panels; a constant */
    vf32 supers[2][MAX_VECTORS];
};

INLINE void load_as(opdock_type type, const struct headers *headers, enum factor factor,
                    int64_t group, vf32 *to) {
    const int64_t size = opdock_type_size(type);
    const int64_t at = headers->header->at[factor] + group * PANEL * size;
    EACH (vector, headers->vectors) {
        const char *from =
            headers->starts[vector / PANEL_VECTORS] + at + vector % PANEL_VECTORS * LANES * size;
        to[vector] = type == OPDOCK_F64 ? load_f64_as_f32(from) : load_floats(type, from, LANES);
    }
}

/* Integers are multiplied by their super-factors. An offset that is absent is -0, and any other
 * factor 1. */
INLINE void load_factor(const struct headers *headers, enum factor factor, int64_t group,
                        vf32 *to) {
    const opdock_type type = headers->layout->types[factor];
    if (factor < SUPER_SCALE && (type == OPDOCK_U8 || type == OPDOCK_I8)) {
        if (type == OPDOCK_U8)
            load_as(OPDOCK_U8, headers, factor, group, to);
        else
            load_as(OPDOCK_I8, headers, factor, group, to);
        EACH (vector, headers->vectors)
            to[vector] *= headers->supers[factor][vector];
    } else if (type == OPDOCK_TYPE_COUNT) {
        EACH (vector, headers->vectors)
            to[vector] = splat(factor == OFFSET ? -0.0F : 1);
    } else if (type == OPDOCK_F16) {
        load_as(OPDOCK_F16, headers, factor, group, to);
    } else if (type == OPDOCK_BF16) {
        load_as(OPDOCK_BF16, headers, factor, group, to);
    } else if (type == OPDOCK_F32) {
        load_as(OPDOCK_F32, headers, factor, group, to);
    } else {
        load_as(OPDOCK_F64, headers, factor, group, to);
    }
}

INLINE void load_supers(struct headers *headers) {
    load_factor(headers, SUPER_SCALE, 0, headers->supers[SCALE]);
    load_factor(headers, SUPER_OFFSET, 0, headers->supers[OFFSET]);
}

/* For a chunk of the block. The supers must be loaded. */
INLINE void load_factors(const struct headers *headers, int64_t chunk, vf32 *scales,
                         vf32 *offsets) {
    const int64_t group = headers->layout->whole_rows ? 0 : chunk;
    load_factor(headers, SCALE, group, scales);
    load_factor(headers, OFFSET, group, offsets);
}

#endif
