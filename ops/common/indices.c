#include "indices.h"

#include <opdock/sdk/testing.h>

#include <string.h>

struct indices indices_start(const opdock_arg *arg, opdock_purpose purpose, uint64_t seed,
                             void *elements, int64_t count) {
    memset(elements, 0x7f, (size_t)(count * opdock_type_size(arg->type)));
    return (struct indices){arg, elements, count, seed, purpose == OPDOCK_FOR_CHECK};
}

void index_store(const struct indices *target, int64_t index, int64_t value) {
    const opdock_arg *arg = target->arg;
    const int64_t size = opdock_type_size(arg->type);
    int64_t at = (int64_t)arg->value.as.tensor->byte_offset / size;
    for (int32_t axis = arg->ndim; axis--; index /= arg->shape[axis])
        at += index % arg->shape[axis] * arg->strides[axis];
    if (size < (int64_t)sizeof value)
        value = value < INT32_MIN ? INT32_MIN : value > INT32_MAX ? INT32_MAX : value;
    if (at >= 0 && at < target->count)
        memcpy(target->elements + at * size, &value, (size_t)size);
}

int64_t index_up_to(struct indices *target, int64_t most) {
    return (int64_t)(opdock_random(&target->seed) % ((uint64_t)most + 1));
}

int64_t index_beyond(struct indices *target, int64_t last) {
    const int64_t choices[] = {last + 1, INT64_MAX,
                               (last | UINT32_MAX) + 1 + index_up_to(target, 3)};
    return choices[index_up_to(target, 2)];
}

int64_t index_below_zero(struct indices *target) {
    return -1 - index_beyond(target, -1);
}

/* Mixes the bits until the number is back in range. */
int64_t index_shuffled(int64_t index, int64_t count, uint64_t key) {
    const int bits = 64 - __builtin_clzll((uint64_t)count);
    uint64_t value = (uint64_t)index;
    do {
        for (int round = 0; round < 3; round++) {
            value = (value * 0x9e3779b97f4a7c15U + key) & ((UINT64_C(1) << bits) - 1);
            value ^= value >> (bits + 1) / 2;
        }
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

int64_t index_outside(struct indices *target, int64_t count) {
    return index_up_to(target, 1) ? index_below_zero(target) : index_beyond(target, count - 1);
}
