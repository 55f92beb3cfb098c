/* Draws with a small top_k, after one exchange among the blocks.
 *
 * The best logits that the threads saw give a bound that a few more than k of the slice reach. Each
 * block sorts those, and the first block merges the lists and draws. */
#pragma once

#include "slice.cuh"

/* A logit that at least `count` of the warp's lanes reach. */
DEVICE float reached_by(float own, uint32_t count) {
    float bound = warp_max(own);
    while (__popc(__ballot_sync(~0U, own >= bound)) < count)
        bound = warp_max(own < bound ? own : Slice::NONE);
    return bound;
}

/* Sorts the slice's best k into `sorted`, unless ties make too many candidates. */
template <class T> DEVICE void list_best(const Slice &slice, uint32_t k, float own_best) {
    Header &header = slice.header;
    const float bound = -warp_max(-header.warp_bound[lane() % SAMPLE_WARPS]);
    const float least = fmaxf(bound, -FLT_MAX);
    const auto list = [&](int index, Slice::Four four) {
        if (fmaxf(fmaxf(four.at[0], four.at[1]), fmaxf(four.at[2], four.at[3])) < least)
            return;
        uint32_t passing = 0;
        EACH (i, 4)
            passing += four.at[i] >= least;
        uint32_t place = atomicAdd(&header.candidates, passing);
        EACH (i, 4)
            if (four.at[i] >= least && place < MAX_CANDIDATES)
                header.list[place++] = {four.at[i], slice.first_id + index + i};
    };
    if (!slice.args.copies_late)
        slice.each_four(list);
    else if (own_best >= least)
        slice.each_given_four<T>(list);
    __syncthreads();
    const uint32_t count = header.candidates;
    if (threadIdx.x < count && count <= MAX_CANDIDATES) {
        const Candidate own = header.list[threadIdx.x];
        uint32_t rank = 0;
#pragma unroll 8
        for (uint32_t other = 0; other < count; other++)
            rank += header.list[other].precedes(own);
        if (rank < k)
            header.sorted[rank] = own;
    } else if (threadIdx.x < k) { /* fillers, which differ and come last */
        header.sorted[threadIdx.x] = {slice.NONE,
                                      slice.part * MAX_SHORT_K + static_cast<int>(threadIdx.x)};
    }
}

/* The first block gathers every block's list. */
DEVICE void gather_lists(const Slice &slice, uint32_t k) {
    for (uint32_t i = threadIdx.x; i < slice.parts * k; i += SAMPLE_THREADS)
        slice.header.list[i] = slice.of_part(slice.header.sorted[i % k], i / k);
}

/* A candidate's rank is the sum of its places in all the lists. */
DEVICE void merge_lists(const Slice &slice, uint32_t k) {
    const Candidate *lists = slice.header.list;
    for (uint32_t i = threadIdx.x; i < slice.parts * k; i += SAMPLE_THREADS) {
        const Candidate own = lists[i];
        uint32_t places[MAX_PARTS] = {}, rank = 0;
        for (uint32_t step = 1U << (31 - __clz(k)); step; step /= 2)
            EACH (part, MAX_PARTS)
                if (part < slice.parts && places[part] + step <= k &&
                    lists[part * k + places[part] + step - 1].precedes(own))
                    places[part] += step;
        EACH (part, MAX_PARTS)
            rank += places[part];
        if (rank < k)
            slice.header.sorted[rank] = own;
    }
}

/* One warp draws among the sorted k, of which lane i has i, i + 32 and so on. */
DEVICE void draw_from_sorted(const Slice &slice, const Options &options, float best) {
    constexpr int SHARE = MAX_SHORT_K / 32;
    constexpr int LOW_BITS = SAMPLE_WEIGHT_BITS / 2;
    uint32_t ids[SHARE];
    bool faint[SHARE];
    uint64_t weights[SHARE], before[SHARE], total = 0;
    EACH (i, SHARE) {
        const uint32_t rank = 32 * i + lane();
        const Candidate own = slice.header.sorted[min(rank, options.top_k - 1)];
        ids[i] = own.id;
        const float share = options.share(own.logit, best);
        weights[i] = rank < options.top_k ? options.weight(share) : 0;
        faint[i] = share < options.min_p;
        const uint64_t through = warp_running_sum(weights[i]);
        before[i] = total + through - weights[i];
        total += __shfl_sync(~0U, through, 31);
    }
    const uint64_t nucleus = reaching(options.top_p, total);
    EACH (i, SHARE)
        if (before[i] >= nucleus || faint[i])
            weights[i] = 0;
    const auto kept_below = [&](uint32_t id) {
        uint32_t high = 0, low = 0;
        EACH (i, SHARE) {
            high += ids[i] < id ? static_cast<uint32_t>(weights[i] >> LOW_BITS) : 0;
            low += ids[i] < id ? static_cast<uint32_t>(weights[i]) % (1 << LOW_BITS) : 0;
        }
        return (uint64_t{__reduce_add_sync(~0U, high)} << LOW_BITS) + __reduce_add_sync(~0U, low);
    };
    /* The drawn id is the greatest that has no more than this below it. */
    const uint64_t passed = to_pass(options.uniform, kept_below(~0U));
    uint32_t id = 0;
    for (uint32_t bit = 1U << (31 - __clz(slice.args.width)); bit; bit /= 2)
        id += kept_below(id + bit) <= passed ? bit : 0;
    if (lane() == 0)
        slice.draw(id);
}

/* Every block of the cluster calls this, once all have listed their best. */
DEVICE void draw_from_lists(const Slice &slice, const Options &options, float best) {
    if (slice.parts > 1) {
        if (slice.part == 0)
            gather_lists(slice, options.top_k);
        slice.leave();
        if (slice.part > 0)
            return;
        __syncthreads();
        merge_lists(slice, options.top_k);
        __syncthreads();
    }
    if (slice.warp == 0)
        draw_from_sorted(slice, options, best);
}
