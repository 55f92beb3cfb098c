/* For a `fill_fitted` that writes ids, lengths or offsets, in i32 or i64. */
#ifndef OPDOCK_OPS_INDICES_H
#define OPDOCK_OPS_INDICES_H

#include <opdock/plugin.h>

struct indices {
    const opdock_arg *arg;
    char *elements; /* its buffer, from the lowest address */
    int64_t count;
    uint64_t seed;
    bool check;
};

/* Takes the arguments of `fill_fitted`, and puts large values in the gaps between the elements. */
struct indices indices_start(const opdock_arg *arg, opdock_purpose purpose, uint64_t seed,
                             void *elements, int64_t count);
/* Sets the `index`th element in row-major order. An i32 saturates. */
void index_store(const struct indices *target, int64_t index, int64_t value);

/* A random number from 0 to `most`. */
int64_t index_up_to(struct indices *target, int64_t most);
/* These lie just out of range or far out, and their low 32 bits may be those of a valid value. */
int64_t index_beyond(struct indices *target, int64_t last);
int64_t index_below_zero(struct indices *target);
int64_t index_outside(struct indices *target, int64_t count);
/* A permutation of the numbers below `count`, which `key` chooses. */
int64_t index_shuffled(int64_t index, int64_t count, uint64_t key);

#endif
