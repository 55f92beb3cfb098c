/* Draws with any options, and with no sort.
 *
 * What top_k and top_p keep is a prefix of selection's order: the logits above some value, and the
 * first few ties with it. A radix select finds that cut, with each logit counting 1 for top_k, and
 * its weight for top_p. The warps then tally what their spans keep, and the one that holds the
 * drawn id looks for it. */
#pragma once

#include "options.cuh"
#include "slice.cuh"

constexpr uint32_t ALL_TIES = ~0U;

struct Cut {
    float logit;
    uint32_t ties;
};

/* Cuts a window of logits into bins, best first, by their keys. */
struct KeyBins {
    uint32_t low, high;
    int shift;

    DEVICE KeyBins(uint32_t from, uint32_t to) : low(from), high(to) {
        shift = max(24 - __clz(static_cast<int>(high - low)), 0);
    }

    DEVICE uint32_t bin_of(float logit) const {
        return (high - key_of(logit)) >> shift;
    }
    DEVICE uint32_t top_of(uint32_t bin) const {
        return high - (bin << shift);
    }
    DEVICE uint32_t bottom_of(uint32_t bin) const {
        return top_of(bin) - min(top_of(bin) - low, (1U << shift) - 1);
    }
};

/* The same by their values. Most keys lie near 0, so in a wide window most logits would share a few
 * bins of keys, and queue for their atomics. A bin's width is a power of two, and adding `rounder`
 * leaves its number in the last bits. */
struct EvenBins {
    uint32_t low, high;
    float rounder;
    uint32_t first;

    DEVICE EvenBins(uint32_t from, uint32_t to) : low(from), high(to) {
        const float least_width = (logit_of(high) - logit_of(low)) / (BINS - 4);
        const float width = 2 * __uint_as_float(__float_as_uint(least_width) & 0x7f800000);
        rounder = width * (3 << 22);
        first = __float_as_uint(__fadd_rd(logit_of(high), rounder));
    }

    /* Two octaves or more, so the logits are not much larger than the window, and no extremes. */
    static DEVICE bool suit(uint32_t low, uint32_t high) {
        const float range = logit_of(high) - logit_of(low);
        return high - low > 1 << 24 && range > 0x1p-60F && range < 0x1p60F;
    }
    DEVICE uint32_t bin_of(float logit) const {
        return first - __float_as_uint(__fadd_rd(logit, rounder));
    }
    DEVICE uint32_t edge(uint32_t bin) const {
        return key_of(__uint_as_float(first - bin) - rounder);
    }
    DEVICE uint32_t top_of(uint32_t bin) const {
        return min(edge(bin - 1) - 1, high);
    }
    DEVICE uint32_t bottom_of(uint32_t bin) const {
        return max(edge(bin), low);
    }
};

struct Bin {
    uint32_t number, before, sum; /* `number` is BINS if all of them fall short */
};

/* The first bin at which the sum reaches `wanted`. Each warp finds it for itself. */
DEVICE Bin bin_reaching(const uint32_t *bins, uint32_t wanted) {
    constexpr int SHARE = BINS / 32;
    const auto own = reinterpret_cast<const Pack<uint32_t, SHARE> *>(bins)[lane()];
    uint32_t sum = 0;
    EACH (i, SHARE)
        sum += own.at[i];
    const uint32_t through = warp_running_sum(sum);
    Bin bin = {static_cast<uint32_t>(lane() * SHARE), through - sum, own.at[0]};
    EACH (i, SHARE)
        if (bin.before + bin.sum < wanted)
            bin = {bin.number + 1, bin.before + bin.sum,
                   i + 1 < SHARE ? own.at[(i + 1) % SHARE] : 0};
    const int holder = min(__popc(__ballot_sync(~0U, through < wanted)), 31);
    return {__shfl_sync(~0U, bin.number, holder), __shfl_sync(~0U, bin.before, holder),
            __shfl_sync(~0U, bin.sum, holder)};
}

/* Sets the header's `mass`, in a fixed order. For top_p alone that saves a tally. */
template <class T>
DEVICE void weigh_slice(const Slice<T> &slice, const Options &options, float best) {
    float sum = 0;
    slice.each_four([&](int, Four four) {
        sum += (options.share(four.at[0], best) + options.share(four.at[1], best)) +
               (options.share(four.at[2], best) + options.share(four.at[3], best));
    });
    sum = sum_lanes(sum, 32);
    if (lane() == 0)
        slice.header.warp_values[slice.warp] = sum;
    __syncthreads();
    sum = sum_lanes(slice.header.warp_values[lane() % SAMPLE_WARPS], SAMPLE_WARPS);
    if (threadIdx.x == 0)
        slice.header.mass = sum;
}

