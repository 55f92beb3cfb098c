/* The loop that every row kernel shares. A kernel supplies a function that computes one vector of
 * output. Everything is inlined, so the dtypes and the comparison are compile-time constants. */
#ifndef OPDOCK_CPU_ROW_H
#define OPDOCK_CPU_ROW_H

#include "kernels.h"
#include "plugin.h"
#include "simd/vec.h"

enum { BURST = 4 }; /* vectors that are computed before any of them is stored */

/* An input. A broadcast one points to a vector full of its element and never advances, so one loop
 * serves tensors, scalars and broadcasts. */
struct source {
    const char *at;
    int64_t size; /* of an element */
    int64_t step; /* VEC_BYTES, or 0 */
    vec repeated;
};

/* The compile-time constants that a kernel is specialised for. */
struct spec {
    int inputs;
    opdock_type types[OPDOCK_LOOP_OPERANDS];
    opdock_pointwise_op relation;
    bool last_broadcast; /* the last input is broadcast, so work on it is hoisted out of the loop */
    int base;            /* the operand that is a lerp's base in every lane, or 0 */
    int held;            /* the operand that stays in registers for several rows, or 0 */
};

/* Computes one vector of output, of which `count` elements are wanted. */
typedef vec vec_function(const struct source *in, struct spec spec, int64_t count);

/* Loads the input's `index`th vector from its position, when `count` elements are left. */
INLINE vec source_load(const struct source *source, int index, int64_t count) {
    return vec_load(source->at + index * source->step,
                    count * source->size - (int64_t)index * VEC_BYTES);
}

/* Loads likewise from a half or an f32 input, with `index` counting vectors of f32. */
INLINE vf32 source_load_f32(const struct source *source, opdock_type type, int index,
                            int64_t count) {
    if (type == OPDOCK_F32)
        return (vf32)source_load(source, index, count);
    return vec_load_widened(type, source->at + index * (source->step / 2),
                            2 * count - (int64_t)index * (VEC_BYTES / 2));
}

INLINE void sources_advance(struct source *in, struct spec spec) {
    const int moving = spec.inputs - spec.last_broadcast;
#pragma GCC unroll 3
    for (int i = 0; i < moving; i++)
        in[i].at += in[i].step * (in[i].size / opdock_type_size(spec.types[0]));
}

INLINE void sources_jump(struct source *in, struct spec spec, const int64_t *bytes) {
    const int moving = spec.inputs - spec.last_broadcast;
#pragma GCC unroll 3
    for (int i = 0; i < moving; i++)
        in[i].at += bytes[i + 1];
}

/* Prefetches the inputs for one cache line of output. Skipping those that are already cached costs
 * more than it saves. */
INLINE void sources_prefetch(const struct source *in, struct spec spec, int64_t ahead) {
    const int moving = spec.inputs - spec.last_broadcast;
#pragma GCC unroll 3
    for (int i = 0; i < moving; i++) {
        const int64_t lines = in[i].size / opdock_type_size(spec.types[0]);
#pragma GCC unroll 8
        for (int64_t line = 0; line < lines; line++)
            vec_prefetch(in[i].at + line * LINE_BYTES, ahead);
    }
}

INLINE void run_line(char *out, const struct source *at, struct spec spec, vec_function *compute,
                     bool stream) {
    struct source in[OPDOCK_LOOP_OPERANDS - 1];
#pragma GCC unroll 3
    for (int i = 0; i < spec.inputs; i++)
        in[i] = at[i];
#pragma GCC unroll 2
    for (int part = 0; part < LINE_BYTES / VEC_BYTES; part++, out += VEC_BYTES) {
        vec_store(out, compute(in, spec, VEC_BYTES / opdock_type_size(spec.types[0])), stream);
        sources_advance(in, spec);
    }
}

INLINE int64_t lines_in(const struct row *row, struct spec spec) {
    return row->count * opdock_type_size(spec.types[0]) / LINE_BYTES;
}

/* The loop for a call that exceeds the caches. After each cache line it jumps to the next part, or
 * from the last part back to the next line of the first. */
