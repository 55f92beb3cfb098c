/* Draws with a small top_k.
 *
 * The row's threads form groups, and the kth best of the groups' best logits is a bound that only a
 * few more than k reach. Any 512 adjacent logits touch every group, so that holds too where the
 * good ones lie together. Each block lists its own, and the first block sorts them all and draws.
 *
 * Each step is short, so four lanes share each of its loops. */
#pragma once

#include "options.cuh"
#include "slice.cuh"

/* Sets the best of each group within the slice. */
DEVICE void fold_into_groups(Header &header) {
    if (threadIdx.x >= GROUPS)
        return;
    float best = NONE;
    EACH (i, SAMPLE_THREADS / GROUPS)
        best = fmaxf(best, header.thread_best[i * GROUPS + threadIdx.x]);
    header.folded[threadIdx.x] = best;
}

template <class T> struct Shortlist {
    static constexpr int TEAM = SAMPLE_THREADS / GROUPS;

    const Slice<T> &slice;
    const Options &options;
    Header &header = slice.header;
    const uint32_t team = threadIdx.x / TEAM, member = threadIdx.x % TEAM;

    DEVICE float bound() const {
        float own = NONE;
        EACH (i, MAX_PARTS / TEAM) {
            const int part = (i * TEAM + member) & (slice.parts - 1);
            own = fmaxf(own, slice.of_part(header.folded[team], part));
        }
        own = reduce_lanes(own, TEAM, [](float a, float b) { return fmaxf(a, b); });
        if (member == 0)
            header.group_best[team] = own;
        __syncthreads();
        uint32_t better = 0;
        EACH (i, GROUPS / TEAM / 4) {
            const auto others = reinterpret_cast<Four *>(header.group_best)[i * TEAM + member];
            EACH (j, 4)
                better += others.at[j] > own;
        }
        const float least = -warp_max(sum_lanes(better, TEAM) < options.top_k ? -own : NONE);
        if (lane() == 0)
            header.warp_values[slice.warp] = least;
        __syncthreads();
        return fmaxf(-warp_max(-header.warp_values[lane() % SAMPLE_WARPS]), -FLT_MAX);
    }

    /* The whole block reads again what the few threads that reach the bound have seen. */
    DEVICE void list(float least) const {
        if (header.thread_best[threadIdx.x] >= least)
            header.finders[atomicAdd(&header.finder_count, 1)] = threadIdx.x;
        __syncthreads();
        const uint32_t finders = header.finder_count, fours = slice.args.span / SAMPLE_TILE;
#pragma unroll 1
        for (uint32_t item = threadIdx.x; item < finders * fours; item += SAMPLE_THREADS) {
            const int index =
                4 * (item / finders * SAMPLE_THREADS + header.finders[item % finders]);
            const Four four = slice.given_four(index);
            EACH (i, 4) {
                if (!(four.at[i] >= least))
                    continue;
                const uint32_t place = atomicAdd(&header.candidates, 1);
                if (place >= MAX_CANDIDATES)
                    return;
                header.list[place] = {four.at[i], slice.first_id + index + i};
            }
        }
    }

    /* Returns the length of all the lists. The first block appends the others to its own. */
    DEVICE uint32_t gather() const {
        const uint32_t lanes_count = slice.of_part(header.candidates, lane() & (slice.parts - 1));
        uint32_t count = 0, part = 0, place = 0;
        EACH (i, MAX_PARTS) {
            if (threadIdx.x >= count)
                part = i, place = threadIdx.x - count;
            count += i < slice.parts ? __shfl_sync(~0U, lanes_count, i) : 0;
        }
        if (slice.part == 0 && part > 0 && threadIdx.x < count && count <= MAX_CANDIDATES)
            header.list[threadIdx.x] = slice.of_part(header.list[place], part);
        return count;
    }

    DEVICE void sort(uint32_t count, float best) const {
#pragma unroll 1
        for (uint32_t first = 0; first + slice.warp * (32 / TEAM) < count; first += GROUPS) {
            const Candidate own = header.list[min(first + team, count - 1)];
            uint32_t rank = 0;
#pragma unroll 4
            for (uint32_t other = member; other < count; other += TEAM)
                rank += header.list[other].precedes(own);
            rank = sum_lanes(rank, TEAM);
            if (rank < options.top_k && first + team < count && member == 0) {
                const float share = options.share(own.logit, best);
                header.sorted[rank] = {options.weight(share), own.id, share < options.min_p};
            }
        }
    }

    struct Sums {
        uint64_t before, all;
    };

    /* Of the weights of the first `count` that are sorted. */
    template <class IsBefore> DEVICE Sums sums(uint32_t count, IsBefore is_before) const {
        Sums own = {};
#pragma unroll 4
        for (uint32_t rank = member; rank < (team < count ? count : 0); rank += TEAM) {
            const Ranked other = header.sorted[rank];
            own.before += is_before(rank, other.id) ? other.weight : 0;
            own.all += other.weight;
        }
        return {sum_lanes(own.before, TEAM), sum_lanes(own.all, TEAM)};
    }

    /* Each team takes one of the best `count`. What is kept is a prefix of them. */
    DEVICE void draw_from_sorted(uint32_t count) const {
        const Ranked own = header.sorted[min(team, count - 1)];
        const Sums by_rank = sums(count, [&](uint32_t rank, int) { return rank < team; });
        const uint32_t kept =
            __syncthreads_count(member == 0 && team < count && !own.faint &&
                                by_rank.before < reaching(options.top_p, by_rank.all));
        const Sums by_id = sums(kept, [&](uint32_t, int id) { return id < own.id; });
        const uint64_t passed = to_pass(options.uniform, by_id.all);
        if (member == 0 && team < kept && passed - by_id.before < own.weight)
            slice.draw(own.id);
    }

    /* Every block of the cluster calls this. It is false if ties make too many candidates. */
    DEVICE bool draw(float best) const {
        list(bound());
        slice.sync_parts();
        const uint32_t count = gather();
        if (count > MAX_CANDIDATES)
            return false;
        slice.leave();
        if (slice.part == 0) {
            __syncthreads();
            sort(count, best);
            __syncthreads();
            draw_from_sorted(min(count, options.top_k));
        }
        return true;
    }
};
