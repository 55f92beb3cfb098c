/* Lengths, page tables and offsets that fit their call. A benchmark gets full lengths, shuffled
 * pages and even shares of the queries. A check also gets values that are out of range. */
#include "fill.h"

#include "common/indices.h"

#include <opdock/positions.h>
#include <opdock/sdk/attention.h>
#include <opdock/sdk/testing.h>

static int64_t next_length(struct indices *target, int64_t keys) {
    switch (target->check ? index_up_to(target, 15) : 0) {
    case 0:
    case 1: return keys;
    case 2: return index_beyond(target, keys);
    case 3: return index_up_to(target, 1) ? index_below_zero(target) : 0;
    case 4:
    case 5: return index_up_to(target, keys < 20 ? keys : 20);
    default: return index_up_to(target, keys);
    }
}

/* Ids differ for as long as the pool has pages left. */
static void fill_table(struct indices *target, int64_t pages) {
    const uint64_t key = opdock_random(&target->seed);
    const bool has_holes = target->check && index_up_to(target, 1);
    for (int64_t i = 0; i < target->arg->count; i++) {
        if (!pages || (has_holes && !index_up_to(target, 7)))
            index_store(target, i, index_outside(target, pages));
        else
            index_store(target, i, index_shuffled(i % pages, pages, key));
    }
}

/* Entries with no query, one, and many. The offsets never fall, which would leave the results
 * unspecified. */
static void fill_offsets(struct indices *target, int64_t entries, int64_t queries) {
    int64_t offset = 0;
    if (target->check && !index_up_to(target, 3))
        offset = index_up_to(target, queries / 4);
    index_store(target, 0,
                target->check && !offset && !index_up_to(target, 3) ? index_below_zero(target)
                                                                    : offset);
    for (int64_t left = entries; left > 0; left--) {
        const int64_t share = (queries - offset) / left;
        const int64_t counts[] = {0, 1, 1, share, index_up_to(target, 4 * share)};
        const bool even = !target->check || (left == 1 && index_up_to(target, 2));
        offset += even ? share : counts[index_up_to(target, 4)];
        offset = offset < queries ? offset : queries;
        const bool overshoots = target->check && offset == queries && !index_up_to(target, 3);
        index_store(target, entries - left + 1,
                    overshoots ? index_beyond(target, queries) : offset);
    }
}

void attention_fill_fitted(const opdock_job *job, uint32_t param, opdock_purpose purpose,
                           uint64_t seed, void *elements, int64_t count) {
    const opdock_attention_plan plan = opdock_plan_attention(job);
    struct indices target =
        indices_start(&job->args[param], purpose, seed + param, elements, count);
    if (param == OPDOCK_ATTENTION_PAGE_TABLE)
        fill_table(&target, plan.pool_pages);
    else if (param == OPDOCK_ATTENTION_Q_OFFSETS)
        fill_offsets(&target, plan.batches, plan.queries);
    else
        for (int64_t i = 0; i < plan.batches; i++)
            index_store(&target, i, next_length(&target, plan.keys));
}
