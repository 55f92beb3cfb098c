/* The activate kernels. A batch of x is widened to f32 in L1, activated there, and then multiplied
 * and rounded. So each function is compiled once, and not once for each dtype and loop. */
#include "activation.h"
#include "activation_f64.h"
#include "kernels.h"
#include "plugin.h"

#include <stdalign.h>

enum { X = 1, TIMES };
enum { BATCH = 256, PAIR = 2 * LANES };

/* A vector's steps depend on each other, so several vectors run side by side. */
INLINE void activate_all(float *values, int64_t count, opdock_activation activation) {
    int64_t i = 0;
    for (; i + PAIR <= count; i += PAIR)
        EACH (j, 2)
            store_f32(values + i + j * LANES,
                      activated(load_f32(values + i + j * LANES), activation));
    for (; i < count; i += LANES)
        store_some(
            values + i,
            (vec)activated(load_floats(OPDOCK_F32, (char *)(values + i), count - i), activation),
            4 * (count - i));
}

#define ACTIVATIONS(F) F(NONE) F(RELU) F(SILU) F(GELU) F(GELU_TANH) F(SIGMOID) F(TANH)

void FOR_ISA(activate_floats)(float *values, int64_t count, opdock_activation activation) {
#define CASE(a)                                                                                    \
    case OPDOCK_ACTIVATION_##a: activate_all(values, count, OPDOCK_ACTIVATION_##a); break;
    switch (activation) { ACTIVATIONS(CASE) }
}

INLINE vf32 load_input(const struct row *row, int operand, opdock_type type, int64_t first,
                       int64_t count) {
    if (row->broadcast >> operand & 1)
        return splat(load_floats(type, row->at[operand], 1)[0]);
    const char *at = row->at[operand] + first * opdock_type_size(type);
    if (row->ahead)
        vec_prefetch(at, row->ahead);
    return load_floats(type, at, count);
}

INLINE void store_output(const struct row *row, opdock_type type, int64_t first, const vf32 *pair,
                         int64_t count) {
    char *out = row->at[0] + first * opdock_type_size(type);
    if (!row->stream || count < PAIR) {
        store_floats(type, out, pair[0], pair[1], count);
    } else if (type == OPDOCK_F32) {
        vec_stream(out, (vec)pair[0]);
        vec_stream(out + VEC_BYTES, (vec)pair[1]);
    } else {
        vec_stream(out, vec_narrow(type, pair[0], pair[1]));
    }
}

INLINE void activate_part(struct row row, opdock_type type, opdock_activation activation) {
    alignas(VEC_BYTES) float values[BATCH];
    const bool one_factor = row.broadcast >> TIMES & 1;
    const vf32 factor = one_factor ? load_input(&row, TIMES, type, 0, 1) : splat(1);
    for (int64_t first = 0; first < row.count; first += BATCH) {
        const int64_t count = least_of(BATCH, row.count - first);
        for (int64_t i = 0; i < count; i += PAIR)
            EACH (j, 2)
                store_f32(values + i + j * LANES,
                          load_input(&row, X, type, first + i + j * LANES, count - i - j * LANES));
        FOR_ISA(activate_floats)(values, round_up(count, PAIR), activation);
        for (int64_t i = 0; i < count; i += PAIR) {
            vf32 pair[2];
            EACH (j, 2)
                pair[j] = load_f32(values + i + j * LANES) *
                          (one_factor ? factor
                                      : load_input(&row, TIMES, type, first + i + j * LANES,
                                                   count - i - j * LANES));
            store_output(&row, type, first + i, pair, count - i);
        }
    }
}

static void activate_part_f64(const struct row *row, opdock_activation activation) {
    const double *x = (const double *)row->at[X];
    const double *times = (const double *)row->at[TIMES];
    for (int64_t i = 0; i < row->count; i++)
        ((double *)row->at[0])[i] = activated_f64(x[row->broadcast >> X & 1 ? 0 : i], activation) *
                                    times[row->broadcast >> TIMES & 1 ? 0 : i];
}

/* The parts of a large call run one after another, since arithmetic sets the pace. */
__attribute__((noinline)) static void activate_row(const struct row *row, opdock_type type,
                                                   opdock_activation activation) {
    for (int index = 0; index <= row->extra_parts; index++) {
        struct row part = *row;
        for (int i = 0; index && i <= TIMES; i++)
            part.at[i] += index * row->gap[i];
        switch (type) {
        case OPDOCK_F16: activate_part(part, OPDOCK_F16, activation); break;
        case OPDOCK_BF16: activate_part(part, OPDOCK_BF16, activation); break;
        case OPDOCK_F32: activate_part(part, OPDOCK_F32, activation); break;
        default: activate_part_f64(&part, activation);
        }
    }
}

#define KERNEL(a, t)                                                                               \
    static void a##_##t(const struct row *row) {                                                   \
        activate_row(row, OPDOCK_##t, OPDOCK_ACTIVATION_##a);                                      \
    }
#define KERNELS(a) KERNEL(a, F16) KERNEL(a, BF16) KERNEL(a, F32) KERNEL(a, F64)
ACTIVATIONS(KERNELS)

#define ENTRIES(a) [OPDOCK_ACTIVATION_##a] = {a##_F16, a##_BF16, a##_F32, a##_F64},

row_kernel *FOR_ISA(activate)(opdock_activation activation, opdock_type type) {
    static row_kernel *const kernels[][4] = {ACTIVATIONS(ENTRIES)};
    return kernels[activation][type - OPDOCK_F16];
}