template <class T> struct Cuts {
    const Slice<T> &slice;
    const Options &options;
    const float best;
    Header &header = slice.header;
    int histograms = 0, tallies = 0; /* so far, which tells whose buffer's turn it is */

    DEVICE float share(float logit) const {
        return options.share(logit, best);
    }

    /* Sums the worth of the row's logits in each bin into `totals`. A fraction rounds up for that
     * share of the ids, so that many equal logits add up to no error. A logit outside the
     * window goes to its lane's spare bin, which costs less than a branch. */
    template <class Bins, class Worth> DEVICE void histogram(const Bins &window, Worth worth) {
        uint32_t *bins = header.bins[histograms++ % 2];
        const float low = logit_of(window.low), high = logit_of(window.high);
        slice.each_four([&](uint32_t index, Four four) {
            bool inside[4], any = false;
            EACH (i, 4)
                any |= inside[i] = (four.at[i] >= low) & (four.at[i] <= high);
            if (!any)
                return;
            const uint32_t turn = index / 4 * 0x9e3779b9; /* by the golden ratio */
            const float dither = __uint_as_float(0x3f800000 | turn >> 16 << 7) - 1;
            EACH (i, 4) {
                const auto own = static_cast<uint32_t>(worth(four.at[i]) + dither);
                const uint32_t bin = window.bin_of(four.at[i]);
                atomicAdd(&bins[inside[i] ? bin : BINS + lane()], own);
            }
        });
        slice.sync_parts();
        if (threadIdx.x < BINS) {
            uint32_t sum = 0;
            EACH (part, MAX_PARTS)
                sum += part < slice.parts ? slice.of_part(bins[threadIdx.x], part) : 0;
            header.totals[threadIdx.x] = sum;
            header.bins[histograms % 2][threadIdx.x] = 0;
        }
        __syncthreads();
    }

    /* The shortest prefix of what `outer` keeps whose worth reaches `wanted`, or else all of it. */
    template <class Worth> DEVICE Cut narrow(Cut outer, uint32_t wanted, Worth worth) {
        const auto ties_for = [&](float logit) {
            return static_cast<uint32_t>(
                fmin(ceil(wanted / double{worth(logit)}), double{ALL_TIES}));
        };
        uint32_t low = key_of(outer.logit) + 1, high = key_of(best);
        const auto shrink = [&](const auto &window) {
            histogram(window, worth);
            const Bin bin = bin_reaching(header.totals, wanted);
            low = window.bottom_of(bin.number);
            high = window.top_of(bin.number);
            return bin;
        };
        for (bool first = true; low <= high; first = false) {
            const Bin bin = first && EvenBins::suit(low, high) ? shrink(EvenBins{low, high})
                                                               : shrink(KeyBins{low, high});
            wanted -= bin.before;
            if (bin.number == BINS)
                break;
            low = (low + slice.args.grain - 1) & -slice.args.grain;
            const float last = logit_of(low);
            if (bin.sum - wanted < static_cast<uint32_t>(worth(last))) /* none can be spared */
                return {last, ALL_TIES};
            if (high - low < slice.args.grain)
                return {last, ties_for(last)};
        }
        return {outer.logit, min(outer.ties, ties_for(outer.logit))};
    }

    /* Weighs what a cut keeps, but for logits whose share is under `least`. */
    struct Scale {
        Cut cut;
        float least;
        uint64_t tie_weight;

        DEVICE uint64_t kept(Tally tally) const {
            return tally.weight + tie_weight * min(tally.ties, cut.ties);
        }
    };

    DEVICE Scale scale_of(Cut cut, float least) const {
        return {cut, least, share(cut.logit) >= least ? options.weight(share(cut.logit)) : 0};
    }

    /* Of the first `count` of four logits. They are added in f32, as a conversion is slow. */
    DEVICE Tally tally_of(const Scale &scale, Four four, int count = 4) const {
        float sum = 0;
        uint32_t ties = 0;
        EACH (i, 4) {
            const float own = share(four.at[i]);
            sum += (i < count) & (four.at[i] > scale.cut.logit) & (own >= scale.least) ? own : 0;
            ties += (i < count) & (four.at[i] == scale.cut.logit);
        }
        return {options.weight(sum), ties};
    }

    static DEVICE Tally sum_of_warp(Tally tally) {
        constexpr int BITS = 21; /* so that three parts hold a weight, and 32 of each a word */
        Tally sum = {0, __reduce_add_sync(~0U, tally.ties)};
        EACH (i, 3)
            sum.weight += uint64_t{__reduce_add_sync(
                              ~0U, static_cast<uint32_t>(tally.weight >> BITS * i) % (1 << BITS))}
                          << BITS * i;
        return sum;
    }

    struct Tallies {
        Tally before, own, all; /* this warp's span, and the whole row */
    };

    DEVICE Tallies tally(const Scale &scale) {
        Tally *published = header.tallies[tallies++ % 2];
        Tally own = {}, before = {}, all = {};
        slice.each_four([&](int, Four four) { own = own + tally_of(scale, four); });
        own = sum_of_warp(own);
        if (lane() == 0)
            published[slice.warp] = own;
        slice.sync_parts();
        if (threadIdx.x < MAX_PARTS * SAMPLE_WARPS)
            header.gathered[threadIdx.x] =
                threadIdx.x < slice.parts * SAMPLE_WARPS
                    ? slice.of_part(published[threadIdx.x % SAMPLE_WARPS],
                                    threadIdx.x / SAMPLE_WARPS)
                    : Tally{};
        __syncthreads();
        EACH (i, MAX_PARTS * SAMPLE_WARPS / 32) {
            const int warp = 32 * i + lane();
            const Tally other = header.gathered[warp];
            all = all + other;
            before = before + (warp < slice.part * SAMPLE_WARPS + slice.warp ? other : Tally{});
        }
        return {sum_of_warp(before), own, sum_of_warp(all)};
    }

    /* Finds the first logit of the warp's span at which the kept weight passes `passed`. Each lane
     * tallies a stretch, and then all share the stretch that holds it, until that is four logits.
     */
    DEVICE void draw_from_span(const Scale &scale, Tally before, uint64_t passed) const {
        int first = slice.warp * slice.args.span, end = first + slice.args.span;
#pragma unroll 1
        while (end - first > 4) {
            const int stretch = 4 * ((end - first - 1) / SAMPLE_TILE + 1);
            const int start = first + lane() * stretch;
            Tally own = {};
#pragma unroll 4
            for (int at = start; at < min(start + stretch, end); at += 4)
                own = own + tally_of(scale, slice.four_at(at));
            const Tally through =
                before + Tally{warp_running_sum(own.weight), warp_running_sum(own.ties)};
            const int holder = __popc(__ballot_sync(~0U, scale.kept(through) <= passed));
            before = {__shfl_sync(~0U, through.weight - own.weight, holder),
                      __shfl_sync(~0U, through.ties - own.ties, holder)};
            first += holder * stretch;
            end = min(first + stretch, end);
        }
        const Tally through = before + tally_of(scale, slice.four_at(first), lane() + 1);
        const int offset = __popc(__ballot_sync(~0U, lane() < 3 && scale.kept(through) <= passed));
        if (lane() == 0)
            slice.draw(slice.first_id + first + offset);
    }

    /* The sum of the shares that top_k keeps. */
    DEVICE float mass_of(Cut cut) {
        const Scale scale = scale_of(cut, 0);
        if (options.top_k)
            return static_cast<float>(scale.kept(tally(scale).all)) / options.best_weight;
        const int part = lane() & (slice.parts - 1);
        return sum_lanes(slice.of_part(header.mass, part) * share(slice.of_part(header.best, part)),
                         slice.parts);
    }

    DEVICE Cut nucleus(Cut cut) {
        /* Bins have 32 bits, so the weights are scaled to a total of 2^31. */
        constexpr uint32_t TOTAL = 1U << 31;
        const float total = mass_of(cut);
        const float factor = TOTAL / total;
        /* All logits below this make up under half of what top_p drops, so they need no bins. */
        const float floor =
            best +
            __log2f((1 - options.top_p) * total / (2.0F * slice.args.width)) / options.sharpness;
        if (floor > cut.logit)
            cut = {floor, ALL_TIES};
        return narrow(cut, reaching(options.top_p, TOTAL),
                      [&](float logit) { return share(logit) * factor; });
    }

    DEVICE void draw() {
        if (threadIdx.x < BINS)
            header.bins[0][threadIdx.x] = 0;
        __syncthreads();
        /* Nothing weighs anything from here down, and a narrower window needs fewer passes. */
        const float faint = best - (SAMPLE_WEIGHT_BITS + 1) / options.sharpness;
        Cut cut = faint > NONE ? Cut{faint, ALL_TIES} : Cut{NONE, 0};
        if (options.top_k)
            cut = narrow(cut, options.top_k, [](float) { return 1.0F; });
        if (options.top_p < 1)
            cut = nucleus(cut);
        const Scale scale = scale_of(cut, options.min_p);
        const auto [before, own, all] = tally(scale);
        slice.leave();
        const uint64_t passed = to_pass(options.uniform, scale.kept(all));
        if (scale.kept(before) <= passed && scale.kept(before + own) > passed)
            draw_from_span(scale, before, passed);
    }
};
