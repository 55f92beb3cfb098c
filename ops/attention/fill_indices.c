/* Lengths, page tables and offsets that fit their call. A benchmark gets full lengths, shuffled
 * pages and even shares of the queries. A check also gets values that are out of range. */
#include "fill.h"

#include <opdock/positions.h>
#include <opdock/sdk/attention.h>
#include <opdock/sdk/testing.h>

#include <string.h>

/* Writes the elements of a tensor, whose buffer is given from its lowest address. */
struct target {
    const opdock_arg *arg;
    char *elements;
    int64_t count;
    uint64_t seed;
    bool check;
};

static void store(const struct target *target, int64_t index, int64_t value) {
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

static int64_t up_to(struct target *target, int64_t most) {
    return (int64_t)(opdock_random(&target->seed) % ((uint64_t)most + 1));
}

/* Its low 32 bits may be those of a valid value. */
static int64_t beyond(struct target *target, int64_t last) {
    const int64_t choices[] = {last + 1, INT64_MAX, (last | UINT32_MAX) + 1 + up_to(target, 3)};
    return choices[up_to(target, 2)];
}

static int64_t below_zero(struct target *target) {
    return -1 - beyond(target, -1);
}

static int64_t next_length(struct target *target, int64_t keys) {
    switch (target->check ? up_to(target, 15) : 0) {
    case 0:
    case 1: return keys;
    case 2: return beyond(target, keys);
    case 3: return up_to(target, 1) ? below_zero(target) : 0;
    case 4:
    case 5: return up_to(target, keys < 20 ? keys : 20);
    default: return up_to(target, keys);
    }
}

/* A permutation of the numbers below `count`: it mixes their bits until it is back in range. */
static int64_t shuffled(int64_t index, int64_t count, uint64_t key) {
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

/* Ids differ for as long as the pool has pages left. */
static void fill_table(struct target *target, int64_t pages) {
    const uint64_t key = opdock_random(&target->seed);
    const bool has_holes = target->check && up_to(target, 1);
    for (int64_t i = 0; i < target->arg->count; i++) {
        if (!pages || (has_holes && !up_to(target, 7)))
            store(target, i, up_to(target, 1) ? below_zero(target) : beyond(target, pages - 1));
        else
            store(target, i, shuffled(i % pages, pages, key));
    }
}

/* Entries with no query, one, and many. The offsets never fall, which would leave the results
 * unspecified. */
static void fill_offsets(struct target *target, int64_t entries, int64_t queries) {
    int64_t offset = 0;
    if (target->check && !up_to(target, 3))
        offset = up_to(target, queries / 4);
    store(target, 0, target->check && !offset && !up_to(target, 3) ? below_zero(target) : offset);
    for (int64_t left = entries; left > 0; left--) {
        const int64_t share = (queries - offset) / left;
        const int64_t counts[] = {0, 1, 1, share, up_to(target, 4 * share)};
        const bool even = !target->check || (left == 1 && up_to(target, 2));
        offset += even ? share : counts[up_to(target, 4)];
        offset = offset < queries ? offset : queries;
        const bool overshoots = target->check && offset == queries && !up_to(target, 3);
        store(target, entries - left + 1, overshoots ? beyond(target, queries) : offset);
    }
}

void attention_fill_fitted(const opdock_job *job, uint32_t param, opdock_purpose purpose,
                           uint64_t seed, void *elements, int64_t count) {
    const opdock_attention_plan plan = opdock_plan_attention(job);
    struct target target = {&job->args[param], elements, count, seed + param,
                            purpose == OPDOCK_FOR_CHECK};
    memset(elements, 0x7f, (size_t)(count * opdock_type_size(target.arg->type))); /* the gaps */
    if (param == OPDOCK_ATTENTION_PAGE_TABLE)
        fill_table(&target, plan.pool_pages);
    else if (param == OPDOCK_ATTENTION_Q_OFFSETS)
        fill_offsets(&target, plan.batches, plan.queries);
    else
        for (int64_t i = 0; i < plan.batches; i++)
            store(&target, i, next_length(&target, plan.keys));
}
