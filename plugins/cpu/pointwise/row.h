/* The loop that every row kernel shares. A kernel supplies a function that computes one vector of
 * output; everything is inlined, so its types and relation are constants. */
#ifndef OPDOCK_CPU_ROW_H
#define OPDOCK_CPU_ROW_H

#include "kernels.h"
#include "plugin.h"
#include "simd/vec.h"

/* An input. One that repeats points to a vector full of its element and never moves, so one loop
 * serves tensors, numbers and broadcasts. */
struct source {
    const char *at;
    int64_t size; /* of an element */
    int64_t step; /* VEC_BYTES, or 0 */
};

/* What a kernel is specialised for. */
struct form {
    int inputs;
    opdock_type types[OPDOCK_LOOP_OPERANDS];
    opdock_pointwise_op relation;
};

/* Computes one vector of output, of which `count` elements are wanted. */
typedef vec vec_function(const struct source *in, struct form form, int64_t count);

/* The input's `index`th vector from here, when `count` elements are left. */
INLINE vec source_load(const struct source *source, int index, int64_t count) {
    return vec_load(source->at + index * source->step,
                    count * source->size - (int64_t)index * VEC_BYTES);
}

/* The same of a half or an f32 input, counted in vectors of f32. */
INLINE vf32 source_load_f32(const struct source *source, opdock_type type, int index,
                            int64_t count) {
    if (type == OPDOCK_F32)
        return (vf32)source_load(source, index, count);
    return vec_widen(type, source_load(source, index / 2, count), index % 2);
}

INLINE void sources_advance(struct source *in, struct form form) {
#pragma GCC unroll 3
    for (int i = 0; i < form.inputs; i++)
        in[i].at += in[i].step * (in[i].size / opdock_type_size(form.types[0]));
}

/* For the next cache line of output. */
INLINE void sources_prefetch(const struct source *in, struct form form) {
#pragma GCC unroll 3
    for (int i = 0; i < form.inputs; i++)
#pragma GCC unroll 8
        for (int64_t line = 0; line < in[i].size / opdock_type_size(form.types[0]); line++)
            vec_prefetch(in[i].at + line * in[i].step * (LINE_BYTES / VEC_BYTES));
}

INLINE void run_row(const struct row *row, struct form form, vec_function *compute) {
    const int64_t size = opdock_type_size(form.types[0]);
    const int64_t lanes = VEC_BYTES / size;
    const bool large = row->large;
    const bool stream = row->stream;
    vec repeated[OPDOCK_LOOP_OPERANDS - 1];
    struct source in[OPDOCK_LOOP_OPERANDS - 1];
#pragma GCC unroll 3
    for (int i = 0; i < form.inputs; i++) {
        in[i] = (struct source){row->at[i + 1], opdock_type_size(form.types[i + 1]), VEC_BYTES};
        if (row->repeats >> (i + 1) & 1) {
            repeated[i] = vec_splat(in[i].at, (int)in[i].size);
            in[i].at = (const char *)&repeated[i];
            in[i].step = 0;
        }
    }
    char *out = row->at[0];
    int64_t left = row->count;
    for (; left >= LINE_BYTES / size; left -= LINE_BYTES / size) {
        if (large)
            sources_prefetch(in, form);
        for (int part = 0; part < LINE_BYTES / VEC_BYTES; part++, out += VEC_BYTES) {
            vec_put(out, compute(in, form, lanes), stream);
            sources_advance(in, form);
        }
    }
    for (; (int)VEC_BYTES < (int)LINE_BYTES && left >= lanes; left -= lanes, out += VEC_BYTES) {
        vec_put(out, compute(in, form, lanes), false);
        sources_advance(in, form);
    }
    if (left > 0)
        vec_store_part(out, compute(in, form, left), (size_t)(left * size));
}

#endif