INLINE void run_lines_from_memory(const struct row *row, struct source *in, struct spec spec,
                                  vec_function *compute, vec (*repeated)[MAX_PARTS]) {
    const int moving = spec.inputs - spec.last_broadcast;
    const int extra_parts = row->extra_parts;
    const int64_t ahead = row->ahead;
    const bool stream = row->stream;
    int64_t forward[OPDOCK_LOOP_OPERANDS] = {row->gap[0]};
    int64_t back[OPDOCK_LOOP_OPERANDS] = {LINE_BYTES - extra_parts * forward[0]};
#pragma GCC unroll 3
    for (int i = 0; i < moving; i++) {
        forward[i + 1] = row->gap[i + 1];
        if (!in[i].step && forward[i + 1]) {
            for (int part = 0; part <= extra_parts; part++)
                repeated[i][part] =
                    vec_splat(row->at[i + 1] + part * forward[i + 1], (int)in[i].size);
            in[i].at = (const char *)repeated[i];
            forward[i + 1] = VEC_BYTES;
        }
        int64_t line = LINE_BYTES * in[i].size / opdock_type_size(spec.types[0]);
        back[i + 1] = (in[i].step ? line : 0) - extra_parts * forward[i + 1];
    }
    char *out = row->at[0];
    int parts_left = extra_parts;
    for (int64_t left = lines_in(row, spec) * (extra_parts + 1); left > 0; left--) {
        sources_prefetch(in, spec, ahead);
        run_line(out, in, spec, compute, stream);
        const int64_t *jump = parts_left ? forward : back;
        parts_left = parts_left ? parts_left - 1 : extra_parts;
        out += jump[0];
        sources_jump(in, spec, jump);
    }
}

/* The same loop for a single part with non-temporal stores, which needs no inner branch. */
INLINE void stream_lines(const struct row *row, struct source *in, struct spec spec,
                         vec_function *compute) {
    const int64_t ahead = row->ahead;
    char *out = row->at[0];
    for (int64_t left = lines_in(row, spec); left > 0; left--, out += LINE_BYTES) {
        sources_prefetch(in, spec, ahead);
        run_line(out, in, spec, compute, true);
#pragma GCC unroll 4
        for (int part = 0; part < LINE_BYTES / VEC_BYTES; part++)
            sources_advance(in, spec);
    }
}

INLINE void run_row(const struct row *row, struct spec spec, vec_function *compute) {
    const int64_t size = opdock_type_size(spec.types[0]);
    const int64_t lanes = VEC_BYTES / size;
    /* Each part may broadcast its own element. */
    vec repeated[OPDOCK_LOOP_OPERANDS - 1][MAX_PARTS];
    struct source in[OPDOCK_LOOP_OPERANDS - 1];
#pragma GCC unroll 3
    for (int i = 0; i < spec.inputs; i++) {
        in[i] = (struct source){
            .at = row->at[i + 1], .size = opdock_type_size(spec.types[i + 1]), .step = VEC_BYTES};
        if (row->broadcast >> (i + 1) & 1) {
            in[i].repeated = repeated[i][0] = vec_splat(in[i].at, (int)in[i].size);
            in[i].at = (const char *)repeated[i];
            in[i].step = 0;
        }
    }
    if (row->gap) {
        if (row->stream && !row->extra_parts)
            stream_lines(row, in, spec, compute);
        else
            run_lines_from_memory(row, in, spec, compute, repeated);
        return;
    }
    char *out = row->at[0];
    int64_t left = row->count;
    /* A load waits for an earlier store at the same offset in another page, so loads go first. */
    for (; size >= 4 && left >= BURST * lanes;
         left -= BURST * lanes, out += (int64_t)BURST * VEC_BYTES) {
        vec results[BURST];
#pragma GCC unroll 4
        for (int i = 0; i < BURST; i++) {
            results[i] = compute(in, spec, lanes);
            sources_advance(in, spec);
        }
#pragma GCC unroll 4
        for (int64_t i = 0; i < BURST; i++)
            vec_store(out + i * VEC_BYTES, results[i], false);
    }
    for (; left >= lanes; left -= lanes, out += VEC_BYTES) {
        vec_store(out, compute(in, spec, lanes), false);
        sources_advance(in, spec);
    }
    if (left > 0)
        vec_store_part(out, compute(in, spec, left), (size_t)(left * size));
}

#endif
