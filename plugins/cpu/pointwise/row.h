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
    vec repeated;
};

/* What a kernel is specialised for. */
struct form {
    int inputs;
    opdock_type types[OPDOCK_LOOP_OPERANDS];
    opdock_pointwise_op relation;
    bool last_repeats; /* known beforehand, so that work on the last input leaves the loop */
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
    return vec_load_widened(type, source->at + index * (source->step / 2),
                            2 * count - (int64_t)index * (VEC_BYTES / 2));
}

INLINE void sources_advance(struct source *in, struct form form) {
    const int moving = form.inputs - form.last_repeats;
#pragma GCC unroll 3
    for (int i = 0; i < moving; i++)
        in[i].at += in[i].step * (in[i].size / opdock_type_size(form.types[0]));
}

/* For one cache line of output. */
INLINE void sources_prefetch(const struct source *in, struct form form, unsigned cold,
                             int64_t ahead) {
    const int moving = form.inputs - form.last_repeats;
#pragma GCC unroll 3
    for (int i = 0; i < moving; i++) {
        if (!(cold >> (i + 1) & 1))
            continue;
        const int64_t lines = in[i].size / opdock_type_size(form.types[0]);
#pragma GCC unroll 8
        for (int64_t line = 0; line < lines; line++)
            vec_prefetch(in[i].at + line * LINE_BYTES, ahead);
    }
}

INLINE void run_row(const struct row *row, struct form form, vec_function *compute) {
    const int64_t size = opdock_type_size(form.types[0]);
    const int64_t lanes = VEC_BYTES / size;
    const unsigned cold = row->cold;
    const int64_t ahead = row->ahead;
    const bool stream = row->stream;
    vec repeated[OPDOCK_LOOP_OPERANDS - 1];
    struct source in[OPDOCK_LOOP_OPERANDS - 1];
#pragma GCC unroll 3
    for (int i = 0; i < form.inputs; i++) {
        in[i] = (struct source){
            .at = row->at[i + 1], .size = opdock_type_size(form.types[i + 1]), .step = VEC_BYTES};
        if (row->repeats >> (i + 1) & 1) {
            in[i].repeated = repeated[i] = vec_splat(in[i].at, (int)in[i].size);
            in[i].at = (const char *)&repeated[i];
            in[i].step = 0;
        }
    }
    char *out = row->at[0];
    int64_t left = row->count;
    for (; left >= LINE_BYTES / size; left -= LINE_BYTES / size) {
        if (cold)
            sources_prefetch(in, form, cold, ahead);
#pragma GCC unroll 2
        for (int part = 0; part < LINE_BYTES / VEC_BYTES; part++, out += VEC_BYTES) {
            vec_put(out, compute(in, form, lanes), stream);
            sources_advance(in, form);
        }
    }
    for (; left > 0; left -= lanes, out += VEC_BYTES) {
        int64_t count = left < lanes ? left : lanes;
        vec_store_part(out, compute(in, form, count), (size_t)(count * size));
        sources_advance(in, form);
    }
}

#endif
