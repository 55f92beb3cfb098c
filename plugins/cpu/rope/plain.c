/* rope for what the vector kernels leave: f64, strided features, and very many pairs. A batch of
 * pairs is copied to f64, turned there, and copied back. */
#include "kernels.h"

#include <math.h>

enum { BATCH = 128 };

/* The first or the second features of the pairs from `first` on. */
static struct strided side_of(const opdock_rope_call *call, struct strided head, int64_t first,
                              int side) {
    if (!call->interleaved)
        return strided_from(head, side * call->pairs + first);
    head = strided_from(head, 2 * first + side);
    head.stride *= 2;
    return head;
}

static void turn_batch(const struct isa *isa, const opdock_rope_call *call, int64_t token,
                       int64_t first, int64_t count) {
    const float position = (float)index_at(call->positions, token);
    const float *frequencies = (const float *)call->frequencies->first;
    double sines[BATCH];
    double cosines[BATCH];
    double sides[2][BATCH];
    for (int64_t i = 0; i < count; i++) {
        const double angle = position * frequencies[(first + i) * call->frequencies->strides[0]];
        sines[i] = call->scale * sin(angle);
        cosines[i] = call->scale * cos(angle);
    }
    for (int64_t head = 0; head < call->heads; head++) {
        for (int side = 0; side < 2; side++)
            strided_copy(isa, contiguous(sides[side], OPDOCK_F64),
                         side_of(call, head_of(call->x, token, head), first, side), count);
        for (int64_t i = 0; i < count; i++) {
            const double a = sides[0][i];
            sides[0][i] = a * cosines[i] - sides[1][i] * sines[i];
            sides[1][i] = sides[1][i] * cosines[i] + a * sines[i];
        }
        for (int side = 0; side < 2; side++)
            strided_copy(isa, side_of(call, head_of(call->out, token, head), first, side),
                         contiguous(sides[side], OPDOCK_F64), count);
    }
}

void turn_plainly(const struct isa *isa, const opdock_rope_call *call, int64_t token) {
    for (int64_t first = 0; first < call->pairs; first += BATCH)
        turn_batch(isa, call, token, first, least_of(BATCH, call->pairs - first));
    for (int64_t head = 0; call->out->first != call->x->first && head < call->heads; head++) {
        for (int64_t first = 2 * call->pairs; first < call->features; first += BATCH) {
            const int64_t count = least_of(BATCH, call->features - first);
            double room[BATCH];
            const struct strided copy = contiguous(room, call->x->type);
            strided_copy(isa, copy, strided_from(head_of(call->x, token, head), first), count);
            strided_copy(isa, strided_from(head_of(call->out, token, head), first), copy, count);
        }
    }
}
